"""Generated Python. Its text names the objects that it uses, so calls that differ only in those share their code."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

Call: TypeAlias = Callable[[Sequence[Any], dict[str, Any]], Any]
"""Takes the positional arguments and the keyword ones."""


class NotReplayableError(Exception):
    """The call does more than a replay could repeat."""


class Source:
    """The body of a `Call`, whose parameters are `args` and `kwargs`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: list[Any] = []

    def constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"

    def variable(self, expression: str) -> str:
        self.lines.append(f"{(name := f'v{len(self.lines)}')} = {expression}")
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return self.variable(f"{self.constant(function)}({', '.join(arguments)})")

    def function(self) -> Call:
        return _factory(len(self.constants), "\n  ".join(self.lines))(*self.constants)


@lru_cache(1024)
def _factory(constants: int, body: str) -> Callable[..., Call]:
    parameters = ", ".join(f"c{number}" for number in range(constants))
    text = f"def factory({parameters}):\n def replay(args, kwargs):\n  {body}\n return replay"
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(text, "<replay>", "exec"), namespace)  # noqa: S102  It holds none of the caller's data.
    return namespace["factory"]  # type: ignore[no-any-return]
