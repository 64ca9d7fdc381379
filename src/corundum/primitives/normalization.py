"""Normalisation by a mean and a variance: batch, layer, group and instance norm differ only in their axes."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, float64, working
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Keeps, Kind, Primitive, Sample, T
from corundum.ir.spec import Shape, Spec
from corundum.primitives.elementwise import broadcast_shapes
from corundum.primitives.reductions import reduced
from corundum.primitives.transcendental import Sqrt


def _broadcast_axes(shape: Shape, ndim: int) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate((1,) * (ndim - len(shape)) + shape) if length == 1)


def _require_parameters(primitive: Primitive, x: Spec, *parameters: Spec) -> None:
    primitive.require_dtype(x.with_dtype(working(x.dtype)), *parameters)
    fits = broadcast_shapes(primitive, x, *parameters) == x.shape
    primitive.require(fits, "the parameters must broadcast to the input", x, *parameters)


class Normalize(Primitive):
    """`(x - mean) / sqrt(variance + epsilon) * weight + bias`, then the mean and the biased variance over `axes`.

    The weight and the bias broadcast to `x`. They and the statistics have the working dtype of `x`. The statistics
    are for running averages, and pass no gradient.
    """

    axes: tuple[int, ...]
    epsilon: float
    kind = Kind.COMPOSITE
    samples = (
        Sample((4, 19, 3, 2), (19, 1, 1), (19, 1, 1), axes=(0, 2, 3), epsilon=1e-5),
        Sample((2, 3, 19), (19,), (19,), axes=(2,), epsilon=1e-3),
        Sample((2, 3, 2, 5), (3, 2, 1), (), axes=(2, 3), epsilon=1e-5),
    )

    def infer(self, x: Spec, weight: Spec, bias: Spec) -> tuple[Spec, Spec, Spec]:
        _require_parameters(self, x, weight, bias)
        statistic = reduced(self, x, self.axes).with_dtype(weight.dtype)
        return x, statistic, statistic

    def reference(self, x: Array, weight: Array, bias: Array) -> tuple[Any, Any, Any]:
        count = prod(x.shape[axis] for axis in self.axes)
        mean = x.sum(self.axes, float64, keepdims=True) / count
        variance = np.square(x - mean).sum(self.axes, keepdims=True) / count
        return (x - mean) / np.sqrt(variance + self.epsilon) * weight + bias, mean, variance

    def decompose(self, x: Operand, weight: Operand, bias: Operand) -> tuple[Operand, Operand, Operand]:
        count, wide = prod(x.shape[axis] for axis in self.axes), x.astype(float64)
        mean = wide.sum(self.axes, keepdims=True) / count
        if x.dtype == float64:
            centred = x - mean
            variance = (centred * centred).sum(self.axes, keepdims=True) / count
        else:
            # One pass, which can ride on the kernel that makes x. float64 has the digits that the difference costs.
            variance = abs((wide * wide).sum(self.axes, keepdims=True) / count - mean * mean)
        mean, variance = mean.astype(weight.dtype), variance.astype(weight.dtype)
        out = Standardize(self.epsilon).decompose(x, mean, variance, weight, bias)
        return out, mean, variance

    def gradient(
        self, grads: Sequence[Operand | None], outs: Sequence[Operand], x: Operand, weight: Operand, bias: Operand
    ) -> Gradients:
        if grads[0] is None:
            return None, None, None
        return tuple(NormalizeGradient(self.axes, self.epsilon, bias.shape).outputs(grads[0], x, *outs[1:], weight))


class NormalizeGradient(Primitive):
    """The gradients of `Normalize` in its input, its weight, and a bias of the shape `bias`."""

    axes: tuple[int, ...]
    epsilon: float
    bias: Shape
    kind = Kind.COMPOSITE
    samples = (
        Sample((4, 9, 3), (4, 9, 3), (1, 9, 1), Draw((1, 9, 1), 0.5), (9, 1), axes=(0, 2), epsilon=0.1, bias=(9, 1)),
        Sample((3, 19), (3, 19), (3, 1), Draw((3, 1), 0.5), (19,), axes=(1,), epsilon=0.1, bias=()),
    )

    def infer(self, grad: Spec, x: Spec, mean: Spec, variance: Spec, weight: Spec) -> tuple[Spec, Spec, Spec]:
        _require_parameters(self, x, mean, variance, weight)
        return x, weight, weight.with_shape(self.bias)

    def reference(self, grad: Array, x: Array, mean: Array, variance: Array, weight: Array) -> tuple[Any, Any, Any]:
        def total(terms: Array, shape: Shape) -> Any:
            axes = [axis for axis in range(-terms.ndim, 0) if -axis > len(shape) or shape[axis] == 1]
            return terms.sum(tuple(axes), float64).reshape(shape)

        count, scale = prod(x.shape[axis] for axis in self.axes), 1 / np.sqrt(variance + self.epsilon)
        unit, pull = (x - mean) * scale, grad * weight
        drift = (total(pull, mean.shape) + unit * total(pull * unit, mean.shape)) / count
        return (pull - drift) * scale, total(grad * unit, weight.shape), total(grad, self.bias)

    def decompose(self, grad: Operand, x: Operand, mean: Operand, variance: Operand, weight: Operand) -> Any:
        dtype, count = x.dtype, prod(x.shape[axis] for axis in self.axes)
        scale = Standardize(self.epsilon).scale(variance)

        # Written out at each use, as computing these again costs less than keeping them.
        def centred() -> Operand:
            return x.astype(weight.dtype) - mean

        def wide() -> Operand:
            return grad.astype(weight.dtype)

        def total(terms: Operand, shape: Shape) -> Operand:
            return terms.sum(_broadcast_axes(shape, terms.ndim), keepdims=True).reshape(shape)

        if set(self.axes) <= set(_broadcast_axes(weight.shape, x.ndim)) & set(_broadcast_axes(self.bias, x.ndim)):
            # The parameters are constant within each sum, so two sums serve all three gradients.
            plain = wide().sum(self.axes, keepdims=True)
            tilted = (wide() * centred()).sum(self.axes, keepdims=True) * scale
            of_x = (wide() - plain / count - centred() * (tilted * scale / count)) * (weight * scale)
            return of_x.astype(dtype), total(tilted, weight.shape), total(plain, self.bias)
        plain = (wide() * weight).sum(self.axes, keepdims=True)
        tilted = (wide() * weight * centred()).sum(self.axes, keepdims=True) * scale
        of_x = (wide() * weight - plain / count - centred() * (tilted * scale / count)) * scale
        return of_x.astype(dtype), total(wide() * centred() * scale, weight.shape), total(wide(), self.bias)


class Standardize(Primitive):
    """`Normalize` with a given mean and variance, as batch norm in inference. All four broadcast to `x`."""

    epsilon: float
    kind, keeps = Kind.COMPOSITE, Keeps.INPUTS
    samples = (Sample((2, 19, 3), (19, 1), Draw((19, 1), 0.5), (19, 1), (19, 1), epsilon=1e-3),)

    def infer(self, x: Spec, *parameters: Spec) -> Spec:
        _require_parameters(self, x, *parameters)
        return x

    def reference(self, x: Array, mean: Array, variance: Array, weight: Array, bias: Array) -> Any:
        return (x - mean) / np.sqrt(variance + self.epsilon) * weight + bias

    def scale(self, variance: T) -> T:
        return 1 / Sqrt()(variance + self.epsilon)

    def decompose(self, x: Operand, mean: Operand, variance: Operand, weight: Operand, bias: Operand) -> Operand:
        # The mean goes first: folded into the bias, a large one would take the result's digits with it.
        centred, scale = x.astype(mean.dtype) - mean, self.scale(variance)
        small = broadcast_shapes(self, scale.spec, weight.spec) != x.shape
        return ((centred * (scale * weight) if small else centred * scale * weight) + bias).astype(x.dtype)

    def gradient(
        self, grad: Operand, out: Operand, x: Operand, mean: Operand, variance: Operand, weight: Operand, bias: Operand
    ) -> Gradients:
        grad, scale = grad.astype(mean.dtype), self.scale(variance)
        return (
            lambda: (grad * (scale * weight)).astype(x.dtype),
            lambda: grad * -(scale * weight),
            lambda: grad * (x - mean) * (scale * scale * scale * weight * -0.5),
            lambda: grad * (x - mean) * scale,
            grad,
        )
