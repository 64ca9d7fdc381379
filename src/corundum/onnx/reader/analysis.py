"""Which values Python must know, such as the shape that a `Reshape` takes, and where that splits a graph.

A value is *static* if it follows from the file's tensors and from shapes alone. Where an operator needs a static value
as numbers, all that leads to it is worked out in Python, on symbolic sizes, and costs nothing at run time. Where it
needs any other, a `FETCH` node reads the tensor between two compiled programs.
"""

from itertools import count
from typing import Any

from corundum.ir.spec import Spec
from corundum.onnx.reader.graph import Graph, Node
from corundum.onnx.reader.operators import find
from corundum.onnx.reader.operators.table import NUMBERS

FETCH = find("corundum.Fetch", 1)


class Analysis:
    def __init__(self, graph: Graph) -> None:
        self._dynamic = set(graph.inputs)
        self._numbers = count(-1, -1)
        self.known: set[int] = set()
        """The values that are worked out in Python."""
        self.graph = self._with_fetches(graph)
        self._mark_known(self.graph)

    def _with_fetches(self, graph: Graph) -> Graph:
        nodes, fetched = list[Node](), dict[int, int]()

        def as_numbers(x: int) -> int:
            if x in self._dynamic and x not in fetched:
                fetched[x] = next(self._numbers)
                nodes.append(Node(FETCH, [x], [fetched[x]], {}))
            return fetched.get(x, x)

        for node in graph.nodes:
            for body in node.bodies:  # A loop's counter and condition are Python's.
                self._dynamic.update(body.inputs[2 * (node.operator.name == "Loop") :])
            inputs = [
                as_numbers(x) if x is not None and node.operator.form(position) in NUMBERS else x
                for position, x in enumerate(node.inputs)
            ]
            attributes: dict[str, Any] = {
                name: self._with_fetches(each) if isinstance(each, Graph) else each
                for name, each in node.attributes.items()
            }
            nodes.append(node := node._replace(inputs=inputs, attributes=attributes))
            if node.operator.varies or not self._dynamic.isdisjoint(_sources(node)):
                self._dynamic.update(node.outputs)
        return Graph(graph.inputs, nodes, graph.outputs, graph.declared)

    def _mark_known(self, graph: Graph) -> None:
        for node in reversed(graph.nodes):
            if node.operator is FETCH:
                self.known.update(node.outputs)
                continue
            is_static = self._dynamic.isdisjoint(node.outputs)
            if is_static and (node.operator.splits or not self.known.isdisjoint(node.outputs)):
                self.known.update(node.outputs, _sources(node))
            self.known.update(x for x, form in node.forms() if form in NUMBERS)
            for body in node.bodies:
                self._mark_known(body)

    def splits(self, node: Node) -> bool:
        """Whether the node runs between two compiled programs."""
        if node.operator is FETCH or (node.operator.splits and self.known.isdisjoint(node.outputs)):
            return True
        return any(self.splits(each) for body in node.bodies for each in body.nodes)


def _sources(node: Node) -> list[int]:
    """The values on whose elements its results depend."""
    return [*(x for x, form in node.forms() if form is not Spec), *(x for body in node.bodies for x in body.outputs)]
