"""Building a new graph from an old one. A pass never changes the graph that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from corundum.ir.dtypes import DType, Number
from corundum.ir.graph import Graph, Node, Value, constant
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec
from corundum.ir.symbolic import Dim
from corundum.primitives.elementwise.arithmetic import Iota
from corundum.primitives.operators import Operators


class GraphValue(Operators):
    """A value of a graph under construction, as the operand of a decomposition or of a rewrite rule."""

    __slots__ = ("graph", "value")

    def __init__(self, graph: Graph, value: Value) -> None:
        self.graph, self.value = graph, value

    @property
    def spec(self) -> Spec:
        return self.value.spec

    @property
    def primitive(self) -> Primitive:
        assert self.value.primitive is not None, "only the first output of a node has a primitive"
        return self.value.primitive

    @property
    def operands(self) -> list["GraphValue"]:
        return [GraphValue(self.graph, value) for value in self.value.operands]

    def _apply(self, primitive: Primitive, operands: Sequence[Any]) -> list["GraphValue"]:
        return [GraphValue(self.graph, value) for value in self.graph.add_node(primitive, [x.value for x in operands])]

    def _constant(self, number: Number, dtype: DType) -> "GraphValue":
        if isinstance(number, Dim):
            return Iota((), start=number).like(self).astype(dtype)
        return GraphValue(self.graph, constant(np.asarray(number, dtype), self.spec.device))


def rewrite(graph: Graph, rule: Callable[[Graph, Node, list[Value]], Sequence[Value]]) -> Graph:
    """Map each node in turn, for a pass that keeps state as it goes. Local rewrites are rules of `patterns.py`.

    `rule(new graph, old node, new operands)` adds nodes, and gives the old one's new outputs. Dead code is dropped.
    """
    new, renamed = Graph(graph.inputs), dict[Value, Value]()
    for node in graph.nodes:
        outputs = rule(new, node, list(map(renamed.get, node.inputs, node.inputs)))
        if outputs is not node.outputs:
            renamed.update(zip(node.outputs, outputs, strict=True))
    new.outputs = [replace(output, value=renamed.get(output.value, output.value)) for output in graph.outputs]
    return eliminate_dead_code(new)


def copy_node(graph: Graph, node: Node, inputs: Sequence[Value]) -> tuple[Value, ...]:
    """Add `node` to `graph`, on `inputs`. This is quicker than `add_node`, as it infers no specs."""
    graph.nodes.append(node.with_inputs(inputs))
    return graph.nodes[-1].outputs


def eliminate_dead_code(graph: Graph) -> Graph:
    live, nodes = {output.value for output in graph.outputs}, []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs) or node.primitive.kind in (Kind.CHECK, Kind.COLLECTIVE):
            live.update(node.inputs)
            nodes.append(node)
    return Graph(graph.inputs, nodes[::-1], graph.outputs)
