"""Tensors made from a shape and a rule. `options` are `dtype`, `layout`, `device`, `pin_memory` and `memory_format`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from corundum import ops
from corundum.aten.promotion import Operand, converted, result_type
from corundum.aten.table import operator, refuse_if
from corundum.backends import backend_for
from corundum.ir.dtypes import INTEGER, DType, Number, float32, float64, int64
from corundum.ir.symbolic import maximum
from corundum.ops.arguments import as_shape
from corundum.tensor import Tensor


def placement(options: Mapping[str, Any], dtype: DType = float32, device: str = "cpu") -> tuple[DType, str]:
    """The dtype and the device that the options ask for, or else these."""
    layout = options.get("layout")
    refuse_if(layout is not None and not layout.endswith("strided"), f"the layout {layout}")
    refuse_if(options.get("generator") is not None, "draws from a generator of PyTorch's")
    wanted = options.get("dtype")
    return dtype if wanted is None else wanted, backend_for(options.get("device") or device).device


def filled(shape: Sequence[int], value: Operand, dtype: DType, device: str) -> Tensor:
    """A broadcast number, which takes no memory and fuses with whatever reads it."""
    return converted(value, dtype, device)._on(device)._broadcast(as_shape(shape))


@operator("full")
def full(size: Sequence[int], fill_value: Number, **options: Any) -> Tensor:
    return filled(size, fill_value, *placement(options, result_type(fill_value)))


@operator("new_full")
def new_full(self: Tensor, size: Sequence[int], fill_value: Number, **options: Any) -> Tensor:
    return filled(size, fill_value, *placement(options, self.dtype, self.device))


@operator("full_like")
def full_like(self: Tensor, fill_value: Number, **options: Any) -> Tensor:
    return new_full(self, self.shape, fill_value, **options)


# What PyTorch leaves undefined is zero here.
operator("zeros empty.memory_format")(lambda size, **options: full(size, 0.0, **options))
operator("empty_strided")(lambda size, stride, **options: full(size, 0.0, **options))
operator("empty_permuted")(lambda size, physical_layout, **options: full(size, 0.0, **options))
operator("ones")(lambda size, **options: full(size, 1.0, **options))
operator("zeros_like empty_like")(lambda self, **options: full_like(self, 0, **options))
operator("ones_like")(lambda self, **options: full_like(self, 1, **options))
operator("new_zeros new_empty")(lambda self, size, **options: new_full(self, size, 0, **options))
operator("new_empty_strided")(lambda self, size, stride, **options: new_full(self, size, 0, **options))
operator("new_ones")(lambda self, size, **options: new_full(self, size, 1, **options))
operator("scalar_tensor")(lambda s, **options: filled((), s, *placement(options)))
operator("fill.Scalar fill.Tensor")(lambda self, value: filled(self.shape, value, self.dtype, self.device))
operator("zero")(lambda self: full_like(self, 0))


@operator("arange.start arange.start_step")
def arange(start: Number, end: Number, step: Number = 1, **options: Any) -> Tensor:
    dtype, device = placement(options, result_type(start, end, step, 0))
    if dtype in INTEGER and result_type(start, end, step) == float32:
        bounds = [math.trunc(x) if dtype == int64 else x for x in (start, end, step)]
        count = maximum(math.ceil((bounds[1] - bounds[0]) / bounds[2]), 0)
        return converted(ops.arange(count, device=device) * math.trunc(step) + math.trunc(start), dtype)
    return ops.arange(start, end, step, dtype=dtype, device=device)


@operator("arange")
def arange_to(end: Number, **options: Any) -> Tensor:
    return arange(0, end, **options)


@operator("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def linspace(start: Operand, end: Operand, steps: int, **options: Any) -> Tensor:
    dtype, device = placement(options)
    first, last = (converted(converted(x, dtype, device), float64).detach() for x in (start, end))
    position, step = ops.arange(steps, device=device), (last - first) / maximum(steps - 1, 1)
    # From the nearer end, so that both ends are exact.
    early = position < maximum(steps // 2, 1)
    return converted(ops.where(early, first + position * step, last - (steps - 1 - position) * step), dtype)


@operator("logspace logspace.Tensor_Tensor logspace.Tensor_Scalar logspace.Scalar_Tensor")
def logspace(start: Operand, end: Operand, steps: int, base: float = 10.0, **options: Any) -> Tensor:
    dtype, device = placement(options)
    return converted(base ** linspace(start, end, steps, dtype=float64, device=device), dtype)


@operator("eye eye.m")
def eye(n: int, m: int | None = None, **options: Any) -> Tensor:
    dtype, device = placement(options)
    return ops.eye(n, m, dtype=dtype, device=device)


@operator("tril_indices")
def tril_indices(row: int, col: int, offset: int = 0, **options: Any) -> Tensor:
    dtype, device = placement(options, int64)
    return ops.asarray(np.stack(np.tril_indices(int(row), int(offset), int(col))), dtype=dtype, device=device)


@operator("triu_indices")
def triu_indices(row: int, col: int, offset: int = 0, **options: Any) -> Tensor:
    dtype, device = placement(options, int64)
    return ops.asarray(np.stack(np.triu_indices(int(row), int(offset), int(col))), dtype=dtype, device=device)


@operator("hamming_window hamming_window.periodic hamming_window.periodic_alpha hamming_window.periodic_alpha_beta")
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    dtype, device = placement(options)
    if window_length <= 1:
        return filled((window_length,), 1, dtype, device)
    angles = ops.arange(window_length, dtype=float64, device=device) * (math.tau / (window_length - (not periodic)))
    return converted(alpha - beta * ops.cos(angles), dtype)


@operator("hann_window hann_window.periodic")
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    return hamming_window(window_length, periodic, 0.5, 0.5, **options)
