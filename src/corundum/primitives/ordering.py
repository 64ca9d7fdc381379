"""Primitives whose results depend on the order of elements along the last axis."""

from typing import Any, ClassVar

import numpy as np

from corundum.ir.dtypes import ALL, NUMERIC, Array, int64
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Spec
from corundum.ir.symbolic import span
from corundum.primitives.elementwise.arithmetic import Iota, Minimum, where
from corundum.primitives.reductions import Product, Reduction, Sum
from corundum.primitives.shape.indexing import Scatter, Take
from corundum.primitives.shape.views import BroadcastTo, shifted, slice_along, zeros


def _row_starts(like: Operand, rows: Spec) -> Operand:
    """Where each row begins, among all the elements in row-major order."""
    return Iota((*rows.shape[:-1], 1)).like(like) * rows.shape[-1]


class Ranking(Primitive):
    """Elements in order, and the positions that they came from. Stable in both directions; NaN is the largest."""

    descending: bool
    kind, saves, dtypes = Kind.OPAQUE, Saves.OUTPUTS, ALL

    def kept(self, length: int) -> int:
        """How many elements of a row are in the result."""
        return length

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        self.require(x.ndim > 0, "it has no axis to sort", x)
        count = self.kept(x.shape[-1])
        self.require(0 <= count <= x.shape[-1], f"it cannot give {count} of {x.shape[-1]} elements", x)
        values = x.with_shape((*x.shape[:-1], count))
        return values, values.with_dtype(int64)

    def reference(self, x: Array) -> tuple[Array, Array]:
        if self.descending:
            positions = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            positions = np.argsort(x, kind="stable")
        positions = np.ascontiguousarray(positions[..., : self.kept(x.shape[-1])])
        return np.take_along_axis(x, positions, -1), positions

    def gradient(self, grads: tuple[Operand, None], outs: tuple[Operand, Operand], x: Operand) -> Gradients:
        grad, count = grads[0], grads[0].spec.size
        positions = (outs[1] + _row_starts(grad, x.spec)).reshape((count,))
        unsorted = Scatter(add=False)(zeros(grad, (x.spec.size, 1)), positions, grad.reshape((count, 1)))
        return (unsorted.reshape(x.shape),)


class Sort(Ranking):
    samples = (Sample((3, 9), descending=False), Sample((2, 2, 150), descending=True))


class TopK(Ranking):
    """The first `count` of what `Sort` gives."""

    count: int
    sized = ("count",)
    samples = (Sample((3, 19), descending=True, count=4), Sample((2, 2, 150), descending=False, count=99))

    def kept(self, length: int) -> int:
        return self.count


class SearchSorted(Primitive):
    """For each element of a row of `x`, how many in that row of `ordered` come before it: with `right`, equals too."""

    right: bool
    kind, dtypes = Kind.COMPOSITE, ALL
    samples = tuple(Sample(Draw((3, 6), 1, 1), (3, 19), right=right) for right in (False, True))

    def infer(self, ordered: Spec, x: Spec) -> Spec:
        self.require_dtype(ordered, x)
        fits = ordered.ndim == x.ndim == 2 and ordered.shape[0] == x.shape[0]
        self.require(fits, "it needs two matrices with the same number of rows", ordered, x)
        return x.with_dtype(int64)

    def reference(self, ordered: Array, x: Array) -> Array:
        found = [np.searchsorted(*rows, "right" if self.right else "left") for rows in zip(ordered, x, strict=True)]
        return np.array(found, int64).reshape(x.shape)

    def decompose(self, ordered: Operand, x: Operand) -> Operand:
        """All elements bisect in step."""
        length, column = ordered.shape[1], ordered.reshape((ordered.spec.size, 1))
        count, before_row = BroadcastTo(x.shape)(x._constant(0, int64)), _row_starts(x, ordered.spec) - 1
        for bit in reversed(range(length.bit_length())):
            more = Minimum()(count + 2**bit, x._constant(length, int64))
            last = Take()(column, (more + before_row).reshape((x.spec.size,))).reshape(x.shape)
            precedes = (last <= x) | (x != x) if self.right else (last < x) | ((x != x) & (last == last))
            count = where(precedes, more, count)
        return count


class Cumulative(Primitive):
    """A scan: the reduction of all elements up to each one."""

    reduction: ClassVar[Reduction]
    kind, dtypes = Kind.OPAQUE, NUMERIC
    samples = (Sample((3, 9)), Sample((70,)))

    def infer(self, x: Spec) -> Spec:
        self.require_dtype(x)
        self.require(x.ndim > 0, "it has no axis to run along", x)
        return x

    def reference(self, x: Array) -> Any:
        return type(self.reduction.combine).function.accumulate(x, -1, self.reduction.accumulator(x.dtype))


def _sums_from_the_end(x: Operand) -> Operand:
    flip = slice_along(x.shape, x.ndim - 1, span(x.shape[-1])[::-1])
    return flip(CumulativeSum()(flip(x)))


class CumulativeSum(Cumulative):
    reduction, saves = Sum(()), Saves.NOTHING

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (_sums_from_the_end(grad),)


class CumulativeProduct(Cumulative):
    reduction = Product(())

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        # Dividing by an element works up to the first zero. That one is left out instead, and later ones get nothing.
        zeros_so_far = CumulativeSum()((x == 0).astype(int64))
        first_zero = (x == 0) & (zeros_so_far == 1)
        at_zero = where(first_zero, _sums_from_the_end(grad * self(where(first_zero, 1, x))), 0)
        return (where(zeros_so_far == 0, _sums_from_the_end(grad * out) / where(x == 0, 1, x), at_zero),)

    def taped_gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        last = x.ndim - 1
        factors = shifted(x, last, -1, 0)
        for level in range(x.shape[-1].bit_length()):  # grad[i] += x[i + 1] * grad[i + 1] from the end, by doubling.
            grad = grad + factors * shifted(grad, last, -(1 << level), 0)
            factors = factors * shifted(factors, last, -(1 << level), 0)
        return (grad * shifted(out, last, 1, 1),)
