"""Anchors: laying them over a feature map, and deciding which true box each should learn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corundum.ir.dtypes import float32, float64
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import per_axis, require_floating
from corundum.nn.functional.image_indexing import crossed, functions_for, indices
from corundum.ops import arange, argsort, full, less, take_along_axis, top_k, where, zeros
from corundum.tensor import Tensor, asarray

_TOUCHING = 1e-6
"""An overlap of no more than this makes no match."""


def grid_anchors(
    grid: Sequence[int],
    sizes: Sequence[Sequence[float]],
    *,
    steps: Sequence[float] | None = None,
    offsets: Sequence[float] = (0.5, 0.5),
    dtype: Any = float32,
    device: str | None = None,
) -> Tensor:
    """The corners `[rows * columns * len(sizes), 4]` of a box of each (width, height) in each cell of the `grid`.

    `grid`, `steps` and `offsets` are (down, across). The centre of cell `i` is at `(i + offset) * step`, and by default
    the steps make the image one unit high and wide.
    """
    cells, halves = per_axis("grid_anchors", "grid", grid, 2), np.asarray(sizes, float) / 2
    steps = [1 / count for count in cells] if steps is None else steps
    if halves.shape[1:] != (2,) or len(steps) != 2 or len(offsets) != 2:
        raise ValueError(f"grid_anchors takes pairs, not the sizes {sizes}, steps {steps} and offsets {offsets}.")
    like = zeros((), device=device)
    lines = [
        (indices(n, like, *axis).astype(float64) + axis[0]) * axis[1]
        for n, *axis in zip(cells, offsets, steps, strict=True)
    ]
    ys, xs = crossed(lines, like)
    xp = functions_for(xs)
    centres = xp.stack(xp.broadcast_arrays(xs, ys), axis=-1)[:, :, None]
    return asarray(xp.concat([centres - halves, centres + halves], axis=-1).reshape(-1, 4), dtype=dtype, device=device)


def match_anchors(overlaps: Tensor, threshold: float) -> Tensor:
    """For `[batch, truths, anchors]`, the truth that each anchor is matched with, `[batch, anchors]`, or -1.

    First each truth gets an anchor of its own, the pairs with the largest overlaps first. Each other anchor then takes
    the truth that it overlaps most, if by more than `threshold`. Give a truth that is only padding overlaps of 0.
    """
    require_floating("match_anchors", overlaps)
    if overlaps.ndim != 3:
        raise ShapeError(f"match_anchors takes [batch, truths, anchors], not {overlaps.spec}.")
    overlaps, (batch, truths, anchors) = overlaps.detach(), overlaps.shape
    if not overlaps.size:
        return full((batch, anchors), -1, device=overlaps.device)
    matches = where(overlaps.max(1) > threshold, overlaps.argmax(1), -1)
    # The other truths cannot take all of a truth's best anchors, if it has as many of those as there are truths.
    depth = min(truths, anchors)
    offers, choices = (part.reshape(batch, truths * depth) for part in top_k(overlaps, depth))
    owners, numbers = arange(truths * depth, device=overlaps.device) // depth, arange(anchors, device=overlaps.device)
    for _ in range(depth):
        best = offers.argmax(1, keepdims=True)
        truth, anchor = best // depth, take_along_axis(choices, best)
        matches = where((numbers == anchor) & (take_along_axis(offers, best) > _TOUCHING), truth, matches)
        offers = where((owners == truth) | (choices == anchor), 0, offers)
    return matches


def hardest(difficulty: Tensor, counts: Tensor) -> Tensor:
    """A mask of the `counts[i]` largest elements of each row `difficulty[i]`, for mining hard negatives."""
    ranks = argsort(argsort(difficulty.detach(), descending=True))
    return less(ranks, counts[..., None])
