"""Resizing images."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple, TypeAlias

from corundum.checks import require_choice
from corundum.ir.dtypes import DType, compute_dtype, float32, float64, int64, is_floating
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import example_of, fixed, is_symbolic, maximum, provably_equal
from corundum.jit.export import composite
from corundum.nn.arguments import Sizes, per_axis, require_floating, require_tensor, spread
from corundum.nn.functional.adaptive_pooling import adaptive_avg_pool
from corundum.nn.functional.image_indexing import functions_for, indices, pick, resampled, touching
from corundum.ops import arange, where
from corundum.ops.manipulation import along
from corundum.primitives.nn.pooling import SumUnpool
from corundum.signal.interpolation import cubic_weights, kernel, linear_weights
from corundum.tensor import Tensor, autocast

Factors: TypeAlias = float | Sequence[float]

_PLAIN_MODES = ("nearest", "nearest-exact", "area")
_PILLOW_SHARPNESS = -0.5  # Keys' parameter.
_SMOOTH_AXES = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}


class Interpolation(NamedTuple):
    """What `interpolate` does, for an export."""

    mode: str
    align_corners: bool
    factors: Sequence[float] | None
    """If they space the pixels, and the sizes do not."""


def check_resizing(
    who: str, size: Sizes | None, scale_factor: Factors | None, mode: str, align_corners: bool | None
) -> None:
    require_choice(who, "mode", mode, (*_PLAIN_MODES, *_SMOOTH_AXES))
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{who} takes either size or scale_factor, not size={size} and scale_factor={scale_factor}.")
    if mode in _PLAIN_MODES and align_corners is not None:
        raise ValueError(f"{who}: align_corners has no meaning in the mode {mode!r}.")


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the images of `[batch, channels, *image]` to `size`, or by `scale_factor`, rounding down.

    With `align_corners` the centres of the corner pixels stay in place, and otherwise the image's edges do.
    With `recompute_scale_factor` the pixels are spaced by the rounded size, and not by `scale_factor`.

    "nearest" takes the pixel under a new one's corner, and "nearest-exact" that under its centre. "area" is adaptive
    average pooling. The others are "linear", "bilinear", "trilinear" and "bicubic". With `antialias`, "bilinear" and
    "bicubic" filter as Pillow does when they shrink; a pixel that is not finite then spoils its whole channel.
    """
    check_resizing("interpolate", size, scale_factor, mode, align_corners)
    require_tensor("interpolate", input)
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias is for the modes 'bilinear' and 'bicubic', not {mode!r}.")
    image = input.shape[2:]
    if len(image) not in ((1, 2, 3) if mode in _PLAIN_MODES else (_SMOOTH_AXES[mode],)) or 0 in image:
        axes = _SMOOTH_AXES.get(mode, "1 to 3")
        raise ShapeError(
            f"The mode {mode!r} takes batch, channels and {axes} image axes with pixels, not {input.spec}."
        )
    if size is None:
        factors = spread("interpolate", "scale_factor", scale_factor, len(image))
        if all(factor % 1 == 0 for factor in factors):  # These have a kernel of their own.
            factors = fixed(factors)
        sizes = tuple(map(_scaled, image, factors))
        if any(length < 1 for length in sizes):
            raise ShapeError(f"scale_factor {scale_factor} leaves no pixels of {input.spec}.")
    else:
        sizes = per_axis("interpolate", "size", size, len(image))
    spaced_by_factor = size is None and not recompute_scale_factor
    steps = [1 / factor for factor in factors] if spaced_by_factor else [None] * len(image)
    operation = Interpolation(mode, bool(align_corners), factors if spaced_by_factor else None)
    if mode == "nearest":
        return composite(_nearest(input, sizes, steps), operation, input)
    if mode == "nearest-exact":
        return nearest_exact(input, sizes, steps)
    require_floating("interpolate", input)
    if mode == "area":
        return adaptive_avg_pool(input, sizes)
    if antialias:
        return antialiased(input, sizes, steps, bool(align_corners), cubic=mode == "bicubic")
    x = wide = input.astype(compute_dtype(input.dtype))
    for axis in reversed(range(len(image))):
        x = _resample_along(x, axis, sizes[axis], steps[axis], bool(align_corners), cubic=mode == "bicubic")
    return composite(x, operation, wide).astype(input.dtype)


def _scaled(length: int, factor: float) -> int:
    if type(factor) in (int, float) and (factor * 64) % 1 == 0:  # The product is exact, so it can stay an integer.
        return length * int(factor * 64) // 64
    return math.floor(length * factor)


def _ratio(x: Tensor, length: int, size: int) -> Any:
    """`length / size`, which the graph computes if it is symbolic."""
    return (x._tensor(length, float64) if is_symbolic((length, size)) else length) / size


def _nearest(x: Tensor, sizes: tuple[int, ...], steps: Sequence[float | None]) -> Tensor:
    """A step of None stands for the ratio of the sizes."""
    axes = list(zip(x.shape[2:], sizes, steps, strict=True))
    factors = tuple(example_of(size) // example_of(length) for length, size, _ in axes)
    if is_floating(x.dtype) and all(
        provably_equal(size, length * factor) and step in (None, 1 / factor)
        for (length, size, step), factor in zip(axes, factors, strict=True)
    ):
        return SumUnpool(touching(factors), sizes)(x)
    sources = []
    for length, size, step in axes:
        spacing = _ratio(x, length, size) if step is None else step
        # In float32, whose rounding decides the pixels that fall on a boundary as it does in PyTorch.
        spacing = spacing.astype(float32) if isinstance(spacing, Tensor) else spacing
        sources.append((indices(size, x, length, step).astype(float32) * spacing).astype(int64).clip(0, length - 1))
    if is_floating(x.dtype) and steps[0] is None and is_symbolic(axes):  # The factors may be whole in some runs.
        whole = reduce(and_, (x._tensor(size % length, int64) == 0 for length, size, _ in axes))
        exact = (indices(size, x, length) * length // size for length, size, _ in axes)
        sources = [where(whole, *pair) for pair in zip(exact, sources, strict=True)]
    return pick(x, sources)


def _centres(x: Tensor, size: int, step: Any, dtype: DType) -> Tensor:
    """Those of so many pixels, measured from the image's edge."""
    return (arange(size, dtype=dtype, device=x.device) + 0.5) * x._tensor(step, dtype)


def nearest_exact(x: Tensor, sizes: Sequence[int], steps: Sequence[float | None]) -> Tensor:
    for axis, (length, size, step) in enumerate(zip(x.shape[2:], sizes, steps, strict=True), 2):
        centres = _centres(x, size, _ratio(x, length, size) if step is None else step, float32)
        x = x[along(axis, centres.astype(int64).clip(None, length - 1))]
    return x


def antialiased(
    x: Tensor, sizes: Sequence[int], steps: Sequence[float | None], align_corners: bool, cubic: bool
) -> Tensor:
    """A matrix product for each axis, with the kernel stretched over the pixels that a new one replaces."""
    out = x.astype(compute_dtype(x.dtype))
    for axis, (length, size, given) in enumerate(zip(x.shape[2:], sizes, steps, strict=True), 2):
        if size == length:
            continue
        step = _ratio(x, length, size) if given is None else given
        if align_corners:
            step = _ratio(x, length - 1, size - 1) if size > 1 else 0.0
        offsets = _centres(x, length, 1, out.dtype)[:, None] - _centres(x, size, step, out.dtype)
        weights = kernel(abs(offsets) / x._tensor(step, out.dtype).clip(1), _PILLOW_SHARPNESS if cubic else None)
        with autocast(enabled=False):
            out = (out.swapaxes(axis, -1) @ (weights / weights.sum(0))).swapaxes(axis, -1)
    return out.astype(x.dtype)


def _resample_along(x: Tensor, axis: int, size: int, step: float | None, align_corners: bool, cubic: bool) -> Tensor:
    image = x.shape[2:]
    length, last = image[axis], image[axis] - 1
    if provably_equal(size, length) if step is None else size == length and (not cubic or align_corners or step == 1):
        return x
    outputs = indices(size, x, length, step).astype(float64)
    if align_corners:
        source = outputs * last / maximum(size - 1, 1)
    else:
        source = (outputs + 0.5) * (_ratio(x, length, size) if step is None else step) - 0.5
    source = source if cubic else source.clip(0, last)
    below = functions_for(source).floor(source)

    weights = (cubic_weights if cubic else linear_weights)(source - below)
    stack, nearest = functions_for(source).stack, below.astype(int64)
    positions = stack([(nearest + move).clip(0, last) for move in weights], axis=1)
    total = resampled(x, axis, positions, stack([*weights.values()], axis=1))
    if step is None and is_symbolic(
        (size, length)
    ):  # In a run that keeps the size, no infinity may meet a weight of 0.
        return where(
            x._tensor(size - length, int64) == 0,
            resampled(x, axis, nearest[:, None].clip(0, last), source[:, None] * 0 + 1),
            total,
        )
    return total
