"""The cache-blocked GEMM, for matrix multiplication and direct convolution.

An indirection buffer holds the address of each row's taps, so a convolution needs no im2col copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, lcm, prod
from typing import Any, NamedTuple

from corundum.backends.common.buffer_views import ceil_divide, filled, round_up
from corundum.backends.common.strided_index import StridedIndex, Taps, dot, unravel
from corundum.backends.cpu.kernels.fusion.elementwise import copy, elementwise_lanes, split_k, to_compute_dtype
from corundum.backends.cpu.kernels.fusion.epilogue import ROWS_AHEAD, Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.blocks import ScratchBlocks
from corundum.backends.cpu.kernels.gemm.fused_packing import FusedPacking
from corundum.backends.cpu.kernels.gemm.microkernel import (
    INDIRECTION_ROWS,
    Microkernel,
    MicrokernelArguments,
    call_microkernel,
)
from corundum.backends.cpu.kernels.gemm.narrow import Widening
from corundum.backends.cpu.kernels.gemm.partition import Segments, partition, refined, segment_bytes
from corundum.backends.cpu.kernels.gemm.small_k import lower_small_k
from corundum.backends.cpu.kernels.gemm.zero_points import ZeroPoints
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView
from corundum.ir.spec import dense_strides
from corundum.ir.symbolic import lower_bound, upper_bound

_FUSED_PANEL_BYTES = 64 << 10  # With fused packing, long contiguous reads matter more than fitting L1.
_SEGMENT_UNIT = 16
_COPIED_ELEMENTS = 1 << 17
_LEAST_SPLIT_K = 512  # Of one split of K. With less, storing the partial results costs too much.
_OWN_ROWS = 4
_BLOCK_ROWS, _BLOCK_COLUMNS = 64, 192


class GemmBatch(NamedTuple):
    """Independent GEMMs. Those of a batched matmul are stacked in the rows, a convolution's groups in the columns."""

    size: int = 1
    a: StridedIndex = StridedIndex((), (0,))
    b: StridedIndex = StridedIndex((), (0,))
    in_columns: bool = False

    def shape_of_each(self, rows: int, columns: int) -> tuple[int, int]:
        return (rows, columns // self.size) if self.in_columns else (rows // self.size, columns)

    def origin(self, number: Register, rows: Any, columns: int) -> tuple[Any, Any]:
        return (0, number * columns) if self.in_columns else (number * rows, 0)


@dataclass(frozen=True)
class Gemm:
    microkernel: Microkernel
    taps: Taps
    segments: Segments
    columns: int
    block_columns: int
    batch: GemmBatch
    epilogue: Epilogue
    packing: FusedPacking | Widening | None
    zero_points: ZeroPoints | None

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        microkernel, window = self.microkernel, self.taps.window
        batch_index, split, outer, inner = unravel(args.chunk, [args.splits, *args.blocks])
        row_block, column_block = (
            (args.rows_outside != 0).select(outer, inner),
            (args.rows_outside != 0).select(inner, outer),
        )
        top, left = row_block * args.pieces[0], column_block * args.pieces[1]
        bottom, right = (top + args.pieces[0]).minimum(args.rows), (left + args.pieces[1]).minimum(self.columns)
        segments = split * self.segments.total // args.splits, (split + 1) * self.segments.total // args.splits
        a, b = args.a + self.batch.a.offset(batch_index), args.b + self.batch.b.offset(batch_index)
        first_row, first_column = self.batch.origin(batch_index, args.rows, self.columns)

        width = self.block_columns
        # An odd count avoids cache-set conflicts.
        stride = width + microkernel.lanes * (1 - width // microkernel.lanes % 2)
        blocks = ScratchBlocks(k, args, microkernel)
        scratch, prefetches = blocks.scratch, blocks.prefetches
        longest = self.segments.taps_each * self.segments.length_each
        buffer = scratch.floats(longest * microkernel.columns) if self.packing else b
        first_panel = batch_index * ceil_divide(self.columns, microkernel.columns)
        out, indirection = scratch.floats(INDIRECTION_ROWS * stride), scratch.addresses(INDIRECTION_ROWS * window.taps)
        first_row += split * args.split_rows
        partial_index = row_block if self.batch.in_columns else batch_index * args.row_blocks + row_block
        with k.loop(top, bottom, args.block_rows) as start:
            count = (bottom - start).minimum(args.block_rows)
            with k.loop(count) as row:
                corner = self.taps.corner(start + row)
                for tap in k.grid(window.size):
                    address = self.taps.address(a, args.zeros, corner, tap).address
                    indirection.store(row + dot(tap, dense_strides(window.size)) * INDIRECTION_ROWS, address)
            with k.loop(left, right, width) as begin:
                columns = begin, (begin + width).minimum(right)
                prefetches.clear()
                self.epilogue.enqueue_prefetches(args, prefetches, first_row + start, count, columns, first_column)
                if rows := self.taps.rows:  # Prefetch the rows that this thread is likely to get next.
                    with k.when((columns[1] == self.columns) & (left == 0)):
                        following = start + count, (start + 2 * count).minimum(args.rows)
                        prefetches.enqueue_rows(a, rows, following, self.segments.length)
                whole = MicrokernelArguments(count, indirection, b, out, stride, 0, b)
                self._multiply(blocks, whole, segments, columns, buffer, first_panel)
                with k.loop(count) as row:
                    sums: Any = out + (row * stride - begin)
                    if self.zero_points:
                        sums = self.zero_points.centred(args, start + row, sums, first_panel * microkernel.columns)
                    self.epilogue.row(
                        k, args, first_row + start + row, columns, sums, partial_index, first_column, (ROWS_AHEAD, 0)
                    )

    def _multiply(
        self,
        blocks: ScratchBlocks,
        whole: MicrokernelArguments,
        segments: tuple[Register, Register],
        columns: tuple[Register, Register],
        buffer: Pointer,
        first_panel: Register,
    ) -> None:
        """One block, by K segments and panels. With fused packing, each panel is first packed into `buffer`."""
        k, args, width, length = blocks.k, blocks.args, self.microkernel.columns, self.segments.length
        size = self.microkernel.panel_size
        with k.loop(*segments) as segment:
            first_tap, taps, shift, k_size = self.segments.piece(segment)
            indirection = whole.indirection + first_tap * INDIRECTION_ROWS
            if args.a.dtype != self.microkernel.a:
                indirection = self._to_float32(k, args, whole, shift, k_size)
            with k.loop(*columns, width) as column:
                # Next come the block's other panels, then its other segments, then most likely the next block.
                k_index, within = first_tap * length + shift, column + width < columns[1]
                next_column = (within | (segment + 1 == segments[1])).select(column + width, columns[0])
                next_segment = within.select(segment, (segment + 1 < segments[1]).select(segment + 1, segments[0]))
                next_tap, next_taps, next_shift, next_k_size = self.segments.piece(next_segment)
                next_index = next_tap * length + next_shift
                if self.packing:
                    self.packing.pack(blocks, whole.b, k_index, taps * k_size, column, buffer)
                    blocks.prefetches.clear_if_drained()
                    self.packing.enqueue_prefetches(blocks, whole.b, next_index, next_taps * next_k_size, next_column)
                    panel = ahead = buffer
                else:
                    panel = whole.b + (column // width * size(self.segments.taps * length) + size(k_index))
                    ahead = whole.b + (next_column // width * size(self.segments.taps * length) + size(next_index))
                out = whole.out + (column - columns[0])
                block = MicrokernelArguments(
                    whole.rows,
                    indirection,
                    panel,
                    out,
                    whole.out_stride,
                    k_size,
                    ahead,
                    segment - segments[0],
                    taps,
                    shift,
                )
                if self.zero_points:
                    args.microkernel = self.zero_points.microkernel(args, first_panel + column // width)
                call_microkernel(k, args, blocks.prefetches, block)

    def _to_float32(
        self, k: Kernel, args: KernelArguments, whole: MicrokernelArguments, shift: Register, k_size: Register
    ) -> Pointer:
        """Convert a K segment of half-precision rows of one tap to float32. Returns the copy's indirection buffer."""
        indirection: Pointer = whole.indirection + INDIRECTION_ROWS
        stride = (ceil_divide(self.segments.length_each, 16) | 1) * 16
        copies = (indirection + INDIRECTION_ROWS).cast(self.microkernel.dtype)
        with k.loop(whole.rows) as row:
            source, copy = Pointer.at(whole.indirection.load(row), args.a.dtype) + shift, copies + row * stride
            for element, lanes in k.vectors(0, k_size, _SEGMENT_UNIT, self.segments.length):
                copy.store(element, source.load(element, lanes))
            indirection.store(row, (copy + -shift).address)
        return indirection


def as_rows(instructions: InstructionList, a: BufferView, inner: int, taps: int = 1) -> BufferView:
    """`a` as `lower_gemm` takes it. Half precision stays if the kernel can convert it and a copy would be large."""
    return a if taps == 1 and upper_bound(a.spec.size) > _COPIED_ELEMENTS else to_compute_dtype(instructions, a, inner)


def lower_gemm(
    instructions: InstructionList,
    fused: CpuFusedOps,
    rows: Sequence[int],
    column: int,
    a: BufferView,
    taps: Taps,
    length: int,
    b: BufferView,
    microkernel: Microkernel,
    batch: GemmBatch,
    packing: FusedPacking | Widening | None = None,
    integer: tuple[ZeroPoints, dict[str, Any]] | None = None,
) -> None:
    """Multiply the rows of `a`, `length` elements at each tap, by `b`, with `fused` as the epilogue.

    `b` is already packed in panels, unless a `FusedPacking` is given. `integer` is what `zero_points` gave.
    """
    if (
        batch.size == 1
        and not packing
        and microkernel.is_plain
        and lower_small_k(instructions, fused, rows, column, a, taps, length, b, microkernel)
    ):
        return
    split_rows = prod(fused.shape[axis] for axis in rows)
    height, width = batch.shape_of_each(split_rows, fused.shape[column])
    k_size, panel_bytes = (
        taps.window.taps * length,
        _FUSED_PANEL_BYTES if type(packing) is FusedPacking else segment_bytes(instructions.target),
    )
    unit = lcm(_SEGMENT_UNIT, (packing.narrow if isinstance(packing, Widening) else microkernel).depth)
    most = panel_bytes * unit // (microkernel.panel_size(unit) * microkernel.b.itemsize)
    segments = Segments.of(taps.window.taps, length, most, unit)
    padding = filled(0, a.spec.dtype, (length if taps.padded else 1,))
    if integer and taps.padded:
        copy(instructions, integer[1]["zero"], padding := BufferView.new(padding.spec), "pad")
    most_splits, block_rows = (
        1 if integer else min(lower_bound(segments.total), upper_bound(k_size) // _LEAST_SPLIT_K),
        INDIRECTION_ROWS if packing else _BLOCK_ROWS,
    )
    plan = partition(microkernel, batch.size, height, width, k_size, most_splits, packs=packing is not None)
    plan = refined(
        plan, microkernel, batch.size, height, width, k_size, instructions.threads, fused.reduces, bool(packing)
    )
    (row_piece, row_blocks), (column_piece, column_blocks), splits = plan
    partials = row_blocks * (1 if batch.in_columns else batch.size)
    # Each thread takes a run of chunks. If those share rows, it reads its own results from the previous kernel, which
    # is worth several times as much as reading only its own share of the weights.
    rows_outside = upper_bound(_OWN_ROWS * height * (length + width)) >= upper_bound(k_size * width)
    with split_k(instructions, fused, rows, column, splits) as (fused, rows, column):
        if splits > 1 or (
            upper_bound(column_blocks) > 1 and (upper_bound(row_blocks) == 1 or not rows_outside)
        ):  # Threads share every row.
            fused = fused.for_other_threads(instructions.target, fused.written)
        epilogue, arguments = fused.bind(
            rows, [column], gcd(elementwise_lanes(instructions.target), microkernel.columns), width, partials
        )
        arguments |= {
            "a": a,
            "b": b,
            "zeros": padding,
            **(integer[1] if integer else {"microkernel": microkernel}),
            "rows": height,
            "splits": splits,
            "split_rows": split_rows,
            "pieces": [row_piece, column_piece],
            "blocks": [row_blocks, column_blocks] if rows_outside else [column_blocks, row_blocks],
            "row_blocks": row_blocks,
            "rows_outside": int(rows_outside),
            "block_rows": round_up(ceil_divide(row_piece, ceil_divide(row_piece, block_rows)), microkernel.rows),
        }
        block_columns = round_up(min(upper_bound(width), _BLOCK_COLUMNS), microkernel.columns)
        each, zero_points = batch._replace(size=0), integer[0] if integer else None
        kernel = Gemm(microkernel, taps, segments, width, block_columns, each, epilogue, packing, zero_points)
        chunks = batch.size * splits * row_blocks * column_blocks
        instructions.launch(fused.label, kernel, arguments, chunks, fused.written, flops=fused.flops)
