"""The gamma function's family, and the inverse of the error function. All work in float64, where they cancel."""

import math
from functools import cache, reduce
from operator import add, mul
from statistics import NormalDist

import numpy as np

from corundum.ir.dtypes import float64
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Draw, Gradients, Precision, Sample, Saves
from corundum.primitives.elementwise.arithmetic import POSITIVE
from corundum.primitives.elementwise.formulas import FormulaOnly, polynomial, sine_of_half_turns
from corundum.primitives.elementwise.transcendental import Exp

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_ASYMPTOTIC = 10  # From here on, series with those numbers hold every digit.
_BETWEEN_POLES = Draw((5, 19), -2.9, -2.1)


def _is_whole(x: Element) -> Element:
    return x == x.call("floor")


def positive_log_gamma(x: Element) -> Element:
    """Stirling's series, in float64. A small `x` is first raised through `gamma(x + 1) = x gamma(x)`."""
    small = x < _ASYMPTOTIC
    z, rising = small.select(x + _ASYMPTOTIC, x), reduce(mul, [x + n for n in range(1, _ASYMPTOTIC)], x)
    series = polynomial(1 / (z * z), [number / (n * (n - 1)) for n, number in _BERNOULLI.items()]) / z
    stirling = (z - 0.5) * (z.call("log") - 1) + (series + (math.log(math.tau) - 1) / 2)
    return ((x == 1) | (x == 2)).select(0, stirling - small.select(rising, 1).call("log"))


def _log_gamma(x: Element) -> Element:
    mirrored = positive_log_gamma((x < 0).select(1 - x, x))
    sine = abs(sine_of_half_turns(x - x.call("rint")))
    return (abs(x) == math.inf).select(math.inf, (x < 0).select((math.pi / sine).call("log") - mirrored, mirrored))


class Lgamma(FormulaOnly):
    """The logarithm of the gamma function's absolute value."""

    saves, precision, samples = Saves.INPUTS, Precision.WIDE, (Sample(POSITIVE), Sample(_BETWEEN_POLES))

    def formula(self, x: Element) -> Element:
        return _log_gamma(x.astype(float64)).astype(x.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Polygamma(0)(x),)


class Gamma(FormulaOnly):
    precision, samples = Precision.WIDE, Lgamma.samples

    def formula(self, x: Element) -> Element:
        wide = x.astype(float64)
        size = _log_gamma(wide).call("exp")
        between = ((wide < 0) & ~_is_whole(wide.call("floor") * 0.5)).select(-size, size)
        factorial = (wide < 0).select(math.nan, size.call("rint").call("copysign", wide))
        return _is_whole(wide).select(factorial, between).astype(x.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * out * Polygamma(0)(x),)


class Polygamma(FormulaOnly):
    """The digamma function's derivative of this order."""

    order: int
    saves, precision = Saves.INPUTS, Precision.WIDE
    samples = tuple(Sample(operand, order=order) for order in (0, 1) for operand in (POSITIVE, _BETWEEN_POLES))

    def _positive(self, x: Element) -> Element:
        order, factorial, z = self.order, math.factorial, x + _ASYMPTOTIC

        def inverse_power(base: Element, exponent: int) -> Element:
            return reduce(mul, [1 / base] * exponent)

        first = inverse_power(z, order) * factorial(order - 1) if order else -z.call("log")
        weights = [number * factorial(n + order - 1) / factorial(n) for n, number in _BERNOULLI.items()]
        series = (polynomial(inverse_power(z, 2), weights) / z + factorial(order) / 2) * inverse_power(z, order + 1)
        skipped = reduce(add, [inverse_power(x + n, order + 1) for n in reversed(range(1, _ASYMPTOTIC))])
        total: Element = first + series + (skipped + inverse_power(x, order + 1)) * factorial(order)
        return total if order % 2 else -total

    def _reflection(self, x: Element) -> Element:
        """The derivative of `pi cot(pi x)`, which is a polynomial in the cotangent."""
        rest = x - x.call("rint")
        cotangent = sine_of_half_turns(0.5 - abs(rest)) / sine_of_half_turns(rest)
        derivative = np.polynomial.Polynomial([0, math.pi])
        for _ in range(self.order):
            derivative = derivative.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
        value = polynomial(cotangent, derivative.coef.astype(float).tolist())
        return value if self.order % 2 else (rest == 0).select(math.nan, value)  # The pole's sides differ in sign.

    def formula(self, x: Element) -> Element:
        wide = x.astype(float64)
        mirrored = self._positive((wide < 0).select(1 - wide, wide))
        negative = (-mirrored if self.order % 2 else mirrored) - self._reflection(wide)
        return (wide < 0).select(negative, mirrored).astype(x.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Polygamma(self.order + 1)(x),)


_OFFSET = 4  # Added to the depth, this makes the series below the shortest.


@cache
def _erfinv_series(deepest: float, degree: int) -> np.polynomial.Chebyshev:
    """`erfinv(x) / x` as a function of `sqrt(depth + _OFFSET)`, where `depth = -log(1 - x * x)`."""

    def ratio(root: float) -> float:
        depth = root * root - _OFFSET
        x = math.sqrt(-math.expm1(-depth))
        return -NormalDist().inv_cdf(math.exp(-depth) / (1 + x) / 2) * math.sqrt(0.5) / x

    domain = math.sqrt(_OFFSET), math.sqrt(deepest + _OFFSET)
    return np.polynomial.Chebyshev.interpolate(np.vectorize(ratio), degree, domain)


class Erfinv(FormulaOnly):
    saves, samples = Saves.OUTPUTS, (Sample(Draw((5, 19), -0.95, 0.95)),)

    def formula(self, x: Element) -> Element:
        series = _erfinv_series(36.1, 56) if x.dtype == float64 else _erfinv_series(16, 20)
        wide, (offset, scale) = x.astype(float64), map(float, series.mapparms())
        position = (_OFFSET - ((1 - wide) * (1 + wide)).call("log")).call("sqrt") * scale + offset
        first, *others, before_last, last = series.coef.tolist()
        later, current = last, position * (2 * last) + before_last
        for coefficient in reversed(others):  # Clenshaw's recurrence.
            later, current = current, (position + position) * current - later + coefficient
        ratio = position * current - later + first
        return ((abs(wide) == 1).select(math.inf, ratio) * wide).astype(x.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Exp()(out * out) * (math.sqrt(math.pi) / 2),)
