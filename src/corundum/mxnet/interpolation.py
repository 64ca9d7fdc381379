"""OpenCV's numbers for the ways to resize an image, which `image` and `io` both take."""

from collections.abc import Callable, Sequence

from corundum.data.resizing import METHODS, Method
from corundum.mxnet.base import require

_BY_DIRECTION, _AT_RANDOM = 9, 10


def method_for(number: int, old: Sequence[int], new: Sequence[int], draw: Callable[[int], int]) -> Method:
    """The way to resize that `number` stands for. `draw(n)` gives a random number below `n`."""
    if number == _BY_DIRECTION:
        grows, shrinks = (a[0] < b[0] and a[1] < b[1] for a, b in ((old, new), (new, old)))
        return "bicubic" if grows else "area" if shrinks else "bilinear"
    if number == _AT_RANDOM:
        return METHODS[draw(len(METHODS))]
    require(number in range(len(METHODS)), f"The interpolation must be 0, 1, 2, 3, 4, 9 or 10, not {number!r}.")
    return METHODS[number]
