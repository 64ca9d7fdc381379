"""The backward operators of core ATen, which a graph has only if PyTorch has differentiated it."""

from collections.abc import Callable, Sequence
from typing import Any

from corundum import ops
from corundum.aten.convolution import convolution
from corundum.aten.embeddings import embedding
from corundum.aten.promotion import converted, widened
from corundum.aten.reductions import total
from corundum.aten.scattering import scatter_add
from corundum.aten.table import OPERATORS, operator
from corundum.ir.dtypes import DType
from corundum.nn import functional as F
from corundum.nn.arguments import Sizes
from corundum.tensor import Tensor, enable_grad, grad, is_grad_enabled

# ruff: noqa: N803 - the schemas' names.


def _chosen(wanted: Sequence[bool], *gradients: Tensor) -> tuple[Any, ...]:
    return tuple(x if is_wanted else None for x, is_wanted in zip(gradients, wanted, strict=True))


def _pulled_back(
    forward: Callable[..., Tensor], weights: Tensor, *operands: Tensor, wanted: Sequence[bool] = (True,)
) -> tuple[Any, ...]:
    taped = is_grad_enabled() and any(x.requires_grad for x in (weights, *operands))
    with enable_grad():
        leaves = [x._alias() if taped and x.requires_grad else Tensor(x.detach(), requires_grad=True) for x in operands]
        return _chosen(wanted, *grad(forward(*leaves), leaves, weights, create_graph=taped))


@operator("convolution_backward")
def convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Any, ...]:
    def forward(x: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
        return convolution(x, filters, bias, stride, padding, dilation, transposed, output_padding, groups)

    bias = ops.zeros(grad_output.shape[1], dtype=weight.dtype, device=weight.device)
    return _pulled_back(forward, grad_output, input, weight, bias, wanted=output_mask)


@operator("_adaptive_avg_pool2d_backward")
def adaptive_avg_pool2d_backward(grad_output: Tensor, self: Tensor) -> Any:
    return _pulled_back(lambda x: F.adaptive_avg_pool2d(x, grad_output.shape[-2:]), grad_output, self)[0]


@operator("avg_pool2d_backward")
def avg_pool2d_backward(
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Any:
    settings = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return _pulled_back(lambda x: OPERATORS["avg_pool2d.default"](x, *settings), grad_output, self)[0]


@operator("max_pool2d_with_indices_backward")
def max_pool2d_backward(
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    ground = ops.zeros_like(self).flatten(-2)
    return scatter_add(ground, -1, indices.flatten(-2), grad_output.flatten(-2)).reshape(self.shape)


@operator("embedding_dense_backward")
def embedding_backward(
    grad_output: Tensor, indices: Tensor, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> Any:
    table = ops.zeros((num_weights, grad_output.shape[-1]), dtype=grad_output.dtype, device=grad_output.device)
    return _pulled_back(lambda weight: embedding(weight, indices, padding_idx, scale_grad_by_freq), grad_output, table)[
        0
    ]


def _norm_backward(
    grad_out: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, axes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The gradient in `x`, and the terms of that in the weight. Epsilon is known only through the statistics."""
    standardized, weighted = (x - mean) * scale, grad_out if weight is None else grad_out * weight
    slope = (weighted * standardized).mean(axes, keepdims=True)
    return (weighted - weighted.mean(axes, keepdims=True) - standardized * slope) * scale, grad_out * standardized


@operator("native_layer_norm_backward")
def layer_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: Sequence[bool],
) -> tuple[Any, ...]:
    rows = range(input.ndim - len(normalized_shape))
    of_input, terms = _norm_backward(grad_out, input, mean, rstd, weight, range(len(rows), input.ndim))
    return _chosen(output_mask, of_input, terms.sum(rows), grad_out.sum(rows))


@operator("native_group_norm_backward")
def group_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    output_mask: Sequence[bool],
) -> tuple[Any, ...]:
    grads, x = (each.reshape(N, group, C // group, HxW) for each in (grad_out, input))
    mean, rstd = (each.reshape(N, group, 1, 1) for each in (mean, rstd))
    of_input, terms = _norm_backward(
        grads, x, mean, rstd, None if weight is None else weight.reshape(group, -1, 1), (2, 3)
    )
    return _chosen(output_mask, of_input.reshape(input.shape), terms.sum((0, 3)).flatten(), grads.sum((0, 3)).flatten())


@operator("_softmax_backward_data")
def softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType) -> Tensor:
    grads, weights = widened(grad_output), widened(output)
    return converted(weights * (grads - total(grads * weights, dim, True)), input_dtype)
