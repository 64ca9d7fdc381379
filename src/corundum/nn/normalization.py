"""Normalisation over the batch, an instance, a group, a layer or neighbouring channels."""

from math import prod
from typing import Any, ClassVar

from corundum.checks import count, require_fraction, require_not_negative
from corundum.ir.dtypes import float64, int64, working
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape
from corundum.nn import init
from corundum.nn.arguments import Sizes, lengths, require_floating, require_shape, require_tensor
from corundum.nn.module import Module
from corundum.nn.parameter import blank
from corundum.ops import finfo, rsqrt, zeros
from corundum.primitives.normalization import Normalize, Standardize
from corundum.primitives.pooling import SumPool
from corundum.primitives.views import Transpose
from corundum.primitives.window import window
from corundum.tensor import Tensor, no_grad


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Shape) -> list[Tensor]:
    """The weight and the bias as the primitives take them: in `shape`, and in the working dtype of `x`."""
    dtype = working(x.dtype)
    pairs = (weight, 1), (bias, 0)
    return [
        x._constant(neutral, dtype) if given is None else given.astype(dtype).reshape(shape) for given, neutral in pairs
    ]


def _channel_shape(who: str, x: Tensor, **vectors: Tensor | None) -> Shape:
    """The shape in which vectors broadcast along the channels of `x`, once they are known to fit them."""
    require_floating(who, x)
    if x.ndim < 2:
        raise ShapeError(f"{who} takes [batch, channels, ...], not {x.spec}.")
    for name, vector in vectors.items():
        if vector is None:
            continue
        require_tensor(who, vector)
        if vector.shape != x.shape[1:2]:
            raise ShapeError(f"{who}: {x.spec} has {x.shape[1]} channels, but {name} is {vector.spec}.")
    return (x.shape[1], *(1,) * (x.ndim - 2))


def _by_channel(
    who: str,
    x: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    axes: tuple[int, ...] | None,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """Normalise over `axes` and move the `running` mean and variance, or without axes normalise by those."""
    shape = _channel_shape(who, x, running_mean=running[0], running_var=running[1], weight=weight, bias=bias)
    affine = _affine(x, weight, bias, shape)
    if axes is None:
        if running[0] is None or running[1] is None:
            raise ValueError(f"{who} needs running_mean and running_var when it does not use the input's statistics.")
        return Standardize(eps)(x, *_affine(x, *running, shape), *affine)
    values = prod(x.shape[axis] for axis in axes)
    if values == 1:
        raise ShapeError(
            f"{who} needs more than one value per channel to find a variance, and {x.spec} has 1. "
            "Give it more, or use running statistics in evaluation mode."
        )
    out, mean, variance = Normalize(axes, eps).outputs(x, *affine)
    if prod(x.shape):
        with no_grad():
            _move(running[0], mean, 1, momentum)
            _move(running[1], variance, values / (values - 1), momentum)
    return out


def _move(average: Tensor | None, statistic: Tensor, correction: float, momentum: float | Tensor) -> None:
    if average is not None:
        latest = (statistic.mean(axis=0) if statistic.shape[0] > 1 else statistic).reshape(average.shape)
        average.copy_(average.astype(working(average.dtype)) * (1 - momentum) + latest * (correction * momentum))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` for each channel of `[batch, channels, ...]`.

    In `training` the statistics are the batch's, and the running ones move toward its mean and unbiased variance.
    """
    axes = (0, *range(2, input.ndim)) if training else None
    return _by_channel("batch_norm", input, (running_mean, running_var), weight, bias, axes, momentum, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` with statistics for each sample alone. The running ones move toward their mean over the batch."""
    axes = tuple(range(2, input.ndim)) if use_input_stats else None
    return _by_channel("instance_norm", input, (running_mean, running_var), weight, bias, axes, momentum, eps)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each sample within groups of consecutive channels, then scale and shift each channel."""
    shape = _channel_shape("group_norm", input, weight=weight, bias=bias)
    channels = shape[0]
    if channels % count("group_norm", "num_groups", num_groups):
        raise ShapeError(f"group_norm: {num_groups} groups do not divide the {channels} channels of {input.spec}.")
    normalize = Normalize(tuple(range(2, input.ndim)), eps, max(channels // num_groups, 1))
    return normalize(input, *_affine(input, weight, bias, shape))


def _last_axes(who: str, x: Tensor, normalized_shape: Sizes, weight: Tensor | None, bias: Tensor | None) -> Shape:
    require_floating(who, x)
    shape = lengths(who, "normalized_shape", normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"{who}: the shape of {x.spec} does not end in {list(shape)}.")
    require_shape(who, "the weight", weight, shape)
    require_shape(who, "the bias", bias, shape)
    return tuple(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise over the last axes, which have `normalized_shape`, then scale and shift each element of those."""
    axes = _last_axes("layer_norm", input, normalized_shape, weight, bias)
    return Normalize(axes, eps)(input, *_affine(input, weight, bias, input.shape[axes[0] :]))


def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight` over the last axes. `eps` defaults to that of float32, or of float64."""
    axes = _last_axes("rms_norm", input, normalized_shape, weight, None)
    x = input.astype(working(input.dtype))
    out = x * rsqrt((x * x).mean(axes, keepdims=True) + (finfo(x.dtype).eps if eps is None else eps))
    return (out if weight is None else out * weight.astype(x.dtype)).astype(input.dtype)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """`x / (k + alpha * mean(x²)) ** beta`, with the mean over the `size` nearest channels and zeros beyond them."""
    _channel_shape("local_response_norm", input)
    size = count("local_response_norm", "size", size)
    x, swap = input.astype(working(input.dtype)), Transpose((0, 2, 1))
    rows = swap((x * x).reshape((*x.shape[:2], prod(x.shape[2:]))))  # Pooling slides along the last axis.
    sums = swap(SumPool(window((size,), before=size // 2, after=(size - 1) // 2))(rows)).reshape(x.shape)
    return (x * (sums * (alpha / size) + k) ** -beta).astype(input.dtype)


class Norm(Module):
    """Has an epsilon, and may have a weight that begins at one and a bias that begins at zero."""

    def __init__(self, shape: Shape, eps: float, weight: bool, bias: bool, device: str | None, dtype: Any) -> None:
        super().__init__()
        require_not_negative(type(self).__name__, "eps", eps)
        self.eps = eps
        self.weight = init.ones_(blank(shape, device, dtype)) if weight else None
        self.bias = blank(shape, device, dtype) if weight and bias else None

    def reset_parameters(self) -> None:
        """Give the parameters new first values."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class RunningNorm(Norm):
    """A norm for each channel, which may keep running statistics for evaluation mode."""

    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        shape = (count(type(self).__name__, "num_features", num_features),)
        super().__init__(shape, eps, affine, bias, device, dtype)
        if momentum is not None:
            require_fraction(type(self).__name__, "momentum", momentum)
        self.num_features, self.momentum = shape[0], momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, zeros(shape, dtype=dtype, device=device) if track_running_stats else None)
        self.register_buffer(
            "num_batches_tracked", zeros((), dtype=int64, device=device) if track_running_stats else None
        )
        self.reset_running_stats()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far: the running mean becomes 0, and the variance 1."""
        for buffer, start in (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0):
            if buffer is not None:
                init.constant_(buffer, start)

    def reset_parameters(self) -> None:
        """Give the parameters and the running statistics their first values."""
        super().reset_parameters()
        self.reset_running_stats()

    def _require_rank(self, x: Tensor) -> None:
        require_floating(type(self).__name__, x)
        if x.ndim not in self._ranks:
            raise ShapeError(f"The input needs {' or '.join(map(str, self._ranks))} axes, and {x.spec} has {x.ndim}.")


class BatchNorm(RunningNorm):
    def forward(self, x: Tensor) -> Tensor:
        self._require_rank(x)
        if not self.training and self.running_mean is not None:
            return batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        if not self.track_running_stats or self.num_batches_tracked is None:
            return batch_norm(x, None, None, self.weight, self.bias, training=True, eps=self.eps)
        batches = self.num_batches_tracked + 1
        momentum = 1 / batches.astype(float64) if self.momentum is None else self.momentum
        out = batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, True, momentum, self.eps)
        self.num_batches_tracked.copy_(batches)
        return out


class BatchNorm1d(BatchNorm):
    """Batch norm of `[batch, channels]` or `[batch, channels, length]`."""

    _ranks = (2, 3)


class BatchNorm2d(BatchNorm):
    """Batch norm of `[batch, channels, height, width]`. With `momentum=None`, all batches weigh alike in its means."""

    _ranks = (4,)


class BatchNorm3d(BatchNorm):
    """Batch norm of `[batch, channels, depth, height, width]`."""

    _ranks = (5,)


class InstanceNorm(RunningNorm):
    momentum: float

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if momentum is None:
            raise ValueError(f"{type(self).__name__} counts no batches, so its momentum cannot be None.")
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        self._require_rank(x)
        batch = x if x.ndim == max(self._ranks) else x.reshape((1, *x.shape))
        own = self.training or not self.track_running_stats
        running = self.running_mean, self.running_var
        return instance_norm(batch, *running, self.weight, self.bias, own, self.momentum, self.eps).reshape(x.shape)


class InstanceNorm1d(InstanceNorm):
    """Normalises each channel of each sample of `[batch, channels, length]`."""

    _ranks = (2, 3)


class InstanceNorm2d(InstanceNorm):
    """Normalises each channel of each sample of `[batch, channels, height, width]`."""

    _ranks = (3, 4)


class InstanceNorm3d(InstanceNorm):
    """Normalises each channel of each sample of `[batch, channels, depth, height, width]`."""

    _ranks = (4, 5)


class GroupNorm(Norm):
    """Normalises each sample of `[batch, num_channels, ...]` within `num_groups` groups of consecutive channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if count("GroupNorm", "num_channels", num_channels) % count("GroupNorm", "num_groups", num_groups):
            raise ShapeError(f"GroupNorm: {num_groups} groups do not divide {num_channels} channels.")
        super().__init__((num_channels,), eps, affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.affine = num_groups, num_channels, affine

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(Norm):
    """Normalises `[..., *normalized_shape]` over its last axes."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        shape = lengths("LayerNorm", "normalized_shape", normalized_shape)
        super().__init__(shape, eps, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides `[..., *normalized_shape]` by its root mean square over the last axes, and scales each element."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if eps is not None:
            require_not_negative("RMSNorm", "eps", eps)
        self.normalized_shape = lengths("RMSNorm", "normalized_shape", normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = blank(self.normalized_shape, device, dtype) if elementwise_affine else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give the parameters new first values."""
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class LocalResponseNorm(Module):
    """Damps each element of `[batch, channels, ...]` by the squares in the `size` nearest channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = count("LocalResponseNorm", "size", size), alpha, beta, k

    def forward(self, x: Tensor) -> Tensor:
        return local_response_norm(x, self.size, self.alpha, self.beta, self.k)
