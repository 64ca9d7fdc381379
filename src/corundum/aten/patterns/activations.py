"""GELU: `x / 2 * (1 + erf(x / sqrt(2)))`, or its fit with `tanh`, in any order and with any brackets."""

import math

from corundum.aten.patterns.terms import Term
from corundum.aten.promotion import scaled
from corundum.compiler.patterns import Op, match
from corundum.ir.dtypes import DType, float64
from corundum.ir.symbolic import provably_equal
from corundum.nn import functional as F
from corundum.primitives.elementwise.arithmetic import Add, Multiply
from corundum.primitives.elementwise.transcendental import Erf, Tanh
from corundum.tensor import Tensor

_GATE = Op(Add, 1, Op(Erf | Tanh, "argument", name="curve"))
_SLOPE = math.sqrt(2 / math.pi)
_FORMS = {Erf: ("none", {1: math.sqrt(0.5)}), Tanh: ("tanh", {1: _SLOPE, 3: _SLOPE * 0.044715})}
"""For each curve, its argument as a polynomial in `x`."""


def gelu(term: Term, dtype: DType) -> Tensor | None:
    if not isinstance(term.primitive, Multiply):
        return None
    coefficient, factors = term.factors()
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        if (found := match(_GATE, gate)) and provably_equal(x.shape, term.shape):
            approximate, wanted = _FORMS[type(found["curve"].primitive)]  # type: ignore[index]
            given = _polynomial(found["argument"], x)
            tolerance = 1e-14 if dtype == float64 else 3e-6  # Models write the square root of two as 1.41421.
            if given.keys() == wanted.keys() and all(
                math.isclose(given[n], wanted[n], rel_tol=tolerance) for n in given
            ):
                return scaled(F.gelu(x.tensor(dtype), approximate), 2 * coefficient)
    return None


def _polynomial(term: Term, x: Term, depth: int = 3) -> dict[int, float]:
    """The coefficient of each power of `x`. Anything else in the term gives NaN."""
    coefficient, factors = (1.0, [x]) if term is x else term.factors()
    product = {0: coefficient}
    for factor in factors:
        if factor is x:
            parts = [{1: 1.0}]
        elif depth and isinstance(factor.primitive, Add):
            parts = [_polynomial(each, x, depth - 1) for each in factor.operands]
        else:
            return {0: math.nan}
        terms = [(m + n, a * b) for m, a in product.items() for part in parts for n, b in part.items()]
        product = {power: sum(c for n, c in terms if n == power) for power, _ in terms}
    return product
