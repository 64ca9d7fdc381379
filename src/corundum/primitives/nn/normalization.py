"""Normalisation by a mean and a variance: batch, layer, group and instance norm differ only in their axes."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, compute_dtype, float32, float64
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves, T
from corundum.ir.spec import Shape, Spec
from corundum.primitives.elementwise.arithmetic import broadcast_shapes, where
from corundum.primitives.elementwise.transcendental import Sqrt
from corundum.primitives.reductions import reduced
from corundum.primitives.shape.views import BroadcastTo

_SHRINKING = 2.0**-80
"""After this factor, the square of any float32 is a float32."""


def _broadcast_axes(shape: Shape, ndim: int) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate((1,) * (ndim - len(shape)) + shape) if length == 1)


def _require_parameters(primitive: Primitive, x: Spec, *parameters: Spec) -> None:
    primitive.require_dtype(x.with_dtype(compute_dtype(x.dtype)), *parameters)
    fits = broadcast_shapes(primitive, x, *parameters) == x.shape
    primitive.require(fits, "the parameters must broadcast to the input", x, *parameters)


def _sum_groups(sums: Operand, group: int) -> Operand:
    """In each place, the sum over its run of `group` along axis 1."""
    if group == 1:
        return sums
    runs = sums.reshape((sums.shape[0], sums.shape[1] // group, group, *sums.shape[2:]))
    return BroadcastTo(runs.shape)(runs.sum(2, keepdims=True)).reshape(sums.shape)


def _mean(terms: Array, axes: tuple[int, ...], group: int) -> Any:
    """Over `axes`, and over each run of `group` along axis 1."""
    sums = np.add.reduce(terms, axes, float64, keepdims=True)
    if group > 1:
        sums = np.add.reduceat(sums, np.arange(0, sums.shape[1], group), 1).repeat(group, 1)
    return sums / float(prod(map(terms.shape.__getitem__, axes)) * group)


def _standardized(
    primitive: Primitive, x: Operand, mean: Operand, scale: Operand, weight: Operand, bias: Operand
) -> Operand:
    # The mean goes first: folded into the bias, a large one would take the result's digits with it.
    centred = x.astype(mean.dtype) - mean
    small = broadcast_shapes(primitive, scale.spec, weight.spec) != x.shape
    return ((centred * (scale * weight) if small else centred * scale * weight) + bias).astype(x.dtype)


class Normalize(Primitive):
    """`(x - mean) / sqrt(variance + epsilon) * weight + bias`, then the mean and the biased variance over `axes`.

    The weight and the bias broadcast to `x`. They and the statistics have the compute dtype of `x`. The statistics
    are for running averages, and pass no gradient.
    """

    axes: tuple[int, ...]
    epsilon: float
    group: int = 1
    """So many neighbours along axis 1 share their statistics. As an axis of its own, it would cut the vectors short."""
    kind = Kind.COMPOSITE
    slowness = 4
    samples = (
        Sample((4, 19, 3, 2), (19, 1, 1), (19, 1, 1), axes=(0, 2, 3), epsilon=1e-5),
        Sample((2, 3, 19), (19,), (19,), axes=(2,), epsilon=1e-3),
        Sample((2, 3, 2, 5), (3, 2, 1), (), axes=(2, 3), epsilon=1e-5),
        Sample((2, 18, 5), (18, 1), (18, 1), axes=(2,), epsilon=1e-5, group=3),
    )

    def infer(self, x: Spec, weight: Spec, bias: Spec) -> tuple[Spec, Spec, Spec]:
        _require_parameters(self, x, weight, bias)
        statistic = reduced(self, x, self.axes).with_dtype(weight.dtype)
        divides = self.group == 1 or (self.group > 1 and x.ndim > 1 and statistic.shape[1] % self.group == 0)
        self.require(divides, f"axis 1 cannot be cut into groups of {self.group}", x)
        return x, statistic, statistic

    def reference(self, x: Array, weight: Array, bias: Array) -> tuple[Any, Any, Any]:
        mean = _mean(x, self.axes, self.group)
        variance = _mean(np.square(centred := x - mean), self.axes, self.group)
        return centred / np.sqrt(variance + self.epsilon) * weight + bias, mean, variance

    def _average(self, terms: Operand) -> Operand:
        count = prod(terms.shape[axis] for axis in self.axes) * self.group
        return _sum_groups(terms.sum(self.axes, keepdims=True), self.group) / count

    def _statistics_in_float32(self, x: Operand) -> tuple[Operand, Operand, Operand]:
        """The mean, the variance and the scale by the corrected two-pass method, for a GPU, whose float64 is slow."""
        share = 1 / (prod(x.shape[axis] for axis in self.axes) * self.group)

        def average(terms: Operand) -> Operand:
            return _sum_groups((terms * share).sum(self.axes, keepdims=True), self.group)

        pivot = average(x.astype(float32))
        centred = x.astype(float32) - pivot
        error, shrunk = average(centred), centred * _SHRINKING
        variance = abs(average(centred * centred) - error * error)
        # Where that overflows, the scale comes from smaller numbers.
        small = abs(average(shrunk * shrunk) - (error * _SHRINKING) * (error * _SHRINKING))
        variance = where(variance < inf, variance, small / _SHRINKING / _SHRINKING)
        scale = where(variance < inf, Standardize(self.epsilon).scale(variance), _SHRINKING / Sqrt()(small))
        return where(abs(pivot) < inf, pivot + error, pivot), variance, scale

    def decompose(self, x: Operand, weight: Operand, bias: Operand) -> tuple[Operand, Operand, Operand]:
        if x.spec.device != "cpu" and x.dtype != float64 and x.spec.size:
            mean, variance, scale = self._statistics_in_float32(x)
            return _standardized(self, x, mean, scale, weight, bias), mean, variance
        wide = x.astype(float64)
        mean = self._average(wide)
        if x.dtype == float64:
            centred = x - mean
            variance = self._average(centred * centred)
        else:
            # One pass, which fuses with the kernel that makes x. float64 has the digits that the difference costs.
            variance = abs(self._average(wide * wide) - mean * mean)
        # The scale comes first, as the variance of large numbers may overflow float32.
        mean, scale = mean.astype(weight.dtype), Standardize(self.epsilon).scale(variance).astype(weight.dtype)
        return _standardized(self, x, mean, scale, weight, bias), mean, variance.astype(weight.dtype)

    def gradient(
        self, grads: Sequence[Operand | None], outs: Sequence[Operand], x: Operand, weight: Operand, bias: Operand
    ) -> Gradients:
        if grads[0] is None:
            return None, None, None
        gradient = NormalizeGradient(self.axes, self.epsilon, bias.shape, self.group)
        return tuple(gradient.outputs(grads[0], x, *outs[1:], weight))

    def taped_gradient(
        self, grads: Sequence[Operand | None], outs: Sequence[Operand], x: Operand, weight: Operand, bias: Operand
    ) -> Gradients:
        if grads[0] is None:
            return None, None, None
        mean = self._average(x.astype(weight.dtype))
        centred = x.astype(weight.dtype) - mean
        gradient = NormalizeGradient(self.axes, self.epsilon, bias.shape, self.group)
        return tuple(gradient.decompose(grads[0], x, mean, self._average(centred * centred), weight))


class NormalizeGradient(Primitive):
    """The gradients of `Normalize` in its input, its weight, and a bias of the shape `bias`."""

    axes: tuple[int, ...]
    epsilon: float
    bias: Shape
    group: int = 1
    sized = ("bias",)
    kind = Kind.COMPOSITE
    slowness = 8
    samples = (
        Sample((4, 9, 3), (4, 9, 3), (1, 9, 1), Draw((1, 9, 1), 0.5), (9, 1), axes=(0, 2), epsilon=0.1, bias=(9, 1)),
        Sample((3, 19), (3, 19), (3, 1), Draw((3, 1), 0.5), (19,), axes=(1,), epsilon=0.1, bias=()),
        Sample((2, 6, 3), (2, 6, 3), (2, 6, 1), Draw((2, 6, 1), 0.5), (6, 1), axes=(2,), epsilon=0.1, bias=(), group=2),
    )

    def infer(self, grad: Spec, x: Spec, mean: Spec, variance: Spec, weight: Spec) -> tuple[Spec, Spec, Spec]:
        _require_parameters(self, x, mean, variance, weight)
        return x, weight, weight.with_shape(self.bias)

    def reference(self, grad: Array, x: Array, mean: Array, variance: Array, weight: Array) -> tuple[Any, Any, Any]:
        def total(terms: Array, shape: Shape) -> Any:
            axes = [axis for axis in range(-terms.ndim, 0) if -axis > len(shape) or shape[axis] == 1]
            return terms.sum(tuple(axes), float64).reshape(shape)

        scale = 1 / np.sqrt(variance + self.epsilon)
        standardized, weighted = (x - mean) * scale, grad * weight
        correction = _mean(weighted, self.axes, self.group) + standardized * _mean(
            weighted * standardized, self.axes, self.group
        )
        return (weighted - correction) * scale, total(grad * standardized, weight.shape), total(grad, self.bias)

    def decompose(self, grad: Operand, x: Operand, mean: Operand, variance: Operand, weight: Operand) -> Any:
        dtype, count = x.dtype, prod(x.shape[axis] for axis in self.axes) * self.group
        scale = Standardize(self.epsilon).scale(variance)

        # Written out at each use, as computing these again costs less than keeping them.
        def centred() -> Operand:
            return x.astype(weight.dtype) - mean

        def wide() -> Operand:
            return grad.astype(weight.dtype)

        def total(terms: Operand, shape: Shape) -> Operand:
            return terms.sum(_broadcast_axes(shape, terms.ndim), keepdims=True).reshape(shape)

        def of_input(grad_sum: Operand, grad_dot: Operand) -> Operand:
            """From the two sums of the weighted gradient."""
            grad_sum, grad_dot = _sum_groups(grad_sum, self.group), _sum_groups(grad_dot, self.group)
            return (wide() * weight - grad_sum / count - centred() * (grad_dot * scale / count)) * scale

        if set(self.axes) <= set(_broadcast_axes(weight.shape, x.ndim)) & set(_broadcast_axes(self.bias, x.ndim)):
            # The parameters are constant within each sum, so two sums serve all three gradients.
            grad_sum = wide().sum(self.axes, keepdims=True)
            grad_dot = (wide() * centred()).sum(self.axes, keepdims=True) * scale
            if self.group == 1:
                of_x = (wide() - grad_sum / count - centred() * (grad_dot * scale / count)) * (weight * scale)
            else:
                of_x = of_input(grad_sum * weight, grad_dot * weight)
            return of_x.astype(dtype), total(grad_dot, weight.shape), total(grad_sum, self.bias)
        grad_sum = (wide() * weight).sum(self.axes, keepdims=True)
        grad_dot = (wide() * weight * centred()).sum(self.axes, keepdims=True) * scale
        of_x = of_input(grad_sum, grad_dot)
        return of_x.astype(dtype), total(wide() * centred() * scale, weight.shape), total(wide(), self.bias)


class Standardize(Primitive):
    """`Normalize` with a given mean and variance, as batch norm in inference. All four broadcast to `x`."""

    epsilon: float
    kind, saves = Kind.COMPOSITE, Saves.INPUTS
    samples = (Sample((2, 19, 3), (19, 1), Draw((19, 1), 0.5), (19, 1), (19, 1), epsilon=1e-3),)

    def infer(self, x: Spec, *parameters: Spec) -> Spec:
        _require_parameters(self, x, *parameters)
        return x

    def reference(self, x: Array, mean: Array, variance: Array, weight: Array, bias: Array) -> Any:
        return (x - mean) / np.sqrt(variance + self.epsilon) * weight + bias

    def scale(self, variance: T) -> T:
        return 1 / Sqrt()(variance + self.epsilon)

    def decompose(self, x: Operand, mean: Operand, variance: Operand, weight: Operand, bias: Operand) -> Operand:
        return _standardized(self, x, mean, self.scale(variance), weight, bias)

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
