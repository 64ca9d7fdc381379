"""Let the nodes that read dequantised values read the integers, as ONNX's quantise-dequantise form intends.

Results change only by the rounding of floats.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from corundum.compiler.passes.quantize import converted
from corundum.compiler.patterns import Capture, Near, Op, RuleSet, ZeroOrMore, apply_rules
from corundum.compiler.rewrite import GraphValue, copy_node, rewrite
from corundum.ir.dtypes import compute_dtype, float32, int8, uint8
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.primitive import Kind
from corundum.ir.symbolic import is_symbolic, provably_equal
from corundum.primitives.elementwise.arithmetic import Cast, Divide, Multiply, Subtract
from corundum.primitives.elementwise.logic import Xor
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.nn.pooling import MaxPool
from corundum.primitives.quantization.affine import SHIFT, integer_convolution, integer_matmul, is_symmetric, signed
from corundum.primitives.quantization.conversions import LEAST_SCALE, Dequantize, DequantizeWeight, Quantize
from corundum.primitives.quantization.products import MOST_TERMS, WeightOnlyMatMul
from corundum.primitives.shape.indexing import Concat, Take
from corundum.primitives.shape.views import BroadcastTo, Reshape, Slice, Transpose

_RULES = RuleSet()
_MOST_TERMS = MOST_TERMS // 2  # A weight less its zero point has nine bits.


def has_quantized_values(graph: Graph) -> bool:
    return any(isinstance(node.primitive, Quantize | Dequantize | DequantizeWeight) for node in graph.nodes)


def absorb_dequantize(graph: Graph) -> Graph:
    return rewrite(apply_rules(graph, _RULES), _dequantize_late) if has_quantized_values(graph) else graph


def _dequantize_late(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value]:
    """Right before a sum, it fuses with that. Any earlier, the kernel that made a shortcut would store it as floats."""
    if node.primitive.kind is Kind.ELEMENTWISE:
        inputs = [
            new.add_node(x.primitive, x.operands)[0] if isinstance(x.primitive, Dequantize) else x for x in inputs
        ]
    return copy_node(new, node, inputs)


def _dequantized(name: str) -> ZeroOrMore:
    return converted(Op(Dequantize, name=name))


def _number(name: str) -> Capture:
    return Capture(name, lambda value: value.constant is not None and not value.spec.ndim)


def _scalar(name: str) -> Capture:
    return Capture(name, lambda value: not value.spec.ndim)


def _item(number: GraphValue) -> float:
    return cast(float, np.asarray(number.value.constant).item())


def _with_axes(setting: GraphValue, ndim: int) -> GraphValue:
    return setting.reshape((*(1,) * (ndim - setting.ndim), *setting.shape))


def _varies_only_along(dequantized: GraphValue, *axes: int) -> bool:
    """Whether its scales and zero points do, and its values need no broadcasting."""
    values, *settings = dequantized.operands
    lengths = (each for x in settings for each in enumerate(x.shape, values.ndim - x.ndim))
    is_whole = provably_equal(values.shape, dequantized.shape)
    return is_whole and all(axis in axes or provably_equal(length, 1) for axis, length in lengths)


def _asymmetric(zero: GraphValue) -> GraphValue | None:
    return None if is_symmetric(zero.value.constant) else zero


_SIGNED = Op(Cast(int8), Op(Xor, Capture("values", lambda value: value.spec.dtype == uint8), SHIFT))


@_RULES.on(Op(Quantize, "steps", _number("zero")))
def _quantize_unsigned(steps: GraphValue, zero: GraphValue) -> GraphValue | None:
    """The kernels take uint8 activations. The next two rules let what reads int8 ones read those."""
    return signed(Quantize()(steps, zero._constant(_item(zero) + SHIFT, uint8))) if zero.dtype == int8 else None


@_RULES.on(Op(Dequantize, _SIGNED, "scale", _number("zero")))
def _dequantize_unsigned(values: GraphValue, scale: GraphValue, zero: GraphValue) -> GraphValue:
    return Dequantize()(values, scale, zero._constant(_item(zero) + SHIFT, uint8))


@_RULES.on(Op(Xor, Op(Cast(uint8), _SIGNED), SHIFT))
def _shift_back(values: GraphValue) -> GraphValue:
    return values


@_RULES.on(Op(Multiply, Op(Dequantize, "values", Near(1, 0), "zero", single_use=True), "scale"))
def _scale_apart(values: GraphValue, zero: GraphValue, scale: GraphValue) -> GraphValue | None:
    """As the export writes a scale for each channel."""
    is_whole = provably_equal(Dequantize().infer(values.spec, scale.spec, zero.spec).shape, values.shape)
    return Dequantize()(values, scale, zero) if is_whole else None


def _is_plain(scale: GraphValue) -> bool:
    """Whether dequantising by it keeps all values finite, apart and in order."""
    return scale.dtype == float32 and LEAST_SCALE <= _item(scale) <= 1 / LEAST_SCALE / 256


_STATIC = Op(Dequantize, "values", _number("scale"), _number("zero"))


@_RULES.on(Op(Quantize, Op(Divide, _STATIC, _number("new_scale")), _number("new_zero")))
def _round_trip(
    values: GraphValue, scale: GraphValue, zero: GraphValue, new_scale: GraphValue, new_zero: GraphValue
) -> GraphValue | None:
    is_same = zero.dtype == new_zero.dtype and (_item(scale), _item(zero)) == (_item(new_scale), _item(new_zero))
    return values if is_same and _is_plain(scale) else None


@_RULES.on(Op(MaxPool, _STATIC, name="out"))
def _pool(out: GraphValue, values: GraphValue, scale: GraphValue, zero: GraphValue) -> list[GraphValue] | None:
    if values.dtype != uint8 or not _is_plain(scale):
        return None
    pooled, winners = out.primitive.outputs(values)
    return [Dequantize()(pooled, scale, zero), winners]


@_RULES.on(Op(Quantize, Op(Divide, Op(Concat, name="joined", single_use=True), _scalar("scale")), _scalar("zero")))
def _join(joined: GraphValue, scale: GraphValue, zero: GraphValue) -> GraphValue:
    return joined.primitive(*(Quantize()(part / scale, zero) for part in joined.operands))


@_RULES.on(Op(Reshape | Slice, _dequantized("x"), name="out"))
def _view(out: GraphValue, x: GraphValue) -> GraphValue | None:
    values, scale, zero = x.operands
    return None if scale.ndim or zero.ndim else Dequantize()(out.primitive(values), scale, zero).astype(out.dtype)


@_RULES.on(Op(Transpose, _dequantized("x"), name="out"))
def _transpose(out: GraphValue, x: GraphValue) -> GraphValue:
    operands = (out.primitive(_with_axes(each, x.ndim)) if each.ndim else each for each in x.operands)
    return Dequantize()(*operands).astype(out.dtype)


@_RULES.on(Op(Take, _dequantized("table"), "positions", name="out"))
def _lookup(out: GraphValue, table: GraphValue, positions: GraphValue) -> GraphValue | None:
    if not provably_equal(table.operands[0].shape, table.shape):
        return None
    values, *settings = table.operands
    taken = (Take()(x, positions) if x.ndim == 2 and not provably_equal(x.shape[0], 1) else x for x in settings)
    return Dequantize()(Take()(values, positions), *taken).astype(out.dtype)


def _matrix(product: GraphValue, weight: GraphValue) -> tuple[GraphValue, GraphValue, GraphValue | None] | None:
    """The values with a row for each output, and vectors of scales and zero points, if a kernel can take them."""
    transposed, (values, scale, zero) = cast(MatMul, product.primitive).transposed, weight.operands
    if weight.ndim != 2 or is_symbolic(weight.shape) or not _varies_only_along(weight, int(not transposed)):
        return None
    return values if transposed else Transpose((1, 0))(values), scale.reshape(-1), _asymmetric(zero)


@_RULES.on(Op(MatMul, _dequantized("x"), _dequantized("weight"), name="out"))
def _integer_product(out: GraphValue, x: GraphValue, weight: GraphValue) -> GraphValue | None:
    if not (matrix := _matrix(out, weight)) or not _varies_only_along(x, *range(x.ndim - 1)):
        return None
    (rounded, scale, zero), (values, scales, zeros) = x.operands, matrix
    if values.shape[1] > _MOST_TERMS:
        return None
    return (integer_matmul(rounded, zero, values, zeros).astype(float32) * (scale * scales)).astype(out.dtype)


@_RULES.on(Op(MatMul, "x", _dequantized("weight"), name="out"))
def _weight_only_product(out: GraphValue, x: GraphValue, weight: GraphValue) -> GraphValue | None:
    if not (matrix := _matrix(out, weight)):
        return None
    (values, scales, zeros), x = matrix, x if matrix[2] is None else x.astype(compute_dtype(x.dtype))
    product = WeightOnlyMatMul()(x, signed(values), BroadcastTo((values.shape[0], 1))(scales.reshape(-1, 1)))
    if zeros is not None:
        product = product - x.sum(-1, keepdims=True) * (signed(zeros).astype(x.dtype).reshape(-1) * scales)
    return product.astype(out.dtype)


@_RULES.on(Op(Convolution, _dequantized("x"), _dequantized("weight"), name="out"))
def _convolution(out: GraphValue, x: GraphValue, weight: GraphValue) -> GraphValue | None:
    (rounded, scale, zero), (values, scales, zeros) = x.operands, weight.operands
    if scale.ndim or zero.ndim or not _varies_only_along(weight, 0) or weight.spec.size > _MOST_TERMS * out.shape[1]:
        return None
    convolution = cast(Convolution, out.primitive)
    sums = integer_convolution(convolution.window, convolution.groups, rounded, zero, values, _asymmetric(zeros))
    return (sums.astype(float32) * (scale * scales).reshape(-1, *(1,) * (x.ndim - 2))).astype(out.dtype)


def _has_group_offsets(matrix: Value) -> bool:
    """Whether it is `DequantizeWeight` less a number for each group of a row, as are 4 bits with zero points."""
    groups, offsets = matrix.operands[0].operands
    shape, rows = groups.operands[0].spec.shape, groups.spec.shape[:2]
    return matrix.spec.shape == shape and offsets.spec.shape == (*rows, 1) and rows[0] == shape[0]


_GROUPS = Op(Subtract, Op(Reshape, Op(DequantizeWeight, name="weight")), "offsets")
_OFFSET = converted(Op(Reshape, _GROUPS, name="matrix"))


@_RULES.on(Op(Take, _OFFSET, "positions", name="out"))
def _offset_lookup(
    out: GraphValue, matrix: GraphValue, weight: GraphValue, offsets: GraphValue, positions: GraphValue
) -> GraphValue | None:
    if not _has_group_offsets(matrix.value):
        return None
    rows, groups = positions.shape[0], offsets.shape[1]
    taken = Take()(weight, positions).reshape(rows, groups, weight.shape[1] // groups)
    own = Take()(offsets.reshape(offsets.shape[:2]), positions).reshape(rows, groups, 1)
    return (taken - own).reshape(out.shape).astype(out.dtype)


@_RULES.on(Op(MatMul(transposed=True), "x", _OFFSET))
@_RULES.on(Op(MatMul(transposed=False), "x", converted(Op(Transpose((1, 0)), _OFFSET))))
def _offset_product(x: GraphValue, matrix: GraphValue, weight: GraphValue, offsets: GraphValue) -> GraphValue | None:
    if not _has_group_offsets(matrix.value):
        return None
    product, wide, groups = MatMul(transposed=True), x.astype(float32), offsets.shape[1]
    totals = wide.reshape(*x.shape[:-1], groups, weight.shape[1] // groups).sum(-1)
    return (product(wide, weight) - product(totals, offsets.reshape(offsets.shape[:2]))).astype(x.dtype)
