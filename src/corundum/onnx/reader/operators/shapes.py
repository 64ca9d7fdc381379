"""Shapes, and the operators that rearrange a tensor."""

import sys
from math import prod
from typing import Any, Literal

from corundum import ops
from corundum.aten.manipulation import channel_shuffle
from corundum.aten.views import expand as expanded
from corundum.ir.dtypes import int64
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Spec, broadcast
from corundum.ir.symbolic import maximum, minimum, provably_equal
from corundum.nn import functional as F
from corundum.onnx.reader.known import Known
from corundum.onnx.reader.operators.table import Ints, operator
from corundum.ops.manipulation import along
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor

_ENDLESS = 2**31 - 1
"""Files end a slice at the largest int32 or int64 to say that it has no end."""


@operator("Identity")
def identity(x: Any) -> Any:
    return x


@operator("Shape")
def shape_of(x: Spec, *, start: int = 0, end: int | None = None) -> Known:
    lengths = list(x.shape[start:end])
    return Known.of_items(lengths, (len(lengths),), int64)


@operator("Size")
def size_of(x: Spec) -> Known:
    return Known.of_items([x.size], (), int64)


@operator("Reshape", moves=1)
def reshape(x: Tensor, shape: Ints, *, allowzero: bool = False) -> Tensor:
    return x.reshape([x.shape[axis] if not allowzero and length == 0 else length for axis, length in enumerate(shape)])


@operator("Flatten", moves=1)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@operator("Squeeze", moves=1)
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return ops.squeeze(x, tuple(axes or (axis for axis, length in enumerate(x.shape) if length == 1)))


@operator("Unsqueeze", moves=1)
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return ops.expand_dims(x, tuple(axes))


@operator("Transpose", moves=1)
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return ops.permute_dims(x, range(x.ndim)[::-1] if perm is None else perm)


@operator("Expand", moves=1)
def expand(x: Tensor, shape: Ints) -> Tensor:
    if any(length < 0 for length in shape) or (whole := broadcast(x.shape, tuple(shape))) is None:
        raise ShapeError(f"{x.spec} does not broadcast with the shape {list(shape)}.")
    return expanded(x, whole)


@operator("Tile", moves=1)
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return ops.tile(x, repeats)


@operator("Concat", moves=sys.maxsize)
def concat(first: Tensor, *others: Tensor, axis: int) -> Tensor:
    return ops.concat([first, *others], axis=axis) if others else first


def pieces(x: Tensor, lengths: Ints, axis: int) -> list[Tensor]:
    if any(length < 0 for length in lengths) or sum(lengths) != x.shape[axis]:
        raise ShapeError(f"Axis {axis} of {x.spec} does not split into the lengths {list(lengths)}.")
    return list(x.split(list(lengths), axis))


@operator("Split", outputs=None, moves=1)
def split(x: Tensor, split: Ints = (), *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[Tensor]:
    axis, count = normalize_axis(axis, x.ndim), max(num_outputs, outputs)
    if not split:
        if count > outputs and count > x.shape[axis]:
            raise ShapeError(f"Axis {axis} of {x.spec} does not split into {count:,} pieces.")
        length = (x.shape[axis] + count - 1) // count
        split = [*[length] * (count - 1), x.shape[axis] - length * (count - 1)]
    if len(split) < outputs:
        raise ShapeError(f"The lengths {list(split)} are too few for {outputs} outputs.")
    return pieces(x, split, axis)


@operator("Slice", moves=1)
def slice_(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    index = [slice(None)] * x.ndim
    axes, steps = range(len(starts)) if axes is None else axes, [1] * len(starts) if steps is None else steps
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length = x.shape[axis := normalize_axis(axis, x.ndim)]
        far = max(_ENDLESS, length if type(length) is int else 0)
        # With a negative step, ONNX Runtime takes the largest number of either sign.
        endless = type(end) is int and (end if step > 0 else abs(end)) >= far
        # Backwards from before the beginning, Python gives nothing and ONNX the first element.
        index[axis] = slice(start if step > 0 else maximum(start, -length), None if endless else end, step)
    return x[tuple(index)]


@operator("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    fill: Any = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: float = 0.0,
) -> Tensor:
    axes = [normalize_axis(axis, x.ndim) for axis in (range(x.ndim) if axes is None else axes)]
    sides = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    if mode != "constant":
        for axis, widths in sides.items():
            x = x if provably_equal(widths, (0, 0)) else _continued(x, axis, *widths, mode)
        return x
    flat = [width for axis in reversed(range(x.ndim)) for width in sides.get(axis, (0, 0))]
    if fill is None or not prod(fill.shape) or isinstance(fill, Known):
        return _bordered(x, flat, fill.items[0] if isinstance(fill, Known) and fill.items else value)
    inside = _bordered(ops.ones(x.shape, dtype=bool, device=x.device), flat, 0)
    return ops.where(inside, _bordered(x, flat, 0), fill.reshape(()))


def _bordered(x: Tensor, widths: Ints, value: float) -> Tensor:
    """Pad first, and then cut, which may reach into the padding of the other side."""
    return F.pad(F.pad(x, [maximum(n, 0) for n in widths], value=value), [minimum(n, 0) for n in widths])


def _continued(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """Cut first, and then pad. A mirror may be wider than what it shows."""
    x = x[along(axis, slice(maximum(-before, 0), x.shape[axis] + minimum(after, 0)))]
    length, period = x.shape[axis], maximum(2 * x.shape[axis] - 2, 1)
    positions = ops.arange(-maximum(before, 0), length + maximum(after, 0), device=x.device)
    if mode == "reflect":
        positions = ops.minimum(positions % period, -positions % period)
    return x[along(axis, positions % length if mode == "wrap" else positions.clip(0, length - 1))]


@operator("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Ints, *, axes: Ints | None = None) -> Tensor:
    axes = range(x.ndim) if axes is None else axes
    gains = [length - x.shape[axis] for axis, length in zip(axes, shape, strict=True)]
    before = [gain // 2 if gain >= 0 else -(-gain // 2) for gain in gains]
    return pad(x, [*before, *(gain - each for gain, each in zip(gains, before, strict=True))], None, axes)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return F.pixel_shuffle(x if mode == "CRD" else channel_shuffle(x, blocksize**2), blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    out = F.pixel_unshuffle(x, blocksize)
    return out if mode == "CRD" else channel_shuffle(out, x.shape[1])


@operator("Trilu")
def trilu(x: Tensor, k: int = 0, *, upper: bool = True) -> Tensor:
    return (ops.triu if upper else ops.tril)(x, k=k)
