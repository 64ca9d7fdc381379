"""Functions of each element of one tensor."""

import math
import operator as python
from collections.abc import Callable
from typing import Any

from corundum import ops
from corundum.aten.promotion import elementwise
from corundum.aten.table import operator
from corundum.ir.dtypes import bool_, is_floating
from corundum.primitives.elementwise.gelu import NormalCdf
from corundum.primitives.elementwise.special import Polygamma
from corundum.primitives.elementwise.transcendental import Sigmoid
from corundum.tensor import Tensor


def _plain(names: str, formula: Callable[[Tensor], Any]) -> None:
    operator(names)(lambda self: formula(self))


def _floating(names: str, formula: Callable[[Tensor], Any]) -> None:
    operator(names)(lambda self: elementwise(formula, self, floating=True))


def _sinc(x: Tensor) -> Tensor:
    angle = ops.where(x == 0, 1, x) * math.pi
    return ops.where(x == 0, 1, ops.sin(angle) / angle)


def _entropy(x: Tensor) -> Tensor:
    return ops.where(x < 0, -math.inf, ops.where(x == 0, 0, -x * ops.log(x)))


for _name in ("sqrt", "rsqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _floating(_name, getattr(ops, _name))
for _name in ("expm1", "log1p", "erf", "erfinv", "digamma"):
    _floating(f"{_name} special_{_name}", getattr(ops, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _floating(f"a{_name} arc{_name}", getattr(ops, f"a{_name}"))
_floating("reciprocal", ops.reciprocal)
_floating("sigmoid special_expit", Sigmoid())
_floating("exp2 special_exp2", lambda x: 2.0**x)
_floating("erfc special_erfc", lambda x: NormalCdf()(x * -math.sqrt(2)) * 2)
_floating("special_ndtr", NormalCdf())
_floating("lgamma special_gammaln", ops.lgamma)
_floating("sinc special_sinc", _sinc)
_floating("special_entr", _entropy)
_floating("deg2rad", ops.radians)
_floating("rad2deg", ops.degrees)
_plain("abs absolute", abs)
_plain("neg negative", python.neg)
_plain("sign sgn", lambda x: x if x.dtype == bool_ else ops.where(x == x, ops.sign(x), 0))
_plain("square", lambda x: x._widened() * x if x.dtype == bool_ else x * x)
_plain("floor", ops.floor)
_plain("ceil", ops.ceil)
_plain("round", ops.round)
_plain("trunc fix", lambda x: ops.trunc(x) if is_floating(x.dtype) else x)
_plain("frac", lambda x: x - ops.trunc(x))
_plain("signbit", ops.signbit)
_plain("isnan", ops.isnan)
_plain("isinf", ops.isinf)
_plain("isfinite", ops.isfinite)
_plain("isposinf", lambda x: x._floating() == math.inf)
_plain("isneginf", lambda x: x._floating() == -math.inf)
_plain("bitwise_not", python.invert)
_plain("logical_not", ops.logical_not)


@operator("round.decimals special_round")
def round_to_decimals(self: Tensor, *, decimals: int = 0) -> Tensor:
    unit = 10.0 ** abs(decimals)
    return elementwise(lambda x: (x * unit).round() / unit if decimals >= 0 else (x / unit).round() * unit, self)


@operator("logit special_logit")
def logit(self: Tensor, eps: float | None = None) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        x = x if eps is None or eps < 0 else ops.where(x < eps, eps, ops.where(x > 1 - eps, 1 - eps, x))
        return ops.log(x / (1 - x))

    return elementwise(formula, self, floating=True)


@operator("polygamma special_polygamma")
def polygamma(n: int, self: Tensor) -> Tensor:
    return elementwise(Polygamma(n), self, floating=True)


@operator("nan_to_num")
def nan_to_num(
    self: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    return self.nan_to_num(nan, posinf, neginf)
