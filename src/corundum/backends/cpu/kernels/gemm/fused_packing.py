"""Packing B inside the GEMM kernel, a panel at a time, for a small M.

A separate packing kernel would be a pass over memory that so few rows cannot pay for. Here the next panel's source is
prefetched while this one is multiplied, and a packed panel never leaves the core's own caches.
"""

from dataclasses import dataclass

from corundum.backends.cpu.kernels.gemm.blocks import Matrix, ScratchBlocks
from corundum.backends.cpu.kernels.gemm.microkernel import INDIRECTION_ROWS
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView
from corundum.ir.symbolic import is_symbolic, upper_bound

_MOST_ROWS = 2 * INDIRECTION_ROWS  # Each block of rows packs every panel.
_LEAST_ELEMENTS = 1 << 14
"""A smaller B is packed within the cache anyway, and one kernel then serves every batch size."""


@dataclass(frozen=True)
class FusedPacking:
    """Packs a `[K, columns]` matrix that is contiguous along one of its axes."""

    columns: int
    stride: int
    """Along the other axis."""
    transposed: bool

    @classmethod
    def of(cls, b: BufferView, rows: int) -> "FusedPacking | None":
        """None if `b` is better packed beforehand: many blocks of `rows` share it, or many runs.

        Only this way packs a symbolic number of columns.
        """
        down, across = b.strides[-2:]
        beforehand = b.buffer.frozen or upper_bound(rows) > _MOST_ROWS or upper_bound(b.spec.size) < _LEAST_ELEMENTS
        if (beforehand and not is_symbolic(b.shape[-1])) or 1 not in (down, across):
            return None
        return cls(b.shape[-1], down if across == 1 else across, across != 1)

    def pack(
        self, blocks: ScratchBlocks, b: Pointer, k_index: Register, k_size: Register, column: Register, panel: Pointer
    ) -> None:
        """Pack `k_size` rows from `k_index` on, of the panel that starts at `column`."""
        k, source, out = blocks.k, Matrix(b, self.stride), Matrix(panel, blocks.microkernel.columns)
        end = (column + blocks.microkernel.columns).minimum(self.columns)
        if self.transposed:
            blocks.transpose(source.at(column, k_index), end - column, k_size, out)
            return
        for first, lanes in k.vectors(column, end, blocks.microkernel.columns, self.columns):
            with k.loop(k_size) as row:
                out.store(row, first - column, source.load(k_index + row, first, lanes))

    def enqueue_prefetches(
        self, blocks: ScratchBlocks, b: Pointer, k_index: Register, k_size: Register, column: Register
    ) -> None:
        source, width = Matrix(b, self.stride), (self.columns - column).minimum(blocks.microkernel.columns)
        if self.transposed:
            with blocks.k.loop(width) as row:
                blocks.prefetches.enqueue(source.at(column + row, k_index).start, k_size)
        else:
            with blocks.k.when(width > 0):
                blocks.enqueue_prefetches(source.at(k_index, column), k_size, blocks.microkernel.columns)
