"""Blocks that change one image, `[height, width, channels]`. A `size` is one length, or a width and a height.

The random ones draw as `mx.image`'s augmenters do, and cannot be part of a graph.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from corundum.data import augmentation
from corundum.mxnet import image
from corundum.mxnet.context import cpu
from corundum.mxnet.gluon.base import Block
from corundum.mxnet.gluon.block import HybridBlock
from corundum.mxnet.gluon.nn.containers import Lambda, Sequential
from corundum.mxnet.modes import modes
from corundum.mxnet.ndarray import NDArray, from_numpy

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "Normalize",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomSaturation",
    "Resize",
    "ToTensor",
]

Size = int | Sequence[int]


def _both(size: Size) -> tuple[int, int]:
    width, height = size if isinstance(size, Sequence) else (size, size)
    return width, height


def _is_sample(x: Any) -> bool:
    """Whether NumPy can stand in for an operator, which would compile a kernel for each size of photograph."""
    return isinstance(x, NDArray) and x.ndim == 3 and x.context == cpu() and not modes.recording


class Compose(Sequential):
    """Each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Block]) -> None:
        super().__init__()
        self.add(*(each if isinstance(each, Block) else Lambda(each) for each in transforms))


class Cast(HybridBlock):
    """Converts to `dtype`."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, dtype=self._dtype)


class ToTensor(HybridBlock):
    """Gives `[channels, height, width]` of float32, in which the level 255 is one."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if _is_sample(x):
            return from_numpy(np.asarray(x, np.float32).transpose(2, 0, 1) / 255)
        return F.image.to_tensor(x)


class Normalize(HybridBlock):
    """`(x - mean) / std` of what `ToTensor` gives, with one number or one for each channel."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = (tuple(np.ravel(x).tolist()) for x in (mean, std))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if _is_sample(x) and x.dtype == np.float32 and {len(self._mean), len(self._std)} <= {1, len(x)}:
            mean, std = (np.array(each, np.float32)[:, None, None] for each in (self._mean, self._std))
            return from_numpy((np.asarray(x) - mean) / std)
        return F.image.normalize(x, self._mean, self._std)


class Resize(HybridBlock):
    """Resizes to `size`. With `keep_ratio`, a single length is that of the shorter side."""

    def __init__(self, size: Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._interpolation = size, interpolation
        self._keep = keep_ratio and not isinstance(size, Sequence)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if not _is_sample(x):
            return F.image.resize(x, self._size, self._keep, self._interpolation)
        if self._keep:
            return image.resize_short(x, _both(self._size)[0], self._interpolation)
        return image.imresize(x, *_both(self._size), self._interpolation)


class _Augmenting(Block):
    def __init__(self, augmenter: Callable[[NDArray], NDArray]) -> None:
        super().__init__()
        self._augmenter = augmenter

    def forward(self, x: NDArray) -> NDArray:
        return self._augmenter(x)


class CenterCrop(_Augmenting):
    """The middle of the image. One that is smaller than `size` is enlarged."""

    def __init__(self, size: Size, interpolation: int = 1) -> None:
        super().__init__(image.CenterCropAug(_both(size), interpolation))


class RandomResizedCrop(_Augmenting):
    """A random part, resized to `size`. `scale` bounds its share of the image, and `ratio` its width over height."""

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__(image.RandomSizedCropAug(_both(size), scale, ratio, interpolation))


class RandomFlipLeftRight(Block):
    """Reverses the columns of every other image, at random."""

    _axis = -2

    def forward(self, x: NDArray) -> NDArray:
        return from_numpy(np.flip(x.asnumpy(), self._axis)) if random.random() < 0.5 else x


class RandomFlipTopBottom(RandomFlipLeftRight):
    """Reverses the rows of every other image, at random."""

    _axis = -3


class RandomColorJitter(_Augmenting):
    """Changes each of these by up to so much, in random order. `hue` is in half turns, and the rest are shares."""

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        jitter = image.ColorJitterAug(brightness, contrast, saturation)
        jitter.ts += [image.HueJitterAug(hue)] * (hue > 0)
        super().__init__(jitter)


class RandomBrightness(RandomColorJitter):
    """The brightness times a random factor within `brightness` of one."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)


class RandomContrast(RandomColorJitter):
    """The contrast times a random factor within `contrast` of one."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)


class RandomSaturation(RandomColorJitter):
    """The saturation times a random factor within `saturation` of one."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)


class RandomHue(RandomColorJitter):
    """The hue turned at random, by at most `hue` half turns."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)


class RandomLighting(_Augmenting):
    """AlexNet's noise along ImageNet's principal colours, with the standard deviation `alpha`."""

    def __init__(self, alpha: float) -> None:
        super().__init__(image.LightingAug(alpha, augmentation.COLOUR_VARIANCES, augmentation.COLOUR_AXES))
