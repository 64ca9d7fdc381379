"""Resizing images, and sampling them at given points. Positions are computed in the graph, so sizes stay symbolic."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from corundum.aten.table import operator, refuse_if
from corundum.ir.dtypes import is_floating
from corundum.nn import functional as F
from corundum.nn.functional.upsampling import antialiased, nearest_exact
from corundum.tensor import Tensor

Scales: TypeAlias = Sequence[float | None]
Resize: TypeAlias = Callable[[Tensor, Sequence[int], bool, Scales], Tensor]


def _interpolating(mode: str) -> Resize:
    def resize(x: Tensor, sizes: Sequence[int], align_corners: bool, scales: Scales) -> Tensor:
        refuse_if(mode != "nearest" and not is_floating(x.dtype), "smooth resizing of integers")
        corners = None if mode == "nearest" else align_corners
        if align_corners or not any(scales):
            return F.interpolate(x, sizes, None, mode, corners)
        out = F.interpolate(x, None, [scale or 1.0 for scale in scales], mode, corners)
        refuse_if(out.shape[2:] != tuple(sizes), "resizing by factors that do not give the size")
        return out

    return resize


def _steps(scales: Scales) -> list[float | None]:
    return [1 / scale if scale else None for scale in scales]


def _nearest_exact(x: Tensor, sizes: Sequence[int], align_corners: bool, scales: Scales) -> Tensor:
    return nearest_exact(x, sizes, _steps(scales))


def _antialiasing(*, cubic: bool) -> Resize:
    def resize(x: Tensor, sizes: Sequence[int], align_corners: bool, scales: Scales) -> Tensor:
        refuse_if(not is_floating(x.dtype), "smooth resizing of integers")
        return antialiased(x, sizes, _steps(scales), align_corners, cubic)

    return resize


def _enter(name: str, axes: int, resize: Resize) -> None:
    """Enter the overload that takes a size or factors, and the one that takes a size and a factor for each axis."""
    scale_names = ("scales",) if axes == 1 else ("scales_d", "scales_h", "scales_w")[-axes:]

    def by_either(input: Tensor, output_size: Any, align_corners: bool, scale_factors: Any) -> Tensor:
        if output_size is None:
            output_size = [math.floor(n * factor) for n, factor in zip(input.shape[2:], scale_factors, strict=True)]
        return resize(input, output_size, align_corners, scale_factors or [None] * axes)

    def by_size(self: Tensor, output_size: Any, align_corners: bool, *given: Any, **named: Any) -> Tensor:
        return resize(self, output_size, align_corners, [*given, *map(named.get, scale_names[len(given) :])])

    if "nearest" in name:
        operator(f"{name}.vec")(
            lambda input, output_size, scale_factors: by_either(input, output_size, False, scale_factors)
        )
        operator(name)(lambda self, output_size, *given, **named: by_size(self, output_size, False, *given, **named))
    else:
        operator(f"{name}.vec")(by_either)
        operator(name)(by_size)


for _axes, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _enter(f"upsample_nearest{_axes}d", _axes, _interpolating("nearest"))
    _enter(f"_upsample_nearest_exact{_axes}d", _axes, _nearest_exact)
    _enter(f"upsample_{_linear}{_axes}d", _axes, _interpolating(_linear))
_enter("upsample_bicubic2d", 2, _interpolating("bicubic"))
_enter("_upsample_bilinear2d_aa", 2, _antialiasing(cubic=False))
_enter("_upsample_bicubic2d_aa", 2, _antialiasing(cubic=True))


@operator("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    mode, outside = (
        ("bilinear", "nearest", "bicubic")[interpolation_mode],
        ("zeros", "border", "reflection")[padding_mode],
    )
    return F.grid_sample(input, grid, mode, outside, align_corners)


@operator("affine_grid_generator")
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    return F.affine_grid(theta, size, align_corners)
