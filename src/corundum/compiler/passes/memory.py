"""Give each buffer its offset. In the arena, buffers whose lives do not overlap share space."""

from bisect import insort
from collections import Counter

from corundum.compiler.plan import Buffer, Phase, Place, Role, Step
from corundum.ir.graph import Graph
from corundum.ir.spec import Form

ALIGNMENT = 64
"""A cache line, and the widest vector."""


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self.taken: list[tuple[int, int]] = []  # Start and end, sorted.

    def take(self, room: int) -> int:
        """The start of the smallest gap that is large enough, or else of the space above everything."""
        ends, starts = [0] + [end for _, end in self.taken], [start for start, _ in self.taken]
        gaps = [(start - end, end) for end, start in zip(ends, starts, strict=False) if start - end >= room]
        start = min(gaps)[1] if gaps else ends[-1]
        insort(self.taken, (start, start + room))
        self.size = max(self.size, start + room)
        return start


def _last_uses(steps: list[Step]) -> dict[Buffer, int]:
    return {place.buffer: number for number, step in enumerate(steps) for place in (*step.reads, *step.writes)}


def plan_memory(steps: list[Step], alignment: int = ALIGNMENT) -> dict[Role, int]:
    """Set the buffers' positions, and return the bytes that each role needs."""

    def room(buffer: Buffer) -> int:
        return -(-buffer.nbytes // alignment) * alignment

    last, arena = _last_uses(steps), _Arena()
    live: set[Buffer] = set()
    for number, step in enumerate(steps):
        dying = [place.buffer for place in step.reads if place.buffer in live and last[place.buffer] == number]
        for place in step.writes:
            new = place.buffer
            if new.role is not Role.ARENA or new in live:
                continue
            # Writing over what has just been read spares the cache from fetching the destination.
            heirs = (old for old in dying if old in live and old.nbytes == new.nbytes == place.spec.nbytes)
            if old := next((old for old in heirs if step.may_overwrite(old, place)), None):
                new.position = old.position
                live.remove(old)
            else:
                new.position = arena.take(room(new))
            live.add(new)
        for buffer in {place.buffer for place in (*step.reads, *step.writes)} & live:
            if last[buffer] == number:
                live.remove(buffer)
                arena.taken.remove((buffer.position, buffer.position + room(buffer)))

    nbytes = {Role.ARENA: arena.size, Role.KEPT: 0, Role.CONSTANT: 0}
    for buffer in last:
        if buffer.role in (Role.KEPT, Role.CONSTANT):
            buffer.position = nbytes[buffer.role]
            nbytes[buffer.role] += room(buffer)
    return nbytes


def find_late(outputs: list[Place], steps: list[Step]) -> dict[int, Form]:
    fallible = max((number for number, step in enumerate(steps) if step.primitive), default=-1)
    early = {place.buffer for step in steps[: fallible + 1] for place in step.writes}
    sharers = Counter(place.buffer for place in outputs)
    return {
        i: place.form for i, place in enumerate(outputs) if place.buffer not in early and sharers[place.buffer] == 1
    }


def find_overwrites(graph: Graph, inputs: list[Place], outputs: list[Place], steps: list[Step]) -> dict[int, int]:
    """The inputs whose next state can be written over them, in the commit phase and after every other use."""
    last = _last_uses(steps)
    writers = {place.buffer: number for number, step in enumerate(steps) for place in step.writes}
    overwrites = {}
    for number, (output, new) in enumerate(zip(graph.outputs, outputs, strict=True)):
        if output.replaces is None or new.buffer not in writers:
            continue
        old, writer = inputs[output.replaces], writers[new.buffer]
        in_time = steps[writer].phase is Phase.COMMIT and last.get(old.buffer, 0) <= writer
        if in_time and old.form == new.form and steps[writer].may_overwrite(old.buffer, new):
            overwrites[output.replaces] = number
    return overwrites
