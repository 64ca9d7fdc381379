"""From a float32 matrix with a row for each output, to integers and scales."""

import numpy as np

from corundum.ir.dtypes import Array, bfloat16, float32, int8, uint8
from corundum.primitives.quantization.conversions import LEAST_SCALE

GROUP = 32
"""The int4 values that share a scale."""
_QUAD_LIMIT = 128  # `QuadSums` of the CPU's kernels says why.
_CANDIDATES = 64
_INT4_LEVELS = (-8.6, -8.0, -7.4, -6.9)
"""Where the largest weight of a group may come to lie. It takes the side of zero that has eight steps."""


def to_int8(matrix: Array) -> tuple[Array, Array]:
    scales = np.maximum(np.abs(matrix).max(1, keepdims=True) / 127, LEAST_SCALE)
    return np.rint(matrix / scales).astype(int8), scales


def _quad_sums(matrix: Array) -> Array:
    """`[rows, blocks of 8, 2]`: of each quad, the sum of its positive weights or of its negative ones, if more."""
    blocks = matrix.reshape(len(matrix), -1, 8)
    quads = [blocks[..., first : first + 3 : 2] for first in (0, 1, 4, 5)]
    return (sum(map(np.abs, quads)) + np.abs(sum(quads))) / 2  # type: ignore[no-any-return]


def to_int8_quads(matrix: Array, channels: int, means: Array | None = None) -> tuple[Array, Array]:
    """For an integer product. The scales leave room for four products in an int16, which x86 without VNNI is quick at.

    That costs about half a bit. Each `channels` of a row start a new block of 8, as they do in a kernel. With the
    inputs' `means`, some weights are rounded the other way, so that the errors leave each output's mean alone.
    """
    padded = np.pad(matrix.reshape(len(matrix), -1, channels), [(0, 0), (0, 0), (0, -channels % 8)])
    scales = np.maximum(_quad_sums(padded).max((1, 2))[:, None] / (_QUAD_LIMIT - 2), LEAST_SCALE)
    steps = matrix / scales
    values = np.rint(steps)
    if means is not None:
        roomy = _quad_sums(padded / scales[..., None]) <= _QUAD_LIMIT - 4
        movable = roomy[..., [0, 0, 1, 1] * 2].reshape(padded.shape)[..., :channels].reshape(matrix.shape)
        _cancel_bias(values, values - steps, means * movable, ((values - steps) * means).sum(1, keepdims=True))
    return values.astype(int8), scales


def _cancel_bias(values: Array, errors: Array, means: Array, bias: Array) -> None:
    """Move the values that cost the least for what they take off `bias`, until that is nearest to zero."""
    gains = np.maximum(means * np.sign(errors) * np.sign(bias), 0)
    worth = gains / (1.001 - 2 * np.abs(errors))
    count = min(_CANDIDATES, values.shape[1])
    rows, best = np.arange(len(values))[:, None], np.argpartition(worth, -count, 1)[:, -count:]
    best = best[rows, np.argsort(-worth[rows, best], 1, kind="stable")]
    gains = gains[rows, best]
    values[rows, best] -= np.sign(errors[rows, best]) * ((gains.cumsum(1) - gains / 2 < np.abs(bias)) & (gains > 0))


def to_int4(matrix: Array, squares: Array | None = None) -> tuple[Array, Array]:
    """Each group takes the scale that gives the least squared error, weighted by the inputs' mean `squares`."""
    groups = matrix.reshape(len(matrix), -1, GROUP)
    importance = np.ones(groups.shape[1:], float32) if squares is None else squares.reshape(groups.shape[1:])
    importance = importance / max(importance.max(), LEAST_SCALE) + 1e-9
    high, low = groups.max(2), groups.min(2)
    largest = np.where(high > -low, high, low)
    units = groups / np.where(largest == 0, 1, largest)[..., None]
    best, most = np.zeros_like(largest), np.zeros_like(largest)
    for level in _INT4_LEVELS:
        values = np.rint(units * level).clip(-8, 7)
        fit, size = (np.einsum("rgi,rgi,gi->rg", values, each, importance) for each in (units, values))
        scale = fit / np.maximum(size, LEAST_SCALE)
        best, most = np.where(scale * fit > most, scale, best), np.maximum(scale * fit, most)
    scales = (best * largest).astype(bfloat16)
    steps = groups / np.where(scales == 0, 1, scales.astype(float32))[..., None]
    nibbles = np.rint(steps).clip(-8, 7).astype(int8).reshape(matrix.shape).view(uint8) & 15
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales
