"""From the outputs of a detector's heads to the boxes that it found."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from corundum import vision
from corundum.checks import count, require_fraction
from corundum.darknet.heads import Head
from corundum.ir.dtypes import Array
from corundum.ir.spec import Shape
from corundum.ir.symbolic import minimum
from corundum.ops import arange, broadcast_to, concat, take_along_axis, top_k, where
from corundum.tensor import Tensor, asarray

THRESHOLD, OVERLAP, LIMIT = 0.25, 0.45, 100


class Detections(NamedTuple):
    """What was found in one image, best first."""

    boxes: Array
    """`[n, 4]`: left, top, right and bottom, in the image's pixels. They are not clipped to it."""
    scores: Array
    labels: Array


def decode(
    heads: Sequence[Head],
    outputs: Sequence[Tensor],
    image: Shape,
    threshold: float,
    overlap: float | None,
    extent: Tensor | None = None,
    limit: int | None = None,
) -> Tensor:
    """The rows of `Network.boxes`, for an input of the size `image`. Scores past the best `limit` may be 0."""
    require_fraction("Network", "threshold", threshold)
    rows = concat([head.boxes(out, image) for head, out in zip(heads, outputs, strict=True)], axis=1)
    places, objectness, scores = rows[..., :4], rows[..., 4:5], rows[..., 5:]
    if extent is not None:
        places = concat([(places[..., :2] - (1 - extent) / 2) / extent, places[..., 2:] / extent], axis=-1)
    scores = where((objectness > threshold) & (scores > threshold), scores, 0)
    if overlap is not None:
        require_fraction("Network", "overlap", overlap)
        scores = where(_kept(_corners(places), scores, overlap, heads[-1].distance_power, limit), scores, 0)
    return concat([places, objectness, scores], axis=-1)


def _kept(corners: Tensor, scores: Tensor, overlap: float, power: float | None, limit: int | None) -> Tensor:
    suppress = partial(vision.suppress, score_threshold=0, distance_power=power, max_survivors=limit)
    if power is None or limit is None:
        return suppress(corners, scores.mT, overlap).kept.mT
    # In ONNX this overlap is a loop. With all classes in one list it ends after `limit` boxes, not so many of each.
    batch, boxes, classes = scores.shape
    listed = batch, boxes * classes
    corners = broadcast_to(corners[:, :, None], (*scores.shape, 4)).reshape((*listed, 4))
    labels = broadcast_to(arange(classes, device=scores.device), scores.shape).reshape(listed)
    return suppress(corners, scores.reshape(listed), overlap, labels=labels).kept.reshape(scores.shape)


def best(
    heads: Sequence[Head],
    outputs: Sequence[Tensor],
    image: Shape,
    threshold: float,
    overlap: float | None,
    limit: int = LIMIT,
) -> Tensor:
    """The rows that `Network.best_boxes` describes."""
    rows = decode(heads, outputs, image, threshold, overlap, limit=count("Network", "limit", limit))
    batch, boxes, classes = rows[..., 5:].shape
    limit = minimum(limit, boxes * classes)
    scores, positions = (x[..., None] for x in top_k(rows[..., 5:].reshape((batch, boxes * classes)), limit))
    corners = _corners(take_along_axis(rows[..., :4], positions // classes, axis=1))
    return where(scores > 0, concat([corners, scores, (positions % classes).astype(rows.dtype)], axis=-1), 0)


def detections(rows: Array, threshold: float, image: Shape) -> Detections:
    """Those in one sample's rows of `decode`, for an image of this height and width."""
    rows = rows[rows[:, 4] > threshold]  # Few are left, so the search for scores is short.
    chosen, labels = np.nonzero(rows[:, 5:])
    scores = rows[chosen, 5 + labels]
    order = np.argsort(-scores, kind="stable")
    corners = np.asarray(_corners(asarray(rows[chosen[order], :4])))
    return Detections(corners * np.array(image[::-1] * 2, rows.dtype), scores[order], labels[order])


def _corners(places: Tensor) -> Tensor:
    return vision.box_convert(places, "cxcywh", "xyxy")
