"""What is known of an array before it has values: its shape, dtype, device and strides."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple, TypeAlias

from corundum.ir.dtypes import DType

Shape: TypeAlias = tuple[int, ...]
Strides: TypeAlias = tuple[int, ...]
"""Counted in elements. An axis of length one has stride zero, so that equal layouts compare equal."""
Order: TypeAlias = tuple[int, ...]
"""Axes from the outermost in memory to the innermost."""


class Spec(NamedTuple):
    shape: Shape
    dtype: DType
    device: str = "cpu"

    @property
    def spec(self) -> "Spec":
        """Itself, so that it can stand in for a value of which nothing else is read."""
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def with_shape(self, shape: Sequence[int]) -> "Spec":
        return Spec(tuple(shape), self.dtype, self.device)

    def with_dtype(self, dtype: DType) -> "Spec":
        return Spec(self.shape, dtype, self.device)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class StridedSpec(NamedTuple):
    """All that a blueprint assumes of one input."""

    spec: Spec
    strides: Strides


def row_major(ndim: int) -> Order:
    return tuple(range(ndim))


def channels_last(ndim: int) -> Order:
    """The layout that convolutions prefer for activations, `[batch, channels, *image]`: NHWC."""
    return (0, *range(2, ndim), 1)


def filters_last(ndim: int) -> Order:
    """The layout that convolutions prefer for weights, `[filters, channels, *window]`: HWIO."""
    return (*range(2, ndim), 1, 0)


@lru_cache(4096)  # Every eager write and copy asks this and `order_of`.
def dense_strides(shape: Shape, order: Order | None = None) -> Strides:
    strides, step = [0] * len(shape), 1
    for axis in reversed(row_major(len(shape)) if order is None else order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


@lru_cache(4096)
def order_of(strides: Strides) -> Order:
    """The order of the axes that move through memory; the others keep their place."""
    moving = iter(sorted((axis for axis, step in enumerate(strides) if step), key=lambda axis: -abs(strides[axis])))
    return tuple(next(moving) if step else axis for axis, step in enumerate(strides))


def inverse_order(order: Sequence[int]) -> Order:
    """The order of axes that undoes a transposition by `order`."""
    return tuple(map(order.index, range(len(order))))


def broadcast(*shapes: Shape) -> Shape | None:
    """The shape that these broadcast to, if there is one."""
    lengths = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(lengths) - len(shape)):
            if lengths[axis] == 1:
                lengths[axis] = length
            elif length not in (1, lengths[axis]):
                return None
    return tuple(lengths)


def is_dense(shape: Shape, strides: Strides) -> bool:
    """Whether the elements fill one block of memory, each in a place of its own."""
    return strides == dense_strides(shape, order_of(strides))
