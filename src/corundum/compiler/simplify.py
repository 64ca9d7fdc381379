"""Passes that leave less to compute."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from corundum.compiler.layout import root
from corundum.compiler.rewrite import Symbol, prune, rewrite
from corundum.ir.dtypes import working
from corundum.ir.graph import Graph, Node, Value, constant
from corundum.ir.primitive import Kind
from corundum.primitives.convolution import Convolution
from corundum.primitives.elementwise import Add
from corundum.primitives.normalization import Standardize
from corundum.primitives.reductions import Reduction
from corundum.primitives.views import Reshape, Transpose

FOLDED_ELEMENTS = 4096
"""Up to this size, a result that depends on constants alone is computed at once, to save compiling a kernel."""


def share(graph: Graph) -> Graph:
    """Compute equal nodes once. This comes before decomposition, whose repeats are cheaper than keeping a value."""
    seen: dict[Hashable, Sequence[Value]] = {}

    def identity(value: Value) -> Hashable:
        return (value.spec, value.constant.tobytes()) if value.constant is not None and not value.spec.ndim else value

    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        if node.primitive.kind is Kind.EXCHANGE:
            return None
        key = (node.primitive, *map(identity, inputs))
        if key not in seen:
            seen[key] = new.add_node(node.primitive, inputs)
        return seen[key]

    return rewrite(prune(graph), rule)


def simplify(graph: Graph) -> Graph:
    """Fold constants and empty arrays, and drop nodes that change nothing, as they would stand in fusion's way."""

    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        return _folded(node, inputs) or _shortened(new, node, inputs)

    return rewrite(graph, rule)


def _folded(node: Node, inputs: list[Value]) -> list[Value] | None:
    specs = [value.spec for value in node.outputs]
    if node.primitive.kind is Kind.EXCHANGE:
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


def fold_batch_norm(graph: Graph) -> Graph:
    """Move a normalisation with fixed statistics into the stable weights of the convolution before it."""
    stable = {entry.value for entry in graph.inputs if entry.stable}
    uses = Counter([value for node in graph.nodes for value in node.inputs] + [out.value for out in graph.outputs])

    def is_stable(value: Value) -> bool:
        return root(value) in stable or root(value).constant is not None

    def made_by(value: Value, kind: type) -> bool:
        return value.node is not None and isinstance(value.node.primitive, kind) and uses[value] == 1

    def rule(new: Graph, node: Node, inputs: list[Value]) -> list[Value] | None:
        if not isinstance(node.primitive, Standardize):
            return None
        # The old graph knows who else uses a value; the new one has the same nodes above this one.
        old, source, shifts = node.inputs[0], inputs[0], list[Value]()
        if made_by(old, Add) and old.node and source.node and old.node.inputs[0].spec == old.spec:
            old, (source, *shifts) = old.node.inputs[0], source.node.inputs
        convolution = source.node
        if not convolution or not made_by(old, Convolution) or old.spec.dtype != working(old.spec.dtype):
            return None
        image, filters = convolution.inputs
        per_channel = (filters.spec.shape[0], *(1,) * (filters.spec.ndim - 2))
        parameters = (*inputs[1:], *shifts)
        if not all(map(is_stable, (filters, *parameters))):
            return None
        if any(value.spec.shape not in ((), per_channel, (1, *per_channel)) for value in parameters):
            return None
        mean, variance, weight, bias, *shift = (Symbol(new, value) for value in parameters)
        scale = node.primitive.scale(variance) * weight
        scaled = Symbol(new, filters) * scale.reshape((-1, *(1,) * (filters.spec.ndim - 1)))
        offset = (shift[0] - mean if shift else -mean) * scale + bias
        return [(convolution.primitive(Symbol(new, image), scaled) + offset).value]

    return rewrite(graph, rule) if stable else graph
