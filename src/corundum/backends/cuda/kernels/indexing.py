"""Gather, scatter and concatenation."""

from collections.abc import Sequence
from dataclasses import dataclass

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.epilogue import MOST_LANES, Access
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.backends.cuda.kernels.ordering import merge_sort
from corundum.backends.cuda.runtime.launch import KernelArguments
from corundum.backends.dsl.threads import THREADS, Threads
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import bool_, compute_dtype, int64
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.shape.indexing import Concat, Scatter, Take
from corundum.primitives.shape.views import Slice, UpdateSlice, slice_along

FAN_IN = 32
"""How many rows, or subtotals of the level below, a subtotal has."""


def _matrix(view: BufferView) -> Access:
    return Access.of(view, [0], [1], MOST_LANES)


def _matrices(views: Sequence[BufferView]) -> tuple[Access, ...]:
    return tuple(map(_matrix, views))


@dataclass(frozen=True)
class Gather:
    x: Access
    position_step: int

    def accumulators(
        self, k: Threads, args: KernelArguments, row: Register, column: Register, lanes: int
    ) -> Sequence[Register]:
        position = args.positions.load(row * self.position_step)
        return [self.x.load(args.x, self.x.offset(position, column), lanes)]


def take_layouts(_: Take, x: StridedSpec, positions: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None), (row_major(2),), channel=1)


def take(instructions: InstructionList, _: Take, fused: FusedOps, x: BufferView, positions: BufferView) -> None:
    instructions.elementwise(
        fused, row_major(2), Gather(_matrix(x), positions.strides[0]), {"x": x, "positions": positions}
    )


@dataclass(frozen=True)
class LastWriters:
    """Finds, for each row of the destination, the last position that names it, counted from one."""

    position_step: int

    def emit(self, k: Threads, args: KernelArguments) -> None:
        number = k.block * THREADS + k.thread
        with k.when(number < args.count):
            k.update_atomically("max", args.writers + args.positions.load(number * self.position_step), number + 1)


@dataclass(frozen=True)
class GatherLast:
    x: Access
    rows: Access

    def accumulators(
        self, k: Threads, args: KernelArguments, row: Register, column: Register, lanes: int
    ) -> Sequence[Register]:
        found = k.variable(self.x.load(args.x, self.x.offset(row, column), lanes).broadcast(lanes))
        with k.when((writer := args.writers.load(row)) > 0):
            found.value = self.rows.load(args.rows, self.rows.offset(writer - 1, column), lanes).broadcast(lanes)
        return [found.value]


@dataclass(frozen=True)
class SegmentBounds:
    """Finds, for each row of the destination, where its segment starts and stops among the sorted positions."""

    def emit(self, k: Threads, args: KernelArguments) -> None:
        number = k.block * THREADS + k.thread
        with k.when(number < args.count):
            own = args.keys.load(number)
            for side, neighbour in enumerate((number - 1, number + 1)):
                inside = neighbour.within(args.count)
                with k.when(~inside | (args.keys.load(inside.select(neighbour, number)) != own)):
                    args.bounds.store(own * 2 + side, number + side)


@dataclass(frozen=True)
class _SumTree:
    """The first of the `levels` is the rows, read in the `order` of their positions. Each other sums the one below."""

    levels: tuple[Access, ...]

    def total(
        self,
        k: Threads,
        args: KernelArguments,
        level: int,
        start: Register,
        stop: Register,
        column: Register,
        lanes: int,
    ) -> Register:
        base, access = args.levels[level], self.levels[level]
        total = k.variable(k.constant(-0.0, compute_dtype(base.dtype), lanes))  # Adding this zero changes no sign.
        with k.loop(start, stop) as number:
            row = number if level else args.order.load(number)
            total.value = _plus(total.value, access.load(base, access.offset(row, column), lanes))
        return total.value


def _plus(x: Register, y: Register) -> Register:
    return x | y if x.dtype == bool_ else x + y


@dataclass(frozen=True)
class Subtotals(_SumTree):
    """The next level. Only a subtotal that lies within one segment is ever read, so the others stay zero."""

    def accumulators(
        self, k: Threads, args: KernelArguments, row: Register, column: Register, lanes: int
    ) -> Sequence[Register]:
        span, start = FAN_IN ** len(self.levels), row * FAN_IN
        within = args.keys.load(row * span) == args.keys.load(row * span + (span - 1))
        stop = within.select(start + FAN_IN, start)
        return [self.total(k, args, len(self.levels) - 1, start, stop, column, lanes)]


@dataclass(frozen=True)
class SegmentSums(_SumTree):
    """Each row of the destination adds up its segment: the two ends at each level, and the rest from the one above."""

    x: Access

    def accumulators(
        self, k: Threads, args: KernelArguments, row: Register, column: Register, lanes: int
    ) -> Sequence[Register]:
        start, stop = args.bounds.load(row * 2), args.bounds.load(row * 2 + 1)
        total, top = self.x.load(args.x, self.x.offset(row, column), lanes), len(self.levels) - 1
        for level in range(top):
            above = (start + (FAN_IN - 1)) // FAN_IN, stop // FAN_IN
            head = (above[0] * FAN_IN).minimum(stop)
            for ends in (start, head), ((above[1] * FAN_IN).maximum(head), stop):
                total = _plus(total, self.total(k, args, level, *ends, column, lanes))
            start, stop = above[0], above[1].maximum(above[0])
        return [_plus(total, self.total(k, args, top, start, stop, column, lanes))]


def scatter_layouts(primitive: Scatter, x: StridedSpec, positions: StridedSpec, rows: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, row_major(1) if primitive.add else None, None), (row_major(2),))


def scatter(instructions: InstructionList, primitive: Scatter, fused: FusedOps, *operands: BufferView) -> None:
    """Each row of the destination gathers its own, so the result does not depend on which thread comes first."""
    (_add_rows if primitive.add else _put_rows)(instructions, fused, *operands)


def _put_rows(
    instructions: InstructionList, fused: FusedOps, x: BufferView, positions: BufferView, rows: BufferView
) -> None:
    count, writers = rows.shape[0], instructions.new(x.shape[:1], int64)
    instructions.fill(writers, 0)
    kernel, arguments = LastWriters(positions.strides[0]), {"positions": positions, "writers": writers, "count": count}
    instructions.launch(f"prepare {fused.label}", kernel, arguments, ceil_divide(count, THREADS), [writers])
    gather = GatherLast(_matrix(x), _matrix(rows))
    instructions.elementwise(fused, row_major(2), gather, {"x": x, "rows": rows, "writers": writers})


def _add_rows(
    instructions: InstructionList, fused: FusedOps, x: BufferView, positions: BufferView, rows: BufferView
) -> None:
    count, columns = rows.shape
    keys, order, bounds = (instructions.new(shape, int64) for shape in ((count,), (count,), (x.shape[0], 2)))
    merge_sort(instructions, f"sort for {fused.label}", positions, [keys, order])
    instructions.fill(bounds, 0)
    arguments = {"keys": keys, "bounds": bounds, "count": count}
    instructions.launch(f"prepare {fused.label}", SegmentBounds(), arguments, ceil_divide(count, THREADS), [bounds])
    levels = [rows]
    while levels[-1].shape[0] > 2 * FAN_IN:
        level = instructions.new((levels[-1].shape[0] // FAN_IN, columns), compute_dtype(x.spec.dtype))
        storing, subtotals = FusedOps.storing(level, f"subtotals for {fused.label}"), Subtotals(_matrices(levels))
        instructions.elementwise(storing, row_major(2), subtotals, {"keys": keys, "order": order, "levels": levels})
        levels = [*levels, level]
    arguments = {"x": x, "order": order, "bounds": bounds, "levels": levels}
    instructions.elementwise(fused, row_major(2), SegmentSums(_matrices(levels), _matrix(x)), arguments)


def concat(instructions: InstructionList, primitive: Concat, fused: FusedOps, *parts: BufferView) -> None:
    (out,) = fused.written
    for part, positions in zip(parts, primitive.ranges(*(part.spec for part in parts)), strict=True):
        instructions.copy(part, out.through(slice_along(out.shape, primitive.axis, positions)), fused.label)


def update_slice(
    instructions: InstructionList, primitive: UpdateSlice, fused: FusedOps, x: BufferView, values: BufferView
) -> None:
    (out,) = fused.written
    if x != out:
        instructions.copy(x, out)
    instructions.copy(values, out.through(Slice(primitive.ranges)), fused.label)
