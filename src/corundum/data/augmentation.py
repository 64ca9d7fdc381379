"""Changes to RGB images, `[height, width, channels]` in levels up to 255, that make more of a training set."""

import numpy as np
from PIL import Image

from corundum.data.resizing import Method, rounded
from corundum.ir.dtypes import Array, float32

_LUMA = np.array([0.299, 0.587, 0.114], float32)
COLOUR_VARIANCES = np.array([55.46, 4.794, 1.148])
COLOUR_AXES = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
"""The principal components of ImageNet's pixels."""
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1, 0.956, 0.621], [1, -0.272, -0.647], [1, -1.107, 1.705]])
_WARPS = {"nearest": Image.Resampling.NEAREST, "bilinear": Image.Resampling.BILINEAR, "area": Image.Resampling.BILINEAR}


def warp(image: Array, matrix: Array, size: tuple[int, int], method: Method, fill: int) -> Array:
    """The image, moved by a 2 x 2 matrix on (x, y) about its centre, in the middle of a ground of (height, width)."""
    inverse = np.linalg.inv(matrix)
    origin = (np.array(image.shape[1::-1]) - inverse @ size[::-1]) / 2
    channels, coefficients = image.shape[2], np.column_stack([inverse, origin]).ravel().tolist()
    source = Image.fromarray(image[..., 0] if channels == 1 else image)
    resample = _WARPS.get(method, Image.Resampling.BICUBIC)
    warped = source.transform(size[::-1], Image.Transform.AFFINE, coefficients, resample, fillcolor=(fill,) * channels)
    return np.atleast_3d(np.asarray(warped))


def _like(image: Array, levels: Array) -> Array:
    """Integers are rounded and clipped, and floats are not."""
    return levels.astype(image.dtype, copy=False) if image.dtype.kind == "f" else rounded(levels, image.dtype)


def _grey(image: Array) -> Array:
    return image if image.shape[2] == 1 else (image @ _LUMA)[..., None]


def adjust_brightness(image: Array, factor: float) -> Array:
    return _like(image, image * float32.type(factor))


def adjust_contrast(image: Array, factor: float) -> Array:
    return _like(image, image * float32.type(factor) + (1 - factor) * float(_grey(image).mean()))


def adjust_saturation(image: Array, factor: float) -> Array:
    return _like(image, image * float32.type(factor) + _grey(image) * float32.type(1 - factor))


def add_lighting(image: Array, amounts: Array, variances: Array = COLOUR_VARIANCES, axes: Array = COLOUR_AXES) -> Array:
    """AlexNet's noise: add these three `amounts` of the principal colours."""
    return _like(image, image + (axes @ (variances * amounts)).astype(float32))


def turn_hue(image: Array, degrees: float) -> Array:
    """Rotate the colours about the grey axis of YIQ."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn = _FROM_YIQ @ np.array([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]]) @ _TO_YIQ
    return _like(image, image @ turn.T.astype(float32))


def shift_hls(image: Array, hue: float, lightness: float, saturation: float) -> Array:
    """Turn the hue by so many degrees, and add to the lightness and the saturation, which run from 0 to 1."""
    red, green, blue = planes = np.moveaxis(image, 2, 0).astype(float32, order="C") / 255
    high, low = planes.max(0), planes.min(0)
    light, chroma = (high + low) / 2, high - low
    unit = np.maximum(chroma, 1e-6) / 2  # Hues count twelfths of a turn.
    angle = (
        np.select([high == red, high == green], [green - blue, blue - red + 4 * unit], red - green + 8 * unit) / unit
    )
    strength = (chroma / np.maximum(1 - abs(2 * light - 1), 1e-6) + saturation).clip(0, 1)
    light = (light + lightness).clip(0, 1)
    hours = (angle + hue / 30 + np.array([0, 8, 4], float32)[:, None, None]) % 12
    planes = light - strength * np.minimum(light, 1 - light) * np.minimum(hours - 3, 9 - hours).clip(-1, 1)
    return rounded(np.moveaxis(planes, 0, 2) * 255)
