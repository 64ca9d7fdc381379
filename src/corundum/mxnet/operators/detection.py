"""Operators on boxes, and those of the single-shot detector. Only `box_nms` passes on a gradient."""

from functools import partial
from math import inf, sqrt
from typing import Literal, TypeAlias

import numpy as np

from corundum import ops, vision
from corundum.ir.dtypes import DType, compute_dtype, float64, int64
from corundum.ir.symbolic import is_symbolic
from corundum.jit import compile
from corundum.mxnet.base import require
from corundum.mxnet.registry import operator
from corundum.nn import functional as F
from corundum.tensor import Tensor
from corundum.vision.anchors import hardest

Format: TypeAlias = Literal["center", "corner"]
Floats: TypeAlias = tuple[float, ...]

_FORMATS = {"center": "cxcywh", "corner": "xyxy"}
_VARIANCES = (0.1, 0.1, 0.2, 0.2)
_MANY_ANCHORS = 2048
"""From here on, an eager detection is worth compiling: most of its time would go to launching its sixty steps."""


def _corners(boxes: Tensor, format: Format) -> Tensor:
    return vision.box_convert(boxes.detach(), _FORMATS[format], "xyxy")


def _rows_at(rows: Tensor, positions: Tensor) -> Tensor:
    """The rows of `[batch, count, width]` at `[batch, chosen]`, and a row of -1 for the position -1."""
    images = ops.arange(len(rows), device=rows.device)[:, None]
    return ops.where(positions[..., None] >= 0, rows[images, positions.clip(0)], -1)


def _filled_up(rows: Tensor, count: int) -> Tensor:
    return F.pad(rows, (0, 0, 0, count - rows.shape[1]), value=-1)


def _just_below(number: float, dtype: DType) -> float:
    """A threshold that `number` itself exceeds, and nothing less does."""
    return float(np.nextafter(compute_dtype(dtype).type(number), -inf))


@operator("contrib.box_iou")
def box_iou(lhs: Tensor, rhs: Tensor, *, format: Format = "corner") -> Tensor:
    """The intersection over union of each box of `lhs` with each of `rhs`, with the leading axes of both."""
    require(min(lhs.ndim, rhs.ndim) >= 2, "boxes are [..., count, 4].")
    overlaps = vision.box_iou(*(_corners(boxes, format).reshape(-1, 4) for boxes in (lhs, rhs)))
    return overlaps.astype(lhs.dtype).reshape(lhs.shape[:-1] + rhs.shape[:-1])


@operator("contrib.box_decode")
def box_decode(
    data: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Tensor:
    """Corners from offsets `[batch, count, 4]` and anchors `[1, count, 4]`. A positive `clip` limits the exponents."""
    require(data.ndim == 3 and anchors.shape == (1, *data.shape[1:]), "it takes [batch, count, 4] and [1, count, 4].")
    scales, largest = (std0, std1, std2, std3), clip if clip > 0 else None
    return vision.decode_boxes(data.detach(), _corners(anchors, format), scales=scales, largest_log=largest)


@operator("contrib.box_nms", aliases=("_contrib_box_non_maximum_suppression",), output_names=("output0",))
def box_nms(
    data: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Tensor:
    """The rows of `[..., count, width]` that survive non-maximum suppression, best first, and then rows of -1.

    Given an `id_index`, the class `background_id` is left out, and unless `force_suppress` each class is on its own.
    """
    require(data.ndim >= 2, "it takes [..., count, width].")
    (count, width), end = data.shape[-2:], coord_start + 4
    require(coord_start >= 0 and end <= width, f"four coordinates from {coord_start} do not fit in a row.")
    require(0 <= score_index < width and id_index < width, "score_index and id_index must lie in a row.")
    columns = [score_index, *range(coord_start, end), id_index]
    require(len(set(columns)) == 6, "the score, the id and the coordinates must not share a column.")
    if not topk:
        return data[...]
    rows = data[None].flatten(0, -3)
    scores, labels = rows[..., score_index], None
    if id_index >= 0:
        scores = ops.where(rows[..., id_index] == background_id, -inf, scores)
        labels = None if force_suppress else rows[..., id_index].astype(int64)
    corners, top_k = _corners(rows[..., coord_start:end], in_format), topk if topk > 0 else None
    found = vision.suppress(corners, scores, overlap_thresh, score_threshold=valid_thresh, labels=labels, top_k=top_k)
    rows = _rows_at(rows, found.survivors)
    if in_format != out_format:  # MXNet takes any box whose first number is negative for filling, and leaves it.
        boxes = rows[..., coord_start:end]
        converted = vision.box_convert(boxes, _FORMATS[in_format], _FORMATS[out_format])
        rows[..., coord_start:end] = ops.where(boxes[..., :1] < 0, boxes, converted)
    return _filled_up(rows, count).reshape(data.shape)


@operator("contrib.MultiBoxPrior", aliases=("MultiBoxPrior",))
def multibox_prior(
    data: Tensor,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    """Anchors `[1, count, 4]` for each pixel: each size at the first ratio, then the first size at the other ratios."""
    require(data.ndim >= 4, "it takes [batch, channels, height, width].")
    require(sizes and ratios and min(ratios) > 0, "it needs sizes, and positive ratios.")
    require(len(steps) == 2 and steps[0] * steps[1] >= 0, "it needs both steps, or neither.")
    require(len(offsets) == 2 and 0 <= min(offsets) <= max(offsets) <= 1, "it needs two offsets between 0 and 1.")
    height, width = data.shape[2:4]
    pairs = [*((size, ratios[0]) for size in sizes), *((sizes[0], ratio) for ratio in ratios[1:])]
    boxes = [(size * sqrt(ratio) * height / width, size / sqrt(ratio)) for size, ratio in pairs]
    given = steps if min(steps) > 0 else None
    grid = partial(vision.grid_anchors, (height, width), steps=given, offsets=offsets, device=data.device)
    if is_symbolic(boxes):  # A run computes their widths.
        halves = ops.asarray(boxes, dtype=float64, device=data.device) / 2
        centres = grid([(0, 0)], dtype=float64)[:, None]
        anchors = (centres + ops.concat([-halves, halves], axis=1)).reshape(1, -1, 4).astype(data.dtype)
    else:
        anchors = grid(boxes, dtype=data.dtype)[None]
    return anchors.clip(0, 1) if clip else anchors


def _require_anchors(anchor: Tensor, scores: Tensor) -> None:
    require(scores.ndim == 3 and scores.shape[1] > 1, "scores are [batch, classes, anchors], the background first.")
    require(anchor.shape == (1, scores.shape[2], 4), f"the anchors must have the shape {1, scores.shape[2], 4}.")


@operator("contrib.MultiBoxDetection", aliases=("MultiBoxDetection",))
def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = _VARIANCES,
    nms_topk: int = -1,
) -> Tensor:
    """Rows of class, score and corners, `[batch, anchors, 6]`, best first. Those that do not count have the class -1.

    As in MXNet, the background is the first class whatever `background_id` says, and the others count from 0.

    Rows beyond `nms_topk` are all -1, where MXNet leaves old values beside the class.
    """
    _require_anchors(anchor, cls_prob)
    batch, _, count = cls_prob.shape
    require(loc_pred.shape == (batch, 4 * count), f"the offsets must have the shape {batch, 4 * count}.")
    inputs = cls_prob.detach(), loc_pred.detach().reshape(batch, count, 4), anchor.detach()
    detect = _compiled_detections if count >= _MANY_ANCHORS else _detections
    return detect(*inputs, clip, threshold, nms_threshold, force_suppress, variances, nms_topk)


def _detections(
    cls_prob: Tensor,
    offsets: Tensor,
    anchor: Tensor,
    clip: bool,
    threshold: float,
    nms_threshold: float,
    force_suppress: bool,
    variances: Floats,
    nms_topk: int,
) -> Tensor:
    scores, classes = cls_prob[:, 1:].max(1), cls_prob[:, 1:].argmax(1)
    boxes = vision.decode_boxes(offsets, anchor, scales=variances)
    boxes = boxes.clip(0, 1) if clip else boxes
    if 0 < nms_threshold <= 1:
        ranking, limit, top_k = scores, _just_below(nms_threshold, boxes.dtype), nms_topk if nms_topk > 0 else None
    else:  # No suppression, and the anchors' own order.
        ranking, limit, top_k = ops.zeros_like(scores), inf, None
    ranking = ops.where(scores >= threshold, ranking, -inf)
    found = vision.suppress(boxes, ranking, limit, labels=None if force_suppress else classes, top_k=top_k)
    columns = (ops.where(found.kept, classes, -1).astype(scores.dtype), scores)
    rows = ops.concat([*(column[..., None] for column in columns), boxes], axis=2)
    return _filled_up(_rows_at(rows, found.candidates), len(anchor[0]))


_compiled_detections = compile(_detections)


@operator(
    "contrib.MultiBoxTarget",
    aliases=("MultiBoxTarget",),
    outputs=3,
    output_names=("loc_target", "loc_mask", "cls_target"),
)
def multibox_target(
    anchor: Tensor,
    label: Tensor,
    cls_pred: Tensor,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Floats = _VARIANCES,
) -> tuple[Tensor, Tensor, Tensor]:
    """What each anchor should learn from `label`, whose rows are a class and corners, or -1 from some row on.

    It gives the offsets, a mask of those that count, and the classes, of which 0 is the background. A positive
    `negative_mining_ratio` keeps so many of the worst-predicted background anchors for each match, and gives the others
    `ignore_label`. As on MXNet's CPU, `minimum_negative_samples` has no effect.
    """
    _require_anchors(anchor, cls_pred)
    require(label.ndim == 3 and len(label) == len(cls_pred) and label.shape[2] >= 5, "labels are [batch, count, 5].")
    anchor, label, earlier = anchor.detach(), label.detach(), ops.arange(label.shape[1], device=label.device)
    count = ops.where(label[..., 0] == -1, earlier, len(earlier)).min(1, keepdims=True)
    overlaps = ops.where((earlier < count)[..., None], vision.box_iou(label[..., 1:5], anchor), 0)
    matches = vision.match_anchors(overlaps, overlap_threshold if overlap_threshold > 0 else inf)
    truths, positive = _rows_at(label, matches), matches >= 0
    negative = ~positive & (count > 0)
    if negative_mining_ratio > 0:
        require(negative_mining_thresh > 0, "negative_mining_thresh must be positive.")
        negative &= overlaps.max(1) < negative_mining_thresh
        difficulty = ops.where(negative, -F.softmax(cls_pred.detach(), 1)[:, 0], -inf)
        wanted = positive.sum(1).astype(overlaps.dtype) * negative_mining_ratio
        negative &= hardest(difficulty, wanted.astype(int64))
    mask = ops.broadcast_to(positive[..., None], (*positive.shape, 4))
    offsets = ops.where(mask, vision.encode_boxes(truths[..., 1:5], anchor, scales=variances), 0)
    classes = ops.where(positive, truths[..., 0] + 1, ops.where(negative, 0.0, ignore_label).astype(label.dtype))
    return offsets.flatten(1), mask.astype(label.dtype).flatten(1), classes
