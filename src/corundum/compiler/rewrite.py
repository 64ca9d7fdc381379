"""Copying a graph node by node, which is how every pass changes one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from corundum.ir.dtypes import DType, Number
from corundum.ir.graph import Graph, Node, Value, constant
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec
from corundum.primitives.operators import Operators


class GraphValue(Operators):
    """A value of a graph under construction, as the operand of a decomposition."""

    __slots__ = ("graph", "value")

    def __init__(self, graph: Graph, value: Value) -> None:
        self.graph, self.value = graph, value

    @property
    def spec(self) -> Spec:
        return self.value.spec

    def _apply(self, primitive: Primitive, operands: Sequence[Any]) -> list["GraphValue"]:
        return [GraphValue(self.graph, value) for value in self.graph.add_node(primitive, [x.value for x in operands])]

    def _constant(self, number: Number, dtype: DType) -> "GraphValue":
        return GraphValue(self.graph, constant(np.asarray(number, dtype), self.spec.device))


def rewrite(graph: Graph, rule: Callable[[Graph, Node, list[Value]], Sequence[Value] | None]) -> Graph:
    """A new graph with the same inputs, and without the nodes that nothing needs.

    `rule(new graph, old node, new inputs)` gives the values that stand for a node's outputs, or None to copy it.
    """
    new, renamed = Graph(graph.inputs), dict[Value, Value]()
    for node in graph.nodes:
        inputs = [renamed.get(value, value) for value in node.inputs]
        outputs = rule(new, node, inputs) or new.add_node(node.primitive, inputs)
        renamed.update(zip(node.outputs, outputs, strict=True))
    new.outputs = [replace(output, value=renamed.get(output.value, output.value)) for output in graph.outputs]
    return eliminate_dead_code(new)


def eliminate_dead_code(graph: Graph) -> Graph:
    needed, nodes = {output.value for output in graph.outputs}, []
    for node in reversed(graph.nodes):
        if node.primitive.kind in (Kind.CHECK, Kind.COLLECTIVE) or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    return Graph(graph.inputs, nodes[::-1], graph.outputs)
