"""Resizing tensors, and sampling them at given points. Positions are computed in the graph, so sizes stay symbolic."""

import math
from typing import Literal, NamedTuple

import numpy as np

from corundum import ops
from corundum.aten.axes import with_trailing
from corundum.aten.promotion import converted, widened
from corundum.ir.dtypes import float32, float64, int64, is_floating
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import example_of, fixed, provably_equal
from corundum.nn import functional as F
from corundum.onnx.reader.operators.table import Floats, Ints, operator
from corundum.ops.manipulation import along
from corundum.primitives.operators import normalize_axis
from corundum.signal.interpolation import kernel
from corundum.tensor import Tensor

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


class _Axis(NamedTuple):
    number: int
    length: int
    size: int
    """The new length."""
    scale: float | None
    """None stands for the ratio of the two."""
    region: tuple[float, float] = (0.0, 1.0)

    @property
    def factor(self) -> int | None:
        """If it is a whole number."""
        factor = example_of(self.size) // max(example_of(self.length), 1)
        return factor if provably_equal(self.size, self.length * factor) and self.scale in (None, factor) else None

    def sources(self, coordinates: str, like: Tensor) -> Tensor:
        """Where each new element lies among the old. ONNX Runtime's float32 decides which is nearest in a tie."""
        length, size = (like._tensor(n, like.dtype) for n in (self.length, self.size))
        new, scale = ops.arange(self.size, dtype=like.dtype, device=like.device), self.scale or size / length
        if coordinates in ("align_corners", "tf_crop_and_resize"):
            start, end = self.region
            spread = new * (end - start) * (length - 1) / ops.maximum(size - 1, 1) + start * (length - 1)
            return (
                spread
                if coordinates == "align_corners"
                else ops.where(size > 1, spread, (start + end) / 2 * (length - 1))
            )
        if coordinates in ("asymmetric", "tf_half_pixel_for_nn"):
            return (new if coordinates == "asymmetric" else new + 0.5) / scale
        centres = (new + 0.5) / scale - 0.5
        if coordinates == "half_pixel_symmetric":
            return centres + length / 2 * (1 - size / (length * scale))
        return ops.where(size > 1, centres, 0) if coordinates == "pytorch_half_pixel" else centres


def _scaled(length: int, scale: float) -> int:
    if (scale * 64) % 1 == 0:  # The product is exact, so the length can stay symbolic.
        return length * int(scale * 64) // 64
    # The product is rounded to float32 first, which moves it up to a whole number if it lies just below.
    least, most = (math.floor(length * scale * (1 + slack)) for slack in (2**-25.1, 2**-23.9))
    return least if least == most and length < 2**24 else int(np.float32(scale) * np.float32(fixed(length)))


def _axes(x: Tensor, axes: Ints, roi: Floats, scales: Floats, sizes: Ints, policy: str) -> list[_Axis]:
    numbers = [normalize_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    lengths, factors = [x.shape[number] for number in numbers], list[float | None](fixed(list(scales)))
    if len(sizes or scales) != len(numbers) or not all(scale > 0 for scale in scales):
        raise ShapeError(f"{x.spec} cannot be resized to the sizes {list(sizes)}, or by the scales {list(scales)}.")
    if not sizes:
        sizes = list(map(_scaled, lengths, fixed(list(scales))))
    elif policy == "stretch":
        factors = [None] * len(numbers)
    else:
        scale = (min if policy == "not_larger" else max)(map(lambda new, old: int(new) / int(old), sizes, lengths))
        factors, sizes = [scale] * len(numbers), [int(length * scale + 0.5) for length in fixed(lengths)]
    regions = zip(roi[: len(numbers)], roi[len(numbers) :], strict=True) if roi else [(0.0, 1.0)] * len(numbers)
    return [_Axis(*each) for each in zip(numbers, lengths, sizes, factors, regions, strict=True)]


def _nearest(sources: Tensor, rounding: str) -> Tensor:
    moved = sources + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    return converted((ops.ceil if rounding in ("ceil", "round_prefer_floor") else ops.floor)(moved), int64)


def _smooth(x: Tensor, axis: _Axis, sources: Tensor, a: float | None, antialias: bool, excludes: bool) -> Tensor:
    shrink = min(axis.scale or int(axis.size) / int(axis.length), 1.0) if antialias else 1.0
    reach = math.ceil((1 if a is None else 2) / shrink)
    taps = ops.floor(sources) + ops.arange(1 - reach, 1 + reach, device=x.device)[:, None]
    weights = kernel(abs(taps - sources) * shrink, a)
    if excludes:
        weights = ops.where((taps >= 0) & (taps < axis.length), weights, 0)
    weights = converted(weights / weights.sum(0) if excludes or antialias else weights, x.dtype)
    positions = converted(taps, int64).clip(0, axis.length - 1)
    terms = [
        x[along(axis.number, positions[tap])] * with_trailing(weights[tap], x.ndim - axis.number)
        for tap in range(2 * reach)
    ]
    return sum(terms[1:], terms[0])


def _as_in_pytorch(x: Tensor, axes: list[_Axis], mode: str, coordinates: str, rounding: str) -> Tensor | None:
    """Enlarging images by whole factors, which `interpolate` has kernels for."""
    factors = {axis.number: axis.factor for axis in axes}
    if not (is_floating(x.dtype) and 3 <= x.ndim <= 5 and all(factors.values()) and factors and min(factors) >= 2):
        return None
    sizes, centred = [x.shape[i] * (factors.get(i) or 1) for i in range(2, x.ndim)], "half_pixel" in coordinates[-10:]
    if mode == "nearest" and (rounding.startswith("round") if centred else (coordinates, rounding) == _REPEATING):
        return F.interpolate(x, sizes)
    if mode == "linear" and (centred or coordinates == "align_corners"):
        return F.interpolate(x, sizes, None, ("linear", "bilinear", "trilinear")[x.ndim - 3], not centred)
    return None


_REPEATING = "asymmetric", "floor"


@operator("Resize", 11)
def resize(
    x: Tensor,
    roi: Floats = (),
    scales: Floats = (),
    sizes: Ints = (),
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    coordinates = coordinate_transformation_mode
    crops = coordinates == "tf_crop_and_resize"
    every = _axes(x, axes, roi if crops else (), scales, sizes, keep_aspect_ratio_policy)
    changed = [axis for axis in every if axis.factor != 1 or axis.region != (0, 1)]
    # ONNX Runtime and PyTorch copy where the scales are too near one to add an element.
    if not crops and all(axis.scale and 1 < axis.scale < 1.5 and axis.size == axis.length for axis in changed):
        return x
    if (out := _as_in_pytorch(x, changed, mode, coordinates, nearest_mode)) is not None:
        return out
    out = x if mode == "nearest" else widened(x) if is_floating(x.dtype) else x.astype(float64)
    outside = x._constant(False, np.dtype(bool))
    for axis in changed:
        sources = axis.sources(coordinates, x._constant(0, float32 if mode == "nearest" or crops else float64))
        if mode == "nearest":
            out = out[along(axis.number, _nearest(sources, nearest_mode).clip(0, axis.length - 1))]
        else:
            out = _smooth(out, axis, sources, cubic_coeff_a if mode == "cubic" else None, antialias, exclude_outside)
        if crops:
            outside = outside | with_trailing((sources < 0) | (sources > axis.length - 1), x.ndim - axis.number)
    return converted(ops.where(outside, extrapolation_value, out) if crops else out, x.dtype)


@operator("Resize Upsample")
def upsample(x: Tensor, scales: Floats, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    """The nearest element is the one before where it enlarges, and the one after where it shrinks."""
    roundings: tuple[Rounding, ...] = ("floor", "ceil")
    for rounding, bound in zip(roundings, (max, min), strict=True):
        factors = [bound(scale, 1.0) for scale in scales]
        x = resize(x, (), factors, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=rounding)
    return x


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: bool = False,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    name = f"bi{mode}" if mode in ("linear", "cubic") else mode
    return F.grid_sample(x, converted(grid, x.dtype), name, padding_mode, align_corners)


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Ints, *, align_corners: bool = False) -> Tensor:
    return F.affine_grid(theta, size, align_corners)
