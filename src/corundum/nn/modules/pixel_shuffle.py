"""Pixel shuffle and its inverse as layers."""

from corundum.checks import count
from corundum.nn.functional.pixel_shuffling import pixel_shuffle, pixel_unshuffle
from corundum.nn.module import Module
from corundum.tensor import Tensor


class PixelShuffle(Module):
    """Enlarges an image by moving channels into blocks of pixels. See `pixel_shuffle`."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = count("PixelShuffle", "upscale_factor", upscale_factor)

    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """The inverse of `PixelShuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = count("PixelUnshuffle", "downscale_factor", downscale_factor)

    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)
