"""Finding and replacing the symbolic numbers inside specs, primitives, kernels and other values."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from operator import is_
from types import MethodType
from typing import Any, TypeVar

from corundum.ir.symbolic.numbers import Symbolic
from corundum.ir.symbolic.ranges import SymbolicRange, strided_range

T = TypeVar("T")

_LEAVES = frozenset([int, bool, float, str, bytes, range, type(None)])


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    """Those of a dataclass that is a value. One that is known by its identity, as a buffer is, must not be copied."""
    is_value = is_dataclass(kind) and kind.__hash__ not in (None, object.__hash__)
    return tuple(field.name for field in fields(kind)) if is_value else ()


def map_symbolic(item: T, function: Callable[[Any], Any], wanted: type = Symbolic) -> T:
    """`item` with `function` applied to each `wanted` number in it. The parts that have none are not copied."""

    def visit(item: Any) -> Any:
        kind: Any = type(item)
        if kind in _LEAVES:
            return item
        if issubclass(kind, wanted):
            return function(item)
        if issubclass(kind, tuple) or kind is list:
            old, build = item, getattr(kind, "_make", kind)
        elif kind is dict:
            old, build = item.values(), lambda parts: dict(zip(item, parts, strict=True))
        elif kind is SymbolicRange:
            old, build = (item.start, item.length), lambda parts: strided_range(parts[0], parts[1], item.step)
        elif kind is partial:
            old, build = item.args, lambda parts: partial(item.func, *parts, **item.keywords)
        elif kind is MethodType:
            old, build = (item.__self__,), lambda parts: MethodType(item.__func__, parts[0])
        elif names := _field_names(kind):
            old = [getattr(item, name) for name in names]
            build = lambda parts: replace(item, **dict(zip(names, parts, strict=True)))  # noqa: E731
        else:
            return item
        new = list(map(visit, old))
        return item if all(map(is_, old, new)) else build(new)

    return visit(item)  # type: ignore[no-any-return]


def symbolic_in(item: Any, wanted: type = Symbolic) -> list[Any]:
    found: dict[int, Any] = {}
    map_symbolic(item, lambda number: found.setdefault(id(number), number), wanted)
    return list(found.values())


def is_symbolic(item: Any) -> bool:
    if type(item) is tuple:  # Eager calls ask this of shapes and numbers, so those take a short way.
        return any(map(is_symbolic, item))
    return type(item) not in _LEAVES and bool(symbolic_in(item))


def fixed(item: T) -> T:
    """`item` with plain numbers, which every run must then have."""
    return map_symbolic(item, Symbolic.fix)
