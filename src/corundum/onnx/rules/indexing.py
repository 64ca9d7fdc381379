"""Views, and primitives that gather, scatter, concatenate and sort."""

from typing import cast

import numpy as np

from corundum.compiler.patterns import Op
from corundum.ir.dtypes import int64
from corundum.ir.primitive import Primitive
from corundum.onnx.graph import OnnxValue
from corundum.onnx.lowering import ExportedValue, emit, emit_several, pattern, rule
from corundum.onnx.rules.elementwise import computable, converted
from corundum.primitives.elementwise.arithmetic import Iota
from corundum.primitives.nn.recurrence import CheckLengths
from corundum.primitives.ordering import Ranking, Sort, TopK
from corundum.primitives.shape.indexing import CheckIndices, Concat, IndexGet, IndexPut, Scatter, Take
from corundum.primitives.shape.views import BroadcastTo, Reshape, Slice, Transfer, Transpose, UpdateSlice, slice_along

_END = np.iinfo(int64).max


@rule(Reshape)
def reshape(primitive: Reshape, x: ExportedValue) -> OnnxValue | ExportedValue:
    x = x.unreshaped
    if x.shape == primitive.shape:
        return x
    return emit("Reshape", x, primitive.shape, **({"allowzero": 1} if 0 in primitive.shape else {}))


@rule(Transpose)
def transpose(primitive: Transpose, x: ExportedValue) -> OnnxValue | ExportedValue:
    axes = primitive.axes
    while isinstance(earlier := x.primitive, Transpose):
        x, axes = x.operands[0], tuple(earlier.axes[axis] for axis in axes)
    return x if axes == tuple(range(x.ndim)) else emit("Transpose", x, perm=axes)


@rule(Transfer)
def transfer(_: Primitive, x: ExportedValue) -> ExportedValue:
    return x


@rule(BroadcastTo)
def broadcast_to(primitive: BroadcastTo, x: ExportedValue) -> OnnxValue | ExportedValue:
    if x.shape == primitive.shape:
        return x
    # Where `x` has the length already, 1 says the same and does not follow the batch.
    given = (1,) * (len(primitive.shape) - x.ndim) + x.shape
    return emit("Expand", x, [1 if old == new else new for old, new in zip(given, primitive.shape, strict=True)])


@rule(Slice)
def slice_(primitive: Slice, x: ExportedValue) -> OnnxValue | ExportedValue:
    cuts = []
    for axis, (positions, length) in enumerate(zip(primitive.ranges, x.shape, strict=True)):
        if not positions:
            cuts.append((0, 0, axis, 1))
        elif positions != range(length):
            beyond = positions[-1] + positions.step
            stop = _END if beyond >= length else -_END if beyond < 0 else beyond
            cuts.append((positions.start, stop, axis, positions.step))
    return emit("Slice", x, *zip(*cuts, strict=True)) if cuts else x


@pattern(Op(UpdateSlice, Op(BroadcastTo, "fill"), "x", name="out"))
def pad(out: ExportedValue, fill: ExportedValue, x: ExportedValue) -> OnnxValue | None:
    ranges = cast(UpdateSlice, out.primitive).ranges
    if fill.ndim or not ranges or any(positions.step != 1 or not positions for positions in ranges):
        return None
    after = [length - positions.stop for length, positions in zip(out.shape, ranges, strict=True)]
    return emit("Pad", x, [positions.start for positions in ranges] + after, fill)


@rule(UpdateSlice)
def update_slice(primitive: UpdateSlice, x: ExportedValue, values: ExportedValue) -> ExportedValue:
    cut = [axis for axis, positions in enumerate(primitive.ranges) if positions != range(x.shape[axis])]
    if not cut or not values.spec.size:
        return x if cut else values
    axis, positions = cut[0], primitive.ranges[cut[0]]
    if len(cut) > 1:  # One axis at a time.
        outer, inner = slice_along(x.shape, axis, positions), list(primitive.ranges)
        inner[axis] = range(len(positions))
        return UpdateSlice(outer.ranges)(x, UpdateSlice(tuple(inner))(outer(x), values))
    if positions.step == 1:
        before, after = (
            slice_along(x.shape, axis, r)(x) for r in (range(positions[0]), range(positions[-1] + 1, x.shape[axis]))
        )
        return Concat(axis)(before, values, after)
    counter = Iota(tuple(len(positions) if i == axis else 1 for i in range(x.ndim))).like(x)
    indices = BroadcastTo(values.shape)(counter * positions.step + positions.start)
    return x.emit_like("ScatterElements", indices, values, axis=axis)


@rule(Concat)
def concat(primitive: Concat, *parts: ExportedValue) -> OnnxValue | ExportedValue:
    filled = [part for part in parts if part.shape[primitive.axis]] or parts[:1]
    return emit("Concat", *filled, axis=primitive.axis) if len(filled) > 1 else filled[0]


@rule(CheckIndices)
def check_indices(primitive: CheckIndices, indices: ExportedValue) -> ExportedValue:
    positions = indices.astype(int64)
    return (positions < 0).select(positions + primitive.length, positions) if primitive.wraps else positions


@rule(CheckLengths)
def check_lengths(_: Primitive, lengths: ExportedValue) -> ExportedValue:
    return lengths.astype(int64)


@rule(Take)
def take(_: Primitive, x: ExportedValue, positions: ExportedValue) -> OnnxValue:
    return emit("Gather", x, positions)


@rule(Scatter)
def scatter(primitive: Scatter, x: ExportedValue, positions: ExportedValue, rows: ExportedValue) -> ExportedValue:
    indices = positions.reshape((positions.shape[0], 1))
    if primitive.add:
        return computable(x).emit_like("ScatterND", indices, computable(rows), reduction="add").astype(x.dtype)
    # ONNX leaves open which of two rows for one index wins, so each is replaced by the last one for its index.
    blank = x._constant(0, int64).broadcast((x.shape[0], 1))
    last = blank.emit_like("ScatterND", indices, Iota(indices.shape).like(x), reduction="max")
    return x.emit_like("ScatterND", indices, Take()(rows, Take()(last, positions).reshape(positions.shape)))


@rule(IndexGet, IndexPut)
def advanced_index(primitive: Primitive, *operands: ExportedValue) -> ExportedValue:
    return cast(ExportedValue, primitive.decompose(*operands))


@rule(Sort, TopK)
def ranking(primitive: Ranking, x: ExportedValue) -> tuple[OnnxValue, OnnxValue]:
    wide = computable(x)
    values, positions = emit_several("TopK", 2, wide, [primitive.kept(x.shape[-1])], largest=int(primitive.descending))
    return converted(values, wide.dtype, x.dtype), positions
