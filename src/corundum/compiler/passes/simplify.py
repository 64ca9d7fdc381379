"""Passes that leave less to compute."""

from collections.abc import Hashable, Sequence

import numpy as np

from corundum.compiler.rewrite import copy_node, eliminate_dead_code, rewrite
from corundum.ir.graph import Graph, Node, Value, constant
from corundum.ir.primitive import Kind
from corundum.primitives.reductions import Reduction
from corundum.primitives.shape.views import Reshape, Transpose

FOLDED_ELEMENTS = 4096
"""Up to this size, a result that depends on constants alone is computed at once, to save compiling a kernel."""


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Compute equal nodes once. This comes before decomposition, whose repeats are cheaper than keeping a value."""
    seen: dict[Hashable, Sequence[Value]] = {}

    def identity(value: Value) -> Hashable:
        return (value.spec, value.constant.tobytes()) if value.constant is not None and not value.spec.ndim else value

    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        if node.primitive.kind is Kind.COLLECTIVE:
            return None
        key = (node.primitive, *map(identity, inputs))
        if key not in seen:
            seen[key] = copy_node(new, node, inputs)
        return seen[key]

    return rewrite(eliminate_dead_code(graph), rule)


def simplify(graph: Graph) -> Graph:
    """Fold constants and empty arrays, and drop nodes that change nothing, as they would stand in fusion's way."""

    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        return _folded(node, inputs) or _shortened(new, node, inputs)

    return rewrite(graph, rule)


def _folded(node: Node, inputs: list[Value]) -> list[Value] | None:
    specs = [value.spec for value in node.outputs]
    if node.primitive.kind is Kind.COLLECTIVE:
        return None
    if not any(spec.size for spec in specs):
        return [constant(np.empty(spec.shape, spec.dtype), spec.device) for spec in specs]
    known = [value.constant if value.spec.size else np.empty(value.spec.shape, value.spec.dtype) for value in inputs]
    arrays = [array for array in known if array is not None]
    small = all(value.spec.size <= FOLDED_ELEMENTS for value in (*inputs, *node.outputs))
    if len(arrays) < len(known) or not (small or any(array.size == 0 for array in arrays)):
        return None
    return [constant(array, specs[0].device) for array in node.primitive.compute(arrays, specs)]


def _shortened(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    primitive = node.primitive
    if not isinstance(primitive, Reshape | Transpose | Reduction):
        return None
    x, spec = inputs[0], node.outputs[0].spec
    earlier = x.node.primitive if x.node else None
    if x.node and isinstance(primitive, Reshape) and isinstance(earlier, Reshape):
        x = x.node.inputs[0]
    elif x.node and isinstance(primitive, Transpose) and isinstance(earlier, Transpose):
        x, primitive = x.node.inputs[0], Transpose(tuple(earlier.axes[axis] for axis in primitive.axes))
    idle = primitive.axes == tuple(range(spec.ndim)) if isinstance(primitive, Transpose) else x.spec == spec
    return [x] if idle else new.add_node(primitive, [x])
