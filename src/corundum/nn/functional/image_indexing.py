"""Rearranging the pixels of `[batch, channels, *image]` by tables that depend on the shapes alone."""

from collections.abc import Sequence
from math import prod
from typing import Any, cast

import numpy as np

from corundum.ir.dtypes import Array, int64
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, channels_last
from corundum.primitives.nn.pooling import SumPool
from corundum.primitives.nn.window import Window
from corundum.primitives.reductions import positions_along
from corundum.primitives.shape.indexing import Take
from corundum.primitives.shape.views import Transpose
from corundum.tensor import Tensor, asarray

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
PADDING_MODES = ("zeros", *_NUMPY_MODES)


def table(values: Array, like: Tensor) -> Tensor:
    """A constant in the dtype of `like`, and on its device."""
    return asarray(values, dtype=like.dtype, device=like.device)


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


def row_numbers(x: Tensor, positions: Sequence[Array], image: Shape) -> Tensor:
    """Where `as_rows` has the pixels at `positions`, in a batch of images of the shape `image` as long as `x`."""
    pixels = asarray(np.ravel_multi_index(np.ix_(*positions), image), dtype=int64, device=x.device)
    return counting(x, 0).reshape((x.shape[0], *(1,) * len(image))) * prod(image) + pixels


def pick(x: Tensor, positions: Sequence[Array]) -> Tensor:
    """The image whose rows, columns and so on are those of `x` at `positions`, which has one vector per image axis."""
    return as_image(take_rows(as_rows(x), row_numbers(x, positions, x.shape[2:])))


def padded(x: Tensor, before: Shape, after: Shape, mode: str) -> Tensor:
    """`x` with a border, filled in one of the `PADDING_MODES`."""
    image = x.shape[2:]
    if mode == "zeros":
        ones = (1,) * len(image)
        return SumPool(Window(ones, ones, ones, before, after))(x)
    positions = []
    for length, ends in zip(image, zip(before, after, strict=True), strict=True):
        needed = {"reflect": max(ends) + 1, "replicate": 1, "circular": max(ends)}[mode]
        if length < needed:
            raise ShapeError(f"{mode} padding of {ends} needs an axis of at least {needed}, but {x.spec} has {length}.")
        positions.append(np.pad(np.arange(length), ends, _NUMPY_MODES[mode]))
    return pick(x, positions)
