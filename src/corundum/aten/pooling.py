"""Pooling, in one to three dimensions."""

from collections.abc import Sequence
from math import prod
from typing import Any

from corundum import ops
from corundum.aten.axes import listed
from corundum.aten.creation import filled
from corundum.aten.scattering import scatter, scatter_add
from corundum.aten.table import operator
from corundum.nn import functional as F
from corundum.nn.arguments import Sizes, per_axis
from corundum.tensor import Tensor


def _stride(stride: Sizes, kernel_size: Sizes) -> Sizes:
    return listed(stride) or kernel_size


def _is_one_window(image: Sequence[int], kernel_size: Sizes, padding: Sizes, ceil_mode: bool) -> bool:
    """Whether a window is so large that it overhangs the whole image, which is how some models take its mean."""
    sizes = per_axis("avg_pool", "kernel_size", kernel_size, len(image))
    return ceil_mode and not any(listed(padding)) and all(size >= n for size, n in zip(sizes, image, strict=True))


def _enter(axes: int) -> None:
    avg_pool, max_pool, adaptive_avg_pool, adaptive_max_pool = (
        getattr(F, f"{name}_pool{axes}d") for name in ("avg", "max", "adaptive_avg", "adaptive_max")
    )

    @operator(f"avg_pool{axes}d")
    def average(
        self: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        if divisor_override is None and _is_one_window(self.shape[-axes:], kernel_size, padding, ceil_mode):
            return adaptive_avg_pool(self, 1)
        stride, divisor = _stride(stride, kernel_size), divisor_override and abs(divisor_override)
        out = avg_pool(self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor)
        return out if divisor == divisor_override else -out

    def maximum(with_indices: bool) -> Any:
        return lambda self, kernel_size, stride=(), padding=0, dilation=1, ceil_mode=False: max_pool(
            self, kernel_size, _stride(stride, kernel_size), padding, dilation, ceil_mode, with_indices
        )

    operator(f"max_pool{axes}d")(maximum(False))
    operator(f"max_pool{axes}d_with_indices")(maximum(True))
    operator(f"adaptive_max_pool{axes}d")(lambda self, output_size: adaptive_max_pool(self, output_size, True))
    operator(f"adaptive_avg_pool{axes}d" + f" _adaptive_avg_pool{axes}d" * (axes > 1))(
        lambda self, output_size: adaptive_avg_pool(self, output_size)
    )


for _axes in (1, 2, 3):
    _enter(_axes)


@operator("max_unpool2d max_unpool3d")
def max_unpool(
    self: Tensor, indices: Tensor, output_size: Sequence[int], stride: Sizes = (), padding: Sizes = 0
) -> Tensor:
    image = self.ndim - len(output_size)
    ground = filled((*self.shape[:image], prod(output_size)), 0, self.dtype, self.device)
    places, pixels = indices.flatten(image), self.flatten(image)
    out = scatter(ground, -1, places, pixels.detach())
    if self.requires_grad:  # Overlapping windows may have one winner, and PyTorch gives its gradient to each of them.
        out = scatter_add(out, -1, places, ops.where(ops.isfinite(pixels), pixels - pixels.detach(), 0))
    return out.reshape(*self.shape[:image], *output_size)
