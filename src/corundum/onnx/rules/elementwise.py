"""Arithmetic, comparisons, logic and conversions."""

import math
from collections.abc import Callable

import numpy as np

from corundum.compiler.patterns import Op
from corundum.ir.dtypes import INTEGER, DType, bool_, int32, int64, is_floating, uint32, uint64
from corundum.ir.primitive import Primitive
from corundum.onnx.graph import ExportError, OnnxValue
from corundum.onnx.lowering import ExportedValue, MathCall, emit, pattern, rule, scalar
from corundum.primitives.elementwise import arithmetic as e
from corundum.primitives.elementwise import logic
from corundum.primitives.elementwise.transcendental import Sigmoid

_OPERATORS: dict[type[Primitive], str] = {
    e.Add: "Add",
    e.Subtract: "Sub",
    e.Multiply: "Mul",
    e.Divide: "Div",
    e.Abs: "Abs",
    e.Sign: "Sign",
    e.Maximum: "Max",
    e.Minimum: "Min",
    logic.Equal: "Equal",
    logic.Less: "Less",
    logic.LessEqual: "LessOrEqual",
    Sigmoid: "Sigmoid",
}
_LOGIC: dict[type[Primitive], str] = {logic.And: "And", logic.Or: "Or", logic.Xor: "Xor", logic.Invert: "Not"}

_ROUTINES = {name.lower(): name for name in ("Sqrt", "Exp", "Log", "Erf", "Floor", "Ceil", "Pow", "Div")}
_ROUTINES |= {name.lower() + h: name + h for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan") for h in ("", "h")}
_ROUTINES |= {"rint": "Round"}


def _is_negative(x: ExportedValue) -> ExportedValue:
    """Minus zero is too."""
    return (x < 0) | (1 / x < 0)


def _copysign(x: ExportedValue, sign: ExportedValue) -> ExportedValue:
    return _is_negative(sign).select(-abs(x), abs(x))


def _atan2(y: ExportedValue, x: ExportedValue) -> ExportedValue:
    angle = (y == 0).select(0, abs(y / x).call("atan"))
    return _copysign(_is_negative(x).select(math.pi - angle, angle), y)


def _hypot(x: ExportedValue, y: ExportedValue) -> ExportedValue:
    large, small = e.Maximum()(abs(x), abs(y)), e.Minimum()(abs(x), abs(y))
    ratio = logic.Equal()(small, large).select(1, small / large)  # The squares themselves might overflow.
    return large * (ratio * ratio + 1).call("sqrt")


_COMPOSED: dict[str, Callable[..., ExportedValue]] = {
    "expm1": lambda x: x.call("exp") - 1,
    "log1p": lambda x: (x + 1).call("log"),
    "normcdf": lambda x: (x * math.sqrt(0.5)).call("erf") * 0.5 + 0.5,
    "normpdf": lambda x: (x * x * -0.5).call("exp") * (1 / math.sqrt(math.tau)),
    "cbrt": lambda x: e.Sign()(x) * abs(x).call("pow", 1 / 3),
    "copysign": _copysign,
    "atan2": _atan2,
    "hypot": _hypot,
}


def computable(x: ExportedValue) -> ExportedValue:
    """In a dtype that holds its values, and that runtimes have arithmetic for."""
    if is_floating(x.dtype) or x.dtype.itemsize == 8:
        return x
    return x.astype(int64 if x.dtype == uint32 else int32)


def converted(value: OnnxValue, dtype: DType, wanted: DType) -> OnnxValue:
    return value if dtype == wanted else emit("Cast", value, to=wanted)


@rule(*_OPERATORS)
def operator(primitive: Primitive, *operands: ExportedValue) -> OnnxValue:
    wide = [computable(x) for x in operands]
    out = emit(_OPERATORS[type(primitive)], *wide)
    return out if isinstance(primitive, logic.Comparison) else converted(out, wide[0].dtype, operands[0].dtype)


@rule(MathCall)
def call(primitive: MathCall, *operands: ExportedValue) -> OnnxValue | ExportedValue:
    if primitive.routine in _COMPOSED:
        return _COMPOSED[primitive.routine](*operands)
    if primitive.routine == "fmod":
        return emit("Mod", *operands, fmod=1)
    if primitive.routine not in _ROUTINES:
        raise ExportError(f"ONNX has no {primitive.routine}")
    wide = [computable(x) for x in operands]
    return converted(emit(_ROUTINES[primitive.routine], *wide), wide[0].dtype, operands[0].dtype)


@rule(e.Negative)
def negative(_: Primitive, x: ExportedValue) -> OnnxValue | ExportedValue:
    return emit("Neg", x) if is_floating(x.dtype) else 0 - x


@rule(logic.NotEqual)
def not_equal(_: Primitive, x: ExportedValue, y: ExportedValue) -> ExportedValue:
    return ~logic.Equal()(x, y)


@rule(*_LOGIC)
def bitwise(primitive: Primitive, *operands: ExportedValue) -> OnnxValue:
    return emit("Bitwise" * (operands[0].dtype != bool_) + _LOGIC[type(primitive)], *operands)


@rule(logic.ShiftLeft, logic.ShiftRight)
def shift(primitive: Primitive, x: ExportedValue, count: ExportedValue) -> ExportedValue:
    """ONNX shifts only unsigned integers, so a negative one goes to the right as its complement."""
    left = isinstance(primitive, logic.ShiftLeft)
    fill = x._constant(0, x.dtype) if left else -(x < 0).astype(x.dtype)
    bits = emit("BitShift", (x ^ fill).astype(uint64), count.astype(uint64), direction="LEFT" if left else "RIGHT")
    shifted = ExportedValue(primitive.infer(x.spec, count.spec), converted(bits, uint64, x.dtype))
    return ((count >= 0) & (count < 8 * x.dtype.itemsize)).select(shifted ^ fill, fill)


@rule(e.Where)
def where(
    primitive: e.Where, condition: ExportedValue, x: ExportedValue, y: ExportedValue
) -> OnnxValue | ExportedValue:
    if condition.static and condition.number is not None:
        return (x if condition.number else y).broadcast(primitive.infer(condition.spec, x.spec, y.spec).shape)
    wide = [each.astype(int64) if x.dtype == uint64 else computable(each) for each in (x, y)]
    return converted(emit("Where", condition, *wide), wide[0].dtype, x.dtype)


@pattern(Op(e.Where, Op(logic.Or, Op(logic.Less, "x", "limit"), "undefined"), "limit", "x"))
def clip_below(x: ExportedValue, limit: ExportedValue, undefined: ExportedValue) -> ExportedValue | None:
    return e.Maximum()(x, limit) if undefined.number == 0 else None


@pattern(Op(e.Where, Op(logic.Or, Op(logic.Less, "limit", "x"), "undefined"), "limit", "x"))
def clip_above(x: ExportedValue, limit: ExportedValue, undefined: ExportedValue) -> ExportedValue | None:
    return e.Minimum()(x, limit) if undefined.number == 0 else None


@pattern(Op(e.Where, Op(logic.Less, "high", "x"), "top", Op(e.Where, Op(logic.Less, "x", "low"), "bottom", "x")))
def clip(
    x: ExportedValue, low: ExportedValue, high: ExportedValue, bottom: ExportedValue, top: ExportedValue
) -> ExportedValue | None:
    if low.number is None or high.number is None or not is_floating(x.dtype):
        return None
    return e.Clamp(low.number, high.number)(x) if bottom.number == low.number <= high.number == top.number else None


@pattern(Op(e.Where, Op(logic.Or, Op(logic.LessEqual, "y", "x"), Op(logic.NotEqual, "x", "x")), "x", "y"))
def maximum(x: ExportedValue, y: ExportedValue) -> ExportedValue:
    return e.Maximum()(x, y)


@pattern(Op(e.Where, Op(logic.Or, Op(logic.LessEqual, "x", "y"), Op(logic.NotEqual, "x", "x")), "x", "y"))
def minimum(x: ExportedValue, y: ExportedValue) -> ExportedValue:
    return e.Minimum()(x, y)


@rule(e.Cast)
def cast(primitive: e.Cast, x: ExportedValue) -> OnnxValue | ExportedValue:
    dtype = primitive.dtype
    if x.symbolic is not None and x.dtype == int64:
        return scalar(x.symbolic, dtype)
    if is_floating(x.dtype) and dtype in INTEGER and dtype not in (int32, int64):  # ONNX's cast does not saturate.
        x = e.Clamp(np.iinfo(dtype).min, np.iinfo(dtype).max)(x)
    return emit("Cast", x, to=dtype)


@rule(e.Iota)
def iota(primitive: e.Iota) -> ExportedValue:
    spec = primitive.infer()
    if not spec.ndim:
        return scalar(primitive.start, int64)
    positions = emit("Range", primitive.start, primitive.start + spec.size, 1)
    return ExportedValue(spec.with_shape([spec.size]), positions).reshape(spec.shape)
