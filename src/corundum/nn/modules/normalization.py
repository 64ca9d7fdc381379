"""Normalisation layers, with their affine parameters and running statistics."""

from typing import Any, ClassVar

from corundum.checks import count, require_fraction, require_not_negative
from corundum.ir.dtypes import float64, int64
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape
from corundum.nn import init
from corundum.nn.arguments import Sizes, lengths, require_floating
from corundum.nn.functional.normalization import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    rms_norm,
)
from corundum.nn.module import Module
from corundum.nn.parameter import blank
from corundum.ops import zeros
from corundum.tensor import Tensor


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
    def forward(self, input: Tensor) -> Tensor:
        self._require_rank(input)
        if not self.training and self.running_mean is not None:
            return batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        if not self.track_running_stats or self.num_batches_tracked is None:
            return batch_norm(input, None, None, self.weight, self.bias, training=True, eps=self.eps)
        batches = self.num_batches_tracked + 1
        momentum = 1 / batches.astype(float64) if self.momentum is None else self.momentum
        out = batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, True, momentum, self.eps)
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

    def forward(self, input: Tensor) -> Tensor:
        self._require_rank(input)
        batch = input if input.ndim == max(self._ranks) else input.reshape((1, *input.shape))
        own = self.training or not self.track_running_stats
        running = self.running_mean, self.running_var
        return instance_norm(batch, *running, self.weight, self.bias, own, self.momentum, self.eps).reshape(input.shape)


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

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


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

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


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

    def forward(self, x: Tensor) -> Tensor:  # PyTorch names it so in this layer alone.
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class LocalResponseNorm(Module):
    """Damps each element of `[batch, channels, ...]` by the squares in the `size` nearest channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = count("LocalResponseNorm", "size", size), alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)
