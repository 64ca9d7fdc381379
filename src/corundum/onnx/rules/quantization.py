"""Quantised values and their matrix products."""

from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from corundum.compiler.patterns import Op
from corundum.ir.dtypes import Array, extremes, float32, int8, int16, int32, uint8
from corundum.ir.primitive import Primitive
from corundum.ir.symbolic import provably_equal
from corundum.onnx.graph import OnnxValue
from corundum.onnx.lowering import ExportedValue, emit, pattern, rule
from corundum.primitives.elementwise.arithmetic import Maximum, Minimum, Round
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.quantization.affine import SHIFT, unsigned
from corundum.primitives.quantization.conversions import Dequantize, DequantizeWeight, Quantize, QuantizeRows
from corundum.primitives.quantization.products import QuantizedMatMul, WeightOnlyMatMul
from corundum.primitives.shape.views import Reshape, Transpose, transpose_matrices

_PAIRS_LIMIT = 128
"""A sum of weights up to this, times any uint8, fits an int16."""


def _along_one_axis(x: ExportedValue, *settings: ExportedValue) -> tuple[list[ExportedValue], dict[str, int]] | None:
    """Scales and zero points as ONNX takes them, all numbers or all vectors, and the attribute that says which."""
    lengths = [pair for each in settings for pair in enumerate(each.shape, x.ndim - each.ndim)]
    varying = [(axis, length) for axis, length in lengths if axis < 0 or not provably_equal(length, 1)]
    if not varying:
        return [each.reshape(()) for each in settings], {}
    axis = varying[0][0]
    if not all(other == axis >= 0 and provably_equal(length, x.shape[axis]) for other, length in varying):
        return None
    return [each.reshape((prod(each.shape),)).broadcast((x.shape[axis],)) for each in settings], {"axis": axis}


@rule(Quantize)
def quantize(_: Primitive, steps: ExportedValue, zero: ExportedValue) -> OnnxValue | ExportedValue:
    if steps.dtype == float32 and (found := _along_one_axis(steps, steps._constant(1, float32), zero)):
        return emit("QuantizeLinear", steps, *found[0], **found[1])
    lowest, highest = (steps._constant(bound, float32) for bound in extremes(zero.dtype))
    rounded = Round()(steps).astype(float32) + zero.astype(float32)
    return Minimum()(Maximum()(rounded, lowest), highest).astype(zero.dtype)


@rule(Dequantize)
def dequantize(_: Primitive, values: ExportedValue, scale: ExportedValue, zero: ExportedValue) -> Any:
    if scale.dtype == float32 and scale.ndim and not zero.ndim and not values.static:
        # ONNX Runtime is several times slower with a scale for each channel.
        return Dequantize()(values, scale._constant(1, float32), zero) * scale
    if scale.dtype == float32 and (found := _along_one_axis(values, scale, zero)):
        return emit("DequantizeLinear", values, *found[0], **found[1])
    if values.static:  # A node, so that the file holds no float copy.
        values = values.emit_like("Identity")
    return (values.astype(scale.dtype) - zero.astype(scale.dtype)) * scale


@rule(QuantizeRows)
def quantize_rows(primitive: QuantizeRows, x: ExportedValue, *factors: ExportedValue) -> list[ExportedValue]:
    """As a matrix, since `QuantizeLinear` takes zero points along one axis."""
    specs, matrix = primitive.infer(x.spec), x.reshape((prod(x.shape[:-1]), x.shape[-1]))
    results: tuple[Any, ...] = primitive.decompose(matrix, *factors)
    return [result.reshape(spec.shape) for result, spec in zip(results, specs, strict=True)]


def _stored(array: Array, like: ExportedValue) -> OnnxValue:
    return OnnxValue(array=array, name=like.onnx.name)


def _matrix(values: ExportedValue, scales: ExportedValue, *, transposed: bool) -> ExportedValue | None:
    """The float32 weights, or their transpose, from a `DequantizeLinear`."""
    shape, attributes = values.shape, {"axis": int(transposed)}
    if values.dtype == int8:
        stored, vector = values.onnx, scales.astype(float32).reshape(shape[:1]).onnx
    elif values.constant is not None and scales.static:
        halves = np.stack([values.constant << 4, values.constant], -1).view(int8) >> 4
        shape, stored = (shape[0], 2 * shape[1]), _stored(halves.reshape(shape[0], -1).astype(ml_dtypes.int4), values)
        attributes = {"axis": int(not transposed), "block_size": shape[1] // scales.shape[1]}
        vector = (scales.transpose(1, 0) if transposed else scales).onnx
        vector = vector if scales.dtype == float32 else emit("Cast", vector, to=float32)
    else:
        return None
    if transposed and values.dtype == int8:  # A runtime folds this, and a table that is tied to a layer is stored once.
        stored = emit("Transpose", stored, perm=(1, 0))
    elif transposed:
        stored = _stored(np.asarray(stored.array).T, values)
    spec = values.spec.with_shape(shape[::-1] if transposed else shape).with_dtype(float32)
    return ExportedValue(spec, emit("DequantizeLinear", stored, vector, **attributes))


@rule(DequantizeWeight)
def dequantize_weight(
    _: Primitive, values: ExportedValue, scales: ExportedValue, *rest: ExportedValue
) -> ExportedValue | None:
    if (matrix := _matrix(values, scales, transposed=False)) is None or not rest:
        return matrix
    groups, channels = rest[0].shape
    runs = matrix.reshape((groups, matrix.spec.size // (groups * channels), channels))
    return (runs * rest[0].astype(float32).reshape((groups, 1, channels))).reshape(matrix.shape)


@pattern(Op(Transpose, Op(Reshape, Op(DequantizeWeight, "values", "scales"), name="shaped"), name="out"))
def filters(out: ExportedValue, shaped: ExportedValue, values: ExportedValue, scales: ExportedValue) -> Any:
    """The integers are rearranged once, where a runtime would rearrange the floats in each run."""
    assert isinstance(out.primitive, Transpose)
    if values.dtype != int8 or not values.static or not provably_equal(shaped.shape[:1], values.shape[:1]):
        return None
    arranged, vector = out.primitive(values.reshape(shaped.shape)), scales.astype(float32).reshape(values.shape[:1])
    return emit("DequantizeLinear", arranged, vector, axis=out.primitive.axes.index(0))


@rule(WeightOnlyMatMul)
def weight_only_matmul(
    primitive: WeightOnlyMatMul, x: ExportedValue, values: ExportedValue, scales: ExportedValue
) -> Any:
    matrix = _matrix(values, scales, transposed=True)
    return primitive.decompose(x, values, scales) if matrix is None else MatMul()(x, matrix.astype(x.dtype))


def unsaturating(weight: ExportedValue, rows: Array | None) -> tuple[ExportedValue, ExportedValue]:
    """int8 weights and their zero point, as uint8 unless the `rows` of each output are known to be safe as they are.

    On x86 without VNNI, ONNX Runtime adds two neighbouring products of uint8 and int8 in an int16, which saturates.
    """
    if rows is not None:
        pairs = np.pad(rows, [(0, 0), (0, rows.shape[1] % 2)]).reshape(len(rows), (rows.shape[1] + 1) // 2, 2)
        if abs(pairs.sum(2, dtype=int16)).max(initial=0) <= _PAIRS_LIMIT:
            return weight, weight._constant(0, int8)
    return unsigned(weight), weight._constant(SHIFT, uint8)


@rule(QuantizedMatMul)
def integer_matmul(
    primitive: QuantizedMatMul, x: ExportedValue, zero: ExportedValue, weight: ExportedValue
) -> OnnxValue | ExportedValue:
    values, weight_zero = unsaturating(weight, weight.constant)
    inputs = x, transpose_matrices(values), x._constant(0, uint8) if zero.ndim else zero, weight_zero
    sums = ExportedValue(primitive.infer(x.spec, zero.spec, weight.spec), emit("MatMulInteger", *inputs))
    # ONNX Runtime takes no zero point for each row.
    return sums - zero.astype(int32) * weight.sum(1, dtype=int32) if zero.ndim else sums
