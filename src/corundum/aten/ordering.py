"""Sorting, searching and counting."""

from math import inf, prod

from corundum import ops
from corundum.aten.arithmetic import lerp
from corundum.aten.axes import axes_of, axis_of, with_axis
from corundum.aten.indexing import gather
from corundum.aten.promotion import Operand, converted, promoted
from corundum.aten.reductions import picked
from corundum.aten.table import operator, refuse_if
from corundum.ir.dtypes import float32, float64, int32, int64
from corundum.ops.arguments import require
from corundum.ops.manipulation import along
from corundum.primitives.ordering import Ranking, SearchSorted, Sort, TopK
from corundum.tensor import Tensor


def _ranked(primitive: Ranking, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    values, positions = (out.swapaxes(dim, -1) for out in primitive.outputs(with_axis(x).swapaxes(dim, -1)))
    return (values, positions) if x.ndim else (values.reshape(()), positions.reshape(()))


@operator("sort sort.stable")
def sort(self: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    return _ranked(Sort(descending), self, dim)


@operator("argsort argsort.stable")
def argsort(self: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Tensor:
    return sort(self, dim, descending)[1]


@operator("topk")
def topk(self: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    return _ranked(TopK(largest, k), self, dim)


@operator("kthvalue")
def kthvalue(self: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    positions = argsort(self, dim)
    return picked(self, dim, keepdim, positions[along(axis_of(self, dim), slice(k - 1, k))] if self.ndim else positions)


def _median(x: Tensor, dim: int, keepdim: bool, skips_nans: bool) -> tuple[Tensor, Tensor]:
    """The lower of two in the middle. NaNs are sorted last."""
    lines, axis = with_axis(x), axis_of(x, dim)
    numbers = (lines == lines).sum(axis, keepdims=True)
    ranks = ops.maximum(numbers - 1, 0) // 2
    ranks = ranks if skips_nans else ops.where(numbers < lines.shape[axis], numbers, ranks)
    positions = gather(argsort(lines, axis), axis, ranks)
    return picked(x, dim, keepdim, positions if x.ndim else positions.reshape(()))


def _median_of_all(x: Tensor, skips_nans: bool) -> Tensor:
    refuse_if(not x.size, "the median of nothing")
    middle = _median(x.detach().flatten(), 0, False, skips_nans)[0]
    if not x.requires_grad:
        return middle
    # Equal elements share the gradient, as they do in a maximum.
    return ops.where((x == middle) | (ops.isnan(x) & ops.isnan(middle)), x, -inf).max()


operator("median")(lambda self: _median_of_all(self, False))
operator("nanmedian")(lambda self: _median_of_all(self, True))
operator("median.dim")(lambda self, dim, keepdim=False: _median(self, dim, keepdim, False))
operator("nanmedian.dim")(lambda self, dim, keepdim=False: _median(self, dim, keepdim, True))


@operator("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    sorted_sequence: Tensor,
    self: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    ordered, x = promoted(sorted_sequence if sorter is None else gather(sorted_sequence, -1, sorter), self)
    rows = prod(ordered.shape[:-1])
    lines = x.reshape(rows, x.size if ordered.ndim == 1 else x.shape[-1])
    found = SearchSorted(right or side == "right")(ordered.reshape(rows, ordered.shape[-1]), lines)
    return converted(found.reshape(x.shape), int32 if out_int32 else int64)


@operator("bucketize.Tensor bucketize.Scalar")
def bucketize(self: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, self, out_int32=out_int32, right=right)


@operator("isin.Tensor_Tensor")
def isin(elements: Tensor, test_elements: Tensor, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    return ops.isin(*promoted(elements, test_elements), invert=invert)


@operator("bincount")
def bincount(self: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require(self >= 0, "bincount counts integers that are not negative.")
    length = max(int(self.max()) + 1 if self.size else 0, minlength)
    dtype = int64 if weights is None or not self.size else float32 if weights.dtype == float32 else float64
    ground = ops.zeros(length, dtype=dtype, device=self.device)
    return ops.add_at(ground, converted(self, int64), converted(1 if weights is None else weights, dtype, self.device))


@operator("histc")
def histc(self: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x = self.detach().flatten()._floating()
    low, high = (
        (x.min(), x.max()) if min == max and x.size else (converted(each, x.dtype, x.device) for each in (min, max))
    )
    low, high = low - (low == high), high + (low == high)
    places = converted((x - low) * bins / (high - low), int64).clip(0, bins - 1)
    inside = converted((x >= low) & (x <= high), int64)
    return converted(ops.add_at(ops.zeros(bins, dtype=int64, device=x.device), places, inside), self.dtype)


@operator("_unique2")
def unique(
    self: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    found, nothing = ops.unique_all(self.detach()), ops.zeros(0, dtype=int64, device=self.device)
    inverse = found.inverse_indices if return_inverse else nothing
    return found.values, inverse, found.counts if return_counts else nothing


@operator("quantile quantile.scalar")
def quantile(
    self: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    shares = converted(q, self.dtype, self.device)
    lines = sort(self.flatten() if dim is None else ops.moveaxis(with_axis(self), dim, -1))[0]
    last = lines.shape[-1] - 1
    ranks = ops.where(ops.isnan(lines[..., last:]), last, shares.flatten() * last)  # A NaN is sorted last, and wins.
    if interpolation in ("lower", "higher", "nearest"):
        ranks = {"lower": ops.floor, "higher": ops.ceil}.get(interpolation, ops.round)(ranks)
    below, above = (gather(lines, -1, converted(rounded(ranks), int64)) for rounded in (ops.floor, ops.ceil))
    fraction = 0.5 if interpolation == "midpoint" else ranks - ops.floor(ranks)
    found = lerp(below, above, fraction) if interpolation in ("linear", "midpoint") else below
    axes = axes_of(self, dim)
    shape = [1 if axis in axes else n for axis, n in enumerate(self.shape) if keepdim or axis not in axes]
    return ops.moveaxis(found, -1, 0).reshape((*shares.shape, *shape))
