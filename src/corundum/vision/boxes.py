"""Boxes, which lie along the last axis: their formats, overlaps, offsets from anchors, and suppression."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from corundum.checks import count, require_choice
from corundum.ir import symbolic
from corundum.ir.dtypes import INTEGER, compute_dtype, int64
from corundum.ir.errors import DTypeError, ShapeError
from corundum.nn.arguments import promoted, require_floating, require_shape, require_tensor
from corundum.ops import concat, exp, log, maximum, minimum, where
from corundum.primitives.vision.suppression import Suppress
from corundum.tensor import Tensor, asarray

_FORMATS = ("xyxy", "xywh", "cxcywh")


def _halves(who: str, boxes: Tensor) -> tuple[Tensor, Tensor]:
    require_tensor(who, boxes)
    if boxes.shape[-1:] != (4,):
        raise ShapeError(f"{who} takes boxes of four numbers along the last axis, not {boxes.spec}.")
    return boxes[..., :2], boxes[..., 2:]


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Between corners ("xyxy"), top left corner and size ("xywh"), and centre and size ("cxcywh")."""
    require_choice("box_convert", "in_fmt", in_fmt, _FORMATS)
    require_choice("box_convert", "out_fmt", out_fmt, _FORMATS)
    first, second = _halves("box_convert", boxes)
    if in_fmt == out_fmt:
        return +boxes
    if in_fmt == "xyxy":
        return concat([first if out_fmt == "xywh" else (first + second) / 2, second - first], axis=-1)
    if in_fmt == "xywh":
        return concat([first, first + second] if out_fmt == "xyxy" else [first + second / 2, second], axis=-1)
    return concat([first - second / 2, first + second / 2 if out_fmt == "xyxy" else second], axis=-1)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def box_area(boxes: Tensor) -> Tensor:
    """The areas of boxes given by their corners."""
    low, high = _halves("box_area", boxes)
    return _area(high - low)


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Intersection over union, `[..., n, m]`, of the corners `[..., n, 4]` and `[..., m, 4]`. Without area it is 0."""
    require_tensor("box_iou", boxes1)
    require_tensor("box_iou", boxes2)
    if min(boxes1.ndim, boxes2.ndim) < 2:
        raise ShapeError(f"box_iou takes two lists of boxes, not {boxes1.spec} and {boxes2.spec}.")
    rows, columns = (x.astype(compute_dtype(x.dtype)) for x in (boxes1[..., :, None, :], boxes2[..., None, :, :]))
    (low1, high1), (low2, high2) = _halves("box_iou", rows), _halves("box_iou", columns)
    width, height = (minimum(high1[..., i], high2[..., i]) - maximum(low1[..., i], low2[..., i]) for i in range(2))
    shared = width.clip(0) * height.clip(0)
    return shared / where(shared > 0, box_area(rows) + box_area(columns) - shared, 1)


def encode_boxes(boxes: Tensor, anchors: Tensor, *, scales: Sequence[float] = (1, 1, 1, 1)) -> Tensor:
    """The offsets from `anchors` that `decode_boxes` turns into `boxes`."""
    (centre, size), (base, unit) = (_centred("encode_boxes", x) for x in (boxes, anchors))
    return concat([(centre - base) / unit, log(size / unit)], axis=-1) / _scales(scales, boxes)


def decode_boxes(
    offsets: Tensor, anchors: Tensor, *, scales: Sequence[float] = (1, 1, 1, 1), largest_log: float | None = None
) -> Tensor:
    """The corners of the boxes at `offsets * scales` from the corners `anchors`, as SSD and Faster R-CNN predict them.

    The first two offsets move the centre, in units of the anchor's size. The others are the logarithms of the factors
    on that size, which `largest_log` limits.
    """
    _halves("decode_boxes", offsets)
    move, growth = _halves("decode_boxes", offsets * _scales(scales, offsets))
    base, unit = _centred("decode_boxes", anchors)
    centre, half = move * unit + base, exp(growth.clip(None, largest_log)) * unit / 2
    return concat([centre - half, centre + half], axis=-1)


def _centred(who: str, corners: Tensor) -> tuple[Tensor, Tensor]:
    low, high = _halves(who, corners)
    return (low + high) / 2, high - low


def _scales(scales: Sequence[float], like: Tensor) -> Tensor:
    require_floating("A box coder", like)
    if len(scales) != 4:
        raise ValueError(f"Boxes need four scales, not {scales}.")
    return asarray(scales, dtype=like.dtype, device=like.device)


class Suppression(NamedTuple):
    kept: Tensor
    """Whether each box survived, in the shape of the scores."""
    survivors: Tensor
    """The positions of those boxes, best first, filled up with -1."""
    candidates: Tensor
    """The same for all the boxes that took part."""


def suppress(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    score_threshold: float = -math.inf,
    labels: Tensor | None = None,
    top_k: int | None = None,
    distance_power: float | None = None,
    max_survivors: int | None = None,
) -> Suppression:
    """Non-maximum suppression with results of fixed shapes, so that it compiles.

    `boxes` are corners, `[..., n, 4]`. `scores` are `[..., n]`, or `[..., classes, n]` to treat each class on its own.
    The best `top_k` boxes that score above `score_threshold` take part. Best first, each survivor removes the boxes
    that overlap it by more than `iou_threshold`; given integer `labels`, `[..., n]`, only those of its own label.
    Each class keeps only its best `max_survivors`, which saves the time to find the others.

    With `distance_power` the overlap is the distance IoU, `IoU - (d² / c²) ** distance_power`, where `d` is the
    distance between the centres and `c` the diagonal of the box around both.

    Of equal scores, the first counts as the best. The lists of positions in the result have the length `min(top_k, n)`.
    """
    require_floating("suppress", boxes)
    require_floating("suppress", scores)
    leading, per_class = boxes.shape[:-2], scores.ndim == boxes.ndim
    expected = (*leading, *scores.shape[-1:], 4)
    if boxes.ndim < 2 or boxes.shape != expected or scores.shape[: -1 - per_class] != leading:
        raise ShapeError(
            "suppress takes boxes [..., n, 4] and scores [..., n] or [..., classes, n], "
            f"not {boxes.spec} and {scores.spec}."
        )
    batch, length = math.prod(leading), scores.shape[-1]
    boxes, rows = promoted(boxes.detach(), where(scores > score_threshold, scores.detach(), -math.inf))
    operands = [boxes.reshape(batch, length, 4), rows.reshape(batch, scores.shape[-2] if per_class else 1, length)]
    if labels is not None:
        require_shape("suppress", "labels", labels, (*leading, length))
        if labels.dtype not in INTEGER:
            raise DTypeError(f"suppress: labels must be integers, not {labels.spec}.")
        operands.append(labels.astype(int64).reshape(batch, length))
    limit = length if top_k is None else symbolic.minimum(count("suppress", "top_k", top_k, least=0), length)
    most = None if max_survivors is None else symbolic.fixed(count("suppress", "max_survivors", max_survivors))
    results = Suppress(float(iou_threshold), limit, distance_power, most).outputs(*operands)
    return Suppression(*(result.reshape(*scores.shape[:-1], result.shape[-1]) for result in results))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The positions of the corners `[n, 4]` that survive suppression, best first. It cannot be traced."""
    return _survivors("nms", boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """As `nms`, but only boxes of one category in `idxs` suppress each other."""
    return _survivors("batched_nms", boxes, scores, idxs, iou_threshold)


def _survivors(who: str, boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    require_tensor(who, scores)
    require_shape(who, "scores", scores, (scores.size,))
    survivors = suppress(boxes, scores, iou_threshold, labels=labels).survivors
    return survivors[survivors >= 0]
