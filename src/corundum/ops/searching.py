"""Functions that choose, find and order elements."""

from typing import NamedTuple

import numpy as np

from corundum.checks import require_choice
from corundum.ir.dtypes import bool_, compute_dtype, int64
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import as_size
from corundum.ops.arguments import TensorLike, as_indices, as_tensor, promoted
from corundum.ops.creation import arange, full_like
from corundum.ops.manipulation import along
from corundum.primitives.elementwise.arithmetic import Where
from corundum.primitives.operators import Axes, normalize_axis
from corundum.primitives.ordering import SearchSorted, Sort, TopK
from corundum.tensor import Tensor
from corundum.tensor.quantiles import Ranked
from corundum.tensor.replay.sites import replayed
from corundum.tensor.torch_hints import NoPair, called_by_user


@replayed
def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1` where the bool `condition` holds, and `x2` elsewhere."""
    return Where()(as_tensor(condition), *promoted(x1, x2))


def argmax(x: TensorLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the largest element along `axis`, by default in the flattened tensor."""
    return as_tensor(x).argmax(axis, keepdims=keepdims)


def argmin(x: TensorLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the smallest element along `axis`, by default in the flattened tensor."""
    return as_tensor(x).argmin(axis, keepdims=keepdims)


@replayed
def count_nonzero(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero along `axis`, by default along all."""
    return as_tensor(x).astype(bool_).sum(axis, keepdims=keepdims)


def _sorted(x: TensorLike, axis: int, descending: bool, output: int) -> Tensor:
    return Sort(descending).outputs(as_tensor(x).swapaxes(axis, -1))[output].swapaxes(axis, -1)


class _Default(int):
    """Tells an argument that was left out from the same number given by name, which PyTorch's users do not do."""


_LAST = _Default(-1)


def sort(x: TensorLike, /, *, axis: int = _LAST, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in order along `axis`. NaN counts as the largest. The sort is always stable."""
    values = _sorted(x, int(axis) if axis is _LAST else axis, descending, 0)
    if axis is _LAST and called_by_user():
        values._origin = NoPair.SORTED
    return values


def argsort(x: TensorLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that `sort` takes its elements from."""
    return _sorted(x, axis, descending, 1)


def top_k(x: TensorLike, k: int, /, *, axis: int = -1, largest: bool = True) -> Ranked:
    """The `k` largest or smallest elements along `axis`, in the order that `sort` gives them, and their positions."""
    outputs = TopK(largest, as_size(k)).outputs(as_tensor(x).swapaxes(axis, -1))
    return Ranked(*(output.swapaxes(axis, -1) for output in outputs))


def searchsorted(x1: TensorLike, x2: TensorLike, /, *, side: str = "left", sorter: TensorLike | None = None) -> Tensor:
    """Where each element of `x2` would go in the sorted vector `x1`: to the "left" or the "right" of its equals.

    With `sorter`, the sorted vector is `x1[sorter]`.
    """
    require_choice("searchsorted", "side", side, ("left", "right"))
    x1, x2 = promoted(x1, x2)
    if x1.ndim != 1:
        raise ShapeError(f"searchsorted of {x1.spec}: it searches a vector.")
    ordered = x1 if sorter is None else take(x1, sorter)
    return SearchSorted(side == "right")(ordered[None], x2.reshape(1, x2.size)).reshape(x2.shape)


def isin(x1: TensorLike, x2: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`, or with `invert`, none."""
    x1, x2 = promoted(x1, x2)
    if not x2.size:
        return full_like(x1, invert, dtype=bool_)
    members = sort(x2.flatten())
    nearest = members[searchsorted(members[:-1], x1)]
    return nearest != x1 if invert else nearest == x1  # type: ignore[no-any-return]


@replayed
def take(x: TensorLike, indices: TensorLike, /, *, axis: int | None = None) -> Tensor:
    """The slices at `indices` along `axis`, which only a vector may leave out."""
    x = as_tensor(x)
    if axis is None and x.ndim != 1:
        raise ShapeError(f"take of {x.spec}: name the axis to take along.")
    return x[along(normalize_axis(axis or 0, x.ndim), as_indices("take", indices))]


@replayed
def take_along_axis(x: TensorLike, indices: TensorLike, /, *, axis: int = -1) -> Tensor:
    """For each line along `axis`, the elements at that line's own `indices`, such as `argsort` gives."""
    x, indices = as_tensor(x), as_indices("take_along_axis", indices)
    if x.ndim != indices.ndim:
        raise ShapeError(f"take_along_axis of {x.spec} and {indices.spec}: the numbers of axes must be the same.")
    index = [arange(n, device=x.device).reshape(n, *[1] * (x.ndim - 1 - i)) for i, n in enumerate(x.shape)]
    index[normalize_axis(axis, x.ndim)] = indices
    return x[tuple(index)]


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """The positions of the elements that are not zero, as one vector per axis. It cannot be traced."""
    x = as_tensor(x)
    if not x.ndim:
        raise ShapeError(f"nonzero of {x.spec}: it needs at least one axis.")
    return tuple(map(x._tensor, np.nonzero(x._values("nonzero, whose result's shape depends on it,"))))


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: TensorLike, /) -> UniqueAll:
    """The distinct elements in order, where each first is, which each element is, and how often each occurs.

    Like the other `unique` functions, it cannot be traced.
    """
    x = as_tensor(x)
    values = x._values("unique, whose result's shape depends on it,").astype(compute_dtype(x.dtype))
    first, inverse, counts = (x._tensor(found, int64) for found in np.unique_all(values)[1:])
    return UniqueAll(x.flatten()[first], first, inverse, counts)


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct elements, in order. It cannot be traced."""
    return unique_all(x).values


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The `values` and `counts` of `unique_all`."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)
