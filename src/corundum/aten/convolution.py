"""Convolution and transposed convolution."""

from collections.abc import Sequence

from corundum.aten.patterns.copies import without_border
from corundum.aten.table import operator
from corundum.nn.arguments import Sizes, per_axis
from corundum.nn.functional.convolution import conv, conv_transpose
from corundum.tensor import Tensor


@operator("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding _convolution_mode")
def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    if input.ndim < weight.ndim:
        return convolve(input[None], weight, bias, stride, padding, dilation, groups)[0]
    if isinstance(padding := 0 if padding == "valid" else padding, str):
        return conv(input, weight, bias, stride, padding, dilation, groups)
    own = per_axis("convolution", "padding", padding, input.ndim - 2, least=0)
    x, sides = without_border(input, [(both, both) for both in own])
    return conv(x, weight, bias, stride, sides, dilation, groups)


@operator("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def convolve_transposed(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    if input.ndim < weight.ndim:
        return convolve_transposed(input[None], weight, bias, stride, padding, output_padding, groups, dilation)[0]
    return conv_transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)


@operator("convolution _convolution")
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    benchmark: bool = False,
    deterministic: bool = False,
    cudnn_enabled: bool = False,
    allow_tf32: bool = False,
) -> Tensor:
    if transposed:
        return convolve_transposed(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return convolve(input, weight, bias, stride, padding, dilation, groups)
