"""What `ImageRecordIter` does to each image, in MXNet's order and under its names."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import cos, radians, sin, sqrt

import numpy as np
from numpy.random import Generator

from corundum.data import augmentation
from corundum.data.resizing import Method, crop, resize, short_side_size
from corundum.ir.dtypes import Array
from corundum.mxnet.base import require
from corundum.mxnet.interpolation import method_for

_UNLIMITED = 1e10


@dataclass(frozen=True, kw_only=True)
class RecordAugmenter:
    """Takes a uint8 image of any size to one of `size`, (height, width)."""

    size: tuple[int, int]
    resize: int = -1
    inter_method: int = 1
    # Warping and padding
    max_rotate_angle: int = 0
    rotate: int = -1
    rotate_list: str | Sequence[int] = ()
    max_shear_ratio: float = 0
    max_aspect_ratio: float = 0
    min_aspect_ratio: float | None = None
    max_random_scale: float = 1
    min_random_scale: float = 1
    max_img_size: float = _UNLIMITED
    min_img_size: float = 0
    pad: int = 0
    fill_value: int = 255
    # Cropping and mirroring
    rand_crop: bool = False
    random_resized_crop: bool = False
    max_random_area: float = 1
    min_random_area: float = 1
    max_crop_size: int = -1
    min_crop_size: int = -1
    mirror: bool = False
    rand_mirror: bool = False
    # Colours
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0

    def __post_init__(self) -> None:
        method_for(self.inter_method, self.size, self.size, lambda _: 0)
        if self.random_resized_crop:
            others = self.rand_crop or self._scales or self._crops_squares
            require(not others, "random_resized_crop excludes rand_crop, the random scales and the crop sizes.")
            require(self.min_random_area <= self.max_random_area, "min_random_area must not exceed max_random_area.")
        require(0 < self._ratios[0] <= self._ratios[1], f"The aspect ratios {self._ratios} must be a positive range.")
        require(0 < self.min_random_scale <= self.max_random_scale, "The random scales must be a positive range.")
        sides = 0 < self.min_crop_size <= self.max_crop_size
        require(sides or not self._crops_squares, "The crop sizes must be a positive range.")

    @property
    def _ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    @property
    def _scales(self) -> bool:
        return (self.min_random_scale, self.max_random_scale) != (1, 1)

    @property
    def _crops_squares(self) -> bool:
        return (self.min_crop_size, self.max_crop_size) != (-1, -1)

    def __call__(self, image: Array, random: Generator) -> Array:
        if self.resize > 0:
            image = self._resized(image, short_side_size(image.shape, self.resize), random)
        image = self._warped(image, random)
        if self.pad > 0:
            image = np.pad(image, [(self.pad, self.pad)] * 2 + [(0, 0)], constant_values=self.fill_value)
        image = self._recoloured(self._cropped(image, random), random)
        return image[:, ::-1] if self.mirror or (self.rand_mirror and random.random() < 0.5) else image

    def _method(self, image: Array, size: tuple[int, int], random: Generator) -> Method:
        return method_for(self.inter_method, image.shape, size, lambda count: int(random.integers(count)))

    def _resized(self, image: Array, size: tuple[int, int], random: Generator) -> Array:
        return resize(image, size, self._method(image, size, random))

    def _angle(self, random: Generator) -> float:
        if listed := self.rotate_list:
            return float(random.choice(listed.split(",") if isinstance(listed, str) else listed))
        widest = int(self.max_rotate_angle)
        return self.rotate if self.rotate > 0 else float(random.integers(-widest, widest + 1))

    def _warped(self, image: Array, random: Generator) -> Array:
        angle, shear = radians(self._angle(random)), random.uniform(-self.max_shear_ratio, self.max_shear_ratio)
        scale = random.uniform(self.min_random_scale, self.max_random_scale)
        ratio = 1 if self.random_resized_crop else random.uniform(*self._ratios)
        height, width = (int(max(self.min_img_size, min(self.max_img_size, scale * n), 1)) for n in image.shape[:2])
        if (angle, shear, scale, ratio, height, width) == (0, 0, 1, 1, *image.shape[:2]):
            return image
        stretch = np.array([[1, shear * ratio], [0, ratio]]) * 2 * scale / (1 + ratio)
        matrix = stretch @ np.array([[cos(angle), sin(angle)], [-sin(angle), cos(angle)]])
        method = self._method(image, (height, width), random)
        return augmentation.warp(image, matrix, (height, width), method, self.fill_value)

    def _random_part(self, image: Array, random: Generator) -> tuple[int, int] | None:
        """The size of a part with a random area and shape, if one is asked for and one of ten tries fits."""
        height, width = image.shape[:2]
        if not self.random_resized_crop or (self.min_random_area, self.max_random_area, *self._ratios) == (1, 1, 1, 1):
            return None
        for _ in range(10):
            area = height * width * random.uniform(self.min_random_area, self.max_random_area)
            ratio = random.uniform(*self._ratios) ** random.choice([1, -1])
            part = round(sqrt(area / ratio)), round(sqrt(area * ratio))
            if 0 < part[0] <= height and 0 < part[1] <= width:
                return part
        return None

    def _cropped(self, image: Array, random: Generator) -> Array:
        if part := self._random_part(image, random):
            return self._resized(crop(image, part, random), self.size, random)
        place, (height, width) = random if self.rand_crop else None, self.size
        if self._crops_squares:
            require(min(image.shape[:2]) >= self.max_crop_size, f"{image.shape[:2]} pixels are below max_crop_size.")
            side = int(random.integers(self.min_crop_size, self.max_crop_size + 1))
            return self._resized(crop(image, (side, side), place), self.size, random)
        if len(image) < height:
            image = self._resized(image, (height, _in_proportion(image.shape[1], height, len(image))), random)
        if image.shape[1] < width:
            image = self._resized(image, (_in_proportion(len(image), width, image.shape[1]), width), random)
        return crop(image, self.size, place)

    def _recoloured(self, image: Array, random: Generator) -> Array:
        jitters = [
            (augmentation.adjust_brightness, self.brightness),
            (augmentation.adjust_contrast, self.contrast),
            (augmentation.adjust_saturation, self.saturation),
        ]
        for adjust, most in (jitters[turn] for turn in random.permutation(3)):
            if most > 0:
                image = adjust(image, 1 + random.uniform(-most, most))
        if image.shape[2] == 3 and (self.random_h or self.random_l or self.random_s):
            amounts = np.array([1, 4]) @ random.uniform(-1, 1, (2, 3)) / 5  # MXNet's way to favour small changes.
            ranges = np.array([2 * self.random_h, self.random_l / 255, self.random_s / 255])  # Hues count 2 degrees.
            image = augmentation.shift_hls(image, *(amounts * ranges).tolist())
        if image.shape[2] == 3 and self.pca_noise > 0:
            image = augmentation.add_lighting(image, random.normal(0, self.pca_noise, 3))
        return image


def _in_proportion(length: int, new: int, old: int) -> int:
    """`length * new / old`, in float32 and rounded down as MXNet does it."""
    return int(np.float32(new) / np.float32(old) * np.float32(length))
