"""Put the groups in order, give each value its place, and have the back end turn the groups into steps."""

import heapq
from collections import defaultdict
from itertools import pairwise

from corundum.compiler.backend import Backend
from corundum.compiler.passes.layout import Layout, root
from corundum.compiler.plan import Buffer, Group, Phase, Place, Role, Step
from corundum.ir.graph import Graph, Value
from corundum.ir.primitive import Kind
from corundum.primitives.shape.views import View


def schedule(groups: list[Group]) -> list[Group]:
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
    exchanges = [number for number, group in enumerate(groups) if _is(group, Kind.EXCHANGE)]
    served = _served(exchanges, followers)
    for number in exchanges:
        for follower in followers[number]:
            groups[follower].phase = max(groups[follower].phase, Phase.EXCHANGE)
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


def _is(group: Group, kind: Kind) -> bool:
    return group.anchor is not None and group.anchor.primitive.kind is kind


def _served(exchanges: list[int], followers: dict[int, list[int]]) -> dict[int, int]:
    """For each group that is an exchange, or leads to one and to nothing else, that exchange."""
    served = {number: number for number in exchanges}
    for number in sorted(followers.keys() - served.keys(), reverse=True):
        first, *others = {served.get(follower) for follower in followers[number]}
        if first is not None and not others:
            served[number] = first
    return served


def place_values(graph: Graph, layout: Layout) -> dict[Value, Place]:
    """A buffer for each value that is no view. Those of values that stay in registers are never used."""
    places = {}
    for number, entry in enumerate(graph.inputs):
        buffer = Buffer(entry.value.spec.nbytes, Role.INPUT, number, stable=entry.stable)
        places[entry.value] = Place(buffer, *layout.form(entry.value))
    for value in [value for node in graph.nodes for value in node.inputs] + [out.value for out in graph.outputs]:
        if value.constant is not None:
            buffer = Buffer(value.spec.nbytes, Role.CONSTANT, constant=value.constant, stable=True)
            places.setdefault(value, Place(buffer, *layout.form(value)))
    for node in graph.nodes:
        stable = all(places[value].buffer.stable for value in node.inputs)
        for value in node.outputs:
            if isinstance(node.primitive, View):
                places[value] = places[node.inputs[0]].through(node.primitive)
            elif node.primitive.kind is Kind.EXCHANGE:  # The layout pass has given it an operand to overwrite.
                places[value] = places[node.inputs[0]]
            else:
                places[value] = Place(Buffer(value.spec.nbytes, stable=stable), *layout.form(value))
    return places


def lower(group: Group, backend: Backend) -> list[Step]:
    anchor = group.anchor
    if anchor and group.layouts is None:
        reads, writes = (tuple(group.places[value] for value in values) for values in (anchor.inputs, anchor.outputs))
        steps = [Step(anchor.primitive.name, reads, writes, primitive=anchor.primitive, flops=anchor.flops)]
    else:
        steps = backend.lower(group)
    for step in steps:
        step.phase = group.phase
    return steps


def prepare_once(steps: list[Step]) -> list[Step]:
    """Move the steps that depend on stable inputs alone, such as the packing of weights, into the prepare phase."""
    buffers = {place.buffer for step in steps for place in (*step.reads, *step.writes)}
    changing = {each for each in buffers if each.role is Role.RESULT or (each.role is Role.INPUT and not each.stable)}
    once = [step for step in steps if not step.primitive or step.primitive.kind is Kind.OPAQUE]
    changing.update(place.buffer for step in set(steps).difference(once) for place in step.writes)
    # A buffer may have several writers, so that a late one can spoil an early one.
    count = None
    while count != len(once):
        count, remaining = len(once), []
        for step in once:
            if any(place.buffer in changing for place in (*step.reads, *step.writes)):
                changing.update(place.buffer for place in step.writes)
            else:
                remaining.append(step)
        once = remaining
    for step in once:
        step.phase = Phase.PREPARE
    repeated = [step for step in steps if step.phase is not Phase.PREPARE]
    for place in (place for step in repeated for place in step.reads):
        if place.buffer.role is Role.ARENA and place.buffer not in changing:
            place.buffer.role = Role.KEPT
    return once + repeated
