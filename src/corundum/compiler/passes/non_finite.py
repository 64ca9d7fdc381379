"""Make a NaN or an infinity show in the results of integer convolutions, whose rounded inputs cannot hold one.

Such a sample's results become NaN, as such a row's do in an integer product. Testing each layer's input would keep its
floats alive. So a run of convolutions, with the steps between them, is tested where it begins and marked where it ends.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

from corundum.compiler.passes.quantize import is_integer_convolution
from corundum.compiler.rewrite import GraphValue, copy_node, rewrite
from corundum.ir.dtypes import float32, is_floating
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.symbolic import provably_equal
from corundum.primitives.elementwise import arithmetic, logic, transcendental
from corundum.primitives.elementwise.gelu import Gelu
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.nn.normalization import Standardize
from corundum.primitives.nn.pooling import MaxPool, SumPool
from corundum.primitives.reductions import Sum
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import BroadcastTo, Reshape, Slice

_BETWEEN = (
    *(arithmetic.Add, arithmetic.Subtract, arithmetic.Multiply, arithmetic.Negative, arithmetic.Cast, arithmetic.Copy),
    *(arithmetic.Relu, arithmetic.Clamp, arithmetic.Where, arithmetic.Maximum, arithmetic.Minimum),
    *(transcendental.Sigmoid, transcendental.Tanh, transcendental.Exp, transcendental.Expm1, transcendental.Log1p),
    *(Gelu, logic.Less, logic.LessEqual, logic.Or, Standardize, MaxPool, SumPool, Concat, Reshape, BroadcastTo),
)
"""What activations, norms and pools are made of. Any other step ends a run, which costs only time."""


def propagate_non_finite(graph: Graph) -> Graph:
    if not (integer := {node.outputs[0] for node in graph.nodes if is_integer_convolution(node.outputs[0])}):
        return graph
    origins, rounded = _runs(graph, integer)
    ends, marks = _ends(graph, origins) & rounded, dict[Value, GraphValue]()

    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if isinstance(node.primitive, Convolution):  # The marks that no end reads are dead code.
            x = GraphValue(new, inputs[0])
            marks.setdefault(node.inputs[0], (x.astype(float32) * 0).sum(tuple(range(1, x.ndim))))
        outputs = copy_node(new, node, inputs)
        if ends.isdisjoint(node.outputs):
            return outputs
        out, mark = GraphValue(new, outputs[0]), reduce(add, map(marks.__getitem__, origins[node.outputs[0]]))
        return [(out + mark.astype(out.dtype).reshape((out.shape[0], *(1,) * (out.ndim - 1)))).value, *outputs[1:]]

    return rewrite(graph, rule)


def _runs(graph: Graph, integer: set[Value]) -> tuple[dict[Value, list[Value]], set[Value]]:
    """For each value within a run, the inputs at which that began. And those that an `integer` layer has gone into."""
    origins, rounded = dict[Value, list[Value]](), set(integer)
    varying = {entry.value for entry in graph.inputs if not entry.frozen}
    for node in graph.nodes:
        operands = [x for x in node.inputs if x in varying or x in origins]
        varying.update(node.outputs if operands else ())
        if isinstance(node.primitive, Convolution):
            operands = [node.inputs[0]]
        elif not (operands and _keeps_samples(node, operands) and all(x in origins for x in operands)):
            continue
        began = list(dict.fromkeys(each for x in operands for each in origins.get(x, [x])))
        origins.update(dict.fromkeys(node.outputs, began))
        rounded.update(() if rounded.isdisjoint(operands) else node.outputs)
    return origins, rounded


def _keeps_samples(node: Node, operands: Sequence[Value]) -> bool:
    """Whether each sample of its result comes from the same one of the `operands`, and is finite if that is."""
    primitive, shape = node.primitive, node.outputs[0].spec.shape
    if not all(provably_equal(x.spec.shape[:1], shape[:1]) for x in operands):
        return False
    if isinstance(primitive, Sum):
        return 0 not in primitive.axes
    if isinstance(primitive, Slice):
        return primitive.ranges[0].step == 1
    if isinstance(primitive, arithmetic.Divide):
        return node.inputs[1] not in operands
    is_aligned = isinstance(primitive, Reshape) or all(x.spec.ndim == len(shape) for x in operands)
    return is_aligned and isinstance(primitive, _BETWEEN)


def _ends(graph: Graph, origins: dict[Value, list[Value]]) -> set[Value]:
    """The floats that something outside their run reads, if only through a comparison or a cast."""
    ends = {output.value for output in graph.outputs}
    for node in reversed(graph.nodes):
        if any(out not in origins or (out in ends and not is_floating(out.spec.dtype)) for out in node.outputs):
            ends.update(node.inputs)
        elif isinstance(node.primitive, Convolution):
            ends.update(node.inputs[1:])
    return {value for value in ends if is_floating(value.spec.dtype)}
