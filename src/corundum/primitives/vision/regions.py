"""Pooling over regions of `[batch, channels, height, width]` that are known only at run time.

`images` holds each region's checked position in the batch. A region is a grid of bins. `rows`, `[regions, bins down,
height]`, weighs the image's rows for each row of bins, and `columns` does the same across. Most weights are zero, and
their pixels are not read. The result is `[regions, channels, bins down, bins across]`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, bool_, compute_dtype, float32, float64, int64
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Shape, Spec
from corundum.primitives.elementwise.arithmetic import Iota, where
from corundum.primitives.shape.indexing import Scatter
from corundum.primitives.shape.views import zeros

_BATCH, _IMAGES = (2, 19, 5, 6), Draw((4,), 0, 2, int64)
_MASKS = (Draw((4, 2, 5), dtype=bool_), Draw((4, 3, 6), dtype=bool_))


def _bins(images: Array, rows: Array, columns: Array) -> Iterator[tuple[Any, Any, Array]]:
    """For each bin: its index in the result, that of its pixels in the batch, and their weights."""
    for region, down, across in np.ndindex(len(images), rows.shape[1], columns.shape[1]):
        ys, xs = np.flatnonzero(rows[region, down]), np.flatnonzero(columns[region, across])
        weights = np.outer(rows[region, down, ys], columns[region, across, xs])
        yield (region, slice(None), down, across), (images[region], slice(None), ys[:, None], xs), weights


class Regions(Primitive):
    kind = Kind.OPAQUE

    def _pooled(self, x: Spec, images: Spec, rows: Spec, columns: Spec) -> Spec:
        self.require_dtype(x)
        fits = x.ndim == 4 and rows.ndim == columns.ndim == 3 and images.dtype == int64
        fits = fits and rows.shape[::2] == (images.size, x.shape[2]) and columns.shape[::2] == (images.size, x.shape[3])
        self.require(fits, "each region needs an image, and weights for its rows and columns", x, images, rows, columns)
        return x.with_shape((images.size, x.shape[1], rows.shape[1], columns.shape[1]))

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        _, _, rows, columns = inputs
        return 8 * inputs[0].shape[1] * rows.size * columns.shape[1]  # An estimate: the weights decide.


class RegionSum(Regions):
    """The weighted sum of each bin. The weights count as constants."""

    saves = Saves.INPUTS
    samples = (Sample(_BATCH, _IMAGES, *_MASKS),)

    def infer(self, x: Spec, *regions: Spec) -> Spec:
        return self._pooled(x, *regions)

    def reference(self, x: Array, images: Array, rows: Array, columns: Array) -> Array:
        out = np.zeros((len(images), x.shape[1], rows.shape[1], columns.shape[1]), x.dtype)
        for result, pixels, weights in _bins(images, rows, columns):
            out[result] = (x[pixels] * weights[..., None]).sum((0, 1))
        return out

    def gradient(self, grad: Operand, out: Operand, x: Operand, *regions: Operand) -> Gradients:
        return RegionSpread(x.shape)(grad.astype(compute_dtype(grad.dtype)), *regions).astype(x.dtype), None, None, None


class RegionSpread(Regions):
    """The adjoint of `RegionSum`, for a batch of this `shape`."""

    shape: Shape
    sized = ("shape",)
    saves, dtypes = Saves.INPUTS, (float32, float64)
    samples = (Sample((4, 19, 2, 3), _IMAGES, *_MASKS, shape=_BATCH),)

    def infer(self, y: Spec, *regions: Spec) -> Spec:
        x = y.with_shape(self.shape)
        self.require(self._pooled(x, *regions) == y, f"it was not pooled from the shape {self.shape}", y)
        return x

    def reference(self, y: Array, *regions: Array) -> Array:
        x = np.zeros(self.shape, y.dtype)
        for result, pixels, weights in _bins(*regions):
            x[pixels] += weights[..., None] * y[result]
        return x

    def gradient(self, grad: Operand, out: Operand, y: Operand, *regions: Operand) -> Gradients:
        return RegionSum()(grad, *regions), None, None, None


class RegionMax(Regions):
    """The maximum of the pixels that have weight, and the first that has it, counted along the rows; or 0 and -1."""

    samples = (Sample(_BATCH, _IMAGES, *_MASKS),)

    def infer(self, x: Spec, *regions: Spec) -> tuple[Spec, Spec]:
        out = self._pooled(x, *regions)
        return out, out.with_dtype(int64)

    def reference(self, x: Array, images: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
        shape = (len(images), x.shape[1], rows.shape[1], columns.shape[1])
        out, winners = np.zeros(shape, x.dtype), np.full(shape, -1)
        for result, pixels, weights in _bins(images, rows, columns):
            if weights.size:
                seen, numbers = x[pixels].reshape(weights.size, -1), np.ravel(pixels[2] * x.shape[3] + pixels[3])
                out[result], winners[result] = seen.max(0), numbers[seen.argmax(0)]
        return out, winners

    def gradient(
        self, grads: tuple[Operand, None], outs: tuple[Operand, Operand], x: Operand, images: Operand, *_: Operand
    ) -> Gradients:
        grad, winners, (channels, height, width) = grads[0], outs[1], x.shape[1:]
        planes = images.reshape((-1, 1, 1, 1)) * channels + Iota((channels, 1, 1)).like(grad)
        positions = where(winners < 0, 0, winners + planes * (height * width)).reshape((grad.spec.size,))
        shares = where(winners < 0, 0, grad).reshape((grad.spec.size, 1))
        return Scatter(add=True)(zeros(grad, (x.spec.size, 1)), positions, shares).reshape(x.shape), None, None, None
