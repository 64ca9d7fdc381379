"""Sorting, searching and counting."""

from math import prod

from corundum import ops
from corundum.aten.axes import axis_of, with_axis
from corundum.aten.indexing import gather
from corundum.aten.promotion import Operand, converted, promoted
from corundum.aten.reductions import picked
from corundum.aten.table import operator, refuse_if
from corundum.ir.dtypes import int32, int64
from corundum.ops.manipulation import along
from corundum.primitives.ordering import Ranking, SearchSorted, Sort, TopK
from corundum.tensor import Tensor
from corundum.tensor.quantiles import median_along, median_of_all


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


def _median_of_all(x: Tensor, skips_nans: bool) -> Tensor:
    refuse_if(not x.size, "the median of nothing")
    return median_of_all(x, skips_nans)


operator("median")(lambda self: _median_of_all(self, False))
operator("nanmedian")(lambda self: _median_of_all(self, True))
operator("median.dim")(lambda self, dim, keepdim=False: tuple(median_along(self, dim, keepdim)))
operator("nanmedian.dim")(lambda self, dim, keepdim=False: tuple(median_along(self, dim, keepdim, True)))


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
    length = max(int(self.max()) + 1 if self.size else 0, minlength)  # In PyTorch's models it follows the data.
    return self.bincount(weights, length)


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
    return self.quantile(q, dim, keepdim, interpolation=interpolation)
