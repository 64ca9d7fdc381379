"""Convolutions of integers, in the quantise-dequantise form wherever their scales are constants.

A runtime has an integer kernel for a `Conv` between `DequantizeLinear` and `QuantizeLinear` nodes. So all that lies
between a convolution and the next quantisation goes into its scales and its bias, if it can.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from corundum.compiler.patterns import Op
from corundum.ir.dtypes import Array, extremes, float32, float64, int8, int16, int32
from corundum.ir.spec import channels_last, inverse_order
from corundum.ir.symbolic import provably_equal
from corundum.onnx.graph import OnnxValue
from corundum.onnx.lowering import ExportedValue, constant, emit, pattern, rule
from corundum.onnx.rules.images import window_attributes
from corundum.onnx.rules.norms import by_channel
from corundum.onnx.rules.quantization import unsaturating
from corundum.primitives.elementwise.arithmetic import Add, Cast, Clamp, Divide, Maximum, Minimum, Multiply, Relu
from corundum.primitives.quantization.affine import SHIFT, unsigned
from corundum.primitives.quantization.conversions import Quantize
from corundum.primitives.quantization.products import QuantizedConvolution, QuantizedMatMul

_NEGLIGIBLE = 2.0**-12
"""Of one step of the result."""
_MOST_GAIN = 1 / 16
"""A bias is rounded to a whole number of the sums' units, each of which may be so many steps of the result."""
_MOST_BIAS = 2**30


def _attributes(sums: Any) -> dict[str, Any]:
    return {"group": sums.groups, **window_attributes(sums.window)}


def _is_pointwise(convolution: Any) -> bool:
    """Unless its result is quantised, a runtime has a quick integer kernel for it only as a matrix product."""
    window = convolution.window
    return bool(window.taps == convolution.groups == 1 and not any(window.before + window.after))


@rule(QuantizedConvolution)
def integer_convolution(
    primitive: QuantizedConvolution, x: ExportedValue, zero: ExportedValue, weight: ExportedValue
) -> OnnxValue | ExportedValue:
    if not _is_pointwise(primitive):
        return emit("ConvInteger", x, unsigned(weight), zero, np.uint8(SHIFT), **_attributes(primitive))
    if max(strides := primitive.window.stride) > 1:
        pixels = emit("Slice", x, [0] * len(strides), x.shape[2:], range(2, x.ndim), strides)
        x = ExportedValue(x.spec.with_shape((*x.shape[:2], *primitive.window.positions(x.shape[2:]))), pixels)
    order = channels_last(x.ndim)
    return QuantizedMatMul()(x.transpose(*order), zero, weight.reshape(weight.shape[:2])).transpose(
        *inverse_order(order)
    )


def _vector(parameter: ExportedValue, x: ExportedValue) -> Array | None:
    """A constant with a number for each channel of `x`."""
    vector = by_channel(parameter, x) if parameter.static else None
    return None if vector is None or vector.constant is None else vector.constant.astype(float64)


def _conv(sums: ExportedValue, weight: ExportedValue, scales: Array, bias: OnnxValue | None) -> OnnxValue:
    (x, zero, _), array = sums.operands, cast(Array, weight.constant)
    is_depthwise = weight.shape[:2] == (cast(QuantizedConvolution, sums.primitive).groups, 1) and len(array) > 1
    rows = np.moveaxis(array, 1, -1).reshape(len(array), -1)
    values, weight_zero = unsaturating(weight, rows[:, :0] if is_depthwise else rows)  # That kernel widens first.
    filters = emit("DequantizeLinear", values, scales.astype(float32), weight_zero.broadcast(scales.shape), axis=0)
    images = emit("DequantizeLinear", x, np.float32(1), zero)
    return emit("Conv", images, filters, *[bias] * (bias is not None), **_attributes(sums.primitive))


_SCALED = Op(Cast(float32), Op(QuantizedConvolution, name="sums", single_use=True), single_use=True)


@pattern(Op(Multiply, _SCALED, "scales", name="out"))
@pattern(Op(Add, Op(Multiply, _SCALED, "scales", single_use=True), "bias", name="out"))
def scaled_convolution(
    out: ExportedValue, sums: ExportedValue, scales: ExportedValue, bias: ExportedValue | None = None
) -> OnnxValue | None:
    vector, weight = _vector(scales, sums), sums.operands[2]
    offset = None if bias is None or not bias.static else by_channel(bias, sums)
    if vector is None or not weight.static or (offset is None) != (bias is None) or _is_pointwise(sums.primitive):
        return None
    return _conv(sums, weight, vector, None if offset is None else offset.onnx)


class _Epilogue(NamedTuple):
    """`clip(x * gain + offset, low, high)`, with a number of each kind for each channel."""

    gain: Any = 1.0
    offset: Any = 0.0
    low: Any = -np.inf
    high: Any = np.inf

    def after(self, value: ExportedValue) -> "tuple[_Epilogue, ExportedValue] | None":
        """With the step that made `value` taken in, and that step's operand."""
        primitive, (x, *others) = value.primitive, value.operands
        if isinstance(primitive, Relu | Clamp):
            bounds = (primitive.low, primitive.high) if isinstance(primitive, Clamp) else (0, np.inf)
            low, high = (np.clip(bound * self.gain + self.offset, self.low, self.high) for bound in bounds)
            return (self._replace(low=low, high=high), x) if np.all(self.gain > 0) else None
        if isinstance(primitive, Add | Multiply) and x.static:
            x, others = others[0], [x]
        if (vector := _vector(others[0], x)) is None or not provably_equal(x.shape, value.shape):
            return None
        if isinstance(primitive, Add):
            return self._replace(offset=self.offset + self.gain * vector), x
        return self._replace(gain=self.gain / vector if isinstance(primitive, Divide) else self.gain * vector), x


def _epilogue(value: ExportedValue) -> tuple[_Epilogue, ExportedValue] | None:
    """How `value` follows from the sums of a convolution that nothing else needs, and those sums."""
    epilogue = _Epilogue()
    while not value.shared and isinstance(value.primitive, Add | Multiply | Divide | Relu | Clamp):
        with np.errstate(all="ignore"):
            if (earlier := epilogue.after(value)) is None:
                return None
        epilogue, value = earlier
    if value.shared or value.primitive != Cast(float32):
        return None
    (sums,) = value.operands
    is_own = isinstance(sums.primitive, QuantizedConvolution) and not sums.shared and sums.operands[2].static
    return (epilogue, sums) if is_own else None


@pattern(Op(Quantize, "steps", "zero", name="out"))
def requantized_convolution(out: ExportedValue, steps: ExportedValue, zero: ExportedValue) -> ExportedValue | None:
    if zero.number is None or (found := _epilogue(steps)) is None:
        return None
    epilogue, sums = found
    weight, (gain, offset, low, high) = sums.operands[2], (np.broadcast_to(x, out.shape[1:2]) for x in epilogue)
    array = cast(Array, weight.constant).astype(int16)
    # A filter that has all but died would need a bias beyond int32.
    is_idle = 255 * abs(array).reshape(len(array), -1).sum(1) * abs(gain) < _NEGLIGIBLE
    array *= np.where(is_idle, 0, np.sign(np.nan_to_num(gain))).astype(int16).reshape(-1, *(1,) * (array.ndim - 1))
    scales = np.where(is_idle, _NEGLIGIBLE, abs(gain)).astype(float32)
    if array.max() > 127 or not np.all((scales <= _MOST_GAIN) & (abs(offset) < _MOST_BIAS * scales)):
        return None
    bias = emit("DequantizeLinear", np.rint(offset / scales).astype(int32), scales, axis=0)
    floats = _conv(sums, constant(array.astype(int8), weight.onnx.name), scales, bias)
    result = ExportedValue(out.spec, emit("QuantizeLinear", floats, np.float32(1), zero))
    for limit, bound, own in zip((Maximum(), Minimum()), (low, high), extremes(zero.dtype), strict=True):
        rounded = Quantize().reference(bound, cast(Array, zero.constant)).astype(zero.dtype)
        if (rounded != own).any():
            result = limit(result, constant(rounded.reshape(-1, *(1,) * (out.ndim - 2))))
    return result
