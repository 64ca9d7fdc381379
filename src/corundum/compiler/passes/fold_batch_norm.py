"""Fold a batch norm with fixed statistics into the convolution before it."""

from collections import Counter

from corundum.compiler.rewrite import GraphValue, rewrite
from corundum.ir.dtypes import compute_dtype
from corundum.ir.graph import Graph, Node, Value
from corundum.primitives.elementwise.arithmetic import Add
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.nn.normalization import Standardize


def fold_batch_norm(graph: Graph) -> Graph:
    """Move a normalisation with fixed statistics into the stable weights of the convolution before it."""
    frozen = {entry.value for entry in graph.inputs if entry.frozen}
    uses = Counter([value for node in graph.nodes for value in node.inputs] + [out.value for out in graph.outputs])

    def is_frozen(value: Value) -> bool:
        return value.root in frozen or value.root.constant is not None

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
        if not convolution or not made_by(old, Convolution) or old.spec.dtype != compute_dtype(old.spec.dtype):
            return None
        image, filters = convolution.inputs
        per_channel = (filters.spec.shape[0], *(1,) * (filters.spec.ndim - 2))
        parameters = (*inputs[1:], *shifts)
        if not all(map(is_frozen, (filters, *parameters))):
            return None
        if any(value.spec.shape not in ((), per_channel, (1, *per_channel)) for value in parameters):
            return None
        mean, variance, weight, bias, *shift = (GraphValue(new, value) for value in parameters)
        scale = node.primitive.scale(variance) * weight
        scaled = GraphValue(new, filters) * scale.reshape((-1, *(1,) * (filters.spec.ndim - 1)))
        offset = (shift[0] - mean if shift else -mean) * scale + bias
        return [(convolution.primitive(GraphValue(new, image), scaled) + offset).value]

    return rewrite(graph, rule) if frozen else graph
