"""Give each buffer its offset. In the arena, buffers whose lives do not overlap share space."""

from bisect import insort
from collections import Counter

from corundum.compiler.plan import Buffer, BufferView, Instruction, Phase, Role
from corundum.ir.graph import Graph
from corundum.ir.spec import StridedSpec

ALIGNMENT = 64
"""A cache line, and the widest vector."""


class _OffsetAllocator:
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


def _last_uses(steps: list[Instruction]) -> dict[Buffer, int]:
    return {view.buffer: number for number, step in enumerate(steps) for view in (*step.reads, *step.writes)}


def plan_memory(steps: list[Instruction], alignment: int = ALIGNMENT) -> dict[Role, int]:
    """Set the buffers' positions, and return the bytes that each role needs."""

    def room(buffer: Buffer) -> int:
        return -(-buffer.nbytes // alignment) * alignment

    last, arena = _last_uses(steps), _OffsetAllocator()
    live: set[Buffer] = set()
    for number, step in enumerate(steps):
        dying = [view.buffer for view in step.reads if view.buffer in live and last[view.buffer] == number]
        for view in step.writes:
            new = view.buffer
            if new.role is not Role.ARENA or new in live:
                continue
            # Writing over what has just been read spares the cache from fetching the destination.
            heirs = (old for old in dying if old in live and old.nbytes == new.nbytes == view.spec.nbytes)
            if old := next((old for old in heirs if step.may_overwrite(old, view)), None):
                new.position = old.position
                live.remove(old)
            else:
                new.position = arena.take(room(new))
            live.add(new)
        for buffer in {view.buffer for view in (*step.reads, *step.writes)} & live:
            if last[buffer] == number:
                live.remove(buffer)
                arena.taken.remove((buffer.position, buffer.position + room(buffer)))

    nbytes = {Role.ARENA: arena.size, Role.PREPACKED: 0, Role.CONSTANT: 0}
    for buffer in last:
        if buffer.role in (Role.PREPACKED, Role.CONSTANT):
            buffer.position = nbytes[buffer.role]
            nbytes[buffer.role] += room(buffer)
    return nbytes


def find_late(outputs: list[BufferView], steps: list[Instruction]) -> dict[int, StridedSpec]:
    fallible = max((number for number, step in enumerate(steps) if step.primitive), default=-1)
    early = {view.buffer for step in steps[: fallible + 1] for view in step.writes}
    sharers = Counter(view.buffer for view in outputs)
    return {i: view.strided for i, view in enumerate(outputs) if view.buffer not in early and sharers[view.buffer] == 1}


def find_aliases(
    graph: Graph, inputs: list[BufferView], outputs: list[BufferView], steps: list[Instruction]
) -> dict[int, int]:
    """The inputs whose next state can be written over them, in the commit phase and after every other use."""
    last = _last_uses(steps)
    writers = {view.buffer: number for number, step in enumerate(steps) for view in step.writes}
    aliases = {}
    for number, (output, new) in enumerate(zip(graph.outputs, outputs, strict=True)):
        if output.replaces is None or new.buffer not in writers:
            continue
        old, writer = inputs[output.replaces], writers[new.buffer]
        in_time = steps[writer].phase is Phase.COMMIT and last.get(old.buffer, 0) <= writer
        if in_time and old.strided == new.strided and steps[writer].may_overwrite(old.buffer, new):
            aliases[output.replaces] = number
    return aliases
