"""Roots, powers, exponentials and their kin."""

import math

import numpy as np

from corundum.ir.dtypes import Array
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Draw, Gradients, Keeps, Precision, Sample
from corundum.primitives.elementwise import POSITIVE, Elementwise, where


class Library(Elementwise):
    """A function that C's mathematics library has under the same name."""

    keeps, costly = Keeps.INPUTS, True

    def formula(self, x: Element) -> Element:
        return x.call(self.name)


class Sqrt(Library):
    function, keeps, samples = np.sqrt, Keeps.OUTPUTS, (Sample(POSITIVE),)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / (out + out),)


class Exp(Library):
    function, keeps = np.exp, Keeps.OUTPUTS
    precision = Precision.WIDE

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * out,)


class Expm1(Library):
    function = np.expm1
    precision = Precision.WIDE

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Exp()(x),)


class Log(Library):
    function, samples = np.log, Sqrt.samples
    precision = Precision.WIDE

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / x,)


class Log1p(Library):
    function, samples = np.log1p, (Sample(Draw((5, 19), -0.75, 4)),)
    precision = Precision.WIDE

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / (x + 1),)


class Tanh(Library):
    function, keeps = np.tanh, Keeps.OUTPUTS

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * (1 - out * out),)


class Erf(Library):
    def reference(self, x: Array) -> Array:
        return np.vectorize(math.erf, otypes=[np.float64])(x)  # type: ignore[no-any-return]

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Exp()(-(x * x)) * (2 / math.sqrt(math.pi)),)


class Sin(Library):
    function = np.sin

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Cos()(x),)


class Cos(Library):
    function = np.cos

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (-grad * Sin()(x),)


class Sigmoid(Elementwise):
    keeps, costly = Keeps.OUTPUTS, True

    def reference(self, x: Array) -> Array:
        small = np.exp(-np.abs(x))
        return np.where(x < 0, small, 1) / (1 + small)  # type: ignore[no-any-return]

    def formula(self, x: Element) -> Element:
        return 1 / (1 + (-x).call("exp"))

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * out * (1 - out),)


class Power(Elementwise):
    function, costly = np.power, True
    precision = Precision.WIDE
    samples = (Sample(POSITIVE, (5, 19)), Sample(POSITIVE, ()))

    def formula(self, x: Element, y: Element) -> Element:
        return x.call("pow", y)

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        # Both limits at x = 0 are zero, where the plain formulas multiply zero by infinity.
        return (
            lambda: grad * where(y == 0, 0, y * self(x, y - 1)),
            lambda: grad * where((x == 0) & (y >= 0), 0, out * Log()(x)),
        )
