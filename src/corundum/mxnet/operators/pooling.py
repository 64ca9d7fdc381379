"""Pooling, with MXNet's three ways of rounding the size of the result."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from corundum import ops
from corundum.ir.dtypes import compute_dtype
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic
from corundum.mxnet.base import require
from corundum.mxnet.operators.layers import in_layout, per_axis, require_kernel_fits
from corundum.mxnet.registry import operator
from corundum.nn.functional.image_indexing import padded, touching
from corundum.nn.functional.pooling import averaged, cells_covered
from corundum.primitives.nn.pooling import MaxPool, SumPool
from corundum.primitives.nn.window import Window
from corundum.tensor import Tensor


def _window(data: Tensor, kernel: Shape, stride: Shape, pad: Shape) -> Window:
    require_kernel_fits(kernel, data)
    pad = per_axis("pad", pad, kernel, 0)
    window = Window(kernel, per_axis("stride", stride, kernel, 1), (1,) * len(kernel), pad, pad)
    window.slide(SumPool(window), data.spec)
    return window


def _extended(window: Window, image: Shape, convention: str) -> Window:
    """With the further padding at the end that admits the windows which overhang."""
    axes = list(zip(window.padded(image), window.size, window.stride, window.after, strict=True))
    if convention != "valid" and is_symbolic(image):  # The most that any length needs admits no further window.
        most = (after + stride - 1 if convention == "full" else size - 1 for _, size, stride, after in axes)
        return replace(window, after=tuple(most))
    if convention == "full":
        return replace(window, after=tuple(after + (size - length) % stride for length, size, stride, after in axes))
    if convention == "same":
        return replace(
            window, after=tuple(max(size - 1 - (length - 1) % stride, 0) for length, size, stride, _ in axes)
        )
    return window


def _summed(x: Tensor, window: Window) -> Tensor:
    return SumPool(window)(x.astype(compute_dtype(x.dtype))).astype(x.dtype)


def _pooled(x: Tensor, window: Window, pool_type: str, p_value: int | None) -> Tensor:
    """Every kind but the mean."""
    if pool_type == "max":
        return MaxPool(window)(x)
    require(pool_type == "sum" or p_value in (1, 2, 3), f"lp pooling needs a p_value of 1, 2 or 3, not {p_value}.")
    if pool_type == "sum" or p_value == 1:
        return _summed(x, window)
    if p_value == 2:
        return ops.sqrt(_summed(x * x, window))
    cubes = _summed(x * x * x, window)
    return ops.sign(cubes) * abs(cubes) ** (1 / 3)


def _global(x: Tensor, pool_type: str, p_value: int | None = None) -> Tensor:
    require(3 <= x.ndim <= 5, "the data needs batch, channels and one to three more axes.")
    if pool_type == "avg":
        return x.mean(tuple(range(2, x.ndim)), keepdims=True)
    if pool_type == "max" and is_symbolic(x.shape[2:]) and not x.requires_grad:  # The gradients differ at ties.
        return x.max(tuple(range(2, x.ndim)), keepdims=True)
    return _pooled(x, touching(x.shape[2:]), pool_type, p_value)


@operator("Pooling")
def pooling(
    data: Tensor,
    *,
    kernel: Shape = (),
    pool_type: Literal["avg", "lp", "max", "sum"] = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: Literal["full", "same", "valid"] = "valid",
    stride: Shape = (),
    pad: Shape = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Literal["NCDHW", "NCHW", "NCW", "NDHWC", "NHWC", "NWC"] | None = None,
) -> Tensor:
    """The maximum, mean, sum or p-norm of each window, or with `global_pool` of the whole image.

    The stride is 1 by default. "valid" rounds the size of the result down and "full" rounds it up. "same", which is
    for 1-D maxima, pads the end so that the size is `ceil(length / stride)`.

    A window that lies wholly in padding gives minus infinity as its maximum, and zero as its mean.
    """
    if global_pool:
        return in_layout(layout, partial(_global, pool_type=pool_type, p_value=p_value), data)
    if pooling_convention == "same":
        allowed = data.ndim == 3 and pool_type == "max" and not any(pad)
        require(allowed, "the convention 'same' is only for 1-D max pooling without pad.")
        pad = ()

    def pool(x: Tensor) -> Tensor:
        given, image = _window(x, kernel, stride, pad), x.shape[2:]
        window = _extended(given, image, pooling_convention)
        if pool_type != "avg":
            return _pooled(x, window, pool_type, p_value)
        cells = cells_covered(window, x, None if count_include_pad is False else given)
        return averaged(x, window, [counts.clip(1, None) for counts in cells])

    return in_layout(layout, pool, data)


@operator("Pooling_v1")
def pooling_v1(
    data: Tensor,
    *,
    kernel: Shape = (),
    pool_type: Literal["avg", "max", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["full", "valid"] = "valid",
    stride: Shape = (),
    pad: Shape = (),
) -> Tensor:
    """The old `Pooling`, in which padding is zeros even for a maximum, and a mean divides by the whole kernel."""
    if global_pool:
        return _global(data, pool_type)
    if pool_type == "max" and any(pad):
        data, pad = padded(data, pad, pad, "zeros"), ()
    window = _extended(_window(data, kernel, stride, pad), data.shape[2:], pooling_convention)
    if pool_type == "avg":
        return averaged(data, window, [np.array([window.taps])])
    return _pooled(data, window, pool_type, None)
