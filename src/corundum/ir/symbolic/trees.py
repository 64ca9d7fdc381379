"""Finding and replacing the symbolic numbers inside specs, primitives, kernels and other values."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from operator import attrgetter, is_
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from corundum.ir.symbolic.numbers import Symbolic
from corundum.ir.symbolic.ranges import SymbolicRange, strided_range

T = TypeVar("T")

_LEAVES = frozenset([int, bool, float, str, bytes, range, type(None)])


class _Branch(NamedTuple):
    """How to take a value of some type apart, and to make one like it from other parts."""

    parts: Callable[[Any], Collection[Any]]
    rebuilt: Callable[[Any, list[Any]], Any]


_BRANCHES: dict[type, _Branch] = {
    dict: _Branch(dict.values, lambda old, parts: dict(zip(old, parts, strict=True))),
    SymbolicRange: _Branch(
        attrgetter("start", "length"), lambda old, parts: strided_range(parts[0], parts[1], old.step)
    ),
    partial: _Branch(attrgetter("args"), lambda old, parts: partial(old.func, *parts, **old.keywords)),
    MethodType: _Branch(lambda method: (method.__self__,), lambda old, parts: MethodType(old.__func__, parts[0])),
}


@cache
def _branch(kind: type) -> _Branch | None:
    """A dataclass is one if it is a value. One that is known by its identity, as a buffer is, must not be copied."""
    if issubclass(kind, tuple) or kind is list:
        make = getattr(kind, "_make", kind)
        return _Branch(tuple, lambda _, parts: make(parts))
    if kind in _BRANCHES or not is_dataclass(kind) or kind.__hash__ in (None, object.__hash__):
        return _BRANCHES.get(kind)
    names = [field.name for field in fields(kind)]
    return _Branch(
        lambda item: [getattr(item, name) for name in names],
        lambda old, parts: replace(old, **dict(zip(names, parts, strict=True))),
    )


def map_symbolic(item: T, function: Callable[[Any], Any], wanted: type = Symbolic) -> T:
    """`item` with `function` applied to each `wanted` number in it. The parts that have none are not copied."""
    return _mapped((item,), function, wanted)[0]  # type: ignore[no-any-return]


def _mapped(items: Iterable[Any], function: Callable[[Any], Any], wanted: type) -> list[Any]:
    results = []
    kind: Any
    for item in items:
        result = item
        if (kind := type(item)) in _LEAVES:
            pass
        elif issubclass(kind, wanted):
            result = function(item)
        elif (branch := _branch(kind)) and not _LEAVES.issuperset(map(type, old := branch.parts(item))):
            new = _mapped(old, function, wanted)
            result = item if all(map(is_, old, new)) else branch.rebuilt(item, new)
        results.append(result)
    return results


def symbolic_in(item: Any, wanted: type = Symbolic) -> list[Any]:
    """Each once, in no set order."""
    found, pending = {}, [item]
    kind: Any
    for each in pending:
        if (kind := type(each)) in _LEAVES:
            pass
        elif issubclass(kind, wanted):
            found[id(each)] = each
        elif branch := _branch(kind):
            pending += branch.parts(each)
    return list(found.values())


def is_symbolic(item: Any) -> bool:
    if type(item) is tuple:  # Eager calls ask this of shapes and numbers, so those take a short way.
        return any(map(is_symbolic, item))
    return type(item) not in _LEAVES and bool(symbolic_in(item))


def fixed(item: T) -> T:
    """`item` with plain numbers, which every run must then have."""
    return map_symbolic(item, Symbolic.fix)
