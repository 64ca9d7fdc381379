"""Distributions, with the names and arguments of NumPy's `Generator`. Parameters may be tensors, which broadcast."""

import math
import operator
from typing import Any

from corundum import ops
from corundum.ir.dtypes import INTEGER, DType, as_dtype, compute_dtype, extremes, float32, float64, int64, uint64
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.ir.symbolic import as_size
from corundum.ops.arguments import ShapeLike, TensorLike, as_operand, as_shape, as_tensor, require
from corundum.primitives.distributions import BoxMuller, InverseCdf
from corundum.random.arguments import first_parameter, floating_dtype, result_device, result_shape
from corundum.random.generator import Stream, draw, sampler
from corundum.tensor import Tensor


def uniform(
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    size: ShapeLike = (),
    *,
    dtype: Any = float32,
    device: str | None = None,
) -> Tensor:
    """Floats spread evenly over `[low, high)`. With other bounds than 0 and 1, rounding can give `high` itself."""
    return _uniform(low, high, size, dtype, device)


@sampler
def _uniform(
    stream: Stream, low: TensorLike, high: TensorLike, size: ShapeLike, dtype: Any, device: str | None
) -> Tensor:
    dtype, low, high = floating_dtype("uniform", dtype), first_parameter("uniform", low), as_operand(high)
    unit = stream.draw(result_shape("uniform", size, low, high), compute_dtype(dtype), result_device(device, low, high))
    if unit.dtype != dtype:  # Cut to the digits of half precision, because rounding could reach one.
        spacing = ops.finfo(dtype).eps / 2
        unit = ops.floor(unit / spacing) * spacing
    return (unit * (high - low) + low).astype(dtype)


def normal(
    loc: TensorLike = 0.0,
    scale: TensorLike = 1.0,
    size: ShapeLike = (),
    *,
    dtype: Any = float32,
    device: str | None = None,
) -> Tensor:
    """Floats from the normal distribution with the mean `loc` and the standard deviation `scale`."""
    return _normal(loc, scale, size, dtype, device)


@sampler
def _normal(
    stream: Stream, loc: TensorLike, scale: TensorLike, size: ShapeLike, dtype: Any, device: str | None
) -> Tensor:
    loc, scale = first_parameter("normal", loc), as_operand(scale)
    if isinstance(scale, int | float) and not scale >= 0:
        raise ValueError(f"normal needs a scale of at least zero, not {scale}.")
    dtype, shape = floating_dtype("normal", dtype), result_shape("normal", size, loc, scale)
    noise = _standard_normal(stream, shape, compute_dtype(dtype), result_device(device, loc, scale))
    return (noise * scale + loc).astype(dtype)


def _standard_normal(stream: Stream, shape: Shape, dtype: DType, device: str) -> Tensor:
    return BoxMuller()(stream.draw(shape, dtype, device), stream.draw(shape, dtype, device))


standard_normal = sampler(_standard_normal)


def exponential(
    scale: TensorLike = 1.0, size: ShapeLike = (), *, dtype: Any = float32, device: str | None = None
) -> Tensor:
    """Floats from the exponential distribution with the mean `scale`."""
    dtype, scale = floating_dtype("exponential", dtype), first_parameter("exponential", scale)
    require(scale >= 0, "exponential needs a scale of at least zero.")
    unit = draw(result_shape("exponential", size, scale), compute_dtype(dtype), result_device(device, scale))
    return (-ops.log1p(-unit) * scale).astype(dtype).copy()


def bernoulli(p: TensorLike = 0.5, size: ShapeLike = (), *, dtype: Any = bool, device: str | None = None) -> Tensor:
    """True with the probability `p`, and otherwise false."""
    return _bernoulli(p, size, dtype, device)


@sampler
def _bernoulli(stream: Stream, p: TensorLike, size: ShapeLike, dtype: Any, device: str | None) -> Tensor:
    p = first_parameter("bernoulli", p)
    if isinstance(p, int | float) and not 0 <= p <= 1:
        raise ValueError(f"bernoulli needs a probability between 0 and 1, not {p}.")
    heads: Tensor = stream.draw(result_shape("bernoulli", size, p), float32, result_device(device, p)) < p
    return heads.astype(dtype)


def integers(
    low: int, high: int | None = None, size: ShapeLike = (), *, dtype: Any = int64, device: str | None = None
) -> Tensor:
    """Integers from `low` up to but not including `high`. A single number is `high`, and `low` is then zero."""
    return _integers(low, high, size, dtype, device)


@sampler
def _integers(stream: Stream, low: int, high: int | None, size: ShapeLike, dtype: Any, device: str | None) -> Tensor:
    low, high = map(as_size, (0, low) if high is None else (low, high))
    if (dtype := as_dtype(dtype)) not in INTEGER:
        raise DTypeError(f"integers gives integers, not {dtype}.")
    lowest, highest = extremes(dtype)
    if not lowest <= low < high <= highest + 1:
        raise ValueError(f"integers needs low < high, both within the range of {dtype}, not {low} and {high}.")
    shape, span, device = as_shape(size), high - low, result_device(device)
    bits = stream.draw(shape, uint64, device)
    if span < 2**64:
        # The remainder favours small numbers by span / 2**64, so a large span takes a fraction of 128 bits instead.
        bits = bits % span if span <= 2**32 else _scaled(bits, stream.draw(shape, uint64, device), span)
    return (bits + (low if low >= 0 else low + 2**64)).astype(dtype)


def _scaled(upper: Tensor, lower: Tensor, span: int) -> Tensor:
    """`span` times the 128-bit fraction `0.upper lower`, rounded down."""
    middle = upper * span
    carry = middle + _high_product(lower, span) < middle
    return _high_product(upper, span) + carry  # type: ignore[no-any-return]


def _high_product(x: Tensor, factor: int) -> Tensor:
    """The upper 64 bits of a 128-bit product, from halves of 32."""
    mask = 2**32 - 1
    (x_high, x_low), (high, low) = (x >> 32, x & mask), divmod(factor, 2**32)
    first = x_high * low + (x_low * low >> 32)
    second = x_low * high + (first & mask)
    return x_high * high + (first >> 32) + (second >> 32)


def categorical(weights: TensorLike, size: ShapeLike = (), *, dtype: Any = int64) -> Tensor:
    """Positions along the last axis of `weights`, each as likely as its share of their sum.

    Each vector of weights gives `size` independent positions, so the result has the shape `[*others, *size]`.
    """
    weights, each = as_tensor(weights).detach(), as_shape(size)
    if not (weights.ndim and weights.shape[-1]):
        raise ShapeError(f"categorical of {weights.spec}: it needs a last axis with at least one weight.")
    *others, classes = weights.shape
    if (dtype := as_dtype(dtype)) in INTEGER and classes - 1 > extremes(dtype)[1]:
        raise DTypeError(f"categorical: {dtype} cannot number {classes} classes.")
    rows = weights.reshape(math.prod(others), classes)
    totals = rows.sum(1, dtype=float64)
    require(weights >= 0, "categorical needs weights of at least zero.")
    require((totals > 0) & (totals < math.inf), "categorical needs weights whose sum is positive and finite.")
    levels = draw((len(rows), math.prod(each)), float64, weights.device)
    return InverseCdf()(rows, levels).reshape([*others, *each]).astype(dtype).copy()


def permutation(x: int | TensorLike) -> Tensor:
    """The integers below `x` in random order, or if `x` is a tensor, its rows."""
    rows = as_tensor(x)
    count = len(rows) if rows.ndim else x if isinstance(x, int) and rows.dtype == int64 else operator.index(rows)
    order = ops.argsort(draw(as_shape(count), uint64, rows.device)).copy()
    return rows[order] if rows.ndim else order
