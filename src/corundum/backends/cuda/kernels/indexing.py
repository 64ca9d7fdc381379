"""Gather, scatter and concatenation."""

from collections.abc import Sequence
from dataclasses import dataclass

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.epilogue import MOST_LANES, Access
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.backends.cuda.runtime.launch import KernelArguments
from corundum.backends.dsl.threads import THREADS, WARP, Threads
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import bool_, float64, int64, is_floating
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.shape.indexing import Concat, Scatter, Take
from corundum.primitives.shape.views import Slice, UpdateSlice, slice_along

SEARCHED_POSITIONS = 4096
"""Beyond so many, rows that are narrower than a warp are added atomically: each thread would search on its own."""


def _matrix(view: BufferView) -> Access:
    return Access.of(view, [0], [1], MOST_LANES)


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
class ScatterBounds:
    """Finds, for each row of the destination, the range of the positions in which all those that name it lie."""

    position_step: int

    def emit(self, k: Threads, args: KernelArguments) -> None:
        number = k.block * THREADS + k.thread
        with k.when(number < args.count):
            bounds = args.bounds + args.positions.load(number * self.position_step) * 2
            k.update_atomically("max", bounds, args.count - number)  # The start counts from the end, so zero is none.
            k.update_atomically("max", bounds + 1, number + 1)


@dataclass(frozen=True)
class ScatterByGather:
    """Each row of the destination gathers its own, in the order of the positions."""

    add: bool
    x: Access
    rows: Access
    position_step: int

    def accumulators(
        self, k: Threads, args: KernelArguments, row: Register, column: Register, lanes: int
    ) -> Sequence[Register]:
        total = k.variable(self.x.load(args.x, self.x.offset(row, column), lanes).broadcast(lanes))
        stop = args.bounds.load(row * 2 + 1)
        start = args.many - args.bounds.load(row * 2) if self.add else (stop - 1).maximum(0)
        with k.loop(start, stop) as number, k.when(args.positions.load(number * self.position_step) == row):
            new = self.rows.load(args.rows, self.rows.offset(number, column), lanes).broadcast(lanes)
            total.value = new if not self.add else total.value | new if new.dtype == bool_ else total.value + new
        return [total.value]


@dataclass(frozen=True)
class AtomicScatterAdd:
    """Adds each element to a total of 64 bits, in which the order of the terms hardly shows."""

    rows: Access
    columns: int
    position_step: int

    def emit(self, k: Threads, args: KernelArguments) -> None:
        number = k.block * THREADS + k.thread
        with k.when(number < args.count):
            row, column = k.counter(number) // self.columns, k.counter(number) % self.columns
            total = args.totals + (args.positions.load(row * self.position_step) * self.columns + column)
            term = args.rows.load(self.rows.offset(row, column)).astype(total.dtype)
            k.update_atomically("fadd" if is_floating(total.dtype) else "add", total, term)


def scatter_layouts(_: Scatter, x: StridedSpec, positions: StridedSpec, rows: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None, None), (row_major(2),))


def scatter(
    instructions: InstructionList,
    primitive: Scatter,
    fused: FusedOps,
    x: BufferView,
    positions: BufferView,
    rows: BufferView,
) -> None:
    (count, columns), step = rows.shape, positions.strides[0]
    if primitive.add and columns < WARP and count > SEARCHED_POSITIONS:
        totals = instructions.converted(x, float64 if is_floating(x.spec.dtype) else int64, row_major(2))
        arguments = {"positions": positions, "rows": rows, "totals": totals, "count": rows.spec.size}
        blocks = ceil_divide(rows.spec.size, THREADS)
        instructions.launch(fused.label, AtomicScatterAdd(_matrix(rows), columns, step), arguments, blocks, [totals])
        instructions.copy(totals, fused.written[0], f"finish {fused.label}")
        return
    bounds = instructions.new((x.shape[0], 2), int64)
    instructions.fill(bounds, 0)
    arguments = {"positions": positions, "bounds": bounds, "count": count}
    instructions.launch(f"prepare {fused.label}", ScatterBounds(step), arguments, ceil_divide(count, THREADS), [bounds])
    arguments = {"x": x, "positions": positions, "rows": rows, "bounds": bounds, "many": count}
    instructions.elementwise(
        fused, row_major(2), ScatterByGather(primitive.add, _matrix(x), _matrix(rows), step), arguments
    )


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
