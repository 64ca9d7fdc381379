"""Pooling over bins of a symbolic size. A window's size is a constant, so their pixels are gathered and reduced."""

from functools import reduce
from math import prod
from operator import and_
from typing import Any, NamedTuple

from corundum.ir.spec import Shape
from corundum.ir.symbolic import provably_equal
from corundum.nn.functional.image_indexing import as_image, as_rows, counting, crossed, flat_index, take_rows
from corundum.ops import arange, take_along_axis, where
from corundum.tensor import Tensor


class Gathered(NamedTuple):
    """Each bin, filled up to one count of taps by repeats of its own pixels."""

    values: Tensor
    """`[batch, *outputs, taps, channels]`."""
    pixels: Tensor
    """Where the flat image has them: `[*outputs, taps, 1]`."""
    firsts: Tensor
    """Which of those are no repeats."""
    widths: list[Tensor]


def gathered(x: Tensor, sizes: Shape) -> Gathered:
    image, axes = x.shape[2:], list(zip(x.shape[2:], sizes, strict=True))
    taps = [1 if provably_equal(length, size) else (length + 2 * size - 2) // size for length, size in axes]
    counters = crossed([arange(count, device=x.device) for count in (*sizes, *taps)], x)
    positions, firsts, widths = [], [], []
    for (length, size), number, tap in zip(axes, counters, counters[len(axes) :], strict=False):
        start, last = number * length // size, ((number + 1) * length - 1) // size
        positions.append((start + tap).clip(None, last))
        firsts.append(start + tap <= last)
        widths.append((last + 1 - start).flatten())
    pixels, first = (each.reshape(*sizes, prod(taps)) for each in (flat_index(positions, image), reduce(and_, firsts)))
    if provably_equal(prod(sizes), 1):
        values = as_rows(x).reshape(x.shape[0], *pixels.shape, x.shape[1])
    else:
        values = take_rows(as_rows(x), counting(x, 0).reshape(x.shape[0], *(1,) * pixels.ndim) * prod(image) + pixels)
    return Gathered(values, pixels[..., None], first[..., None], widths)


def gathered_maxima(x: Tensor, sizes: Shape, return_indices: bool) -> Any:
    """The winner is that of `MaxPool`: the first of equals, or the last NaN."""
    values, pixels, *_ = gathered(x.detach(), sizes)
    best, area = values.max(-2, keepdims=True), prod(x.shape[2:])
    if not (return_indices or x.requires_grad):
        return as_image(best.squeeze(-2))
    rank = where(values != values, pixels, where(values == best, -1 - pixels, -area)).max(-2)
    winners = as_image(where(rank < 0, -1 - rank, rank))
    out = take_along_axis(x.flatten(2), winners.flatten(2), axis=2).reshape(winners.shape)
    return (out, winners) if return_indices else out
