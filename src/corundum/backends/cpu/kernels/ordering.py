"""Sorting, top-k and cumulative sums and products along rows."""

from dataclasses import dataclass
from math import prod
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.elementwise import elementwise_lanes
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_ELEMENTS, InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, float32, int32, int64, is_floating, uint64
from corundum.ir.spec import Spec, StridedSpec, order_of, row_major
from corundum.ir.symbolic import upper_bound
from corundum.primitives.ordering import Cumulative, Ranking
from corundum.primitives.reductions import Reduction

_MOST_INSERTED = 64
"""Up to this many results, insertion sort is cheaper than radix sort."""
_DIGITS = 256


@dataclass(frozen=True)
class _SortKernel:
    """Each chunk takes whole rows. Elements are ranked by unsigned keys, so one code serves all dtypes and orders."""

    descending: bool
    rows: StridedIndex
    step: int

    def key(self, x: Register) -> Register:
        middle = 1 << 8 * x.dtype.itemsize - 1
        if is_floating(x.dtype):  # The two zeros get one key, and every NaN the largest.
            bits = x.bits_as(int32 if x.dtype == float32 else int64)
            x = (x != x).select(middle - 1, (bits < 0).select(-(bits & middle - 1), bits))
        key = x.astype(uint64) + (middle if x.dtype.kind == "i" else 0)
        return 2 * middle - 1 - key if self.descending else key

    def rank(self, k: Kernel, args: KernelArguments, row: Pointer) -> Pointer:
        """Where the positions of the row's first `args.count` elements are."""
        raise AssertionError("a subclass has the method")

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first = args.chunk * args.piece
        with k.loop(first, (first + args.piece).minimum(args.rows)) as number:
            row = args.x + self.rows.offset(number)
            ranked = self.rank(k, args, row)
            with k.loop(args.count) as slot:
                position = ranked.load(slot)
                args.values.store(number * args.count + slot, row.load(position * self.step))
                args.positions.store(number * args.count + slot, position)


class InsertionSort(_SortKernel):
    """Keeps the best so far in order. Most elements of a long row lose to the last of those, in one comparison."""

    def rank(self, k: Kernel, args: KernelArguments, row: Pointer) -> Pointer:
        keys, positions = args.scratch.cast(uint64), args.scratch.cast(int64) + (_MOST_INSERTED + 1)
        with k.loop(args.length) as position:
            key, slot = self.key(row.load(position * self.step)), k.variable(position.minimum(args.count))
            with k.repeat() as loop:
                loop.until(slot.value == 0)
                rival = keys.load(slot.value - 1)
                loop.until(rival <= key)
                keys.store(slot.value, rival)
                positions.store(slot.value, positions.load(slot.value - 1))
                slot.value -= 1
            keys.store(slot.value, key)  # An element that is not among the best lands in the spare slot.
            positions.store(slot.value, position)
        return positions  # type: ignore[no-any-return]


class RadixSort(_SortKernel):
    """A radix sort: a stable pass for each byte of the keys, from the lowest, between two pairs of lists."""

    def rank(self, k: Kernel, args: KernelArguments, row: Pointer) -> Pointer:
        length, offsets = args.length, args.scratch.cast(int64)

        def lists(parity: Any) -> tuple[Pointer, Pointer]:
            keys = args.lists + (args.chunk * 2 + parity % 2) * 2 * length
            return keys, (keys + length).cast(int64)

        def claim(key: Register, byte: Register) -> Any:
            digit = (key >> (byte * 8).astype(uint64)).astype(int64) & _DIGITS - 1
            slot = offsets.load(digit)
            offsets.store(digit, slot + 1)
            return slot

        keys, positions = lists(0)
        with k.loop(length) as position:
            keys.store(position, self.key(row.load(position * self.step)))
            positions.store(position, position)
        passes = compute_dtype(row.dtype).itemsize
        with k.loop(passes) as byte:
            (keys, positions), (next_keys, next_positions) = lists(byte), lists(byte + 1)
            with k.loop(_DIGITS) as digit:
                offsets.store(digit, k.index(0))
            with k.loop(length) as number:
                claim(keys.load(number), byte)
            start = k.variable(0)
            with k.loop(_DIGITS) as digit:  # Counts become the offsets where each digit's run starts.
                count = offsets.load(digit)
                offsets.store(digit, start.value)
                start.value += count
            with k.loop(length) as number:
                key = keys.load(number)
                slot = claim(key, byte)
                next_keys.store(slot, key)
                next_positions.store(slot, positions.load(number))
        return lists(passes)[1]


def ranking_layouts(_: Ranking, x: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None,), (row_major(x.spec.ndim),) * 2)


def rank(instructions: InstructionList, primitive: Ranking, fused: CpuFusedOps, x: BufferView) -> None:
    values, positions = fused.written
    rows, length, count = prod(x.shape[:-1]), x.shape[-1], values.shape[-1]
    piece, chunks = cut(rows, chunks_for(x.spec.size, CHUNK_ELEMENTS // 8))
    sizes = {"rows": rows, "length": length, "count": count, "piece": piece}
    written = {"values": values, "positions": positions}
    if upper_bound(count) > _MOST_INSERTED:
        written["lists"] = BufferView.new(Spec((chunks * 4 * length,), uint64))
    method = RadixSort if upper_bound(count) > _MOST_INSERTED else InsertionSort
    kernel = method(primitive.descending, StridedIndex.along(x, range(x.spec.ndim - 1)), x.strides[-1])
    instructions.launch(fused.label, kernel, {"x": x, **written, **sizes}, chunks, written.values())


@dataclass(frozen=True)
class Scan:
    """A scan over dense `[outer, length, inner]`. A task is one vector of the inner axis, for the whole length."""

    reduction: Reduction
    inner: int
    lanes: int

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        dtype, vectors, first = args.x.dtype, ceil_divide(self.inner, self.lanes), args.chunk * args.piece
        wide = self.reduction.accumulator(dtype)
        with k.loop(first, (first + args.piece).minimum(args.tasks)) as task:
            corner, start = task // vectors * args.length * self.inner, task % vectors * self.lanes
            for column, lanes in k.vectors(start, (start + self.lanes).minimum(self.inner), self.lanes, self.inner):
                total = k.variable(k.constant(self.reduction.identity(dtype), wide, lanes))
                with k.loop(args.length) as position:
                    offset = corner + position * self.inner + column
                    total.value = self.reduction.formula(total.value, args.x.load(offset, lanes).astype(wide))
                    args.out.store(offset, total.value.astype(dtype))


def cumulative_layouts(_: Cumulative, x: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((order_of(x.strides),), (order_of(x.strides),))


def accumulate(instructions: InstructionList, primitive: Cumulative, fused: CpuFusedOps, x: BufferView) -> None:
    (out,), length, inner, lanes = (
        fused.written,
        x.shape[-1],
        x.strides[-1] or 1,
        elementwise_lanes(instructions.target),
    )
    tasks = x.spec.size // (length * inner) * ceil_divide(inner, lanes)
    piece, chunks = cut(tasks, chunks_for(x.spec.size))
    arguments = {"x": x, "out": out, "length": length, "tasks": tasks, "piece": piece}
    instructions.launch(fused.label, Scan(primitive.reduction, inner, lanes), arguments, chunks, [out])
