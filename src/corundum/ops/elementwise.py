"""Functions of each element. Operands broadcast and promote; where a function needs floats, integers become float32."""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

from corundum.checks import require_choice
from corundum.ir.dtypes import bool_, is_floating
from corundum.ir.primitive import Primitive
from corundum.ops.arguments import TensorLike, as_floating, as_operand, as_tensor, promoted
from corundum.ops.creation import zeros_like
from corundum.primitives.elementwise import arithmetic, floats, special, transcendental, trigonometric
from corundum.tensor import Tensor
from corundum.tensor.replay.sites import replayed


class Unary(Protocol):
    def __call__(self, x: TensorLike, /) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x1: TensorLike, x2: TensorLike, /) -> Tensor: ...


def _named(function: Any, name: str, meaning: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning}, element by element."
    return replayed(function)


def _unary(name: str, meaning: str, compute: Callable[[Tensor], Tensor]) -> Unary:
    def function(x: TensorLike, /) -> Tensor:
        return compute(as_tensor(x))

    return _named(function, name, meaning)  # type: ignore[no-any-return]


def _floating(primitive: Primitive, meaning: str) -> Unary:
    return _unary(primitive.name, meaning, lambda x: primitive(x._floating()))


def _rounding(primitive: Primitive, meaning: str) -> Unary:
    return _unary(primitive.name, meaning, lambda x: primitive(x) if is_floating(x.dtype) else +x)


def _binary(name: str, meaning: str, compute: Callable[[Any, Any], Any]) -> Binary:
    def function(x1: TensorLike, x2: TensorLike, /) -> Tensor:
        if not (isinstance(x1, Tensor) or isinstance(x2, Tensor)):
            x1, x2 = promoted(x1, x2)
        return compute(as_operand(x1), as_operand(x2))  # type: ignore[no-any-return]

    return _named(function, name, meaning)  # type: ignore[no-any-return]


def _floating_pair(primitive: Primitive, meaning: str) -> Binary:
    return _binary(primitive.name, meaning, lambda x1, x2: primitive(*map(as_floating, promoted(x1, x2))))


def _logical(name: str, meaning: str, compute: Callable[[Any, Any], Any]) -> Binary:
    return _binary(name, meaning, lambda x1, x2: compute(as_tensor(x1).astype(bool_), as_tensor(x2).astype(bool_)))


add = _binary("add", "`x1 + x2`", operator.add)
subtract = _binary("subtract", "`x1 - x2`", operator.sub)
multiply = _binary("multiply", "`x1 * x2`", operator.mul)
divide = _binary("divide", "`x1 / x2`", operator.truediv)
floor_divide = _binary("floor_divide", "`x1 // x2`", operator.floordiv)
remainder = _binary("remainder", "`x1 % x2`", operator.mod)
pow = _binary("pow", "`x1 ** x2`", operator.pow)
maximum = _binary("maximum", "The larger operand, or NaN", lambda x1, x2: arithmetic.Maximum()(*promoted(x1, x2)))
minimum = _binary("minimum", "The smaller operand, or NaN", lambda x1, x2: arithmetic.Minimum()(*promoted(x1, x2)))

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
sign = _unary("sign", "-1, 0 or 1", arithmetic.Sign())
square = _unary("square", "`x * x`", lambda x: x * x)
reciprocal = _unary("reciprocal", "`1 / x`", lambda x: 1 / x)
real = _unary("real", "`x` itself, as no dtype is complex", operator.pos)
conj = _unary("conj", "`x` itself, as no dtype is complex", operator.pos)
imag = _unary("imag", "Zero, as no dtype is complex", zeros_like)

copysign = _floating_pair(floats.Copysign(), "The size of `x1` with the sign of `x2`")
nextafter = _floating_pair(floats.Nextafter(), "The float32 or float64 next to `x1` on the way to `x2`")
signbit = _unary("signbit", "Whether the sign of `x` is minus, as that of -0.0 is", lambda x: copysign(1, x) < 0)

floor = _rounding(arithmetic.Floor(), "The largest integer that is not above `x`")
ceil = _rounding(arithmetic.Ceil(), "The smallest integer that is not below `x`")
trunc = _unary("trunc", "`x` without its fraction", lambda x: arithmetic.Where()(x < 0, ceil(x), floor(x)))

isnan = _unary("isnan", "Whether `x` is NaN", lambda x: x != x)
isinf = _unary("isinf", "Whether `x` is infinite", lambda x: abs(as_floating(x)) == math.inf)
isfinite = _unary("isfinite", "Whether `x` is neither infinite nor NaN", lambda x: abs(as_floating(x)) < math.inf)

sqrt = _floating(transcendental.Sqrt(), "The square root")
cbrt = _floating(transcendental.Cbrt(), "The cube root")
hypot = _floating_pair(trigonometric.Hypot(), "`sqrt(x1**2 + x2**2)` without overflow")
exp = _floating(transcendental.Exp(), "The exponential")
expm1 = _floating(transcendental.Expm1(), "`exp(x) - 1`, accurate near zero")
log = _floating(transcendental.Log(), "The natural logarithm")
log1p = _floating(transcendental.Log1p(), "`log(1 + x)`, accurate near zero")
log2 = _floating(transcendental.Log2(), "The logarithm to base 2")
log10 = _floating(transcendental.Log10(), "The logarithm to base 10")

sin = _floating(transcendental.Sin(), "The sine")
cos = _floating(transcendental.Cos(), "The cosine")
asin = _floating(trigonometric.Asin(), "The inverse sine")
acos = _floating(trigonometric.Acos(), "The inverse cosine")
atan = _floating(trigonometric.Atan(), "The inverse tangent")
atan2 = _floating_pair(trigonometric.Atan2(), "The angle of the point `(x2, x1)`, between -pi and pi")
sinh = _floating(trigonometric.Sinh(), "The hyperbolic sine")
cosh = _floating(trigonometric.Cosh(), "The hyperbolic cosine")
tanh = _floating(transcendental.Tanh(), "The hyperbolic tangent")
asinh = _floating(trigonometric.Asinh(), "The inverse hyperbolic sine")
acosh = _floating(trigonometric.Acosh(), "The inverse hyperbolic cosine")
atanh = _floating(trigonometric.Atanh(), "The inverse hyperbolic tangent")

erf = _floating(transcendental.Erf(), "The error function")
erfinv = _floating(special.Erfinv(), "The inverse of the error function")
gamma = _floating(special.Gamma(), "The gamma function")
lgamma = _floating(special.Lgamma(), "The logarithm of the gamma function's absolute value")
digamma = _unary("digamma", "The derivative of `lgamma`", lambda x: special.Polygamma(0)(as_floating(x)))


def _composed(name: str, meaning: str, compute: Callable[[Tensor], Tensor]) -> Unary:
    """A function of several steps, which runs in float32 for half precision, so that it is rounded once."""
    return _unary(name, meaning, lambda x: x._like_floating(compute(x._wide())))


rsqrt = _composed("rsqrt", "`1 / sqrt(x)`", lambda x: 1 / sqrt(x))
degrees = _composed("degrees", "Radians as degrees", lambda x: x * (180 / math.pi))
radians = _composed("radians", "Degrees as radians", lambda x: x * (math.pi / 180))
tan = _composed("tan", "The tangent", lambda x: sin(x) / cos(x))


@replayed
def logaddexp(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))` without overflow, element by element."""
    x1, x2 = promoted(x1, x2)
    a, b = x1._wide(), x2._wide()
    where, zero = arithmetic.Where(), a._constant(0, a.dtype)
    larger, smaller = where(a < b, b, a), where(a < b, a, b)  # At a tie, abs and maximum would hide the curvature.
    endless = (a == b) & isinf(a)  # Equal infinities have no difference.
    gap = where(endless, zero, smaller) - where(endless, zero, larger)
    return x1._like_floating(where(endless, maximum(a, b), larger) + log1p(exp(gap)))


@replayed
def fmod(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The remainder with the sign of `x1`, as in C, element by element. That of `remainder` has the sign of `x2`."""
    x1, x2 = promoted(x1, x2)
    if is_floating(x1.dtype):
        return floats.Fmod()(x1, x2)
    rest = x1 % x2
    return rest - x2 * ((rest != 0) & ((x1 < 0) != (x2 < 0)))  # type: ignore[no-any-return]


@replayed
def round(x: TensorLike, /, *, ties: str = "even") -> Tensor:
    """The nearest integer, element by element. Halves go to the "even" one, "away" from zero, or "down"."""
    require_choice("round", "ties", ties, ("even", "away", "down"))
    x = as_tensor(x)
    nearest = x.round()
    if ties == "even" or not is_floating(x.dtype):
        return nearest
    chosen = floor(x) if ties == "down" else copysign(ceil(abs(x)), x)
    return arithmetic.Where()(abs(x - nearest) == 0.5, chosen, nearest)  # type: ignore[no-any-return]


@replayed
def clip(x: TensorLike, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """The elements held within the bounds that are given."""
    return as_tensor(x).clip(min, max)
