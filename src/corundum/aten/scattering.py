"""Copies of a tensor with some elements changed. Where an index names an element twice, the last write wins."""

from collections.abc import Sequence
from math import prod
from typing import Any

from corundum import ops
from corundum.aten.axes import axis_of, replaced, with_axis, with_trailing
from corundum.aten.creation import filled
from corundum.aten.indexing import numpy_index
from corundum.aten.manipulation import broadcast_tensors
from corundum.aten.promotion import Operand, converted, scaled
from corundum.aten.table import operator, refuse_if
from corundum.aten.views import slice_index, strided_positions
from corundum.ir.dtypes import Number, bool_, int64
from corundum.ir.spec import inverse_order
from corundum.ir.symbolic import maximum
from corundum.ops.arguments import require
from corundum.ops.manipulation import along
from corundum.primitives.operators import normalize_axis
from corundum.primitives.shape.indexing import Take
from corundum.tensor import Tensor
from corundum.tensor.indexing import select
from corundum.tensor.scattering import scattered


def written(x: Tensor, index: Any, values: Operand, *, add: bool = False) -> Tensor:
    """`x` after `x[index] = values`, or with `add` after adding them as often as an element is named."""
    selection, values = select(x, index), converted(values, x.dtype, x.device)._on(x.device)
    if add and x.dtype == bool_:
        return selection.added(x.astype(int64), values.astype(int64)).astype(bool_)
    return selection.added(x, values) if add else selection.written(x, values)


@operator("slice_scatter")
def slice_scatter(
    self: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return written(self, slice_index(self, dim, start, end, step), src)


@operator("select_scatter")
def select_scatter(self: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return written(self, along(normalize_axis(dim, self.ndim), index), src)


@operator("diagonal_scatter")
def diagonal_scatter(self: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices, steps = ops.moveaxis(self, (dim1, dim2), (-2, -1)), ops.arange(src.shape[-1], device=self.device)
    index = (..., steps + maximum(-offset, 0), steps + maximum(offset, 0))
    return ops.moveaxis(written(matrices, index, src), (-2, -1), (dim1, dim2))


@operator("as_strided_scatter")
def as_strided_scatter(
    self: Tensor,
    src: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
    *,
    self_stride: Sequence[int] | None = None,
    self_offset: int = 0,
) -> Tensor:
    order, positions = strided_positions(self, size, stride, storage_offset, self_stride, self_offset)
    dense = self.transpose(order)
    return written(dense.flatten(), positions, src).reshape(dense.shape).transpose(inverse_order(tuple(order)))


def _rows_for_mask(mask: Tensor, rows: Tensor) -> Tensor:
    """For each true element of `mask` the next of `rows`, and anything for the others. No shape depends on the mask."""
    flat = converted(mask, int64).flatten()
    if not rows.shape[0]:
        return filled(mask.shape + rows.shape[1:], 0, rows.dtype, rows.device)
    positions = (flat.cumsum(0) - 1).clip(0, rows.shape[0] - 1)
    return Take()(rows.reshape(rows.shape[0], prod(rows.shape[1:])), positions).reshape(mask.shape + rows.shape[1:])


@operator("masked_scatter")
def masked_scatter(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = broadcast_tensors([self, converted(mask, bool_)])
    require(mask.sum() <= source.size, "masked_scatter: the source has fewer elements than the mask selects.")
    return ops.where(mask, _rows_for_mask(mask, source.flatten()), x)


@operator("index_put _unsafe_index_put")
def index_put(self: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    index = numpy_index(indices)
    mask = index[0]
    if len(index) > 1 or not isinstance(mask, Tensor) or mask.dtype != bool_ or mask.shape != self.shape[: mask.ndim]:
        return written(self, index, values, add=accumulate)
    new, leading = converted(values, self.dtype), values.ndim - (self.ndim - mask.ndim)
    if leading > 0:
        count, row = prod(new.shape[:leading]), new.shape[leading:]
        if count != 1:
            require(mask.sum() == count, "index_put: the mask selects another number of rows than the values have.")
        new = new.reshape(row) if count == 1 else _rows_for_mask(mask, new.reshape(count, *row))
    if accumulate:
        new = self | new if self.dtype == bool_ else self + new
    return ops.where(with_trailing(mask, self.ndim), new, self)


def _written_along(x: Tensor, dim: int, index: Tensor, values: Operand, *, add: bool = False) -> Tensor:
    return written(with_axis(x), along(axis_of(x, dim), with_axis(index)), values, add=add).reshape(x.shape)


@operator("index_copy")
def index_copy(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _written_along(self, dim, index, source)


@operator("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return _written_along(self, dim, index, value)


@operator("index_add")
def index_add(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    return _written_along(self, dim, index, scaled(source, alpha), add=True)


@operator("put")
def put(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return written(self.flatten(), index.flatten(), source.flatten(), add=accumulate).reshape(self.shape)


def _scattered(
    x: Tensor, dim: int, index: Tensor, src: Operand, reduce: str | None = None, include_self: bool = True
) -> Tensor:
    rows = converted(src, x.dtype) if isinstance(src, Tensor) else filled(index.shape, src, x.dtype, x.device)
    return scattered(x, dim, index, rows, {"add": "sum", "multiply": "prod"}.get(reduce or "", reduce), include_self)


@operator("scatter.src scatter.reduce")
def scatter(self: Tensor, dim: int, index: Tensor, src: Tensor, *, reduce: str | None = None) -> Tensor:
    return _scattered(self, dim, index, src, reduce)


@operator("scatter.value scatter.value_reduce")
def scatter_value(self: Tensor, dim: int, index: Tensor, value: Number, *, reduce: str | None = None) -> Tensor:
    return _scattered(self, dim, index, value, reduce)


@operator("scatter_add")
def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scattered(self, dim, index, src, "sum")


@operator("scatter_reduce.two")
def scatter_reduce(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return _scattered(self, dim, index, src, reduce, include_self)


@operator("index_reduce")
def index_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    source = with_axis(source)
    spread = index.reshape(replaced((1,) * source.ndim, axis_of(self, dim), index.size))._broadcast(source.shape)
    return _scattered(self, dim, spread, source, reduce, include_self)


@operator("fill_diagonal_", aliases=True)
def fill_diagonal_(self: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    refuse_if(wrap, "a diagonal that wraps round")
    steps = ops.arange(min(self.shape), device=self.device)
    return self.copy_(written(self, (steps,) * self.ndim, fill_value))
