"""Operators that give Python's numbers, and assertions."""

from collections.abc import Sequence
from typing import Any

from corundum.aten.table import operator
from corundum.ir.dtypes import DType, bool_, is_floating
from corundum.ops.arguments import require
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor

operator("sym_size.int size.int")(lambda self, dim: self.shape[normalize_axis(dim, self.ndim)])
operator("sym_numel numel")(lambda self: self.size)
operator("dim")(lambda self: self.ndim)
operator("is_floating_point")(lambda self: is_floating(self.dtype))
operator("is_same_size")(lambda self, other: self.shape == other.shape)
operator("_local_scalar_dense item")(lambda self: self.item())
operator("is_nonzero")(lambda self: bool(self.item()))
operator("equal")(lambda self, other: self.shape == other.shape and bool((self == other).all()))


@operator("_assert_async _assert_async.msg")
def assert_async(self: Tensor, assert_msg: str = "An assertion of the model failed.") -> None:
    require(self.astype(bool_), assert_msg)


@operator("_assert_scalar")
def assert_scalar(self: Any, assert_msg: str) -> None:
    require(bool(self), assert_msg)


@operator("_assert_tensor_metadata")
def assert_tensor_metadata(
    a: Tensor,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
    dtype: DType | None = None,
    **options: Any,
) -> None:
    """It records what PyTorch's tracer saw. The operators here take any dtype and device, so nothing depends on it."""


@operator("sym_constrain_range sym_constrain_range_for_size")
def constrain_range(size: int, *, min: int | None = None, max: int | None = None) -> None:
    """A hint for PyTorch's reasoning about sizes. A trace keeps guards of its own."""
