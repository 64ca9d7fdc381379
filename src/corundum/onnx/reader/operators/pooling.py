"""Pooling and unpooling."""

from collections.abc import Mapping
from math import prod
from typing import Any, Literal

from corundum import ops
from corundum.aten import scattering
from corundum.aten.axes import with_trailing
from corundum.aten.promotion import converted, widened
from corundum.ir.dtypes import float32
from corundum.nn import functional as F
from corundum.nn.functional import pooling
from corundum.onnx.reader.operators.convolution import AutoPad, Sides, or_ones, padding, paired, spans
from corundum.onnx.reader.operators.table import Ints, operator
from corundum.primitives.nn.pooling import MaxPool, SumPool
from corundum.tensor import Tensor


def _image_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@operator("MaxPool", outputs=2)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
    outputs: int,
) -> Any:
    image, images = x.shape[2:], x if x.dtype in MaxPool.dtypes else x.astype(float32)
    sides = padding(image, spans(kernel_shape, dilations), strides, pads, auto_pad)
    settings = kernel_shape, strides or 1, sides, dilations or 1, ceil_mode and not auto_pad.startswith("SAME")
    if outputs < 2:
        return [converted(pooling.max_pool(images, *settings), x.dtype)]
    out, positions = pooling.max_pool(images, *settings, True)
    if storage_order:
        positions = sum(positions // prod(image[i + 1 :]) % n * prod(image[:i]) for i, n in enumerate(image))
    starts = ops.arange(prod(x.shape[:2]), device=x.device).reshape(x.shape[:2]) * prod(image)
    return converted(out, x.dtype), positions + with_trailing(starts, x.ndim)


def _sums(x: Tensor, kernel: Ints, strides: Ints, sides: Sides, dilations: Ints, ceil_mode: bool) -> Tensor:
    window = pooling.pooling_window("A pooling", len(kernel), kernel, strides or 1, sides, dilations or 1)
    return SumPool(pooling.rounded_up(window, x.shape[2:]) if ceil_mode else window)(x)


def _is_disputed(given: Mapping[str, Any]) -> bool:
    """ONNX's reference counts what a dilated window overhangs, and ONNX Runtime does not."""
    return bool(given.get("ceil_mode") and given.get("count_include_pad")) and max(given.get("dilations") or [1]) > 1


@operator("AveragePool", lacks=lambda given: _is_disputed(given) and "ceil_mode, count_include_pad and dilations")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sides = padding(x.shape[2:], spans(kernel_shape, dilations), strides, pads, auto_pad)
    ceil_mode = ceil_mode and not auto_pad.startswith("SAME")
    if max(dilations, default=1) == 1:
        return pooling.avg_pool(x, kernel_shape, strides or 1, sides, ceil_mode, count_include_pad)
    total = _sums(widened(x), kernel_shape, strides, sides, dilations, ceil_mode)
    cells = ops.ones((1, 1, *x.shape[2:]), dtype=total.dtype, device=x.device)
    if count_include_pad:
        cells, sides = F.pad(cells, [n for pair in reversed(sides) for n in pair], value=1), paired((), len(sides))
    counts = _sums(cells, kernel_shape, strides, sides, dilations, ceil_mode)
    return converted(total / counts, x.dtype)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sides = padding(x.shape[2:], spans(kernel_shape, dilations), strides, pads, auto_pad)
    ceil_mode = ceil_mode and not auto_pad.startswith("SAME")
    return converted(
        _sums(abs(widened(x)) ** p, kernel_shape, strides, sides, dilations, ceil_mode) ** (1 / p), x.dtype
    )


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_image_axes(x), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_image_axes(x), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return converted((abs(widened(x)) ** p).sum(_image_axes(x), keepdims=True) ** (1 / p), x.dtype)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Tensor, shape: Ints = (), *, kernel_shape: Ints, pads: Ints = (), strides: Ints = ()
) -> Tensor:
    axes = zip(x.shape[2:], kernel_shape, or_ones(strides, x.ndim - 2), paired(pads, x.ndim - 2), strict=True)
    shape = shape or [*x.shape[:2], *((n - 1) * stride + size - sum(ends) for n, size, stride, ends in axes)]
    return scattering.put(ops.zeros(tuple(shape), dtype=x.dtype, device=x.device), indices, x)
