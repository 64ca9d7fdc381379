"""Inverse trigonometric and hyperbolic functions, as formulas without branches, so that they vectorise."""

import math

import numpy as np

from corundum.ir.dtypes import float64
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Draw, Gradients, Precision, Sample, Saves
from corundum.primitives.elementwise.arithmetic import Elementwise, where
from corundum.primitives.elementwise.formulas import polynomial
from corundum.primitives.elementwise.transcendental import Sqrt

_WITHIN_ONE = (Sample(Draw((5, 19), -0.95, 0.95)),)
_HUGE = 2.0**28  # Beside its square, one is lost in either float.
_STEEP = 40  # Beyond this, `exp(-x)` is lost beside `exp(x)`.


class _Trigonometric(Elementwise):
    saves, costly = Saves.INPUTS, True


def _arctangent(rise: Element, run: Element) -> Element:
    """The angle of a slope whose sides are not negative."""
    steep = rise > run
    ratio = steep.select(run, rise) / steep.select(rise, run)
    ratio = (rise == run).select((rise != 0).astype(rise.dtype), ratio)  # Two zeros, or two infinities.
    # Turning by an eighth of a circle leaves an angle whose series is short.
    turned = ratio > math.tan(math.pi / 8)
    rest = turned.select((ratio - 1) / (ratio + 1), ratio)
    terms = 21 if rest.dtype == float64 else 9
    angle = rest * polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in range(terms)])
    angle = turned.select(angle + math.pi / 4, angle)
    return steep.select(math.pi / 2 - angle, angle)


def _angle(y: Element, x: Element) -> Element:
    angle = _arctangent(abs(y), abs(x))
    leftward = (x == x).astype(x.dtype).call("copysign", x) < 0  # Minus zero is too.
    return leftward.select(math.pi - angle, angle).call("copysign", y)


def _other_side(x: Element) -> Element:
    return ((1 - x) * (1 + x)).call("sqrt")


class Atan2(_Trigonometric):
    function, samples = np.arctan2, (Sample((5, 19), (5, 19)), Sample((3, 1), (19,)))

    def formula(self, y: Element, x: Element) -> Element:
        return _angle(y, x)

    def gradient(self, grad: Operand, out: Operand, y: Operand, x: Operand) -> Gradients:
        radius = _divisor(Hypot()(y, x))
        return lambda: grad * (x / radius / radius), lambda: -grad * (y / radius / radius)


class Atan(_Trigonometric):
    function = np.arctan

    def formula(self, x: Element) -> Element:
        return _arctangent(abs(x), (x == x).astype(x.dtype)).call("copysign", x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / (x * x + 1),)


class Asin(_Trigonometric):
    function, samples = np.arcsin, _WITHIN_ONE

    def formula(self, x: Element) -> Element:
        return _arctangent(abs(x), _other_side(x)).call("copysign", x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / Sqrt()((1 - x) * (1 + x)),)


class Acos(_Trigonometric):
    function, samples = np.arccos, _WITHIN_ONE

    def formula(self, x: Element) -> Element:
        return _angle(_other_side(x), x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (-grad / Sqrt()((1 - x) * (1 + x)),)


class Hypot(_Trigonometric):
    """At the origin the gradient is zero."""

    function, saves, samples = np.hypot, Saves.BOTH, Atan2.samples

    def formula(self, x: Element, y: Element) -> Element:
        a, b = abs(x).astype(float64), abs(y).astype(float64)
        if x.dtype == float64:  # A power of two keeps the squares in range, and costs no digit.
            size = a + b
            scale = (size > 2.0**500).select(2.0**-600, (size < 2.0**-500).select(2.0**600, size * 0 + 1))
            length = ((a * scale) * (a * scale) + (b * scale) * (b * scale)).call("sqrt") / scale
        else:
            length = (a * a + b * b).call("sqrt")
        return ((a == math.inf) | (b == math.inf)).select(math.inf, length).astype(x.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        return lambda: grad * (x / _divisor(out)), lambda: grad * (y / _divisor(out))


def _divisor(radius: Operand) -> Operand:
    return where(radius == 0, 1, radius)


class Sinh(_Trigonometric):
    function, precision = np.sinh, Precision.WIDE

    def formula(self, x: Element) -> Element:
        steep = abs(x) > _STEEP  # There the exponential comes in two factors, as it overflows before its half does.
        grown = steep.select(abs(x) * 0.5, abs(x)).call("expm1")
        whole = grown + 1
        return steep.select(whole * 0.5 * whole, (grown + grown / whole) * 0.5).call("copysign", x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Cosh()(x),)


class Cosh(_Trigonometric):
    function, precision = np.cosh, Precision.WIDE

    def formula(self, x: Element) -> Element:
        steep = abs(x) > _STEEP
        whole = steep.select(abs(x) * 0.5, abs(x)).call("exp")
        return steep.select(whole * 0.5 * whole, (whole + 1 / whole) * 0.5)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Sinh()(x),)


def _area(x: Element, excess: Element) -> Element:
    """`log1p(excess)`. For a huge `x` that is `log(2 x)`, though the excess may have overflowed."""
    logarithm = (x > _HUGE).select(x - 1, excess).call("log1p")
    return (x > _HUGE).select(logarithm + math.log(2), logarithm)


class Asinh(_Trigonometric):
    function = np.arcsinh

    def formula(self, x: Element) -> Element:
        return _area(abs(x), abs(x) + x * x / ((x * x + 1).call("sqrt") + 1)).call("copysign", x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / Hypot()(x, x._constant(1, x.dtype)),)


class Acosh(_Trigonometric):
    function, samples = np.arccosh, (Sample(Draw((5, 19), 1.1, 6)),)

    def formula(self, x: Element) -> Element:
        return (x < 1).select(math.nan, _area(x, x - 1 + ((x - 1) * (x + 1)).call("sqrt")))

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / (Sqrt()(x - 1) * Sqrt()(x + 1)),)


class Atanh(_Trigonometric):
    function, samples = np.arctanh, _WITHIN_ONE

    def formula(self, x: Element) -> Element:
        return ((abs(x) * 2 / (1 - abs(x))).call("log1p") * 0.5).call("copysign", x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / ((1 - x) * (1 + x)),)
