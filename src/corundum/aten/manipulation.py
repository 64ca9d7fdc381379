"""Joining, repeating, padding and rearranging."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

from corundum import linalg, ops
from corundum.aten.axes import Dims, axis_of, listed, replaced, with_axis
from corundum.aten.promotion import converted, together
from corundum.aten.table import operator
from corundum.aten.views import expand, read_only
from corundum.ir.dtypes import int64, promote
from corundum.ir.errors import ShapeError
from corundum.ir.spec import broadcast
from corundum.nn import functional as F
from corundum.ops.manipulation import along
from corundum.tensor import Tensor


def _in_one_dtype(tensors: Sequence[Tensor]) -> list[Tensor]:
    return together(reduce(promote, (x.dtype for x in tensors)), *tensors)


@operator("cat concat concatenate")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    tensors = _in_one_dtype(tensors)
    parts = [x for x in tensors if x.ndim != 1 or x.size] or tensors[:1]  # An empty vector goes with any shape.
    parts = [x for x in parts if x.ndim == 1 or x.shape[axis_of(x, dim)]] or parts[:1]
    return ops.concat(parts, axis=dim) if len(parts) > 1 else parts[0]


@operator("stack")
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ops.stack(tensors, axis=dim)


def _at_least(x: Tensor, ndim: int) -> Tensor:
    if x.ndim >= ndim:
        return x
    shape = (1,) * (min(ndim, 2) - x.ndim) + x.shape
    return x.reshape(shape + (1,) * (ndim - len(shape)))


operator("atleast_1d", aliases=True)(lambda self: _at_least(self, 1))
operator("atleast_2d", aliases=True)(lambda self: _at_least(self, 2))
operator("atleast_3d", aliases=True)(lambda self: _at_least(self, 3))
operator("hstack")(lambda tensors: cat([_at_least(x, 1) for x in tensors], int(tensors[0].ndim > 1)))
operator("vstack row_stack")(lambda tensors: cat([_at_least(x, 2) for x in tensors]))
operator("dstack")(lambda tensors: cat([_at_least(x, 3) for x in tensors], 2))
operator("column_stack")(lambda tensors: cat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in tensors], 1))


@operator("broadcast_tensors", aliases=True)
def broadcast_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    if (shape := broadcast(*(x.shape for x in tensors))) is None:
        raise ShapeError(f"{' and '.join(str(x.spec) for x in tensors)} do not broadcast.")
    return [expand(x, shape) for x in tensors]


@operator("meshgrid meshgrid.indexing", aliases=True)
def meshgrid(tensors: Sequence[Tensor], *, indexing: str = "ij") -> list[Tensor]:
    return list(map(read_only, ops.meshgrid(*tensors, indexing=indexing)))


@operator("repeat")
def repeat(self: Tensor, repeats: Sequence[int]) -> Tensor:
    return ops.tile(self, repeats)


@operator("tile")
def tile(self: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.tile(self, dims)


@operator("repeat_interleave.Tensor")
def repeated_positions(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    ends = repeats.cumsum(0)
    total = int(repeats.sum()) if output_size is None else output_size
    return converted(ops.searchsorted(ends, ops.arange(total, device=repeats.device), side="right"), repeats.dtype)


@operator("repeat_interleave.self_int repeat_interleave.self_Tensor")
def repeat_interleave(
    self: Tensor, repeats: int | Tensor, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    x, axis = (self.flatten(), 0) if dim is None else (with_axis(self), axis_of(self, dim))
    if not isinstance(repeats, Tensor):
        return ops.repeat(x, repeats, axis=axis)
    counts = converted(repeats, int64)._broadcast((x.shape[axis],))
    return x[along(axis, repeated_positions(counts, output_size=output_size))]


@operator("flip")
def flip(self: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.flip(self, axis=dims) if self.ndim else self


operator("fliplr")(lambda self: flip(self, [1]))
operator("flipud")(lambda self: flip(self, [0]))


@operator("rot90")
def rot90(self: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    flipped = flip(self, ((), dims[1:], dims, dims[:1])[k % 4])
    return flipped.swapaxes(*dims) if k % 2 else flipped


@operator("roll")
def roll(self: Tensor, shifts: int | Sequence[int], dims: Dims = ()) -> Tensor:
    if dims is None or not listed(dims):
        return ops.roll(self, listed(shifts)[0])
    return ops.roll(self, listed(shifts), axis=listed(dims)) if self.size else self


@operator("tril")
def tril(self: Tensor, diagonal: int = 0) -> Tensor:
    return ops.tril(self, k=diagonal)


@operator("triu")
def triu(self: Tensor, diagonal: int = 0) -> Tensor:
    return ops.triu(self, k=diagonal)


@operator("diag_embed")
def diag_embed(self: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return ops.moveaxis(linalg.diag_embed(self, offset=offset), (-2, -1), (dim1, dim2))


@operator("diag")
def diag(self: Tensor, diagonal: int = 0) -> Tensor:
    return diag_embed(self, diagonal) if self.ndim == 1 else linalg.diagonal(self, offset=diagonal)


@operator("pad")
def pad(self: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    return F.pad(self, pad, mode, value)


@operator("constant_pad_nd")
def constant_pad_nd(self: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    return F.pad(self, pad, "constant", value)


@operator("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(self: Tensor, padding: Sequence[int]) -> Tensor:
    return F.pad(self, padding, "reflect")


@operator("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(self: Tensor, padding: Sequence[int]) -> Tensor:
    return F.pad(self, padding, "replicate")


@operator("pixel_shuffle")
def pixel_shuffle(self: Tensor, upscale_factor: int) -> Tensor:
    return F.pixel_shuffle(self, upscale_factor)


@operator("pixel_unshuffle")
def pixel_unshuffle(self: Tensor, downscale_factor: int) -> Tensor:
    return F.pixel_unshuffle(self, downscale_factor)


@operator("channel_shuffle native_channel_shuffle")
def channel_shuffle(self: Tensor, groups: int) -> Tensor:
    return self.reshape(replaced(self.shape, 1, groups, self.shape[1] // groups)).swapaxes(1, 2).reshape(self.shape)


@operator("im2col")
def im2col(self: Tensor, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Tensor:
    return F.unfold(self, kernel_size, dilation, padding, stride)


@operator("col2im")
def col2im(self: Tensor, output_size: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Tensor:
    return F.fold(self, output_size, kernel_size, dilation, padding, stride)


@operator("block_diag")
def block_diag(tensors: Sequence[Tensor]) -> Tensor:
    blocks = [_at_least(x, 2) for x in _in_one_dtype(tensors)]
    edges = list(accumulate((x.shape[1] for x in blocks), initial=0))
    return cat([F.pad(x, (edges[i], edges[-1] - edges[i + 1])) for i, x in enumerate(blocks)])
