"""Features of a fixed size from regions of interest, with torchvision's arguments.

`boxes` is `[regions, 5]`, each an image's position in the batch and then corners, or a list with the corners
`[regions, 4]` of each image. `spatial_scale` takes corners to the pixels of `input`. Boxes get no gradient.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import TypeAlias

from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import Sizes, per_axis, require_floating, require_tensor
from corundum.nn.functional.padding import pad
from corundum.ops import arange, broadcast_to, ceil, concat, floor, logical_and, round, where
from corundum.primitives.shape.indexing import CheckIndices
from corundum.primitives.vision.regions import RegionMax, RegionSum
from corundum.tensor import Tensor

Boxes: TypeAlias = Tensor | Sequence[Tensor]

_NEAR = 6
"""Samples over half a pixel apart: at most four lie within a pixel of a centre, and one each side covers rounding."""


class _Axis:
    """The regions along one axis of the images. Its tensors broadcast to `[regions, bins, pixels]`."""

    def __init__(self, low: Tensor, high: Tensor, bins: int, length: int) -> None:
        self.low, self.high, self.count, self.length = low[:, None, None], high[:, None, None], bins, length
        self.bins = arange(bins, dtype=low.dtype, device=low.device)[:, None]
        self.pixels = arange(length, dtype=low.dtype, device=low.device)

    def covered(self) -> Tensor:
        """Whether each bin touches each pixel, once the corners are rounded to pixels."""
        first, last = round(self.low, ties="away"), round(self.high, ties="away")
        size, pixels = (last - first + 1).clip(1) / self.count, self.pixels - first
        return logical_and(pixels >= floor(self.bins * size), pixels < ceil((self.bins + 1) * size))

    def shares(self, sampling_ratio: int, aligned: bool) -> Tensor:
        """Each pixel's weight in the mean of each bin's bilinear samples."""
        size = (self.high - self.low if aligned else (self.high - self.low).clip(1)) / self.count
        start = self.low - 0.5 * aligned + self.bins * size
        if sampling_ratio > 0:
            points = (start + (number + 0.5) * size / sampling_ratio for number in range(sampling_ratio))
            return reduce(add, map(self._share, points)) / sampling_ratio
        # How many samples a bin has depends on its box, so each pixel looks only at those that can be near it.
        count = ceil(size).clip(1)
        first = where(count > 1, floor((self.pixels - 1 - start) * count / size - 0.5).clip(0), 0)
        near = (first + later for later in range(_NEAR))
        shares = (where(number < count, self._share(start + (number + 0.5) * size / count), 0) for number in near)
        return where(size > 0, reduce(add, shares) / count, 0)

    def _share(self, point: Tensor) -> Tensor:
        """A point up to one pixel beyond the outermost centres counts as on them, and one further out as zero."""
        share = (1 - abs(point.clip(0, self.length - 1) - self.pixels)).clip(0)
        return where((point >= -1) & (point <= self.length), share, 0)


def _regions(who: str, x: Tensor, boxes: Boxes, output_size: Sizes, scale: float) -> tuple[Tensor, _Axis, _Axis]:
    """Each region's image, and where the regions lie down and across."""
    require_floating(who, x)
    if isinstance(boxes, list | tuple):
        boxes = concat([pad(corners, (1, 0), value=image) for image, corners in enumerate(boxes)])
    require_tensor(who, boxes)
    assert isinstance(boxes, Tensor)
    if x.ndim != 4 or boxes.shape[1:] != (5,):
        raise ShapeError(
            f"{who} takes [batch, channels, height, width] and boxes [regions, 5], not {x.spec} and {boxes.spec}."
        )
    down, across = per_axis(who, "output_size", output_size, 2)
    images = CheckIndices(len(x))(boxes[:, 0].detach().astype(int64))
    corners = boxes[:, 1:].detach().astype(compute_dtype(x.dtype)) * scale
    left, top, right, bottom = (corners[:, edge] for edge in range(4))
    return images, _Axis(top, bottom, down, x.shape[2]), _Axis(left, right, across, x.shape[3])


def roi_pool(input: Tensor, boxes: Boxes, output_size: Sizes, spatial_scale: float = 1.0) -> Tensor:
    """The maximum of each bin of each box, `[regions, channels, *output_size]`. A bin outside its image gives zero."""
    images, down, across = _regions("roi_pool", input, boxes, output_size, spatial_scale)
    return RegionMax()(input, images, down.covered(), across.covered())


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """The mean of bilinear samples in each bin of each box, `[regions, channels, *output_size]`.

    A bin has `sampling_ratio` samples each way, or by default about one to a pixel. With `aligned`, a corner at a
    whole number lies between two pixels, and not on the centre of one.
    """
    images, *axes = _regions("roi_align", input, boxes, output_size, spatial_scale)
    return RegionSum()(input, images, *(axis.shares(sampling_ratio, aligned) for axis in axes))


def ps_roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Tensor:
    """As `roi_align`, but position-sensitive: the channels are `[outputs, *output_size]`, each bin with its own."""
    images, down, across = _regions("ps_roi_align", input, boxes, output_size, spatial_scale)
    (batch, channels, height, width), bins = input.shape, down.count * across.count
    if channels % bins:
        raise ShapeError(f"ps_roi_align: the channels of {input.spec} cannot be shared among {bins} bins.")
    # Each bin becomes a region, and its channels an image.
    outputs, grid = channels // bins, (len(images), down.count, across.count)
    planes = input.reshape(batch, outputs, bins, height, width).swapaxes(1, 2).flatten(0, 1)
    rows = broadcast_to(down.shares(sampling_ratio, aligned)[:, :, None], (*grid, height)).flatten(0, 2)
    columns = broadcast_to(across.shares(sampling_ratio, aligned)[:, None], (*grid, width)).flatten(0, 2)
    own = (images[:, None] * bins + arange(bins, device=input.device)).flatten()
    return RegionSum()(planes, own, rows[:, None], columns[:, None]).reshape(*grid, outputs).transpose(0, 3, 1, 2)
