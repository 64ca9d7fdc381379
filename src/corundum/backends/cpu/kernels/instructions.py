"""The list of instructions that a fusion group is lowered into, and how work is cut into chunks."""

from collections.abc import Iterable
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.cpu.runtime.launch import Arguments, Chunked, Launch
from corundum.backends.dsl.target import Target
from corundum.compiler.plan import BufferView, Instruction

CHUNKS = 64
"""The chunks of a large kernel. It is independent of the thread count, so that results are too."""
CHUNK_ELEMENTS = 8192
"""The least work that is worth handing to another thread, for a memory-bound kernel."""
CHUNK_FLOPS = 600_000
"""The same, for a compute-bound kernel."""


def chunks_for(work: int, least: int = CHUNK_ELEMENTS) -> int:
    return min(max(work // least, 1), CHUNKS)


def cut(length: int, pieces: int, unit: int = 1) -> tuple[int, int]:
    """A piece's length in whole units, and the count of pieces: at least as many as asked for, if there are units."""
    piece = max(ceil_divide(length, unit) // pieces, 1) * unit
    count = ceil_divide(length, piece)
    return round_up(ceil_divide(length, count), unit), count


class InstructionList(list[Instruction]):
    def __init__(self, target: Target, winograd: bool) -> None:
        super().__init__()
        self.target, self.winograd = target, winograd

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
        """Every view among the arguments is read, unless it is in `writes`."""
        launch, written = Launch(kernel, arguments, rounds), tuple(writes)
        reads = tuple(view for view in launch.flat() if isinstance(view, BufferView) and view not in written)
        self.append(Instruction(label, reads, written, launch, chunks=chunks, **details))
