"""The second factor of a product of few rows, which each chunk packs for itself, a panel at a time.

Packing it beforehand would be a pass over memory that so few rows cannot pay for. Here the next panel's source is
fetched while this one is multiplied, and a packed panel never leaves the core's own caches.
"""

from dataclasses import dataclass

from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.value import Register
from corundum.backends.cpu.kernels.gemm.blocks import Blocks, Matrix
from corundum.backends.cpu.kernels.gemm.microkernel import TABLE_ROWS
from corundum.compiler.plan import BufferView

_MOST_ROWS = 2 * TABLE_ROWS  # Each block of rows packs every panel.
_LEAST_ELEMENTS = 1 << 14
"""A smaller factor is packed within the cache anyway, and one kernel then serves every batch size."""


@dataclass(frozen=True)
class Unpacked:
    """A `[depth, columns]` matrix that is contiguous along one of its axes."""

    columns: int
    stride: int
    """Along the other axis."""
    transposed: bool

    @classmethod
    def of(cls, b: BufferView, rows: int) -> "Unpacked | None":
        """None if `b` is better packed beforehand: many blocks of `rows` share it, or many runs."""
        down, across = b.strides[-2:]
        if b.buffer.frozen or rows > _MOST_ROWS or b.spec.size < _LEAST_ELEMENTS or 1 not in (down, across):
            return None
        return cls(b.shape[-1], down if across == 1 else across, across != 1)

    def pack(
        self, blocks: Blocks, b: Pointer, level: Register, depth: Register, column: Register, panel: Pointer
    ) -> None:
        """`depth` levels from `level` on, of the panel that starts at `column`."""
        k, source, out = blocks.k, Matrix(b, self.stride), Matrix(panel, blocks.tile.columns)
        end = (column + blocks.tile.columns).minimum(self.columns)
        if self.transposed:
            blocks.transpose(source.at(column, level), end - column, depth, out)
            return
        for first, lanes in k.vectors(column, end, blocks.tile.columns, self.columns):
            with k.loop(depth) as row:
                out.store(row, 0, source.load(level + row, first, lanes))

    def wish(self, blocks: Blocks, b: Pointer, level: Register, depth: Register, column: Register) -> None:
        source, width = Matrix(b, self.stride), (self.columns - column).minimum(blocks.tile.columns)
        if self.transposed:
            with blocks.k.loop(width) as row:
                blocks.wishes.add(source.at(column + row, level).start, depth)
        else:
            with blocks.k.when(width > 0):
                blocks.wish(source.at(level, column), depth, blocks.tile.columns)
