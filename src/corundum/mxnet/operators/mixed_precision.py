"""The optimizers' steps that are named `mp_`. Each works on `weight32`, a float32 copy of a half-precision weight."""

import inspect
from collections.abc import Callable
from typing import Any

from corundum.ir.dtypes import float32
from corundum.mxnet.base import require
from corundum.mxnet.operators import updates
from corundum.mxnet.operators.common import require_same_shapes
from corundum.mxnet.registry import Attributes, find, operator
from corundum.tensor import Tensor

Update = Callable[..., Tensor]


def _with_copy(plain: Update, writes_copy: bool = True) -> Callable[[Update], Update]:
    """Enter a function as the `mp_` form of `plain`, whose signature it takes, with `weight32` as the last input."""
    entry, signature = find(plain.__name__), inspect.signature(plain)
    weight, *others = (signature.parameters[name] for name in entry.inputs)
    parameters = [weight, *others, weight.replace(name="weight32"), *entry.attributes.values()]
    mutates = (*(entry.inputs[position] for position in entry.mutated(Attributes())), *["weight32"] * writes_copy)

    def register(function: Any) -> Update:
        function.__signature__ = signature.replace(parameters=parameters)
        function.__doc__ = f"`{entry.name}` for `weight32`, a float32 copy of the weight."
        return operator(f"mp_{entry.name}", mutates=mutates, mixed_dtypes=True)(function)  # type: ignore[no-any-return]

    return register


def _widened(weight: Tensor, grad: Tensor, *states: Tensor) -> Tensor:
    """The gradient in float32, for a step with a float32 copy of the weight among its `states`."""
    require_same_shapes(weight, grad, *states)
    require(weight.dtype == grad.dtype, "the weight and its gradient must have one dtype.")
    require(all(state.dtype == float32 for state in states), "weight32 and the state must be float32.")
    return grad.astype(float32)


def _register_descent(plain: Update) -> None:
    @_with_copy(plain)
    def descend(weight: Tensor, grad: Tensor, *states: Tensor, **settings: Any) -> Tensor:
        *moments, weight32 = states
        new = plain(weight32, _widened(weight, grad, *states), *moments, **settings)
        return updates.keep(weight32, new).astype(weight.dtype)


for _plain in (updates.sgd_update, updates.sgd_mom_update, updates.nag_mom_update):
    _register_descent(_plain)


@_with_copy(updates.lamb_update_phase1, writes_copy=False)
def _lamb_direction(
    weight: Tensor, grad: Tensor, mean: Tensor, var: Tensor, weight32: Tensor, *, rescale_grad: float, **settings: Any
) -> Tensor:
    rescaled = (_widened(weight, grad, mean, var, weight32) * rescale_grad).astype(grad.dtype)  # MXNet rounds here.
    return updates.lamb_update_phase1(weight32, rescaled.astype(float32), mean, var, **settings)


@_with_copy(updates.lamb_update_phase2)
def _lamb_step(weight: Tensor, g: Tensor, r1: Tensor, r2: Tensor, weight32: Tensor, **settings: Any) -> Tensor:
    _widened(weight, weight, g, weight32)
    return updates.keep(weight32, updates.lamb_update_phase2(weight32, g, r1, r2, **settings)).astype(weight.dtype)
