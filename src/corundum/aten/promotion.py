"""PyTorch's type promotion, and elementwise functions that follow it."""

from collections.abc import Callable
from typing import Any, TypeAlias

from corundum.ir.dtypes import (
    INTEGER,
    DType,
    Number,
    bool_,
    compute_dtype,
    extremes,
    float32,
    int64,
    is_floating,
    promote,
)
from corundum.tensor import Tensor
from corundum.tensor.tensor import from_number

Operand: TypeAlias = Tensor | Number


def _category(dtype: DType) -> int:
    return 0 if dtype == bool_ else 2 if is_floating(dtype) else 1


def result_type(*operands: Operand) -> DType:
    """Tensors with axes decide. Those with none, and then numbers, count only if they are of a higher category."""
    by_priority: list[DType | None] = [None] * 3
    for x in operands:
        if isinstance(x, Tensor):
            priority, dtype = int(not x.ndim), x.dtype
        else:
            priority, dtype = 2, bool_ if isinstance(x, bool) else int64 if isinstance(x, int) else float32
        known = by_priority[priority]
        by_priority[priority] = dtype if known is None else promote(known, dtype)
    return max((dtype for dtype in by_priority if dtype is not None), key=_category)


def floating_type(*operands: Operand) -> DType:
    return dtype if is_floating(dtype := result_type(*operands)) else float32


def converted(x: Operand, dtype: DType | None, device: str = "cpu") -> Tensor:
    """`x` as a tensor of `dtype`: itself if it is one. An integer that does not fit wraps round."""
    if isinstance(x, Tensor):
        return x if dtype is None or x.dtype == dtype else x.astype(dtype)
    dtype = result_type(x) if dtype is None else dtype
    if type(x) is int and dtype in INTEGER:
        lowest, highest = extremes(dtype)
        x = (x - lowest) % (highest - lowest + 1) + lowest
    return from_number(x, dtype, device)


def together(dtype: DType, *operands: Operand) -> list[Tensor]:
    device = next((x.device for x in operands if isinstance(x, Tensor)), "cpu")
    return [converted(x, dtype, device) for x in operands]


def promoted(*operands: Operand) -> list[Tensor]:
    return together(result_type(*operands), *operands)


def widened(x: Tensor) -> Tensor:
    """In the dtype that arithmetic on it is done in."""
    return converted(x, compute_dtype(x.dtype))


def elementwise(formula: Callable[..., Any], *operands: Operand, floating: bool = False) -> Tensor:
    """`formula` of the promoted operands, which with `floating` are floats. Half precision is rounded once."""
    dtype = floating_type(*operands) if floating else result_type(*operands)
    return converted(formula(*together(compute_dtype(dtype), *operands)), dtype)


def scaled(x: Tensor, factor: Number) -> Tensor:
    """`x * factor` in the dtype of `x`. A symbolic factor is not compared with one, as that would be a guard."""
    return x if type(factor) in (int, float, bool) and factor == 1 else x * converted(factor, x.dtype, x.device)
