"""Distributions, with the names and arguments of NumPy's `Generator`. Parameters may be tensors, which broadcast."""

import math
import operator
from typing import Any

from corundum import ops
from corundum.ir.dtypes import INTEGER, DType, as_dtype, extremes, float32, int64, is_floating, uint64, working
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.ops.arguments import ShapeLike, TensorLike, as_operand, as_shape, as_tensor
from corundum.random.generator import draw
from corundum.tensor import Tensor


def _floating(name: str, dtype: Any) -> DType:
    if not is_floating(found := as_dtype(dtype)):
        raise DTypeError(f"{name} gives floats, not {found}.")
    return found


def _parameter(name: str, value: TensorLike) -> TensorLike:
    if isinstance(value, tuple):  # Far more likely a shape than a parameter for each element.
        raise TypeError(f"{name} takes the shape as a later argument. Write {name}(size={value}).")
    return as_operand(value)


def _shape(name: str, size: ShapeLike, *parameters: TensorLike) -> Shape:
    """`size`, or if that has no axes, the shape that the parameters broadcast to."""
    shape = as_shape(size)
    tensors = [parameter for parameter in parameters if not isinstance(parameter, int | float)]
    if not tensors:
        return shape
    together = ops.broadcast_arrays(ops.broadcast_to(False, shape), *tensors)[0].shape
    if shape and together != shape:
        raise ShapeError(f"{name}: the parameters broadcast to {together}, which does not fit the size {shape}.")
    return together


def uniform(low: TensorLike = 0.0, high: TensorLike = 1.0, size: ShapeLike = (), *, dtype: Any = float32) -> Tensor:
    """Floats spread evenly over `[low, high)`. With other bounds than 0 and 1, rounding can give `high` itself."""
    dtype, low, high = _floating("uniform", dtype), _parameter("uniform", low), as_operand(high)
    unit = draw(_shape("uniform", size, low, high), working(dtype))
    if unit.dtype != dtype:  # Cut to the digits that the narrow float has, because rounding could reach one.
        spacing = ops.finfo(dtype).eps / 2
        unit = ops.floor(unit / spacing) * spacing
    return (unit * (high - low) + low).astype(dtype).copy()


def normal(loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: ShapeLike = (), *, dtype: Any = float32) -> Tensor:
    """Floats from the normal distribution with the mean `loc` and the standard deviation `scale`."""
    loc, scale = _parameter("normal", loc), as_operand(scale)
    if isinstance(scale, int | float) and not scale >= 0:
        raise ValueError(f"normal needs a scale of at least zero, not {scale}.")
    dtype, shape = _floating("normal", dtype), _shape("normal", size, loc, scale)
    # Box and Muller's transform. One less a uniform number is never zero.
    radius = ops.sqrt(-2 * ops.log(1 - draw(shape, working(dtype))))
    return (radius * ops.cos(math.tau * draw(shape, working(dtype))) * scale + loc).astype(dtype).copy()


def bernoulli(p: TensorLike = 0.5, size: ShapeLike = (), *, dtype: Any = bool) -> Tensor:
    """True with the probability `p`, and otherwise false."""
    p = _parameter("bernoulli", p)
    if isinstance(p, int | float) and not 0 <= p <= 1:
        raise ValueError(f"bernoulli needs a probability between 0 and 1, not {p}.")
    heads: Tensor = draw(_shape("bernoulli", size, p), float32) < p
    return heads.astype(dtype).copy()


def integers(low: int, high: int | None = None, size: ShapeLike = (), *, dtype: Any = int64) -> Tensor:
    """Integers from `low` up to but not including `high`. A single number is `high`, and `low` is then zero."""
    low, high = map(operator.index, (0, low) if high is None else (low, high))
    if (dtype := as_dtype(dtype)) not in INTEGER:
        raise DTypeError(f"integers gives integers, not {dtype}.")
    lowest, highest = extremes(dtype)
    if not lowest <= low < high <= highest + 1:
        raise ValueError(f"integers needs low < high, both within the range of {dtype}, not {low} and {high}.")
    shape, span = as_shape(size), high - low
    bits = draw(shape, uint64)
    if span < 2**64:
        # The remainder favours small numbers by span / 2**64, so a large span takes a fraction of 128 bits instead.
        bits = bits % span if span <= 2**32 else _scaled(bits, draw(shape, uint64), span)
    return (bits + low % 2**64).astype(dtype).copy()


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


def permutation(x: int | TensorLike) -> Tensor:
    """The integers below `x` in random order, or if `x` is a tensor, its rows."""
    rows = as_tensor(x)
    order = ops.argsort(draw(as_shape(len(rows) if rows.ndim else operator.index(rows)), uint64)).copy()
    return rows[order] if rows.ndim else order
