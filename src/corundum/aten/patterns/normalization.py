"""Layer norm over any axes: `(x - mean) / sqrt(variance + epsilon)`. A weight and a bias then fuse as they are.

RMS norm needs no pattern, as `rms_norm` is the very steps in which models spell it.
"""

from math import prod

from corundum.aten.patterns.terms import Term
from corundum.compiler.patterns import Op, PatternLike, RuleSet
from corundum.ir.dtypes import DType, compute_dtype
from corundum.ir.symbolic import provably_equal
from corundum.primitives.elementwise.arithmetic import Add, Divide, Multiply, Subtract
from corundum.primitives.elementwise.transcendental import Sqrt
from corundum.primitives.nn.normalization import Normalize
from corundum.primitives.reductions import Sum
from corundum.tensor import Tensor

_RULES = RuleSet()


def _is_mean(term: Term) -> bool:
    total, divisor = term.operands
    if not isinstance(total.primitive, Sum) or divisor.number is None or divisor.shape:
        return False
    count = prod(total.operands[0].shape[axis] for axis in total.primitive.axes)
    return divisor.number.is_integer() and provably_equal(count, int(divisor.number))


def _mean(of: PatternLike, name: str) -> Op:
    return Op(Divide, Op(Sum, of, name=name), f"{name}_count", when=_is_mean)


def _centred(name: str) -> Op:
    """Each use may have computed it anew."""
    return Op(Subtract, "x", _mean("x", name))


_VARIANCE = _mean(Op(Multiply, _centred("left"), _centred("right")), "squares")
_DEVIATION = Op(Sqrt, Op(Add, _VARIANCE, "epsilon"))


@_RULES.on(Op(Divide, _centred("outer"), _DEVIATION))
@_RULES.on(Op(Multiply, _centred("outer"), Op(Divide, 1, _DEVIATION)))
def _normalized(x: Term, epsilon: Term, **parts: Term) -> tuple[Term, Normalize] | None:
    total, *others = (parts[name].primitive for name in ("outer", "left", "right", "squares"))
    if epsilon.number is None or epsilon.shape or any(other != total for other in others):
        return None
    assert isinstance(total, Sum)
    return x, Normalize(total.axes, epsilon.number)


def layer_norm(term: Term, dtype: DType) -> Tensor | None:
    if (found := _RULES.apply(term, lambda _: False)) is None:
        return None
    x: Tensor = found[0].tensor()
    normalize: Normalize = found[1]
    return normalize(x, *(x._constant(neutral, compute_dtype(x.dtype)) for neutral in (1, 0))).astype(dtype)
