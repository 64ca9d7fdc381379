"""Give each buffer its offset. In the arena, buffers whose lifetimes do not overlap share space."""

from bisect import bisect_left, insort
from collections import Counter

from corundum.compiler.passes.rollback import ElidableCopy
from corundum.compiler.plan import Buffer, BufferView, Instruction, Phase, Role
from corundum.ir.graph import Graph
from corundum.ir.spec import StridedSpec
from corundum.ir.symbolic import is_symbolic, maximum, provably_equal, upper_bound
from corundum.ir.symbolic.evaluation import symbols_of

ALIGNMENT = 64
"""A cache line, and the widest vector."""
_SHRINKING_STEPS = 32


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


class _Region:
    """The part of the arena for the buffers whose sizes depend on the same symbols, or on none.

    It is laid out for their upper bounds. A run shrinks it by the factor that the fullest of its buffers allows.
    """

    def __init__(self, alignment: int, symbolic: bool) -> None:
        self.allocator, self.buffers = _OffsetAllocator(), list[Buffer]()
        self._steps = _SHRINKING_STEPS if symbolic else 1
        self._unit = alignment * self._steps

    def room(self, buffer: Buffer) -> int:
        return -(-upper_bound(buffer.nbytes) // self._unit) * self._unit

    def place(self, start: int) -> int:
        """Move its buffers to begin at `start`, and return its end."""
        used = 1
        if self._steps > 1:
            for buffer in {id(buffer.nbytes): buffer for buffer in self.buffers if self.room(buffer)}.values():
                used = maximum(used, (buffer.nbytes * self._steps - 1) // self.room(buffer) + 1)
        for buffer in self.buffers:
            buffer.position = start + buffer.position // self._steps * used
        return start + self.allocator.size // self._steps * used


def plan_memory(instructions: list[Instruction], alignment: int = ALIGNMENT) -> int:
    """Set the offsets of the arena's buffers, and return its size."""
    last, regions = _last_uses(instructions), dict[frozenset[int], _Region]()
    live: dict[Buffer, _Region] = {}
    dead: list[tuple[Buffer, _Region]] = []
    for number, instruction in enumerate(instructions):
        while dead and not instruction.alongside:  # Until a barrier, some thread may still be using them.
            buffer, region = dead.pop()
            region.allocator.free(buffer.position, region.room(buffer))
        dying = [view.buffer for view in instruction.reads if view.buffer in live and last[view.buffer] == number]
        for view in instruction.writes:
            new = view.buffer
            if new.role is not Role.ARENA or new in live:
                continue
            # Writing over what has just been read spares the cache from fetching the destination.
            alike = (old for old in dying if provably_equal((old.nbytes, view.spec.nbytes), (new.nbytes, new.nbytes)))
            if old := next((old for old in alike if old in live and instruction.may_overwrite(old, view)), None):
                new.position, region = old.position, live.pop(old)
            else:
                if (symbols := symbols_of([new.nbytes])) not in regions:
                    regions[symbols] = _Region(alignment, bool(symbols))
                region = regions[symbols]
                new.position = region.allocator.allocate(region.room(new))
            live[new] = region
            region.buffers.append(new)
        used = live.keys() & {view.buffer for view in (*instruction.reads, *instruction.writes)}
        dead += [(buffer, live.pop(buffer)) for buffer in used if last[buffer] == number]
    end = 0
    for symbols in sorted(regions, key=len):
        end = regions[symbols].place(end)
    return end


def find_late(outputs: list[BufferView], instructions: list[Instruction]) -> dict[int, StridedSpec]:
    fallible = max((number for number, instruction in enumerate(instructions) if instruction.primitive), default=-1)
    early = {view.buffer for instruction in instructions[: fallible + 1] for view in instruction.writes}
    sharers = Counter(view.buffer for view in outputs)
    late = {i: view.strided for i, view in enumerate(outputs) if view.buffer not in early and sharers[view.buffer] == 1}
    return {i: strided for i, strided in late.items() if not is_symbolic(strided)}


def find_aliases(
    graph: Graph, inputs: list[BufferView], outputs: list[BufferView], instructions: list[Instruction]
) -> dict[int, int]:
    """The inputs whose next state can be written over them, after every other use.

    That is in the commit phase; or earlier for an update, whose result the step may go on to read (`rollback.py`).
    """
    last, aliases = _last_uses(instructions), {}
    writers: dict[Buffer, list[int]] = {}
    barriers: list[int] = []  # For each instruction, where its stage begins.
    for number, instruction in enumerate(instructions):
        barriers.append(barriers[-1] if instruction.alongside else number)
        for view in instruction.writes:
            writers.setdefault(view.buffer, []).append(number)
    for number, (output, new) in enumerate(zip(graph.outputs, outputs, strict=True)):
        if output.replaces is None or new.buffer not in writers:
            continue
        old, first = inputs[output.replaces], writers[new.buffer][0]
        used = last.get(old.buffer, -1)  # If by the writer itself, `may_overwrite` knows of the stage's other readers.
        if old.strided != new.strided or (used != first and used >= barriers[first]):
            continue
        if isinstance(writer := instructions[first], ElidableCopy):
            if writer.elidable and writer.reads[0].buffer is old.buffer:
                aliases[output.replaces], writer.elided = number, True
        elif writer.phase is Phase.COMMIT and writer.may_overwrite(old.buffer, new):
            aliases[output.replaces] = number
    return aliases
