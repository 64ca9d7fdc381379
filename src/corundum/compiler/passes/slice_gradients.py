"""The gradient of a slice is zeros with a part in them. Add such gradients up without making the zeros."""

from itertools import pairwise
from typing import cast

from corundum.compiler.patterns import Op, RuleSet, apply_rules
from corundum.compiler.rewrite import GraphValue
from corundum.ir.graph import Graph
from corundum.ir.symbolic import provably_equal, span, upper_bound
from corundum.primitives.elementwise.arithmetic import Add
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import BroadcastTo, Slice, UpdateSlice

_MOST_PARTS = 16
_SMALL = 8  # A part is small if the whole is so many times as large.
_RULES, _IN_PLACE = RuleSet(), RuleSet()


def join_slice_gradients(graph: Graph) -> Graph:
    """Those of a split become one concatenation."""
    return apply_rules(graph, _RULES)


def add_slices_in_place(graph: Graph) -> Graph:
    """A small part is added where it belongs, and the rest of the other term is not touched."""
    return apply_rules(graph, _IN_PLACE) if any(type(node.primitive) is UpdateSlice for node in graph.nodes) else graph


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


@_IN_PLACE.on(Op(Add, "other", Op(UpdateSlice, "zeros", "part", name="placed", single_use=True), name="total"))
def _add_part(
    total: GraphValue, other: GraphValue, placed: GraphValue, zeros: GraphValue, part: GraphValue
) -> GraphValue | None:
    alike = provably_equal((other.shape, placed.shape), (total.shape, total.shape))
    if not (alike and _is_zero(zeros)) or upper_bound(part.spec.size) * _SMALL > upper_bound(total.spec.size):
        return None
    return placed.primitive(other, Slice(cast(UpdateSlice, placed.primitive).ranges)(other) + part)
