"""Roots, powers, exponentials and their kin."""

import math
from typing import Any, ClassVar

import numpy as np

from corundum.ir.dtypes import Array, float64
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Draw, Gradients, Precision, Sample, Saves
from corundum.primitives.elementwise.arithmetic import POSITIVE, Elementwise, where


def _in_float64(primitive: Elementwise, x: Array) -> Any:
    """For results that should be whole: NumPy's float32 code for AVX-512 misses them by a unit in the last place."""
    return type(primitive).function(x, dtype=float64)


class LibmFunction(Elementwise):
    """A function that C's mathematics library has under the same name."""

    saves, costly = Saves.INPUTS, True

    def formula(self, x: Element) -> Element:
        return x.call(self.name)


class Sqrt(LibmFunction):
    function, saves, samples = np.sqrt, Saves.OUTPUTS, (Sample(POSITIVE),)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / (out + out),)


class Cbrt(Elementwise):
    function, saves, costly = np.cbrt, Saves.OUTPUTS, True
    samples = (Sample(POSITIVE), Sample(Draw((5, 19), -9, -1)))

    def reference(self, x: Array) -> Any:
        """With Newton's step, since glibc's root of 27 is not 3."""
        guess = _in_float64(self, x)
        return np.where((x == 0) | np.isinf(x), x, guess - (guess - x / (guess * guess)) / 3)

    def formula(self, x: Element) -> Element:
        guess = (abs(x).call("log") / 3).call("exp")
        root = guess - (guess - abs(x) / (guess * guess)) / 3  # Newton's step wins back what the logarithm lost.
        return ((x == 0) | (abs(x) == math.inf)).select(x, root.call("copysign", x))

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / (out * out * 3),)


class Exp(LibmFunction):
    function, saves = np.exp, Saves.OUTPUTS
    precision = Precision.WIDE

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * out,)


class Expm1(LibmFunction):
    function = np.expm1
    precision = Precision.WIDE

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Exp()(x),)


class Log(LibmFunction):
    function, samples = np.log, Sqrt.samples
    precision = Precision.WIDE

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / x,)


class _LogToBase(LibmFunction):
    """Exact at the powers of its base, which a quotient of logarithms is only with digits to spare."""

    base: ClassVar[int]
    precision, samples = Precision.WIDE, Sqrt.samples
    reference = _in_float64

    def formula(self, x: Element) -> Element:
        if x.dtype == float64:
            return x.call(self.name)
        return (x.astype(float64).call("log") * (1 / math.log(self.base))).astype(x.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / (x * math.log(self.base)),)


class Log2(_LogToBase):
    function, base = np.log2, 2


class Log10(_LogToBase):
    function, base = np.log10, 10


class Log1p(LibmFunction):
    function, samples = np.log1p, (Sample(Draw((5, 19), -0.75, 4)),)
    precision = Precision.WIDE

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad / (x + 1),)


class Tanh(LibmFunction):
    function, saves = np.tanh, Saves.OUTPUTS

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * (1 - out * out),)


class Erf(LibmFunction):
    slowness = 32

    def reference(self, x: Array) -> Array:
        return np.vectorize(math.erf, otypes=[np.float64])(x)  # type: ignore[no-any-return]

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Exp()(-(x * x)) * (2 / math.sqrt(math.pi)),)


class Sin(LibmFunction):
    function = np.sin

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Cos()(x),)


class Cos(LibmFunction):
    function = np.cos

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (-grad * Sin()(x),)


class Sigmoid(Elementwise):
    saves, costly = Saves.OUTPUTS, True

    def reference(self, x: Array) -> Array:
        small = np.exp(-np.abs(x))
        return np.where(x < 0, small, 1) / (1 + small)  # type: ignore[no-any-return]

    def formula(self, x: Element) -> Element:
        return x.call("sigmoid")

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

    def taped_gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        # The limits are taken on the way in, as a NaN that `where` leaves out still spoils its gradient.
        return (
            lambda: grad * y * self(where((x == 0) & (y == 0), 1, x), y - 1),
            lambda: grad * out * Log()(where((x == 0) & (y >= 0), 1, x)),
        )
