"""Order the fusion groups, and give each value a buffer."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from corundum.compiler.passes.layout import Layout
from corundum.compiler.plan import Buffer, BufferView, FusionGroup, Phase, Role
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.primitive import Kind
from corundum.ir.spec import dense_strides, order_of
from corundum.ir.symbolic import provably_equal
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import Slice, Update, View, slice_along


def schedule(groups: list[FusionGroup]) -> list[FusionGroup]:
    """Phase by phase, and within a phase as near to the order of the user's code as the data allows.

    A check comes as soon as it can, as a GPU's caller waits for the checks and for nothing after them. So does a
    collective, to overlap with compute; but those keep their order, which must be the same on every rank.
    An update of an input comes as late as it can: after the checks and the other readers, it may work in place.
    """

    def priority(number: int) -> tuple[Phase, bool, int, bool, int]:
        group = groups[number]
        return group.phase, not _is(group, Kind.CHECK), feeds.get(number, len(groups)), group in updates, number

    updates = _updates_of_inputs(groups)
    producer = {value: number for number, group in enumerate(groups) for value in group.stored}
    successors, in_degree = defaultdict(list), []
    for number, group in enumerate(groups):
        needs = {producer.get(value.root, number) for value in group.inputs} - {number}
        in_degree.append(len(needs))
        for need in needs:
            successors[need].append(number)
    collectives = [number for number, group in enumerate(groups) if _is(group, Kind.COLLECTIVE)]
    feeds = _collectives_fed(collectives, successors)
    for number in collectives:
        for successor in successors[number]:
            groups[successor].phase = max(groups[successor].phase, Phase.COLLECTIVE)
    for earlier, later in pairwise(collectives):
        successors[earlier].append(later)
        in_degree[later] += 1
    ready = sorted(priority(number) for number in range(len(groups)) if not in_degree[number])
    ordered = []
    while ready:
        phase, *_, number = heapq.heappop(ready)
        ordered.append(groups[number])
        for successor in successors[number]:
            groups[successor].phase = max(groups[successor].phase, phase)
            in_degree[successor] -= 1
            if not in_degree[successor]:
                heapq.heappush(ready, priority(successor))
    assert len(ordered) == len(groups), "fusion made a cycle"
    return ordered


def _is(group: FusionGroup, kind: Kind) -> bool:
    return group.main_op is not None and group.main_op.primitive.kind is kind


def _update(group: FusionGroup) -> Node | None:
    """The group's node, if that is an update which has a kernel."""
    node = group.main_op
    return node if node and group.layouts and isinstance(node.primitive, Update) else None


def _updates_of_inputs(groups: list[FusionGroup]) -> set[FusionGroup]:
    """Those that update an input, or the result of another such update."""
    found: dict[Value, FusionGroup] = {}
    for group in groups:
        if (node := _update(group)) and ((x := node.inputs[0]) in found or (not x.node and x.constant is None)):
            found[node.outputs[0]] = group
    return set(found.values())


def _region(value: Value) -> tuple[range, ...] | None:
    """A slice of its root that a view lies within, if there is one."""
    while value.base and value.operands[0].base:
        value = value.operands[0]
    return value.primitive.ranges if isinstance(value.primitive, Slice) else None


def _in_place_updates(graph: Graph, layout: Layout, groups: list[FusionGroup]) -> set[Node]:
    """The updates of an intermediate result whose changed part nothing reads afterwards."""
    updates = {number: node for number, group in enumerate(groups) if (node := _update(group))}
    reads: dict[Value, list[tuple[int, Value]]] = {node.inputs[0]: [] for node in updates.values()}
    for number, values in enumerate([*(group.inputs for group in groups if updates), [x.value for x in graph.outputs]]):
        for value in values:
            if value.root in reads:
                reads[value.root].append((number, value))
    found = set()
    for number, node in updates.items():
        (x, *others), (out,) = node.inputs, node.outputs
        if not x.node or x.node.primitive.kind in (Kind.VIEW, Kind.COLLECTIVE) or x in others:
            continue
        later = [(when, value) for when, value in reads[x] if when > number or (when == number and value is not x)]
        spared = all(cast(Update, node.primitive).spares(_region(value)) for _, value in later)
        if spared and layout.strided(x) == layout.strided(out):
            found.add(node)
            reads.setdefault(out, []).extend(later)  # The next update in that memory must spare them too.
    return found


def _collectives_fed(collectives: list[int], successors: dict[int, list[int]]) -> dict[int, int]:
    """For each group that is a collective, or feeds one and nothing else, that collective."""
    feeds = {number: number for number in collectives}
    for number in sorted(successors.keys() - feeds.keys(), reverse=True):
        first, *others = {feeds.get(successor) for successor in successors[number]}
        if first is not None and not others:
            feeds[number] = first
    return feeds


def assign_buffers(
    graph: Graph, layout: Layout, groups: list[FusionGroup], given: Sequence[BufferView] = ()
) -> dict[Value, BufferView]:
    """A buffer for each value that is no view. Those of values that stay in registers are never used.

    The inputs of a loop's or a branch's body are `given`.
    """
    views, in_place = {}, _in_place_updates(graph, layout, groups)
    for number, entry in enumerate(graph.inputs):
        buffer = Buffer(entry.value.spec.nbytes, Role.INPUT, number, frozen=entry.frozen)
        views[entry.value] = given[number] if given else BufferView(buffer, *layout.strided(entry.value))
    for value in [value for node in graph.nodes for value in node.inputs] + [out.value for out in graph.outputs]:
        if value.constant is not None and value not in views:
            buffer = Buffer(value.spec.nbytes, Role.CONSTANT, constant=value.constant, frozen=True)
            views[value] = BufferView(buffer, *layout.strided(value))
    for node in graph.nodes:
        frozen = all(views[value].buffer.frozen for value in node.inputs)
        # The layout pass has given each collective an operand to overwrite. A frozen one serves many runs.
        overwrites = node.primitive.kind is Kind.COLLECTIVE or (
            node in in_place and not views[node.inputs[0]].buffer.frozen
        )
        for value in node.outputs:
            if isinstance(node.primitive, View):
                views[value] = views[node.inputs[0]].through(node.primitive)
            elif overwrites:
                views[value] = views[node.inputs[0]]
            else:
                views[value] = BufferView(Buffer(value.spec.nbytes, frozen=frozen), *layout.strided(value))
    _concatenate_in_place(graph, layout, views)
    return views


def _concatenate_in_place(graph: Graph, layout: Layout, views: dict[Value, BufferView]) -> None:
    """A part that only a concatenation reads is written straight into that. The CPU's epilogues take any strides."""
    joins = dict.fromkeys(node for node in graph.nodes if isinstance(node.primitive, Concat) and node in layout.kernels)
    uses = graph.use_counts() if joins else {}
    for node in reversed(joins):
        join, whole = cast(Concat, node.primitive), views[node.outputs[0]]
        order = order_of(layout.strides[node.outputs[0]])
        for part, positions in zip(node.inputs, join.ranges(*(x.spec for x in node.inputs)), strict=True):
            free = part.node and (part.node.primitive.kind is Kind.ELEMENTWISE or part.node in joins)
            alike = free and provably_equal(layout.strides[part], dense_strides(part.spec.shape, order))
            if alike and uses[part] == 1 and part.spec.size and part.spec.device == "cpu":
                views[part] = whole.through(slice_along(whole.shape, join.axis, positions))
