"""Common-subexpression elimination, constant folding and peepholes."""

from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np

from corundum.compiler.patterns import Op, RuleSet, apply_rules
from corundum.compiler.rewrite import GraphValue, copy_node, eliminate_dead_code, rewrite
from corundum.ir.graph import Graph, Node, Value, constant
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.symbolic import is_symbolic, provably_equal
from corundum.primitives.control_flow import ControlFlow
from corundum.primitives.reductions import Reduction
from corundum.primitives.shape.views import BroadcastTo, Reshape, Transpose

FOLDED_ELEMENTS = 4096
"""Up to this size, a result that depends on constants alone is computed at once, to save compiling a kernel."""
_RULES = RuleSet()


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Compute equal nodes once. This comes before decomposition, whose repeats are cheaper than keeping a value."""
    seen: dict[Hashable, Sequence[Value]] = {}

    def identity(value: Value) -> Hashable:
        return (value.spec, value.constant.tobytes()) if value.constant is not None and not value.spec.ndim else value

    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.primitive.kind is Kind.COLLECTIVE:
            return copy_node(new, node, inputs)
        key = (node.primitive, *map(identity, inputs))
        if (outputs := seen.get(key)) is None:
            outputs = seen[key] = copy_node(new, node, inputs)
        return outputs

    return rewrite(eliminate_dead_code(graph), rule)


def simplify(graph: Graph) -> Graph:
    """Fold constants and empty arrays, and drop nodes that change nothing, as they would stand in fusion's way."""
    return apply_rules(graph, _RULES)


def _is_foldable(value: Value) -> bool:
    """Whether its node has no elements to compute, or only operands that are known."""
    node = cast(Node, value.node)
    known = not [x for x in node.inputs if x.constant is None and 0 not in x.spec.shape]  # Every node comes here.
    empty = 0 in value.spec.shape and not any(x.spec.size for x in node.outputs)
    # A loop may be long, or endless.
    return (
        (known or empty) and node.primitive.kind is not Kind.COLLECTIVE and not isinstance(node.primitive, ControlFlow)
    )


def _filled(out: GraphValue, node: Node) -> list[GraphValue] | None:
    """With symbolic sizes no array can be made, but what is empty, or reduces nothing, is a broadcast number."""
    reduces = isinstance(node.primitive, Reduction) and not node.inputs[0].spec.size
    done = isinstance(node.primitive, BroadcastTo) and node.inputs[0].constant is not None
    if done or (any(x.spec.size for x in node.outputs) and not reduces):
        return None
    number = cast(Reduction, node.primitive).identity(out.dtype) if reduces else 0
    return [BroadcastTo(x.spec.shape)(out._constant(number, x.spec.dtype)) for x in node.outputs]


@_RULES.on(Op(Primitive, name="out", when=_is_foldable))
def _fold(out: GraphValue) -> list[GraphValue] | None:
    node = cast(Node, out.value.node)
    specs, sizes = [x.spec for x in node.outputs], [x.spec.size for x in node.inputs]
    if is_symbolic((node.primitive, specs, [x.spec for x in node.inputs])):
        return _filled(out, node)
    if not any(spec.size for spec in specs):
        arrays = [np.empty(spec.shape, spec.dtype) for spec in specs]
    elif 0 in sizes or max(sizes + [spec.size for spec in specs]) <= FOLDED_ELEMENTS:
        operands = [np.empty(x.spec.shape, x.spec.dtype) if x.constant is None else x.constant for x in node.inputs]
        arrays = node.primitive.compute(operands, specs)
    else:
        return None
    return [GraphValue(out.graph, constant(array, spec.device)) for array, spec in zip(arrays, specs, strict=True)]


@_RULES.on(Op(Reshape, Op(Reshape, "x"), name="out"))
def _merge_reshapes(out: GraphValue, x: GraphValue) -> GraphValue:
    return out.primitive(x)


@_RULES.on(Op(Transpose, Op(Transpose, "x", name="inner"), name="out"))
def _merge_transposes(out: GraphValue, inner: GraphValue, x: GraphValue) -> GraphValue:
    first, second = cast(Transpose, inner.primitive), cast(Transpose, out.primitive)
    return Transpose(tuple(first.axes[axis] for axis in second.axes))(x)


@_RULES.on(Op(Reshape | Reduction, "x", when=lambda out: provably_equal(out.spec.shape, out.operands[0].spec.shape)))
@_RULES.on(Op(Transpose, "x", when=lambda out: out.primitive.axes == tuple(range(out.spec.ndim))))
def _drop_identity(x: GraphValue) -> GraphValue:
    return x
