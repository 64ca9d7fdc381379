"""Normalisation. The statistics that the `native` operators return too are dead code in a graph that ignores them."""

from collections.abc import Sequence
from math import prod

from corundum import ops
from corundum.aten.promotion import converted, widened
from corundum.aten.reductions import vector_norm
from corundum.aten.table import operator
from corundum.ir.dtypes import uint8
from corundum.nn import functional as F
from corundum.nn.utils.weight_norms import norm_except, weight_normed
from corundum.tensor import Tensor

Results = tuple[Tensor, ...]


def _statistics(x: Tensor, axes: Sequence[int], eps: float, *parameters: Tensor | None) -> Results:
    """The mean and the reciprocal of the deviation, in the dtype of the parameters."""
    dtype, wide = next(each.dtype for each in (*parameters, x) if each is not None), widened(x)
    mean, scale = wide.mean(axes, keepdims=True), ops.rsqrt(wide.var(axes, keepdims=True) + eps)
    return converted(mean, dtype), converted(scale, dtype)


@operator("layer_norm")
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return F.layer_norm(input, normalized_shape, weight, bias, eps) if prod(normalized_shape) else input


@operator("native_layer_norm")
def native_layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Results:
    statistics = _statistics(input.detach(), range(-len(normalized_shape), 0), eps, weight, bias)
    return layer_norm(input, normalized_shape, weight, bias, eps), *statistics


@operator("rms_norm")
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    return F.rms_norm(input, normalized_shape, weight, eps) if prod(normalized_shape) else input


@operator("_fused_rms_norm")
def fused_rms_norm(input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, eps: float | None) -> Results:
    wide = widened(input)
    squares = (wide * wide).mean(range(-len(normalized_shape), 0), keepdims=True)
    scale = ops.rsqrt(squares + (ops.finfo(wide).eps if eps is None else eps))
    return rms_norm(input, normalized_shape, weight, eps), scale


@operator("group_norm")
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    return F.group_norm(input, num_groups, weight, bias, eps)


@operator("native_group_norm")
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,  # noqa: N803 - the schema's names.
    C: int,  # noqa: N803
    HxW: int,  # noqa: N803
    group: int,
    eps: float,
) -> Results:
    statistics = _statistics(input.reshape(N, group, C // group * HxW), [2], eps, weight, bias)
    return F.group_norm(input, group, weight, bias, eps), *(each.reshape(N, group) for each in statistics)


@operator("instance_norm")
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    return F.instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


@operator("batch_norm")
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> Tensor:
    if not input.size and input.ndim < 2:
        return input
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


@operator("native_batch_norm _native_batch_norm_legit")
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    axes = (0, *range(2, input.ndim))
    statistics = _statistics(input.detach(), axes, eps, weight, bias, running_mean) if training else ()
    nothing = (ops.zeros(0, dtype=input.dtype, device=input.device),) * 2
    out = batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)
    return out, *(each.flatten() for each in statistics or nothing)


@operator("_native_batch_norm_legit.no_stats")
def batch_norm_without_running(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> Results:
    return native_batch_norm(input, weight, bias, None, None, training, momentum, eps)


@operator("_native_batch_norm_legit_functional")
def functional_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    running = running_mean._alias(), running_var._alias()
    return *native_batch_norm(input, weight, bias, *running, training, momentum, eps), *running


def _enter_batch_norm(name: str, training: bool, *, reserves: bool = True, functional: bool = False) -> None:
    """An overload with a fixed mode. One that `reserves` also returns cuDNN's workspace, which is empty."""

    @operator(name)
    def normalize(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor,
        running_var: Tensor,
        momentum: float,
        eps: float,
    ) -> Results:
        function = functional_batch_norm if functional else native_batch_norm
        results = function(input, weight, bias, running_mean, running_var, training, momentum, eps)
        return *results[:3], *[ops.zeros(0, dtype=uint8, device=input.device)] * reserves, *results[3:]


_enter_batch_norm("_native_batch_norm_legit_no_training", False, reserves=False)
_enter_batch_norm("_batch_norm_no_update", False)
_enter_batch_norm("_batch_norm_with_update", True)
_enter_batch_norm("_batch_norm_with_update_functional", True, functional=True)


@operator("norm_except_dim")
def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    return norm_except(v, dim, pow)


@operator("_weight_norm")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return weight_normed(v, g, dim)


@operator("_weight_norm_interface")
def weight_norm_interface(v: Tensor, g: Tensor, dim: int = 0) -> Results:
    return weight_norm(v, g, dim), norm_except_dim(widened(v), 2, dim)


@operator("renorm")
def renorm(self: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    norms = vector_norm(widened(self), p, [axis for axis in range(self.ndim) if axis != dim % self.ndim], True)
    return converted(self * ops.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1), self.dtype)
