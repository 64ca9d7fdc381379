"""Python's operators in terms of primitives, with dtype promotion: written once, for tensors and for the compiler."""

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Self, TypeVar

import numpy as np

from corundum.ir.dtypes import (
    DType,
    Number,
    as_dtype,
    bool_,
    extremes,
    float32,
    int64,
    is_floating,
    promote,
    promote_number,
    uint64,
)
from corundum.ir.errors import AxisError, ShapeError
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Shape, Spec
from corundum.ir.symbolic import as_size, provably_equal
from corundum.primitives.elementwise import arithmetic as e
from corundum.primitives.elementwise import logic
from corundum.primitives.reductions import Max, Min, Reduction, Sum
from corundum.primitives.shape.views import Reshape

Axes = int | Sequence[int] | None
S = TypeVar("S", bound="Operators")
_SEQUENCES = tuple, list, Sequence  # The abstract class is slow to ask.


def normalize_axis(axis: int, ndim: int) -> int:
    if type(axis) is int and -ndim <= axis < ndim:
        return axis % ndim
    if isinstance(axis, bool):
        raise TypeError(f"An axis is an integer, not {axis}. For PyTorch's `unbiased`, write `correction=0` or `1`.")
    if not -ndim <= operator.index(axis) < ndim:
        raise AxisError(f"Axis {axis} is out of range for {ndim} axes.")
    return operator.index(axis) % ndim


def are_several(numbers: Any) -> bool:
    """Whether these are lengths or axes together, and not a single one."""
    return type(numbers) is not int and (isinstance(numbers, _SEQUENCES) or getattr(numbers, "ndim", 0) > 0)


def normalize_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Sorted axes that count from zero. None means all."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (normalize_axis(axes, ndim),)
    given: Any = axes if are_several(axes) else [axes]
    found = sorted(normalize_axis(axis, ndim) for axis in given)
    if len(set(found)) < len(found):
        raise ShapeError(f"The axes {axes} name one axis twice.")
    return tuple(found)


def _binary(primitive: Primitive, *, swapped: bool = False, floating: bool = False) -> Callable[[S, Any], S]:
    def method(self: "Operators", other: Any) -> Any:
        pair = self._promoted(other, floating=floating)
        if pair is None:
            return NotImplemented
        return self._apply(primitive, pair[::-1] if swapped else pair)[0]

    return method


def _comparison(primitive: Primitive, compare: Any, *, swapped: bool = False) -> Any:
    general = _binary(primitive, swapped=swapped)

    def method(self: "Operators", other: Any) -> Any:
        if isinstance(other, (list, tuple)):  # Python would fall back on identity, and answer False.
            raise TypeError(f"{self.spec} cannot be compared with a {type(other).__name__}. Convert that with asarray.")
        if isinstance(other, int) and self.dtype.kind in "iu":
            lowest, highest = extremes(self.dtype)
            if not lowest <= other <= highest:  # The dtype cannot hold it, so every element compares alike.
                return self == self if compare(lowest, other) else self != self
        return general(self, other)

    return method


class Operators:
    """Implements `Operand`, given `spec`, `_apply` and `_constant`."""

    __slots__ = ()

    @property
    def spec(self) -> Spec:
        raise AssertionError("a subclass gives the spec")

    def _apply(self, primitive: Primitive, operands: Sequence[Any]) -> Sequence[Self]:
        raise AssertionError("a subclass applies primitives")

    def _constant(self, number: Number, dtype: DType) -> Self:
        raise AssertionError("a subclass makes constants")

    def _adopt(self, other: Any) -> Self | None:
        """`other` as an operand of this kind, or None if it cannot be one."""
        return other if isinstance(other, type(self)) else None

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self.spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.spec.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.spec.dtype

    def astype(self, dtype: Any, /) -> Self:
        if dtype is (own := self.dtype) or (dtype := as_dtype(dtype)) == own:
            return self
        return self._apply(e.Cast(dtype), (self,))[0]

    def _promoted(self, other: Any, *, floating: bool = False) -> tuple[Self, Self] | None:
        """This operand and `other` in their common dtype, which with `floating` is a float."""
        if isinstance(other, np.generic):
            other = other.item()
        is_number = isinstance(other, (int, float))
        if not is_number and (other := self._adopt(other)) is None:
            return None
        dtype = promote_number(self.dtype, other) if is_number else promote(self.dtype, other.dtype)
        if floating and not is_floating(dtype):
            dtype = float32
        second = self._constant(other, dtype) if is_number else other if other.dtype == dtype else other.astype(dtype)
        return self if self.dtype == dtype else self.astype(dtype), second

    __add__, __radd__ = _binary(e.Add()), _binary(e.Add(), swapped=True)
    __sub__, __rsub__ = _binary(e.Subtract()), _binary(e.Subtract(), swapped=True)
    __mul__, __rmul__ = _binary(e.Multiply()), _binary(e.Multiply(), swapped=True)
    __truediv__, __rtruediv__ = _binary(e.Divide(), floating=True), _binary(e.Divide(), swapped=True, floating=True)
    __floordiv__, __rfloordiv__ = _binary(e.FloorDivide()), _binary(e.FloorDivide(), swapped=True)
    __mod__, __rmod__ = _binary(e.Remainder()), _binary(e.Remainder(), swapped=True)
    __and__, __rand__ = _binary(logic.And()), _binary(logic.And(), swapped=True)
    __or__, __ror__ = _binary(logic.Or()), _binary(logic.Or(), swapped=True)
    __xor__, __rxor__ = _binary(logic.Xor()), _binary(logic.Xor(), swapped=True)
    __lshift__, __rlshift__ = _binary(logic.ShiftLeft()), _binary(logic.ShiftLeft(), swapped=True)
    __rshift__, __rrshift__ = _binary(logic.ShiftRight()), _binary(logic.ShiftRight(), swapped=True)
    __eq__, __ne__ = _comparison(logic.Equal(), operator.eq), _comparison(logic.NotEqual(), operator.ne)
    __lt__, __gt__ = _comparison(logic.Less(), operator.lt), _comparison(logic.Less(), operator.gt, swapped=True)
    __le__, __ge__ = (
        _comparison(logic.LessEqual(), operator.le),
        _comparison(logic.LessEqual(), operator.ge, swapped=True),
    )
    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        return self._apply(e.Negative(), (self,))[0]

    def __abs__(self) -> Self:
        return self._apply(e.Abs(), (self,))[0]

    def __invert__(self) -> Self:
        return self._apply(logic.Invert(), (self,))[0]

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """The same elements, in row-major order, in another shape. One length may be -1, to take what is left."""
        given: Any = shape[0] if len(shape) == 1 and are_several(shape[0]) else shape
        lengths = tuple(map(as_size, given))
        own = self.shape
        if lengths.count(-1) == 1 and (known := -prod(lengths)) > 0 and (size := prod(own)) % known == 0:
            place = lengths.index(-1)
            lengths = (*lengths[:place], size // known, *lengths[place + 1 :])
        return self if provably_equal(lengths, own) else self._apply(Reshape(lengths), (self,))[0]

    def _reduce(self, reduction: type[Reduction], axis: Axes, keepdims: bool) -> Self:
        lengths = list(self.shape)
        axes = normalize_axes(axis, len(lengths))
        out = self._apply(reduction(axes), (self,))[0]
        if keepdims or not axes:
            return out
        for gone in reversed(axes):
            del lengths[gone]
        return self._apply(Reshape(tuple(lengths)), (out,))[0]

    def _widened(self) -> Self:
        """In the dtype that the array API sums and multiplies this one in."""
        if is_floating(self.dtype):
            return self
        return self.astype(int64 if self.dtype == bool_ or self.dtype.kind == "i" else uint64)

    def sum(self, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Self:
        """The sum along `axis`, by default along all. Bools and small integers are summed as 64-bit integers."""
        if dtype is None:
            return self._widened()._reduce(Sum, axis, keepdims)
        return self.astype(dtype)._reduce(Sum, axis, keepdims).astype(dtype)  # Autocast may have widened it.

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """The largest element along `axis`, by default along all."""
        return self._reduce(Max, axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """The smallest element along `axis`, by default along all."""
        return self._reduce(Min, axis, keepdims)
