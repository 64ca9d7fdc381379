"""Give each buffer its offset. In the arena, buffers whose lifetimes do not overlap share space."""

from bisect import bisect_left, insort
from collections import Counter

from corundum.compiler.passes.rollback import ElidableCopy
from corundum.compiler.plan import Buffer, BufferView, Instruction, Phase, Role
from corundum.ir.graph import Graph
from corundum.ir.spec import StridedSpec

ALIGNMENT = 64
"""A cache line, and the widest vector."""


class _OffsetAllocator:
    """Best fit, over a free list whose adjacent blocks are coalesced."""

    def __init__(self) -> None:
        self.size = 0
        self._top = 0  # The end of the highest block in use. The free list holds the gaps below it.
        self._gaps: list[tuple[int, int]] = []  # Size and start, sorted.
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def allocate(self, nbytes: int) -> int:
        """The start of the smallest gap that is large enough, or else of the space above everything."""
        if not nbytes:
            return 0
        if (index := bisect_left(self._gaps, (nbytes, 0))) < len(self._gaps):
            start = self._gaps[index][1]
            self._add_gap(start + nbytes, self._remove_gap(start))
            return start
        self._top += nbytes
        self.size = max(self.size, self._top)
        return self._top - nbytes

    def free(self, start: int, nbytes: int) -> None:
        if not nbytes:
            return
        end = start + nbytes
        if start in self._start_of:
            start = self._start_of[start]
            self._remove_gap(start)
        if end == self._top:
            self._top = start
        else:
            self._add_gap(start, self._remove_gap(end) if end in self._end_of else end)

    def _add_gap(self, start: int, end: int) -> None:
        if start < end:
            self._end_of[start], self._start_of[end] = end, start
            insort(self._gaps, (end - start, start))

    def _remove_gap(self, start: int) -> int:
        """Returns its end."""
        end = self._end_of.pop(start)
        del self._start_of[end], self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end


def _last_uses(instructions: list[Instruction]) -> dict[Buffer, int]:
    return {
        view.buffer: number
        for number, instruction in enumerate(instructions)
        for view in (*instruction.reads, *instruction.writes)
    }


def plan_memory(instructions: list[Instruction], alignment: int = ALIGNMENT) -> int:
    """Set the offsets of the arena's buffers, and return its size."""

    def room(buffer: Buffer) -> int:
        return -(-buffer.nbytes // alignment) * alignment

    last, arena = _last_uses(instructions), _OffsetAllocator()
    live: set[Buffer] = set()
    for number, instruction in enumerate(instructions):
        dying = [view.buffer for view in instruction.reads if view.buffer in live and last[view.buffer] == number]
        for view in instruction.writes:
            new = view.buffer
            if new.role is not Role.ARENA or new in live:
                continue
            # Writing over what has just been read spares the cache from fetching the destination.
            candidates = (old for old in dying if old in live and old.nbytes == new.nbytes == view.spec.nbytes)
            if old := next((old for old in candidates if instruction.may_overwrite(old, view)), None):
                new.position = old.position
                live.remove(old)
            else:
                new.position = arena.allocate(room(new))
            live.add(new)
        for buffer in {view.buffer for view in (*instruction.reads, *instruction.writes)} & live:
            if last[buffer] == number:
                live.remove(buffer)
                arena.free(buffer.position, room(buffer))
    return arena.size


def find_late(outputs: list[BufferView], instructions: list[Instruction]) -> dict[int, StridedSpec]:
    fallible = max((number for number, instruction in enumerate(instructions) if instruction.primitive), default=-1)
    early = {view.buffer for instruction in instructions[: fallible + 1] for view in instruction.writes}
    sharers = Counter(view.buffer for view in outputs)
    return {i: view.strided for i, view in enumerate(outputs) if view.buffer not in early and sharers[view.buffer] == 1}


def find_aliases(
    graph: Graph, inputs: list[BufferView], outputs: list[BufferView], instructions: list[Instruction]
) -> dict[int, int]:
    """The inputs whose next state can be written over them, after every other use.

    That is in the commit phase; or earlier for an update, whose result the step may go on to read (`rollback.py`).
    """
    last, aliases = _last_uses(instructions), {}
    writers: dict[Buffer, list[int]] = {}
    for number, instruction in enumerate(instructions):
        for view in instruction.writes:
            writers.setdefault(view.buffer, []).append(number)
    for number, (output, new) in enumerate(zip(graph.outputs, outputs, strict=True)):
        if output.replaces is None or new.buffer not in writers:
            continue
        old, first = inputs[output.replaces], writers[new.buffer][0]
        if old.strided != new.strided or last.get(old.buffer, 0) > first:
            continue
        if isinstance(writer := instructions[first], ElidableCopy):
            if writer.elidable and writer.reads[0].buffer is old.buffer:
                aliases[output.replaces], writer.elided = number, True
        elif writer.phase is Phase.COMMIT and writer.may_overwrite(old.buffer, new):
            aliases[output.replaces] = number
    return aliases
