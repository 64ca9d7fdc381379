"""Functions that turn positions into other things, and place or count by them."""

import operator
from collections.abc import Sequence
from math import inf, prod
from typing import Any, NamedTuple

from corundum.ir.dtypes import float64, int64
from corundum.ir.errors import ShapeError
from corundum.ops.arguments import ShapeLike, TensorLike, as_indices, as_shape, as_tensor, promoted, require
from corundum.ops.creation import arange, zeros
from corundum.ops.searching import searchsorted, where
from corundum.primitives.shape.indexing import CheckIndices
from corundum.tensor import Tensor
from corundum.tensor.indexing import select
from corundum.tensor.replay.sites import replayed


@replayed
def one_hot(indices: TensorLike, /, num_classes: int, *, dtype: Any = int64) -> Tensor:
    """A new last axis with a one at each index, and zeros elsewhere. An index out of range gives zeros alone."""
    indices, (count,) = as_indices("one_hot", indices), as_shape(num_classes)
    hits: Tensor = indices.astype(int64)[..., None] == arange(count, device=indices.device)
    return hits.astype(dtype)


def add_at(x: TensorLike, index: Any, values: TensorLike, /) -> Tensor:
    """A copy of `x` with `values` added to `x[index]`. A position that the index names again is added to again."""
    x, values = promoted(x, values)
    return select(x, index).added(x, values)


def unravel_index(indices: TensorLike, /, shape: ShapeLike) -> tuple[Tensor, ...]:
    """Positions in a flattened tensor of this shape, as a tensor of positions for each axis."""
    lengths = as_shape(shape)
    flat = CheckIndices(prod(lengths))(as_indices("unravel_index", indices))
    return tuple(flat // prod(lengths[axis + 1 :]) % length for axis, length in enumerate(lengths))


def ravel_multi_index(multi_index: Sequence[TensorLike] | Tensor, /, shape: ShapeLike) -> Tensor:
    """The inverse of `unravel_index`."""
    lengths = as_shape(shape)
    if len(multi_index) != len(lengths):
        raise ShapeError(f"ravel_multi_index: the shape {lengths} does not take {len(multi_index)} indices.")
    flat: TensorLike = 0
    for indices, length in zip(multi_index, lengths, strict=True):
        flat = CheckIndices(length)(as_indices("ravel_multi_index", indices)) + flat * length
    return as_tensor(flat)


class Histogram(NamedTuple):
    counts: Tensor
    edges: Tensor


def histogram(x: TensorLike, /, bins: int | TensorLike = 10, range: tuple[float, float] | None = None) -> Histogram:
    """How many elements lie in each bin. A bin includes its lower edge, and the last one its upper edge too.

    `bins` is a vector of edges, or a count of equal bins over `range`, by default that of the elements.
    """
    x, edges = as_tensor(x).detach().flatten(), as_tensor(bins)
    if not edges.ndim:
        edges = x._like_floating(_even_edges(x, operator.index(bins), range))  # type: ignore[arg-type]
    elif edges.ndim > 1 or len(edges) < 2 or range is not None:
        raise ValueError(f"histogram takes a count of bins with any range, or two or more edges, not {edges.spec}.")
    else:
        edges = x._tensor(bins)
        require(edges[1:] >= edges[:-1], "histogram needs edges that do not decrease.")
    wide, bounds = x.astype(float64), edges.astype(float64)
    places = searchsorted(bounds, wide, side="right") - (wide == bounds[-1])
    counts = add_at(zeros(len(edges) + 1, dtype=int64, device=x.device), places, 1)
    return Histogram(counts[1:-1].copy(), edges)  # The outermost two count what lies beyond the edges.


def _even_edges(x: Tensor, count: int, bounds: tuple[float, float] | None) -> Tensor:
    if count < 1:
        raise ValueError(f"histogram needs at least one bin, not {count}.")
    if bounds is None and x.size:
        low, high = x.min().astype(float64), x.max().astype(float64)
        require(high - low < inf, "histogram needs a range, as not all elements are finite.")
    else:
        start, stop = bounds or (0, 1)
        if not -inf < start <= stop < inf:
            raise ValueError(f"histogram needs a finite range that does not decrease, not {bounds}.")
        low, high = x._constant(start, float64), x._constant(stop, float64)
    low, high = where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)
    steps = arange(count + 1, dtype=float64, device=x.device)
    return where(steps == count, high, steps * ((high - low) / count) + low)
