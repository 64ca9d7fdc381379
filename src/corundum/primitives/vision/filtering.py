"""Filtering one matrix by another. The three primitives are the partial derivatives of one sum, and so of each other:

sum(image[i * stride + u] * kernel[u] * response[i])      over positions i and taps u, each a pair
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from corundum.ir.dtypes import Array
from corundum.ir.operand import Operand
from corundum.ir.primitive import Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Shape, Spec

Pair: TypeAlias = tuple[int, int]

# Image, kernel, response and stride.
_CASES = (((13, 21), (3, 4), (11, 18), (1, 1)), ((12, 23), (5, 2), (4, 8), (2, 3)))


class Filtering(Primitive):
    stride: Pair
    kind, saves = Kind.OPAQUE, Saves.INPUTS

    def _positions(self, image: Shape, kernel: Shape) -> Shape:
        return tuple(
            (length - taps) // step + 1 for length, taps, step in zip(image, kernel, self.stride, strict=False)
        )

    def _require_fit(self, image: Shape, kernel: Shape, response: Shape, *operands: Spec) -> None:
        self.require_dtype(*operands)
        matrices = all(len(shape) == 2 and all(length > 0 for length in shape) for shape in (image, kernel, response))
        fits = matrices and response == self._positions(image, kernel)
        self.require(fits, f"an image {image} and a kernel {kernel} do not give a response {response}", *operands)

    def _windows(self, image: Array, kernel: Shape) -> Array:
        """A view, `[*response, *kernel]`."""
        return sliding_window_view(image, kernel)[:: self.stride[0], :: self.stride[1]]


class Correlate(Filtering):
    """The response to an image and a kernel: their valid cross-correlation."""

    samples = tuple(Sample(image, kernel, stride=stride) for image, kernel, _, stride in _CASES)

    def infer(self, image: Spec, kernel: Spec) -> Spec:
        response = self._positions(image.shape, kernel.shape)
        self._require_fit(image.shape, kernel.shape, response, image, kernel)
        return image.with_shape(response)

    def reference(self, image: Array, kernel: Array) -> Any:
        return np.einsum("ijuv,uv->ij", self._windows(image, kernel.shape), kernel, dtype=float)

    def gradient(self, grad: Operand, out: Operand, image: Operand, kernel: Operand) -> Gradients:
        return (
            lambda: Spread(self.stride, image.shape)(grad, kernel),
            lambda: CorrelateReverse(self.stride, kernel.shape)(image, grad),
        )

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * outputs[0].size * inputs[1].size


class Spread(Filtering):
    """The image, of the given shape, in which each element of a response has added its multiple of a kernel."""

    shape: Shape
    sized = ("shape",)
    samples = tuple(Sample(response, kernel, stride=stride, shape=image) for image, kernel, response, stride in _CASES)

    def infer(self, response: Spec, kernel: Spec) -> Spec:
        self._require_fit(self.shape, kernel.shape, response.shape, response, kernel)
        return response.with_shape(self.shape)

    def reference(self, response: Array, kernel: Array) -> Array:
        image, (down, across) = np.zeros(self.shape), self.stride
        if kernel.size <= response.size:  # Python loops over the smaller of the two.
            for (u, v), weight in np.ndenumerate(kernel):
                image[u::down, v::across][: len(response), : response.shape[1]] += weight * response
        else:
            for (i, j), weight in np.ndenumerate(response):
                image[i * down :, j * across :][: len(kernel), : kernel.shape[1]] += weight * kernel
        return image

    def gradient(self, grad: Operand, out: Operand, response: Operand, kernel: Operand) -> Gradients:
        return (
            lambda: Correlate(self.stride)(grad, kernel),
            lambda: CorrelateReverse(self.stride, kernel.shape)(grad, response),
        )

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * inputs[0].size * inputs[1].size


class CorrelateReverse(Filtering):
    """The kernel, of the given shape, that is the sum of an image's windows, each weighted by its response."""

    shape: Shape
    sized = ("shape",)
    samples = tuple(Sample(image, response, stride=stride, shape=kernel) for image, kernel, response, stride in _CASES)

    def infer(self, image: Spec, response: Spec) -> Spec:
        self._require_fit(image.shape, self.shape, response.shape, image, response)
        return image.with_shape(self.shape)

    def reference(self, image: Array, response: Array) -> Any:
        return np.einsum("ijuv,ij->uv", self._windows(image, self.shape), response, dtype=float)

    def gradient(self, grad: Operand, out: Operand, image: Operand, response: Operand) -> Gradients:
        return lambda: Spread(self.stride, image.shape)(response, grad), lambda: Correlate(self.stride)(image, grad)

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * outputs[0].size * inputs[1].size
