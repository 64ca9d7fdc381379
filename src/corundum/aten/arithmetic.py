"""Operators of several operands, element by element."""

import math
import operator as python
from collections.abc import Callable
from typing import Any

from corundum import ops
from corundum.aten.patterns import recognized
from corundum.aten.promotion import Operand, converted, elementwise, promoted, result_type, scaled, together
from corundum.aten.table import operator
from corundum.ir.dtypes import Number, bool_, float64, is_floating
from corundum.tensor import Tensor


def _binary(names: str, formula: Callable[[Tensor, Tensor], Any], *, floating: bool = False) -> None:
    operator(names)(lambda self, other: elementwise(formula, self, other, floating=floating))


def _predicate(names: str, formula: Callable[[Tensor, Tensor], Any]) -> None:
    operator(names)(lambda self, other: formula(*promoted(self, other)))


def _logical(names: str, formula: Callable[[Tensor, Tensor], Any]) -> None:
    operator(names)(lambda self, other: formula(*together(bool_, self, other)))


def _both(*names: str) -> str:
    return " ".join(f"{name}.Tensor {name}.Scalar" for name in names)


@operator(_both("add"))
def add(self: Operand, other: Operand, alpha: Number = 1) -> Tensor:
    return elementwise(lambda x, y: x | scaled(y, alpha) if x.dtype == bool_ else x + scaled(y, alpha), self, other)


@operator(_both("sub", "subtract"))
def sub(self: Operand, other: Operand, alpha: Number = 1) -> Tensor:
    return elementwise(lambda x, y: x - scaled(y, alpha), self, other)


@operator(_both("rsub"))
def rsub(self: Operand, other: Operand, alpha: Number = 1) -> Tensor:
    return sub(other, self, alpha)


@operator(_both("mul", "multiply"))
def mul(self: Operand, other: Operand) -> Tensor:
    return recognized(elementwise(python.mul, self, other))


def _truncated_quotient(x: Tensor, y: Tensor) -> Tensor:
    return ops.trunc(x / y) if is_floating(x.dtype) else (x - ops.fmod(x, y)) // y


@operator(_both("div", "divide", "true_divide") + " div.Tensor_mode div.Scalar_mode")
@operator("divide.Tensor_mode divide.Scalar_mode")
def div(self: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return recognized(elementwise(python.truediv, self, other, floating=True))
    if rounding_mode == "floor":
        return elementwise(python.floordiv, self, other)
    return _truncated_quotient(*promoted(self, other))


@operator("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(self: Operand, exponent: Operand) -> Tensor:
    if isinstance(self, Tensor) and type(exponent) in (int, float):  # Small powers become products.
        return converted(self, result_type(self, exponent)) ** exponent
    return elementwise(python.pow, self, exponent)


@operator("float_power.Tensor_Scalar float_power.Tensor_Tensor float_power.Scalar")
def float_power(self: Operand, exponent: Operand) -> Tensor:
    return power(*together(float64, self, exponent))


def _times_logarithm(x: Tensor, y: Tensor, logarithm: Callable[[Tensor], Tensor], root: int) -> Tensor:
    """Zero wherever `x` is, unless `y` is NaN. The logarithm ends at `root`."""
    return x * logarithm(ops.where((x == 0) & ((y <= root) | (y == math.inf)), root + 1, y))


def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return _times_logarithm(x, y, ops.log, 0)


_binary("floor_divide floor_divide.Scalar", python.floordiv)
_binary(_both("remainder") + " remainder.Scalar_Tensor", python.mod)
_binary(_both("fmod"), ops.fmod)
_binary("maximum max.other", ops.maximum)
_binary("minimum min.other", ops.minimum)
_binary("fmax", lambda x, y: ops.where((x >= y) | (y != y), x, y))
_binary("fmin", lambda x, y: ops.where((x <= y) | (y != y), x, y))
_binary("atan2 arctan2", ops.atan2, floating=True)
_binary("hypot", ops.hypot, floating=True)
_binary(_both("copysign"), ops.copysign, floating=True)
_binary("logaddexp", ops.logaddexp, floating=True)
_binary("logaddexp2", lambda x, y: ops.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2), floating=True)
_binary("ldexp.Tensor", lambda x, y: x * 2.0**y, floating=True)
_binary("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other special_xlogy", xlogy, floating=True)
_binary("special_xlog1py", lambda x, y: _times_logarithm(x, y, ops.log1p, -1), floating=True)
_binary(_both("bitwise_and", "__and__") + " bitwise_and.Scalar_Tensor", python.and_)
_binary(_both("bitwise_or", "__or__") + " bitwise_or.Scalar_Tensor", python.or_)
_binary(_both("bitwise_xor", "__xor__") + " bitwise_xor.Scalar_Tensor", python.xor)
for _side, _shift in (("left", python.lshift), ("right", python.rshift)):
    _binary(" ".join(f"bitwise_{_side}_shift.{each}" for each in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")), _shift)
    _binary(_both(f"__{_side[0]}shift__"), _shift)
_predicate("nextafter", ops.nextafter)
_predicate(_both("eq"), python.eq)
_predicate(_both("ne", "not_equal"), python.ne)
_predicate(_both("lt", "less"), python.lt)
_predicate(_both("le", "less_equal"), python.le)
_predicate(_both("gt", "greater"), python.gt)
_predicate(_both("ge", "greater_equal"), python.ge)
_logical("logical_and", python.and_)
_logical("logical_or", python.or_)
_logical("logical_xor", python.xor)


@operator("heaviside")
def heaviside(self: Tensor, values: Tensor) -> Tensor:
    return ops.where(self == 0, values, converted(self > 0, self.dtype))


@operator("isclose")
def isclose(self: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    x, y = self._floating(), other._floating()
    error = abs(x - y)
    close = (self == other) | (ops.isfinite(error) & (error <= abs(y * rtol) + atol))
    return close | ((x != x) & (y != y)) if equal_nan else close


@operator("where.self where.Scalar where.ScalarSelf where.ScalarOther")
def where(condition: Tensor, self: Operand, other: Operand) -> Tensor:
    choices = (converted(x, result_type(self, other), condition.device) for x in (self, other))
    return ops.where(converted(condition, bool_), *choices)


@operator(_both("masked_fill"))
def masked_fill(self: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return ops.where(converted(mask, bool_), converted(value, self.dtype, self.device), self)


@operator("clamp clamp.Tensor clip clip.Tensor")
def clamp(self: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    dtype = result_type(*(x for x in (self, min, max) if x is not None))
    return converted(self, dtype).clip(*(x if x is None else converted(x, dtype, self.device) for x in (min, max)))


@operator("clamp_min clamp_min.Tensor")
def clamp_min(self: Tensor, min: Operand) -> Tensor:
    return clamp(self, min)


@operator("clamp_max clamp_max.Tensor")
def clamp_max(self: Tensor, max: Operand) -> Tensor:
    return clamp(self, None, max)


@operator(_both("lerp"))
def lerp(self: Tensor, end: Tensor, weight: Operand) -> Tensor:
    # From the nearer end, so that both ends are exact.
    return elementwise(
        lambda x, y, w: ops.where(abs(w) < 0.5, x + w * (y - x), y - (y - x) * (1 - w)), self, end, weight
    )


@operator("addcmul")
def addcmul(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    return elementwise(lambda x, y, z: x + scaled(y, value) * z, self, tensor1, tensor2)


@operator("addcdiv")
def addcdiv(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    return elementwise(lambda x, y, z: x + scaled(y, value) / z, self, tensor1, tensor2, floating=True)
