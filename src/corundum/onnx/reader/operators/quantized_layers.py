"""The operators of `com.microsoft` that ONNX Runtime's quantisers write for 8 bits."""

from collections.abc import Callable
from typing import Any, Literal

from corundum import ops
from corundum.ir.dtypes import float32
from corundum.ir.errors import ShapeError
from corundum.nn import functional as F
from corundum.onnx.reader.known import as_tensor
from corundum.onnx.reader.operators.convolution import AutoPad
from corundum.onnx.reader.operators.pooling import average_pool, global_average_pool
from corundum.onnx.reader.operators.quantization import (
    dequantize,
    matmul_integer,
    quantize,
    quantize_dynamically,
    requantized,
)
from corundum.onnx.reader.operators.table import MICROSOFT, Ints, find, operator
from corundum.tensor import Tensor


@operator(f"{MICROSOFT}.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Any = None,
    b_zero: Any = None,
    bias: Tensor | None = None,
) -> Tensor:
    out = matmul_integer(a, b, a_zero, b_zero).astype(float32) * (a_scale.astype(float32) * b_scale)
    return (out if bias is None else out + bias).astype(a_scale.dtype)


@operator(f"{MICROSOFT}.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    x: Tensor, b: Tensor, b_scale: Tensor, b_zero: Any = None, bias: Tensor | None = None
) -> Tensor:
    a, a_scale, a_zero = quantize_dynamically(x)
    return matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator(f"{MICROSOFT}.QGemm")
def gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Any,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Any,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Any = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,  # noqa: N803
    transB: bool = False,  # noqa: N803
) -> Tensor:
    sums = matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    sums, factor = sums if bias is None else sums + bias, alpha * a_scale * b_scale
    return sums.astype(float32) * factor if scale is None else requantized(sums, factor / scale, zero)


def _between(function: Callable[..., Tensor], scale: Tensor | None, zero: Any, *operands: tuple[Any, ...]) -> Tensor:
    """`function` of operands that each come with a scale and a zero point, quantised to the dtype of the first."""
    if scale is None or any(each is None for operand in operands for each in operand[:2]):
        raise ShapeError("It needs each of its operands, and a scale for them and for its result.")
    return quantize(function(*(dequantize(*each) for each in operands)), scale, zero, output_dtype=operands[0][0].dtype)


def _binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(f"{MICROSOFT}.{name}")
    def quantized(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Any = None,
        b: Tensor | None = None,
        b_scale: Tensor | None = None,
        b_zero: Any = None,
        scale: Tensor | None = None,
        zero: Any = None,
    ) -> Tensor:
        return _between(function, scale, zero, (a, a_scale, a_zero), (b, b_scale, b_zero))


_binary("QLinearAdd", ops.add)
_binary("QLinearMul", ops.multiply)


@operator(f"{MICROSOFT}.QLinearSigmoid")
def sigmoid(x: Tensor, x_scale: Tensor, x_zero: Any = None, scale: Tensor | None = None, zero: Any = None) -> Tensor:
    return _between(F.sigmoid, scale, zero, (x, x_scale, x_zero))


@operator(f"{MICROSOFT}.QLinearLeakyRelu")
def leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Any = None,
    scale: Tensor | None = None,
    zero: Any = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _between(lambda x: F.leaky_relu(x, alpha), scale, zero, (x, x_scale, x_zero))


@operator(f"{MICROSOFT}.QLinearSoftmax")
def softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Any = None,
    scale: Tensor | None = None,
    zero: Any = None,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    return _between(lambda x: find("Softmax", opset).function(x, axis=axis), scale, zero, (x, x_scale, x_zero))


@operator(f"{MICROSOFT}.QLinearWhere")
def where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Any,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Any,
    scale: Tensor,
    zero: Any,
) -> Tensor:
    return _between(lambda a, b: ops.where(condition, a, b), scale, zero, (a, a_scale, a_zero), (b, b_scale, b_zero))


@operator(f"{MICROSOFT}.QLinearConcat")
def concat(scale: Tensor, zero: Any, *operands: Any, axis: int) -> Tensor:
    if not operands or len(operands) % 3:
        raise ShapeError("Each of its operands needs a scale and a zero point.")
    tensors = [as_tensor(x, scale.device) for x in operands]
    triples = (tuple(tensors[first : first + 3]) for first in range(0, len(tensors), 3))
    return _between(lambda *parts: ops.concat(parts, axis=axis), scale, zero, *triples)


@operator(f"{MICROSOFT}.QLinearGlobalAveragePool")
def global_average(
    x: Tensor, x_scale: Tensor, x_zero: Any, scale: Tensor, zero: Any, *, channels_last: Literal[0] = 0
) -> Tensor:
    return _between(global_average_pool, scale, zero, (x, x_scale, x_zero))


@operator(f"{MICROSOFT}.QLinearAveragePool")
def average(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Any = None,
    scale: Tensor | None = None,
    zero: Any = None,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    channels_last: Literal[0] = 0,
    count_include_pad: bool = False,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    window |= {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _between(lambda x: average_pool(x, **window), scale, zero, (x, x_scale, x_zero))
