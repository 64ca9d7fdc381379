"""Rearranging the pixels of `[batch, channels, *image]` by tables that depend on the shapes alone.

A table is an array, which costs a run nothing. Where it depends on a symbolic size, it is a tensor that a run computes.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from corundum import ops
from corundum.ir.dtypes import int64
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, channels_last
from corundum.ir.symbolic import Dim, is_symbolic, maximum, span
from corundum.jit.export import composite
from corundum.primitives.nn.pooling import SumPool
from corundum.primitives.nn.window import Window
from corundum.primitives.reductions import positions_along
from corundum.primitives.shape.indexing import Concat, Take
from corundum.primitives.shape.views import Transpose, UpdateSlice, slice_along, zeros
from corundum.primitives.vision.resampling import Resample
from corundum.tensor import Tensor

Table: TypeAlias = Any
"""An array or a tensor."""

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class Picking:
    """What `pick` does, for an export."""


class Border(NamedTuple):
    """What `padded` does, for an export."""

    before: Shape
    after: Shape
    mode: str


def indices(count: int, like: Tensor, *others: Any) -> Table:
    """0, 1, ... up to `count`, from which to compute a table that depends on the numbers `others` too."""
    return ops.arange(count, device=like.device) if is_symbolic((count, *others)) else np.arange(count)


def functions_for(values: Table) -> Any:
    return ops if isinstance(values, Tensor) else np


def table(values: Table, like: Tensor) -> Tensor:
    """In the dtype of `like`, and on its device."""
    return like._tensor(values, like.dtype)


def crossed(vectors: Sequence[Table], like: Tensor, *others: Any) -> list[Table]:
    """Each vector along an axis of its own. All are tensors if one is, or if one of `others` is symbolic."""
    if is_symbolic(others) or any(isinstance(vector, Tensor) for vector in vectors):
        vectors = [like._tensor(vector) for vector in vectors]
    return [vector.reshape(vector.shape + (1,) * (len(vectors) - 1 - axis)) for axis, vector in enumerate(vectors)]


def flat_index(positions: Sequence[Table], image: Shape) -> Table:
    index = positions[0]
    for position, length in zip(positions[1:], image[1:], strict=True):
        index = index * length + position
    return index


def counting(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2, ... along `axis`, in a shape that broadcasts with `x`."""
    return cast(Tensor, positions_along(x, axis))


def touching(size: Shape) -> Window:
    """Windows that cover an image exactly once."""
    return Window(size, size, (1,) * len(size), (0,) * len(size), (0,) * len(size))


def as_rows(x: Tensor) -> Tensor:
    """A matrix with a row for each pixel, which is the channels-last layout that images have between layers."""
    return Transpose(channels_last(x.ndim))(x).reshape((x.shape[0] * prod(x.shape[2:]), x.shape[1]))


def as_image(pixels: Tensor) -> Tensor:
    """`[batch, *image, channels]` as `[batch, channels, *image]`."""
    return Transpose((0, pixels.ndim - 1, *range(1, pixels.ndim - 1)))(pixels)


def take_rows(rows: Tensor, numbers: Tensor) -> Tensor:
    """`rows[numbers]`, for numbers that need no check."""
    return Take()(rows, numbers.reshape((numbers.size,))).reshape((*numbers.shape, rows.shape[1]))


def row_numbers(x: Tensor, positions: Sequence[Table], image: Shape) -> Tensor:
    """Where `as_rows` has the pixels at `positions`, in a batch of images of the shape `image` as long as `x`."""
    pixels = x._tensor(flat_index(crossed(positions, x, *image[1:]), image), int64)
    return counting(x, 0).reshape((x.shape[0], *(1,) * len(image))) * prod(image) + pixels


def pick(x: Tensor, positions: Sequence[Table]) -> Tensor:
    """The image whose rows, columns and so on are those of `x` at `positions`, which has one vector per image axis."""
    return composite(as_image(take_rows(as_rows(x), row_numbers(x, positions, x.shape[2:]))), Picking(), x, *positions)


def resampled(x: Tensor, axis: int, positions: Table, weights: Table) -> Tensor:
    """Along one image axis, each result is the weighted sum of the pixels in its row of `positions`."""
    pixels, axis = Transpose(channels_last(x.ndim))(x), axis + 1
    outer, inner = pixels.shape[:axis], pixels.shape[axis + 1 :]
    lines = pixels.reshape((prod(outer), pixels.shape[axis], prod(inner)))
    out = Resample()(lines, x._tensor(positions, int64), table(weights, x))
    return as_image(out.reshape((*outer, out.shape[1], *inner)))


def padded(x: Tensor, before: Shape, after: Shape, mode: str) -> Tensor:
    """`x` with a border, filled in one of the `PADDING_MODES`."""
    image, ones = x.shape[2:], (1,) * (x.ndim - 2)
    if mode != "zeros":
        positions = [_continued(x, *axis, mode) for axis in zip(image, before, after, strict=True)]
        out = pick(x, positions) if is_symbolic((before, after)) else _bordered(x, before, after, mode)
        return composite(out, Border(before, after, mode), x)
    window = Window(ones, ones, ones, before, after)
    if Dim not in map(type, before + after):
        return SumPool(window)(x)
    inside = (span(start, start + length) for start, length in zip((0, 0, *before), x.shape, strict=True))
    return UpdateSlice(tuple(inside))(cast(Tensor, zeros(x, x.shape[:2] + window.padded(image))), x)


def _bordered(x: Tensor, before: Shape, after: Shape, mode: str) -> Tensor:
    """By nested concatenations of views of `x`, of which a compiled step copies each straight to its place."""
    if not before:
        return x
    axis = x.ndim - len(before)
    length, ahead, behind = x.shape[axis], before[0], after[0]

    def part(start: int, count: int) -> Tensor:
        return slice_along(x.shape, axis, span(start, start + count))(x)

    def border(is_ahead: bool, count: int) -> Tensor:
        if mode == "circular":
            return part(length - count if is_ahead else 0, count)
        if mode == "reflect":
            return ops.flip(part(1 if is_ahead else length - 1 - count, count), axis=axis)
        return ops.broadcast_to(part(0 if is_ahead else length - 1, 1), (*x.shape[:axis], count, *x.shape[axis + 1 :]))

    parts = [*([border(True, ahead)] if ahead else []), x, *([border(False, behind)] if behind else [])]
    return Concat(axis)(*(_bordered(each, before[1:], after[1:], mode) for each in parts))


def _continued(x: Tensor, length: int, before: int, after: int, mode: str) -> Table:
    """The pixel that each position of a padded axis shows."""
    needed = 1 if mode == "replicate" else maximum(before, after) + (mode == "reflect")
    if length < needed:
        raise ShapeError(
            f"{mode} padding of {before, after} needs an axis of at least {needed}, but {x.spec} has {length}."
        )
    positions, last = indices(before + length + after, x, before, length) - before, length - 1
    if mode == "reflect":
        return last - abs(last - abs(positions))
    return positions.clip(0, last) if mode == "replicate" else positions % length
