"""Operators that pick and place elements by index. Indices may be floats, whose fractions are dropped."""

from typing import Literal

from corundum import ops
from corundum.ir.dtypes import int64
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.operators.common import NumberName, as_positions, number_like
from corundum.mxnet.registry import operator
from corundum.primitives.operators import normalize_axis
from corundum.primitives.shape.indexing import Take
from corundum.tensor import Tensor


@operator("take", mixed_dtypes=True)
def take(a: Tensor, indices: Tensor, *, axis: int = 0, mode: Literal["clip", "raise", "wrap"] = "clip") -> Tensor:
    """The slices at `indices` along `axis`. By default indices are clipped to the axis, so -1 means 0."""
    return ops.take(a, as_positions(indices, a.shape[normalize_axis(axis, a.ndim)], mode), axis=axis)


@operator("Embedding", mixed_dtypes=True, shapes=lambda _, a: {"weight": (a.input_dim, a.output_dim)})
def embedding(
    data: Tensor,
    weight: Tensor,
    *,
    input_dim: int,
    output_dim: int,
    dtype: NumberName = "float32",
    sparse_grad: bool = False,
) -> Tensor:
    """The row of `weight` for each index in `data`, clipped to the table. The result has the dtype of `weight`."""
    require(weight.shape == (input_dim, output_dim), f"the weight must have the shape {input_dim, output_dim}.")
    return Take()(weight, as_positions(data, input_dim).flatten()).reshape(*data.shape, output_dim)


@operator("pick", aliases=("choose_element_0index",), mixed_dtypes=True)
def pick(
    data: Tensor,
    index: Tensor,
    *,
    axis: int | None = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Tensor:
    """From each line along `axis`, the element at that line's own index."""
    if axis is None:
        raise ValueError("it needs an axis.")
    axis = normalize_axis(axis, data.ndim)
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    kept = (*before, 1, *after)
    require(index.shape in (kept, before + after), f"the index must have the shape {before + after or kept}.")
    picked = ops.take_along_axis(data, as_positions(index, data.shape[axis], mode).reshape(kept), axis=axis)
    return picked if keepdims else picked.squeeze(axis)


@operator("batch_take", mixed_dtypes=True)
def batch_take(a: Tensor, indices: Tensor) -> Tensor:
    """`a[i, indices[i]]` for each row `i`."""
    return pick(a.reshape(-1, a.shape[-1]), indices.flatten()).reshape(indices.shape)


@operator("fill_element_0index", mixed_dtypes=True)
def fill_element_0index(lhs: Tensor, mhs: Tensor, rhs: Tensor) -> Tensor:
    """A copy of the matrix `lhs` with `mhs[i]` in column `rhs[i]` of each row `i`."""
    require(
        lhs.ndim == 2 and mhs.shape == rhs.shape == lhs.shape[:1], "it needs a matrix, and two numbers for each row."
    )
    chosen = ops.arange(lhs.shape[1], device=lhs.device) == rhs.astype(int64)[:, None]
    return ops.where(chosen, mhs.astype(lhs.dtype)[:, None], lhs)


def _coordinates(indices: Tensor, ndim: int) -> tuple[Tensor, ...]:
    require(len(indices) <= ndim, f"the indices' first axis lists {len(indices)} coordinates, for {ndim} axes.")
    return ops.unstack(indices.detach().astype(int64))


@operator("gather_nd", mixed_dtypes=True)
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    """`data[indices[0], indices[1], ...]`."""
    return data[_coordinates(indices, data.ndim)]


@operator("scatter_nd", mixed_dtypes=True)
def scatter_nd(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    """Zeros of the given shape, with `data` at `[indices[0], indices[1], ...]`."""
    coordinates = _coordinates(indices, len(shape))
    wanted = indices.shape[1:] + shape[len(indices) :]
    require(data.shape == (wanted or (1,)), f"these indices need data of the shape {wanted}.")
    result = ops.zeros(shape, dtype=data.dtype, device=data.device)
    result[coordinates] = data
    return result


@operator("one_hot")
def one_hot(
    indices: Tensor, *, depth: int, on_value: float = 1.0, off_value: float = 0.0, dtype: NumberName = "float32"
) -> Tensor:
    """A new last axis with `on_value` at each index and `off_value` elsewhere. An index out of range sets none."""
    on = ops.asarray(number_like(on_value, dtype), dtype=dtype, device=indices.device)
    return ops.where(ops.one_hot(indices.astype(int64), depth, dtype=bool), on, number_like(off_value, dtype))


@operator("ravel_multi_index", graph_name="_ravel_multi_index")
def ravel_multi_index(data: Tensor, *, shape: Shape | None = None) -> Tensor:
    """The row-major position in an array of the given shape, for each column of coordinates."""
    if not shape or len(shape) != len(data):
        raise ValueError(f"the shape {shape} must have an axis for each row of the input.")
    positions, *others = _coordinates(data, len(shape))
    for coordinate, length in zip(others, shape[1:], strict=True):
        positions = positions * length + coordinate
    return positions.astype(data.dtype)


@operator("unravel_index", graph_name="_unravel_index")
def unravel_index(data: Tensor, *, shape: Shape | None = None) -> Tensor:
    """The coordinates, along a new first axis, of row-major positions in a shape. Its first length may be -1."""
    if not shape:
        raise ValueError("it needs a shape.")
    positions, coordinates = data.astype(int64), list[Tensor]()
    for length in shape[::-1]:
        coordinates.append(positions if length == -1 else positions % length)
        positions = positions // length
    return ops.stack(coordinates[::-1]).astype(data.dtype)


@operator("_sparse_retain", mixed_dtypes=True)
def retain(data: Tensor, indices: Tensor) -> Tensor:
    """The rows at `indices`, and zeros in place of the others."""
    kept = ops.zeros(len(data), dtype=bool, device=data.device)
    kept[as_positions(indices, len(data), "raise")] = True
    return ops.where(kept.reshape(-1, *[1] * (data.ndim - 1)), data, 0)
