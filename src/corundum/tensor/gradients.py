"""Asking for gradients: `backward`, which adds them to the leaves, and `grad`, which returns them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from corundum.ir.dtypes import is_floating
from corundum.ir.errors import DeviceError, DTypeError, GradientError, ShapeError
from corundum.modes import GradientMode, modes
from corundum.tensor.autograd.engine import propagate
from corundum.tensor.autograd.tape import Edge, edge_of, edges_behind
from corundum.tensor.base import TensorBase
from corundum.tensor.views import UNREAD, invalidate, unlink

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor


class Gradients(TensorBase):
    __slots__ = ()

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` finds gradients for this tensor, or through it."""
        return self._live()._requires_grad

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        live = self._live()
        if required and not is_floating(live.dtype):
            raise DTypeError(f"Only floats have gradients, so {live.spec} cannot require one.")
        if not required and live._edge is not None:
            raise GradientError("Only a leaf can stop requiring gradients, and this tensor was computed. Detach it.")
        if required and not live._requires_grad:
            unlink(live)  # A leaf of its own from now on, as in x.detach().requires_grad_().
        live._requires_grad = bool(required)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether the tape ends here. Only leaves get a `grad`."""
        return self._live()._edge is None

    @property
    def grad(self) -> "Tensor | None":
        """The sum of the gradients that `backward` has found for this leaf, or None before the first."""
        live = self._live()
        if live._grad is UNREAD:
            assert live._trace is not None
            live._grad = live._trace.read_grad(live)
        return live._grad

    @grad.setter
    def grad(self, grad: "Tensor | None") -> None:
        if grad is not None:
            if not isinstance(grad, TensorBase):
                raise TypeError(f"grad is a tensor or None, not {type(grad).__name__}.")
            if grad.spec != self.spec:
                if grad.device != self.spec.device:
                    raise DeviceError(f"A gradient on {grad.device} cannot be that of a tensor on {self.spec.device}.")
                error = DTypeError if grad.shape == self.shape else ShapeError
                raise error(f"{grad.spec} cannot be the gradient of {self.spec}.")
        self._live()._grad = None if grad is None else grad._live()

    def backward(self, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False) -> None:
        """Add this tensor's gradient to the `grad` of every leaf that it was computed from.

        A tensor of several elements needs `gradient`, the weight of each. `retain_graph` allows another `backward`.
        With `create_graph`, the gradients have gradients in turn, and `retain_graph` is the default.
        """
        with GradientMode(create_graph):
            seed = _seed("backward", self._live(), gradient, "gradient")
            found = propagate([seed], retain=_retains(retain_graph, create_graph), taped=create_graph)
            if modes.trace is not None:
                modes.trace.require_inside(found)
            while found:
                leaf, share = found.popitem()
                if leaf._requires_grad and (earlier := leaf.grad) is None:
                    leaf.grad = share.copy()
                elif leaf._requires_grad:
                    leaf.grad = earlier + share
                    invalidate(earlier)  # A write to the old sum could no longer arrive.


def grad(
    outputs: "Tensor | Sequence[Tensor]",
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """For each of `inputs`, which need not be leaves, the gradient of the sum of `outputs`. No `grad` changes.

    `grad_outputs`, `retain_graph` and `create_graph` are as the arguments of `Tensor.backward`. With `allow_unused`,
    an input that no output was computed from gets None instead of raising an error.
    """
    results, sources = _live_tensors("outputs", outputs), _live_tensors("inputs", inputs)
    weights = grad_outputs if isinstance(grad_outputs, list | tuple) else [grad_outputs]
    if grad_outputs is None:
        weights = [None] * len(results)
    if len(weights) != len(results):
        raise GradientError(f"grad has {len(results)} outputs, but {len(weights)} grad_outputs.")
    wanted = [_wanted(position, source) for position, source in enumerate(sources)]
    with GradientMode(create_graph):
        seeds = [_seed("grad", *pair, "grad_outputs") for pair in zip(results, weights, strict=True)]
        if modes.trace is not None:
            modes.trace.require_apart(wanted, edges_behind(edge for edge, _ in seeds))
        found = propagate(seeds, retain=_retains(retain_graph, create_graph), taped=create_graph, wanted=wanted)
        for position, edge in enumerate(wanted):
            if edge not in found and not allow_unused:
                raise GradientError(
                    f"grad: no output was computed from input {position}, {sources[position].spec}. "
                    "Pass allow_unused=True to get None for it."
                )
        return tuple(found[edge].copy() if edge in found else None for edge in wanted)


def _retains(retain_graph: bool | None, create_graph: bool) -> bool:
    return create_graph if retain_graph is None else retain_graph


def _live_tensors(name: str, given: Any) -> list["Tensor"]:
    items = [given] if isinstance(given, TensorBase) or not np.iterable(given) else list(given)
    for item in items:
        if not isinstance(item, TensorBase):
            raise TypeError(f"The {name} of grad are tensors, not {type(item).__name__}.")
    if not items:
        raise ValueError(f"grad was given no {name}.")
    return [item._live() for item in items]


def _wanted(position: int, live: "Tensor") -> Edge:
    if (edge := edge_of(live)) is None:
        raise GradientError(
            f"grad: input {position}, {live.spec}, does not require gradients. "
            "Call requires_grad_() on it before computing the outputs."
        )
    return edge


def _seed(who: str, live: "Tensor", weights: Any, argument: str) -> tuple[Edge, "Tensor"]:
    if (edge := edge_of(live)) is None:
        raise GradientError(
            f"{who} of {live.spec}: nothing that it was computed from requires gradients, or no_grad was on."
        )
    if weights is None and live.spec.size != 1:
        raise GradientError(f"{who} of {live.spec}: reduce it to one element first, or pass `{argument}`.")
    if weights is None and not live.ndim and modes.trace is None:
        return edge, live._constant(1, live.dtype)
    seed = live._tensor(np.ones(live.shape) if weights is None else weights, live.dtype)._on(live.device)
    if seed.shape != live.shape:
        raise ShapeError(f"{who} of {live.spec}: the gradient {seed.spec} must have the same shape.")
    return edge, seed
