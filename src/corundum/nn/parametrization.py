"""Tensors that a module computes each time that they are read."""

from abc import ABC, abstractmethod
from functools import cache
from typing import Any, TypeVar

from corundum.jit import Compiled
from corundum.nn.module import Module
from corundum.tensor import Tensor

M = TypeVar("M", bound=Module)


class Formula(ABC):
    """Computes an attribute from tensors that its module keeps under other names."""

    @abstractmethod
    def __call__(self, module: Module) -> Tensor: ...


class _Computed:
    """An attribute that holds a module or a formula, and gives its result."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        source = vars(instance)[self._name]
        if isinstance(source, Formula):
            return source(instance)
        return source.forward() if isinstance(source, Module) else source

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value


@cache
def _subclass(base: type, names: frozenset[str], mixins: tuple[type, ...]) -> type:
    def reduced(self: Module, _: int) -> tuple[Any, ...]:
        return _new, (base, names, mixins), vars(self)

    own = {"__module__": base.__module__, "__reduce_ex__": reduced, "_recipe": (base, names, mixins)}
    return type(base)(base.__name__, (*mixins, base), own | {name: _Computed(name) for name in names})


def _new(base: type, names: frozenset[str], mixins: tuple[type, ...]) -> Any:
    return object.__new__(_subclass(base, names, mixins))


def _extend(module: Module, names: frozenset[str] = frozenset(), mixins: tuple[type, ...] = ()) -> None:
    base, old_names, old_mixins = vars(type(module)).get("_recipe", (type(module), frozenset(), ()))
    module.__class__ = _subclass(base, old_names | names, (*mixins, *old_mixins))


def unwrapped(module: Any) -> Any:
    """The module itself, if this is what `compile` made of one."""
    return module.__wrapped__ if isinstance(module, Compiled) else module


def own_class(module: M) -> type[M]:
    """The class that it had before `parametrize` and `mix_in`."""
    return vars(type(module)).get("_recipe", [type(module)])[0]  # type: ignore[no-any-return]


def parametrize(module: Module, name: str, source: Module | Formula) -> None:
    """Make the attribute `name` the result of `source`. A module takes no arguments, and is the child of that name.

    As in PyTorch, `module` gets a subclass of its class for that, so other modules' attributes are no slower.
    """
    _extend(module, frozenset([name]))
    vars(module)[name] = source


def mix_in(module: Module, mixin: type) -> None:
    """Give one module the methods of `mixin`, before its own."""
    _extend(module, mixins=(mixin,))
