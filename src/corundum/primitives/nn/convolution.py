"""Convolution in one to three dimensions, and its two gradients, which are each other's gradients in turn.

Images are `[batch, channels, *image]` and weights `[filters, channels / groups, *window]`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array
from corundum.ir.operand import Operand
from corundum.ir.primitive import Gradients, Kind, Precision, Primitive, Sample, Saves
from corundum.ir.spec import Shape, Spec
from corundum.primitives.nn.window import Window, trailing, window

# Image, weight, window and groups.
_CASES = (
    ((2, 3, 7, 8), (17, 3, 3, 3), window((3, 3)), 1),
    ((2, 18, 6, 5), (4, 9, 3, 2), Window((3, 2), (2, 1), (1, 2), (1, 0), (2, 1)), 2),
    ((2, 11, 6, 7), (11, 1, 3, 3), window((3, 3), stride=2, before=1, after=1), 11),
    ((3, 5, 5, 4), (9, 5, 1, 1), window((1, 1), stride=2), 1),
    ((2, 4, 11), (6, 4, 4), window((4,), stride=3, before=2), 1),
    ((1, 2, 4, 3, 4), (3, 2, 2, 3, 2), window((2, 3, 2), before=1), 1),
)


def _output(image: Shape, weight: Shape, window: Window) -> Shape:
    return (image[0], weight[0], *window.positions(image[2:]))


class ConvolutionBase(Primitive):
    window: Window
    groups: int
    kind, saves = Kind.OPAQUE, Saves.INPUTS
    slowness = 16

    def _by_group(self, x: Array, axis: int = 1) -> Array:
        return x.reshape(*x.shape[:axis], self.groups, x.shape[axis] // self.groups, *x.shape[axis + 1 :])


class Convolution(ConvolutionBase):
    """Cross-correlation, with zeros for padding."""

    precision = Precision.MIXED
    samples = tuple(Sample(x, w, window=window, groups=groups) for x, w, window, groups in _CASES)

    def infer(self, x: Spec, weight: Spec) -> Spec:
        self.require_factors(x, weight)
        self.require(weight.shape[2:] == self.window.size, f"the window is {self.window.size}", x, weight)
        positions = self.window.slide(self, x, weight)
        channels, (filters, depth) = x.shape[1], weight.shape[:2]
        divides = self.groups > 0 and filters % self.groups == 0
        self.require(divides, f"{self.groups} groups do not divide {filters} filters", x, weight)
        expected = depth * self.groups
        self.require(channels == expected, f"the input has {channels} channels, not {expected}", x, weight)
        return x.with_shape((x.shape[0], filters, *positions))

    def reference(self, x: Array, weight: Array) -> Any:
        out = sum(
            np.einsum("ngc...,goc->ngo...", self._by_group(seen), self._by_group(trailing(weight, tap), 0))
            for tap, seen in self.window.views(self.window.pad(x))
        )
        return np.reshape(out, _output(x.shape, weight.shape, self.window))

    def gradient(self, grad: Operand, out: Operand, x: Operand, weight: Operand) -> Gradients:
        return (
            lambda: TransposedConvolution(self.window, self.groups, x.shape[2:])(grad, weight),
            lambda: ConvolutionWeightGradient(self.window, self.groups)(x, grad).astype(weight.dtype),
        )

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * outputs[0].size * inputs[1].shape[1] * self.window.taps


class TransposedConvolution(ConvolutionBase):
    """The adjoint of `Convolution` in its input, whose image has the shape `image`: also that input's gradient."""

    image: Shape
    sized = ("image",)
    precision = Precision.MIXED
    samples = tuple(
        Sample(_output(x, w, window), w, window=window, groups=groups, image=x[2:]) for x, w, window, groups in _CASES
    )

    def infer(self, y: Spec, weight: Spec) -> Spec:
        self.require(y.ndim == weight.ndim == len(self.image) + 2, "the numbers of axes differ", y, weight)
        channels, expected = y.shape[1], weight.shape[0]
        self.require(channels == expected, f"the input has {channels} channels, not {expected}", y, weight)
        x = y.with_shape((y.shape[0], weight.shape[1] * self.groups, *self.image))
        fits = all(length > 0 for length in self.image) and Convolution(self.window, self.groups).infer(x, weight) == y
        self.require(fits, f"this window cannot give an image of the shape {self.image}", y, weight)
        return x

    def reference(self, y: Array, weight: Array) -> Array:
        padded = np.zeros((len(y), weight.shape[1] * self.groups, *self.window.padded(self.image)), y.dtype)
        for tap, seen in self.window.views(padded):
            spread = np.einsum("ngo...,goc->ngc...", self._by_group(y), self._by_group(trailing(weight, tap), 0))
            seen[...] += spread.reshape(seen.shape)
        return self.window.crop(padded)

    def gradient(self, grad: Operand, out: Operand, y: Operand, weight: Operand) -> Gradients:
        return (
            lambda: Convolution(self.window, self.groups)(grad, weight),
            lambda: ConvolutionWeightGradient(self.window, self.groups)(grad, y).astype(weight.dtype),
        )

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * inputs[0].size * inputs[1].shape[1] * self.window.taps


class ConvolutionWeightGradient(ConvolutionBase):
    """The adjoint of `Convolution` in its weight, given its input `x` and the gradient `y` of its output."""

    precision = Precision.HALF
    samples = tuple(Sample(x, _output(x, w, window), window=window, groups=groups) for x, w, window, groups in _CASES)

    def infer(self, x: Spec, y: Spec) -> Spec:
        weight = x.with_shape((y.shape[1], x.shape[1] // self.groups, *self.window.size))
        self.require(Convolution(self.window, self.groups).infer(x, weight) == y, "the images do not match", x, y)
        return weight

    def reference(self, x: Array, y: Array) -> Array:
        out = np.empty((y.shape[1], x.shape[1] // self.groups, *self.window.size), x.dtype)
        image = "xyz"[: x.ndim - 2]
        for tap, seen in self.window.views(self.window.pad(x)):
            products = np.einsum(f"ngo{image},ngc{image}->goc", self._by_group(y), self._by_group(seen))
            trailing(out, tap)[...] = products.reshape(out.shape[:2])
        return out

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        return (
            lambda: TransposedConvolution(self.window, self.groups, x.shape[2:])(y, grad),
            lambda: Convolution(self.window, self.groups)(x, grad),
        )

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * inputs[1].size * outputs[0].shape[1] * self.window.taps
