"""Kernels that check indices, and that pick, place and join elements."""

from dataclasses import dataclass

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.value import Register
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.elementwise import copy, sweep, sweep_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import Seeds
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import HALF_PRECISION, bool_, float32, int64, uint64
from corundum.ir.spec import StridedSpec, Strides, row_major
from corundum.primitives.shape.indexing import CheckIndices, Concat, Scatter, Take
from corundum.primitives.shape.views import Slice, UpdateSlice, slice_along


@dataclass(frozen=True)
class Check:
    wraps: bool
    ignore: int | None
    indices: StridedIndex

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        first = given.chunk * given.piece
        with k.loop(first, (first + given.piece).minimum(given.count)) as number:
            index = given.indices.load(self.indices.offset(number)).astype(int64)
            position = (index < 0).select(index + given.length, index) if self.wraps else index
            valid = position.within(given.length)
            if self.ignore is not None:
                valid |= index == self.ignore
            if given.indices.dtype == uint64:  # The largest of these look negative.
                valid &= index >= 0
            given.positions.store(number, valid.select(position, 0))
            with k.when(~valid):
                given.fault.store_release(0, k.index(1))


def check_layouts(_: CheckIndices, indices: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None,), (row_major(indices.spec.ndim),))


def check(steps: InstructionList, primitive: CheckIndices, chain: CpuFusedOps, indices: BufferView) -> None:
    count, (positions,) = indices.spec.size, chain.written
    piece, chunks = cut(count, chunks_for(count))
    kernel = Check(primitive.wraps, primitive.ignore, StridedIndex.along(indices, range(indices.spec.ndim)))
    arguments = {"indices": indices, "positions": positions, "length": primitive.length, "count": count, "piece": piece}
    steps.launch(chain.label, kernel, arguments, chunks, [positions], primitive=primitive)


@dataclass(frozen=True)
class Picked:
    strides: Strides
    position_step: int

    def seeds(self, k: Kernel, given: KernelArguments, row: Register) -> Seeds:
        start = given.x + given.positions.load(row * self.position_step) * self.strides[0]
        return lambda column, lanes: [start.load(column * self.strides[1], lanes, self.strides[1])]


def take_layouts(_: Take, x: StridedSpec, positions: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None), (row_major(2),), channel=1)


def take(steps: InstructionList, _: Take, chain: CpuFusedOps, x: BufferView, positions: BufferView) -> None:
    sweep(steps, chain, [0], [1], Picked(x.strides, positions.strides[0]), {"x": x, "positions": positions})


@dataclass(frozen=True)
class Placing:
    """Each chunk owns a range of the destination's rows and looks through all the positions, so the order is fixed."""

    add: bool
    columns: int
    strides: Strides
    position_step: int

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        with k.loop(given.count) as number:
            position = given.positions.load(number * self.position_step)
            with k.when((position - given.chunk * given.piece).within(given.piece)):
                source, destination = given.rows + number * self.strides[0], given.out + position * self.columns
                for column, lanes in k.vectors(0, self.columns, sweep_lanes(k.target), self.columns):
                    values = source.load(column * self.strides[1], lanes, self.strides[1]).broadcast(lanes)
                    if self.add:
                        before = destination.load(column, lanes)
                        values = values | before if values.dtype == bool_ else values + before
                    destination.store(column, values)


def scatter_layouts(_: Scatter, x: StridedSpec, positions: StridedSpec, rows: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None, None), (row_major(2),))


def scatter(
    steps: InstructionList,
    primitive: Scatter,
    chain: CpuFusedOps,
    x: BufferView,
    positions: BufferView,
    rows: BufferView,
) -> None:
    (out,), (count, columns) = chain.written, rows.shape
    # Narrow floats are summed in float32.
    total = BufferView.new(out.spec.with_dtype(float32)) if primitive.add and out.spec.dtype in HALF_PRECISION else out
    copy(steps, x, total)
    piece, chunks = cut(x.shape[0], min(chunks_for(rows.spec.size), columns))
    kernel = Placing(primitive.add, columns, rows.strides, positions.strides[0])
    arguments = {"positions": positions, "rows": rows, "out": total, "count": count, "piece": piece}
    steps.launch(chain.label, kernel, arguments, chunks, [total])
    if total is not out:
        copy(steps, total, out)


def concat(steps: InstructionList, primitive: Concat, chain: CpuFusedOps, *parts: BufferView) -> None:
    (out,) = chain.written
    for part, positions in zip(parts, primitive.ranges(*(part.spec for part in parts)), strict=True):
        copy(steps, part, out.through(slice_along(out.shape, primitive.axis, positions)), chain.label)


def update_slice(
    steps: InstructionList, primitive: UpdateSlice, chain: CpuFusedOps, x: BufferView, values: BufferView
) -> None:
    (out,) = chain.written
    copy(steps, x, out)
    copy(steps, values, out.through(Slice(primitive.ranges)), chain.label)
