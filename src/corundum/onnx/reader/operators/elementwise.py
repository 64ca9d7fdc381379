"""Arithmetic, comparisons, logic and casts."""

import math
import operator as python
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

from corundum import ops
from corundum.aten import arithmetic
from corundum.aten.promotion import converted, widened
from corundum.ir.dtypes import DType, bool_, compute_dtype, float64, is_floating, promote
from corundum.ir.spec import Spec
from corundum.onnx.reader.known import Known, as_tensor
from corundum.onnx.reader.operators.table import operator
from corundum.tensor import Tensor


def unary(name: str, formula: Callable[[Tensor], Any]) -> None:
    @operator(name)
    def function(x: Tensor) -> Any:
        return formula(x)


def _binary(name: str, formula: Callable[[Tensor, Tensor], Any]) -> None:
    @operator(name)
    def function(a: Tensor, b: Tensor) -> Any:
        return formula(a, b)


def _variadic(name: str, formula: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name)
    def function(first: Tensor, *others: Tensor) -> Tensor:
        return reduce(formula, others, first)


_SAME_NAMES = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor IsNaN Log Log1p Reciprocal Round Sign Sin Sinh "
    "Sqrt Tan Tanh"
)
for _name in _SAME_NAMES.split():
    unary(_name, getattr(ops, _name.lower()))
unary("Erf", lambda x: converted(ops.erf(x), x.dtype))
unary("Neg", python.neg)
unary("Not BitwiseNot", python.invert)
_binary("Add", arithmetic.add)
_binary("Sub", arithmetic.sub)
_binary("Mul", arithmetic.mul)
_binary("Div", lambda a, b: arithmetic.div(a, b, rounding_mode=None if is_floating(a.dtype) else "trunc"))
_binary("And BitwiseAnd", python.and_)
_binary("Or BitwiseOr", python.or_)
_binary("Xor BitwiseXor", python.xor)
_binary("Equal", python.eq)
_binary("Less", python.lt)
_binary("LessOrEqual", python.le)
_binary("Greater", python.gt)
_binary("GreaterOrEqual", python.ge)
_variadic("Sum", arithmetic.add)
_variadic("Max", ops.maximum)
_variadic("Min", ops.minimum)


@operator("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return converted(sum(map(widened, others), widened(first)) / (1 + len(others)), first.dtype)


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    return ops.fmod(a, b) if fmod else a % b


@operator("Pow")
def power(base: Tensor, exponent: Any) -> Tensor:
    if isinstance(exponent, Known) and exponent.array.size == 1 and is_floating(base.dtype):
        ones = (1,) * (len(exponent.shape) - base.ndim)
        return arithmetic.power(base, exponent.items[0]).reshape(ones + base.shape)  # Small powers become products.
    exponent = as_tensor(exponent, base.device)
    if is_floating(base.dtype):
        dtype = compute_dtype(promote(base.dtype, exponent.dtype))
    else:
        dtype = float64 if is_floating(exponent.dtype) else base.dtype
    return converted(converted(base, dtype) ** converted(exponent, dtype), base.dtype)


@operator("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << y if direction == "LEFT" else x >> y


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Any:
    return ((x == -math.inf) & detect_negative) | ((x == math.inf) & detect_positive)


@operator("Where", moves=-2)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ops.where(converted(condition, bool_), x, y)


@operator("Clip", 11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else arithmetic.clamp(x, low, high)


@operator("Clip")
def clip_by_attributes(x: Tensor, *, min: float = -3.4028234e38, max: float = 3.4028234e38) -> Tensor:
    return arithmetic.clamp(x, min, max)


@operator("Cast")
def cast(x: Tensor, *, to: DType, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """The last two attributes are for 8-bit floats."""
    return converted(x, to)


@operator("CastLike")
def cast_like(x: Tensor, like: Spec, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype)
