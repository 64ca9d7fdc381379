"""Matrix products and direct convolutions. A table gives the address of each row's taps, so the image is not copied."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import Any, NamedTuple

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.value import Register
from corundum.backends.common.buffer_views import ceil_divide, filled, round_up
from corundum.backends.common.strided_index import StridedIndex, Taps, dot, unravel
from corundum.backends.cpu.kernels.fusion.elementwise import in_parts, in_working_dtype, sweep_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import ROWS_AHEAD, Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.blocks import Blocks
from corundum.backends.cpu.kernels.gemm.fused_packing import Unpacked
from corundum.backends.cpu.kernels.gemm.microkernel import TABLE_ROWS, Microkernel, MicrokernelArguments, multiply_block
from corundum.backends.cpu.kernels.gemm.partition import Segments, partition
from corundum.backends.cpu.kernels.gemm.small_k import multiply_shallow
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView
from corundum.ir.spec import dense_strides

_PANEL_BYTES = 24 << 10  # Of one segment of a panel, which stays in the first cache while the rows pass.
_UNPACKED_BYTES = 64 << 10  # Long runs of its source matter more there than a panel in the first cache.
_SEGMENT_UNIT = 16
_COPIED_ELEMENTS = 1 << 17
_PART_DEPTH = 512  # Less, and storing a part's result shows beside computing it.
_OWN_ROWS = 4
_BLOCK_ROWS, _BLOCK_COLUMNS = 64, 192


class Batch(NamedTuple):
    """Independent products. A stack's matrices follow each other in the rows, a convolution's groups in the columns."""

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
    tile: Microkernel
    taps: Taps
    segments: Segments
    columns: int
    stack: Batch
    formula: Epilogue
    unpacked: Unpacked | None

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        tile, window = self.tile, self.taps.window
        member, part, outer, inner = unravel(given.chunk, [given.parts, *given.blocks])
        row_block, column_block = (
            (given.rows_outside != 0).select(outer, inner),
            (given.rows_outside != 0).select(inner, outer),
        )
        top, left = row_block * given.pieces[0], column_block * given.pieces[1]
        bottom, right = (top + given.pieces[0]).minimum(given.rows), (left + given.pieces[1]).minimum(self.columns)
        segments = part * self.segments.total // given.parts, (part + 1) * self.segments.total // given.parts
        a, b = given.a + self.stack.a.offset(member), given.b + self.stack.b.offset(member)
        first_row, first_column = self.stack.origin(member, given.rows, self.columns)

        width = round_up(min(self.columns, _BLOCK_COLUMNS), tile.columns)
        stride = width + tile.lanes * (1 - width // tile.lanes % 2)  # An odd count of vectors spreads over the cache.
        blocks = Blocks(k, given, tile)
        scratch, wishes = blocks.scratch, blocks.wishes
        room = scratch.floats(self.segments.length_each * tile.columns) if self.unpacked else b
        out, table = scratch.floats(TABLE_ROWS * stride), scratch.addresses(TABLE_ROWS * window.taps)
        first_row += part * given.part_rows
        total = row_block if self.stack.in_columns else member * given.row_blocks + row_block
        with k.loop(top, bottom, given.block_rows) as start:
            count = (bottom - start).minimum(given.block_rows)
            with k.loop(count) as row:
                corner = self.taps.corner(start + row)
                for tap in k.grid(window.size):
                    address = self.taps.address(a, given.zeros, corner, tap).address
                    table.store(row + dot(tap, dense_strides(window.size)) * TABLE_ROWS, address)
            with k.loop(left, right, width) as begin:
                columns = begin, (begin + width).minimum(right)
                wishes.clear()
                self.formula.wish(given, wishes, first_row + start, count, columns, first_column)
                if rows := self.taps.rows:  # Those that this thread is likely to meet next.
                    with k.when((columns[1] == self.columns) & (left == 0)):
                        following = start + count, (start + 2 * count).minimum(given.rows)
                        wishes.add_rows(a, rows, following, self.segments.length)
                self._multiply(
                    blocks, MicrokernelArguments(count, table, b, out, stride, 0, b), segments, columns, room
                )
                with k.loop(count) as row:
                    sums = out + (row * stride - begin)
                    self.formula.row(
                        k, given, first_row + start + row, columns, sums, total, first_column, (ROWS_AHEAD, 0)
                    )

    def _multiply(
        self,
        blocks: Blocks,
        whole: MicrokernelArguments,
        segments: tuple[Register, Register],
        columns: tuple[Register, Register],
        room: Pointer,
    ) -> None:
        """One block, by segments of the depth and by panels. An unpacked panel is packed into `room`."""
        k, given, width, length = blocks.k, blocks.given, self.tile.columns, self.segments.length
        panel_size = self.segments.taps * length * width
        with k.loop(*segments) as segment:
            first_tap, taps, shift, depth = self.segments.piece(segment)
            table = whole.table + first_tap * TABLE_ROWS
            if given.a.dtype != self.tile.dtype:
                table = self._widen(k, given, whole, shift, depth)
            with k.loop(*columns, width) as column:
                # Next come the block's other panels, then its other segments, then most likely the next block.
                level, within = first_tap * length + shift, column + width < columns[1]
                next_column = (within | (segment + 1 == segments[1])).select(column + width, columns[0])
                next_segment = within.select(segment, (segment + 1 < segments[1]).select(segment + 1, segments[0]))
                next_tap, _, next_shift, next_depth = self.segments.piece(next_segment)
                if self.unpacked:
                    self.unpacked.pack(blocks, whole.b, level, depth, column, room)
                    blocks.wishes.forget_granted()
                    self.unpacked.wish(blocks, whole.b, next_shift, next_depth, next_column)
                    panel = ahead = room
                else:
                    panel = whole.b + (column // width * panel_size + level * width)
                    ahead = whole.b + (next_column // width * panel_size + (next_tap * length + next_shift) * width)
                out = whole.out + (column - columns[0])
                block = MicrokernelArguments(
                    whole.rows, table, panel, out, whole.out_stride, depth, ahead, segment - segments[0], taps, shift
                )
                multiply_block(k, given, blocks.wishes, block)

    def _widen(
        self, k: Kernel, given: KernelArguments, whole: MicrokernelArguments, shift: Register, depth: Register
    ) -> Pointer:
        """Copy a segment of narrow rows, which have one tap, behind the block's table. Returns the copy's table."""
        table: Pointer = whole.table + TABLE_ROWS
        stride = (ceil_divide(self.segments.length_each, 16) | 1) * 16
        copies = (table + TABLE_ROWS).cast(self.tile.dtype)
        with k.loop(whole.rows) as row:
            source, copy = Pointer.at(whole.table.load(row), given.a.dtype) + shift, copies + row * stride
            for element, lanes in k.vectors(0, depth, _SEGMENT_UNIT, self.segments.length):
                copy.store(element, source.load(element, lanes))
            table.store(row, (copy + -shift).address)
        return table


def as_rows(steps: InstructionList, a: BufferView, inner: int, taps: int = 1) -> BufferView:
    """`a` as `multiply` takes it. Narrow floats stay if the kernel can widen them, and a copy would leave the cache."""
    return a if taps == 1 and a.spec.size > _COPIED_ELEMENTS else in_working_dtype(steps, a, inner)


def multiply(
    steps: InstructionList,
    chain: CpuFusedOps,
    rows: Sequence[int],
    column: int,
    a: BufferView,
    taps: Taps,
    length: int,
    b: BufferView,
    tile: Microkernel,
    stack: Batch,
    unpacked: Unpacked | None = None,
) -> None:
    """Seed `chain` with the rows of `a`, `length` elements at each tap, times `b`: in panels, unless `unpacked`."""
    if stack.size == 1 and not unpacked and multiply_shallow(steps, chain, rows, column, a, taps, length, b, tile):
        return
    part_rows = prod(chain.shape[axis] for axis in rows)
    height, width = stack.shape_of_each(part_rows, chain.shape[column])
    depth, panel_bytes = taps.window.taps * length, _UNPACKED_BYTES if unpacked else _PANEL_BYTES
    most = panel_bytes // (tile.columns * tile.dtype.itemsize)
    segments = Segments.of(taps.window.taps, length, most, _SEGMENT_UNIT)
    most_parts, block_rows = min(segments.total, depth // _PART_DEPTH), TABLE_ROWS if unpacked else _BLOCK_ROWS
    plan = partition(tile, stack.size, height, width, depth, most_parts, packs=unpacked is not None)
    (row_piece, row_blocks), (column_piece, column_blocks), parts = plan
    totals = row_blocks * (1 if stack.in_columns else stack.size)
    # Each thread takes a run of chunks. With a share of the rows it meets its own results from the kernel before,
    # which is worth several times as much as sharing out the weights.
    rows_outside = _OWN_ROWS * height * (length + width) >= depth * width
    with in_parts(steps, chain, rows, column, parts) as (chain, rows, column):
        if parts > 1 or (column_blocks > 1 and (row_blocks == 1 or not rows_outside)):  # Threads share every row.
            chain = chain.for_other_threads(steps.target, chain.written)
        formula, arguments = chain.bind(rows, [column], gcd(sweep_lanes(steps.target), tile.columns), width, totals)
        arguments |= {
            "a": a,
            "b": b,
            "zeros": filled(0, a.spec.dtype, (length if taps.padded else 1,)),
            "tile": tile,
            "rows": height,
            "parts": parts,
            "part_rows": part_rows,
            "pieces": [row_piece, column_piece],
            "blocks": [row_blocks, column_blocks] if rows_outside else [column_blocks, row_blocks],
            "row_blocks": row_blocks,
            "rows_outside": int(rows_outside),
            "block_rows": round_up(ceil_divide(row_piece, ceil_divide(row_piece, block_rows)), tile.rows),
        }
        kernel = Gemm(tile, taps, segments, width, stack._replace(size=0), formula, unpacked)
        chunks = stack.size * parts * row_blocks * column_blocks
        steps.launch(chain.label, kernel, arguments, chunks, chain.written, flops=chain.flops)
