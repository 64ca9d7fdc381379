"""Tensors made from a shape and a rule."""

import operator
from math import ceil
from typing import Any

import numpy as np

from corundum.checks import require_choice
from corundum.ir.dtypes import Number, as_dtype, float32, float64, int64
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Order, Shape, row_major
from corundum.ir.symbolic import as_size, length_of, maximum, span
from corundum.ops.arguments import ShapeLike, TensorLike, as_shape, as_tensor, default_dtype, result_type
from corundum.ops.manipulation import broadcast_to
from corundum.primitives.elementwise.arithmetic import Copy, Iota, Where
from corundum.tensor import Tensor, asarray
from corundum.tensor.replay.sites import replayed


@replayed
def _filled(shape: Shape, order: Order, value: Any, dtype: Any, device: str | None, requires_grad: bool) -> Tensor:
    filled = Copy(order)(broadcast_to(asarray(value, dtype=dtype, device=device), shape))
    return Tensor(filled, requires_grad=True) if requires_grad else filled


def full(
    shape: ShapeLike, fill_value: Number, *, dtype: Any = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """`fill_value` everywhere. By default a Python float gives float32, and an int gives int64."""
    lengths = as_shape(shape)
    dtype = result_type(fill_value) if dtype is None else dtype
    return _filled(lengths, row_major(len(lengths)), fill_value, dtype, device, requires_grad)


@replayed
def zeros(shape: ShapeLike, *, dtype: Any = None, device: str | None = None, requires_grad: bool = False) -> Tensor:
    """Zeros, by default in float32."""
    return full(shape, 0.0, dtype=dtype, device=device, requires_grad=requires_grad)


@replayed
def ones(shape: ShapeLike, *, dtype: Any = None, device: str | None = None, requires_grad: bool = False) -> Tensor:
    """Ones, by default in float32."""
    return full(shape, 1.0, dtype=dtype, device=device, requires_grad=requires_grad)


def empty(shape: ShapeLike, *, dtype: Any = None, device: str | None = None, requires_grad: bool = False) -> Tensor:
    """Zeros, so that no result can depend on what memory held before."""
    return zeros(shape, dtype=dtype, device=device, requires_grad=requires_grad)


def full_like(
    x: TensorLike, /, fill_value: Number, *, dtype: Any = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """`fill_value` in the shape and the memory layout of `x`, and by default in its dtype and on its device."""
    x = as_tensor(x)
    order, dtype = x._order() or row_major(x.ndim), x.dtype if dtype is None else dtype
    return _filled(x.shape, order, fill_value, dtype, device or x.device, requires_grad)


def zeros_like(
    x: TensorLike, /, *, dtype: Any = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """`full_like(x, 0)`."""
    return full_like(x, 0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones_like(x: TensorLike, /, *, dtype: Any = None, device: str | None = None, requires_grad: bool = False) -> Tensor:
    """`full_like(x, 1)`."""
    return full_like(x, 1, dtype=dtype, device=device, requires_grad=requires_grad)


def empty_like(
    x: TensorLike, /, *, dtype: Any = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Zeros, as `empty` gives."""
    return zeros_like(x, dtype=dtype, device=device, requires_grad=requires_grad)


def _positions(shape: Shape, device: str | None) -> Tensor:
    return Iota(shape).like(asarray(0, dtype=int64, device=device))


@replayed
def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """From `start` up to but not including `stop`. A single number is the `stop`, and the start is then zero."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (x.item() if isinstance(x, Tensor | np.ndarray) else x for x in bounds)
    if step == 0:
        raise ValueError("arange needs a step that is not zero.")
    natural = default_dtype(start, stop, step)
    count = (
        length_of(span(as_size(start), as_size(stop), int(step)))
        if natural == int64
        else max(ceil((stop - start) / step), 0)
    )
    values = _positions((count,), device).astype(int64 if natural == int64 else float64) * step + start
    return values.astype(natural if dtype is None else dtype)


@replayed
def linspace(
    start: float, stop: float, /, num: int, *, dtype: Any = None, device: str | None = None, endpoint: bool = True
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, or without `endpoint` to one step short of it."""
    positions, steps = _positions(as_shape(num), device), maximum(num - endpoint, 1)
    values = positions.astype(float64) * ((stop - start) / steps) + start
    exact: Tensor = Where()(positions == steps, values._constant(stop, float64), values)
    return exact.astype(float32 if dtype is None else dtype)


def _diagonals(rows: int, columns: int, device: str | None) -> Tensor:
    """The number of each element's diagonal: zero on the main one, and positive above it."""
    return _positions(as_shape((1, columns)), device) - _positions(as_shape((rows, 1)), device)


@replayed
def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Ones on diagonal `k`, and zeros elsewhere."""
    on_diagonal: Tensor = _diagonals(n_rows, n_rows if n_cols is None else n_cols, device) == as_size(k)
    return on_diagonal.astype(float32 if dtype is None else as_dtype(dtype))


def _triangle(name: str, x: Tensor, keeps: Any, k: int) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"{name} of {x.spec}: it needs at least two axes.")
    kept = keeps(_diagonals(x.shape[-2], x.shape[-1], x.device), as_size(k))
    return Where()(kept, x, x._constant(0, x.dtype))  # type: ignore[no-any-return]


@replayed
def tril(x: TensorLike, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`."""
    return _triangle("tril", as_tensor(x), operator.le, k)


@replayed
def triu(x: TensorLike, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    return _triangle("triu", as_tensor(x), operator.ge, k)


def meshgrid(*arrays: TensorLike, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Each vector spread over the grid that all span. With "xy" the first two axes are exchanged, with "ij" not."""
    require_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    vectors = [as_tensor(array).flatten() for array in arrays]
    shape = tuple(x.size for x in vectors)
    grids = [broadcast_to(x.reshape(x.size, *[1] * (len(shape) - 1 - i)), shape) for i, x in enumerate(vectors)]
    return tuple(grid.swapaxes(0, 1) if indexing == "xy" and len(grids) > 1 else grid for grid in grids)
