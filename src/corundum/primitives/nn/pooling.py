"""Pooling over `[batch, channels, *image]`, and its gradients. An average is a sum times a constant."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from corundum.ir.dtypes import FLOATING, Array, bool_, extremes, int32, int64, uint8
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Shape, Spec
from corundum.ir.symbolic import minimum
from corundum.primitives.elementwise.arithmetic import FloorDivide, Iota, Remainder, where
from corundum.primitives.nn.window import Window, window
from corundum.primitives.reductions import positions_along
from corundum.primitives.shape.indexing import Take

_CASES = (
    ((2, 19, 6, 7), window((2, 2), stride=2)),
    ((2, 3, 7, 6), window((3, 3), stride=2, before=1, after=2)),
    ((2, 9, 11), window((3,), dilation=2, before=1)),
    ((1, 2, 4, 5, 7), Window((2, 1, 2), (1, 2, 3), (1, 1, 1), (0, 0, 1), (1, 0, 0))),
)


def _output(x: Shape, window: Window) -> Shape:
    return (*x[:2], *window.positions(x[2:]))


class PoolBase(Primitive):
    window: Window
    kind = Kind.OPAQUE
    slowness = 16
    samples = tuple(Sample(x, window=window) for x, window in _CASES)

    def _pooled(self, x: Spec) -> Spec:
        self.require_dtype(x)
        return x.with_shape((*x.shape[:2], *self.window.slide(self, x)))

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return minimum(inputs[0].size, outputs[0].size) * self.window.taps


class MaxPool(PoolBase):
    """Each window's maximum, and the number of the tap that won: the first of equals, or the last NaN.

    Padding counts as minus infinity, and never wins against an element of the image.
    """

    saves, dtypes = Saves.OUTPUTS, (*FLOATING, uint8)

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        out = self._pooled(x)
        return out, out.with_dtype(uint8 if self.window.taps <= 256 else int32)

    def reference(self, x: Array) -> tuple[Array, Array]:
        shape = _output(x.shape, self.window)
        best, winner = np.full(shape, extremes(x.dtype)[0], x.dtype), np.full(shape, -1)
        real = self.window.views(self.window.pad(np.ones((1, 1, *x.shape[2:]), bool)))
        for number, (_, seen) in enumerate(self.window.views(self.window.pad(x))):
            wins = next(real)[1] & ((seen > best) | np.isnan(seen) | (winner < 0))
            best, winner = np.where(wins, seen, best), np.where(wins, number, winner)
        return best, np.maximum(winner, 0)

    def gradient(self, grads: tuple[Operand, None], outs: tuple[Operand, Operand], x: Operand) -> Gradients:
        return (MaxUnpool(self.window, x.shape[2:])(grads[0], outs[1]),)


class SumPool(PoolBase):
    saves = Saves.NOTHING

    def infer(self, x: Spec) -> Spec:
        return self._pooled(x)

    def reference(self, x: Array) -> Any:
        return sum(seen for _, seen in self.window.views(self.window.pad(x)))

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (SumUnpool(self.window, x.shape[2:])(grad),)


class Unpool(PoolBase):
    """Sends each pooled value back to an image of the shape `image`, and sums where windows overlap."""

    image: Shape
    sized = ("image",)

    def infer(self, y: Spec, *_: Spec) -> Spec:
        x = y.with_shape((*y.shape[:2], *self.image))
        self.require(self._pooled(x) == y, f"this window cannot give an image of the shape {self.image}", y)
        return x

    def reference(self, y: Array, winner: Array | None = None) -> Array:
        padded = np.zeros((*y.shape[:2], *self.window.padded(self.image)), y.dtype)
        for number, (_, seen) in enumerate(self.window.views(padded)):
            seen[...] += y if winner is None else np.where(winner == number, y, 0)
        return self.window.crop(padded)


class MaxUnpool(Unpool):
    """To the tap that won."""

    samples = tuple(
        Sample(_output(x, window), Draw(_output(x, window), 0, window.taps, uint8), window=window, image=x[2:])
        for x, window in _CASES
    )

    def gradient(self, grad: Operand, out: Operand, y: Operand, winner: Operand) -> Gradients:
        window, taps = self.window, winner.astype(int64)
        positions = Iota((*y.shape[:2], *(1,) * len(self.image))).like(y)
        inside = y._constant(True, bool_)
        for axis, length in enumerate(self.image):
            tap = FloorDivide()(taps, taps._constant(prod(window.size[axis + 1 :]), int64))
            tap = Remainder()(tap, taps._constant(window.size[axis], int64))
            start = positions_along(y, axis + 2) * window.stride[axis] - window.before[axis]
            place = start + tap * window.dilation[axis]
            positions, inside = positions * length + place, inside & (place >= 0) & (place < length)
        taken = Take()(grad.reshape((grad.spec.size, 1)), where(inside, positions, 0).reshape((y.spec.size,)))
        return where(inside, taken.reshape(y.shape), 0), None


class SumUnpool(Unpool):
    """To every tap. With windows that just touch, this is nearest-neighbour upsampling."""

    saves = Saves.NOTHING
    samples = tuple(Sample(_output(x, window), window=window, image=x[2:]) for x, window in _CASES)

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (SumPool(self.window)(grad),)
