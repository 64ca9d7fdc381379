"""Index checks, gather, scatter and concatenation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from operator import mul
from typing import Any

from corundum.backends.common.buffer_views import axes_of, ceil_divide, restride
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.elementwise import copy, elementwise_lanes, lower_elementwise
from corundum.backends.cpu.kernels.fusion.epilogue import Accumulators
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments, Launch
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.target import CACHE_LINE
from corundum.backends.dsl.value import Register
from corundum.compiler.passes.rollback import ElidableCopy, Undo, undoable
from corundum.compiler.plan import BufferView, LayoutConstraints, Role
from corundum.ir.dtypes import HALF_PRECISION, bool_, float32, int64, uint8, uint64
from corundum.ir.spec import StridedSpec, Strides, is_dense, order_of, row_major
from corundum.ir.symbolic import span, upper_bound
from corundum.primitives.shape.indexing import AdvancedIndex, CheckIndices, Concat, IndexGet, IndexPut, Scatter, Take
from corundum.primitives.shape.views import Slice, Transpose, UpdateSlice, slice_along

_SAVE = "save for rollback"
_COPIED_BYTES = 1 << 20  # Of a chunk. The copy is mostly elided, and then even waking a thread is a loss.


@dataclass(frozen=True)
class IndexCheck:
    wraps: bool
    ignore: int | None
    indices: StridedIndex

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first = args.chunk * args.piece
        with k.loop(first, (first + args.piece).minimum(args.count)) as number:
            index = args.indices.load(self.indices.offset(number)).astype(int64)
            position = (index < 0).select(index + args.length, index) if self.wraps else index
            valid = position.within(args.length)
            if self.ignore is not None:
                valid |= index == self.ignore
            if args.indices.dtype == uint64:  # The largest of these look negative.
                valid &= index >= 0
            args.positions.store(number, valid.select(position, 0))
            with k.when(~valid):
                args.fault.store_release(0, k.index(1))


def check_layouts(_: CheckIndices, indices: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None,), (row_major(indices.spec.ndim),))


def check(instructions: InstructionList, primitive: CheckIndices, fused: CpuFusedOps, indices: BufferView) -> None:
    count, (positions,) = indices.spec.size, fused.written
    piece, chunks = cut(count, chunks_for(count))
    kernel = IndexCheck(primitive.wraps, primitive.ignore, StridedIndex.along(indices, range(indices.spec.ndim)))
    arguments = {"indices": indices, "positions": positions, "length": primitive.length, "count": count, "piece": piece}
    instructions.launch(fused.label, kernel, arguments, chunks, [positions], primitive=primitive)


@dataclass(frozen=True)
class Gather:
    strides: Strides
    position_step: int

    def accumulators(self, k: Kernel, args: KernelArguments, row: Register) -> Accumulators:
        start = args.x + args.positions.load(row * self.position_step) * self.strides[0]
        return lambda column, lanes: [start.load(column * self.strides[1], lanes, self.strides[1])]


def take_layouts(_: Take, x: StridedSpec, positions: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None), (row_major(2),), channel=1)


def take(instructions: InstructionList, _: Take, fused: CpuFusedOps, x: BufferView, positions: BufferView) -> None:
    lower_elementwise(
        instructions, fused, [0], [1], Gather(x.strides, positions.strides[0]), {"x": x, "positions": positions}
    )


class Move(Enum):
    GET = auto()
    PUT = auto()
    ADD = auto()


@dataclass(frozen=True)
class IndexedRuns:
    """For each of some outer `rows` and each position, moves a run of `columns` elements between `values` and `x`.

    A chunk has a block of the rows. To get, it has a range of the positions too. To write, it owns a range of the first
    indexed axis and looks through all the positions, so their order is fixed. Each pair is for `values`, then `x`.
    """

    move: Move
    columns: int
    column_steps: tuple[int, int]
    rows: tuple[StridedIndex, StridedIndex]
    position_steps: Strides

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first, owned = args.chunk // args.owners * args.row_piece, args.chunk % args.owners * args.piece
        gets, (value_step, x_step) = self.move is Move.GET, self.column_steps
        numbers = (owned, (owned + args.piece).minimum(args.count)) if gets else (0, args.count)
        with k.loop(first, (first + args.row_piece).minimum(args.rows)) as row, k.loop(*numbers) as number:
            steps = zip(args.positions, self.position_steps, strict=True)
            positions = [each.load(number * step) for each, step in steps]
            with k.when(gets or (positions[0] - owned).within(args.piece)):
                values = args.values + (self.rows[0].offset(row) + number * args.value_stride)
                x = args.x + (self.rows[1].offset(row) + sum(map(mul, positions, args.strides)))
                (source, from_step), (out, to_step) = ((values, value_step), (x, x_step))[:: -1 if gets else 1]
                for column, lanes in k.vectors(0, self.columns, elementwise_lanes(k.target), self.columns):
                    moved = source.load(column * from_step, lanes, from_step).broadcast(lanes)
                    if self.move is Move.ADD:
                        before = out.load(column * to_step, lanes, to_step)
                        moved = moved | before if moved.dtype == bool_ else moved + before
                    out.store(column * to_step, moved, to_step)


def _move(
    instructions: InstructionList,
    label: str,
    move: Move,
    index: AdvancedIndex,
    x: BufferView,
    values: BufferView,
    positions: Sequence[BufferView],
) -> None:
    part, ordered = x.through(Slice(index.ranges)), values.through(Transpose(index.order))
    (count, value_stride), *value_axes = axes_of(ordered)
    sides = restride(ordered, *value_axes), restride(part, *(axes_of(part)[axis] for axis in index.others))
    rows = [axis for axis in order_of(sides[1].strides) if sides[1].shape[axis] > 1]
    inner = rows.pop() if rows and abs(sides[1].strides[rows[-1]]) == 1 else None
    columns = 1 if inner is None else sides[1].shape[inner]
    kernel = IndexedRuns(
        move,
        columns,
        (1, 1) if inner is None else (sides[0].strides[inner], sides[1].strides[inner]),
        (StridedIndex.along(sides[0], rows), StridedIndex.along(sides[1], rows)),
        tuple(each.strides[0] for each in positions),
    )
    wanted, row_count = chunks_for(values.spec.size), sides[1].spec.size // columns
    row_piece, row_blocks = cut(row_count, wanted)
    wanted = ceil_divide(wanted, upper_bound(row_blocks))
    piece, owners = (
        cut(count, wanted) if move is Move.GET else cut(x.shape[index.axes[0]], min(wanted, upper_bound(columns)))
    )
    touched = restride(part, (count, 0), *axes_of(sides[1]))  # As many elements as move, so that is its traffic.
    arguments: dict[str, Any] = {"values": values, "x": touched, "positions": list(positions), "count": count}
    arguments |= {"value_stride": value_stride, "strides": [part.strides[axis] for axis in index.axes]}
    arguments |= {"rows": row_count, "row_piece": row_piece, "piece": piece, "owners": owners}
    instructions.launch(label, kernel, arguments, row_blocks * owners, [values if move is Move.GET else touched])


def get_layouts(primitive: IndexGet, x: StridedSpec, *positions: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None,) * (1 + len(positions)), (row_major(len(primitive.order)),))


def get(
    instructions: InstructionList, primitive: IndexGet, fused: CpuFusedOps, x: BufferView, *positions: BufferView
) -> None:
    _move(instructions, fused.label, Move.GET, primitive, x, fused.written[0], positions)


@dataclass(frozen=True)
class CopyUnlessSame:
    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first, source, out = args.chunk * args.piece, args.x.cast(uint8), args.out.cast(uint8)
        with k.when(source.address != out.address):
            for byte, lanes in k.vectors(first, (first + args.piece).minimum(args.nbytes), CACHE_LINE):
                out.store(byte, source.load(byte, lanes))


def _start_from(instructions: InstructionList, x: BufferView, out: BufferView) -> None:
    """Make `out` hold `x`, ahead of an update. That takes nothing if they are, or turn out to be, the same memory."""
    if x == out:
        return
    given = x.buffer.role in (Role.INPUT, Role.INDIRECT)
    if not given or x.strided != out.strided or not 0 < x.spec.nbytes == x.buffer.nbytes:
        copy(instructions, x, out)
        return
    piece, chunks = cut(x.spec.nbytes, chunks_for(x.spec.nbytes, _COPIED_BYTES), CACHE_LINE)
    launch = Launch.of(CopyUnlessSame(), {"x": x, "out": out, "nbytes": x.spec.nbytes, "piece": piece})
    instructions.append(ElidableCopy("copy unless in place", (x,), (out,), launch, chunks=chunks))


def _allow_undo(instructions: InstructionList, first: int, undo: Callable[[InstructionList], Undo]) -> None:
    """Mark the instructions from `first` on as an update, which `undo` can save for in the list that it is given."""
    if first < len(instructions):
        saving = InstructionList(
            instructions.target, instructions.winograd, instructions.threads, instructions.symbolic
        )
        instructions[first] = undoable(instructions[first], partial(undo, saving))


def scatter_layouts(_: Scatter, x: StridedSpec, positions: StridedSpec, rows: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None, None), (row_major(2),))


def scatter(
    instructions: InstructionList,
    primitive: Scatter,
    fused: CpuFusedOps,
    x: BufferView,
    positions: BufferView,
    rows: BufferView,
) -> None:
    put(instructions, IndexPut(tuple(map(span, x.shape)), (0,), primitive.add), fused, x, rows, positions)


def put_layouts(_: IndexPut, x: StridedSpec, *others: StridedSpec) -> LayoutConstraints:
    order = order_of(x.strides) if is_dense(x.spec.shape, x.strides) else row_major(x.spec.ndim)
    return LayoutConstraints((None,) * (1 + len(others)), (order,))


def put(
    instructions: InstructionList,
    primitive: IndexPut,
    fused: CpuFusedOps,
    x: BufferView,
    values: BufferView,
    *positions: BufferView,
) -> None:
    def undo(saving: InstructionList) -> Undo:
        saved = BufferView.new(values.spec)
        _move(saving, _SAVE, Move.GET, primitive, out, saved, positions)
        return Undo(saving, primitive.index, out, saved, positions)

    (out,), move = fused.written, Move.ADD if primitive.add else Move.PUT
    if primitive.add and out.spec.dtype in HALF_PRECISION:  # It is summed in float32.
        total = BufferView.new(out.spec.with_dtype(float32), order_of(out.strides))
        copy(instructions, x, total)
        _move(instructions, fused.label, move, primitive, total, values, positions)
        first = len(instructions)
        copy(instructions, total, out)
    else:
        _start_from(instructions, x, out)
        first = len(instructions)
        _move(instructions, fused.label, move, primitive, out, values, positions)
    _allow_undo(instructions, first, undo)


def concat(instructions: InstructionList, primitive: Concat, fused: CpuFusedOps, *parts: BufferView) -> None:
    (out,) = fused.written
    for part, positions in zip(parts, primitive.ranges(*(part.spec for part in parts)), strict=True):
        if part.buffer is not out.buffer:  # Otherwise it was written in its place.
            copy(instructions, part, out.through(slice_along(out.shape, primitive.axis, positions)), fused.label)


def update_slice(
    instructions: InstructionList, primitive: UpdateSlice, fused: CpuFusedOps, x: BufferView, values: BufferView
) -> None:
    def undo(saving: InstructionList) -> Undo:
        saved = BufferView.new(values.spec, order_of(part.strides))
        copy(saving, part, saved, _SAVE)
        return Undo(saving, lambda _: (...,), part, saved)

    (out,) = fused.written
    _start_from(instructions, x, out)
    part, first = out.through(Slice(primitive.ranges)), len(instructions)
    copy(instructions, values, part, fused.label)
    _allow_undo(instructions, first, undo)
