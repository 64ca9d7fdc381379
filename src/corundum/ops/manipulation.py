"""Functions that rearrange elements without changing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, broadcast
from corundum.ir.symbolic import as_size
from corundum.ops.arguments import ShapeLike, TensorLike, as_shape, as_tensor, promoted
from corundum.primitives.operators import Axes, normalize_axes, normalize_axis
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import BroadcastTo, Reshape
from corundum.tensor import Tensor
from corundum.tensor.replay.sites import replayed


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that applies `index` to a non-negative `axis`."""
    return (*[slice(None)] * axis, index)


def _sequence(items: int | Sequence[int]) -> Sequence[int]:
    return items if isinstance(items, Sequence) else [items]


@replayed
def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape. One length may be -1. It is a view of `x`, unless `copy` is true."""
    return (as_tensor(x).copy() if copy else as_tensor(x)).reshape(shape)


def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """`x` with its axes in the order `axes`."""
    return as_tensor(x).transpose(axes)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """`x` with its last two axes exchanged."""
    return as_tensor(x).mT


@replayed
def moveaxis(x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """`x` with the axes `source` at `destination`, and the others in their old order."""
    x, sources, destinations = as_tensor(x), _sequence(source), _sequence(destination)
    if len(normalize_axes(sources, x.ndim)) != len(normalize_axes(destinations, x.ndim)):
        raise ShapeError(f"moveaxis of {x.spec}: {source} and {destination} name different numbers of axes.")
    moved = {new % x.ndim: old % x.ndim for old, new in zip(sources, destinations, strict=True)}
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return x.transpose([moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


@replayed
def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """`x` with a new axis of length one at each of these places of the result."""
    x = as_tensor(x)
    ndim, lengths = x.ndim + len(_sequence(axis)), iter(x.shape)
    new = normalize_axes(axis, ndim)
    return x.reshape([1 if i in new else next(lengths) for i in range(ndim)])


def squeeze(x: TensorLike, /, axis: int | Sequence[int]) -> Tensor:
    """`x` without these axes, whose lengths must be one."""
    return as_tensor(x).squeeze(axis)


@replayed
def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """`x` repeated along new leading axes and along those of length one, without a copy."""
    return BroadcastTo(as_shape(shape))(as_tensor(x))


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape that tensors of these shapes broadcast to."""
    given = [as_shape(shape) for shape in shapes]
    if (shape := broadcast(*given)) is None:
        raise ShapeError(f"The shapes {' and '.join(map(str, given))} do not broadcast.")
    return shape


def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """Each tensor, broadcast to the shape that they all broadcast to."""
    tensors = [as_tensor(array) for array in arrays]
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(broadcast_to(x, shape) for x in tensors)


@replayed
def concat(arrays: Sequence[TensorLike], /, *, axis: int | None = 0) -> Tensor:
    """The tensors joined along an axis that they have, or with None flattened first."""
    parts = promoted(*arrays)
    if axis is None:
        return Concat(0)(*(part.flatten() for part in parts))
    return Concat(normalize_axis(axis, parts[0].ndim))(*parts)


@replayed
def stack(arrays: Sequence[TensorLike], /, *, axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    parts = promoted(*arrays)
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise ShapeError(f"stack of {parts[0].spec} and {part.spec}: the shapes must be the same.")
    axis = normalize_axis(axis, len(shape) + 1)
    return Concat(axis)(*map(Reshape((*shape[:axis], 1, *shape[axis:])), parts))


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along `axis`, which they lack."""
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim)
    return tuple(x[along(axis, position)] for position in range(x.shape[axis]))


@replayed
def flip(x: TensorLike, /, *, axis: Axes = None) -> Tensor:
    """The elements in reverse order along `axis`, by default along all."""
    x = as_tensor(x)
    axes = normalize_axes(axis, x.ndim)
    return x._alias()[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


@replayed
def roll(x: TensorLike, /, shift: int | Sequence[int], *, axis: Axes = None) -> Tensor:
    """The elements moved on by `shift` along `axis`, by default in the flattened tensor; the last come first."""
    x = as_tensor(x)
    if axis is None:
        return roll(x.flatten(), shift, axis=0).reshape(x.shape)
    axes = [normalize_axis(each, x.ndim) for each in _sequence(axis)]
    shifts = shift if isinstance(shift, Sequence) else [shift] * len(axes)
    if len(shifts) != len(axes):
        raise ShapeError(f"roll of {x.spec}: the shifts {shift} do not match the axes {axis}.")
    for each, distance in zip(axes, shifts, strict=True):
        cut = -as_size(distance) % max(x.shape[each], 1)
        x = concat([x[along(each, slice(cut, None))], x[along(each, slice(cut))]], axis=each)
    return x._alias()


@replayed
def tile(x: TensorLike, repetitions: Sequence[int], /) -> Tensor:
    """The whole of `x`, repeated along each axis."""
    x, counts = as_tensor(x), as_shape(repetitions)
    ndim = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (ndim - len(counts)) + counts, (1,) * (ndim - x.ndim) + x.shape, strict=True))
    spaced = x.reshape([each for _, length in pairs for each in (1, length)])
    spread = broadcast_to(spaced, [each for pair in pairs for each in pair])
    return spread.reshape([count * length for count, length in pairs])


@replayed
def repeat(x: TensorLike, repeats: int | TensorLike, /, *, axis: int | None = None) -> Tensor:
    """Each element repeated along `axis`, by default in the flattened tensor. A tensor of counts cannot be traced."""
    x = as_tensor(x).flatten() if axis is None else as_tensor(x)
    axis = normalize_axis(axis or 0, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not isinstance(repeats, int):
        counts = as_tensor(repeats)._values("repeat, whose result's shape depends on the counts,")
        return x[along(axis, np.repeat(np.arange(length), counts))]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, length, repeats, *after))
    return spread.reshape(*before, length * repeats, *after)
