"""Reading and writing images, which are NumPy arrays of `[height, width, channels]`."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from corundum.ir.dtypes import Array, float64, int32, uint8
from corundum.ir.errors import DTypeError, FormatError, ShapeError
from corundum.storage.atomic import write_atomically

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | Image.Image

MOST_PIXELS = 1 << 27
"""A header that claims more is refused before anything is decoded."""
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
"""Pillow knows more, but hands some of them, such as PostScript, to other programs."""
_JPEG_END = b"\xff\xd9"
_GREY = np.array([9797, 19234, 3737], int32)
"""The shares of red, green and blue in 32,768, with which libpng, and so OpenCV, makes grey. They round down."""
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. Pillow's `exif_transpose` also writes the other tags anew, and fails on a damaged one."""


def read_image(source: ImageSource, *, grey: bool = False, upright: bool = True, background: int | None = 255) -> Array:
    """The image in a file, in a file's bytes or in a Pillow image, as uint8 RGB or with one `grey` channel.

    `upright` turns it as its EXIF orientation says. Transparent pixels show the grey level `background`, or with None
    the colour that they are stored with. Of an animation, this is the first frame.

    The formats are JPEG, PNG, BMP, GIF, TIFF, WebP, PPM, JPEG 2000, AVIF and TGA, as far as Pillow has them. Colour
    profiles are ignored. A damaged file, or one of more than 2**27 pixels, raises `FormatError`.
    """
    image = open_image(source, grey=grey, upright=upright)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if background is not None:
            image = Image.alpha_composite(Image.new("RGBA", image.size, (background,) * 3), image)
    if grey and image.mode == "L":
        return np.array(image)[..., None]
    colours = np.array(image if image.mode == "RGB" else image.convert("RGB"))
    return (colours @ _GREY >> 15).astype(uint8)[..., None] if grey else colours


def open_image(
    source: ImageSource,
    *,
    grey: bool = False,
    upright: bool = True,
    side: int | None = None,
    span: tuple[float, ...] = (),
) -> Image.Image:
    """The decoded image, with eight bits to a channel.

    `grey` says that its colours are not needed, and `side` that it may come smaller, down to so many pixels each way.
    `span` is the levels of a deep grey image that become black and white, in place of those of its format.
    """
    if isinstance(source, Image.Image):
        return _eight_bits(_turned(source) if upright else source, span)
    return _eight_bits(decode_image(source, grey=grey, upright=upright, side=side), span)


def decode_image(
    source: str | os.PathLike[str] | bytes, *, grey: bool = False, upright: bool = True, side: int | None = None
) -> Image.Image:
    """With as many bits as it has."""

    def loaded(image: ImageFile.ImageFile) -> Image.Image:
        if grey or side:  # A JPEG file holds the brightness apart from the colours, and coarse detail apart from fine.
            image.draft("L" if grey else None, (side, side) if side else None)
        image.load()
        return _turned(image) if upright else image

    with opened_image(source) as image:
        try:
            return loaded(image)
        except OSError:
            if image.format not in ("JPEG", "MPO"):
                raise
            # If only its end mark is missing, what comes in its place makes no difference.
            content = (source if isinstance(source, bytes) else Path(source).read_bytes()).removesuffix(b"\xff")
            end = _JPEG_END if image.info.get("progressive") else b""
            one, other = (loaded(Image.open(io.BytesIO(content + filler * 16 + end))) for filler in (b"\0", b"\xaa"))
            if one.tobytes() != other.tobytes():
                raise
            return one


@contextmanager
def opened_image(source: str | os.PathLike[str] | bytes) -> Iterator[ImageFile.ImageFile]:
    """With only its header read. A failure in reading more becomes a `FormatError` too."""
    name = f"The data of {len(source)} bytes" if isinstance(source, bytes) else os.fspath(source)
    Image.init()
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        try:
            image = Image.open(file, formats=[kind for kind in _FORMATS if kind in Image.OPEN])
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(f"it claims {image.width} x {image.height} pixels, and the limit is {MOST_PIXELS:,}")
            yield image
        except UnidentifiedImageError:
            raise FormatError(f"{name} is not an image in any of the formats {', '.join(_FORMATS)}.") from None
        except Exception as error:  # Pillow's decoders answer damage with errors of a dozen kinds.
            raise FormatError(f"{name} cannot be read as an image: {str(error).rstrip('.')}.") from error


def _turned(image: Image.Image) -> Image.Image:
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def is_deep(image: Image.Image) -> bool:
    """Whether it is grey, with more than eight bits."""
    return image.mode.startswith(("I", "F"))


def _eight_bits(image: Image.Image, span: tuple[float, ...]) -> Image.Image:
    """Pillow's own conversion of deep grey images clips them at 255."""
    if not is_deep(image):
        return image
    levels = np.asarray(image)
    if span:
        shares = (np.nan_to_num(levels.astype(float64), nan=span[0]).clip(*span) - span[0]) / (span[1] - span[0])
        return Image.fromarray(np.rint(255 * shares).astype(uint8))
    if image.mode != "F":
        return Image.fromarray((levels.clip(0, 65535) >> 8).astype(uint8))
    levels = np.nan_to_num(levels)  # White is 1 by one custom, and 255 by another.
    return Image.fromarray(np.rint(levels * 255 if levels.max() <= 1 else levels).clip(0, 255).astype(uint8))


def encode_image(image: Array, suffix: str, **options: Any) -> bytes:
    """The bytes of a file with this suffix, such as ".png". `options` are Pillow's, such as `quality`."""
    image = np.asarray(image)
    if image.dtype != uint8:
        raise DTypeError(f"An image is written from uint8, not {image.dtype}.")
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        raise ShapeError(f"An image is [height, width] or [height, width, 1, 3 or 4], not {list(image.shape)}.")
    kind = Image.registered_extensions().get(suffix.lower())
    if kind not in _FORMATS:
        raise ValueError(f"{suffix!r} is not the suffix of any of the formats {', '.join(_FORMATS)}.")
    content = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image).save(content, kind, **options)
    return content.getvalue()


def write_image(path: str | os.PathLike[str], image: Array, **options: Any) -> None:
    """Write a uint8 image, in the format that the suffix names.

    The file is written atomically. `options` are Pillow's.
    """
    write_atomically(Path(path), encode_image(image, Path(path).suffix, **options))
