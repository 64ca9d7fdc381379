"""One step of a recurrence, for loops that a whole-sequence layer cannot express."""

from collections.abc import Iterable
from math import sqrt
from typing import Any, ClassVar

from corundum.checks import count, require_choice
from corundum.ir.errors import DTypeError, ShapeError
from corundum.nn import init
from corundum.nn.arguments import require_floating, require_shape
from corundum.nn.functional.activations import relu, sigmoid, tanh
from corundum.nn.functional.dense import linear
from corundum.nn.layer_weights import Use
from corundum.nn.module import Module
from corundum.nn.parameter import blank
from corundum.ops import zeros
from corundum.tensor import Tensor


class RecurrentCell(Module):
    """Takes an input `[batch, input_size]` and states `[batch, hidden_size]`, with or without the batch axis."""

    _gates: ClassVar[int]

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__()
        who = type(self).__name__
        self.input_size, self.hidden_size = count(who, "input_size", input_size), count(who, "hidden_size", hidden_size)
        self.bias, rows = bool(bias), self._gates * self.hidden_size
        self.weight_ih = blank((rows, self.input_size), device, dtype)
        self.weight_hh = blank((rows, self.hidden_size), device, dtype)
        self.bias_ih = blank((rows,), device, dtype) if bias else None
        self.bias_hh = blank((rows,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give the parameters new first values."""
        bound = 1 / sqrt(self.hidden_size)
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        return [(self.weight_ih, Use.LINEAR), (self.weight_hh, Use.LINEAR)]

    def _checked_state(self, input: Tensor, state: Tensor | None) -> Tensor:
        who = type(self).__name__
        require_floating(who, input)
        if input.ndim not in (1, 2) or input.shape[-1] != self.input_size:
            raise ShapeError(f"it takes [batch, {self.input_size}], with or without the batch axis, not {input.spec}.")
        shape = (*input.shape[:-1], self.hidden_size)
        require_shape(who, "the state", state, shape)
        return zeros(shape, dtype=input.dtype, device=input.device) if state is None else state

    def _terms(self, input: Tensor, hidden: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each gate, the input's term and the state's."""
        x, y = linear(input, self.weight_ih, self.bias_ih), linear(hidden, self.weight_hh, self.bias_hh)
        gates = (slice(gate * self.hidden_size, (gate + 1) * self.hidden_size) for gate in range(self._gates))
        return [(x[..., gate], y[..., gate]) for gate in gates]


class RNNCell(RecurrentCell):
    """One step of `RNN`."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        require_choice("RNNCell", "nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        [(x, y)] = self._terms(input, self._checked_state(input, hx))
        return tanh(x + y) if self.nonlinearity == "tanh" else relu(x + y)


class GRUCell(RecurrentCell):
    """One step of `GRU`."""

    _gates = 3

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        hidden = self._checked_state(input, hx)
        *gates, (of_input, of_hidden) = self._terms(input, hidden)
        reset, update = (sigmoid(x + y) for x, y in gates)
        candidate = tanh(of_input + reset * of_hidden)
        return candidate + update * (hidden - candidate)


class LSTMCell(RecurrentCell):
    """One step of `LSTM`. The state is a pair `(h, c)`."""

    _gates = 4

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise DTypeError(f"its state is a pair (h, c), not a {type(hx).__name__}.")
        hidden, cell = (self._checked_state(input, state) for state in hx or (None, None))
        input_gate, forget_gate, candidate, output_gate = (x + y for x, y in self._terms(input, hidden))
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * tanh(candidate)
        return sigmoid(output_gate) * tanh(cell), cell
