"""Comparisons, logic and shifts, element by element."""

from typing import ClassVar

import numpy as np

from corundum.ir.dtypes import ALL, INTEGER, DType, bool_
from corundum.ir.operand import Element
from corundum.ir.primitive import Draw, Sample
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Binary, Elementwise


class Comparison(Binary):
    dtypes = ALL

    def infer(self, *operands: Spec) -> Spec:
        return super().infer(*operands).with_dtype(bool_)


class Equal(Comparison):
    function = np.equal

    def formula(self, x: Element, y: Element) -> Element:
        return x == y


class NotEqual(Comparison):
    function = np.not_equal

    def formula(self, x: Element, y: Element) -> Element:
        return x != y


class Less(Comparison):
    function = np.less

    def formula(self, x: Element, y: Element) -> Element:
        return x < y


class LessEqual(Comparison):
    function = np.less_equal

    def formula(self, x: Element, y: Element) -> Element:
        return x <= y


class Bitwise(Binary):
    dtypes: ClassVar[tuple[DType, ...]] = (bool_, *INTEGER)


class And(Bitwise):
    function = np.bitwise_and

    def formula(self, x: Element, y: Element) -> Element:
        return x & y


class Or(Bitwise):
    function = np.bitwise_or

    def formula(self, x: Element, y: Element) -> Element:
        return x | y


class Xor(Bitwise):
    function = np.bitwise_xor

    def formula(self, x: Element, y: Element) -> Element:
        return x ^ y


class Invert(Elementwise):
    function, dtypes = np.invert, Bitwise.dtypes

    def formula(self, x: Element) -> Element:
        return ~x


class ShiftLeft(Binary):
    """A count outside the dtype's width shifts every bit out."""

    function, dtypes = np.left_shift, INTEGER
    samples = (Sample(Draw((5, 19), -100, 100), Draw((5, 19), -2, 70)),)

    def formula(self, x: Element, count: Element) -> Element:
        return ((count >= 0) & (count < 8 * x.dtype.itemsize)).select(x << count, 0)


class ShiftRight(Binary):
    function, dtypes, samples = np.right_shift, INTEGER, ShiftLeft.samples

    def formula(self, x: Element, count: Element) -> Element:
        return ((count >= 0) & (count < 8 * x.dtype.itemsize)).select(x >> count, -(x < 0).astype(x.dtype))
