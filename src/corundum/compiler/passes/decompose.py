"""Replace composite primitives by the simpler ones that they stand for."""

from collections.abc import Callable

from corundum.compiler.rewrite import GraphValue, rewrite
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.primitive import Kind, Primitive


def decompose(graph: Graph, opaque: Callable[[Primitive], bool] = lambda _: False) -> Graph:
    """Replace each named node, and each of the `opaque` ones chosen, by the simpler ones that it stands for."""

    def chosen(node: Node) -> bool:
        return node.primitive.kind is Kind.COMPOSITE or (node.primitive.kind is Kind.OPAQUE and opaque(node.primitive))

    def rule(new: Graph, node: Node, inputs: list[Value]) -> list[Value] | None:
        if not chosen(node):
            return None
        result = node.primitive.decompose(*(GraphValue(new, value) for value in inputs))
        return [symbol.value for symbol in (result if isinstance(result, tuple) else (result,))]

    while any(map(chosen, graph.nodes)):
        graph = rewrite(graph, rule)
    return graph
