"""What longer formulas share: polynomials, and a way to run a formula in NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array
from corundum.ir.operand import Element
from corundum.primitives.elementwise.arithmetic import Elementwise


def polynomial(x: Element, coefficients: Sequence[float]) -> Element:
    """Lowest power first. There are at least two."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def sine_of_half_turns(x: Element) -> Element:
    """`sin(pi x)` for a float64 within a half of zero."""
    return x * polynomial(x * x, [(-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(11)])


class _Elements(np.ndarray[Any, Any]):
    """An array that implements `Element`."""

    def select(self, when_true: Any, when_false: Any) -> Any:
        return np.where(self, when_true, when_false).view(_Elements)

    def call(self, function: str, *others: Any) -> Any:
        return getattr(np, function)(self, *others)


def as_elements(array: Array) -> Any:
    """`array` as the operand of a formula. It needs an axis, or arithmetic would turn it into a scalar of NumPy's."""
    return array.view(_Elements)


class FormulaOnly(Elementwise):
    """A function that NumPy lacks, so its formula is its reference too. Its tests need another to compare with."""

    costly = True
    slowness = 8

    def reference(self, *operands: Array) -> Array:
        result = self.formula(*(as_elements(np.asarray(operand)[None]) for operand in operands))
        return np.asarray(result)[0, ...]
