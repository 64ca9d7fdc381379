"""Activations, as `nn.functional` composes them. A runtime fuses ONNX's own onto the convolution before them."""

import math

from corundum.compiler.patterns import Op, PatternLike, ZeroOrOne
from corundum.ir.dtypes import is_floating
from corundum.ir.primitive import Primitive
from corundum.ir.symbolic import provably_equal
from corundum.onnx.graph import OnnxValue
from corundum.onnx.lowering import ExportedValue, emit, pattern, rule
from corundum.primitives.elementwise.arithmetic import Add, Clamp, Maximum, Multiply, Relu, Where
from corundum.primitives.elementwise.gelu import Gelu
from corundum.primitives.elementwise.logic import Less
from corundum.primitives.elementwise.transcendental import Exp, Expm1, Log1p, Sigmoid, Tanh
from corundum.primitives.nn.softmax import LogSoftmax, Softmax

_POSITIVE = Op(Less, 0, "x")
_SATURATED = 20  # From here on, softplus is `x` itself in float32.
_GELU_SCALE = 2 * math.sqrt(2 / math.pi)
_GELU_FACTOR = Op(Add, Op(Multiply, Op(Multiply, "clamped", "clamped"), 0.044715 * _GELU_SCALE), _GELU_SCALE)


def _softplus(x: PatternLike) -> Op:
    return Op(Log1p, Op(Exp, x))


@rule(Relu)
def relu(_: Primitive, x: ExportedValue) -> OnnxValue | ExportedValue:
    return emit("Relu", x) if is_floating(x.dtype) else Maximum()(x, x._constant(0, x.dtype))


@rule(Clamp)
def clamp(primitive: Clamp, x: ExportedValue) -> OnnxValue:
    return emit("Clip", x, x._constant(primitive.low, x.dtype), x._constant(primitive.high, x.dtype))


@rule(Gelu)
def gelu(_: Primitive, x: ExportedValue) -> OnnxValue:
    return emit("Gelu", x)


@rule(Softmax, LogSoftmax)
def softmax(primitive: Softmax, x: ExportedValue) -> OnnxValue:
    return emit(type(primitive).__name__, x, axis=primitive.axis)


@pattern(Op(Where, _POSITIVE, "x", Op(Multiply, "x", "slope"), name="out"))
def leaky_relu(out: ExportedValue, x: ExportedValue, slope: ExportedValue) -> OnnxValue | None:
    if not provably_equal(out.shape, x.shape) or not is_floating(x.dtype):
        return None
    named = slope.number is None or slope.onnx.name
    return emit("PRelu", x, slope) if named else emit("LeakyRelu", x, alpha=slope.number)


@pattern(Op(Where, _POSITIVE, "x", ZeroOrOne(Op(Multiply, Op(Expm1, Op(Where, _POSITIVE, 0, "x")), "alpha"))))
def elu(x: ExportedValue, alpha: ExportedValue | None = None) -> OnnxValue | None:
    factor = 1.0 if alpha is None else alpha.number
    return None if factor is None else emit("Elu", x, alpha=factor)


@pattern(Op(Where, Op(Less, "threshold", "x", name="linear"), "x", _softplus(Op(Where, "linear", 0, "x"))))
def softplus(x: ExportedValue, linear: ExportedValue, threshold: ExportedValue) -> OnnxValue | None:
    return emit("Softplus", x) if (threshold.number or 0) >= _SATURATED else None


@pattern(Op(Multiply, "x", Op(Tanh, _softplus(Op(Clamp, "x", name="clamped")))))
def mish(x: ExportedValue, clamped: ExportedValue) -> OnnxValue | None:
    assert isinstance(clamped.primitive, Clamp)
    return emit("Mish", x) if clamped.primitive.low == -math.inf and clamped.primitive.high >= _SATURATED else None


@pattern(Op(Clamp(0, 1), Op(Add, Op(Multiply, "x", "alpha"), "beta")))
def hard_sigmoid(x: ExportedValue, alpha: ExportedValue, beta: ExportedValue) -> OnnxValue | None:
    if alpha.number is None or beta.number is None:
        return None
    return emit("HardSigmoid", x, alpha=alpha.number, beta=beta.number)


@pattern(Op(Multiply, "x", Op(Sigmoid, Op(Multiply, Op(Clamp, "x", name="clamped"), _GELU_FACTOR))))
def gelu_tanh(x: ExportedValue, clamped: ExportedValue) -> OnnxValue | None:
    assert isinstance(clamped.primitive, Clamp)
    saturated = min(-clamped.primitive.low, clamped.primitive.high) >= _SATURATED
    return emit("Gelu", x, approximate="tanh") if saturated else None
