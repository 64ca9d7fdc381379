"""Normalisation over the batch, an instance, a group, a layer or neighbouring channels."""

from math import prod

from corundum.checks import count
from corundum.ir.dtypes import compute_dtype
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape
from corundum.ir.symbolic import provably_equal
from corundum.nn.arguments import Sizes, lengths, require_floating, require_shape, require_tensor
from corundum.ops import finfo, rsqrt
from corundum.primitives.nn.normalization import Normalize, Standardize
from corundum.primitives.nn.pooling import SumPool
from corundum.primitives.nn.window import window
from corundum.primitives.shape.views import Transpose
from corundum.tensor import Tensor, no_grad
from corundum.tensor.replay.sites import replayed


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Shape) -> list[Tensor]:
    """The weight and the bias as the primitives take them: in `shape`, and in the working dtype of `x`."""
    dtype = compute_dtype(x.dtype)

    def fitted(given: Tensor) -> Tensor:
        return (
            given if given.dtype == dtype and provably_equal(given.shape, shape) else given.astype(dtype).reshape(shape)
        )

    return [
        x._constant(neutral, dtype) if given is None else fitted(given) for given, neutral in ((weight, 1), (bias, 0))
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
        average.copy_(_moved(average, statistic, correction, momentum))


@replayed
def _moved(average: Tensor, statistic: Tensor, correction: float, momentum: float | Tensor) -> Tensor:
    latest = (statistic.mean(axis=0) if statistic.shape[0] > 1 else statistic).reshape(average.shape)
    return average.astype(compute_dtype(average.dtype)) * (1 - momentum) + latest * (correction * momentum)


@replayed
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


@replayed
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


@replayed
def layer_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise over the last axes, which have `normalized_shape`, then scale and shift each element of those."""
    axes = _last_axes("layer_norm", input, normalized_shape, weight, bias)
    return Normalize(axes, eps)(input, *_affine(input, weight, bias, input.shape[axes[0] :]))


@replayed
def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight` over the last axes. `eps` defaults to that of float32, or of float64."""
    axes = _last_axes("rms_norm", input, normalized_shape, weight, None)
    x = input.astype(compute_dtype(input.dtype))
    out = x * rsqrt((x * x).mean(axes, keepdims=True) + (finfo(x.dtype).eps if eps is None else eps))
    return (out if weight is None else out * weight.astype(x.dtype)).astype(input.dtype)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """`x / (k + alpha * mean(x²)) ** beta`, with the mean over the `size` nearest channels and zeros beyond them."""
    _channel_shape("local_response_norm", input)
    size = count("local_response_norm", "size", size)
    x, swap = input.astype(compute_dtype(input.dtype)), Transpose((0, 2, 1))
    rows = swap((x * x).reshape((*x.shape[:2], prod(x.shape[2:]))))  # Pooling slides along the last axis.
    sums = swap(SumPool(window((size,), before=size // 2, after=(size - 1) // 2))(rows)).reshape(x.shape)
    return (x * (sums * (alpha / size) + k) ** -beta).astype(input.dtype)
