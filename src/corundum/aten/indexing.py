"""Reading elements by their positions, or by a mask."""

from collections.abc import Sequence
from math import prod
from typing import Any

from corundum import ops
from corundum.aten.axes import axis_of, with_axis
from corundum.aten.manipulation import broadcast_tensors
from corundum.aten.promotion import converted
from corundum.aten.table import operator
from corundum.ir.dtypes import bool_, int64, uint8
from corundum.ops.manipulation import along
from corundum.primitives.shape.indexing import CheckIndices
from corundum.tensor import Tensor
from corundum.tensor.scattering import gathered


def numpy_index(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if x is None else x.astype(bool_) if x.dtype == uint8 else x for x in indices)


@operator("index.Tensor _unsafe_index.Tensor")
def index(self: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return self[numpy_index(indices)]


@operator("index_select")
def index_select(self: Tensor, dim: int, index: Tensor) -> Tensor:
    x, axis = with_axis(self), axis_of(self, dim)
    picked = x[along(axis, CheckIndices(x.shape[axis], signed=False)(with_axis(index)))]
    return picked if self.ndim else picked.reshape(())


@operator("gather")
def gather(self: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    return gathered(self, dim, index)


@operator("take")
def take(self: Tensor, index: Tensor) -> Tensor:
    return self.flatten()[index]


@operator("take_along_dim")
def take_along_dim(self: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    return take(self, indices.flatten()) if dim is None else ops.take_along_axis(self, indices, axis=dim)


@operator("masked_select")
def masked_select(self: Tensor, mask: Tensor) -> Tensor:
    x, mask = broadcast_tensors([self, mask])
    return x.flatten()[converted(mask, bool_).flatten()]


@operator("nonzero argwhere")
def nonzero(self: Tensor) -> Tensor:
    return ops.stack(ops.nonzero(with_axis(self)), axis=1)[:, : self.ndim]


@operator("nonzero_numpy")
def nonzero_by_axis(self: Tensor) -> list[Tensor]:
    return list(ops.nonzero(with_axis(self)))


operator("where")(lambda condition: nonzero_by_axis(condition))


@operator("nonzero_static")
def nonzero_static(self: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    counts = converted(self != 0, int64).cumsum()
    found = ops.searchsorted(counts, ops.arange(size, device=self.device), side="right")[:, None]
    strides = ops.asarray([prod(self.shape[axis + 1 :]) for axis in range(self.ndim)], dtype=int64, device=self.device)
    positions = found // strides % ops.asarray(self.shape, dtype=int64, device=self.device)
    return ops.where(found < self.size, positions, fill_value)
