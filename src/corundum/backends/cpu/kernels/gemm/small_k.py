"""Products of little depth, whose short chain runs on the totals while they are still in registers.

Here a detour through scratch memory would cost a good part of what the multiplications do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.value import Register
from corundum.backends.common.buffer_views import filled
from corundum.backends.common.strided_index import Taps, dot, unravel
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.microkernel import UNROLL, Microkernel
from corundum.backends.cpu.kernels.gemm.partition import partition
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView
from corundum.ir.spec import dense_strides

_MOST_DEPTH = 384
_MOST_BYTES = 256 << 10  # All the panels pass for each tile of rows, so they must stay in the second cache.
_LEAST_TILES = 8  # The last tile is computed whole, however few of its rows exist.


@dataclass(frozen=True)
class Shallow:
    tile: Microkernel
    taps: Taps
    length: int
    formula: Epilogue

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        tile, columns = self.tile, self.formula.columns or 0
        row_block, column_block = unravel(given.chunk, [given.column_blocks])
        top, left = row_block * given.pieces[0], column_block * given.pieces[1]
        bottom, right = (top + given.pieces[0]).minimum(given.rows), (left + given.pieces[1]).minimum(columns)
        with k.loop(top, bottom, tile.rows) as first:
            corners = [self.taps.corner((first + i).minimum(bottom - 1)) for i in range(tile.rows)]
            for column, width in k.vectors(left, right, tile.columns, columns):
                starts = range(0, width, tile.lanes)
                totals = self._multiply(k, given, corners, column, starts)
                for i in range(tile.rows):
                    with k.when(i == 0 or first + i < bottom):
                        sums = [(column + j, totals[i, j].shuffle(range(min(tile.lanes, width - j)))) for j in starts]
                        self.formula.vectors(k, given, first + i, sums, ahead=tile.rows)

    def _multiply(
        self, k: Kernel, given: KernelArguments, corners: list[list[Register]], column: Register, starts: range
    ) -> dict[tuple[int, int], Register]:
        tile, size = self.tile, self.taps.window.size
        totals = {(i, j): k.variable(k.constant(0, tile.dtype, tile.lanes)) for i in range(tile.rows) for j in starts}
        whole = self.length - self.length % UNROLL
        for tap in k.grid(size, unroll=1):
            a = [self.taps.address(given.a, given.zeros, corner, tap) for corner in corners]
            b = given.b + (column * prod(size) + dot(tap, dense_strides(size)) * tile.columns) * self.length
            with k.loop(0, whole, UNROLL) as level:
                level = k.opaque(level)
                for number in range(UNROLL):
                    tile.add_outer_product(k, totals, a, level + number, b + (level + number) * tile.columns)
            for number in range(whole, self.length):
                tile.add_outer_product(k, totals, a, number, b + number * tile.columns)
        return {cell: total.value for cell, total in totals.items()}


def multiply_shallow(
    steps: InstructionList,
    chain: CpuFusedOps,
    rows: Sequence[int],
    column: int,
    a: BufferView,
    taps: Taps,
    length: int,
    b: BufferView,
    tile: Microkernel,
) -> bool:
    """Add the product and return True, if it is of this kind."""
    height, width, depth = prod(chain.shape[axis] for axis in rows), chain.shape[column], taps.window.taps * length
    if depth > _MOST_DEPTH or b.spec.nbytes > _MOST_BYTES or height < _LEAST_TILES * tile.rows or not chain.is_short:
        return False
    (row_piece, row_blocks), (column_piece, column_blocks), _ = partition(tile, 1, height, width, depth, 1)
    formula, arguments = chain.bind(rows, [column], tile.lanes, width)
    arguments |= {
        "a": a,
        "b": b,
        "zeros": filled(0, a.spec.dtype, (length if taps.padded else 1,)),
        "rows": height,
        "pieces": [row_piece, column_piece],
        "column_blocks": column_blocks,
    }
    kernel = Shallow(tile, taps, length, formula)
    steps.launch(chain.label, kernel, arguments, row_blocks * column_blocks, chain.written, flops=chain.flops)
    return True
