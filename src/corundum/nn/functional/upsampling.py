"""Resizing images."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import starmap
from operator import add
from typing import TypeAlias

import numpy as np

from corundum.checks import require_choice
from corundum.ir.dtypes import Array, compute_dtype, float32, is_floating
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import Sizes, per_axis, require_floating, require_tensor, spread
from corundum.nn.functional.image_indexing import pick, table, touching
from corundum.primitives.nn.pooling import SumUnpool
from corundum.signal.interpolation import cubic_weights, linear_weights
from corundum.tensor import Tensor

Factors: TypeAlias = float | Sequence[float]

_SMOOTH_AXES = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}


def check_resizing(
    who: str, size: Sizes | None, scale_factor: Factors | None, mode: str, align_corners: bool | None
) -> None:
    require_choice(who, "mode", mode, ("nearest", *_SMOOTH_AXES))
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{who} takes either size or scale_factor, not size={size} and scale_factor={scale_factor}.")
    if mode == "nearest" and align_corners is not None:
        raise ValueError(f"{who}: align_corners has no meaning in the mode 'nearest'.")


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the images of `[batch, channels, *image]` to `size`, or by `scale_factor`, rounding down.

    With `align_corners` the centres of the corner pixels stay in place, and otherwise the image's edges do.
    With `recompute_scale_factor` the pixels are spaced by the rounded size, and not by `scale_factor`.
    """
    check_resizing("interpolate", size, scale_factor, mode, align_corners)
    require_tensor("interpolate", input)
    image = input.shape[2:]
    if len(image) not in ((1, 2, 3) if mode == "nearest" else (_SMOOTH_AXES[mode],)) or 0 in image:
        axes = _SMOOTH_AXES.get(mode, "1 to 3")
        raise ShapeError(
            f"The mode {mode!r} takes batch, channels and {axes} image axes with pixels, not {input.spec}."
        )
    if size is None:
        factors = spread("interpolate", "scale_factor", scale_factor, len(image))
        sizes = tuple(math.floor(length * factor) for length, factor in zip(image, factors, strict=True))
        if min(sizes) < 1:
            raise ShapeError(f"scale_factor {scale_factor} leaves no pixels of {input.spec}.")
    else:
        sizes = per_axis("interpolate", "size", size, len(image))
    if size is None and not recompute_scale_factor:
        steps = [1 / factor for factor in factors]
    else:
        steps = [length / new for length, new in zip(image, sizes, strict=True)]
    if mode == "nearest":
        return _nearest(input, sizes, steps)
    require_floating("interpolate", input)
    x = input.astype(compute_dtype(input.dtype))
    for axis in reversed(range(len(image))):
        x = _resample_along(x, axis, sizes[axis], steps[axis], bool(align_corners), cubic=mode == "bicubic")
    return x.astype(input.dtype)


def _nearest(x: Tensor, sizes: tuple[int, ...], steps: list[float]) -> Tensor:
    axes = list(zip(x.shape[2:], sizes, steps, strict=True))
    if is_floating(x.dtype) and all(size % length == 0 and step == length / size for length, size, step in axes):
        return SumUnpool(touching(tuple(size // length for length, size, _ in axes)), sizes)(x)
    # In float32, whose rounding decides the pixels that fall on a boundary as it does in PyTorch.
    sources = [np.minimum(np.arange(size, dtype=float32) * step, length - 1) for length, size, step in axes]
    return pick(x, [source.astype(int) for source in sources])


def _resample_along(x: Tensor, axis: int, size: int, step: float, align_corners: bool, cubic: bool) -> Tensor:
    image = x.shape[2:]
    last = image[axis] - 1
    if size == image[axis] and (not cubic or align_corners or step == 1):
        return x
    source = np.linspace(0, last, size) if align_corners else (np.arange(size) + 0.5) * step - 0.5
    below, fraction = np.divmod(source if cubic else source.clip(0, last), 1)

    def term(move: int, weight: Array) -> Tensor:
        positions = (below.astype(int) + move).clip(0, last)
        neighbours = pick(x, [positions if i == axis else np.arange(length) for i, length in enumerate(image)])
        return neighbours * table(weight.reshape(size, *(1,) * (len(image) - axis - 1)), x)

    return reduce(add, starmap(term, (cubic_weights(fraction) if cubic else linear_weights(fraction)).items()))
