"""A quantised model's graph as the compiler would run it, with its layers on integers."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf

from corundum.compiler.passes.absorb_dequantize import absorb_dequantize, has_quantized_values
from corundum.compiler.passes.quantize import quantize_layers
from corundum.compiler.passes.simplify import eliminate_common_subexpressions, simplify
from corundum.compiler.patterns import Op, RuleSet, apply_rules
from corundum.compiler.rewrite import GraphValue, copy_node, rewrite
from corundum.ir.dtypes import Array, is_floating
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec
from corundum.jit.export import TracedGraph
from corundum.onnx.lowering import ExportedValue, apply_composite, rule
from corundum.primitives.elementwise.arithmetic import Clamp, Where
from corundum.primitives.elementwise.logic import Less, Or

_CLAMPS = RuleSet()


class _Composite(Primitive):
    """Its first operand, which is some operation of the others. As a node, that fact outlasts the passes."""

    export: Callable[..., ExportedValue]
    kind = Kind.OPAQUE

    def infer(self, result: Spec, *_: Spec) -> Spec:
        return result

    def reference(self, result: Array, *_: Array) -> Array:
        return result


@rule(_Composite)
def _composite(primitive: _Composite, result: ExportedValue, *operands: ExportedValue) -> ExportedValue:
    return primitive.export(operands, result)


def _clipped(beyond: Op) -> Op:
    return Op(Where, Op(Or, beyond, 0), "limit", "x")


@_CLAMPS.on(_clipped(Op(Less, "x", "limit", name="beyond")))
@_CLAMPS.on(_clipped(Op(Less, "limit", "x", name="beyond")))
def _clamp(x: GraphValue, limit: GraphValue, beyond: GraphValue) -> GraphValue | None:
    """Unlike `clip`, it reads `x` once, so a convolution that nothing else reads is seen to be such."""
    if limit.value.constant is None or limit.ndim or not is_floating(x.dtype):
        return None
    bound, is_low = float(limit.value.constant), beyond.operands[0].value is x.value
    return Clamp(bound, inf)(x) if is_low else Clamp(-inf, bound)(x)


def with_integer_layers(traced: TracedGraph) -> TracedGraph:
    """`traced` itself, unless it is quantised."""
    if not has_quantized_values(traced.graph):
        return traced
    renamed: dict[Value, Value] = {}

    def marked(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value]:
        for old, value in zip(node.outputs, copy_node(new, node, inputs), strict=True):
            renamed[old] = value
            for operation, operands in traced.composites.get(old, ()):
                composite = _Composite(partial(apply_composite, operation))
                (renamed[old],) = new.add_node(composite, [renamed[old], *(renamed.get(x, x) for x in operands)])
        return [renamed[old] for old in node.outputs]

    graph = simplify(eliminate_common_subexpressions(rewrite(traced.graph, marked)))
    graph = apply_rules(quantize_layers(absorb_dequantize(graph)), _CLAMPS)
    lines = {id(node.primitive): traced.locations.get(node.outputs[0]) for node in traced.graph.nodes}
    locations = {node.outputs[0]: lines.get(id(node.primitive)) for node in graph.nodes}
    return traced._replace(graph=graph, composites={}, locations=locations)
