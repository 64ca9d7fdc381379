"""Functions that a module calls before and after its `forward`."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Hook(NamedTuple):
    function: Callable[..., Any]
    early: bool
    """It runs before `forward`."""
    with_kwargs: bool

    def before(self, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
        """The arguments and the keywords to go on with."""
        result = self.function(module, arguments, *[keywords] * self.with_kwargs)
        if result is None:
            return arguments, keywords
        if not self.with_kwargs:
            return result if isinstance(result, tuple) else (result,), keywords
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"A pre-hook with_kwargs returns None or (args, kwargs), not a {type(result).__name__}.")
        return result

    def after(self, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], out: Any) -> Any:
        """The result to go on with."""
        result = self.function(module, arguments, *[keywords] * self.with_kwargs, out)
        return out if result is None else result


class RemovableHandle:
    """Keeps a hook on a module until `remove`, or the end of a `with` block."""

    def __init__(self, module: Any, hook: Hook, first: bool) -> None:
        if not callable(hook.function):
            raise TypeError(f"A hook is a function, not a {type(hook.function).__name__}.")
        module._hooks = (hook, *module._hooks) if first else (*module._hooks, hook)
        self._module, self._hook = module, hook

    def remove(self) -> None:
        """Take the hook off its module."""
        self._module._hooks = tuple(hook for hook in self._module._hooks if hook is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
