"""Reductions, running totals and differences. `axis` is one axis or several, and by default all."""

from typing import Any

from corundum.ir.dtypes import bool_, compute_dtype
from corundum.ir.errors import ShapeError
from corundum.ops.arguments import TensorLike, as_floating, as_tensor, promoted
from corundum.ops.elementwise import exp, isfinite, log
from corundum.ops.manipulation import along, broadcast_to, concat
from corundum.primitives.elementwise.arithmetic import Where
from corundum.primitives.operators import Axes, normalize_axis
from corundum.primitives.ordering import Cumulative, CumulativeProduct, CumulativeSum
from corundum.tensor import Tensor
from corundum.tensor.replay.sites import replayed


def sum(x: TensorLike, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum along `axis`, by default along all. Bools and small integers are summed as 64-bit integers."""
    return as_tensor(x).sum(axis, dtype=dtype, keepdims=keepdims)


def prod(x: TensorLike, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product along `axis`, by default along all."""
    return as_tensor(x).prod(axis, dtype=dtype, keepdims=keepdims)


@replayed
def max(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element along `axis`, by default along all. Any NaN gives NaN."""
    return as_tensor(x).max(axis, keepdims=keepdims)


@replayed
def min(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element along `axis`, by default along all. Any NaN gives NaN."""
    return as_tensor(x).min(axis, keepdims=keepdims)


def mean(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The average along `axis`, by default along all."""
    return as_tensor(x).mean(axis, keepdims=keepdims)


def var(x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The squared deviations, summed and divided by their count less `correction`."""
    return as_tensor(x).var(axis, correction=correction, keepdims=keepdims)


def std(x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    return as_tensor(x).std(axis, correction=correction, keepdims=keepdims)


def all(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element is true along `axis`, by default along all."""
    return as_tensor(x).all(axis, keepdims=keepdims)


def any(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element is true along `axis`, by default along all."""
    return as_tensor(x).any(axis, keepdims=keepdims)


@replayed
def logsumexp(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    x = as_floating(x)
    wide = x.astype(compute_dtype(x.dtype))
    largest = wide.detach().max(axis, keepdims=True) if x.size else wide.detach().sum(axis, keepdims=True)
    shift = Where()(isfinite(largest), largest, largest._constant(0, largest.dtype))
    total = (log(exp(wide - shift).sum(axis, keepdims=True)) + shift).astype(x.dtype)
    return total if keepdims else total.squeeze(axis)


def _without_nans(x: TensorLike, identity: int) -> Tensor:
    x = as_tensor(x)
    return Where()(x != x, x._constant(identity, x.dtype), x)  # type: ignore[no-any-return]


@replayed
def nansum(x: TensorLike, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum of the elements that are not NaN."""
    return _without_nans(x, 0).sum(axis, dtype=dtype, keepdims=keepdims)


def nanprod(x: TensorLike, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product of the elements that are not NaN."""
    return _without_nans(x, 1).prod(axis, dtype=dtype, keepdims=keepdims)


def _running(primitive: Cumulative, x: Tensor, axis: int | None, dtype: Any, include_initial: bool) -> Tensor:
    if axis is None and x.ndim != 1:
        raise ShapeError(f"{primitive.name} of {x.spec}: name the axis to run along.")
    axis, x = normalize_axis(axis or 0, x.ndim), x._widened() if dtype is None else x.astype(dtype)
    totals = primitive(x.swapaxes(axis, -1)).swapaxes(axis, -1)
    if not include_initial:
        return totals
    initial = x._constant(primitive.reduction.identity(x.dtype), x.dtype)
    return concat([broadcast_to(initial, (*x.shape[:axis], 1, *x.shape[axis + 1 :])), totals], axis=axis)


@replayed
def cumulative_sum(
    x: TensorLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along `axis`, which only a vector may leave out. `include_initial` puts a zero first."""
    return _running(CumulativeSum(), as_tensor(x), axis, dtype, include_initial)


def cumulative_prod(
    x: TensorLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product along `axis`, which only a vector may leave out. `include_initial` puts a one first."""
    return _running(CumulativeProduct(), as_tensor(x), axis, dtype, include_initial)


@replayed
def diff(
    x: TensorLike,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Each element less the one before it along `axis`, `n` times over. `prepend` and `append` join `x` first."""
    if n < 0:
        raise ValueError(f"diff needs an order of at least zero, not {n}.")
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim)
    parts = promoted(*(part for part in (prepend, x, append) if part is not None))
    if n and len(parts) > 1:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis=axis)
    for _ in range(n):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later != earlier if x.dtype == bool_ else later - earlier
    return +x
