"""The steps of sampling and scoring. Each is one node, because eager code pays by the call."""

import math
from functools import cache
from typing import Any

import numpy as np

from corundum.ir.dtypes import ALL, Array, DType, bool_, compute_dtype, float64, int64
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Spec
from corundum.ir.symbolic import strided_range
from corundum.primitives.elementwise.arithmetic import Iota, where
from corundum.primitives.elementwise.transcendental import Cos, Log, Sqrt
from corundum.primitives.ordering import CumulativeSum, SearchSorted
from corundum.primitives.shape.views import slice_along


class AnyOutside(Primitive):
    """Whether some element is NaN or lies outside `[low, high]`, or with `strict`, equals `low`."""

    low: float = -math.inf
    high: float = math.inf
    strict: bool = False
    kind = Kind.COMPOSITE
    samples = (Sample((3, 19), low=-0.5), Sample(Draw((5,), 1, 2), low=0.0, high=3.0, strict=True))

    def infer(self, x: Spec) -> Spec:
        self.require_dtype(x)
        return Spec((), bool_, x.device)

    def _inside(self, x: Any) -> Any:
        above = x > self.low if self.strict else x >= self.low
        return above if self.high == math.inf else above & (x <= self.high)

    def reference(self, x: Array) -> Any:
        return np.asarray(np.count_nonzero(self._inside(x)) < x.size)

    def decompose(self, x: Operand) -> Any:
        return (~self._inside(x)).sum() > 0


@cache
def _box_muller_constants(dtype: DType) -> list[Array]:
    """NumPy takes as long to convert one of Python's numbers as to use it."""
    return [np.asarray(number, dtype) for number in (1, -2, math.tau)]


class BoxMuller(Primitive):
    """Standard normal numbers from two sets of uniform ones in [0, 1)."""

    kind = Kind.COMPOSITE
    slowness = 4
    samples = (Sample(Draw((3, 19), 0.1, 0.9), Draw((3, 19), 0.1, 0.9)),)

    def infer(self, first: Spec, second: Spec) -> Spec:
        self.require_dtype(first, second)
        self.require(first.shape == second.shape, "the shapes must be the same", first, second)
        return first

    def reference(self, first: Array, second: Array) -> Any:
        one, minus_two, tau = _box_muller_constants(first.dtype)
        return np.sqrt(minus_two * np.log(one - first)) * np.cos(tau * second)  # The logarithm never meets a zero.

    def decompose(self, first: Operand, second: Operand) -> Any:
        u, v = (each.astype(compute_dtype(each.dtype)) for each in (first, second))
        return (Sqrt()(-2 * Log()(1 - u)) * Cos()(math.tau * v)).astype(first.dtype)


class InverseCdf(Primitive):
    """For each row of `weights`, the positions at which its running share passes that row's `levels`, in [0, 1)."""

    kind, dtypes = Kind.COMPOSITE, ALL
    slowness = 4
    samples = (Sample(Draw((3, 7), 1, 9), Draw((3, 19), 0, 0.99, float64)),)

    def infer(self, weights: Spec, levels: Spec) -> Spec:
        fits = weights.ndim == levels.ndim == 2 and weights.shape[0] == levels.shape[0] and levels.dtype == float64
        self.require(fits, "each row of weights needs a row of float64 levels", weights, levels)
        return levels.with_dtype(int64)

    def reference(self, weights: Array, levels: Array) -> Any:
        bounds = np.add.accumulate(weights, 1, float64)
        levels = levels * bounds[:, -1:]
        if levels.shape[1] == 1:
            return np.add.reduce(bounds <= levels, 1, int64, keepdims=True)
        return SearchSorted(right=True).reference(bounds, levels)

    def decompose(self, weights: Operand, levels: Operand) -> Any:
        bounds, count = CumulativeSum()(weights.astype(float64)), weights.shape[1]
        totals = slice_along(bounds.shape, 1, strided_range(count - 1, 1))(bounds)
        return SearchSorted(right=True)(bounds, levels * totals)


class PickClass(Primitive):
    """From each vector along the last axis, the element at its own checked position."""

    kind, saves = Kind.COMPOSITE, Saves.INPUTS
    samples = (Sample((6, 19), Draw((6,), 0, 19, int64)), Sample((5,), Draw((), 0, 5, int64)))

    def infer(self, x: Spec, positions: Spec) -> Spec:
        self.require_dtype(x)
        self.require(x.ndim > 0 and x.shape[:-1] == positions.shape, "each vector needs a position", x, positions)
        return x.with_shape(positions.shape)

    def reference(self, x: Array, positions: Array) -> Any:
        return x[np.arange(x.shape[-1]) == positions[..., None]].reshape(positions.shape)

    def decompose(self, x: Operand, positions: Operand) -> Operand:
        return where(_hits(positions, x.shape[-1]), x, 0).sum(x.ndim - 1).astype(x.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand, positions: Operand) -> Gradients:
        return PlaceClass(x.shape[-1])(grad, positions), None


class PlaceClass(Primitive):
    """A new last axis of `length` zeros, with each element at its own position: the transpose of `PickClass`."""

    length: int
    sized = ("length",)
    kind, saves = Kind.COMPOSITE, Saves.INPUTS
    samples = (Sample((6,), Draw((6,), 0, 19, int64), length=19),)

    def infer(self, x: Spec, positions: Spec) -> Spec:
        self.require_dtype(x)
        self.require(x.shape == positions.shape, "each element needs a position", x, positions)
        return x.with_shape((*x.shape, self.length))

    def reference(self, x: Array, positions: Array) -> Any:
        return np.where(np.arange(self.length) == positions[..., None], x[..., None], 0)

    def decompose(self, x: Operand, positions: Operand) -> Operand:
        return where(_hits(positions, self.length), x.reshape((*x.shape, 1)), 0)

    def gradient(self, grad: Operand, out: Operand, x: Operand, positions: Operand) -> Gradients:
        return PickClass()(grad, positions), None


def _hits(positions: Operand, length: int) -> Any:
    return Iota((length,)).like(positions) == positions.reshape((*positions.shape, 1))
