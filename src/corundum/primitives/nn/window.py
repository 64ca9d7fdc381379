"""The geometry that convolution and pooling share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, Number
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Shape, Spec


def trailing(x: Array, index: Sequence[int | slice]) -> Array:
    """A view of `x`, indexed along its last axes."""
    whole: Any = (..., *index)
    return np.asarray(x[whole])


@dataclass(frozen=True)
class Window:
    """At output position `o`, tap `t` of the window reads the image at `o * stride + t * dilation - before`.

    Each field has one entry per image axis. `before` and `after` are the padding on the two sides.
    """

    size: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape

    @property
    def taps(self) -> int:
        return prod(self.size)

    @property
    def span(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True))

    def padded(self, image: Shape) -> Shape:
        return tuple(map(sum, zip(image, self.before, self.after, strict=True)))

    def positions(self, image: Shape) -> Shape:
        """The shape of the output image."""
        return tuple((n - span) // s + 1 for n, span, s in zip(self.padded(image), self.span, self.stride, strict=True))

    def slide(self, primitive: Primitive, x: Spec, *others: Spec) -> Shape:
        """`positions` for `[batch, channels, *image]`, or the error that says why this window does not fit it."""
        axes = len(self.size)
        primitive.require(x.ndim == axes + 2, f"a {axes}-D window needs batch, channels and {axes} axes", x, *others)
        valid = min(*self.size, *self.stride, *self.dilation) > 0 and min(*self.before, *self.after) >= 0
        primitive.require(valid, f"{self} needs positive sizes and steps, and no negative padding", x, *others)
        padded = self.padded(x.shape[2:])
        fits = all(span <= length for span, length in zip(self.span, padded, strict=True))
        primitive.require(fits, f"the window {self.span} is larger than the padded input {padded}", x, *others)
        return self.positions(x.shape[2:])

    def pad(self, x: Array, fill: Number = 0) -> Array:
        padded = np.full((*x.shape[:2], *self.padded(x.shape[2:])), fill, x.dtype)  # `np.pad` is slow to start.
        self.crop(padded)[...] = x
        return padded

    def crop(self, padded: Array) -> Array:
        edges = zip(self.before, self.after, padded.shape[2:], strict=True)
        return trailing(padded, [slice(before, length - after) for before, after, length in edges])

    def views(self, padded: Array) -> Iterator[tuple[Shape, Array]]:
        """Each tap, with the view of a padded image that it reads at all the output positions."""
        spans = self.span
        for tap in np.ndindex(*self.size):
            axes = zip(tap, self.dilation, self.stride, spans, padded.shape[2:], strict=True)
            yield tap, trailing(padded, [slice(t * d, n - span + t * d + 1, s) for t, d, s, span, n in axes])


def window(size: Shape, stride: int = 1, dilation: int = 1, before: int = 0, after: int = 0) -> Window:
    """A window that treats every axis alike."""
    return Window(size, *((setting,) * len(size) for setting in (stride, dilation, before, after)))
