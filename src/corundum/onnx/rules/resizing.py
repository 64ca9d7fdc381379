"""Padding and resizing. `nn` does both by gathering pixels, and tells the trace what those nodes amount to."""

from math import prod

import numpy as np

from corundum.ir.dtypes import Array, float32, is_floating
from corundum.ir.spec import Shape, Spec
from corundum.ir.symbolic import example_of, is_symbolic, provably_equal
from corundum.nn.functional.image_indexing import Border, Picking
from corundum.nn.functional.upsampling import Interpolation
from corundum.onnx.graph import OnnxValue
from corundum.onnx.lowering import ExportedValue, emit, rule
from corundum.primitives.elementwise.arithmetic import Iota

_BORDERS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def padded(x: ExportedValue, before: Shape, after: Shape, mode: str = "constant", fill: float = 0) -> ExportedValue:
    if provably_equal(sum(before + after), 0):
        return x
    spec = x.spec.with_shape((*x.shape[:2], *map(sum, zip(x.shape[2:], before, after, strict=True))))
    value = [x._constant(fill, x.dtype)] if fill else []
    return ExportedValue(spec, emit("Pad", x, (0, 0, *before, 0, 0, *after), *value, mode=mode))


def resized(x: ExportedValue, image: Shape, mode: str, coordinates: str) -> OnnxValue:
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    factors = [example_of(new) // example_of(old) for old, new in zip(x.shape[2:], image, strict=True)]
    if provably_equal(image, tuple(map(prod, zip(x.shape[2:], factors, strict=True)))):
        # Runtimes fuse these, and only when they are given as scales.
        return emit("Resize", x, None, np.array([1, 1, *factors], float32), **attributes)
    return emit("Resize", x, None, None, (*x.shape[:2], *image), **attributes)


@rule(Border)
def border(operation: Border, _: Spec, x: ExportedValue) -> OnnxValue:
    return padded(x, operation.before, operation.after, _BORDERS[operation.mode]).onnx


@rule(Picking)
def picking(_: Picking, out: Spec, x: ExportedValue, *positions: ExportedValue) -> OnnxValue:
    axes = list(zip(x.shape[2:], positions, strict=True))
    if is_floating(x.dtype) and all(_is_nearest(length, chosen.constant) for length, chosen in axes):
        return resized(x, out.shape[2:], "nearest", "asymmetric")
    result = x.onnx
    for axis, (length, chosen) in enumerate(axes, 2):
        result = result if _is_all(length, chosen) else emit("Gather", result, chosen, axis=axis)
    return result


def _is_nearest(length: int, positions: Array | None) -> bool:
    """`Resize` rounds in its own way, which for some sizes gives other pixels. So both sizes must be known."""
    if positions is None or is_symbolic(length) or not positions.size:
        return False
    sources = np.arange(positions.size, dtype=float32) / (np.float32(positions.size) / np.float32(length))
    return np.array_equal(positions, sources.astype(int).clip(0, length - 1))


def _is_all(length: int, positions: ExportedValue) -> bool:
    if not provably_equal(positions.shape, (length,)):
        return False
    if positions.constant is not None:
        return np.array_equal(positions.constant, np.arange(length))
    return isinstance(positions.primitive, Iota) and provably_equal(positions.primitive.start, 0)


@rule(Interpolation)
def interpolation(operation: Interpolation, out: Spec, x: ExportedValue) -> OnnxValue | None:
    if operation.mode == "nearest":  # The rules for what it is made of know when `Resize` rounds alike.
        return None
    mode, image = "cubic" if operation.mode == "bicubic" else "linear", out.shape[2:]
    if operation.align_corners or operation.factors is None:
        return resized(x, image, mode, "align_corners" if operation.align_corners else "half_pixel")
    if is_symbolic(operation.factors):
        return None
    # The factors space the pixels. A runtime finds the sizes from them in float32, which must round as ours did.
    for old, new, factor in zip(x.shape[2:], image, operation.factors, strict=True):
        if (factor * 64) % 1 or (factor != 1 and provably_equal(old, new)):
            return None
    scales = np.array([1, 1, *operation.factors], float32)
    return emit("Resize", x, None, scales, mode=mode, coordinate_transformation_mode="half_pixel")
