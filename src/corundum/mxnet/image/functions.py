"""Decoding, resizing and cropping images, which are arrays of `[height, width, channels]`.

Sizes are (width, height). `interp` is OpenCV's number: 0 nearest, 1 bilinear, 2 bicubic, 3 area or 4 Lanczos; 9 is
bicubic to enlarge and area to shrink, and 10 is any of them at random.
"""

import math
import os
import random
from typing import Any, TypeAlias

import numpy as np

from corundum.data import resizing
from corundum.data.images import read_image
from corundum.ir.errors import ShapeError
from corundum.mxnet.base import MXNetError, reading, require
from corundum.mxnet.context import cpu
from corundum.mxnet.interpolation import method_for
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.creation import array

Size: TypeAlias = tuple[int, int]
Cropped: TypeAlias = tuple[NDArray, tuple[int, int, int, int]]
"""An image, and the x, y, width and height that it had in its source."""

_BORDERS: dict[int, Any] = {1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}


def _result(pixels: np.ndarray, out: NDArray | None = None) -> NDArray:
    made = array(pixels, cpu(), pixels.dtype)
    return made if out is None else made.copyto(out)


def _decoded(source: str | os.PathLike[str] | bytes, flag: int, to_rgb: bool, out: NDArray | None) -> NDArray:
    require(flag in (0, 1), f"flag must be 0 for grey or 1 for colour, not {flag}.")
    with reading():
        pixels = read_image(source, grey=not flag, upright=False, background=None)
    return _result(pixels if to_rgb else pixels[..., ::-1], out)


def imread(filename: str | os.PathLike[str], flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """A file's image as uint8: RGB, BGR without `to_rgb`, or grey with `flag=0`. As in MXNet, it ignores EXIF."""
    return _decoded(filename, flag, to_rgb, out)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """As `imread`, from a file's bytes, which may be in an array of uint8."""
    if isinstance(buf, NDArray):
        require(buf.dtype == np.uint8, f"imdecode takes bytes, not an array of {np.dtype(buf.dtype)}.")
        buf = buf.asnumpy()
    if not isinstance(buf, bytes | bytearray | memoryview | np.ndarray):
        raise ValueError(f"imdecode takes bytes, not a {type(buf).__name__}. To read a file, use imread.")
    return _decoded(bytes(buf), flag, to_rgb, out)


def _size_of(src: NDArray) -> Size:
    require(src.ndim == 3, f"An image is [height, width, channels], not an array of the shape {src.shape}.")
    return src.shape[1], src.shape[0]


def imresize(src: NDArray, w: int, h: int, interp: int = 1, out: NDArray | None = None) -> NDArray:
    """The image stretched to this width and height."""
    method = method_for(interp, _size_of(src)[::-1], (h, w), random.randrange)
    try:
        return _result(resizing.resize(src.asnumpy(), (h, w), method), out)
    except ShapeError as error:
        raise MXNetError(str(error)) from None


def resize_short(src: NDArray, size: int, interp: int = 2) -> NDArray:
    """The image scaled so that its shorter side is `size` long."""
    height, width = resizing.short_side_size(_size_of(src)[::-1], size)
    return imresize(src, width, height, interp)


def scale_down(src_size: Size, size: Size) -> Size:
    """`size`, made smaller in proportion if it does not fit in `src_size`."""
    width, height = map(float, size)
    if src_size[1] < height:
        width, height = width * src_size[1] / height, src_size[1]
    if src_size[0] < width:
        width, height = src_size[0], height * src_size[0] / width
    return int(width), int(height)


def fixed_crop(src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2) -> NDArray:
    """The part of this width and height from (x0, y0), resized to `size` if that is given."""
    part: NDArray = src[y0 : y0 + h, x0 : x0 + w]
    return part if size is None or tuple(size) == (w, h) else imresize(part, *size, interp)


def _crop_anywhere(src: NDArray, part: Size, size: Size, interp: int) -> Cropped:
    x, y = (random.randint(0, whole - length) for whole, length in zip(_size_of(src), part, strict=True))
    return fixed_crop(src, x, y, *part, size, interp), (x, y, *part)


def center_crop(src: NDArray, size: Size, interp: int = 2) -> Cropped:
    """The middle of the image, and where it was. An image smaller than `size` is enlarged."""
    part = scale_down(_size_of(src), size)
    x, y = ((whole - length) // 2 for whole, length in zip(_size_of(src), part, strict=True))
    return fixed_crop(src, x, y, *part, size, interp), (x, y, *part)


def random_crop(src: NDArray, size: Size, interp: int = 2) -> Cropped:
    """As `center_crop`, from a place that Python's `random` draws."""
    return _crop_anywhere(src, scale_down(_size_of(src), size), size, interp)


def random_size_crop(
    src: NDArray, size: Size, area: float | tuple[float, float], ratio: tuple[float, float], interp: int = 2
) -> Cropped:
    """A random part, resized to `size`. `area` bounds its share of the image, and `ratio` its width over height."""
    (width, height), shares = _size_of(src), area if isinstance(area, tuple | list) else (area, 1.0)
    for _ in range(10):
        pixels, aspect = random.uniform(*shares) * width * height, math.exp(random.uniform(*map(math.log, ratio)))
        part = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < part[0] <= width and 0 < part[1] <= height:
            return _crop_anywhere(src, part, size, interp)
    return center_crop(src, size, interp)


def copyMakeBorder(  # noqa: N802
    src: NDArray, top: int, bot: int, left: int, right: int, type: int = 0, value: float = 0, values: Any = ()
) -> NDArray:
    """The image with a border. `type` 0 fills it with `value`, or with `values` for the channels.

    The other types are OpenCV's: 1 repeats the edge, 2 mirrors it, 3 wraps around, and 4 mirrors about its last pixel.
    """
    (width, height), pixels = _size_of(src), src.asnumpy()
    require(min(top, bot, left, right) >= 0, "A border cannot be negative.")
    require(type == 0 or type in _BORDERS, f"type must be 0, 1, 2, 3 or 4, not {type}.")
    if type:
        return _result(np.pad(pixels, [(top, bot), (left, right), (0, 0)], _BORDERS[type]))
    shape = (top + height + bot, left + width + right, pixels.shape[2])
    ground = np.full(shape, values if len(values) else value, pixels.dtype)
    ground[top : top + height, left : left + width] = pixels
    return _result(ground)


def color_normalize(src: NDArray, mean: Any, std: Any = None) -> NDArray:
    """Subtract `mean` and divide by `std`, in place."""
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src
