"""The GEMM for a small K, whose short epilogue runs on the accumulators while they are still in registers.

With so few FMAs for each result, a detour through scratch memory would be a large part of the time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from corundum.backends.common.buffer_views import filled
from corundum.backends.common.strided_index import Taps, dot, unravel
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.microkernel import UNROLL, Microkernel
from corundum.backends.cpu.kernels.gemm.partition import partition, refined
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView
from corundum.ir.spec import dense_strides
from corundum.ir.symbolic import is_symbolic, upper_bound

_MOST_K = 384
_LEAST_TILES = 8  # The last register tile is computed whole, however few of its rows exist.


@dataclass(frozen=True)
class SmallKGemm:
    microkernel: Microkernel
    taps: Taps
    length: int
    epilogue: Epilogue

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        microkernel, columns = self.microkernel, self.epilogue.columns or 0
        row_block, column_block = unravel(args.chunk, [args.column_blocks])
        top, left = row_block * args.pieces[0], column_block * args.pieces[1]
        bottom, right = (top + args.pieces[0]).minimum(args.rows), (left + args.pieces[1]).minimum(columns)
        with k.loop(top, bottom, microkernel.rows) as first:
            corners = [self.taps.corner((first + i).minimum(bottom - 1)) for i in range(microkernel.rows)]
            for column, width in k.vectors(left, right, microkernel.columns, columns):
                starts = range(0, width, microkernel.lanes)
                accumulators = self._multiply(k, args, corners, column, starts)
                for i in range(microkernel.rows):
                    with k.when(i == 0 or first + i < bottom):
                        sums = [
                            (column + j, accumulators[i, j].shuffle(range(min(microkernel.lanes, width - j))))
                            for j in starts
                        ]
                        self.epilogue.vectors(k, args, first + i, sums, ahead=microkernel.rows)

    def _multiply(
        self, k: Kernel, args: KernelArguments, corners: list[list[Register]], column: Register, starts: range
    ) -> dict[tuple[int, int], Register]:
        microkernel, size = self.microkernel, self.taps.window.size
        accumulators = {
            (i, j): k.variable(k.constant(0, microkernel.dtype, microkernel.lanes))
            for i in range(microkernel.rows)
            for j in starts
        }
        whole = self.length - self.length % UNROLL
        for tap in k.grid(size, unroll=1):
            a = [self.taps.address(args.a, args.zeros, corner, tap) for corner in corners]
            b = args.b + (column * prod(size) + dot(tap, dense_strides(size)) * microkernel.columns) * self.length
            with k.loop(0, whole, UNROLL) as k_index:
                k_index = k.opaque(k_index)
                for number in range(UNROLL):
                    microkernel.add_outer_product(
                        k, accumulators, a, k_index + number, b + (k_index + number) * microkernel.columns
                    )
            for number in range(whole, self.length):
                microkernel.add_outer_product(k, accumulators, a, number, b + number * microkernel.columns)
        return {cell: accumulator.value for cell, accumulator in accumulators.items()}


def lower_small_k(
    instructions: InstructionList,
    fused: CpuFusedOps,
    rows: Sequence[int],
    column: int,
    a: BufferView,
    taps: Taps,
    length: int,
    b: BufferView,
    microkernel: Microkernel,
) -> bool:
    """Lower the GEMM and return True, if it is of this kind."""
    height, width, k_size = prod(fused.shape[axis] for axis in rows), fused.shape[column], taps.window.taps * length
    if (
        is_symbolic((width, k_size))
        or k_size > _MOST_K
        or b.spec.nbytes > instructions.target.l2_bytes // 4  # Each register tile of rows reads all the panels.
        or upper_bound(height) < _LEAST_TILES * microkernel.rows
        or not fused.is_short
    ):
        return False
    sizes = microkernel, 1, height, width, k_size
    (row_piece, row_blocks), (column_piece, column_blocks), _ = refined(
        partition(*sizes, 1), *sizes, instructions.threads
    )
    epilogue, arguments = fused.bind(rows, [column], microkernel.lanes, width)
    arguments |= {
        "a": a,
        "b": b,
        "zeros": filled(0, a.spec.dtype, (length if taps.padded else 1,)),
        "rows": height,
        "pieces": [row_piece, column_piece],
        "column_blocks": column_blocks,
    }
    kernel = SmallKGemm(microkernel, taps, length, epilogue)
    instructions.launch(fused.label, kernel, arguments, row_blocks * column_blocks, fused.written, flops=fused.flops)
    return True
