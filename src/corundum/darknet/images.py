"""Making a network's input of an image, by Darknet's rules."""

from itertools import cycle
from os import PathLike
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from corundum.data.images import ImageSource, read_image
from corundum.ir.dtypes import Array, float32, uint8
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.tensor import Tensor

ImageLike: TypeAlias = ImageSource | Array | Tensor
"""What `read_image` takes; bytes `[height, width, channels]`; or floats from 0 to 1, `[channels, height, width]`."""

FITS = ("letterbox", "stretch", "crop")
_GROUND = 0.5


class Fitted(NamedTuple):
    values: Array
    """The network's input, `[channels, height, width]`."""
    original: Shape
    """The image's height and width."""
    resized: Shape
    """Those in the input's pixels."""


def _planes(image: ImageLike, channels: int) -> Array:
    """`[channels, height, width]`, of bytes or floats. A grey image may have one channel."""
    if isinstance(image, str | PathLike | bytes | Image.Image):
        image = read_image(image, grey=channels == 1)
    given = np.asarray(image)
    if given.dtype != uint8 and given.dtype.kind != "f":
        raise DTypeError(f"An image holds uint8, or floats from 0 to 1, not {given.dtype}.")
    planes = given[None] if given.ndim == 2 else given
    if given.ndim == 3 and given.shape[2] in (1, channels) and (given.dtype == uint8 or len(given) != channels):
        planes = given.transpose(2, 0, 1)
    if planes.ndim != 3 or len(planes) not in (1, channels) or not planes.size:
        raise ShapeError(f"This network takes an image of {channels} channels, not one of shape {list(given.shape)}.")
    return planes


class Interpolation(NamedTuple):
    """Along one axis, for a linear interpolation in which the first and the last pixel stay in place."""

    neighbours: tuple[Array, Array]
    share: Array
    """Of the second neighbour."""
    place: slice
    """In the input."""


def _samples(length: int, resized: int, room: int) -> Interpolation:
    """The resized axis lies in the middle of the input's, or is cut to it."""
    cut, margin = max(resized - room, 0) // 2, max(room - resized, 0) // 2
    source = np.linspace(0, length - 1, resized)[cut : cut + room]
    below = source.astype(int)
    neighbours = below, np.minimum(below + 1, length - 1)
    return Interpolation(neighbours, (source - below).astype(float32), slice(margin, margin + resized))


def _between(first: Array, second: Array, share: Array) -> Array:
    values: Array = np.subtract(second, first, dtype=float32)
    values *= share
    values += first
    return values


def fit_image(image: ImageLike, shape: Shape, fit: str) -> Fitted:
    planes, (channels, height, width) = _planes(image, shape[0]), shape
    rows, columns = original = planes.shape[1:]
    if fit == "stretch":
        resized = height, width
    elif (width * rows < height * columns) == (fit == "letterbox"):
        resized = max(rows * width // columns, 1), width
    else:
        resized = height, max(columns * height // rows, 1)
    down, across = map(_samples, original, resized, (height, width))
    left, right = across.neighbours
    values = np.full((channels, height, width), _GROUND, float32)
    for plane, out in zip(cycle(planes), values):
        # Pixels are picked before they become floats, so a large photograph costs little more than a small one.
        lines = (plane[chosen] for chosen in down.neighbours)
        upper, lower = (_between(line.take(left, 1), line.take(right, 1), across.share) for line in lines)
        white = 255 if plane.dtype == uint8 else 1
        out[down.place, across.place] = _between(upper, lower, down.share[:, None]) / white
    return Fitted(values, original, resized)
