"""Resampling along one axis, by tables: each result is a weighted sum of a few neighbours.

The operand is `[outer, length, inner]`. `positions` and `weights` are `[results, taps]`, and the positions are trusted.
"""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, int64
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Spec
from corundum.ir.symbolic import span
from corundum.primitives.shape.indexing import Scatter, Take
from corundum.primitives.shape.views import Transpose, slice_along, zeros

_SWAP = Transpose((1, 0, 2))


def _as_rows(x: Operand) -> Operand:
    return _SWAP(x).reshape((x.shape[1], x.shape[0] * x.shape[2]))


def _from_rows(rows: Operand, like: Operand) -> Operand:
    return _SWAP(rows.reshape((rows.shape[0], like.shape[0], like.shape[2])))


def _taps(positions: Operand, weights: Operand) -> list[tuple[Operand, Operand]]:
    columns = [slice_along(positions.shape, 1, span(tap, tap + 1)) for tap in range(positions.shape[1])]
    return [(column(positions).reshape((-1,)), column(weights)) for column in columns]


class ResampleBase(Primitive):
    kind, saves, slowness = Kind.OPAQUE, Saves.INPUTS, 4

    def _check(self, x: Spec, positions: Spec, weights: Spec) -> None:
        self.require_dtype(x, weights)
        fits = x.ndim == 3 and positions.ndim == 2 and positions.shape == weights.shape and positions.shape[1] > 0
        self.require(fits and positions.dtype == int64, "it needs three axes and two tables", x, positions, weights)


class Resample(ResampleBase):
    """`out[:, i] = sum(x[:, positions[i, tap]] * weights[i, tap] for each tap)`."""

    samples = (
        Sample((3, 7, 19), Draw((11, 2), 0, 7, int64), (11, 2)),
        Sample((1, 5, 1), Draw((3, 12), 0, 5, int64), (3, 12)),
    )

    def infer(self, x: Spec, positions: Spec, weights: Spec) -> Spec:
        self._check(x, positions, weights)
        return x.with_shape((x.shape[0], positions.shape[0], x.shape[2]))

    def reference(self, x: Array, positions: Array, weights: Array) -> Any:
        return reduce(add, (x[:, at] * weight[:, None] for at, weight in zip(positions.T, weights.T, strict=True)))

    def decompose(self, x: Operand, positions: Operand, weights: Operand) -> Operand:
        rows = _as_rows(x)
        return _from_rows(reduce(add, (Take()(rows, at) * weight for at, weight in _taps(positions, weights))), x)

    def gradient(self, grad: Operand, out: Operand, x: Operand, positions: Operand, weights: Operand) -> Gradients:
        return (
            lambda: ResampleAdjoint(x.shape[1])(grad, positions, weights),
            None,
            partial(_of_weights, x, grad, positions),
        )

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * outputs[0].size * inputs[1].shape[1]


class ResampleAdjoint(ResampleBase):
    """Spreads each element over its positions, on an axis of this `length`: the gradient of `Resample`."""

    length: int
    sized = ("length",)
    samples = (
        Sample((3, 11, 19), Draw((11, 2), 0, 7, int64), (11, 2), length=7),
        Sample((1, 3, 1), Draw((3, 12), 0, 5, int64), (3, 12), length=6),
    )

    def infer(self, y: Spec, positions: Spec, weights: Spec) -> Spec:
        self._check(y, positions, weights)
        self.require(positions.shape[0] == y.shape[1], "each element needs its positions", y, positions)
        return y.with_shape((y.shape[0], self.length, y.shape[2]))

    def reference(self, y: Array, positions: Array, weights: Array) -> Array:
        out = np.zeros((y.shape[0], self.length, y.shape[2]), y.dtype)
        np.add.at(out.swapaxes(0, 1), positions, y.swapaxes(0, 1)[:, None] * weights[..., None, None])
        return out

    def decompose(self, y: Operand, positions: Operand, weights: Operand) -> Operand:
        rows = _as_rows(y)
        total = zeros(y, (self.length, rows.shape[1]))
        for at, weight in _taps(positions, weights):
            total = Scatter(add=True)(total, at, rows * weight)
        return _from_rows(total, y)

    def gradient(self, grad: Operand, out: Operand, y: Operand, positions: Operand, weights: Operand) -> Gradients:
        return lambda: Resample()(grad, positions, weights), None, partial(_of_weights, grad, y, positions)

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * inputs[0].size * inputs[1].shape[1]


def _of_weights(x: Operand, y: Operand, positions: Operand) -> Operand:
    taken = Take()(_as_rows(x), positions.reshape((-1,))).reshape((*positions.shape, -1))
    return (taken * _as_rows(y).reshape((positions.shape[0], 1, -1))).sum(2)
