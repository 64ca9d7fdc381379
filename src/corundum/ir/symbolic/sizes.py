"""What code that is written for symbolic sizes uses in place of Python's own. All take plain integers too."""

import operator
from typing import Any

from corundum.ir.symbolic.numbers import Dim


def as_size(number: Any) -> int:
    """`operator.index`, except that a symbolic size stays one."""
    return number if type(number) is Dim and number.scope.open else operator.index(number)  # type: ignore[return-value]


def minimum(a: Any, b: Any) -> int:
    """`min` with no guard."""
    return _choice("min", a, b) if Dim in (type(a), type(b)) else int(min(a, b))


def maximum(a: Any, b: Any) -> int:
    return _choice("max", a, b) if Dim in (type(a), type(b)) else int(max(a, b))


def _choice(name: str, a: Any, b: Any) -> int:
    return (a if type(a) is Dim else b).scope.apply(name, a, b)  # type: ignore[no-any-return]


def upper_bound(size: Any) -> int:
    """For capacities and cost models. In a plan it is within a small factor of the size itself."""
    return size.scope.interval(size)[1] if type(size) is Dim else size


def lower_bound(size: Any) -> int:
    return size.scope.interval(size)[0] if type(size) is Dim else size


def provably_equal(a: Any, b: Any) -> bool:
    """Equality with no guard, for an optimisation that may be missed. It takes sizes, or tuples of them."""
    if a is b:
        return True
    if type(a) is tuple:
        return len(a) == len(b) and all(map(provably_equal, a, b))
    if type(a) is type(b) is int:
        return a == b
    return lower_bound(difference := a - b) == 0 == upper_bound(difference)


def settled(size: Any) -> int:
    """A plain integer if the guards leave only one value, or else the size itself."""
    return lower_bound(size) if lower_bound(size) == upper_bound(size) else size
