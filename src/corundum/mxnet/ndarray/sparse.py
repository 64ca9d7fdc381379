"""Sparse arrays. They have MXNet's interface and results, but are dense inside, so they save no memory or time.

`indices` lists what is not zero, and `lazy_update` skips the rows whose gradient is all zeros.
"""

from typing import Any

import numpy as np

from corundum import ops
from corundum.mxnet.base import require
from corundum.mxnet.context import Context
from corundum.mxnet.ndarray import creation
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.functions import function_of, functions
from corundum.mxnet.ndarray.storage_types import SPARSE_OPERATORS, present_rows
from corundum.mxnet.registry import find
from corundum.tensor import Tensor

__all__ = ["CSRNDArray", "RowSparseNDArray", "array", "csr_matrix", "empty", "row_sparse_array", "zeros"]


class CSRNDArray(NDArray):
    """A matrix seen as compressed rows. `data`, `indices` and `indptr` describe its elements other than zero."""

    __slots__ = ()
    stype = "csr"

    @property
    def data(self) -> NDArray:
        return NDArray(self.tensor[ops.nonzero(self.tensor)], self.context)

    @property
    def indices(self) -> NDArray:
        return NDArray(ops.nonzero(self.tensor)[1], self.context)

    @property
    def indptr(self) -> NDArray:
        counts = ops.count_nonzero(self.tensor, axis=1)
        return NDArray(ops.cumulative_sum(counts, include_initial=True), self.context)

    def __getitem__(self, index: Any) -> NDArray:
        """Rows, always as a matrix."""
        rows: NDArray = super().__getitem__(index).reshape(-1, self.shape[1]).tostype("csr")
        return rows


class RowSparseNDArray(NDArray):
    """An array that is seen as some of its rows. `data` and `indices` describe those that are not all zeros."""

    __slots__ = ()
    stype = "row_sparse"

    @property
    def _rows(self) -> Tensor:
        return ops.nonzero(present_rows(self.tensor))[0]

    @property
    def data(self) -> NDArray:
        return NDArray(self.tensor[self._rows], self.context)

    @property
    def indices(self) -> NDArray:
        return NDArray(self._rows, self.context)

    def retain(self, indices: NDArray) -> Any:
        """The rows at `indices`, and zeros in place of the others."""
        return self._operate("_sparse_retain", indices)


def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """An array of zeros with the storage type `stype`."""
    return creation.zeros(shape, ctx, dtype, stype)


empty = zeros
array = creation.array


def _converted(source: Any, stype: str, shape: Any, ctx: Context | None, dtype: Any) -> Any:
    """A sparse array from a dense or a sparse one, or zeros from a shape."""
    if isinstance(source, tuple):
        return zeros(stype, source, ctx, dtype)
    converted = array(source, ctx, dtype or getattr(source, "dtype", None))
    require(shape in (None, converted.shape), f"The source has the shape {converted.shape}, not {shape}.")
    return converted.tostype(stype)


def _scattered(data: Any, places: list[Any], shape: Any, ctx: Context | None, dtype: Any) -> NDArray:
    """A dense array with `data` at the places that index its first axes, and zeros elsewhere."""
    values = np.asarray(data, dtype or getattr(data, "dtype", np.float32))
    index = tuple(np.asarray(place).astype(np.int64) for place in places)
    require(all(place.shape == values.shape[:1] for place in index), "Each entry of data needs one index.")
    shape = shape or (*(int(place.max(initial=-1)) + 1 for place in index), *values.shape[1:])
    inside = all(((place >= 0) & (place < length)).all() for place, length in zip(index, shape, strict=False))
    require(inside and tuple(shape[len(index) :]) == values.shape[1:], f"The entries do not fit the shape {shape}.")
    dense = np.zeros(shape, values.dtype)
    np.add.at(dense, index, values)
    return array(dense, ctx, dense.dtype)


def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A `CSRNDArray` from a matrix, a shape, `(data, indices, indptr)` or `(data, (rows, columns))`."""
    if isinstance(arg1, tuple) and len(arg1) == 3:
        data, columns, starts = arg1
        counts: Any = np.diff(np.asarray(starts).astype(np.int64))
        shape = shape or (len(counts), int(np.asarray(columns).max(initial=-1)) + 1)
        arg1 = data, (np.repeat(np.arange(len(counts)), counts), columns)
    if isinstance(arg1, tuple) and isinstance(arg1[-1], tuple):
        return _scattered(arg1[0], list(arg1[1]), shape, ctx, dtype).tostype("csr")
    return _converted(arg1, "csr", shape, ctx, dtype)


def row_sparse_array(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A `RowSparseNDArray` from an array, a shape, or `(data, indices)`."""
    if isinstance(arg1, tuple) and not isinstance(arg1[0], int | np.integer):
        return _scattered(arg1[0], [arg1[1]], shape, ctx, dtype).tostype("row_sparse")
    return _converted(arg1, "row_sparse", shape, ctx, dtype)


_operators = {name: function_of(find(name), name) for name in SPARSE_OPERATORS} | functions("sparse")
globals().update(_operators)
__all__.extend(_operators)
