"""Replace composite primitives by the simpler ones that they stand for."""

from collections.abc import Callable
from typing import Any

from corundum.compiler.patterns import Op, RuleSet, apply_rules
from corundum.compiler.rewrite import GraphValue
from corundum.ir.graph import Graph
from corundum.ir.primitive import Kind, Primitive


def decompose(graph: Graph, opaque: Callable[[Primitive], bool] = lambda _: False) -> Graph:
    """Decompose each composite node, and each opaque one that `opaque` selects."""
    rules = RuleSet()

    def selected(primitive: Primitive) -> bool:
        return primitive.kind is Kind.COMPOSITE or (primitive.kind is Kind.OPAQUE and opaque(primitive))

    @rules.on(Op(Primitive, name="out", when=lambda value: selected(value.primitive)))
    def expand(out: GraphValue) -> Any:
        return out.primitive.decompose(*out.operands)

    return apply_rules(graph, rules)
