"""Kernels that check indices, and that pick, place and join elements."""

from dataclasses import dataclass

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.value import Value
from corundum.backends.common.strided_index import Walk
from corundum.backends.cpu.kernels.fusion.elementwise import copy, sweep, sweep_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import Seeds
from corundum.backends.cpu.kernels.fusion.fused_ops import Chain
from corundum.backends.cpu.kernels.instructions import Steps, chunks_for, cut
from corundum.backends.cpu.runtime.launch import Given
from corundum.compiler.plan import Layouts, Place
from corundum.ir.dtypes import NARROW, bool_, float32, int64, uint64
from corundum.ir.spec import Form, Strides, row_major
from corundum.primitives.shape.indexing import CheckIndices, Concat, Scatter, Take
from corundum.primitives.shape.views import Slice, UpdateSlice, slice_along


@dataclass(frozen=True)
class Check:
    wraps: bool
    ignore: int | None
    indices: Walk

    def emit(self, k: Kernel, given: Given) -> None:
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


def check_layouts(_: CheckIndices, indices: Form) -> Layouts:
    return Layouts((None,), (row_major(indices.spec.ndim),))


def check(steps: Steps, primitive: CheckIndices, chain: Chain, indices: Place) -> None:
    count, (positions,) = indices.spec.size, chain.written
    piece, chunks = cut(count, chunks_for(count))
    kernel = Check(primitive.wraps, primitive.ignore, Walk.along(indices, range(indices.spec.ndim)))
    arguments = {"indices": indices, "positions": positions, "length": primitive.length, "count": count, "piece": piece}
    steps.launch(chain.label, kernel, arguments, chunks, [positions], primitive=primitive)


@dataclass(frozen=True)
class Picked:
    strides: Strides
    position_step: int

    def seeds(self, k: Kernel, given: Given, row: Value) -> Seeds:
        start = given.x + given.positions.load(row * self.position_step) * self.strides[0]
        return lambda column, lanes: [start.load(column * self.strides[1], lanes, self.strides[1])]


def take_layouts(_: Take, x: Form, positions: Form) -> Layouts:
    return Layouts((None, None), (row_major(2),), channel=1)


def take(steps: Steps, _: Take, chain: Chain, x: Place, positions: Place) -> None:
    sweep(steps, chain, [0], [1], Picked(x.strides, positions.strides[0]), {"x": x, "positions": positions})


@dataclass(frozen=True)
class Placing:
    """Each chunk owns a range of the destination's rows and looks through all the positions, so the order is fixed."""

    add: bool
    columns: int
    strides: Strides
    position_step: int

    def emit(self, k: Kernel, given: Given) -> None:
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


def scatter_layouts(_: Scatter, x: Form, positions: Form, rows: Form) -> Layouts:
    return Layouts((None, None, None), (row_major(2),))


def scatter(steps: Steps, primitive: Scatter, chain: Chain, x: Place, positions: Place, rows: Place) -> None:
    (out,), (count, columns) = chain.written, rows.shape
    # Narrow floats are summed in float32.
    total = Place.new(out.spec.with_dtype(float32)) if primitive.add and out.spec.dtype in NARROW else out
    copy(steps, x, total)
    piece, chunks = cut(x.shape[0], min(chunks_for(rows.spec.size), columns))
    kernel = Placing(primitive.add, columns, rows.strides, positions.strides[0])
    arguments = {"positions": positions, "rows": rows, "out": total, "count": count, "piece": piece}
    steps.launch(chain.label, kernel, arguments, chunks, [total])
    if total is not out:
        copy(steps, total, out)


def concat(steps: Steps, primitive: Concat, chain: Chain, *parts: Place) -> None:
    (out,) = chain.written
    for part, positions in zip(parts, primitive.ranges(*(part.spec for part in parts)), strict=True):
        copy(steps, part, out.through(slice_along(out.shape, primitive.axis, positions)), chain.label)


def update_slice(steps: Steps, primitive: UpdateSlice, chain: Chain, x: Place, values: Place) -> None:
    (out,) = chain.written
    copy(steps, x, out)
    copy(steps, values, out.through(Slice(primitive.ranges)), chain.label)
