"""Gradients of operations on arrays: record them, then go backward.

`create_graph=True` gives higher derivatives. Where an operator has none, such as `RNN`, `max`, a loss head or a
`Function`, going backward through its gradient is an error. Gradients pass through integers only in `Cast`.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from corundum import ops, tensor
from corundum.mxnet.base import MXNetError, require
from corundum.mxnet.idioms import as_list
from corundum.mxnet.modes import entered, modes
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.functions import ZeroGradient, apply
from corundum.mxnet.ndarray.gradients import GradientLeaf, fill_gradients, gradients_of, mark
from corundum.tensor import Tensor

__all__ = [
    "Function",
    "backward",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """Inside this block, operations are recorded for `backward`, and by default layers behave as in training."""
    return entered(recording=True, training=train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """Inside this block, nothing is recorded, and by default layers behave as in prediction."""
    return entered(recording=False, training=train_mode)


def train_mode() -> AbstractContextManager[None]:
    """Inside this block, layers behave as in training, whether or not they are recorded."""
    return entered(training=True)


def predict_mode() -> AbstractContextManager[None]:
    """Inside this block, layers behave as in prediction, whether or not they are recorded."""
    return entered(training=False)


def is_recording() -> bool:
    """Whether operators are being recorded for `backward`."""
    return modes.recording


def is_training() -> bool:
    """Whether operators such as `Dropout` behave as in training."""
    return modes.training


def set_recording(is_recording: bool) -> bool:
    """Start or stop recording, and return the earlier state."""
    before, modes.recording = modes.recording, bool(is_recording)
    return before


def set_training(train_mode: bool) -> bool:
    """Choose how layers behave, and return the earlier state."""
    before, modes.training = modes.training, bool(train_mode)
    return before


def _with_gradients(heads: Any, head_grads: Any) -> tuple[list[NDArray], list[NDArray | None]]:
    return as_list(heads), [None] * len(as_list(heads)) if head_grads is None else as_list(head_grads)


def mark_variables(variables: Any, gradients: Any, grad_reqs: str | Sequence[str] = "write") -> None:
    """Make arrays variables, each with the array that is to receive its gradient."""
    variables, buffers = as_list(variables), as_list(gradients)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    require(len(variables) == len(buffers) == len(requests), "Each variable needs one gradient and one grad_req.")
    for variable, buffer, request in zip(variables, buffers, requests, strict=True):
        mark(variable, buffer, request)


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    """Leave the gradients of `heads`, an array or a list, in the `grad` of each variable behind them."""
    fill_gradients(*_with_gradients(heads, head_grads), retain_graph, train_mode)


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """The gradients of `heads` for `variables`, as new arrays. Each variable's own `grad` stays as it is.

    With `create_graph` they are recorded, for higher derivatives, and `retain_graph` is the default.
    """
    retain = create_graph if retain_graph is None else retain_graph
    found = gradients_of(*_with_gradients(heads, head_grads), retain, train_mode, create_graph)
    results = []
    for position, variable in enumerate(as_list(variables)):
        if not isinstance(leaf := variable._edge, GradientLeaf) or leaf not in found:
            raise MXNetError(f"The heads were not computed from variable {position}, or it lacks attach_grad().")
        gradient = found[leaf]
        results.append(NDArray(ops.zeros_like(variable.tensor) if gradient is None else gradient, variable.context))
        if create_graph and results[-1]._edge is None:  # A constant, whose own gradient is zero.
            results[-1]._edge = ZeroGradient([leaf], [variable._spec], 1, ()), 0
    return results if isinstance(variables, list | tuple) else results[0]


class Function:
    """An operation with its own gradient. Subclass it with `forward` and `backward`, and call each instance once."""

    saved_tensors: tuple[Any, ...] = ()
    _used = False

    def save_for_backward(self, *args: Any) -> None:
        self.saved_tensors = args

    def forward(self, *inputs: NDArray) -> Any:
        """An array, or a tuple of them."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward method.")

    def backward(self, *output_grads: NDArray) -> Any:
        """A gradient for each input, given one for each output."""
        raise NotImplementedError(f"{type(self).__name__} defines no backward method.")

    def __call__(self, *inputs: NDArray) -> Any:
        require(not self._used, f"Each {type(self).__name__} can be called only once. Make another.")
        self._used = True
        with entered(recording=False):
            returned = self.forward(*inputs)
        if not modes.recording:
            return returned
        values = tuple(output.tensor for output in as_list(returned))
        outputs = apply(lambda *tensors: _Recorded.apply(self, values, *tensors), inputs)
        return outputs[0] if isinstance(returned, NDArray) else type(returned)(outputs)


class _Recorded(tensor.Function):
    @staticmethod
    def forward(context: Any, function: Function, outputs: tuple[Tensor, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
        context.function, context.count = function, len(inputs)
        return outputs

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        found = as_list(context.function.backward(*map(NDArray, grads)))
        name = type(context.function).__name__
        require(len(found) == context.count, f"{name}.backward gave {len(found)} gradients for {context.count} inputs.")
        return None, None, *(gradient.tensor for gradient in found)
