"""Primitives that combine the elements along some axes."""

from collections.abc import Sequence
from typing import Any, ClassVar

from corundum.ir.dtypes import ALL, FLOATS, NUMERIC, Array, DType, Number, extremes, float32, float64, int64
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Precision, Primitive, Sample, Saves, T
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Add, Elementwise, Iota, Maximum, Minimum, Multiply, where
from corundum.primitives.shape.views import BroadcastTo, shifted


def reduced(primitive: Primitive, x: Spec, axes: Sequence[int]) -> Spec:
    primitive.require(all(0 <= axis < x.ndim for axis in axes), f"it has no axes {tuple(axes)}", x)
    return x.with_shape([1 if axis in axes else length for axis, length in enumerate(x.shape)])


class Reduction(Primitive):
    """`axes` are sorted, and stay in the result with length one."""

    axes: tuple[int, ...]
    combine: ClassVar[Elementwise]
    kind = Kind.REDUCTION
    samples = (
        *(Sample((3, 5, 19), axes=axes) for axes in ((2,), (0,), (1,), (0, 1), (0, 2), (0, 1, 2))),
        Sample((4, 1), axes=(1,)),
        Sample((), axes=()),
    )

    def identity(self, dtype: DType) -> Number:
        raise AssertionError(f"{self.name} must define its identity")

    def accumulator(self, dtype: DType) -> DType:
        """The dtype of the running result."""
        return dtype

    def infer(self, x: Spec) -> Spec:
        self.require_dtype(x)
        return reduced(self, x, self.axes)

    def reference(self, x: Array) -> Any:
        return type(self.combine).function.reduce(x, self.axes, self.accumulator(x.dtype), keepdims=True)

    def formula(self, total: Element, x: Element) -> Any:
        return self.combine.formula(total, x)

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return inputs[0].size


class Sum(Reduction):
    """The CPU sums floats in float64, so that neither the count of terms nor their order shows in the result."""

    combine, saves, dtypes = Add(), Saves.NOTHING, NUMERIC
    precision = Precision.WIDE
    samples = (*Reduction.samples, Sample((3, 0), axes=(1,)))

    def identity(self, dtype: DType) -> Number:
        return 0

    def accumulator(self, dtype: DType) -> DType:
        return float64 if dtype in FLOATS else dtype

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (BroadcastTo(x.shape)(grad),)


class Product(Reduction):
    combine, saves, dtypes = Multiply(), Saves.INPUTS, NUMERIC
    precision = Precision.WIDE
    samples = (Sample(Draw((3, 9), 0.5, 1.5), axes=(1,)), Sample(Draw((4, 9), 0.5, 1.5), axes=(0,)))

    def identity(self, dtype: DType) -> Number:
        return 1

    def accumulator(self, dtype: DType) -> DType:
        return float64 if dtype in FLOATS else dtype

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        # The product of the other elements, without dividing by a zero among them.
        is_zero = (x == 0).astype(x.dtype)
        safe = x + is_zero
        other_zeros = Sum(self.axes)(is_zero) - is_zero
        return (where(other_zeros == 0, grad * self(safe) / safe, 0),)

    def taped_gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        for axis in self.axes:
            grad = grad * products_so_far(x, axis, 1) * products_so_far(x, axis, -1)
            x = Product((axis,))(x)
        return (grad,)


def sum_of_squares(x: T) -> T:
    """In float64, where the squares of float32 numbers neither overflow nor vanish.

    That is slow on a GPU, which instead sums the large, the middling and the small ones apart, as in Blue's method.
    """
    if x.spec.device == "cpu" or x.dtype == float64:
        wide = x.astype(float64)
        return (wide * wide).sum()
    size = abs(x.astype(float32))
    large, small = size > 2.0**40, size < 2.0**-40

    def total(chosen: Any, factor: float) -> Any:
        scaled = where(chosen, size * factor, 0)
        return (scaled * scaled).sum().astype(float64) * factor**-2

    result: T = total(large, 2.0**-90) + total(~(large | small), 1.0) + total(small, 2.0**90)
    return result


def products_so_far(x: Operand, axis: int, direction: int) -> Operand:
    """Of the elements before each one, or with the direction -1 after it. By doubling, which is smooth at zeros."""
    products = shifted(x, axis, direction, 1)
    for level in range(x.shape[axis].bit_length()):
        products = products * shifted(products, axis, direction << level, 1)
    return products


class Extreme(Reduction):
    """Equal winners share the gradient."""

    dtypes = ALL

    def infer(self, x: Spec) -> Spec:
        out = super().infer(x)
        self.require(all(x.shape[axis] for axis in self.axes), "an empty axis has no extreme", x)
        return out

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        wins = (x == out) | (x != x)
        return (where(wins, grad / Sum(self.axes)(wins.astype(x.dtype)), 0),)


class Max(Extreme):
    combine = Maximum()

    def identity(self, dtype: DType) -> Number:
        return extremes(dtype)[0]


class Min(Extreme):
    combine = Minimum()

    def identity(self, dtype: DType) -> Number:
        return extremes(dtype)[1]


def positions_along(x: Operand, axis: int) -> Operand:
    """0, 1, 2, ... along `axis`, in a shape that broadcasts with `x`."""
    return Iota(tuple(length if i == axis else 1 for i, length in enumerate(x.shape))).like(x)


class ArgExtreme(Primitive):
    """The first position of the largest or smallest element along `axis`, which stays. NaN wins."""

    axis: int
    largest: bool
    kind, dtypes = Kind.COMPOSITE, ALL
    samples = (Sample((5, 19), axis=1, largest=True), Sample((5, 19), axis=0, largest=False))

    def infer(self, x: Spec) -> Spec:
        return Max((self.axis,)).infer(x).with_dtype(int64)

    def reference(self, x: Array) -> Any:
        return (x.argmax if self.largest else x.argmin)(self.axis, keepdims=True)

    def decompose(self, x: Operand) -> Operand:
        best = (Max if self.largest else Min)((self.axis,))(x)
        return Min((self.axis,))(where((x == best) | (x != x), positions_along(x, self.axis), x.shape[self.axis]))
