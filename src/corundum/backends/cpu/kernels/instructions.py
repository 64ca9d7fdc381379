"""The list of instructions that a fusion group is lowered into, and how work is cut into chunks."""

from collections.abc import Iterable
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.cpu.runtime.launch import Arguments, Chunked, Launch
from corundum.backends.dsl.target import Target
from corundum.compiler.plan import BufferView, Instruction
from corundum.ir.symbolic import map_symbolic, minimum, settled, upper_bound
from corundum.ir.symbolic.evaluation import lift

CHUNKS = 64
"""The chunks of a large kernel, as far as they split its sums. That is fixed, so no result depends on the threads."""
_CHUNKS_PER_THREAD = 4
CHUNK_ELEMENTS = 8192
"""The least work that is worth handing to another thread, for a memory-bound kernel."""
CHUNK_FLOPS = 600_000
"""The same, for a compute-bound kernel."""


def chunks_for(work: int, least: int = CHUNK_ELEMENTS, threads: int = 1) -> int:
    """Only a kernel whose chunks share no sum may give its `threads`."""
    return min(max(upper_bound(work) // least, 1), max(CHUNKS, _CHUNKS_PER_THREAD * threads))


def outnumber_chunks(threads: int) -> bool:
    """Whether they are so many that `CHUNKS` would leave some idle for long."""
    return 2 * _CHUNKS_PER_THREAD * threads > CHUNKS


def makespan(chunks: int, each: float, threads: int) -> float:
    """The time of so many equal chunks. The last is taken to be a little late."""
    return (ceil_divide(chunks, threads) + 0.1) * each


def cut(length: int, pieces: int, unit: int = 1) -> tuple[int, int]:
    """A piece's length in whole units, and the count of pieces: at least as many as asked for, if there are units.

    A symbolic length is cut so at its upper bound. Below that it has fewer pieces of about the same length.
    """
    return cut_evenly(length, max(ceil_divide(upper_bound(length), unit) // upper_bound(pieces), 1) * unit, unit)


def cut_evenly(length: int, longest: int, unit: int = 1) -> tuple[int, int]:
    """As `cut`, into the fewest pieces that are no longer than `longest`, a multiple of `unit`."""
    count = ceil_divide(length, longest)
    return minimum(round_up(ceil_divide(length, count), unit), longest), count


def _as_hole(size: int) -> int:
    """A kernel may branch on whether a length or a stride is 0 or 1, so those values stay constants."""
    return settled(size) if size > 1 or size < -1 else int(size)


class InstructionList(list[Instruction]):
    def __init__(self, target: Target, winograd: bool, threads: int, symbolic: bool = False) -> None:
        super().__init__()
        self.target, self.winograd, self.threads, self.symbolic = target, winograd, threads, symbolic

    def launch(
        self,
        label: str,
        kernel: Chunked,
        arguments: Arguments,
        chunks: int,
        writes: Iterable[BufferView],
        rounds: int = 1,
        **details: Any,
    ) -> None:
        """Every view among the arguments is read, unless it is in `writes`.

        The symbolic sizes in the kernel's description become further arguments, and its code sees registers for them.
        """
        if self.symbolic:
            kernel, sizes = lift(map_symbolic(kernel, _as_hole))
            arguments = {**arguments, "holes": sizes} if sizes else arguments
        launch, written = Launch.of(kernel, arguments, rounds), tuple(writes)
        reads = tuple(view for view in launch.flat() if isinstance(view, BufferView) and view not in written)
        self.append(Instruction(label, reads, written, launch, chunks=chunks, **details))
