"""Index checks, gather, scatter and concatenation."""

from dataclasses import dataclass

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.value import Register
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.elementwise import copy, elementwise_lanes, lower_elementwise
from corundum.backends.cpu.kernels.fusion.epilogue import Accumulators
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import HALF_PRECISION, bool_, float32, int64, uint64
from corundum.ir.spec import StridedSpec, Strides, row_major
from corundum.primitives.shape.indexing import CheckIndices, Concat, Scatter, Take
from corundum.primitives.shape.views import Slice, UpdateSlice, slice_along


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


@dataclass(frozen=True)
class ScatterRows:
    """Each chunk owns a range of the destination's rows and looks through all the positions, so the order is fixed."""

    add: bool
    columns: int
    strides: Strides
    position_step: int

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        with k.loop(args.count) as number:
            position = args.positions.load(number * self.position_step)
            with k.when((position - args.chunk * args.piece).within(args.piece)):
                source, destination = args.rows + number * self.strides[0], args.out + position * self.columns
                for column, lanes in k.vectors(0, self.columns, elementwise_lanes(k.target), self.columns):
                    values = source.load(column * self.strides[1], lanes, self.strides[1]).broadcast(lanes)
                    if self.add:
                        before = destination.load(column, lanes)
                        values = values | before if values.dtype == bool_ else values + before
                    destination.store(column, values)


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
    (out,), (count, columns) = fused.written, rows.shape
    # Half precision is summed in float32.
    total = BufferView.new(out.spec.with_dtype(float32)) if primitive.add and out.spec.dtype in HALF_PRECISION else out
    copy(instructions, x, total)
    piece, chunks = cut(x.shape[0], min(chunks_for(rows.spec.size), columns))
    kernel = ScatterRows(primitive.add, columns, rows.strides, positions.strides[0])
    arguments = {"positions": positions, "rows": rows, "out": total, "count": count, "piece": piece}
    instructions.launch(fused.label, kernel, arguments, chunks, [total])
    if total is not out:
        copy(instructions, total, out)


def concat(instructions: InstructionList, primitive: Concat, fused: CpuFusedOps, *parts: BufferView) -> None:
    (out,) = fused.written
    for part, positions in zip(parts, primitive.ranges(*(part.spec for part in parts)), strict=True):
        copy(instructions, part, out.through(slice_along(out.shape, primitive.axis, positions)), fused.label)


def update_slice(
    instructions: InstructionList, primitive: UpdateSlice, fused: CpuFusedOps, x: BufferView, values: BufferView
) -> None:
    (out,) = fused.written
    copy(instructions, x, out)
    copy(instructions, values, out.through(Slice(primitive.ranges)), fused.label)
