"""Quantised operators. They give the integers that the file describes, by way of floats, and so gain no speed."""

from corundum import ops
from corundum.aten.axes import with_trailing
from corundum.aten.promotion import converted, widened
from corundum.ir.dtypes import DType, extremes, float32, float64, int32, uint8
from corundum.onnx.reader.operators.convolution import AutoPad, convolve
from corundum.onnx.reader.operators.table import Ints, operator
from corundum.ops.manipulation import along
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor


def _spread(setting: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point: one in all, one for each position along `axis`, or one for each block along it."""
    if setting.size == 1:
        return setting.reshape(())
    axis = normalize_axis(axis, x.ndim)
    if block_size:
        return ops.repeat(setting, block_size, axis=axis)[along(axis, slice(x.shape[axis]))]
    return with_trailing(setting, x.ndim - axis)


def _saturated(x: Tensor, zero: Tensor | int, dtype: DType) -> Tensor:
    return converted((ops.round(widened(x)) + zero).clip(*extremes(dtype)), dtype)


@operator("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType = uint8,
    precision: DType | None = None,
    saturate: bool = True,
) -> Tensor:
    a, b = (converted(each, scale.dtype if precision is None else precision) for each in (x, scale))
    steps = a / _spread(b, x, axis, block_size)
    if zero is None:
        return _saturated(steps, 0, output_dtype)
    return _saturated(steps, _spread(zero, x, axis, block_size), zero.dtype)


@operator("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    steps = x.astype(float32) if zero is None else x.astype(float32) - _spread(zero, x, axis, block_size)
    return converted(steps * _spread(scale, x, axis, block_size), scale.dtype if output_dtype is None else output_dtype)


@operator("DynamicQuantizeLinear", outputs=3)
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = ops.minimum(x.min(), 0), ops.maximum(x.max(), 0)
    scale = ops.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, 0, uint8)
    return _saturated(x / scale, zero, uint8), scale, zero


def _centred(x: Tensor, zero: Tensor | None, trailing: int = 0) -> Tensor:
    """In float64, whose sums of products are exact. A vector of zero points has so many axes after its own."""
    return x.astype(float64) if zero is None else x.astype(float64) - _before(zero, trailing)


def _before(setting: Tensor, trailing: int) -> Tensor:
    if setting.size == 1:
        return setting.reshape(())
    return with_trailing(setting, 1 + trailing) if setting.ndim == 1 else setting


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return (_centred(a, a_zero, 1) @ _centred(b, b_zero)).astype(int32)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    factor = widened(_before(a_scale, 1)) * _before(b_scale, 0) / _before(scale, 1)
    return _saturated(matmul_integer(a, b, a_zero, b_zero) * factor, _before(zero, 1), zero.dtype)


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    x, weight = _centred(x, x_zero), _centred(weight, weight_zero, weight.ndim - 1)
    return convolve(x, weight, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides).astype(
        int32
    )


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    x, weight = _centred(x, x_zero), _centred(weight, weight_zero, weight.ndim - 1)
    sums = convolve(x, weight, bias, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)
    return _saturated(sums.astype(float32) * _before(x_scale * weight_scale / scale, x.ndim - 2), zero, zero.dtype)
