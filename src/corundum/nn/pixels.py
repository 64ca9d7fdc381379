"""Rearranging the pixels of `[batch, channels, *image]` by tables that depend on the shapes alone."""

from collections.abc import Sequence
from math import prod
from typing import Any, cast

import numpy as np

from corundum.ir.dtypes import Array, int64
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, channels_last
from corundum.primitives.indexing import Take
from corundum.primitives.pooling import SumPool
from corundum.primitives.reductions import positions_along
from corundum.primitives.views import Transpose
from corundum.primitives.window import Window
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


def pick(x: Tensor, positions: Sequence[Array]) -> Tensor:
    """The image whose rows, columns and so on are those of `x` at `positions`, which has one vector per image axis."""
    batch, channels, *image = x.shape
    pixels = asarray(np.ravel_multi_index(np.ix_(*positions), image), dtype=int64, device=x.device)
    chosen = counting(x, 0).reshape((batch, *(1,) * len(image))) * prod(image) + pixels
    # With the channels last, as they lie in memory between layers, each pixel is one row.
    rows = Transpose(channels_last(x.ndim))(x).reshape((batch * prod(image), channels))
    picked = Take()(rows, chosen.reshape((prod(chosen.shape),))).reshape((*chosen.shape, channels))
    return Transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))(picked)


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
