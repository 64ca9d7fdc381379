"""Normalisation, and the moving averages that go with it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from corundum import ops
from corundum.ir.dtypes import compute_dtype
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.modes import modes
from corundum.mxnet.registry import Attributes, Traits, operator
from corundum.nn import functional as F
from corundum.primitives.nn.normalization import Normalize, Standardize
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Function, Tensor, is_tracing, no_grad


class _StoredInBackward(Function):
    @staticmethod
    def forward(context: Any, out: Tensor, writes: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        context.writes = writes
        return out

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None]:
        _store(context.writes)
        return grad, None


@no_grad
def _store(writes: Sequence[tuple[Tensor, Tensor]]) -> None:
    for state, value in writes:
        state.copy_(value)


def storing(out: Tensor, *writes: tuple[Tensor, Tensor]) -> Tensor:
    """`out`, having given each state its new value. Under `mx.autograd` that waits for backward, as in MXNet."""
    if modes.training and not is_tracing():
        return _StoredInBackward.apply(out, writes)  # type: ignore[no-any-return]
    _store(writes)
    return out


def moved(average: Tensor, latest: Tensor, momentum: float) -> Tensor:
    return average.detach().astype(latest.dtype) * momentum + latest.detach().reshape(average.shape) * (1 - momentum)


def _along(x: Tensor, axis: int, **vectors: Tensor) -> list[Tensor]:
    """The vectors as the primitives take them: broadcasting along `axis` of `x`, and in its working dtype."""
    for name, vector in vectors.items():
        require(vector.shape == (x.shape[axis],), f"{name} must have the shape ({x.shape[axis]},).")
    shape = (x.shape[axis], *(1,) * (x.ndim - axis - 1))
    return [vector.astype(compute_dtype(x.dtype)).reshape(shape) for vector in vectors.values()]


def _three_if_asked(attributes: Attributes) -> int:
    return 3 if attributes.output_mean_var else 1


def _channel_shapes(data: Shape, attributes: Attributes) -> Mapping[str, Shape]:
    axis = normalize_axis(getattr(attributes, "axis", 1), len(data))
    return dict.fromkeys(("gamma", "beta", "moving_mean", "moving_var"), (data[axis],))


_BATCH_NORM = Traits(
    outputs=_three_if_asked,
    output_names=("output", "mean", "var"),
    mutates=("moving_mean", "moving_var"),
    shapes=_channel_shapes,
    mixed_dtypes=True,
)


def _batch_norm(
    operands: Sequence[Tensor], axis: int, eps: float, momentum: float, fix_gamma: bool, from_batch: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and the mean and the variance that gave it."""
    data, gamma, beta, moving_mean, moving_var = operands
    axis = normalize_axis(axis, data.ndim)
    scale, shift, *moving = _along(data, axis, gamma=gamma, beta=beta, moving_mean=moving_mean, moving_var=moving_var)
    if fix_gamma:
        scale = ops.ones((), dtype=scale.dtype, device=scale.device)
    if from_batch:
        others = tuple(each for each in range(data.ndim) if each != axis)
        out, mean, variance = Normalize(others, eps).outputs(data, scale, shift)
        averages = (moving_mean, mean), (moving_var, variance)
        out = storing(out, *((average, moved(average, latest, momentum)) for average, latest in averages))
    else:
        mean, variance = (statistic.detach() for statistic in moving)
        out = Standardize(eps)(data, mean, variance, scale, shift)
    return out, mean.detach().flatten(), variance.detach().flatten()


@operator("BatchNorm", **_BATCH_NORM | {"aliases": ("CuDNNBatchNorm",)})
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    training: bool,
) -> Sequence[Tensor]:
    """`(data - mean) / sqrt(variance + eps) * gamma + beta` for each position along `axis`. `fix_gamma` takes 1 for it.

    Training uses the batch's statistics, unless `use_global_stats`, and its backward pass moves the averages, keeping
    `momentum` of the old value. `output_mean_var` adds the mean and `1 / sqrt(variance + eps)` as outputs.
    """
    operands, from_batch = (data, gamma, beta, moving_mean, moving_var), training and not use_global_stats
    out, mean, variance = _batch_norm(operands, axis, eps, momentum, fix_gamma, from_batch)
    return (out, mean, 1 / ops.sqrt(variance + eps)) if output_mean_var else (out,)


@operator("BatchNorm_v1", **_BATCH_NORM)
def batch_norm_v1(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    training: bool,
) -> Sequence[Tensor]:
    """The old `BatchNorm`, along axis 1. Its third output is the variance itself."""
    operands, from_batch = (data, gamma, beta, moving_mean, moving_var), training and not use_global_stats
    return _batch_norm(operands, 1, eps, momentum, fix_gamma, from_batch)


@operator("contrib.SyncBatchNorm", **_BATCH_NORM)
def synchronized_batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    key: str = "",
    training: bool,
) -> Sequence[Tensor]:
    """`BatchNorm_v1` over the batch of all `ndev` devices. Here one device holds the whole batch."""
    operands, from_batch = (data, gamma, beta, moving_mean, moving_var), training and not use_global_stats
    return _batch_norm(operands, 1, eps, momentum, fix_gamma, from_batch)


def _with_statistics(out: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Sequence[Tensor]:
    return out, mean.detach().astype(out.dtype), ops.sqrt(variance.detach() + eps).astype(out.dtype)


@operator("LayerNorm", outputs=_three_if_asked, output_names=("output", "mean", "std"), shapes=_channel_shapes)
def layer_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, *, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = False
) -> Sequence[Tensor]:
    """Normalise along `axis`, then scale and shift. `output_mean_var` adds the mean and `sqrt(variance + eps)`."""
    axis = normalize_axis(axis, data.ndim)
    out, mean, variance = Normalize((axis,), eps).outputs(data, *_along(data, axis, gamma=gamma, beta=beta))
    return _with_statistics(out, mean, variance, eps)


@operator(
    "GroupNorm",
    outputs=_three_if_asked,
    output_names=("output", "mean", "std"),
    shapes=lambda data, a: {"gamma": (a.num_groups,), "beta": (a.num_groups,)},
)
def group_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, *, num_groups: int = 1, eps: float = 1e-5, output_mean_var: bool = False
) -> Sequence[Tensor]:
    """Normalise each sample within groups of consecutive channels. `gamma` and `beta` have an entry for each group."""
    require(data.ndim > 2, "the data needs batch, channels and at least one more axis.")
    require(num_groups > 0 and data.shape[1] % num_groups == 0, f"{num_groups} groups do not divide the channels.")
    require(gamma.shape == beta.shape == (num_groups,), f"gamma and beta must have the shape ({num_groups},).")
    size = data.shape[1] // num_groups
    affine = _along(data, 1, gamma=ops.repeat(gamma, size), beta=ops.repeat(beta, size))
    out, *statistics = Normalize(tuple(range(2, data.ndim)), eps, size).outputs(data, *affine)
    mean, variance = (each.reshape(len(data), num_groups, size)[:, :, 0] for each in statistics)
    return _with_statistics(out, mean, variance, eps)


@operator("InstanceNorm", shapes=_channel_shapes)
def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3) -> Tensor:
    """Normalise each channel of each sample, then scale and shift each channel."""
    require(data.ndim > 2, "the data needs batch, channels and at least one more axis.")
    return Normalize(tuple(range(2, data.ndim)), eps)(data, *_along(data, 1, gamma=gamma, beta=beta))


@operator("L2Normalization")
def l2_normalization(
    data: Tensor, *, eps: float = 1e-10, mode: Literal["channel", "instance", "spatial"] = "instance"
) -> Tensor:
    """`data / sqrt(sum(data²) + eps)`, summed over a whole sample, over the channels, or over the image."""
    axes = {"instance": range(1, data.ndim), "channel": range(1, 2), "spatial": range(2, data.ndim)}[mode]
    require(axes and axes[-1] < data.ndim, f"the data has too few axes for the mode {mode!r}.")
    wide = data.astype(compute_dtype(data.dtype))
    return (wide / ops.sqrt((wide * wide).sum(tuple(axes), keepdims=True) + eps)).astype(data.dtype)


@operator("LRN")
def local_response_norm(
    data: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2.0, nsize: int
) -> Tensor:
    """`data / (knorm + alpha * mean(data²)) ** beta`, with the mean over the `nsize` nearest channels."""
    require(nsize % 2, f"nsize must be odd, not {nsize}.")
    return F.local_response_norm(data, nsize, alpha, beta, knorm)
