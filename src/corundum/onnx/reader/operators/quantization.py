"""ONNX's quantised operators. The compiler finds the layers that read what `DequantizeLinear` gives.

A zero point comes as it is, a tensor or a `Known`, so that one which is all alike can become a single constant.
"""

from typing import Any

from corundum import ops
from corundum.aten.axes import with_trailing
from corundum.aten.promotion import converted, widened
from corundum.ir.dtypes import DType, extremes, float32, float64, int8, int32, int64, uint8
from corundum.ir.errors import DTypeError
from corundum.ir.symbolic import fixed, is_symbolic, provably_equal
from corundum.nn.functional.convolution import convolution_window
from corundum.onnx.reader.known import Known, as_tensor, is_uniform
from corundum.onnx.reader.operators.convolution import AutoPad, padding, spans
from corundum.onnx.reader.operators.table import Ints, operator
from corundum.ops.manipulation import along
from corundum.primitives.operators import normalize_axis
from corundum.primitives.quantization.affine import integer_convolution, integer_matmul, is_symmetric
from corundum.primitives.quantization.conversions import Dequantize, Quantize
from corundum.tensor import Tensor

_BYTES = (uint8, int8)


def _zero_point(zero: Any, dtype: DType, device: str) -> Tensor:
    if zero is None:
        return converted(0, dtype, device)
    if isinstance(zero, Known) and not zero.is_symbolic and is_uniform(zero.array):
        zero = Known(zero.array.ravel()[:1].reshape(()))
    tensor: Tensor = as_tensor(zero, device)
    return tensor


def _zero_of(x: Tensor, zero: Any) -> Tensor:
    """For an operand of a product."""
    found = _zero_point(zero, x.dtype, x.device)
    if x.dtype not in _BYTES or found.dtype != x.dtype:
        raise DTypeError(f"It needs int8 or uint8 with a zero point of the same dtype, not {x.spec} and {found.spec}.")
    return found


def _weight_zero(weight: Tensor, zero: Any) -> Tensor | None:
    """None if it is symmetric."""
    found = _zero_of(weight, zero)
    symmetric = weight.dtype == int8 if zero is None else isinstance(zero, Known) and is_symmetric(zero.array)
    return None if symmetric else found


def _spread(setting: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point: one in all, one for each position along `axis`, or one for each block along it."""
    if provably_equal(setting.size, 1):
        return setting.reshape(())
    axis = normalize_axis(axis, x.ndim)
    if block_size:
        return ops.repeat(setting, block_size, axis=axis)[along(axis, slice(x.shape[axis]))]
    return with_trailing(setting, x.ndim - axis)


def before(setting: Tensor, trailing: int) -> Tensor:
    """A scale or a zero point. A vector of them has so many axes after its own."""
    if provably_equal(setting.size, 1):
        return setting.reshape(())
    return with_trailing(setting, 1 + trailing) if setting.ndim == 1 else setting


def _saturated(steps: Tensor, zero: Tensor) -> Tensor:
    if zero.dtype in _BYTES:
        return Quantize()(widened(steps), zero)
    return converted((ops.round(widened(steps)) + zero).clip(*extremes(zero.dtype)), zero.dtype)


def requantized(sums: Tensor, factor: Tensor, zero: Any) -> Tensor:
    return _saturated(sums.astype(float32) * factor, before(_zero_point(zero, uint8, sums.device), 1))


@operator("QuantizeLinear com.microsoft.QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType = uint8,
    precision: DType | None = None,
    saturate: bool = True,
) -> Tensor:
    a, b = (converted(each, scale.dtype if precision is None else precision) for each in (x, scale))
    zero = _spread(_zero_point(zero, output_dtype, x.device), x, axis, block_size)
    return _saturated(a / _spread(b, x, axis, block_size), zero)


@operator("DequantizeLinear com.microsoft.DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    wide, zero = (_spread(each, x, axis, block_size) for each in (widened(scale), _zero_point(zero, x.dtype, x.device)))
    out = Dequantize()(x, wide, zero) if x.dtype in _BYTES else (x.astype(float32) - zero) * wide
    return converted(out, scale.dtype if output_dtype is None else output_dtype)


@operator("DynamicQuantizeLinear", outputs=3)
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = ops.minimum(x.min(), 0), ops.maximum(x.max(), 0)
    scale = ops.where(high == low, 1, (high - low) / 255)
    zero = quantize(-low, scale)
    return quantize(x, scale, zero), scale, zero


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    zero = before(_zero_of(a, a_zero), 1)
    if a.ndim > 1 and b.ndim == 2 and not is_symbolic(b.shape):
        return integer_matmul(a, zero, b.mT, _weight_zero(b, b_zero))
    # The integer kernels take one matrix of weights. Sums of these products are exact in float64 too.
    sums = (a.astype(float64) - zero) @ (b.astype(float64) - before(_zero_of(b, b_zero), 0))
    return sums.astype(int64).astype(int32)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Any, b: Tensor, b_scale: Tensor, b_zero: Any, scale: Tensor, zero: Any
) -> Tensor:
    factor = widened(before(a_scale, 1)) * before(b_scale, 0) / before(scale, 1)
    return requantized(matmul_integer(a, b, a_zero, b_zero), factor, zero)


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Any = None,
    weight_zero: Any = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sides = fixed(padding(x.shape[2:], spans(weight.shape[2:], dilations), strides, pads, auto_pad))
    window = convolution_window("A convolution", weight.shape[2:], strides or 1, sides, dilations or 1)
    zero, weight_zero = _zero_of(x, x_zero).reshape(()), _weight_zero(weight, weight_zero)
    return integer_convolution(window, group, x, zero, weight, weight_zero)


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Any,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Any,
    scale: Tensor,
    zero: Any,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sums = conv_integer(
        x, weight, x_zero, weight_zero, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    sums = sums if bias is None else sums + before(bias, x.ndim - 2)
    return requantized(sums, before(x_scale * weight_scale / scale, x.ndim - 2), zero)
