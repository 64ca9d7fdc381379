"""Primitives whose results depend on the order of elements along the last axis."""

from typing import Any

import numpy as np

from corundum.ir.dtypes import ALL, NUMERIC, Array, int64
from corundum.ir.operand import Operand
from corundum.ir.primitive import Gradients, Keeps, Kind, Primitive, Sample
from corundum.ir.spec import Spec
from corundum.primitives.elementwise import Iota
from corundum.primitives.indexing import Scatter
from corundum.primitives.reductions import Sum
from corundum.primitives.views import slice_along, zeros


class Sort(Primitive):
    """The sorted elements, and the positions that they came from. Stable in both directions; NaN is the largest."""

    descending: bool
    kind, keeps, dtypes = Kind.OPAQUE, Keeps.OUTPUTS, ALL
    samples = (Sample((3, 9), descending=False), Sample((2, 2, 5), descending=True))

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        self.require(x.ndim > 0, "it has no axis to sort", x)
        return x, x.with_dtype(int64)

    def reference(self, x: Array) -> tuple[Array, Array]:
        if self.descending:
            positions = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            positions = np.argsort(x, kind="stable")
        return np.take_along_axis(x, positions, -1), positions

    def gradient(self, grads: tuple[Operand, None], outs: tuple[Operand, Operand], x: Operand) -> Gradients:
        grad, size = grads[0], x.spec.size
        positions = outs[1] + Iota((*x.shape[:-1], 1)).like(grad) * x.shape[-1]
        unsorted = Scatter(add=False)(zeros(grad, (size, 1)), positions.reshape((size,)), grad.reshape((size, 1)))
        return (unsorted.reshape(x.shape),)


class CumulativeSum(Primitive):
    kind, keeps, dtypes = Kind.OPAQUE, Keeps.NOTHING, NUMERIC
    samples = (Sample((3, 9)),)

    def infer(self, x: Spec) -> Spec:
        self.require_dtype(x)
        self.require(x.ndim > 0, "it has no axis to sum along", x)
        return x

    def reference(self, x: Array) -> Any:
        return np.cumsum(x, -1, Sum(()).accumulator(x.dtype))

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        flip = slice_along(grad.shape, grad.ndim - 1, range(grad.shape[-1])[::-1])
        return (flip(self(flip(grad))),)
