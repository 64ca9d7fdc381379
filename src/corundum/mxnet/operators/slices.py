"""Operators that cut arrays into parts, and that join them."""

from itertools import pairwise

from corundum import linalg, ops
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.registry import operator
from corundum.ops.manipulation import along
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor


@operator("slice", aliases=("crop",))
def slice_(
    data: Tensor, *, begin: tuple[int | None, ...], end: tuple[int | None, ...], step: tuple[int | None, ...] = ()
) -> Tensor:
    """`data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`."""
    require(len(begin) == len(end) and len(step) in (0, len(end)), "begin, end and step must be equally long.")
    require(0 not in step, "a step cannot be zero.")
    return data[tuple(map(slice, begin, end, step or (None,) * len(end)))]


@operator("slice_axis")
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    """The elements from `begin` up to but not including `end` along `axis`. Negative bounds count from its end."""
    axis = normalize_axis(axis, data.ndim)
    length = data.shape[axis]
    first, last = (length if bound is None else bound + length * (bound < 0) for bound in (begin, end))
    require(0 <= first < last <= length, f"{begin}:{end} is empty, or reaches beyond an axis of length {length}.")
    return data[along(axis, slice(first, last))]


@operator("slice_like", mixed_dtypes=True)
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Shape = ()) -> Tensor:
    """The start of `data`, as long as `shape_like` is along `axes`, by default along all."""
    require(axes or data.ndim == shape_like.ndim, "without axes, the inputs must have the same number of axes.")
    index = [slice(None)] * data.ndim
    for axis in (normalize_axis(axis, data.ndim) for axis in axes or range(data.ndim)):
        require(axis < shape_like.ndim, f"shape_like has no axis {axis}.")
        require(shape_like.shape[axis] <= data.shape[axis], f"shape_like is the longer along axis {axis}.")
        index[axis] = slice(shape_like.shape[axis])
    return data[tuple(index)]


def _parts(data: Tensor, axis: int, bounds: Shape, squeeze: bool) -> list[Tensor]:
    parts = [data[along(axis, slice(first, last))] for first, last in pairwise(bounds)]
    return [part.squeeze(axis) for part in parts] if squeeze else parts


@operator("SliceChannel", aliases=("split",), outputs=lambda a: a.num_outputs)
def split(data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> list[Tensor]:
    """Equal parts along `axis`. `squeeze_axis` drops that axis from parts in which it has length one."""
    axis = normalize_axis(axis, data.ndim)
    length = data.shape[axis]
    require(num_outputs > 0 and not length % num_outputs, f"{length} elements make no {num_outputs} equal parts.")
    return _parts(data, axis, tuple(part * length // num_outputs for part in range(num_outputs + 1)), squeeze_axis)


@operator("_split_v2", outputs=lambda a: a.sections or len(a.indices))
def split_at(
    data: Tensor, *, indices: Shape = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> list[Tensor]:
    """The parts that start at `indices` along `axis`, or else `sections` equal ones."""
    if sections:
        return split(data, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis)
    axis = normalize_axis(axis, data.ndim)
    return _parts(data, axis, (*indices, data.shape[axis]), squeeze_axis)


@operator("Concat", aliases=("concat",))
@operator("_rnn_param_concat")
def concat(*data: Tensor, num_args: int | None = None, dim: int = 1) -> Tensor:
    """The arrays joined along the axis `dim`."""
    return ops.concat(data, axis=dim)


@operator("stack")
def stack(*data: Tensor, axis: int = 0, num_args: int | None = None) -> Tensor:
    """Arrays of one shape, joined along a new axis."""
    return ops.stack(data, axis=axis)


@operator("diag")
def diag(data: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Diagonal `k` of the matrices in `axis1` and `axis2`, as the last axis. A vector gives the matrix that has it."""
    if data.ndim == 1:
        return linalg.diag_embed(data, offset=k)
    return linalg.diagonal(ops.moveaxis(data, (axis1, axis2), (-2, -1)), offset=k)
