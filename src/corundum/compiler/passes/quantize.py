"""Make layers read their quantised weights as they are stored, and keep activations in 8 bits between convolutions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import cast

from corundum.compiler.passes.simplify import eliminate_common_subexpressions, simplify
from corundum.compiler.patterns import Capture, Op, RuleSet, ZeroOrMore, ZeroOrOne, apply_rules, match
from corundum.compiler.rewrite import GraphValue, copy_node, rewrite
from corundum.ir.dtypes import float32, int8, is_floating
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.spec import channels_last, inverse_order
from corundum.ir.subgraph import Subgraph
from corundum.primitives.control_flow import Scan
from corundum.primitives.elementwise.arithmetic import Add, Cast, Copy, Multiply
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.nn.normalization import Standardize
from corundum.primitives.nn.pooling import MaxPool
from corundum.primitives.quantization.conversions import Dequantize, DequantizeWeight, Quantize, QuantizeRows
from corundum.primitives.quantization.products import (
    MOST_TERMS,
    QuantizedConvolution,
    QuantizedMatMul,
    WeightOnlyMatMul,
)
from corundum.primitives.shape.indexing import Concat, Take
from corundum.primitives.shape.views import Reshape, Slice, Transpose, slice_along

_LAYERS, _MOVES = RuleSet(), RuleSet()


def quantize_layers(graph: Graph) -> Graph:
    """Unlike the other passes, this one changes results: the inputs of `integer` layers are rounded."""
    if not any(isinstance(node.primitive, DequantizeWeight) for node in graph.nodes):
        return graph
    graph = eliminate_common_subexpressions(apply_rules(graph, _LAYERS))  # Layers with one input quantise it once.
    return apply_rules(_quantize_shortcuts(graph), _MOVES)


def quantize_loops(graph: Graph) -> Graph:
    """After `optimize_loops`, which has taken the weights out of each `Scan` as floats, and some products with them.

    The products that stayed get their weights back, for `quantize_layers` to find when the body is planned.
    """
    if not {Scan, DequantizeWeight} <= {type(node.primitive) for node in graph.nodes}:
        return graph

    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not isinstance(scan := node.primitive, Scan):
            return copy_node(new, node, inputs)
        (initial, sequences, captured), body = scan.split_inputs(inputs), Graph()
        arguments = [
            *(Value(x.spec) for x in initial),
            *(Value(x.spec.with_shape(x.spec.shape[1:])) for x in sequences),
        ]
        outputs = scan.body.replay([*arguments, *captured], body.add_node)
        weights = (each.inputs[1] for each in body.nodes if isinstance(each.primitive, MatMul))
        nodes = dict.fromkeys([*(each for weight in weights for each in _dequantizing(weight)), *body.nodes])
        closed, read = Subgraph.extract(list(nodes), arguments, outputs)
        return new.add_node(replace(scan, body=closed), [*initial, *sequences, *read])

    return quantize_layers(simplify(rewrite(graph, rule)))


def _dequantizing(value: Value) -> list[Node]:
    """The nodes that make it from a quantised weight, if it is one."""
    nodes = list[Node]()
    while value.node and isinstance(value.primitive, Cast | Copy | Reshape | Slice | Transpose):
        nodes, value = [value.node, *nodes], value.operands[0]
    return [value.node, *nodes] if value.node and isinstance(value.primitive, DequantizeWeight) else []


def converted(op: Op) -> ZeroOrMore:
    return ZeroOrMore(Op(Cast | Copy, op, when=lambda value: is_floating(value.spec.dtype)))


def _transposed(value: Value) -> bool:
    return cast(MatMul, value.primitive).transposed


def _has_filters_first(value: Value) -> bool:
    """Whether it turns `[filters, *window, channels]` into a convolution's weight."""
    return cast(Transpose, value.primitive).axes == inverse_order(channels_last(value.spec.ndim))


_WEIGHT = converted(Op(DequantizeWeight, name="weight"))
_FILTERS = Op(Transpose, Op(Reshape, _WEIGHT, name="shaped"), name="filters", when=_has_filters_first)
_CONVOLUTION = Op(Convolution, "x", converted(_FILTERS), name="out")
_STATIC = Op(Quantize, Op(Multiply, "x", "factors", name="steps"), "zero")


@_LAYERS.on(Op(Slice, _WEIGHT, name="out"))
def _some_rows(out: GraphValue, weight: GraphValue) -> GraphValue | None:
    """As where one weight holds the projections of the queries, the keys and the values."""
    (rows, columns), (values, scales, *rest) = cast(Slice, out.primitive).ranges, weight.operands
    if columns != range(weight.shape[1]) or (rest and rest[0].shape[0] > 1):
        return None
    return weight.primitive(*(slice_along(x.shape, 0, rows)(x) for x in (values, scales)), *rest).astype(out.dtype)


@_LAYERS.on(Op(Take, _WEIGHT, "positions", name="out"))
def _lookup(out: GraphValue, weight: GraphValue, positions: GraphValue) -> GraphValue | None:
    values, scales, *rest = weight.operands
    return None if rest else weight.primitive(Take()(values, positions), Take()(scales, positions)).astype(out.dtype)


@_LAYERS.on(Op(MatMul, "x", _WEIGHT, when=_transposed))
@_LAYERS.on(Op(MatMul, "x", converted(Op(Transpose, _WEIGHT)), when=lambda value: not _transposed(value)))
def _linear(x: GraphValue, weight: GraphValue) -> GraphValue | None:
    values, scales, *rest = weight.operands
    if rest and rest[0].shape != (1, weight.shape[1]):
        return None
    factors = [each.astype(float32).reshape(-1) for each in rest[:1]]
    if not cast(DequantizeWeight, weight.primitive).integer or values.dtype != int8 or weight.shape[1] > MOST_TERMS:
        return WeightOnlyMatMul()(x * factors[0] if factors else x, values, scales).astype(x.dtype)
    rounded, scale, zero = QuantizeRows().outputs(x, *factors)
    sums = QuantizedMatMul()(rounded, zero, values)
    return (sums.astype(float32) * scales.astype(float32).reshape(-1) * scale).astype(x.dtype)


def is_integer_convolution(value: Value) -> bool:
    """Whether its weight has the factors and the zero point with which to round its input."""
    found = match(_CONVOLUTION, value)
    return bool(found and len(found["weight"].operands) == 4)


@_LAYERS.on(_CONVOLUTION)
def _convolution(
    out: GraphValue, x: GraphValue, filters: GraphValue, shaped: GraphValue, weight: GraphValue
) -> GraphValue | None:
    convolution, (values, scales, *rest) = cast(Convolution, out.primitive), weight.operands
    if len(rest) < 2 or rest[0].shape != (convolution.groups, filters.shape[1]) or values.shape[0] != out.shape[1]:
        return None
    per_channel, (factors, zero) = (-1, *(1,) * (x.ndim - 2)), rest
    rounded = Quantize()(x.astype(float32) * factors.astype(float32).reshape(per_channel), zero)
    integer = QuantizedConvolution(convolution.window, convolution.groups)
    sums = integer(rounded, zero, filters.primitive(shaped.primitive(values)))
    return (sums.astype(float32) * scales.astype(float32).reshape(per_channel)).astype(x.dtype)


_SCALED = Op(Multiply, Op(Cast, Op(QuantizedConvolution), name="sums"), "scales", single_use=True)
_SHIFTED = ZeroOrOne(Op(Add, _SCALED, Capture("shift", lambda value: not value.root.node), single_use=True))


@_LAYERS.on(Op(Standardize, _SHIFTED, "mean", "variance", "weight", "bias", name="out"))
def _batch_norm(out: GraphValue, sums: GraphValue, scales: GraphValue, **named: GraphValue) -> GraphValue:
    """It joins the scales, as it would join the filters of floats."""
    factor = cast(Standardize, out.primitive).scale(named["variance"]) * named["weight"]
    centre = named["shift"] - named["mean"] if "shift" in named else -named["mean"]
    return sums * (scales * factor) + (centre * factor + named["bias"])


def _quantize_shortcuts(graph: Graph) -> Graph:
    """Where only sums need the floats that a convolution has quantised, they read its integers instead."""
    uses, rounded = graph.use_counts(), dict[Value, tuple[Value, Value, Value]]()
    sums = Counter(value for node in graph.nodes if isinstance(node.primitive, Add) for value in node.inputs)

    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(node.primitive, Add):
            inputs = [restored(new, old, x) for old, x in zip(node.inputs, inputs, strict=True)]
        outputs = copy_node(new, node, inputs)
        found = match(_STATIC, node.outputs[0])
        if found and (x := found["x"]).root.node and x.spec == found["steps"].spec and uses[x] == sums[x] + 1:
            rounded[x] = outputs[0], inputs[0].operands[1], inputs[1]
        return outputs

    def restored(new: Graph, old: Value, x: Value) -> Value:
        if old not in rounded:
            return x
        values, factors, zero = (GraphValue(new, value) for value in rounded[old])
        return Dequantize()(values, 1 / factors, zero).value

    return rewrite(graph, rule)


def _quantized(op: Op) -> Op:
    """With a positive factor for each channel."""
    factors = Op(Reshape, name="factors", when=_is_per_channel)
    return Op(Quantize, Op(Multiply, op, factors, single_use=True), "zero")


def _is_per_channel(value: Value) -> bool:
    return value.spec.ndim > 1 and value.spec.size == value.spec.shape[0]


@_MOVES.on(_quantized(Op(MaxPool, "x", name="pooled", single_use=True)))
def _pool_integers(pooled: GraphValue, x: GraphValue, factors: GraphValue, zero: GraphValue) -> GraphValue:
    return pooled.primitive(Quantize()(x * factors, zero))


@_MOVES.on(_quantized(Op(Concat(1), name="joined", single_use=True)))
def _join_integers(joined: GraphValue, factors: GraphValue, zero: GraphValue) -> GraphValue:
    parts, flat = joined.operands, factors.reshape(-1)
    ends = pairwise(accumulate((part.shape[1] for part in parts), initial=0))
    own = (slice_along(flat.shape, 0, range(*each))(flat).reshape(-1, *factors.shape[1:]) for each in ends)
    return joined.primitive(*(Quantize()(part * each, zero) for part, each in zip(parts, own, strict=True)))
