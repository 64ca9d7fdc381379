"""Helpers for the sizes and buffer views that a kernel is given."""

import numpy as np

from corundum.compiler.plan import Buffer, BufferView, LayoutConstraints, Role
from corundum.ir.dtypes import DType, Number
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Order, Shape, Spec, StridedSpec, dense_strides, order_of


def ceil_divide(amount: int, unit: int) -> int:
    """Also for registers, which divide without a sign."""
    return (amount + (unit - 1)) // unit


def round_up(amount: int, unit: int) -> int:
    return ceil_divide(amount, unit) * unit


def filled(number: Number, dtype: DType, shape: Shape = ()) -> BufferView:
    array = np.full(shape, number, dtype)
    return BufferView(Buffer(array.nbytes, Role.CONSTANT, constant=array), Spec(shape, dtype), dense_strides(shape))


def restride(view: BufferView, *axes: tuple[int, int], offset: int = 0) -> BufferView:
    """The same memory under other axes, each a length and a stride."""
    shape, strides = tuple(length for length, _ in axes), tuple(step if length > 1 else 0 for length, step in axes)
    return BufferView(view.buffer, view.spec.with_shape(shape), strides, view.offset + offset)


def joined_layouts(_: Primitive, *parts: StridedSpec) -> LayoutConstraints:
    """The layout of the operand with the most strided axes. Broadcast zeros have no preference."""
    largest = max(parts, key=lambda part: (sum(map(bool, part.strides)), part.spec.size))
    return LayoutConstraints((None,) * len(parts), (order_of(largest.strides),))


def order_like(x: StridedSpec) -> Order:
    """That of `x`, but with contiguous rows. Reshapes that are views of `x` are then views of such a result too."""
    last = x.spec.ndim - 1
    return (*(axis for axis in order_of(x.strides) if axis != last), last)


def axes_of(view: BufferView) -> list[tuple[int, int]]:
    return list(zip(view.shape, view.strides, strict=True))
