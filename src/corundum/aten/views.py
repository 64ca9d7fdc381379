"""Operators whose results share their argument's memory in PyTorch."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any

from corundum import linalg, ops
from corundum.aten.axes import axis_of, listed, replaced, with_axis
from corundum.aten.table import F, operator, refuse_if
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import maximum, minimum, provably_equal
from corundum.ir.symbolic.numbers import LARGEST
from corundum.ops.manipulation import along
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor
from corundum.tensor.views import invalidate


def view(names: str, copies: str = "") -> Callable[[F], F]:
    """Enter a view, and under the names `copies` its independent twin, which functionalisation may use."""
    return lambda function: operator(copies)(operator(names, aliases=True)(function))


def read_only(x: Tensor) -> Tensor:
    """For a view through which a write would not reach the base, and so must be refused."""
    invalidate(x := x._alias())
    return x


@view("alias lift_fresh positive real conj resolve_conj resolve_neg", "alias_copy lift_fresh_copy conj_physical")
def alias(self: Tensor) -> Tensor:
    return self


@view("detach detach_ data", "detach_copy")
def detach(self: Tensor) -> Tensor:
    return self.detach()


@view("view", "view_copy _unsafe_view")
def _view(self: Tensor, size: Sequence[int]) -> Tensor:
    return self.reshape(size)


@view("reshape")
def reshape(self: Tensor, shape: Sequence[int]) -> Tensor:
    return self.reshape(shape)


@view("_reshape_alias", "_reshape_alias_copy")
def _reshape_alias(self: Tensor, size: Sequence[int], stride: Sequence[int]) -> Tensor:
    return self.reshape(size)


@view("view_as reshape_as")
def view_as(self: Tensor, other: Tensor) -> Tensor:
    return self.reshape(other.shape)


@view("flatten.using_ints")
def flatten(self: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return self.flatten(start_dim, end_dim)


@view("ravel")
def ravel(self: Tensor) -> Tensor:
    return self.flatten()


@view("unflatten.int")
def unflatten(self: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    axis = axis_of(self, dim)
    lengths = [self.shape[axis] // -prod(sizes) if size == -1 else size for size in sizes]
    return self.reshape(replaced(self.shape, axis, *lengths))


@view("squeeze squeeze.dim squeeze.dims squeeze_ squeeze_.dim squeeze_.dims")
@operator("squeeze_copy squeeze_copy.dim squeeze_copy.dims")
def squeeze(self: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    axes = range(self.ndim) if dim is None else [axis_of(self, each) for each in listed(dim)]
    return self.reshape([length for axis, length in enumerate(self.shape) if axis not in axes or length != 1])


@view("unsqueeze unsqueeze_", "unsqueeze_copy")
def unsqueeze(self: Tensor, dim: int) -> Tensor:
    return ops.expand_dims(self, dim)


@view("permute", "permute_copy")
def permute(self: Tensor, dims: Sequence[int]) -> Tensor:
    return self.transpose(list(dims))


@view("transpose.int transpose_ swapdims", "transpose_copy.int")
def transpose(self: Tensor, dim0: int, dim1: int) -> Tensor:
    return self.swapaxes(dim0, dim1) if self.ndim else self


@view("swapaxes")
def swapaxes(self: Tensor, axis0: int, axis1: int) -> Tensor:
    return transpose(self, axis0, axis1)


@view("t t_ numpy_T matrix_H", "t_copy")
def reverse_axes(self: Tensor) -> Tensor:
    return self.T


@view("mT mH adjoint")
def transpose_matrices(self: Tensor) -> Tensor:
    return transpose(self, -2, -1)


@view("movedim.int movedim.intlist moveaxis.int moveaxis.intlist")
def movedim(self: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    return ops.moveaxis(self, source, destination) if self.ndim else self


@view("expand broadcast_to", "expand_copy")
def expand(self: Tensor, size: Sequence[int], *, implicit: bool = False) -> Tensor:
    own = (1,) * (len(size) - self.ndim) + self.shape
    shape = tuple(length if given == -1 else given for given, length in zip(size, own, strict=True))
    return self.reshape(shape) if provably_equal(shape, own) else read_only(self._broadcast(shape))


@view("expand_as")
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    return expand(self, other.shape)


def slice_index(x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> tuple[Any, ...]:
    axis = normalize_axis(dim, x.ndim)
    endless = type(end) is int and end >= LARGEST  # PyTorch's way to say None, which would be compared with the length.
    return along(axis, slice(start, None if endless else end, step))


@view("slice.Tensor", "slice_copy.Tensor")
def _slice(self: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return self[slice_index(self, dim, start, end, step)]


@view("select.int", "select_copy.int")
def select(self: Tensor, dim: int, index: int) -> Tensor:
    return self[along(normalize_axis(dim, self.ndim), index)]


@view("narrow", "narrow_copy")
def narrow(self: Tensor, dim: int, start: int, length: int) -> Tensor:
    whole = self.shape[normalize_axis(dim, self.ndim)]
    start = start + whole if start < 0 else start
    if not 0 <= start <= start + length <= whole:
        raise ShapeError(f"narrow of {self.spec}: axis {dim} has no {length} elements from {start} on.")
    return _slice(self, dim, start, start + length)


@view("unbind.int", "unbind_copy.int")
def unbind(self: Tensor, dim: int = 0) -> list[Tensor]:
    return list(ops.unstack(self, axis=dim))


def _cut(x: Tensor, dim: int, edges: Sequence[int | None]) -> list[Tensor]:
    return [_slice(x, dim, start, end) for start, end in pairwise(edges)]


@view("split_with_sizes", "split_with_sizes_copy unsafe_split_with_sizes")
def split_with_sizes(self: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    return list(self.split(split_sizes, dim))


@view("split.Tensor split.sizes", "split_copy.Tensor unsafe_split.Tensor")
def split(self: Tensor, split_size: int | Sequence[int], dim: int = 0) -> list[Tensor]:
    return list(self.split(split_size, dim))


@view("chunk", "unsafe_chunk")
def chunk(self: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    return list(self.chunk(chunks, dim))


@view("tensor_split.sections")
def split_evenly(self: Tensor, sections: int, dim: int = 0) -> list[Tensor]:
    size, longer = divmod(self.shape[normalize_axis(dim, self.ndim)], sections)
    return _cut(self, dim, [part * size + minimum(part, longer) for part in range(sections + 1)])


@view("tensor_split.indices")
def split_at(self: Tensor, indices: Sequence[int], dim: int = 0) -> list[Tensor]:
    return _cut(self, dim, [0, *indices, None])


@view("diagonal", "diagonal_copy")
def diagonal(self: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return read_only(linalg.diagonal(ops.moveaxis(self, (dim1, dim2), (-2, -1)), offset=offset))


@view("unfold", "unfold_copy")
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    x, axis = with_axis(self), axis_of(self, dimension)
    count = (x.shape[axis] - size) // step + 1
    if provably_equal(size, step):  # Patches that touch need no gather.
        windows = _slice(x, axis, 0, count * size)._alias().reshape(replaced(x.shape, axis, count, size))
    else:
        starts = ops.arange(count, device=x.device)[:, None] * step
        windows = x[along(axis, starts + ops.arange(size, device=x.device))]
    return read_only(ops.moveaxis(windows, axis + 1, -1) if self.ndim else windows[0])


def strided_positions(
    x: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None, own: Sequence[int] | None, start: int
) -> tuple[list[int], Tensor]:
    """The order in memory of the axes of `x`, which has the strides `own`, and the view's positions in that."""
    refuse_if(own is None, "a strided view without the strides that PyTorch gave its argument")
    assert own is not None
    order, expected = sorted(range(x.ndim), key=lambda axis: own[axis], reverse=True), 1
    for axis in reversed(order):
        refuse_if(x.shape[axis] > 1 and own[axis] != expected, "a strided view of a tensor with gaps or repeats")
        expected *= x.shape[axis]
    first = 0 if offset is None else offset - start
    last = first + sum(maximum(length - 1, 0) * step for length, step in zip(size, stride, strict=True))
    refuse_if(prod(size) and (first < 0 or last >= x.size), "a strided view that reaches beyond its argument")
    positions = ops.asarray(first, device=x.device)
    for length, step in zip(size, stride, strict=True):
        positions = positions[..., None] + ops.arange(length, device=x.device) * step
    return order, positions


@view("as_strided", "as_strided_copy")
def as_strided(
    self: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
    *,
    self_stride: Sequence[int] | None = None,
    self_offset: int = 0,
) -> Tensor:
    order, positions = strided_positions(self, size, stride, storage_offset, self_stride, self_offset)
    return read_only(self.transpose(order).flatten()[positions])
