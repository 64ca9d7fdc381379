"""Box suppression: `NonMaxSuppression`, or a loop where the overlap is one that it does not know."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from corundum.ir.dtypes import bool_, float32, int32, int64
from corundum.ir.spec import Spec
from corundum.ir.symbolic import provably_equal, upper_bound
from corundum.onnx.graph import ExportError, OnnxValue, Subgraph
from corundum.onnx.lowering import ExportedValue, emit, emit_several, rule
from corundum.primitives.elementwise.arithmetic import Maximum
from corundum.primitives.ordering import TopK
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import slice_along
from corundum.primitives.vision.suppression import Suppress

_OUT = -math.inf  # The score of a box that is suppressed.
_BLOCK = 64  # Fewer candidates at a time cost more calls of operators, and more cost needless comparisons.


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
    plain &= not labels or primitive.most is None  # The operator would count the survivors of each label apart.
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
    selected = emit("NonMaxSuppression", boxes, rows, [primitive.most or primitive.limit], *thresholds)
    blank = emit("Expand", np.int32(0), emit("Shape", rows))
    ones = emit("Expand", np.int32(1), emit("Shape", selected, end=1))
    marks = emit("ScatterND", blank, selected, ones)
    if labels:
        marks = emit("ReduceMax", emit("Reshape", marks, (0, classes, -1, count)), [2], keepdims=0)
    return emit("Cast", marks, to=bool_)


def _loop(
    trips: Any, start: OnnxValue | None, spec: Spec, step: Callable[..., tuple[OnnxValue | None, OnnxValue]]
) -> OnnxValue:
    """`step(number, state)` gives whether to go on, or None, and the next state. Of `spec`, the lengths do not count.

    Without a `start` there is no state, and what the steps give is stacked.
    """
    number, going, states = OnnxValue(), OnnxValue(), [] if start is None else [OnnxValue()]
    go_on, result = step(number, *states)
    inputs = [(number, Spec((), int64)), (going, Spec((), bool_)), *((state, spec) for state in states)]
    body = Subgraph(inputs, [(go_on or going, Spec((), bool_)), (result, spec)])
    return emit("Loop", trips, np.True_, *[start] * len(states), body=body)


def _by_loop(
    primitive: Suppress, boxes: ExportedValue, scores: ExportedValue, labels: Sequence[ExportedValue]
) -> OnnxValue:
    """For each class in turn, its candidates meet the survivors a block at a time, best first, until enough survive."""
    batch, classes, count = scores.shape
    edges = [emit("Reshape", emit("Gather", boxes, edge, axis=2), (-1,)) for edge in range(4)]
    columns = [*edges, *(emit("Reshape", each, (-1,)) for each in labels)]
    most = [primitive.most or primitive.limit]

    def of_class(row: OnnxValue) -> tuple[None, OnnxValue]:
        own = emit("Gather", scores.reshape((batch * classes, count)), row)
        candidates = emit("ReduceSum", emit("Cast", emit("Greater", own, np.float32(_OUT)), to=int64))
        first = emit("Mul", emit("Div", row, classes), count)
        order = emit("Add", emit_several("TopK", 2, own, candidates)[1], first)

        def of_block(number: OnnxValue, kept: OnnxValue) -> tuple[OnnxValue, OnnxValue]:
            start = emit("Mul", number, [_BLOCK])
            block = emit("Slice", order, start, emit("Add", start, [_BLOCK]))
            kept = emit("Slice", _survivors(primitive, columns, kept, block), [0], most)
            return emit("Less", emit("Size", kept), most[0]), kept

        blocks = emit("Div", emit("Add", emit("Size", order), _BLOCK - 1), _BLOCK)
        kept = _loop(blocks, emit("Slice", order, [0], [0]), Spec((1,), int64), of_block)
        ones = emit("Expand", np.int32(1), emit("Shape", kept))
        return None, emit("ScatterElements", emit("Expand", np.int32(0), (count,)), emit("Sub", kept, first), ones)

    marks = _loop(batch * classes, None, Spec((count,), int32), of_class)
    return emit("Cast", emit("Reshape", marks, scores.shape), to=bool_)


def _survivors(primitive: Suppress, columns: Sequence[OnnxValue], kept: OnnxValue, block: OnnxValue) -> OnnxValue:
    """The positions `kept`, followed by those in `block` that no earlier survivor overlaps."""
    both, rows = emit("Concat", kept, block, axis=0), emit("Unsqueeze", block, [1])
    own, others = ([emit("Gather", column, positions) for column in columns] for positions in (rows, both))
    beats = (_overlaps(primitive, own[:4], others[:4]) > primitive.threshold).onnx
    for labels in zip(own[4:], others[4:], strict=True):
        beats = emit("And", beats, emit("Equal", *labels))
    by_earlier = emit("Trilu", emit("Cast", beats, to=float32), emit("Sub", emit("Size", kept), 1), upper=0)

    def ones(like: OnnxValue) -> OnnxValue:
        return emit("Expand", np.float32(1), emit("Shape", like))

    def settle(_: OnnxValue, alive: OnnxValue) -> tuple[OnnxValue, OnnxValue]:
        """Each round settles at least one more box, and as a rule a few rounds settle all."""
        free = emit("Cast", emit("Equal", emit("MatMul", by_earlier, alive), np.float32(0)), to=float32)
        new = emit("Concat", ones(kept), free, axis=0)
        return emit("Greater", emit("ReduceL1", emit("Sub", new, alive), keepdims=0), np.float32(0)), new

    alive = _loop(_BLOCK, ones(both), Spec((1,), float32), settle)
    return emit("Compress", both, emit("Cast", alive, to=bool_), axis=0)


def _overlaps(primitive: Suppress, first: Sequence[OnnxValue], second: Sequence[OnnxValue]) -> ExportedValue:
    """Of boxes whose four edges broadcast to each other. The arithmetic is elementwise, and needs no shapes."""
    a, b = ([ExportedValue(Spec((), float32), edge) for edge in edges] for edges in (first, second))
    width, height = (a[i + 2].emit_like("Min", b[i + 2]) - a[i].emit_like("Max", b[i]) for i in (0, 1))
    shared = width.emit_like("Relu") * height.emit_like("Relu")
    overlaps = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
    if primitive.distance_power is None:
        return overlaps
    across, down = ((a[i] + a[i + 2]) / 2 - (b[i] + b[i + 2]) / 2 for i in (0, 1))
    width, height = (a[i + 2].emit_like("Max", b[i + 2]) - a[i].emit_like("Min", b[i]) for i in (0, 1))
    ratio = (across * across + down * down) / (width * width + height * height)
    return overlaps - ratio.call("pow", primitive.distance_power)
