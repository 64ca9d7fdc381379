"""C's mathematical functions as vector code. Those that networks rarely use call the C library lane by lane."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from corundum.backends.dsl.value import Register, join
from corundum.ir.dtypes import float32, float64, int32, int64, uint32, uint64

# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.4286068203094173e-06
_LARGEST_REST = math.log(2) / 2
_GAUSSIAN_SHIFT = 24  # `_gaussian` is larger by this power of two, so that its tail can end in subnormal numbers.
_GAUSSIAN_END = math.sqrt(2 * (127 + _GAUSSIAN_SHIFT) * math.log(2))  # Where it runs out of float32's exponents.
_KNEE = 4.25  # With this, the normal tail beyond `d` needs the shortest polynomial in `1 / (d + _KNEE)`.
_TURNS_PER_RADIAN = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163AB  # Times 2**226.
_LARGEST_SQUARE = (2 * (math.sqrt(2) - 1) / (math.sqrt(2) + 1)) ** 2  # Of the logarithm's reduced argument.


class _FloatFormat:
    def __init__(self, x: Register) -> None:
        self.single = x.dtype == float32
        self.integer = int32 if self.single else int64
        self.unsigned = uint32 if self.single else uint64
        self.fraction_bits = 23 if self.single else 52
        self.bias = 127 if self.single else 1023

    def bits(self, number: float) -> int:
        return int(np.asarray(number, np.float32 if self.single else np.float64).view(self.integer))


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Lowest power first."""
    total = x.multiply_add(coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = total.multiply_add(x, coefficient)
    return total


def _reduced(x: Register) -> tuple[Register, Register]:
    """The integer `n` and the small rest for which `x = n log(2) + rest`."""
    fmt = _FloatFormat(x)
    shifter = 1.5 * 2.0**fmt.fraction_bits  # Adding it rounds to an integer, which the low bits then hold.
    shifted = x.multiply_add(1 / math.log(2), shifter)
    n = shifted - shifter
    rest = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))
    return shifted.bits_as(fmt.integer) - fmt.bits(shifter), rest


def _exp_tail(x: float) -> float:
    """`(exp(x) - 1 - x) / x**2`."""
    return math.fsum(x**power / math.factorial(power + 2) for power in range(16))


def _exp_slope(x: float) -> float:
    return 1 + x * _exp_tail(x)


def _exp_coefficients(rest: Register) -> list[float]:
    """Of `_exp_tail`, for the rest that `_reduced` gives."""
    if _FloatFormat(rest).single:
        return _fit(_exp_tail, -_LARGEST_REST, _LARGEST_REST, 4)
    return [1 / math.factorial(power) for power in range(2, 14)]


def _short_exp_coefficients() -> list[float]:
    """Of `exp` itself in float32, for the same rest, to within 3e-7."""
    return [1, *_fit(_exp_slope, -_LARGEST_REST, _LARGEST_REST, 4)]


def _small_exp(rest: Register) -> Register:
    return _polynomial(rest, [1, 1, *_exp_coefficients(rest)])


def _power_of_two(n: Register, like: Register) -> Any:
    fmt = _FloatFormat(like)
    return ((n + fmt.bias) << fmt.fraction_bits).bits_as(like.dtype)


def _exp(x: Register) -> Any:
    # At the lower limit the factors below are exact zeros. So a masked score does not underflow, which can be slow.
    limit = 2 * _FloatFormat(x).bias * math.log(2)
    n, rest = _reduced(x.minimum(limit).maximum(-limit))
    # Two factors, so that overflow and underflow happen in the product and not in the exponent's bits.
    return _small_exp(rest) * _power_of_two(n >> 1, x) * _power_of_two(n - (n >> 1), x)


def exp_nonpositive(x: Register) -> Register:
    """A cheaper `exp` for arguments that are not positive. It gives zero in place of a subnormal result."""
    fmt, (n, rest) = _FloatFormat(x), _reduced(x)
    series = _polynomial(rest, _short_exp_coefficients()) if fmt.single else _small_exp(rest)
    return (x < (1 - fmt.bias) * math.log(2)).select(0, series * _power_of_two(n, x))


def _sigmoid(x: Register) -> Register:
    """`1 / (1 + exp(-x))`. Both terms are scaled down, so that the second overflows only where the result is zero."""
    fmt = _FloatFormat(x)
    shift = 2 * fmt.fraction_bits
    n, rest = _reduced(x.minimum((fmt.bias - shift) * math.log(2)).maximum(-(fmt.bias + shift + 1) * math.log(2)))
    falling = [(-1) ** power * each for power, each in enumerate([1, 1, *_exp_coefficients(x)])]
    return 2.0**-shift / _polynomial(rest, falling).multiply_add(_power_of_two(-shift - n, x), 2.0**-shift)


def _moderate_expm1(x: Register) -> Register:
    n, rest = _reduced(x)
    scale, excess = _power_of_two(n, x), _polynomial(rest, _exp_coefficients(x)).multiply_add(rest * rest, rest)
    return excess.multiply_add(scale, scale - 1)


def _expm1(x: Register) -> Any:
    return (x > 40).select(_exp(x), _moderate_expm1(x.minimum(40).maximum(-40)).intrinsic("copysign", x))


def _tanh(x: Register) -> Any:
    grown = _moderate_expm1((abs(x) * 2).minimum(40))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _atanh_tail(square: float) -> float:
    """`(2 atanh(s / 2) - s) / s**3`, given the square of `s`."""
    return math.fsum(square**power / (4 ** (power + 1) * (2 * power + 3)) for power in range(16))


def split_logarithm(
    x: Register, excess: Register | None = None, *, special_cases: bool = True
) -> tuple[Register, Register]:
    """`n` and a small `s` such that `log(x) = 2 atanh(s / 2) - n log(2)`, for `join_logarithm`.

    `excess` is `x - 1`, if the caller knows that more precisely than `x` can tell. `x` must not be subnormal,
    and without `special_cases` it must be positive and finite.
    """
    fmt = _FloatFormat(x)
    root, shifter = fmt.bits(math.sqrt(0.5)), 2**fmt.fraction_bits
    moved = x.bits_as(fmt.integer) + (fmt.bits(1) - root)
    fraction = ((moved & (shifter - 1)) + root).bits_as(x.dtype)  # Between the roots of 1/2 and of 2.
    # The exponent becomes a float through the shifter's low bits, as few CPUs convert vectors of int64.
    exponent = (moved.bits_as(fmt.unsigned) >> fmt.fraction_bits) | fmt.bits(shifter)
    n = (shifter + fmt.bias) - exponent.bits_as(x.dtype)
    if special_cases:  # They go in here, where nothing has to wait for them.
        n = (x == 0).select(math.inf, (x == math.inf).select(-math.inf, (x >= 0).select(n, math.nan)))
    rest = fraction - 1 if excess is None else (fraction == x).select(excess, fraction - 1)
    return n, rest / fraction.multiply_add(0.5, 0.5)


def join_logarithm(n: Register, s: Register) -> Register:
    square = s * s
    series = _polynomial(square, _fit(_atanh_tail, 0, _LARGEST_SQUARE, 2 if _FloatFormat(s).single else 6))
    return series.multiply_add(s * square, n.multiply_add(-math.log(2), s))


def _log(x: Register) -> Register:
    subnormal, digits = x < float(np.finfo(x.dtype).smallest_normal), _FloatFormat(x).fraction_bits
    n, s = split_logarithm(subnormal.select(x * 2.0**digits, x))
    return join_logarithm(subnormal.select(n + digits, n), s)


def _log1p(x: Register) -> Any:
    return join_logarithm(*split_logarithm(x + 1, x))


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int, origin: float = 0) -> list[float]:
    """The coefficients, in powers of `x - origin`, of a polynomial through Chebyshev's points."""
    shifted = np.vectorize(lambda offset: function(origin + offset))
    series = np.polynomial.Chebyshev.interpolate(shifted, degree, [low - origin, high - origin])
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


def _erf_over_root(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _log_erfc(x: float) -> float:
    return math.log(math.erfc(x))


def _from_library(name: str, x: Register) -> Register:
    return join([Register(x.writer, x.dtype, 1, x.writer.invoke("double", name, [str(v)])) for v in x.split()])


def _erf(x: Register) -> Any:
    if x.dtype != float32:
        return _from_library("erf", x)
    near = x * _polynomial(x * x, _fit(_erf_over_root, 0, 1, 6))
    far = -_moderate_expm1(_polynomial(abs(x).minimum(4) - 1, _fit(_log_erfc, 1, 4, 8, origin=1)))
    return (abs(x) > 1).select(far.intrinsic("copysign", x), near)


def _gaussian(x: Register) -> Any:
    """`exp(-x * x / 2) * 2**_GAUSSIAN_SHIFT` in float32. The square is not rounded: the tail would magnify that."""
    distance, shifter = abs(x).minimum(_GAUSSIAN_END), 1.5 * 2.0**23 + 127 + _GAUSSIAN_SHIFT
    shifted = (distance * distance).multiply_add(-0.5 / math.log(2), shifter)  # The low bits are the exponent's.
    n = shifted - shifter
    rest = n.multiply_add(2 * _LN2_LOW, distance.multiply_add(distance, n * (2 * _LN2_HIGH)))
    series = _polynomial(rest, [each * (-0.5) ** power for power, each in enumerate(_short_exp_coefficients())])
    return series * (shifted.bits_as(int32) << 23).bits_as(float32)


def _tail_over_gaussian(inverse: float) -> float:
    """The normal distribution's mass beyond `d`, over `inverse * _gaussian(d)`, where `inverse = 1 / (d + _KNEE)`."""
    distance = 1 / inverse - _KNEE
    return math.erfc(distance * math.sqrt(0.5)) / 2 * math.exp(distance**2 / 2) / math.ldexp(inverse, _GAUSSIAN_SHIFT)


def _normcdf(x: Register) -> Any:
    if x.dtype != float32:
        return _from_library("erfc", x * -math.sqrt(0.5)) * 0.5
    inverse, least = 1 / (abs(x).minimum(_GAUSSIAN_END) + _KNEE), 1 / (_GAUSSIAN_END + _KNEE)
    series = _polynomial(inverse - least, _fit(_tail_over_gaussian, least, 1 / _KNEE, 7, origin=least))
    tail = series * (inverse * _gaussian(x))
    return (x > 0).select(1 - tail, tail)


def _normpdf(x: Register) -> Any:
    """Beside `normcdf` it costs one multiplication, as LLVM computes their common Gaussian once."""
    if x.dtype != float32:
        return _exp(x * x * -0.5) * (1 / math.sqrt(math.tau))
    return _gaussian(x) * (2**-_GAUSSIAN_SHIFT / math.sqrt(math.tau))


def _turns(x: Register) -> Register:
    """A float32 angle as a float64 fraction of a circle, within a half of zero.

    A piece of 29 bits times a float32 is exact in float64, so whole turns drop out without a trace, however many.
    """
    wide, parts = x.astype(float64), []
    for shift in range(224 - 29, 0, -29):
        product = wide * math.ldexp(_TURNS_PER_RADIAN >> shift & (2**29 - 1), shift - 226)
        parts.append(product - product.intrinsic("rint"))
    total = sum(parts[1:], parts[0])
    return total - total.intrinsic("rint")


def _sine_of_turns(turns: Register) -> Register:
    """In float32, within a quarter of a circle."""
    angle = (turns * math.tau).astype(float32)
    series = _polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 7)])
    return series.multiply_add(angle * angle * angle, angle).minimum(1).maximum(-1)


def _sin(x: Register) -> Register:
    if x.dtype != float32:
        return x.intrinsic("sin")
    turns = _turns(x)
    return (x == 0).select(x, _sine_of_turns(abs(turns).minimum(0.5 - abs(turns)).intrinsic("copysign", turns)))


def _cos(x: Register) -> Register:
    if x.dtype != float32:
        return x.intrinsic("cos")
    return _sine_of_turns(0.25 - abs(_turns(x)))


def _lrint(x: Register) -> Register:
    """The nearest integer, for a number within 2**22 of zero. The addition leaves it in the low bits."""
    fmt = _FloatFormat(x)
    shifter = 1.5 * 2.0**fmt.fraction_bits
    return (x + shifter).bits_as(fmt.integer) - fmt.bits(shifter)


def _fmod(x: Register, y: Register) -> Register:
    return x.like(f"frem {x}, {y.text}")


def _nextafter(x: Register, y: Register) -> Register:
    integer = _FloatFormat(x).integer
    bits = x.bits_as(integer)
    stepped = ((x < y) == (x > 0)).select(bits + 1, bits - 1)
    least = (y.bits_as(integer) & _FloatFormat(x).bits(-0.0)) | 1
    neighbour = (x == 0).select(least, stepped).bits_as(x.dtype)
    return ((x != x) | (y != y)).select(math.nan, (x == y).select(y, neighbour))


_OURS: dict[str, Callable[..., Register]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "log": _log,
    "log1p": _log1p,
    "erf": _erf,
    "normcdf": _normcdf,
    "normpdf": _normpdf,
    "sin": _sin,
    "cos": _cos,
    "lrint": _lrint,
    "fmod": _fmod,
    "nextafter": _nextafter,
}


def function(name: str, x: Register, *others: Register) -> Register:
    return _OURS[name](x, *others) if name in _OURS else x.intrinsic(name, *others)
