"""The gradient of a split is a sum of zeros with a part in each. Make it one concatenation of the parts."""

from itertools import pairwise

from corundum.compiler.patterns import Op, RuleSet, apply_rules
from corundum.compiler.rewrite import GraphValue
from corundum.ir.graph import Graph
from corundum.ir.symbolic import span
from corundum.primitives.elementwise.arithmetic import Add
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import BroadcastTo, UpdateSlice

_MOST_PARTS = 16
_RULES = RuleSet()


def join_slice_gradients(graph: Graph) -> Graph:
    return apply_rules(graph, _RULES)


def _parts(total: GraphValue) -> list[tuple[tuple[range, ...], GraphValue]]:
    """Where each term lies in its zeros, or nothing if some term is of another form."""
    parts, pending = list[tuple[tuple[range, ...], GraphValue]](), [total]
    while pending:
        term = pending.pop()
        primitive = term.value.primitive
        if term.shape != total.shape or len(parts) + len(pending) >= _MOST_PARTS:
            return []
        if isinstance(primitive, Add):
            pending += term.operands
        elif isinstance(primitive, UpdateSlice) and _is_zero(term.operands[0]):
            parts.append((primitive.ranges, term.operands[1]))
        else:
            return []
    return parts


def _is_zero(x: GraphValue) -> bool:
    array = x.operands[0].value.constant if isinstance(x.value.primitive, BroadcastTo) else None
    return array is not None and not array.any()


@_RULES.on(Op(Add, name="total"))
def _join(total: GraphValue) -> GraphValue | None:
    parts = _parts(total)
    cut = {axis for ranges, _ in parts for axis, length in enumerate(total.shape) if ranges[axis] != span(length)}
    if len(cut) != 1:
        return None
    (axis,) = cut
    parts.sort(key=lambda part: part[0][axis].start)
    edges = [*(ranges[axis].start for ranges, _ in parts), total.shape[axis]]
    tiles = not edges[0] and [ranges[axis] for ranges, _ in parts] == [span(*ends) for ends in pairwise(edges)]
    return Concat(axis)(*(part for _, part in parts)) if tiles else None
