"""The normal distribution function, and the Gaussian error linear unit, whose gradient reads its input alone."""

import math
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Draw, Gradients, Sample, Saves
from corundum.primitives.elementwise.arithmetic import Elementwise
from corundum.primitives.elementwise.transcendental import Exp


def _distribution(x: Array) -> Any:
    return np.vectorize(math.erfc, otypes=[np.float64])(x.astype(np.float64) * -math.sqrt(0.5)) / 2


class NormalCdf(Elementwise):
    """The normal distribution function. Unlike `1 + erf`, it keeps its digits far below zero."""

    saves, samples = Saves.INPUTS, (Sample(Draw((5, 19), -6, 6)),)
    slowness = 32
    costly = True

    def reference(self, x: Array) -> Any:
        return _distribution(x)

    def formula(self, x: Element) -> Element:
        return x.call("normcdf")

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * (Exp()(x * x * -0.5) / math.sqrt(math.tau)),)


class Gelu(Elementwise):
    """`x` times the normal distribution function of `x`."""

    saves, samples = Saves.INPUTS, (Sample(Draw((5, 19), -6, 6)),)
    slowness = 32
    costly = True

    def reference(self, x: Array) -> Any:
        return x * _distribution(x)

    def formula(self, x: Element) -> Element:
        return x * x.call("normcdf")

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (GeluGradient()(grad, x),)


class GeluGradient(Elementwise):
    saves, costly = Saves.INPUTS, True
    slowness = 32
    samples = (Sample((5, 19), Draw((5, 19), -6, 6)),)

    def reference(self, grad: Array, x: Array) -> Any:
        density = np.exp(np.square(x, dtype=np.float64) / -2) / math.sqrt(math.tau)
        return grad * (_distribution(x) + x * density)

    def formula(self, grad: Element, x: Element) -> Element:
        return grad * (x.call("normcdf") + x * x.call("normpdf"))

    def gradient(self, grad: Operand, out: Operand, first: Operand, x: Operand) -> Gradients:
        def of_x() -> Operand:
            density = Exp()(x * x * -0.5) / math.sqrt(math.tau)
            return grad * first * (2 * density - density * x * x)

        return lambda: self(grad, x), of_x
