"""C's mathematical functions as vector code. Those that networks rarely use call the C library lane by lane."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from corundum.backends.cpu.dsl.value import Value, join
from corundum.ir.dtypes import float32, int32, int64

# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.4286068203094173e-06


class _Format:
    def __init__(self, x: Value) -> None:
        self.single = x.dtype == float32
        self.integer = int32 if self.single else int64
        self.fraction_bits = 23 if self.single else 52
        self.bias = 127 if self.single else 1023

    def bits(self, number: float) -> int:
        return int(np.asarray(number, np.float32 if self.single else np.float64).view(self.integer))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    total = x.multiply_add(coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = total.multiply_add(x, coefficient)
    return total


def _split_exponential(x: Value) -> tuple[Value, Value]:
    """`n` and `p` such that `exp(x) = 2**n * (1 + p)`, with `p` accurate however small it is."""
    form = _Format(x)
    shifter = 1.5 * 2.0**form.fraction_bits  # Adding it rounds to an integer, which the low bits then hold.
    shifted = x.multiply_add(1 / math.log(2), shifter)
    n = shifted - shifter
    rest = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(2, 8 if form.single else 14)])
    return shifted.bits_as(form.integer) - form.bits(shifter), series.multiply_add(rest * rest, rest)


def _power_of_two(n: Value, like: Value) -> Any:
    form = _Format(like)
    return ((n + form.bias) << form.fraction_bits).bits_as(like.dtype)


def _exp(x: Value) -> Any:
    limit = (_Format(x).bias + 30) * math.log(2)
    n, p = _split_exponential(x.minimum(limit).maximum(-limit))
    # Two factors, so that overflow and underflow happen in the product and not in the exponent's bits.
    return (p + 1) * _power_of_two(n >> 1, x) * _power_of_two(n - (n >> 1), x)


def _moderate_expm1(x: Value) -> Value:
    n, p = _split_exponential(x)
    scale = _power_of_two(n, x)
    return p.multiply_add(scale, scale - 1)


def _expm1(x: Value) -> Any:
    return (x > 40).select(_exp(x), _moderate_expm1(x.minimum(40).maximum(-40)).intrinsic("copysign", x))


def _tanh(x: Value) -> Any:
    grown = _moderate_expm1((abs(x) * 2).minimum(40))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _log(x: Value) -> Any:
    form = _Format(x)
    bits = x.bits_as(form.integer)
    exponent = (bits - form.bits(math.sqrt(0.5))) >> form.fraction_bits
    fraction = (bits - (exponent << form.fraction_bits)).bits_as(x.dtype)  # Between the roots of 1/2 and of 2.
    s = (fraction - 1) / (fraction + 1)  # The logarithm of the fraction is 2 atanh(s).
    series = _polynomial(s * s, [2 / power for power in range(3, 11 if form.single else 23, 2)])
    n = exponent.astype(int32).astype(x.dtype)
    finite = n.multiply_add(_LN2_HIGH, n.multiply_add(_LN2_LOW, series.multiply_add(s * s * s, s + s)))
    special = (x == 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(finite, special)


def _log1p(x: Value) -> Any:
    rounded = x + 1  # The quotient below undoes the error of this rounding.
    return ((rounded == 1) | (x == math.inf)).select(x, _log(rounded) * (x / (rounded - 1)))


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The coefficients, in powers of `x - low`, of a polynomial through Chebyshev's points."""
    shifted = np.vectorize(lambda offset: function(low + offset))
    series = np.polynomial.Chebyshev.interpolate(shifted, degree, [0, high - low])
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


def _erf_over_root(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _log_erfc(x: float) -> float:
    return math.log(math.erfc(x))


def _erf(x: Value) -> Any:
    if x.dtype != float32:
        return join([Value(x.writer, x.dtype, 1, x.writer.invoke("double", "erf", [str(v)])) for v in x.split()])
    near = x * _polynomial(x * x, _fit(_erf_over_root, 0, 1, 6))
    far = -_moderate_expm1(_polynomial(abs(x).minimum(4) - 1, _fit(_log_erfc, 1, 4, 8)))
    return (abs(x) > 1).select(far.intrinsic("copysign", x), near)


def _fmod(x: Value, y: Value) -> Value:
    return x.like(f"frem {x}, {y.text}")


_OURS: dict[str, Callable[..., Value]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "log": _log,
    "log1p": _log1p,
    "erf": _erf,
    "fmod": _fmod,
}


def function(name: str, x: Value, *others: Value) -> Value:
    return _OURS[name](x, *others) if name in _OURS else x.intrinsic(name, *others)
