"""Box suppression: `NonMaxSuppression`, or a loop where the overlap is one that it does not know."""

import math
from collections.abc import Sequence

import numpy as np

from corundum.ir.dtypes import bool_, float32, int32, int64
from corundum.ir.spec import Spec
from corundum.ir.symbolic import provably_equal, upper_bound
from corundum.onnx.graph import ExportError, OnnxValue, Subgraph
from corundum.onnx.lowering import ExportedValue, emit, emit_several, rule
from corundum.primitives.elementwise.arithmetic import Maximum, Minimum
from corundum.primitives.ordering import TopK
from corundum.primitives.reductions import Product
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import slice_along
from corundum.primitives.vision.suppression import Suppress

_OUT = -math.inf  # The score of a box that is suppressed.


@rule(Suppress)
def suppress(
    primitive: Suppress, boxes: ExportedValue, scores: ExportedValue, *labels: ExportedValue
) -> tuple[ExportedValue, ExportedValue, ExportedValue]:
    if not upper_bound(primitive.limit):
        raise ExportError("it has no boxes")
    boxes, scores = boxes.astype(float32), (scores > _OUT).select(scores.astype(float32), _OUT)
    ranking = TopK(True, primitive.limit)

    def listed(scores: ExportedValue) -> ExportedValue:
        values, positions = ranking.outputs(scores)
        return (values > _OUT).select(positions, -1)

    running = scores
    if not provably_equal(primitive.limit, scores.shape[2]):
        values, positions = ranking.outputs(scores)
        none = scores._constant(_OUT, float32).broadcast(scores.shape)
        running = none.emit_like("ScatterElements", positions, values, axis=2)
    plain = primitive.distance_power is None and 0 <= primitive.threshold <= 1
    kept = ExportedValue(
        scores.spec.with_dtype(bool_), (_by_operator if plain else _by_loop)(primitive, boxes, running, labels)
    )
    return kept, listed(kept.select(scores, _OUT)), listed(scores)


def _corners(boxes: ExportedValue) -> tuple[ExportedValue, ExportedValue]:
    low, high = (slice_along(boxes.shape, boxes.ndim - 1, range(start, start + 2))(boxes) for start in (0, 2))
    return low, high


def _by_operator(
    primitive: Suppress, boxes: ExportedValue, scores: ExportedValue, labels: Sequence[ExportedValue]
) -> OnnxValue:
    low, high = _corners(boxes)
    boxes = Concat(2)(low, Maximum()(low, high))  # ONNX would turn a box that is inside out, which overlaps nothing.
    rows, (batch, classes, count) = scores.onnx, scores.shape
    if labels:  # A row for each class and each label that occurs, in which the boxes of other labels are out.
        occurring = emit("Reshape", emit("Unique", labels[0]), (-1, 1))
        own = emit("Equal", labels[0].reshape((batch, 1, 1, count)), occurring)
        apart = emit("Where", own, scores.reshape((batch, classes, 1, count)), np.float32(_OUT))
        rows = emit("Reshape", apart, (0, -1, count))
    thresholds = (np.array([number], float32) for number in (primitive.threshold, _OUT))
    selected = emit("NonMaxSuppression", boxes, rows, [primitive.limit], *thresholds)
    blank = emit("Expand", np.int32(0), emit("Shape", rows))
    ones = emit("Expand", np.int32(1), emit("Shape", selected, end=1))
    marks = emit("ScatterND", blank, selected, ones)
    if labels:
        marks = emit("ReduceMax", emit("Reshape", marks, (0, classes, -1, count)), [2], keepdims=0)
    return emit("Cast", marks, to=bool_)


def _by_loop(
    primitive: Suppress, boxes: ExportedValue, scores: ExportedValue, labels: Sequence[ExportedValue]
) -> OnnxValue:
    """In each iteration, every class keeps its best box and drops those that it overlaps. It ends when none is left."""
    state = [scores._constant(0, int32).broadcast(scores.shape), scores, boxes, *labels]
    inputs = [ExportedValue(spec, OnnxValue()) for spec in (Spec((), int64), Spec((), bool_), *(x.spec for x in state))]
    marks, scores, boxes, *labels = inputs[2:]  # After the number of the iteration, and whether to go on.
    batch, classes, count = scores.shape
    best = ExportedValue(Spec((batch, classes, 1), int64), emit("ArgMax", scores, axis=2))

    def best_and_all(x: ExportedValue) -> tuple[ExportedValue, ExportedValue]:
        chosen = emit("Unsqueeze", emit("GatherND", x, best, batch_dims=1), [2])
        specs = (x.spec.with_shape((batch, *pair, *x.shape[2:])) for pair in ((classes, 1), (1, count)))
        return ExportedValue(next(specs), chosen), ExportedValue(next(specs), emit("Unsqueeze", x, [1]))

    suppressed = (
        ExportedValue(scores.spec, emit("Squeeze", _overlaps(primitive, *best_and_all(boxes)), [3]))
        > primitive.threshold
    )
    for each in labels:
        own, others = best_and_all(each)
        suppressed &= own == others
    best_score = scores.max(2, keepdims=True)
    marks = marks.emit_like("ScatterElements", best, (best_score > _OUT).astype(int32), axis=2, reduction="max")
    out = Minimum()(best_score, best_score._constant(_OUT, float32))
    scores = suppressed.select(_OUT, scores).emit_like("ScatterElements", best, out, axis=2)
    outputs = [scores.max() > _OUT, marks, scores, boxes, *labels]
    body = Subgraph(*([(x.onnx, x.spec) for x in side] for side in (inputs, outputs)))
    return emit("Cast", emit_several("Loop", len(state), primitive.limit, np.True_, *state, body=body)[0], to=bool_)


def _overlaps(primitive: Suppress, best: ExportedValue, others: ExportedValue) -> ExportedValue:
    (low, high), (lows, highs), area = _corners(best), _corners(others), Product((3,))
    intersection = area(Maximum()(Minimum()(high, highs) - Maximum()(low, lows), low._constant(0, float32)))
    overlaps = intersection / (area(high - low) + area(highs - lows) - intersection)
    if primitive.distance_power is None:
        return overlaps
    apart, around = ((lows + highs) - (low + high)) / 2, Maximum()(high, highs) - Minimum()(low, lows)
    ratio = (apart * apart).sum(3, keepdims=True) / (around * around).sum(3, keepdims=True)
    return overlaps - ratio.call("pow", primitive.distance_power)
