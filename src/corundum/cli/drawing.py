"""Predictions drawn on their image."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from corundum.cli.terminal import printable
from corundum.ir.dtypes import Array

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

_SMALLEST = 320  # An image with a shorter long side is enlarged, or a caption would hide it.
_GOLDEN_TURN = (5**0.5 - 1) / 2  # Steps of this around the circle of hues keep neighbouring classes far apart.
_SATURATIONS = (0.7, 0.35, 0.52)
_WIDER_FONTS = ("Arial Unicode.ttf", "DejaVuSans.ttf", "arial.ttf")


class Prediction(NamedTuple):
    number: int
    """Of the class."""
    label: str
    score: float
    box: Box | None = None


def draw(pixels: Array, predictions: Sequence[Prediction]) -> Array:
    """An RGB image with each box and its caption. Predictions without a box are listed in the corner."""
    zoom = -(-_SMALLEST // max(pixels.shape[:2]))
    image = Image.fromarray(pixels.repeat(zoom, 0).repeat(zoom, 1))
    canvas, size = ImageDraw.Draw(image), max(12, round(sum(image.size) / 100))
    captions = [f"{printable(prediction.label)} {prediction.score:.0%}" for prediction in predictions]
    font, line = _font(size, "".join(captions)), max(2, round(size / 6))
    boxes = [None if each.box is None else _scaled(each.box, zoom, image.size) for each in predictions]
    for prediction, box in reversed(list(zip(predictions, boxes, strict=True))):  # The best lies on top.
        if box is not None:
            canvas.rectangle(box, outline=_colour(prediction.number), width=line)

    taken: list[Box] = []
    for caption, box in zip(captions, boxes, strict=True):
        width, height = font.getlength(caption) + size * 0.7, round(size * 1.35)
        places = (
            _places(box, (width, height), image.size)
            if box
            else [(0, len(taken) * height, width, (len(taken) + 1) * height)]
        )
        taken.append(
            min(places, key=lambda place: 3 * _hidden(place, taken) + _hidden(place, list(filter(None, boxes))))
        )
    for prediction, caption, place in reversed(list(zip(predictions, captions, taken, strict=True))):
        canvas.rectangle(place, fill=_colour(prediction.number))
        canvas.text(((place[0] + place[2]) / 2, (place[1] + place[3]) / 2), caption, "black", font, "mm")
    return np.asarray(image)


def _font(size: int, text: str) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own has little beyond ASCII."""
    for name in () if text.isascii() else _WIDER_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _colour(number: int) -> tuple[int, ...]:
    """Light enough for black text."""
    return tuple(
        round(255 * level)
        for level in colorsys.hsv_to_rgb((0.13 + number * _GOLDEN_TURN) % 1, _SATURATIONS[number % 3], 1)
    )


def _scaled(box: Box, zoom: int, size: tuple[int, int]) -> Box:
    left, top, right, bottom = (min(max(round(x * zoom), 0), end - 1) for x, end in zip(box, size * 2, strict=True))
    return left, top, max(left, right), max(top, bottom)


def _places(box: Box, size: tuple[float, float], room: tuple[int, int]) -> list[Box]:
    """For a caption, the best first: on its box, under it, inside it, and then a line further away."""
    width, height = size
    left = max(min(box[0], room[0] - width), 0)
    tops = box[1] - height, box[3], box[1], box[1] - 2 * height, box[3] + height
    return [
        (left, top, left + width, top + height) for top in [top for top in tops if 0 <= top < room[1] - height] or [0]
    ]


def _hidden(place: Box, others: Sequence[Box]) -> float:
    """The shares of `others` that `place` covers, added up. A sliver counts as nothing."""
    corners = np.reshape(others, (-1, 2, 2))
    shared = (np.minimum(corners[:, 1], place[2:]) - np.maximum(corners[:, 0], place[:2])).clip(0).prod(1)
    shares = shared / (corners[:, 1] - corners[:, 0]).prod(1).clip(1)
    return float(shares[shares > 0.1].sum())
