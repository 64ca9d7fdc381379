"""The weights of the samples around a point that lies `fraction` of the way from one sample to the next."""

from typing import TypeVar

from corundum.ir.dtypes import Array
from corundum.ops import maximum, where
from corundum.tensor import Tensor

T = TypeVar("T", Array, Tensor)

_SHARPNESS = -0.75  # Keys' parameter, as OpenCV and PyTorch set it.


def linear_weights(fraction: T) -> dict[int, T]:
    """By each sample's distance from the one before the point."""
    return {0: 1 - fraction, 1: fraction}


def _near(distance: T, a: float) -> T:
    weight: T = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return weight


def _far(distance: T, a: float) -> T:
    weight: T = (((distance - 5) * distance + 8) * distance - 4) * a
    return weight


def cubic_weights(fraction: T) -> dict[int, T]:
    a = _SHARPNESS
    return {-1: _far(1 + fraction, a), 0: _near(fraction, a), 1: _near(1 - fraction, a), 2: _far(2 - fraction, a)}


def kernel(distance: Tensor, a: float | None) -> Tensor:
    """The weight at any distance: a triangle, or with `a` the cubic of Keys."""
    if a is None:
        return maximum(1 - distance, 0)
    return where(distance <= 1, _near(distance, a), where(distance < 2, _far(distance, a), 0))
