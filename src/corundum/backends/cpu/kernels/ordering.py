"""Kernels that sort rows, and that keep a running total along them."""

from dataclasses import dataclass
from math import prod
from typing import Any

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.value import Register
from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.elementwise import sweep_lanes
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_ELEMENTS, InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, float32, int32, int64, is_floating, uint64
from corundum.ir.spec import Spec, StridedSpec, order_of, row_major
from corundum.primitives.ordering import Cumulative, Ranking
from corundum.primitives.reductions import Reduction

_MOST_INSERTED = 64
"""Up to this many results, moving elements aside costs less than counting digits."""
_DIGITS = 256


@dataclass(frozen=True)
class _Ranks:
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

    def rank(self, k: Kernel, given: KernelArguments, row: Pointer) -> Pointer:
        """Where the positions of the row's first `given.count` elements are."""
        raise AssertionError("a subclass has the method")

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        first = given.chunk * given.piece
        with k.loop(first, (first + given.piece).minimum(given.rows)) as number:
            row = given.x + self.rows.offset(number)
            ranked = self.rank(k, given, row)
            with k.loop(given.count) as place:
                position = ranked.load(place)
                given.values.store(number * given.count + place, row.load(position * self.step))
                given.positions.store(number * given.count + place, position)


class Inserting(_Ranks):
    """Keeps the best so far in order. Most elements of a long row lose to the last of those, in one comparison."""

    def rank(self, k: Kernel, given: KernelArguments, row: Pointer) -> Pointer:
        keys, positions = given.scratch.cast(uint64), given.scratch.cast(int64) + (_MOST_INSERTED + 1)
        with k.loop(given.length) as position:
            key, place = self.key(row.load(position * self.step)), k.variable(position.minimum(given.count))
            with k.repeat() as loop:
                loop.until(place.value == 0)
                rival = keys.load(place.value - 1)
                loop.until(rival <= key)
                keys.store(place.value, rival)
                positions.store(place.value, positions.load(place.value - 1))
                place.value -= 1
            keys.store(place.value, key)  # A loser lands in the one spare place.
            positions.store(place.value, position)
        return positions  # type: ignore[no-any-return]


class Counting(_Ranks):
    """A radix sort: a stable pass for each byte of the keys, from the lowest, between two pairs of lists."""

    def rank(self, k: Kernel, given: KernelArguments, row: Pointer) -> Pointer:
        length, places = given.length, given.scratch.cast(int64)

        def lists(turn: Any) -> tuple[Pointer, Pointer]:
            keys = given.lists + (given.chunk * 2 + turn % 2) * 2 * length
            return keys, (keys + length).cast(int64)

        def claim(key: Register, byte: Register) -> Any:
            digit = (key >> (byte * 8).astype(uint64)).astype(int64) & _DIGITS - 1
            place = places.load(digit)
            places.store(digit, place + 1)
            return place

        keys, positions = lists(0)
        with k.loop(length) as position:
            keys.store(position, self.key(row.load(position * self.step)))
            positions.store(position, position)
        passes = compute_dtype(row.dtype).itemsize
        with k.loop(passes) as byte:
            (keys, positions), (next_keys, next_positions) = lists(byte), lists(byte + 1)
            with k.loop(_DIGITS) as digit:
                places.store(digit, k.index(0))
            with k.loop(length) as number:
                claim(keys.load(number), byte)
            start = k.variable(0)
            with k.loop(_DIGITS) as digit:  # Counts become the places where each digit's run starts.
                count = places.load(digit)
                places.store(digit, start.value)
                start.value += count
            with k.loop(length) as number:
                key = keys.load(number)
                place = claim(key, byte)
                next_keys.store(place, key)
                next_positions.store(place, positions.load(number))
        return lists(passes)[1]


def ranking_layouts(_: Ranking, x: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None,), (row_major(x.spec.ndim),) * 2)


def rank(steps: InstructionList, primitive: Ranking, chain: CpuFusedOps, x: BufferView) -> None:
    values, positions = chain.written
    rows, length, count = prod(x.shape[:-1]), x.shape[-1], values.shape[-1]
    piece, chunks = cut(rows, chunks_for(x.spec.size, CHUNK_ELEMENTS // 8))
    sizes = {"rows": rows, "length": length, "count": count, "piece": piece}
    written = {"values": values, "positions": positions}
    if count > _MOST_INSERTED:
        written["lists"] = BufferView.new(Spec((chunks, 4, length), uint64))
    method = Counting if count > _MOST_INSERTED else Inserting
    kernel = method(primitive.descending, StridedIndex.along(x, range(x.spec.ndim - 1)), x.strides[-1])
    steps.launch(chain.label, kernel, {"x": x, **written, **sizes}, chunks, written.values())


@dataclass(frozen=True)
class Running:
    """Over dense `[outer, length, inner]`. A task takes one vector of the inner axis through the whole length."""

    reduction: Reduction
    inner: int
    lanes: int

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        dtype, vectors, first = given.x.dtype, ceil_divide(self.inner, self.lanes), given.chunk * given.piece
        wide = self.reduction.accumulator(dtype)
        with k.loop(first, (first + given.piece).minimum(given.tasks)) as task:
            corner, start = task // vectors * given.length * self.inner, task % vectors * self.lanes
            for column, lanes in k.vectors(start, (start + self.lanes).minimum(self.inner), self.lanes, self.inner):
                total = k.variable(k.constant(self.reduction.identity(dtype), wide, lanes))
                with k.loop(given.length) as position:
                    offset = corner + position * self.inner + column
                    total.value = self.reduction.formula(total.value, given.x.load(offset, lanes).astype(wide))
                    given.out.store(offset, total.value.astype(dtype))


def cumulative_layouts(_: Cumulative, x: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((order_of(x.strides),), (order_of(x.strides),))


def accumulate(steps: InstructionList, primitive: Cumulative, chain: CpuFusedOps, x: BufferView) -> None:
    (out,), length, inner, lanes = chain.written, x.shape[-1], x.strides[-1] or 1, sweep_lanes(steps.target)
    tasks = x.spec.size // (length * inner) * ceil_divide(inner, lanes)
    piece, chunks = cut(tasks, chunks_for(x.spec.size))
    arguments = {"x": x, "out": out, "length": length, "tasks": tasks, "piece": piece}
    steps.launch(chain.label, Running(primitive.reduction, inner, lanes), arguments, chunks, [out])
