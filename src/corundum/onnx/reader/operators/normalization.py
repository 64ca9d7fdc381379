"""Normalisation."""

from typing import Any, Literal

from corundum import linalg, ops
from corundum.aten.promotion import converted, widened
from corundum.ir.dtypes import DType, compute_dtype, float32
from corundum.nn import functional as F
from corundum.onnx.reader.operators.table import Ints, operator
from corundum.primitives.nn.normalization import Normalize
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Tensor:
    images = x if x.ndim > 1 else x[:, None]
    return F.batch_norm(images, mean, variance, scale, bias, eps=epsilon).reshape(x.shape)


def _standardized(x: Tensor, axes: tuple[int, ...], epsilon: float) -> tuple[Tensor, ...]:
    """With the mean and the variance."""
    return tuple(Normalize(axes, epsilon).outputs(x, *(x._constant(n, compute_dtype(x.dtype)) for n in (1, 0))))


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


@operator("GroupNormalization", 21)
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: DType = float32
) -> Tensor:
    return F.group_norm(x, num_groups, scale, bias, epsilon)


@operator("GroupNormalization")
def group_norm_by_groups(x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5) -> Tensor:
    """At first it had a scale and a bias for each group."""
    scale, bias = (ops.repeat(each, x.shape[1] // each.size) for each in (scale, bias))
    return F.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LayerNormalization", outputs=3)
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = float32,
    outputs: int = 1,
) -> Any:
    axes = tuple(range(normalize_axis(axis, x.ndim), x.ndim))
    if outputs == 1 and all(each is None or each.shape == x.shape[axis:] for each in (scale, bias)):
        return [F.layer_norm(x, x.shape[axis:], scale, bias, epsilon)]
    out, mean, variance = _standardized(widened(x), axes, epsilon)
    out = converted(out * scale if bias is None else out * scale + bias, x.dtype)
    return out, converted(mean, stash_type), converted(ops.rsqrt(variance + epsilon), stash_type)


@operator("RMSNormalization SimplifiedLayerNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = float32) -> Tensor:
    return converted(F.rms_norm(x, x.shape[normalize_axis(axis, x.ndim) :], None, epsilon), scale.dtype) * scale


@operator("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    wide, over = widened(x), tuple(axes) or None
    return converted((wide - wide.mean(over, keepdims=True)) / (wide.std(over, keepdims=True) + epsilon), x.dtype)


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = linalg.vector_norm(widened(x), axis=axis, keepdims=True, ord=p)
    return converted(x / ops.where(norm == 0, 1, norm), x.dtype)


@operator("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    if size % 2:
        return F.local_response_norm(x, size, alpha, beta, bias)
    # A window of an even size reaches further ahead here, and further back in PyTorch.
    return ops.flip(F.local_response_norm(ops.flip(x, axis=1), size, alpha, beta, bias), axis=1)
