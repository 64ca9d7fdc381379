"""Padding and resizing. `nn` does both by gathering pixels, so the operator is found from the index tables."""

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np

from corundum.compiler.patterns import Op, match
from corundum.ir.dtypes import Array, float32, float64, is_floating
from corundum.ir.spec import Shape, channels_last
from corundum.onnx.lowering import ExportedValue, emit, pattern, reshaped
from corundum.primitives.elementwise.arithmetic import Add, Iota, Multiply
from corundum.primitives.shape.indexing import Take
from corundum.primitives.shape.views import Transpose
from corundum.signal.interpolation import cubic_weights, linear_weights

_BORDERS: tuple[Any, ...] = ("reflect", "edge", "wrap")  # NumPy and ONNX call them the same.
_SMOOTH = {"linear": linear_weights, "cubic": cubic_weights}


def padded(x: ExportedValue, before: Shape, after: Shape, mode: str = "constant", fill: float = 0) -> ExportedValue:
    if not any(before + after):
        return x
    spec = x.spec.with_shape((*x.shape[:2], *map(sum, zip(x.shape[2:], before, after, strict=True))))
    value = [x._constant(fill, x.dtype)] if fill else []
    return ExportedValue(spec, emit("Pad", x, (0, 0, *before, 0, 0, *after), *value, mode=mode))


def resized(x: ExportedValue, image: Shape, mode: str, coordinates: str) -> ExportedValue:
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    spec, scales = x.spec.with_shape((*x.shape[:2], *image)), np.divide(image, x.shape[2:])
    if (scales == np.floor(scales)).all():  # Runtimes fuse these, and only when they are given as scales.
        return ExportedValue(spec, emit("Resize", x, None, np.array([1, 1, *scales], float32), **attributes))
    return ExportedValue(spec, emit("Resize", x, None, None, spec.shape, **attributes))


def _gathered(out: ExportedValue) -> tuple[ExportedValue, list[Array]] | None:
    """If `out` is a separable gather from an image, that image and the positions along each of its axes."""
    if out.ndim < 3 or out.primitive != Transpose((0, out.ndim - 1, *range(1, out.ndim - 1))):
        return None
    rows = reshaped(Op(Transpose(channels_last(out.ndim)), "x"))
    indices = reshaped(Op(Add, Op(Multiply, "samples", "area"), "pixels"))
    found = match(reshaped(Op(Take, rows, indices)), out.operands[0])
    if not found or not isinstance(found["samples"].unreshaped.primitive, Iota):
        return None
    x, pixels = found["x"], found["pixels"].constant
    fits = found["samples"].shape == (x.shape[0], *(1,) * (x.ndim - 2)) and found["area"].number == prod(x.shape[2:])
    if not fits or pixels is None or out.shape != (*x.shape[:2], *pixels.shape) or not pixels.size:
        return None
    grids = np.unravel_index(pixels, x.shape[2:], "C") if 0 <= pixels.min() <= pixels.max() < prod(x.shape[2:]) else ()
    positions = [np.moveaxis(grid, axis, 0).reshape(grid.shape[axis], -1)[:, 0] for axis, grid in enumerate(grids)]
    separable = grids and np.array_equal(np.ravel_multi_index(np.ix_(*positions), x.shape[2:]), pixels)
    return (x, positions) if separable else None


@pattern(Op(Transpose, name="out"))
def gather_pixels(out: ExportedValue) -> ExportedValue | None:
    if (found := _gathered(out)) is None:
        return None
    x, positions = found
    axes = list(zip(x.shape[2:], positions, strict=True))
    for mode in _BORDERS:
        widths = [next(_widths(length, chosen, mode), None) for length, chosen in axes]
        if all(widths):
            before, after = zip(*filter(None, widths), strict=True)
            return padded(x, before, after, mode)
    if is_floating(x.dtype) and all(np.array_equal(chosen, _nearest(length, len(chosen))) for length, chosen in axes):
        return resized(x, out.shape[2:], "nearest", "asymmetric")
    for axis, (length, chosen) in enumerate(axes, 2):
        if not np.array_equal(chosen, np.arange(length)):
            shape = (*x.shape[:axis], len(chosen), *x.shape[axis + 1 :])
            x = ExportedValue(x.spec.with_shape(shape), emit("Gather", x, chosen, axis=axis))
    return x


def _widths(length: int, positions: Array, mode: Any) -> Iterator[tuple[int, int]]:
    """The borders before and after an axis that give these positions."""
    extra = len(positions) - length
    for before in np.flatnonzero(positions[: max(extra + 1, 0)] == 0).tolist():
        narrow = max(before, extra - before) < length
        if narrow and np.array_equal(positions, np.pad(np.arange(length), (before, extra - before), mode)):
            yield before, extra - before


def _nearest(length: int, size: int) -> Array:
    """As `Resize` rounds, in float32."""
    sources: Array = np.arange(size, dtype=float32) / (np.float32(size) / np.float32(length))
    return sources.astype(int).clip(0, length - 1)


def _weighted_gathers(total: ExportedValue, most: int = 4) -> list[tuple[ExportedValue, list[Array], Array]] | None:
    """If `total` is a sum of gathers times tables: each one's image, positions and table."""
    if isinstance(total.primitive, Add) and most > 1:
        earlier, last = _weighted_gathers(total.operands[0], most - 1), _weighted_gathers(total.operands[1], 1)
        return earlier and last and earlier + last
    if not isinstance(total.primitive, Multiply) or (table := total.operands[1].constant) is None:
        return None
    return None if (gathered := _gathered(total.operands[0])) is None else [(*gathered, table)]


def _matrix(length: int, taps: Iterable[tuple[Array, Array]]) -> Array:
    """What each new pixel takes of each old one, from pairs of positions and weights."""
    parts: list[Array] = [
        (positions[:, None] == np.arange(length)) * weight.reshape(-1, 1) for positions, weight in taps
    ]
    return sum(parts[1:], parts[0])


def _resize_modes(length: int, size: int) -> Iterator[tuple[tuple[str, str], Array]]:
    """The modes and coordinates of `Resize`, each with its matrix."""
    sources = {
        "half_pixel": (np.arange(size) + 0.5) * length / size - 0.5,
        "align_corners": np.linspace(0, length - 1, size),
    }
    for (mode, weigh), (coordinates, source) in product(_SMOOTH.items(), sources.items()):
        below, fraction = np.divmod(source, 1)
        taps = (((below + move).clip(0, length - 1), weights) for move, weights in weigh(fraction).items())
        yield (mode, coordinates), _matrix(length, taps)


def _interpolated(out: ExportedValue) -> tuple[ExportedValue, set[tuple[str, str]]] | None:
    """If `out` interpolates an image along one axis, that image and the modes of `Resize` that do the same."""
    if not isinstance(out.primitive, Add) or not (gathers := _weighted_gathers(out)):
        return None
    x = gathers[0][0]
    changed = [axis for axis in range(x.ndim - 2) if out.ndim == x.ndim and out.shape[axis + 2] != x.shape[axis + 2]]
    if len(changed) != 1:
        return None
    axis, length, size = changed[0], x.shape[changed[0] + 2], out.shape[changed[0] + 2]
    for image, positions, table in gathers:
        unchanged = all(np.array_equal(each, np.arange(len(each))) for i, each in enumerate(positions) if i != axis)
        if image.onnx is not x.onnx or not unchanged or table.shape != (size, *(1,) * (x.ndim - axis - 3)):
            return None
    matrix = _matrix(length, ((positions[axis], table.astype(float64)) for _, positions, table in gathers))
    return x, {mode for mode, theirs in _resize_modes(length, size) if np.allclose(matrix, theirs, rtol=0, atol=1e-6)}


@pattern(Op(Add, name="out"))
def interpolation(out: ExportedValue) -> ExportedValue | None:
    """One `Resize` stands for the passes along all the axes."""
    x, modes = out, None
    while (found := _interpolated(x)) and (common := found[1] & (modes or found[1])):
        if any(old != now != new for old, now, new in zip(found[0].shape, x.shape, out.shape, strict=True)):
            break  # That axis is resized twice.
        x, modes = found[0], common
    return resized(x, out.shape[2:], *max(modes)) if modes else None
