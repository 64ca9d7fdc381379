"""Views, and primitives that gather, scatter, concatenate and sort."""

from typing import cast

import numpy as np

from corundum.compiler.patterns import Op
from corundum.ir.dtypes import int64
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Shape
from corundum.ir.symbolic import (
    is_symbolic,
    is_whole,
    length_of,
    lower_bound,
    maximum,
    provably_equal,
    span,
    upper_bound,
)
from corundum.onnx.graph import OnnxValue
from corundum.onnx.lowering import ExportedValue, emit, emit_several, pattern, rule
from corundum.onnx.rules.elementwise import computable, converted
from corundum.primitives.elementwise.arithmetic import Iota
from corundum.primitives.nn.binary_losses import BinaryScores
from corundum.primitives.nn.recurrence import CheckLengths
from corundum.primitives.ordering import Ranking, Sort, TopK
from corundum.primitives.shape.indexing import CheckIndices, Concat, IndexGet, IndexPut, Scatter, Take
from corundum.primitives.shape.views import BroadcastTo, Reshape, Slice, Transfer, Transpose, UpdateSlice, slice_along
from corundum.primitives.vision.resampling import Resample, ResampleAdjoint

_END = np.iinfo(int64).max


@rule(Reshape)
def reshape(primitive: Reshape, x: ExportedValue) -> OnnxValue | ExportedValue:
    x = x.unreshaped
    if provably_equal(x.shape, primitive.shape):
        return x
    if (shape := _constant_shape(primitive.shape, x.shape)) is not None:
        return emit("Reshape", x, shape)
    return emit("Reshape", x, primitive.shape, allowzero=1)


def _constant_shape(new: Shape, old: Shape) -> list[int] | None:
    """In which -1 is a length that is inferred, and 0 one that is kept. Runtimes plan better with a constant."""
    dynamic = [axis for axis, length in enumerate(new) if is_symbolic(length)]
    kept = [axis for axis in dynamic if len(dynamic) > 1 and provably_equal(new[axis : axis + 1], old[axis : axis + 1])]
    others = [length for axis, length in enumerate(new) if axis in kept or axis not in dynamic]
    if len(dynamic) - len(kept) > 1 or any(lower_bound(length) < 1 for length in others):
        return None
    return [0 if axis in kept else -1 if axis in dynamic else length for axis, length in enumerate(new)]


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
    if provably_equal(x.shape, primitive.shape):
        return x
    # Where `x` has the length already, 1 says the same and does not follow the batch.
    given = (1,) * (len(primitive.shape) - x.ndim) + x.shape
    return emit(
        "Expand", x, [1 if provably_equal(old, new) else new for old, new in zip(given, primitive.shape, strict=True)]
    )


@rule(Slice)
def slice_(primitive: Slice, x: ExportedValue) -> OnnxValue | ExportedValue:
    cuts = []
    for axis, (positions, length) in enumerate(zip(primitive.ranges, x.shape, strict=True)):
        if upper_bound(length_of(positions)) <= 0:
            cuts.append((0, 0, axis, 1))
        elif not is_whole(positions, length):
            cuts.append((*_ends(positions, length), axis, positions.step))
    return emit("Slice", x, *zip(*cuts, strict=True)) if cuts else x


def _ends(positions: range, length: int) -> tuple[int, int]:
    """In ONNX as in Python, a negative one counts from the end."""
    start = maximum(positions.start, 0)  # That of an empty range may be -1.
    stop = start + length_of(positions) * positions.step
    if positions.step < 0:  # Both count from the end, as a stop of -1 would be the last element.
        return start - length, -_END if upper_bound(stop) < 0 else stop - length
    return start, _END if lower_bound(stop - length) >= 0 else stop


@pattern(Op(UpdateSlice, Op(BroadcastTo, "fill"), "x", name="out"))
def pad(out: ExportedValue, fill: ExportedValue, x: ExportedValue) -> OnnxValue | None:
    ranges = cast(UpdateSlice, out.primitive).ranges
    if (
        fill.ndim
        or not ranges
        or any(positions.step != 1 or upper_bound(length_of(positions)) <= 0 for positions in ranges)
    ):
        return None
    after = [length - positions.stop for length, positions in zip(out.shape, ranges, strict=True)]
    return emit("Pad", x, [positions.start for positions in ranges] + after, fill)


@rule(UpdateSlice)
def update_slice(primitive: UpdateSlice, x: ExportedValue, values: ExportedValue) -> ExportedValue:
    cut = [axis for axis, positions in enumerate(primitive.ranges) if not is_whole(positions, x.shape[axis])]
    if not cut or upper_bound(values.spec.size) <= 0:
        return x if cut else values
    axis, positions = cut[0], primitive.ranges[cut[0]]
    if len(cut) > 1:  # One axis at a time.
        outer, inner = slice_along(x.shape, axis, positions), list(primitive.ranges)
        inner[axis] = span(length_of(positions))
        return UpdateSlice(outer.ranges)(x, UpdateSlice(tuple(inner))(outer(x), values))
    if positions.step == 1:
        rest = span(positions.start), span(positions.stop, x.shape[axis])
        before, after = (slice_along(x.shape, axis, each)(x) for each in rest)
        return Concat(axis)(before, values, after)
    counter = Iota(tuple(length_of(positions) if i == axis else 1 for i in range(x.ndim))).like(x)
    indices = BroadcastTo(values.shape)(counter * positions.step + positions.start)
    return x.emit_like("ScatterElements", indices, values, axis=axis)


@rule(Concat)
def concat(primitive: Concat, *parts: ExportedValue) -> OnnxValue | ExportedValue:
    filled = [part for part in parts if upper_bound(part.shape[primitive.axis])] or parts[:1]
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


@rule(IndexGet, IndexPut, Resample, ResampleAdjoint, BinaryScores)
def by_decomposition(primitive: Primitive, *operands: ExportedValue) -> ExportedValue:
    return cast(ExportedValue, primitive.decompose(*operands))


@rule(Sort, TopK)
def ranking(primitive: Ranking, x: ExportedValue) -> tuple[OnnxValue, OnnxValue]:
    wide = computable(x)
    values, positions = emit_several("TopK", 2, wide, [primitive.kept(x.shape[-1])], largest=int(primitive.descending))
    return converted(values, wide.dtype, x.dtype), positions
