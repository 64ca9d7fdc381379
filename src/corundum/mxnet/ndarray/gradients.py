"""MXNet's variables on corundum's tape: each has an array for its gradient, and a rule for writing to it."""

from collections.abc import Sequence

from corundum import ops
from corundum.ir.errors import GradientError
from corundum.mxnet.base import MXNetError, require
from corundum.mxnet.modes import entered
from corundum.mxnet.ndarray.handle import Handle
from corundum.tensor import Tensor
from corundum.tensor.autograd.engine import propagate
from corundum.tensor.autograd.tape import Edge, edges_behind

_REQUESTS = ("write", "add", "null")


class GradientLeaf(Tensor):
    """The leaf that an array's gradients go to. It holds none of the array's values, so it pins no memory."""

    __slots__ = ("buffer", "fresh", "request")

    def __init__(self, buffer: Handle, request: str) -> None:
        super().__init__(0.0, requires_grad=True)
        self.buffer, self.request = buffer, request
        self.fresh = False
        """Whether `backward` has come here since a `Trainer` last used the gradient."""

    def receive(self, gradient: Tensor | None) -> None:
        self.fresh = True
        if self.request == "write":
            self.buffer.write(ops.zeros_like(self.buffer.tensor) if gradient is None else gradient)
        elif self.request == "add" and gradient is not None:
            self.buffer.write(self.buffer.tensor + gradient)


def require_request(request: str) -> None:
    require(request in _REQUESTS, f"grad_req is one of {', '.join(map(repr, _REQUESTS))}, not {request!r}.")


def mark(array: Handle, buffer: Handle, request: str) -> None:
    require_request(request)
    require(array.shape == buffer.shape, f"{buffer._spec} cannot hold the gradient of {array._spec}.")
    array._edge = GradientLeaf(buffer, request)


def gradients_of(
    heads: Sequence[Handle], head_grads: Sequence[Handle | None], retain: bool, training: bool, taped: bool = False
) -> dict[Tensor, Tensor | None]:
    """The gradient of each leaf behind the heads, with None where it is zero. If `taped`, they have gradients too."""
    require(len(heads) == len(head_grads), f"There are {len(heads)} heads, but {len(head_grads)} head gradients.")
    with entered(recording=taped):
        seeds = [_seed(head, weights) for head, weights in zip(heads, head_grads, strict=True)]
    leaves = [edge for edge in edges_behind(edge for edge, _ in seeds) if isinstance(edge, Tensor)]
    with entered(recording=False, training=training):
        try:
            return dict.fromkeys(leaves) | propagate(seeds, retain=retain, taped=taped)
        except GradientError as error:
            raise MXNetError(str(error)) from error


def _seed(head: Handle, weights: Handle | None) -> tuple[Edge, Tensor]:
    if (edge := head._live_edge) is None:
        raise MXNetError(
            "This array has no recorded history to differentiate. Compute it under autograd.record() from an array "
            "with attach_grad(), and pass retain_graph=True to go backward through it more than once."
        )
    if weights is None:
        return edge, ops.ones_like(head.tensor)
    require(weights._spec == head._spec, f"{weights._spec} cannot be the head gradient of {head._spec}.")
    return edge, weights.tensor


def fill_gradients(heads: Sequence[Handle], head_grads: Sequence[Handle | None], retain: bool, training: bool) -> None:
    found = gradients_of(heads, head_grads, retain, training)
    with entered(recording=False):
        for leaf, gradient in found.items():
            if isinstance(leaf, GradientLeaf):
                leaf.receive(gradient)
            elif gradient is not None:  # A parameter of one of corundum's own modules.
                leaf.grad = Tensor(gradient) if leaf.grad is None else leaf.grad + gradient
