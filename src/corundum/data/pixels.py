"""Images as a network takes them: of one size, channels first, and shifted or flipped while it learns."""

import os
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from corundum.data.images import open_image, read_image
from corundum.data.resizing import rounded
from corundum.ir.dtypes import Array, float32
from corundum.ir.errors import ShapeError
from corundum.tensor import Tensor, asarray

AUGMENTATIONS = ("flip", "crop")
_SHIFT = 1 / 8
"""How far "crop" moves an image each way, as a share of its side: 4 pixels of 32."""
_DETAIL = 3
"""A large JPEG is decoded at no less than this many times its frame, from where shrinking gives much the same."""


@dataclass(frozen=True)
class Pixels:
    """An image is scaled to cover `zoom` times the height and width of `shape`, and its middle is cut out.

    `shape` is (channels, height, width). The network takes `(levels - mean) / std`, on levels from 0 to `white`.
    `span` is the levels that are black and white in a grey file of more than eight bits, if not those of its format.
    Transparent pixels show the grey level `background`, or with None their own colour.
    """

    shape: tuple[int, int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    _: KW_ONLY
    zoom: float = 1.0
    white: float = 255.0
    span: tuple[float, ...] = ()
    background: int | None = 255

    def __post_init__(self) -> None:
        for name, kind in (("shape", int), ("mean", float), ("std", float), ("span", float)):
            object.__setattr__(self, name, tuple(map(kind, getattr(self, name))))
        if len(self.shape) != 3 or min(self.shape) < 1 or not len(self.mean) == len(self.std) == self.shape[0]:
            raise ShapeError(f"Pixels needs (channels, height, width), and a mean and std for each channel: {self}.")
        if not (min(self.std) > 0 and 1 <= self.zoom <= 16 and self.white > 0):
            raise ValueError(f"Pixels needs a positive std and white, and a zoom from 1 to 16: {self}.")
        if (self.span and (len(self.span) != 2 or self.span[0] >= self.span[1])) or not 0 <= (
            self.background or 0
        ) < 256:
            raise ValueError(f"Pixels needs a span from a low level to a high one, and a background to 255: {self}.")

    @property
    def frame(self) -> tuple[int, int, int]:
        """Internal: the shape that images are kept in, of which a network sees a part."""
        channels, height, width = self.shape
        return channels, round(height * self.zoom), round(width * self.zoom)

    def normalize(self, inputs: Tensor) -> Tensor:
        """A batch of samples as the network takes it, in float32."""
        mean, std = (asarray(each, device=inputs.device).reshape(-1, 1, 1) for each in (self.mean, self.std))
        return (inputs.astype(float32) - mean) / std

    def encode(self, source: str | os.PathLike[str] | bytes) -> Array:
        """The image in a file, or in a file's bytes, as a sample of `shape`."""
        return self.to_levels(self.view(self.read_frame(source)[None])[0])

    def read(self, source: str | os.PathLike[str] | bytes, grey: bool, side: int | None = None) -> Array:
        """Internal: the image in a file, as `read_image` gives it, but with this span and background."""
        image = open_image(source, grey=grey, side=side, span=self.span)
        return read_image(image, grey=grey, upright=False, background=self.background)

    def read_frame(self, source: str | os.PathLike[str] | bytes) -> Array:
        """Internal: the image in a file, as uint8 of the shape `frame`."""
        if self.shape[0] not in (1, 3):
            raise ShapeError(f"An image file gives 1 or 3 channels, not {self.shape[0]}.")
        return _fit(self.read(source, self.shape[0] == 1, _DETAIL * max(self.frame[1:])), self.frame)

    def to_levels(self, image: Array) -> Array:
        """Internal: from levels up to 255 to those of the arrays that the network was trained on."""
        if self.white == 255:
            return image
        black, white = self.span or (0, self.white)
        return np.asarray(image * float32.type((white - black) / 255) + float32.type(black))

    def view(self, frames: Array, augment: Collection[str] = (), keys: Array | None = None) -> Array:
        """Internal: what the network sees of a batch of frames. The bits of `keys` decide their augmentations."""
        size = self.shape[1:]
        reach = [int(_SHIFT * side) if "crop" in augment else 0 for side in size]
        margins = [kept - seen for kept, seen in zip(frames.shape[2:], size, strict=True)]
        top, left = (margin // 2 for margin in margins)
        if keys is None or not any(reach):
            seen = frames[:, :, top : top + size[0], left : left + size[1]]
        else:
            padded = np.pad(frames, [(0, 0), (0, 0), *((each, each) for each in reach)], "edge")
            down, across = ((keys >> bit) % (2 * each + 1) for bit, each in zip((1, 32), reach, strict=True))
            seen = sliding_window_view(padded, size, (2, 3))[np.arange(len(frames)), :, top + down, left + across]
        if keys is not None and "flip" in augment:
            seen, flipped = seen.copy(), keys % 2 == 1
            seen[flipped] = seen[flipped, :, :, ::-1]
        return np.ascontiguousarray(seen)


def reframe(levels: Array, span: tuple[float, ...], frame: tuple[int, int, int]) -> Array:
    """An image of 1 or 3 channels, which come first, as `read_frame` would give it. `span` is its black and white."""
    black, white = span
    return _fit(np.moveaxis(rounded((levels - black if black else levels) * (255 / (white - black))), 0, 2), frame)


def _fit(image: Array, frame: tuple[int, int, int]) -> Array:
    """Pillow averages as it shrinks, as it did when torchvision's networks were trained, and releases the GIL."""
    channels, height, width = frame
    if image.shape != (height, width, channels):
        fitted = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        scale = min(fitted.width / width, fitted.height / height)
        left, top = max(0, fitted.width - scale * width) / 2, max(0, fitted.height - scale * height) / 2
        box = left, top, fitted.width - left, fitted.height - top
        fitted = fitted.resize((width, height), Image.Resampling.BILINEAR, box)
        image = np.atleast_3d(np.asarray(fitted.convert("L" if channels == 1 else "RGB")))
    return np.ascontiguousarray(np.moveaxis(image, 2, 0))
