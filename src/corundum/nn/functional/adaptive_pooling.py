"""Pooling to a given size. From `n` pixels to `m`, output `i` sees `floor(i n / m)` up to `ceil((i + 1) n / m)`."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from corundum.checks import count
from corundum.ir.dtypes import Array, compute_dtype
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic, provably_equal
from corundum.nn.arguments import for_images, require_floating, spread
from corundum.nn.functional.image_indexing import (
    as_image,
    counting,
    flat_index,
    pick,
    touching,
)
from corundum.nn.functional.pooling import averaged, divided, winning_pixels
from corundum.nn.functional.symbolic_bins import gathered, gathered_maxima
from corundum.ops import where
from corundum.primitives.nn.pooling import MaxPool
from corundum.primitives.nn.window import Window
from corundum.tensor import Tensor, asarray

OutputSize: TypeAlias = int | Sequence[int | None]
"""None keeps an axis as it is."""


class Bins(NamedTuple):
    """The pixels that each output sees along one axis."""

    starts: Array
    widths: Array

    @property
    def widest(self) -> int:
        return int(self.widths.max())

    @property
    def stride(self) -> int | None:
        """That of a sliding window which sees the same, if there is one."""
        stride = int(self.starts[1]) if len(self.starts) > 1 else self.widest
        regular = stride > 0 and (np.diff(self.starts) == stride).all() and (self.widths == self.widest).all()
        return stride if regular else None

    def pixels(self) -> Array:
        """All the bins one after another, each brought to the same width by repeating its last pixel."""
        return np.ravel(self.starts[:, None] + np.minimum(np.arange(self.widest), self.widths[:, None] - 1))

    def firsts(self) -> Array:
        """Which of `pixels` are not such repeats."""
        return np.ravel(np.arange(self.widest) < self.widths[:, None])


def checked_output_size(who: str, output_size: OutputSize, image: Shape) -> Shape:
    sizes = zip(spread(who, "output_size", output_size, len(image)), image, strict=True)
    return tuple(length if size is None else count(who, "output_size", size) for size, length in sizes)


def _bins(image: Shape, sizes: Shape) -> list[Bins]:
    bins = []
    for length, size in zip(image, sizes, strict=True):
        edges = np.arange(size + 1) * length
        starts, ends = edges[:-1] // size, -(-edges[1:] // size)
        bins.append(Bins(starts, ends - starts))
    return bins


def _windowed(x: Tensor, bins: list[Bins]) -> tuple[Tensor, Window]:
    """An image and a window that sees the bins in it: `x` itself if they are regular, or else a copy of each."""
    window = touching(tuple(axis.widest for axis in bins))
    strides = tuple(stride for axis in bins if (stride := axis.stride))
    if len(strides) == len(bins):
        return x, Window(window.size, strides, window.dilation, window.before, window.after)
    return pick(x, [axis.pixels() for axis in bins]), window


def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Tensor:
    """Means over bins that cut each image into `output_size`."""
    who, image = f"adaptive_avg_pool{input.ndim - 2}d", input.shape[2:]
    require_floating(who, input)
    size = checked_output_size(who, output_size, image)
    if provably_equal(size, (1,) * len(size)):
        return input.mean(axis=tuple(range(2, input.ndim)), keepdims=True)
    if provably_equal(size, image):  # As in VGG, at the size that it was made for.
        return +input
    if is_symbolic((image, size)):
        values, _, inside, widths = gathered(input.astype(compute_dtype(input.dtype)), size)
        return divided(as_image(where(inside, values, 0).sum(-2)), widths).astype(input.dtype)
    bins = _bins(image, size)
    x, window = _windowed(input, bins)
    if x is not input:
        firsts = reduce(np.logical_and.outer, [axis.firsts() for axis in bins])
        x = where(asarray(firsts, device=x.device), x, 0)
    return averaged(x, window, [axis.widths for axis in bins])


def adaptive_max_pool(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Maxima over bins that cut each image into `output_size`; with `return_indices`, also their flat positions."""
    image = input.shape[2:]
    sizes = checked_output_size(f"adaptive_max_pool{len(image)}d", output_size, image)
    if is_symbolic((image, sizes)):
        return gathered_maxima(input, sizes, return_indices)
    x, window = _windowed(input, _bins(image, sizes))
    out, winner = MaxPool(window).outputs(x)
    if not return_indices:
        return out
    positions = winning_pixels(winner, window)
    if x is not input:  # From the copy of a bin back to that bin, where a repeated pixel is the last.
        for axis, length in enumerate(image):
            number, size = counting(out, axis + 2), out.shape[axis + 2]
            position = positions[axis] % window.size[axis] + number * length // size
            last = ((number + 1) * length - 1) // size
            positions[axis] = where(position > last, last, position)
    return out, flat_index(positions, image)


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (for_images(adaptive_avg_pool, n) for n in (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (for_images(adaptive_max_pool, n) for n in (1, 2, 3))
