"""Sums of outer products, `a.T @ b`: the gradient of a linear layer's or a convolution's weights.

The depth is the batch, so it is long and known only at run time. The operands are copied in blocks of it: by each
chunk as it goes, or beforehand if many chunks need the same block.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import Any, TypeAlias

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.value import Register
from corundum.backends.common.buffer_views import ceil_divide, filled
from corundum.backends.common.strided_index import StridedIndex, Taps, unravel
from corundum.backends.cpu.kernels.fusion.elementwise import in_parts, sweep_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import ROWS_AHEAD, Access, Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.blocked import Batch
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, multiply_block
from corundum.backends.cpu.kernels.gemm.partition import SHARED_BY, Segments, partition
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.spec import Spec

_DEPTH = 128
_LARGEST = (288, 192)  # The rows and columns of a chunk, whose blocks then share the second cache.

Store: TypeAlias = Callable[[Pointer, Register], None]


def _levels(given: KernelArguments, block: Register) -> tuple[Register, Register]:
    """The first level of a block of the depth, and their count."""
    start = block * given.block
    return start, (given.depth - start).minimum(given.block)


@dataclass(frozen=True)
class Left:
    """The result's rows are the taps times the `length` of each. A strip is one segment of those, `[depth, step]`."""

    taps: Taps
    length: int
    members: StridedIndex

    def piece(self, given: KernelArguments, strip: Register) -> tuple[Register, Register, Register, Register]:
        return Segments(self.taps.window.taps, self.length, *given.segment).piece(strip)

    def copy(
        self,
        k: Kernel,
        given: KernelArguments,
        member: Register,
        strip: Register,
        block: Register,
        out: Pointer,
        store: Store,
    ) -> None:
        (first_tap, taps, shift, length), (start, count) = self.piece(given, strip), _levels(given, block)
        a = given.a + self.members.offset(member)
        with k.loop(taps) as number:
            tap = unravel(first_tap + number, self.taps.window.size[1:])[: len(self.taps.image)]
            with k.loop(count) as level:
                source = self.taps.address(a, given.zeros, self.taps.corner(start + level), tap) + shift
                destination = out + (level * given.step + number * length)
                for element, lanes in k.vectors(0, length, sweep_lanes(k.target), self.length):
                    store(destination + element, source.load(element, lanes))

    def wish(
        self,
        given: KernelArguments,
        wishes: PrefetchQueue,
        member: Register,
        strip: Register,
        levels: tuple[Register, Register],
    ) -> None:
        if rows := self.taps.rows:  # Overlapping taps come mostly from the cache.
            _, _, shift, length = self.piece(given, strip)
            wishes.add_rows(given.a + (shift + self.members.offset(member)), rows, levels, length)


@dataclass(frozen=True)
class Right:
    """A strip is `width` of the result's columns, as panels."""

    access: Access
    columns: int
    panel: int
    members: StridedIndex

    def piece(self, given: KernelArguments, strip: Register) -> tuple[Register, Register]:
        return strip * given.width, (strip * given.width + given.width).minimum(self.columns)

    def copy(
        self,
        k: Kernel,
        given: KernelArguments,
        member: Register,
        strip: Register,
        block: Register,
        out: Pointer,
        store: Store,
    ) -> None:
        (left, right), (start, count), step = self.piece(given, strip), _levels(given, block), self.access.step
        with k.loop(count) as level:
            source = given.b + self.members.offset(member) + self.access.rows.offset(start + level)
            destination = k.variable((out + level * self.panel).address)
            for column, lanes in k.vectors(left, right, self.panel, self.columns):
                panel = Pointer.at(destination.value, out.dtype)
                store(panel, source.load(column * step, lanes, step).broadcast(lanes))
                destination.value = (panel + count * self.panel).address

    def wish(
        self,
        given: KernelArguments,
        wishes: PrefetchQueue,
        member: Register,
        strip: Register,
        levels: tuple[Register, Register],
    ) -> None:
        if self.access.step == 1:
            left, right = self.piece(given, strip)
            wishes.add_rows(given.b + (left + self.members.offset(member)), self.access.rows, levels, right - left)


@dataclass(frozen=True)
class CopyAll:
    """Copies one operand into `[members, strips, blocks]` of `size` elements each."""

    operand: Left | Right

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        first = given.chunk * given.piece
        with k.loop(first, (first + given.piece).minimum(given.count)) as number:
            member, block, strip = unravel(number, [given.depth_blocks, given.strips])
            out = given.out + ((member * given.strips + strip) * given.depth_blocks + block) * given.size
            self.operand.copy(k, given, member, strip, block, out, k.store_uncached)


@dataclass(frozen=True)
class OuterProducts:
    """A chunk has a strip of each operand, and a part of the blocks of the depth."""

    tile: Microkernel
    operands: tuple[Left, Right]
    shared: tuple[bool, bool]
    stack: Batch
    formula: Epilogue

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        tile, (a, b) = self.tile, self.operands
        member, part, *strips = unravel(given.chunk, [given.parts, *given.strips])
        (first_tap, taps, shift, length), (left, right) = a.piece(given, strips[0]), b.piece(given, strips[1])
        first_row, first_column = self.stack.origin(member, a.taps.window.taps * a.length, b.columns)
        first_row += part * given.part_rows + first_tap * a.length + shift
        first, last = part * given.depth_blocks // given.parts, (part + 1) * given.depth_blocks // given.parts

        scratch, wishes, rows = Scratch(given, tile.dtype), PrefetchQueue(k, given), taps * length
        out, table = scratch.floats(rows * given.width), scratch.addresses(rows)
        rooms = [scratch.floats(given.block * width) for width in (given.step, given.width)]
        with k.loop(first, last) as block:
            (_, count), ends = _levels(given, block), block + 1 == last
            wishes.clear()
            with k.when(ends):
                self.formula.wish(given, wishes, first_row, rows, (left, right), first_column)
            # After its last block, this thread is likely to begin the next chunk.
            next_member, next_part, *next_strips = unravel(
                (given.chunk + ends.astype(int64)).minimum(given.chunks - 1), [given.parts, *given.strips]
            )
            next_block = ends.select(next_part * given.depth_blocks // given.parts, block + 1)
            blocks = []
            for side in range(2):
                blocks.append(self._supply(k, given, side, member, strips[side], block, rooms[side]))
                with k.when((next_strips[side] != strips[side]) | (next_block != block) | (next_member != member)):
                    self._wish(given, wishes, side, next_member, next_strips[side], next_block)
            with k.loop(rows) as row:
                table.store(row, (blocks[0] + row).address)
            with k.loop(0, right - left, tile.columns) as column:
                panel = blocks[1] + column * count
                work = MicrokernelArguments(rows, table, panel, out + column, given.width, count, panel)
                multiply_block(k, given, wishes, work._replace(accumulate=block - first, step=given.step))
        total = strips[0] if self.stack.in_columns else member * given.strips[0] + strips[0]
        with k.loop(rows) as row:
            sums = out + (row * given.width - left)
            self.formula.row(k, given, first_row + row, (left, right), sums, total, first_column, (ROWS_AHEAD, 0))

    def _shared(
        self, given: KernelArguments, side: int, member: Register, strip: Register, block: Register
    ) -> tuple[Pointer, Register]:
        """Where `CopyAll` has left a block, and its size."""
        size = given.block * (given.step, given.width)[side]
        number = (member * given.strips[side] + strip) * given.depth_blocks + block
        return (given.a, given.b)[side] + number * size, size

    def _supply(
        self,
        k: Kernel,
        given: KernelArguments,
        side: int,
        member: Register,
        strip: Register,
        block: Register,
        room: Pointer,
    ) -> Pointer:
        if self.shared[side]:
            return self._shared(given, side, member, strip, block)[0]
        self.operands[side].copy(k, given, member, strip, block, room, lambda start, value: start.store(0, value))
        return room

    def _wish(
        self,
        given: KernelArguments,
        wishes: PrefetchQueue,
        side: int,
        member: Register,
        strip: Register,
        block: Register,
    ) -> None:
        if self.shared[side]:
            wishes.add(*self._shared(given, side, member, strip, block))
        else:
            levels = block * given.block, ((block + 1) * given.block).minimum(given.depth)
            self.operands[side].wish(given, wishes, member, strip, levels)


def sum_outer_products(
    steps: InstructionList,
    chain: CpuFusedOps,
    rows: Sequence[int],
    column: int,
    a: BufferView,
    taps: Taps,
    b: BufferView,
    access: Access,
    depth: int,
    stack: Batch,
) -> None:
    """Seed `chain` with the sum over `depth` rows of `a`, each with its taps, times the same row of `b`."""
    part_rows, lanes = prod(chain.shape[axis] for axis in rows), sweep_lanes(steps.target)
    height, width = stack.shape_of_each(part_rows, chain.shape[column])
    tile = Microkernel.for_columns(steps.target, compute_dtype(a.spec.dtype), width)
    plan = partition(tile, stack.size, height, width, depth, depth // _DEPTH, copied=_LARGEST)
    (row_piece, _), (column_piece, column_blocks), parts = plan
    segments = Segments.of(taps.window.taps, height // taps.window.taps, row_piece, lanes)
    block = ceil_divide(depth, parts * ceil_divide(depth, parts * _DEPTH))
    blocks, strips = ceil_divide(depth, block), [segments.total, column_blocks]
    parts = min(parts, blocks)
    # An odd count of cache lines, so that a walk down the copied rows uses every set of the cache.
    step = (ceil_divide(segments.taps_each * segments.length_each, 16) | 1) * 16
    common: dict[str, Any] = {
        "a": a,
        "b": b,
        "zeros": filled(0, a.spec.dtype, (segments.length if taps.padded else 1,)),
        "depth": depth,
        "block": block,
        "depth_blocks": blocks,
        "segment": [segments.taps_each, segments.length_each],
        "width": column_piece,
        "step": step,
    }
    operands = Left(taps, segments.length, stack.a), Right(access, width, tile.columns, stack.b)
    shared = column_blocks >= SHARED_BY and taps.window.taps == 1, segments.total >= SHARED_BY
    either: Sequence[Left | Right] = operands
    for name, operand, count, size, wanted in zip("ab", either, strips, (step, column_piece), shared, strict=True):
        if wanted:
            out = BufferView.new(Spec((stack.size * count * blocks, block * size), tile.dtype))
            piece, chunks = cut(out.shape[0], chunks_for(out.spec.size))
            own = {"out": out, "count": out.shape[0], "piece": piece, "strips": count, "size": block * size}
            steps.launch("pack", CopyAll(operand), {**common, "a": 0, "b": 0, name: common[name], **own}, chunks, [out])
            common[name] = out
    totals = segments.total * (1 if stack.in_columns else stack.size)
    with in_parts(steps, chain, rows, column, parts) as (chain, rows, column):
        formula, arguments = chain.bind(rows, [column], gcd(lanes, tile.columns), width, totals)
        arguments |= common | {"tile": tile, "parts": parts, "part_rows": part_rows, "strips": strips}
        kernel = OuterProducts(tile, operands, shared, stack._replace(size=0), formula)
        arguments["chunks"] = chunks = stack.size * parts * prod(strips)
        steps.launch(chain.label, kernel, arguments, chunks, chain.written, flops=chain.flops)
