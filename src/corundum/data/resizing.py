"""Resizing and cropping images, `[height, width, channels]`.

Resizing follows OpenCV, with which most published models were trained. Unlike Pillow it does not blur an image that it
shrinks, except by the method "area".
"""

from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from corundum.checks import require_choice
from corundum.ir.dtypes import Array, float32, int32, uint8
from corundum.ir.errors import ShapeError
from corundum.signal.interpolation import cubic_weights, linear_weights

Method: TypeAlias = Literal["nearest", "bilinear", "bicubic", "area", "lanczos"]
METHODS: tuple[Method, ...] = get_args(Method)
"""In the order of OpenCV's numbers for them."""

_UNIT = 1 << 11
"""OpenCV rounds the weights for uint8 to so many parts."""


class ResamplingWeights(NamedTuple):
    """The pixels that each new one along an axis is made of. Both arrays are `[taps, new length]`."""

    positions: Array
    weights: Array


def _lanczos_weights(fraction: Array) -> dict[int, Array]:
    weights = {move: np.sinc(move - fraction) * np.sinc((move - fraction) / 4) for move in range(-3, 5)}
    total = sum(weights.values())
    return {move: weight / total for move, weight in weights.items()}


@lru_cache(256)
def _taps(length: int, size: int, method: Method, shrinks: bool) -> ResamplingWeights:
    pixels, step = np.arange(size), 1 / (size / length)
    if method != "area":
        before, fraction = np.divmod(((pixels + 0.5) * step - 0.5).astype(float32), 1)
        weights = {"bilinear": linear_weights, "bicubic": cubic_weights, "lanczos": _lanczos_weights}[method](fraction)
    elif shrinks:
        start, end = pixels * step, (pixels + 1) * step
        before, moves = np.floor(start), range(int(np.ceil(step)) + 1)
        weights = {i: (np.minimum(before + i + 1, end) - np.maximum(before + i, start)).clip(0) / step for i in moves}
    else:  # A new pixel blends two old ones only if their boundary runs through it.
        before = np.floor(pixels * step)
        weights = linear_weights((pixels + 1 - (before + 1) * (size / length)).astype(float32).clip(0) % 1)
    return ResamplingWeights(
        np.add.outer(list(weights), before.astype(int)).clip(0, length - 1), np.array(list(weights.values()))
    )


def resize(image: Array, size: tuple[int, int], method: Method = "bilinear") -> Array:
    """The image stretched to (height, width), in its own dtype.

    `method` is "bilinear", "nearest", "bicubic", "area" or "lanczos", as in OpenCV. Only "area" averages over all the
    pixels when it shrinks.
    """
    require_choice("resize", "method", method, METHODS)
    if image.ndim not in (2, 3) or not image.size or len(size) != 2 or min(size) < 1:
        raise ShapeError(f"An image of the shape {list(image.shape)} cannot be resized to {size}.")
    axes, channels = list(zip(image.shape[:2], size, strict=True)), np.atleast_3d(image).shape[2]
    if image.shape[:2] == tuple(size):
        return image.copy()
    if method == "nearest":
        rows, columns = ((np.arange(new) * (1 / (new / old))).astype(int).clip(0, old - 1) for old, new in axes)
        return np.asarray(image.take(rows, 0).take(columns, 1))
    if method == "area" and all(old == 2 * new for old, new in axes):
        method = "bilinear"  # The same weights, and then OpenCV rounds alike too.
    shrinks = all(new <= old for old, new in axes)
    down, across = (_taps(old, new, method, shrinks) for old, new in axes)
    # NumPy is several times as fast along whole lines as over pixels of three numbers.
    lines = image.reshape(len(image), -1)
    spots = (across.positions[..., None] * channels + np.arange(channels)).reshape(len(across.positions), -1)
    across = ResamplingWeights(spots, across.weights.repeat(channels, 1))
    blend = _blend
    if image.dtype == uint8 and not (method == "area" and shrinks):
        down, across = (
            ResamplingWeights(taps.positions, np.rint(taps.weights * _UNIT) / _UNIT) for taps in (down, across)
        )
        blend = _blend_bytes if len(down.weights) == 2 else _blend
    return blend(lines, down, across).reshape(*size, *image.shape[2:])


def _sum_across(lines: Array, positions: Array, weights: Array) -> Array:
    total: Array = lines.take(positions[0], 1) * weights[0]
    for spots, weight in zip(positions[1:], weights[1:], strict=True):
        total += lines.take(spots, 1) * weight
    return total


def _blend(lines: Array, down: ResamplingWeights, across: ResamplingWeights) -> Array:
    dtype = np.promote_types(lines.dtype, float32)
    wide = _sum_across(lines, across.positions, across.weights.astype(dtype))
    total = np.asarray(sum(wide[rows] * weight[:, None].astype(dtype) for rows, weight in zip(*down, strict=True)))
    return total.astype(lines.dtype, copy=False) if lines.dtype.kind == "f" else rounded(total, lines.dtype)


def _blend_bytes(lines: Array, down: ResamplingWeights, across: ResamplingWeights) -> Array:
    """Two taps each way in OpenCV's fixed point, whose shifts decide the last bit."""
    used, rows = np.unique(down.positions, return_inverse=True)
    vertical, horizontal = ((taps.weights * _UNIT).astype(int32) for taps in (down, across))
    wide = _sum_across(lines[used], across.positions, horizontal) >> 4
    upper, lower = ((wide[row] * weight[:, None]) >> 16 for row, weight in zip(rows, vertical, strict=True))
    return np.asarray((upper + lower + 2) >> 2, uint8)


def rounded(levels: Array, dtype: np.dtype = uint8) -> Array:
    """The nearest values that an integer dtype has."""
    limits = np.iinfo(dtype)
    return np.asarray(np.rint(levels).clip(limits.min, limits.max), dtype)


def short_side_size(image: tuple[int, ...], length: int) -> tuple[int, int]:
    """The (height, width) with the proportions of the shape `image`, whose shorter side has this length."""
    height, width = image[:2]
    shorter = max(min(height, width), 1)
    return length * height // shorter, length * width // shorter


def resize_short(image: Array, length: int, method: Method = "bilinear") -> Array:
    """The image scaled so that its shorter side has this length."""
    return resize(image, short_side_size(image.shape, length), method)


def crop(image: Array, size: tuple[int, int], generator: np.random.Generator | None = None) -> Array:
    """A view of (height, width) pixels: from the middle, or from a place that `generator` draws."""
    spare = [length - wanted for length, wanted in zip(image.shape[:2], size, strict=True)]
    if min(spare) < 0 or min(size) < 1:
        raise ShapeError(f"An image of the shape {list(image.shape)} cannot be cropped to {size}.")
    top, left = (room // 2 if generator is None else int(generator.integers(room + 1)) for room in spare)
    return image[top : top + size[0], left : left + size[1]]
