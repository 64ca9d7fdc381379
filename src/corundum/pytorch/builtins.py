"""The operators of a graph that ATen lacks: arithmetic on sizes, constants, and two that steer gradients."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from corundum.ir.dtypes import DType
from corundum.ir.symbolic import example_of, maximum, minimum
from corundum.modes import no_grad
from corundum.ops import asarray
from corundum.tensor import Function, Tensor

_MOST_BITS = 4096


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """A graph may come from a file, which must not be able to repeat a list or to square a number for ever."""

    def checked(*numbers: Any) -> Any:
        for number in map(example_of, numbers):
            if not isinstance(number, int | float) or (isinstance(number, int) and number.bit_length() > _MOST_BITS):
                raise TypeError(f"Arithmetic on sizes cannot take this {type(number).__name__}.")
        return function(*numbers)

    return checked


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and example_of(exponent) > _MOST_BITS:
        raise OverflowError(f"A size cannot be raised to the power of {exponent}.")
    return base**exponent


def _integers(a: Any, b: Any) -> bool:
    return isinstance(a, int) and isinstance(b, int)


ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "mul", "truediv", "floordiv", "mod", "abs")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc", "log", "log2", "exp", "sin", "cos", "tanh")},
    "round": round,
    "pow": _power,
    "sqrt": lambda a: a**0.5,
    "float": lambda a: a * 1.0,
    "min": lambda a, b: minimum(a, b) if _integers(a, b) else min(a, b),
    "max": lambda a, b: maximum(a, b) if _integers(a, b) else max(a, b),
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "not": operator.not_,
    "where": lambda condition, a, b: a if condition else b,
}


def _constant(elements: list[Any], shape: list[int], dtype: DType, device: str) -> Tensor:
    return asarray(np.array(elements, dtype).reshape(shape), device=device)


def _untaped_write(old: Tensor, new: Tensor) -> Tensor:
    """The values of `new`, whose gradient goes to `old`, as after a write under `no_grad`."""
    result = old.copy()
    with no_grad():
        return result.copy_(new)


class _CustomGradient(Function):
    """A `torch.autograd.Function` whose forward pass has been computed. Its backward pass is a graph."""

    @staticmethod
    def forward(context: Any, backward: Any, results: Sequence[Tensor], saved: Sequence[Any], *_: Tensor) -> Any:
        context.graph, context.saved = backward, [x.detach().copy() if isinstance(x, Tensor) else x for x in saved]
        return tuple(results)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        return None, None, None, *context.graph([*grads, *context.saved], grads[0].device)


BUILTINS: dict[str, Callable[..., Any]] = {
    **{name: _on_numbers(function) for name, function in ARITHMETIC.items()},
    "size": lambda x, axis: x.shape[axis],
    "getitem": lambda results, position: results[operator.index(position)],
    "constant": _constant,
    "untaped_write": _untaped_write,
    "custom_gradient": _CustomGradient.apply,
}
