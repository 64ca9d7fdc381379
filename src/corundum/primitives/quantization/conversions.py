"""Quantising and dequantising: an integer `q` stands for `(q - zero) * scale`."""

from collections.abc import Sequence
from math import prod
from operator import mod
from typing import Any

import numpy as np

from corundum.ir.dtypes import FLOATING, Array, extremes, float32, int8, uint8
from corundum.ir.errors import DTypeError
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Elementwise, Maximum, Minimum, Round, broadcast_shapes
from corundum.primitives.reductions import Min
from corundum.primitives.shape.indexing import Concat

LEAST_SCALE = float(np.finfo(float32).smallest_normal)
"""Its inverse is finite."""


def require_dtypes(primitive: Primitive, *operands: tuple[Spec, Sequence[Any]]) -> None:
    for operand, allowed in operands:
        if operand.dtype not in allowed:
            raise DTypeError(f"{primitive.name} takes {' or '.join(map(str, allowed))} in the place of {operand}.")


class Quantize(Elementwise):
    """`round(steps) + zero` in the dtype of `zero`. It saturates, and NaN gives the lowest integer."""

    samples = tuple(
        Sample(Draw((5, 3, 19), -300, 300), Draw(shape, 0, 127, dtype))
        for shape, dtype in (((), uint8), ((3, 1), int8))
    )

    def infer(self, *operands: Spec) -> Spec:
        steps, zero = operands
        require_dtypes(self, (steps, self.dtypes), (zero, (uint8, int8)))
        return zero.with_shape(broadcast_shapes(self, *operands))

    def reference(self, steps: Array, zero: Array) -> Any:
        lowest, highest = extremes(zero.dtype)
        return np.minimum(np.fmax(np.rint(steps) + zero, lowest), highest)

    def formula(self, steps: Element, zero: Element) -> Element:
        low, high = (bound - zero.astype(steps.dtype) for bound in extremes(zero.dtype))
        steps = (steps > low).select(steps, low)
        return (steps < high).select(steps, high).call("lrint").astype(zero.dtype) + zero


class Dequantize(Elementwise):
    """`(values - zero) * scale`."""

    samples = tuple(
        Sample(Draw((5, 3, 19), -128, 128, dtype), shape, Draw(shape, 0, 127, dtype))
        for shape, dtype in (((), uint8), ((3, 1), int8))
    )

    def infer(self, *operands: Spec) -> Spec:
        values, scale, zero = operands
        require_dtypes(self, (values, (uint8, int8)), (scale, self.dtypes), (zero, (values.dtype,)))
        return scale.with_shape(broadcast_shapes(self, *operands))

    def reference(self, values: Array, scale: Array, zero: Array) -> Any:
        return (values.astype(scale.dtype) - zero) * scale

    def formula(self, values: Element, scale: Element, zero: Element) -> Element:
        return (values.astype(scale.dtype) - zero.astype(scale.dtype)) * scale

    def gradient(self, grad: Operand, out: Operand, values: Operand, scale: Operand, zero: Operand) -> Gradients:
        return None, self(values, grad, zero), None


class QuantizeRows(Primitive):
    """Each row as uint8, with a scale and a zero point that span it and zero. The scale is NaN unless it is finite.

    A second operand is a factor for each column, by which the rows are multiplied first.
    """

    kind, slowness = Kind.OPAQUE, 8
    samples = (Sample((5, 19)), Sample(Draw((2, 3, 70), 1, 3), (70,)), Sample((2, 1)))

    def infer(self, x: Spec, *factors: Spec) -> tuple[Spec, Spec, Spec]:
        require_dtypes(self, (x, self.dtypes), *((each, self.dtypes) for each in factors))
        self.require(x.ndim > 0 and all(each.shape == x.shape[-1:] for each in factors), "it needs rows", x, *factors)
        column = x.with_shape((*x.shape[:-1], 1))
        return x.with_dtype(uint8), column.with_dtype(float32), column.with_dtype(uint8)

    def reference(self, x: Array, factors: Any = 1) -> tuple[Array, Array, Array]:
        x = x.astype(float32) * float32.type(factors)
        low, high = x.min(-1, keepdims=True, initial=0), x.max(-1, keepdims=True, initial=0)
        scale = np.maximum(high / 255 - low / 255, LEAST_SCALE) + (x * 0).sum(-1, keepdims=True)
        zero = Quantize().reference(-low * (1 / scale), np.zeros((), uint8)).astype(uint8)
        return Quantize().reference(x * (1 / scale), zero), scale, zero

    def decompose(self, x: Operand, *factors: Operand) -> tuple[Operand, Operand, Operand]:
        x = x.astype(float32) * factors[0].astype(float32) if factors else x.astype(float32)
        nothing, least = (x._constant(number, float32) for number in (0, LEAST_SCALE))
        low, high = Minimum()(Min((x.ndim - 1,))(x), nothing), Maximum()(x.max(-1, keepdims=True), nothing)
        scale = Maximum()(high / 255 - low / 255, least) + (high - low) * 0
        inverse = 1 / scale  # With one use, ONNX Runtime would divide instead, and round some ties the other way.
        zero = Round()(-low * inverse).astype(uint8)
        return Quantize()(x * inverse, zero), scale, zero


def dequantized(values: Any, scales: Any) -> Any:
    """The arithmetic of `DequantizeWeight` in the dtype of `scales`, for arrays or operands."""
    rows, width = values.shape
    if values.dtype == uint8:
        column, width = values.reshape((rows, width, 1)), 2 * width
        halves = [(half ^ 8).astype(int8) - 8 for half in (column & 15, column >> 4)]
        values = np.concatenate(halves, 2) if isinstance(values, np.ndarray) else Concat(2)(*halves)
    groups = values.reshape((*scales.shape, width // scales.shape[1])).astype(scales.dtype)
    return (groups * scales.reshape((*scales.shape, 1))).reshape((rows, width))


def matrix_of(primitive: Primitive, values: Spec, scales: Spec) -> Spec:
    """The float32 matrix that quantised weights stand for, as `DequantizeWeight` describes them."""
    require_dtypes(primitive, (values, (int8, uint8)), (scales, FLOATING))
    primitive.require(values.ndim == scales.ndim == 2, "it needs two matrices", values, scales)
    (rows, width), groups = values.shape, scales.shape[1]
    fits = groups == 1 if values.dtype == int8 else groups > 0 and width % (4 * groups) == 0
    primitive.require(fits and scales.shape[0] == rows, "the scales do not fit the values", values, scales)
    return Spec((rows, width if values.dtype == int8 else 2 * width), float32, values.device)


class DequantizeWeight(Primitive):
    """A layer's weights as a float32 matrix, with a row for each output: `values * scales * factors`.

    The values are int8, with a scale for each row. Or they are int4, two to a uint8 with the first in its low half, and
    each row has a scale for each of some equal groups, of a multiple of 8 values.

    `factors`, `[groups, channels]`, are optional. They belong to the layer's input channels, which repeat along a row.
    A last operand, the zero point of a convolution's input, does not change the result.

    `compiler/passes/quantize.py` makes a layer read the values themselves and, if `integer`, quantise its input.
    """

    integer: bool = False
    kind, dtypes = Kind.COMPOSITE, (float32,)
    samples = (
        Sample(Draw((5, 19), -128, 128, int8), (5, 1)),
        Sample(Draw((5, 12), 0, 256, uint8), (5, 3)),
        Sample(Draw((6, 12), -128, 128, int8), (6, 1), (2, 4), Draw((), 0, 255, uint8), integer=True),
    )

    def infer(self, values: Spec, scales: Spec, factors: Spec | None = None, *_: Spec) -> Spec:
        matrix = matrix_of(self, values, scales)
        if factors is not None:
            fits = factors.ndim == 2 and factors.size > 0 and not any(map(mod, matrix.shape, factors.shape))
            self.require(fits, "the factors do not fit the values", values, factors)
        return matrix

    def decompose(self, values: Any, scales: Any, factors: Any = None, *_: Any) -> Any:
        matrix = dequantized(values, scales.astype(float32))
        if factors is None:
            return matrix
        groups, channels = factors.shape
        runs = matrix.reshape((groups, prod(matrix.shape) // (groups * channels), channels))
        return (runs * factors.astype(float32).reshape((groups, 1, channels))).reshape(matrix.shape)

    reference = decompose
