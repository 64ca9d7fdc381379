"""Greedy suppression of overlapping boxes, with results whose shapes do not depend on the values."""

from collections.abc import Sequence

import numpy as np

from corundum.ir.dtypes import Array, bool_, int64
from corundum.ir.primitive import Draw, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Spec

_BOXES = Draw((2, 300, 4), 0, 1)


class Suppress(Primitive):
    """Takes corners `[batch, boxes, 4]`, scores `[batch, classes, boxes]` and perhaps labels `[batch, boxes]`.

    Each class is on its own. Its candidates are the `limit` best boxes that score above minus infinity, the first of
    equals first. A candidate survives unless an earlier survivor of the same label overlaps it by more than
    `threshold`. The overlap is the intersection over the union; with a `distance_power`, less that power of the squared
    distance between the centres over the squared diagonal of the box around both. Only the first `most`
    survive, if that is given.

    It gives a mask of the survivors in the shape of the scores, the survivors' positions, and the candidates'. Both
    lists are `[batch, classes, limit]`, best first, and filled up with -1.
    """

    threshold: float
    limit: int
    distance_power: float | None = None
    most: int | None = None
    sized = ("limit",)
    kind, saves = Kind.OPAQUE, Saves.NOTHING
    samples = (
        Sample(_BOXES, (2, 3, 300), threshold=0.2, limit=300),
        Sample(_BOXES, (2, 1, 300), Draw((2, 300), 0, 3, int64), threshold=0.1, limit=170),
        Sample(_BOXES, (2, 2, 300), threshold=0.05, limit=300, distance_power=0.6),
        Sample(_BOXES, (2, 2, 300), Draw((2, 300), 0, 3, int64), threshold=0.1, limit=300, most=70),
    )

    def infer(self, boxes: Spec, scores: Spec, *labels: Spec) -> tuple[Spec, Spec, Spec]:
        self.require_dtype(boxes, scores)
        fits = scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
        self.require(fits, "it needs [batch, boxes, 4] and [batch, classes, boxes]", boxes, scores)
        self.require(0 <= self.limit <= boxes.shape[1], f"there are not {self.limit} boxes", boxes)
        for given in labels:
            self.require(given[:2] == (boxes.shape[:2], int64), "each box needs one int64 label", boxes, given)
        positions = Spec((*scores.shape[:2], self.limit), int64, scores.device)
        return scores.with_dtype(bool_), positions, positions

    def reference(self, boxes: Array, scores: Array, labels: Array | None = None) -> tuple[Array, Array, Array]:
        kept = np.zeros(scores.shape, bool)
        survivors, candidates = np.full((2, *scores.shape[:2], self.limit), -1)
        for row in np.ndindex(scores.shape[:2]):
            (valid,) = np.nonzero(scores[row] > -np.inf)
            waiting = valid[np.argsort(-scores[row][valid], kind="stable")][: self.limit]
            candidates[row][: len(waiting)], count = waiting, 0
            while len(waiting) and count != self.most:
                best, waiting = waiting[0], waiting[1:]
                kept[row][best], survivors[row][count], count = True, best, count + 1
                beaten = self._overlaps(boxes[row[0], best], boxes[row[0], waiting]) > self.threshold
                if labels is not None:
                    beaten &= labels[row[0], waiting] == labels[row[0], best]
                waiting = waiting[~beaten]
        return kept, survivors, candidates

    def _overlaps(self, box: Array, others: Array) -> Array:
        """NaN, which exceeds no threshold, for two boxes without area."""
        low, high, lows, highs = box[:2], box[2:], others[:, :2], others[:, 2:]
        shared = (np.minimum(high, highs) - np.maximum(low, lows)).clip(0).prod(-1)
        overlaps: Array = shared / ((high - low).prod() + (highs - lows).prod(-1) - shared)
        if self.distance_power is not None:
            distances = np.square(((lows + highs) - (low + high)) / 2).sum(-1)
            diagonals = np.square(np.maximum(high, highs) - np.minimum(low, lows)).sum(-1)
            overlaps -= (distances / diagonals) ** self.distance_power
        return overlaps

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 8 * outputs[1].size * self.limit  # An estimate: the pairs that are compared depend on the scores.
