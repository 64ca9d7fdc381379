"""The steps that `ImageIter` takes each image through. As in MXNet, they draw from Python's `random`."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from corundum.data import augmentation
from corundum.ir.dtypes import Array
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.image import functions
from corundum.mxnet.image.functions import Size
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.creation import array, from_numpy

_IMAGENET_MEAN, _IMAGENET_STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)
_GREY = np.array([[0.21] * 3, [0.72] * 3, [0.07] * 3], np.float32)


class Augmenter:
    """A function from an image to an image. A subclass defines `__call__`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, src: NDArray) -> NDArray:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


@dataclass(eq=False)
class SequentialAug(Augmenter):
    """Each of `ts` in turn."""

    ts: list[Augmenter]

    def __call__(self, src: NDArray) -> NDArray:
        for step in self.ts:
            src = step(src)
        return src


class RandomOrderAug(SequentialAug):
    """Each of `ts`, in random order."""

    def __call__(self, src: NDArray) -> NDArray:
        random.shuffle(self.ts)
        return super().__call__(src)


@dataclass(eq=False)
class ResizeAug(Augmenter):
    """`resize_short`."""

    size: int
    interp: int = 2

    def __call__(self, src: NDArray) -> NDArray:
        return functions.resize_short(src, self.size, self.interp)


@dataclass(eq=False)
class _ToSize(Augmenter):
    size: Size
    interp: int = 2


class ForceResizeAug(_ToSize):
    """`imresize`."""

    def __call__(self, src: NDArray) -> NDArray:
        return functions.imresize(src, *self.size, self.interp)


class CenterCropAug(_ToSize):
    """`center_crop`."""

    def __call__(self, src: NDArray) -> NDArray:
        return functions.center_crop(src, self.size, self.interp)[0]


class RandomCropAug(_ToSize):
    """`random_crop`."""

    def __call__(self, src: NDArray) -> NDArray:
        return functions.random_crop(src, self.size, self.interp)[0]


@dataclass(eq=False)
class RandomSizedCropAug(Augmenter):
    """`random_size_crop`."""

    size: Size
    area: float | tuple[float, float]
    ratio: tuple[float, float]
    interp: int = 2

    def __call__(self, src: NDArray) -> NDArray:
        return functions.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


@dataclass(eq=False)
class HorizontalFlipAug(Augmenter):
    """A mirror image, with the probability `p`."""

    p: float

    def __call__(self, src: NDArray) -> NDArray:
        return src[:, ::-1] if random.random() < self.p else src


@dataclass(eq=False)
class CastAug(Augmenter):
    """`astype`."""

    typ: Any = "float32"

    def __call__(self, src: NDArray) -> NDArray:
        return src.astype(self.typ)


def _jittered(src: NDArray, adjust: Callable[[Array, float], Array], neutral: float, most: float) -> NDArray:
    return from_numpy(adjust(src.asnumpy(), neutral + random.uniform(-most, most)))


@dataclass(eq=False)
class BrightnessJitterAug(Augmenter):
    """The brightness times a random factor within `brightness` of one."""

    brightness: float

    def __call__(self, src: NDArray) -> NDArray:
        return _jittered(src, augmentation.adjust_brightness, 1, self.brightness)


@dataclass(eq=False)
class ContrastJitterAug(Augmenter):
    """The contrast times a random factor within `contrast` of one."""

    contrast: float

    def __call__(self, src: NDArray) -> NDArray:
        return _jittered(src, augmentation.adjust_contrast, 1, self.contrast)


@dataclass(eq=False)
class SaturationJitterAug(Augmenter):
    """The saturation times a random factor within `saturation` of one."""

    saturation: float

    def __call__(self, src: NDArray) -> NDArray:
        return _jittered(src, augmentation.adjust_saturation, 1, self.saturation)


@dataclass(eq=False)
class HueJitterAug(Augmenter):
    """The hue turned at random, by at most `hue` half turns."""

    hue: float

    def __call__(self, src: NDArray) -> NDArray:
        return _jittered(src, augmentation.turn_hue, 0, 180 * self.hue)


@dataclass(eq=False)
class LightingAug(Augmenter):
    """AlexNet's noise along the principal colours `eigvec`. It draws from NumPy's global generator."""

    alphastd: float
    eigval: Array
    eigvec: Array

    def __call__(self, src: NDArray) -> NDArray:
        amounts = np.random.normal(0, self.alphastd, 3)  # noqa: NPY002
        return from_numpy(augmentation.add_lighting(src.asnumpy(), amounts, self.eigval, self.eigvec))


@dataclass(eq=False)
class RandomGrayAug(Augmenter):
    """Grey in all three channels, with the probability `p`."""

    p: float

    def __call__(self, src: NDArray) -> NDArray:
        return from_numpy(src.asnumpy() @ _GREY) if random.random() < self.p else src


class ColorJitterAug(RandomOrderAug):
    """The jitters of brightness, contrast and saturation, in random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        jitters = {BrightnessJitterAug: brightness, ContrastJitterAug: contrast, SaturationJitterAug: saturation}
        super().__init__([jitter(most) for jitter, most in jitters.items() if most > 0])


class ColorNormalizeAug(Augmenter):
    """`color_normalize`."""

    def __init__(self, mean: Any, std: Any) -> None:
        self.mean, self.std = (None if values is None else array(values) for values in (mean, std))

    def __call__(self, src: NDArray) -> NDArray:
        return functions.color_normalize(src, self.mean, self.std)


def CreateAugmenter(  # noqa: N802
    data_shape: Shape,
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Array | NDArray | bool | None = None,
    std: Array | NDArray | bool | None = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual steps to a float32 image of `data_shape`. A `mean` or `std` of True is ImageNet's."""
    require(rand_crop or not rand_resize, "rand_resize needs rand_crop.")
    size = data_shape[2], data_shape[1]
    crop = (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    normalize = ColorNormalizeAug(_IMAGENET_MEAN if mean is True else mean, _IMAGENET_STD if std is True else std)
    steps = [
        (resize > 0, ResizeAug(resize, inter_method)),
        (True, RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method) if rand_resize else crop),
        (rand_mirror, HorizontalFlipAug(0.5)),
        (True, CastAug()),
        (brightness or contrast or saturation, ColorJitterAug(brightness, contrast, saturation)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, augmentation.COLOUR_VARIANCES, augmentation.COLOUR_AXES)),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, normalize),
    ]
    return [step for wanted, step in steps if wanted]
