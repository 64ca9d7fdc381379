"""Copies, and changes of dtype or device. No tensor can see a write to another, so a copy moves no memory."""

from typing import Any

from corundum.aten.creation import placement
from corundum.aten.promotion import converted
from corundum.aten.table import operator
from corundum.ir.dtypes import DType
from corundum.tensor import Tensor


@operator("clone contiguous _lazy_clone")
def clone(self: Tensor, *, memory_format: str | None = None) -> Tensor:
    return self


@operator("_to_copy")
def to_copy(self: Tensor, **options: Any) -> Tensor:
    dtype, device = placement(options, self.dtype, self.device)
    return converted(self, dtype) if device == self.device else converted(self, dtype)._on(device)


@operator("to.dtype_layout", aliases=True)
def to(self: Tensor, *, copy: bool = False, **options: Any) -> Tensor:
    out = to_copy(self, **options)
    return out._alias() if copy else out


@operator("to.dtype", aliases=True)
def to_dtype(
    self: Tensor, dtype: DType, non_blocking: bool = False, copy: bool = False, memory_format: str | None = None
) -> Tensor:
    return to(self, dtype=dtype, copy=copy)


@operator("to.device", aliases=True)
def to_device(
    self: Tensor,
    device: str,
    dtype: DType,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: str | None = None,
) -> Tensor:
    return to(self, dtype=dtype, device=device, copy=copy)


@operator("to.other type_as", aliases=True)
def to_other(
    self: Tensor, other: Tensor, non_blocking: bool = False, copy: bool = False, memory_format: str | None = None
) -> Tensor:
    return to(self, dtype=other.dtype, device=other.device, copy=copy)


@operator("copy")
def copy(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    return converted(src, self.dtype, self.device)._on(self.device)._broadcast(self.shape)
