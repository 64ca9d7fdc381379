"""Learning how to show a set's deep and transparent images in eight bits, so that they keep their content."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corundum.data.images import decode_image, is_deep, opened_image
from corundum.ir.dtypes import Array, float64
from corundum.ir.errors import FormatError

_BACKGROUNDS = (255, 0, 128)
_FAINT = 32
"""Levels. What differs by less is hardly seen."""
_RARE = 0.001
"""So small a share of an image's pixels may be hot or dead."""
_SAMPLED_PIXELS = 1 << 16


class Exposure(NamedTuple):
    """What one image needs."""

    extremes: tuple[float, ...] = ()
    """Of a deep grey image, the two lowest and the two highest of its levels that are not rare."""
    limits: tuple[float, ...] = ()
    """Its very lowest and highest."""
    is_float: bool = False
    vanishes_on: tuple[int, ...] | None = None
    """Of an image with transparency, the backgrounds on which it is not seen."""
    high_bytes: tuple[int, ...] = ()
    """Of a colour image with 16 bits, the lowest and highest of the 8 that can be decoded."""


def exposure_of(content: Path | bytes) -> Exposure | None:
    """None for an ordinary image, of which only the header is read."""
    with opened_image(content) as header:
        is_cut = not is_deep(header) and any(
            ";16" in str(tile[3]) and "BGR" not in str(tile[3]) for tile in header.tile
        )
        if not (is_cut or is_deep(header) or header.has_transparency_data):
            return None
    image = decode_image(content)
    if is_deep(image):
        return _of_levels(np.asarray(image).ravel())
    pixels = _some(np.asarray(image.convert("RGBA")).reshape(-1, 4))
    colours, alpha = pixels[:, :3].astype(float64), pixels[:, 3] / 255
    faint = tuple(each for each in _BACKGROUNDS if abs(colours - each).max(1) @ alpha <= _FAINT * alpha.sum())
    high_bytes = (int(colours.min()), int(colours.max())) if is_cut else ()
    return Exposure(vanishes_on=faint if alpha.min() < 1 else None, high_bytes=high_bytes)


def _some(pixels: Array) -> Array:
    return (
        pixels[np.random.default_rng(0).integers(len(pixels), size=_SAMPLED_PIXELS)]
        if len(pixels) > _SAMPLED_PIXELS
        else pixels
    )


def _of_levels(levels: Array) -> Exposure:
    if not len(levels := levels[np.isfinite(levels)]):
        return Exposure()
    ordered = np.sort(_some(levels))
    rare = int(_RARE * len(ordered))
    usual = np.unique(ordered[rare : len(ordered) - rare]).tolist()
    return Exposure((*usual[:2], *usual[-2:]), (float(levels.min()), float(levels.max())), levels.dtype.kind == "f")


def learn_span(exposures: Sequence[Exposure]) -> tuple[float, ...]:
    """The levels to show as black and as white. Nothing, if the images use most of their format's range."""
    if not (deep := [each for each in exposures if each.limits]):
        return ()
    darkest, brightest = min(each.limits[0] for each in deep), max(each.limits[1] for each in deep)
    levels = sorted({float(level) for each in deep for level in each.extremes})
    # One level far from all others, such as -9999 or 0, fills the places that have no measurement.
    if len(levels) > 2 and levels[1] - levels[0] > 4 * (levels[-2] - levels[1]) > 0:
        levels = levels[1:]
    if len(levels) > 2 and levels[-1] - levels[-2] > 4 * (levels[-2] - levels[0]) > 0:
        levels = levels[:-1]
    margin = (levels[-1] - levels[0]) / 2 or np.inf
    low, high = max(darkest, levels[0] - margin), min(brightest, levels[-1] + margin)
    white = 1 if any(each.is_float for each in deep) else 65535
    return () if low == high or (darkest >= 0 and brightest <= white and high - low >= white / 2) else (low, high)


def learn_background(exposures: Sequence[Exposure]) -> int | None:
    """The first on which the fewest images vanish. None if all are wholly transparent, so that their colours show."""
    lost = [each.vanishes_on for each in exposures if each.vanishes_on is not None]
    if lost and all(each == _BACKGROUNDS for each in lost):
        return None
    return min(_BACKGROUNDS, key=lambda background: sum(background in each for each in lost))


def require_contrast(name: str, exposures: Sequence[Exposure]) -> None:
    if (levels := [level for each in exposures for level in each.high_bytes]) and max(levels) - min(levels) < _FAINT:
        raise FormatError(
            f"{name} has colour images of 16 bits that use little of that range, and only their upper 8 bits can be "
            "decoded. Save them with 8 bits, as grey images, or as arrays in a .npz file."
        )
