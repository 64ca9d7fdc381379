"""Put the groups in order, give each value its place, and have the back end turn the groups into steps."""

import heapq
from collections import defaultdict
from itertools import pairwise

from corundum.compiler.backend import Backend
from corundum.compiler.passes.layout import Layout, root
from corundum.compiler.plan import Buffer, BufferView, FusionGroup, Instruction, Phase, Role
from corundum.ir.graph import Graph, Value
from corundum.ir.primitive import Kind
from corundum.primitives.shape.views import View


def schedule(groups: list[FusionGroup]) -> list[FusionGroup]:
    """Phase by phase, and within a phase as near to the order of the user's code as the data allows.

    A check comes as soon as it can, as a GPU's caller waits for the checks and for nothing after them. So does an
    exchange, to travel meanwhile; but those keep their order, which must be the same on every rank.
    """

    def rank(number: int) -> tuple[Phase, bool, int, int]:
        return groups[number].phase, not _is(groups[number], Kind.CHECK), served.get(number, len(groups)), number

    maker = {value: number for number, group in enumerate(groups) for value in group.stored}
    followers, waiting = defaultdict(list), []
    for number, group in enumerate(groups):
        needs = {maker.get(root(value), number) for value in group.inputs} - {number}
        waiting.append(len(needs))
        for need in needs:
            followers[need].append(number)
    exchanges = [number for number, group in enumerate(groups) if _is(group, Kind.COLLECTIVE)]
    served = _served(exchanges, followers)
    for number in exchanges:
        for follower in followers[number]:
            groups[follower].phase = max(groups[follower].phase, Phase.COLLECTIVE)
    for earlier, later in pairwise(exchanges):
        followers[earlier].append(later)
        waiting[later] += 1
    ready = sorted(rank(number) for number in range(len(groups)) if not waiting[number])
    ordered = []
    while ready:
        phase, *_, number = heapq.heappop(ready)
        ordered.append(groups[number])
        for follower in followers[number]:
            groups[follower].phase = max(groups[follower].phase, phase)
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, rank(follower))
    assert len(ordered) == len(groups), "fusion made a cycle"
    return ordered


def _is(group: FusionGroup, kind: Kind) -> bool:
    return group.main_op is not None and group.main_op.primitive.kind is kind


def _served(exchanges: list[int], followers: dict[int, list[int]]) -> dict[int, int]:
    """For each group that is an exchange, or leads to one and to nothing else, that exchange."""
    served = {number: number for number in exchanges}
    for number in sorted(followers.keys() - served.keys(), reverse=True):
        first, *others = {served.get(follower) for follower in followers[number]}
        if first is not None and not others:
            served[number] = first
    return served


def assign_buffers(graph: Graph, layout: Layout) -> dict[Value, BufferView]:
    """A buffer for each value that is no view. Those of values that stay in registers are never used."""
    views = {}
    for number, entry in enumerate(graph.inputs):
        buffer = Buffer(entry.value.spec.nbytes, Role.INPUT, number, frozen=entry.frozen)
        views[entry.value] = BufferView(buffer, *layout.strided(entry.value))
    for value in [value for node in graph.nodes for value in node.inputs] + [out.value for out in graph.outputs]:
        if value.constant is not None:
            buffer = Buffer(value.spec.nbytes, Role.CONSTANT, constant=value.constant, frozen=True)
            views.setdefault(value, BufferView(buffer, *layout.strided(value)))
    for node in graph.nodes:
        frozen = all(views[value].buffer.frozen for value in node.inputs)
        for value in node.outputs:
            if isinstance(node.primitive, View):
                views[value] = views[node.inputs[0]].through(node.primitive)
            elif node.primitive.kind is Kind.COLLECTIVE:  # The layout pass has given it an operand to overwrite.
                views[value] = views[node.inputs[0]]
            else:
                views[value] = BufferView(Buffer(value.spec.nbytes, frozen=frozen), *layout.strided(value))
    return views


def lower(group: FusionGroup, backend: Backend) -> list[Instruction]:
    main_op = group.main_op
    if main_op and group.layouts is None:
        reads, writes = (tuple(group.views[value] for value in values) for values in (main_op.inputs, main_op.outputs))
        steps = [Instruction(main_op.primitive.name, reads, writes, primitive=main_op.primitive, flops=main_op.flops)]
    else:
        steps = backend.lower(group)
    for step in steps:
        step.phase = group.phase
    return steps
