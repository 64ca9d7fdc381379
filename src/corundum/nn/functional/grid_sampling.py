"""Reading images at points between their pixels, as spatial transformers and optical flow do."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add, and_, mul
from typing import NamedTuple

from corundum.checks import require_choice
from corundum.ir.dtypes import compute_dtype, float64, int64
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import maximum
from corundum.nn.arguments import lengths, require_floating, require_shape
from corundum.nn.functional.image_indexing import (
    as_image,
    as_rows,
    counting,
    crossed,
    functions_for,
    indices,
    table,
    take_rows,
)
from corundum.ops import floor, where
from corundum.signal.interpolation import cubic_weights, linear_weights
from corundum.tensor import Tensor


class Tap(NamedTuple):
    """For each point, one of the pixels along an axis that it is made of."""

    position: Tensor
    weight: Tensor | int
    inside: Tensor


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """The images `[batch, channels, height, width]` at the points `[batch, rows, columns, 2]`; likewise volumes.

    A point is (x, y), each from -1 to 1 across the image: between the centres of its corner pixels with
    `align_corners`, and otherwise between its edges. `mode` is "bilinear", "nearest" or "bicubic". Outside the image
    lie "zeros", its "border" or its "reflection".
    """
    require_choice("grid_sample", "mode", mode, ("bilinear", "nearest", "bicubic"))
    require_choice("grid_sample", "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    require_floating("grid_sample", input)
    require_floating("grid_sample", grid)
    image = input.shape[2:]
    if len(image) not in (2, 3) or 0 in image or grid.ndim != input.ndim:
        raise ShapeError(
            f"grid_sample takes images or volumes and as many axes of points, not {input.spec} and {grid.spec}."
        )
    require_shape("grid_sample", "the grid", grid, (len(input), *grid.shape[1:-1], len(image)))
    rows, points = as_rows(input.astype(compute_dtype(input.dtype))), grid.astype(compute_dtype(grid.dtype))
    axes = [
        _taps(points[..., -1 - axis], length, mode, padding_mode, bool(align_corners))
        for axis, length in enumerate(image)
    ]

    def term(taps: Sequence[Tap]) -> Tensor:
        position = counting(taps[0].position, 0).reshape(-1, *(1,) * len(image))
        for tap, length in zip(taps, image, strict=True):
            position = position * length + tap.position
        pixels, weight = take_rows(rows, position), reduce(mul, (tap.weight for tap in taps))
        if padding_mode == "zeros":
            pixels = where(reduce(and_, (tap.inside for tap in taps))[..., None], pixels, 0)
        return pixels * weight[..., None] if isinstance(weight, Tensor) else pixels

    return as_image(reduce(add, map(term, product(*axes)))).astype(input.dtype)


def _taps(coordinate: Tensor, length: int, mode: str, padding_mode: str, align_corners: bool) -> list[Tap]:
    def folded(point: Tensor) -> Tensor:
        if padding_mode == "reflection" and length > 1:
            edge, span = (0, length - 1) if align_corners else (-0.5, length)
            point = edge + span - abs((point - edge) % (2 * span) - span)
        # Unlike `clip`, this gives a point on the border no gradient, which is PyTorch's choice.
        return point if padding_mode == "zeros" else where(point <= 0, 0, where(point >= length - 1, length - 1, point))

    def tap(pixel: Tensor, weight: Tensor | int) -> Tap:
        return Tap(pixel.astype(int64).clip(0, length - 1), weight, (pixel >= 0) & (pixel < length))

    point = (coordinate + 1) / 2 * (length - 1) if align_corners else ((coordinate + 1) * length - 1) / 2
    if mode == "nearest":
        return [tap(folded(point.detach()).round(), 1)]
    if mode == "bilinear":
        point = folded(point)
    before = floor(point.detach())
    if mode == "bilinear":
        return [tap(before + move, weight) for move, weight in linear_weights(point - before).items()]
    return [tap(folded(before + move), weight) for move, weight in cubic_weights(point - before).items()]


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The points for `grid_sample` to which the matrices `[batch, 2, 3]` send the pixels of images of the shape `size`.

    Volumes take `[batch, 3, 4]`.
    """
    require_floating("affine_grid", theta)
    if len(size) not in (4, 5):
        raise ShapeError(f"affine_grid: size must be batch, channels and two or three image axes, not {tuple(size)}.")
    image = lengths("affine_grid", "size", size[2:])
    require_shape("affine_grid", "theta", theta, (size[0], len(image), len(image) + 1))
    centres = [
        (2 * indices(n, theta) + 1 - n).astype(float64) / (maximum(n - 1, 1) if align_corners else n) for n in image
    ]
    coordinates = crossed(centres, theta)[::-1]
    xp = functions_for(coordinates[0])
    pixels = xp.stack([xp.broadcast_to(each, image) for each in (*coordinates, xp.ones_like(coordinates[0]))], axis=-1)
    return (table(pixels.reshape(-1, len(image) + 1), theta) @ theta.mT).reshape(size[0], *image, len(image))
