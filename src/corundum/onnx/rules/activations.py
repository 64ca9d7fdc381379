"""Activations, as `nn.functional` composes them. A runtime fuses ONNX's own onto the convolution before them."""

import math

from corundum.ir.dtypes import is_floating
from corundum.ir.primitive import Primitive
from corundum.onnx.terms import ExportedValue, Pattern, emit, match, pattern, rule
from corundum.onnx.wires import OnnxValue
from corundum.primitives.elementwise.arithmetic import Add, Clamp, Maximum, Multiply, Relu, Where
from corundum.primitives.elementwise.gelu import Gelu
from corundum.primitives.elementwise.logic import Less
from corundum.primitives.elementwise.transcendental import Exp, Expm1, Log1p, Sigmoid, Tanh
from corundum.primitives.nn.softmax import LogSoftmax, Softmax

_POSITIVE = (Less, 0, "x")
_SATURATED = 20  # From here on, softplus is `x` itself in float32.


def _softplus(x: Pattern) -> Pattern:
    return Log1p, (Exp, x)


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


@pattern("out", Where, _POSITIVE, "x", (Multiply, "x", "slope"))
def leaky_relu(out: ExportedValue, x: ExportedValue, slope: ExportedValue) -> OnnxValue | None:
    if out.shape != x.shape or not is_floating(x.dtype):
        return None
    named = slope.number is None or slope.wire.name
    return emit("PRelu", x, slope) if named else emit("LeakyRelu", x, alpha=slope.number)


@pattern(Where, _POSITIVE, "x", (Expm1, (Where, _POSITIVE, 0, "x")))
@pattern(Where, _POSITIVE, "x", (Multiply, (Expm1, (Where, _POSITIVE, 0, "x")), "alpha"))
def elu(x: ExportedValue, alpha: ExportedValue | None = None) -> OnnxValue | None:
    factor = 1.0 if alpha is None else alpha.number
    return None if factor is None else emit("Elu", x, alpha=factor)


@pattern(Where, ("straight", Less, "threshold", "x"), "x", _softplus((Where, "straight", 0, "x")))
def softplus(x: ExportedValue, straight: ExportedValue, threshold: ExportedValue) -> OnnxValue | None:
    return emit("Softplus", x) if (threshold.number or 0) >= _SATURATED else None


@pattern(Multiply, "x", (Tanh, _softplus(("held", Clamp, "x"))))
def mish(x: ExportedValue, held: ExportedValue) -> OnnxValue | None:
    assert isinstance(held.primitive, Clamp)
    return emit("Mish", x) if held.primitive.low == -math.inf and held.primitive.high >= _SATURATED else None


@pattern(Clamp(0, 1), (Add, (Multiply, "x", "alpha"), "beta"))
def hard_sigmoid(x: ExportedValue, alpha: ExportedValue, beta: ExportedValue) -> OnnxValue | None:
    if alpha.number is None or beta.number is None:
        return None
    return emit("HardSigmoid", x, alpha=alpha.number, beta=beta.number)


@pattern(Multiply, "x", (Sigmoid, (Multiply, ("held", Clamp, "x"), "factor")))
def gelu_tanh(x: ExportedValue, held: ExportedValue, factor: ExportedValue) -> OnnxValue | None:
    assert isinstance(held.primitive, Clamp)
    scale = 2 * math.sqrt(2 / math.pi)
    quadratic = (Add, (Multiply, (Multiply, "held", "held"), 0.044715 * scale), scale)
    if match(quadratic, factor, {"held": held}) and min(-held.primitive.low, held.primitive.high) >= _SATURATED:
        return emit("Gelu", x, approximate="tanh")
    return None
