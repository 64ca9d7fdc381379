"""The GEMM `a.T @ b`, a sum of outer products: the gradient of a linear layer's or a convolution's weights.

K is the batch, so it is long and known only at run time. Both operands are packed in blocks of K: by each chunk as it
goes, or beforehand if many chunks need the same block.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import gcd, prod
from typing import Any, TypeAlias

from corundum.backends.common.buffer_views import ceil_divide, filled, round_up
from corundum.backends.common.strided_index import StridedIndex, Taps, unravel
from corundum.backends.cpu.kernels.fusion.elementwise import elementwise_lanes, new_partials, split_k
from corundum.backends.cpu.kernels.fusion.epilogue import ROWS_AHEAD, Access, Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.bfloat16 import bfloat16_microkernel
from corundum.backends.cpu.kernels.gemm.blocked import GemmBatch
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, call_microkernel
from corundum.backends.cpu.kernels.gemm.partition import SHARED_BY, Segments, partition, refined
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register, interleave
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import DType, bfloat16, compute_dtype, int64, uint16
from corundum.ir.symbolic import maximum, minimum, upper_bound

_K_BLOCK = 128
_LARGEST = (288, 192)  # The rows and columns of a chunk, whose blocks then share L2.

Store: TypeAlias = Callable[[Pointer, Register], None]


def _k_block(args: KernelArguments, block: Register) -> tuple[Register, Register]:
    """Where a block of K starts, and its length."""
    start = block * args.block
    return start, (args.k_size - start).minimum(args.block)


def _packed(microkernel: Microkernel) -> DType:
    """The dtype of the blocks. bfloat16 is moved as bits."""
    return microkernel.dtype if microkernel.is_plain else uint16


def _in_whole_runs(count: Register, run: int) -> Register:
    return (count + (run - 1)) // run * run


def _run(k_index: Register, count: Register, run: int) -> list[Register]:
    """The rows of a block that share their runs. The last row stands in for any beyond it."""
    return [k_index, *((k_index + place).minimum(count - 1) for place in range(1, run))]


def _load_runs(rows: Sequence[Pointer], left: Register, offset: Index, lanes: int, step: int = 1) -> Register:
    """Elements of the rows of `_run`, interleaved. Several rows stay bfloat16, and are zero from number `left` on."""
    if len(rows) == 1:
        return rows[0].load(offset, lanes, step).broadcast(lanes)
    first, *others = (row.cast(uint16).load(offset, lanes, step).broadcast(lanes) for row in rows)
    return interleave([first, *((left > place).select(bits, 0) for place, bits in enumerate(others, 1))])


@dataclass(frozen=True)
class APacker:
    """Packs A. M is the taps times the `length` of each, and a strip is one segment of M: `[K / run, step, run]`."""

    taps: Taps
    length: int
    batch: StridedIndex
    run: int

    def piece(self, args: KernelArguments, strip: Register) -> tuple[Register, Register, Register, Register]:
        return Segments(self.taps.window.taps, self.length, *args.segment).piece(strip)

    def copy(
        self,
        k: Kernel,
        args: KernelArguments,
        batch_index: Register,
        strip: Register,
        block: Register,
        out: Pointer,
        store: Store,
    ) -> None:
        (first_tap, taps, shift, length), (start, count) = self.piece(args, strip), _k_block(args, block)
        a = args.a + self.batch.offset(batch_index)
        with k.loop(taps) as number:
            tap = unravel(first_tap + number, self.taps.window.size[1:])[: len(self.taps.image)]
            with k.loop(0, count, self.run) as k_index:
                corners = (self.taps.corner(start + row) for row in _run(k_index, count, self.run))
                sources = [self.taps.address(a, args.zeros, corner, tap) + shift for corner in corners]
                destination = out + (k_index * args.step + number * length * self.run)
                for element, lanes in k.vectors(0, length, elementwise_lanes(k.target), self.length):
                    store(destination + element * self.run, _load_runs(sources, count - k_index, element, lanes))

    def enqueue_prefetches(
        self,
        args: KernelArguments,
        prefetches: PrefetchQueue,
        batch_index: Register,
        strip: Register,
        k_range: tuple[Register, Register],
    ) -> None:
        if rows := self.taps.rows:  # Overlapping taps come mostly from the cache.
            _, _, shift, length = self.piece(args, strip)
            prefetches.enqueue_rows(args.a + (shift + self.batch.offset(batch_index)), rows, k_range, length)


@dataclass(frozen=True)
class BPacker:
    """Packs B. A strip is `width` of the result's columns, as panels."""

    access: Access
    columns: int
    panel: int
    batch: StridedIndex
    run: int

    def piece(self, args: KernelArguments, strip: Register) -> tuple[Register, Register]:
        return strip * args.width, (strip * args.width + args.width).minimum(self.columns)

    def copy(
        self,
        k: Kernel,
        args: KernelArguments,
        batch_index: Register,
        strip: Register,
        block: Register,
        out: Pointer,
        store: Store,
    ) -> None:
        (left, right), (start, count), step = self.piece(args, strip), _k_block(args, block), self.access.step
        b, size = args.b + self.batch.offset(batch_index), _in_whole_runs(count, self.run) * self.panel
        with k.loop(0, count, self.run) as k_index:
            sources = [b + self.access.rows.offset(start + row) for row in _run(k_index, count, self.run)]
            destination = k.variable((out + k_index * self.panel).address)
            for column, lanes in k.vectors(left, right, self.panel, self.columns):
                panel = Pointer.at(destination.value, out.dtype)
                store(panel, _load_runs(sources, count - k_index, column * step, lanes, step))
                destination.value = (panel + (size if lanes == self.panel else lanes * self.run)).address

    def enqueue_prefetches(
        self,
        args: KernelArguments,
        prefetches: PrefetchQueue,
        batch_index: Register,
        strip: Register,
        k_range: tuple[Register, Register],
    ) -> None:
        if self.access.step == 1:
            left, right = self.piece(args, strip)
            prefetches.enqueue_rows(
                args.b + (left + self.batch.offset(batch_index)), self.access.rows, k_range, right - left
            )


@dataclass(frozen=True)
class PackAll:
    """Packs a whole operand into `[batch, strips, blocks]` of `size` elements each."""

    operand: APacker | BPacker

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first = args.chunk * args.piece
        with k.loop(first, (first + args.piece).minimum(args.count)) as number:
            batch_index, block, strip = unravel(number, [args.k_blocks, args.strips])
            out = args.out + ((batch_index * args.strips + strip) * args.k_blocks + block) * args.size
            store = partial(k.store_nontemporal, wanted=k.target.prefers_nontemporal_stores)
            self.operand.copy(k, args, batch_index, strip, block, out, store)


@dataclass(frozen=True)
class WeightGradientGemm:
    """A chunk has a strip of each operand, and one split of the blocks of K."""

    microkernel: Microkernel
    operands: tuple[APacker, BPacker]
    shared: tuple[bool, bool]
    batch: GemmBatch
    epilogue: Epilogue

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        microkernel, (a, b) = self.microkernel, self.operands
        batch_index, split, *strips = unravel(args.chunk, [args.splits, *args.strips])
        (first_tap, taps, shift, length), (left, right) = a.piece(args, strips[0]), b.piece(args, strips[1])
        first_row, first_column = self.batch.origin(batch_index, a.taps.window.taps * a.length, b.columns)
        first_row += split * args.split_rows + first_tap * a.length + shift
        first, last = split * args.k_blocks // args.splits, (split + 1) * args.k_blocks // args.splits

        scratch, prefetches, rows = Scratch(args, microkernel.dtype), PrefetchQueue(k, args), taps * length
        out, indirection = scratch.floats(rows * args.width), scratch.addresses(rows)
        buffers = [scratch.floats(args.block * width).cast(_packed(microkernel)) for width in (args.step, args.width)]
        with k.loop(first, last) as block:
            count, ends = _in_whole_runs(_k_block(args, block)[1], microkernel.run), block + 1 == last
            prefetches.clear()
            with k.when(ends):
                self.epilogue.enqueue_prefetches(args, prefetches, first_row, rows, (left, right), first_column)
            # After its last block, this thread is likely to begin the next chunk.
            next_batch_index, next_split, *next_strips = unravel(
                (args.chunk + ends.astype(int64)).minimum(args.chunks - 1), [args.splits, *args.strips]
            )
            next_block = ends.select(next_split * args.k_blocks // args.splits, block + 1)
            blocks = []
            for side in range(2):
                blocks.append(self._supply(k, args, side, batch_index, strips[side], block, buffers[side]))
                with k.when(
                    (next_strips[side] != strips[side]) | (next_block != block) | (next_batch_index != batch_index)
                ):
                    self._enqueue_prefetches(args, prefetches, side, next_batch_index, next_strips[side], next_block)
            with k.loop(rows) as row:
                indirection.store(row, (blocks[0] + row * microkernel.run).address)
            with k.loop(0, right - left, microkernel.columns) as column:
                panel = blocks[1] + column * count
                work = MicrokernelArguments(rows, indirection, panel, out + column, args.width, count, panel)
                call_microkernel(k, args, prefetches, work._replace(accumulate=block - first, step=args.step))
        partial_index = strips[0] if self.batch.in_columns else batch_index * args.strips[0] + strips[0]
        with k.loop(rows) as row:
            sums = out + (row * args.width - left)
            self.epilogue.row(
                k, args, first_row + row, (left, right), sums, partial_index, first_column, (ROWS_AHEAD, 0)
            )

    def _shared(
        self, args: KernelArguments, side: int, batch_index: Register, strip: Register, block: Register
    ) -> tuple[Pointer, Register]:
        """Where `PackAll` has left a block, and its size."""
        size = args.block * (args.step, args.width)[side]
        number = (batch_index * args.strips[side] + strip) * args.k_blocks + block
        return (args.a, args.b)[side] + number * size, size

    def _supply(
        self,
        k: Kernel,
        args: KernelArguments,
        side: int,
        batch_index: Register,
        strip: Register,
        block: Register,
        buffer: Pointer,
    ) -> Pointer:
        if self.shared[side]:
            return self._shared(args, side, batch_index, strip, block)[0]
        self.operands[side].copy(k, args, batch_index, strip, block, buffer, lambda start, value: start.store(0, value))
        return buffer

    def _enqueue_prefetches(
        self,
        args: KernelArguments,
        prefetches: PrefetchQueue,
        side: int,
        batch_index: Register,
        strip: Register,
        block: Register,
    ) -> None:
        if self.shared[side]:
            prefetches.enqueue(*self._shared(args, side, batch_index, strip, block))
        else:
            k_range = block * args.block, ((block + 1) * args.block).minimum(args.k_size)
            self.operands[side].enqueue_prefetches(args, prefetches, batch_index, strip, k_range)


def lower_weight_gradient(
    instructions: InstructionList,
    fused: CpuFusedOps,
    rows: Sequence[int],
    column: int,
    a: BufferView,
    taps: Taps,
    b: BufferView,
    access: Access,
    k_size: int,
    batch: GemmBatch,
) -> None:
    """Sum the outer products of `k_size` rows of `a`, with their taps, and of `b`, with `fused` as the epilogue."""
    split_rows, lanes = prod(fused.shape[axis] for axis in rows), elementwise_lanes(instructions.target)
    height, width = batch.shape_of_each(split_rows, fused.shape[column])
    microkernel = Microkernel.for_columns(instructions.target, compute_dtype(a.spec.dtype), width)
    if a.spec.dtype == b.spec.dtype == bfloat16:
        microkernel = bfloat16_microkernel(instructions.target, width) or microkernel
    plan = partition(microkernel, batch.size, height, width, k_size, upper_bound(k_size) // _K_BLOCK, copied=_LARGEST)
    plan = refined(
        plan, microkernel, batch.size, height, width, k_size, instructions.threads, fused.reduces, copies=True
    )
    (row_piece, _), (column_piece, column_blocks), splits = plan
    segments = Segments.of(taps.window.taps, height // taps.window.taps, row_piece, lanes)
    splits = minimum(splits, maximum(k_size // _K_BLOCK, 1))
    block = minimum(ceil_divide(k_size, splits * ceil_divide(k_size, splits * _K_BLOCK)), _K_BLOCK)
    block = round_up(block, run := microkernel.run)
    blocks, strips = ceil_divide(k_size, block), [segments.total, column_blocks]
    # An odd count of cache lines, so that a column of the packed rows uses every set of the cache.
    step = (ceil_divide(segments.taps_each * segments.length_each, 16) | 1) * 16
    common: dict[str, Any] = {
        "a": a,
        "b": b,
        "zeros": filled(0, a.spec.dtype, (segments.length if taps.padded else 1,)),
        "k_size": k_size,
        "block": block,
        "k_blocks": blocks,
        "segment": [segments.taps_each, segments.length_each],
        "width": column_piece,
        "step": step,
    }
    operands = APacker(taps, segments.length, batch.a, run), BPacker(access, width, microkernel.columns, batch.b, run)
    shared = upper_bound(column_blocks) >= SHARED_BY and taps.window.taps == 1, upper_bound(segments.total) >= SHARED_BY
    either: Sequence[APacker | BPacker] = operands
    for name, operand, count, size, wanted in zip("ab", either, strips, (step, column_piece), shared, strict=True):
        if wanted:
            out = new_partials(batch.size * count * blocks, block * size, _packed(microkernel))
            piece, chunks = cut(out.shape[0], chunks_for(out.spec.size, threads=instructions.threads))
            own = {"out": out, "count": out.shape[0], "piece": piece, "strips": count, "size": block * size}
            instructions.launch(
                "pack", PackAll(operand), {**common, "a": 0, "b": 0, name: common[name], **own}, chunks, [out]
            )
            common[name] = out
    partials = segments.total * (1 if batch.in_columns else batch.size)
    with split_k(instructions, fused, rows, column, splits) as (fused, rows, column):
        epilogue, arguments = fused.bind(rows, [column], gcd(lanes, microkernel.columns), width, partials)
        arguments |= common | {"microkernel": microkernel, "splits": splits, "split_rows": split_rows, "strips": strips}
        kernel = WeightGradientGemm(microkernel, operands, shared, batch._replace(size=0), epilogue)
        arguments["chunks"] = chunks = batch.size * splits * prod(strips)
        instructions.launch(fused.label, kernel, arguments, chunks, fused.written, flops=fused.flops)
