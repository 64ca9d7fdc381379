"""Reductions and products. `axis` is one axis or several, and by default all."""

from typing import Any

from corundum.ir.errors import ShapeError
from corundum.ops.arguments import TensorLike, as_tensor
from corundum.ops.creation import zeros
from corundum.ops.manipulation import concat
from corundum.primitives.operators import Axes, normalize_axis
from corundum.tensor import Tensor


def sum(x: TensorLike, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum. Bools and small integers are summed as 64-bit integers."""
    return as_tensor(x).sum(axis, dtype=dtype, keepdims=keepdims)


def prod(x: TensorLike, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return as_tensor(x).prod(axis, dtype=dtype, keepdims=keepdims)


def max(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(x).max(axis, keepdims=keepdims)


def min(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(x).min(axis, keepdims=keepdims)


def mean(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(x).mean(axis, keepdims=keepdims)


def var(x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The squared deviations, summed and divided by their count less `correction`."""
    return as_tensor(x).var(axis, correction=correction, keepdims=keepdims)


def std(x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    return as_tensor(x).std(axis, correction=correction, keepdims=keepdims)


def all(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(x).all(axis, keepdims=keepdims)


def any(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(x).any(axis, keepdims=keepdims)


def cumulative_sum(
    x: TensorLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along `axis`, which only a vector may leave out. `include_initial` puts a zero first."""
    x = as_tensor(x)
    if axis is None and x.ndim != 1:
        raise ShapeError(f"cumulative_sum of {x.spec}: name the axis to sum along.")
    axis = normalize_axis(axis or 0, x.ndim)
    sums = x.cumsum(axis, dtype=dtype)
    if not include_initial:
        return sums
    initial = zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), dtype=sums.dtype, device=x.device)
    return concat([initial, sums], axis=axis)


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 @ x2`. Stacks of matrices broadcast; a vector is a row on the left and a column on the right."""
    return as_tensor(x1) @ as_tensor(x2)
