"""Functions of each element. Operands broadcast and promote; where a function needs floats, integers become float32."""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

from corundum.ir.dtypes import bool_, is_floating
from corundum.ir.primitive import Primitive
from corundum.ops.arguments import TensorLike, as_floating, as_operand, as_tensor, promoted
from corundum.primitives import elementwise, transcendental
from corundum.tensor import Tensor


class Unary(Protocol):
    def __call__(self, x: TensorLike, /) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x1: TensorLike, x2: TensorLike, /) -> Tensor: ...


def _named(function: Any, name: str, meaning: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning}, element by element."
    return function


def _unary(name: str, meaning: str, compute: Callable[[Tensor], Tensor]) -> Unary:
    def function(x: TensorLike, /) -> Tensor:
        return compute(as_tensor(x))

    return _named(function, name, meaning)  # type: ignore[no-any-return]


def _floating(primitive: Primitive, meaning: str) -> Unary:
    return _unary(primitive.name, meaning, lambda x: primitive(as_floating(x)))


def _rounding(primitive: Primitive, meaning: str) -> Unary:
    return _unary(primitive.name, meaning, lambda x: primitive(x) if is_floating(x.dtype) else +x)


def _binary(name: str, meaning: str, compute: Callable[[Any, Any], Any]) -> Binary:
    def function(x1: TensorLike, x2: TensorLike, /) -> Tensor:
        if not (isinstance(x1, Tensor) or isinstance(x2, Tensor)):
            x1, x2 = promoted(x1, x2)
        return compute(as_operand(x1), as_operand(x2))  # type: ignore[no-any-return]

    return _named(function, name, meaning)  # type: ignore[no-any-return]


def _logical(name: str, meaning: str, compute: Callable[[Any, Any], Any]) -> Binary:
    return _binary(name, meaning, lambda x1, x2: compute(as_tensor(x1).astype(bool_), as_tensor(x2).astype(bool_)))


add = _binary("add", "`x1 + x2`", operator.add)
subtract = _binary("subtract", "`x1 - x2`", operator.sub)
multiply = _binary("multiply", "`x1 * x2`", operator.mul)
divide = _binary("divide", "`x1 / x2`", operator.truediv)
floor_divide = _binary("floor_divide", "`x1 // x2`", operator.floordiv)
remainder = _binary("remainder", "`x1 % x2`", operator.mod)
pow = _binary("pow", "`x1 ** x2`", operator.pow)
maximum = _binary("maximum", "The larger operand, or NaN", lambda x1, x2: elementwise.Maximum()(*promoted(x1, x2)))
minimum = _binary("minimum", "The smaller operand, or NaN", lambda x1, x2: elementwise.Minimum()(*promoted(x1, x2)))

equal = _binary("equal", "`x1 == x2`", operator.eq)
not_equal = _binary("not_equal", "`x1 != x2`", operator.ne)
less = _binary("less", "`x1 < x2`", operator.lt)
less_equal = _binary("less_equal", "`x1 <= x2`", operator.le)
greater = _binary("greater", "`x1 > x2`", operator.gt)
greater_equal = _binary("greater_equal", "`x1 >= x2`", operator.ge)

bitwise_and = _binary("bitwise_and", "`x1 & x2`", operator.and_)
bitwise_or = _binary("bitwise_or", "`x1 | x2`", operator.or_)
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`", operator.xor)
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`", operator.lshift)
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`", operator.rshift)
bitwise_invert = _unary("bitwise_invert", "`~x`", operator.invert)
logical_and = _logical("logical_and", "Whether both are true", operator.and_)
logical_or = _logical("logical_or", "Whether either is true", operator.or_)
logical_xor = _logical("logical_xor", "Whether just one is true", operator.xor)
logical_not = _unary("logical_not", "Whether `x` is zero", lambda x: ~x.astype(bool_))

abs = _unary("abs", "`abs(x)`", operator.abs)
negative = _unary("negative", "`-x`", operator.neg)
positive = _unary("positive", "`+x`", operator.pos)
sign = _unary("sign", "-1, 0 or 1", elementwise.Sign())
square = _unary("square", "`x * x`", lambda x: x * x)
reciprocal = _unary("reciprocal", "`1 / x`", lambda x: 1 / x)

floor = _rounding(elementwise.Floor(), "The largest integer that is not above `x`")
ceil = _rounding(elementwise.Ceil(), "The smallest integer that is not below `x`")
round = _unary("round", "The nearest integer, with halves going to the even one", Tensor.round)
trunc = _unary("trunc", "`x` without its fraction", lambda x: elementwise.Where()(x < 0, ceil(x), floor(x)))

isnan = _unary("isnan", "Whether `x` is NaN", lambda x: x != x)
isinf = _unary("isinf", "Whether `x` is infinite", lambda x: abs(as_floating(x)) == math.inf)
isfinite = _unary("isfinite", "Whether `x` is neither infinite nor NaN", lambda x: abs(as_floating(x)) < math.inf)

sqrt = _floating(transcendental.Sqrt(), "The square root")
exp = _floating(transcendental.Exp(), "The exponential")
expm1 = _floating(transcendental.Expm1(), "`exp(x) - 1`, accurate near zero")
log = _floating(transcendental.Log(), "The natural logarithm")
log1p = _floating(transcendental.Log1p(), "`log(1 + x)`, accurate near zero")
sin = _floating(transcendental.Sin(), "The sine")
cos = _floating(transcendental.Cos(), "The cosine")
tanh = _floating(transcendental.Tanh(), "The hyperbolic tangent")


def _composed(name: str, meaning: str, compute: Callable[[Tensor], Tensor]) -> Unary:
    """A function of several steps, which narrow floats take in float32 so that they are rounded once."""
    return _unary(name, meaning, lambda x: x._like_floating(compute(x._wide())))


log2 = _composed("log2", "The logarithm to base 2", lambda x: log(x) / math.log(2))
log10 = _composed("log10", "The logarithm to base 10", lambda x: log(x) / math.log(10))
tan = _composed("tan", "The tangent", lambda x: sin(x) / cos(x))


def logaddexp(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))` without overflow, element by element."""
    x1, x2 = promoted(x1, x2)
    a, b = x1._wide(), x2._wide()
    gap = elementwise.Where()(a == b, a._constant(0, a.dtype), abs(a - b))  # Equal infinities have no difference.
    return x1._like_floating(maximum(a, b) + log1p(exp(-gap)))


def clip(x: TensorLike, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """The elements held within the bounds that are given."""
    return as_tensor(x).clip(min, max)
