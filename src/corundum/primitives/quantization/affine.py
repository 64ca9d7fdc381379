"""Products of any 8-bit operands with zero points, composed of those of uint8 activations and int8 weights."""

from typing import TypeVar

import numpy as np

from corundum.ir.dtypes import Array, extremes, int8, int32, uint8
from corundum.ir.operand import Operand
from corundum.primitives.nn.window import Window
from corundum.primitives.quantization.products import QuantizedConvolution, QuantizedMatMul
from corundum.primitives.shape.views import BroadcastTo

T = TypeVar("T", bound=Operand)
SHIFT = 128
"""From int8 to uint8. Values and their zero point move together, so they stand for the same numbers."""


def unsigned(x: T) -> T:
    return x.astype(uint8) ^ SHIFT if x.dtype == int8 else x


def signed(x: T) -> T:
    return (x ^ SHIFT).astype(int8) if x.dtype == uint8 else x


def is_symmetric(zero: Array | None) -> bool:
    """Whether these zero points are known, and are all zero once they are `signed`."""
    return zero is not None and bool(np.all(zero == extremes(zero.dtype)[0] + SHIFT))


def integer_matmul(x: T, zero: T, weight: T, weight_zero: T | None) -> T:
    """`(x - zero) @ (weight - weight_zero).T`, with a zero point in all or for each row. None is a symmetric one."""
    x, zero = unsigned(x), unsigned(zero)
    sums = QuantizedMatMul()(x, BroadcastTo((*x.shape[:-1], 1))(zero) if zero.ndim else zero, signed(weight))
    if weight_zero is None:
        return sums
    totals = (x.astype(int32) - zero.astype(int32)).sum(-1, keepdims=True).astype(int32)
    return sums - totals * signed(weight_zero).astype(int32).reshape((-1,))


def integer_convolution(window: Window, groups: int, x: T, zero: T, weight: T, weight_zero: T | None) -> T:
    """Likewise, with one zero point for the images, and one in all or for each filter."""
    convolution, x, zero = QuantizedConvolution(window, groups), unsigned(x), unsigned(zero)
    sums = convolution(x, zero, signed(weight))
    if weight_zero is None:
        return sums
    totals = convolution(x, zero, BroadcastTo((groups, *weight.shape[1:]))(x._constant(1, int8)))
    batch, filters, *image = sums.shape
    if 1 < groups < filters:
        each_group = totals.reshape((batch, groups, 1, *image))
        totals = BroadcastTo((batch, groups, filters // groups, *image))(each_group).reshape(sums.shape)
    return sums - totals * signed(weight_zero).astype(int32).reshape((-1, *(1,) * len(image)))
