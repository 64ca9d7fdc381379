"""Reductions and running totals."""

from collections.abc import Sequence
from typing import Any, cast

from corundum import linalg, ops
from corundum.aten.arithmetic import sub
from corundum.aten.axes import Dims, axes_of, axis_of, listed, with_axis
from corundum.aten.indexing import gather
from corundum.aten.promotion import converted
from corundum.aten.table import operator
from corundum.ir.dtypes import DType, bool_, float64, int64, is_floating, uint8
from corundum.nn.functional.image_indexing import counting
from corundum.ops.manipulation import along
from corundum.primitives.shape.views import shifted
from corundum.tensor import Tensor


def _total_type(x: Tensor, dtype: DType | None) -> DType:
    return dtype if dtype is not None else x.dtype if is_floating(x.dtype) else int64


@operator("sum sum.dim_IntList")
def total(self: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    x, axes = converted(self, _total_type(self, dtype)), axes_of(self, dim)
    if x.dtype == bool_:
        return x.any(axes, keepdims=keepdim)
    return x.sum(axes, dtype=None if is_floating(x.dtype) else x.dtype, keepdims=keepdim)


@operator("prod prod.dim_int")
def product(self: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    x, axes = converted(self, _total_type(self, dtype)), axes_of(self, dim)
    return x.all(axes, keepdims=keepdim) if x.dtype == bool_ else x.prod(axes, dtype=x.dtype, keepdims=keepdim)


@operator("mean mean.dim")
def mean(self: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return converted(self, dtype).mean(axes_of(self, dim), keepdims=keepdim)


@operator("nansum")
def nansum(self: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return total(ops.where(self == self, self, False), dim, keepdim, dtype=dtype)


@operator("nanmean")
def nanmean(self: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return nansum(self, dim, keepdim, dtype=dtype) / total(self == self, dim, keepdim)


@operator("count_nonzero count_nonzero.dim_IntList")
def count_nonzero(self: Tensor, dim: Dims = None) -> Tensor:
    return total(converted(self, bool_), dim)


@operator("sum_to_size", aliases=True)
def sum_to_size(self: Tensor, size: Sequence[int]) -> Tensor:
    padded = (1,) * (self.ndim - len(size)) + tuple(size)
    axes = [axis for axis, length in enumerate(padded) if axis < self.ndim - len(size) or length != self.shape[axis]]
    return total(self, axes).reshape(size) if axes else self


def _truth_axes(x: Tensor, dim: Dims) -> tuple[int, ...]:
    """Only here does an empty list mean no axes."""
    return axes_of(x, dim) if dim is None or listed(dim) else ()


@operator("any any.dim any.dims _is_any_true")
def any_true(self: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return converted(self.any(_truth_axes(self, dim), keepdims=keepdim), uint8 if self.dtype == uint8 else None)


@operator("all all.dim all.dims _is_all_true")
def all_true(self: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return converted(self.all(_truth_axes(self, dim), keepdims=keepdim), uint8 if self.dtype == uint8 else None)


@operator("amax max")
def amax(self: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    return self.max(axes_of(self, dim), keepdims=keepdim)


@operator("amin min")
def amin(self: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    return self.min(axes_of(self, dim), keepdims=keepdim)


@operator("aminmax")
def aminmax(self: Tensor, *, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return amin(self, dim, keepdim), amax(self, dim, keepdim)


@operator("argmax")
def argmax(self: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return self.argmax(dim if self.ndim else None, keepdims=keepdim)


@operator("argmin")
def argmin(self: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return self.argmin(dim if self.ndim else None, keepdims=keepdim)


def picked(x: Tensor, dim: int, keepdim: bool, positions: Tensor) -> tuple[Tensor, Tensor]:
    """One element of each line, which gets all of the gradient, and its position. `positions` has the axis still."""
    values = gather(x, dim, positions)
    return (values, positions) if keepdim or not x.ndim else (values.squeeze(dim), positions.squeeze(dim))


@operator("max.dim")
def max_along(self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    if self.requires_grad:
        return picked(self, dim, keepdim, argmax(self, dim, True))
    return amax(self, dim, keepdim), argmax(self, dim, keepdim)  # Mostly only one of the two is used.


@operator("min.dim")
def min_along(self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    if self.requires_grad:
        return picked(self, dim, keepdim, argmin(self, dim, True))
    return amin(self, dim, keepdim), argmin(self, dim, keepdim)


def _spread(name: str) -> None:
    """Enter the overloads of "var" or "std"."""

    def corrected(self: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Any:
        return getattr(self, name)(
            axes_of(self, dim), correction=1 if correction is None else correction, keepdims=keepdim
        )

    def with_mean(self: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Any:
        return corrected(self, dim, correction=correction, keepdim=keepdim), mean(self, dim, keepdim)

    def enter(prefix: str, function: Any) -> None:
        operator(f"{prefix}.correction")(function)
        operator(prefix)(lambda self, unbiased=True: function(self, correction=int(unbiased)))
        operator(f"{prefix}.dim")(
            lambda self, dim, unbiased=True, keepdim=False: function(
                self, dim, correction=int(unbiased), keepdim=keepdim
            )
        )

    enter(name, corrected)
    enter(f"{name}_mean", with_mean)


_spread("var")
_spread("std")


@operator("logsumexp special_logsumexp")
def logsumexp(self: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return ops.logsumexp(self, axis=axes_of(self, dim), keepdims=keepdim)


@operator("linalg_vector_norm")
def vector_norm(
    self: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return linalg.vector_norm(converted(self, dtype), axis=axes_of(self, dim), keepdims=keepdim, ord=ord)


@operator("norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dtype norm.ScalarOpt_dim_dtype")
def norm(
    self: Tensor, p: float | None = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    return vector_norm(self, 2 if p is None else p, dim, keepdim, dtype=dtype)


operator("frobenius_norm.dim")(lambda self, dim, keepdim=False: norm(self, 2, dim, keepdim))
operator("dist")(lambda self, other, p=2: norm(sub(self, other), p))


@operator("cumsum")
def cumsum(self: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    return with_axis(self).cumsum(dim, dtype=_total_type(self, dtype)).reshape(self.shape)


@operator("cumprod")
def cumprod(self: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    return ops.cumulative_prod(with_axis(self), axis=dim, dtype=_total_type(self, dtype)).reshape(self.shape)


def _reaches(x: Tensor, axis: int) -> list[int]:
    """Of the passes of a scan by doubling."""
    return [1 << level for level in range(max(x.shape[axis] - 1, 0).bit_length())]


def _running_extreme(x: Tensor, dim: int, beats: Any) -> tuple[Tensor, Tensor]:
    """The latest of equal elements wins, and NaN beats all numbers."""
    lines, axis = with_axis(x).detach(), axis_of(x, dim)
    own = counting(lines, axis)
    positions = own._broadcast(lines.shape)
    for reach in _reaches(lines, axis):
        rivals, places = (cast(Tensor, shifted(each, axis, reach, 0)) for each in (lines, positions))
        wins = (own >= reach) & (lines == lines) & (beats(rivals, lines) | (rivals != rivals))
        lines, positions = ops.where(wins, rivals, lines), ops.where(wins, places, positions)
    return gather(x, dim, positions.reshape(x.shape)), positions.reshape(x.shape)


operator("cummax")(lambda self, dim: _running_extreme(self, dim, ops.greater))
operator("cummin")(lambda self, dim: _running_extreme(self, dim, ops.less))


@operator("logcumsumexp")
def logcumsumexp(self: Tensor, dim: int) -> Tensor:
    totals, axis = converted(with_axis(self), float64), axis_of(self, dim)  # Each pass rounds.
    for reach in _reaches(totals, axis):
        early, late, before = (totals[along(axis, part)] for part in (slice(reach), slice(reach, None), slice(-reach)))
        totals = ops.concat([early, ops.logaddexp(late, before)], axis=axis)
    return converted(totals, self.dtype).reshape(self.shape)


@operator("diff")
def diff(
    self: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    return ops.diff(self, axis=dim, n=n, prepend=prepend, append=append)
