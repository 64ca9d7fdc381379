"""Gradient clipping, between `backward` and the optimizer's step. Both kinds work inside a compiled step."""

import math
from collections.abc import Iterable
from functools import reduce
from numbers import Real
from typing import Any

from corundum.ir.dtypes import compute_dtype, float32, float64, promote
from corundum.jit import compile
from corundum.jit.batches import with_gradients
from corundum.ops import asarray, clip, maximum, minimum
from corundum.primitives.checks import CheckOverflow
from corundum.primitives.reductions import sum_of_squares
from corundum.tensor import Tensor, no_grad


def _gradients(who: str, parameters: Any) -> list[list[Tensor]]:
    if not isinstance(parameters, Tensor | Iterable):
        raise TypeError(f"{who} takes tensors, such as model.parameters(), not a {type(parameters).__name__}.")
    tensors = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{who} takes tensors, such as model.parameters(), not a {type(tensor).__name__}.")
    return [[grad for _, grad in batch if grad.size] for batch in with_gradients(dict.fromkeys(tensors))]


def _limit(who: str, name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor) and value.size == 1:
        return value.detach().reshape(()).astype(float64)
    if not isinstance(value, Real) or value < 0 or value != value:
        raise ValueError(f"{who}: {name} must be a number of at least 0, not {value!r:.60}.")
    return asarray(1.0 * value, dtype=float64)


@compile(dynamic_axes={})
def _joined(total: Tensor, grads: list[Tensor], order: float) -> Tensor:
    """`total` with the powers of `grads`, in float64, where those of float32 numbers do not overflow."""
    for grad in grads:
        if order == math.inf:
            total = maximum(total, abs(grad).max().astype(float64))
        else:
            total = total + (sum_of_squares(grad) if order == 2 else (abs(grad.astype(float64)) ** order).sum())
    return total


@compile(dynamic_axes={})
def _multiply(grads: list[Tensor], factor: Tensor) -> None:
    for grad in grads:
        grad *= factor.astype(compute_dtype(grad.dtype))


@compile(dynamic_axes={})
def _clamp(grads: list[Tensor], limit: Tensor) -> None:
    for grad in grads:
        bound = limit.astype(grad.dtype)
        grad.copy_(clip(grad, -bound, bound))


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float | Tensor,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their norm, taken as one vector, is at most `max_norm`. Returns the norm before.

    `norm_type` is the order of the norm, and may be `inf`. With `error_if_nonfinite`, a norm that is NaN or infinite
    raises `FloatingPointError` and changes nothing.
    """
    who, order = "clip_grad_norm_", float(norm_type)
    batches, limit = _gradients(who, parameters), _limit(who, "max_norm", max_norm)
    if not order > 0:
        raise ValueError(f"{who}: norm_type must be above 0, not {norm_type}.")
    norm = asarray(0, dtype=float64)
    for grads in batches:
        norm = _joined(norm, grads, order)
    norm = norm if order == math.inf else norm ** (1 / order)
    if error_if_nonfinite:
        overflowed = ~(norm < math.inf)
        CheckOverflow(f"{who}: the norm of the gradients is NaN or infinite, so it cannot be clipped.")(overflowed)
    factor = minimum(limit / (norm + 1e-6), 1)
    for grads in batches:
        _multiply(grads, factor)
    return norm.astype(reduce(promote, (grad.dtype for grads in batches for grad in grads), float32))


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float | Tensor) -> None:
    """Hold each element of the gradients within `±clip_value`."""
    limit = _limit("clip_grad_value_", "clip_value", clip_value)
    for grads in _gradients("clip_grad_value_", parameters):
        _clamp(grads, limit)
