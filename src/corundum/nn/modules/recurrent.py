"""Recurrent layers. Each direction of each layer is one matrix multiplication for all steps, then one recurrence."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import sqrt
from typing import Any, TypeAlias

import numpy as np

from corundum.checks import count, require_choice, require_fraction
from corundum.ir.dtypes import compute_dtype
from corundum.ir.errors import DTypeError, ShapeError
from corundum.nn import init
from corundum.nn.arguments import require_floating, require_shape
from corundum.nn.functional.dense import linear
from corundum.nn.functional.dropouts import dropout
from corundum.nn.layer_weights import Use
from corundum.nn.module import Module
from corundum.nn.parameter import Parameter, blank
from corundum.ops import concat, where, zeros
from corundum.primitives.elementwise.arithmetic import Iota
from corundum.primitives.nn.cells import Cell, Elman, Lstm
from corundum.primitives.nn.recurrence import CheckLengths, Recurrence
from corundum.primitives.shape.indexing import Take
from corundum.tensor import Tensor, asarray, is_grad_enabled

Lengths: TypeAlias = Tensor | Sequence[int] | np.ndarray[Any, Any]


class RecurrentLayers(Module):
    """What `RNN`, `LSTM` and `GRU` share. A *direction* is named by the suffix of its keys, such as `l1_reverse`."""

    _carried: Tensor | None
    """The final states of the last call, `[directions * cell.states, batch, hidden_size]`."""

    def __init__(
        self,
        cell: Cell,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        stateful: bool,
        device: str | None,
        dtype: Any,
    ) -> None:
        super().__init__()
        who = type(self).__name__
        self.input_size, self.hidden_size = count(who, "input_size", input_size), count(who, "hidden_size", hidden_size)
        self.num_layers = count(who, "num_layers", num_layers)
        require_fraction(who, "dropout", dropout)
        if dropout and num_layers == 1:
            warnings.warn(f"{who}: dropout acts between layers, so it does nothing with num_layers=1.", stacklevel=3)
        if stateful and bidirectional:
            raise ValueError(
                f"{who} cannot be both stateful and bidirectional: a reverse pass has no past to go on from."
            )
        self._cell, self.bias, self.batch_first, self.dropout = cell, bool(bias), bool(batch_first), dropout
        self.bidirectional, self.stateful = bool(bidirectional), bool(stateful)
        self.register_buffer("_carried", None, persistent=False)
        rows = cell.gates * self.hidden_size
        for layer in range(self.num_layers):
            inputs = self.hidden_size * (1 + self.bidirectional) if layer else self.input_size
            for direction in self._directions(layer):
                shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, self.hidden_size)}
                for name, shape in (shapes | ({"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {})).items():
                    self.register_parameter(f"{name}_{direction}", blank(shape, device, dtype))

    def _directions(self, layer: int) -> list[str]:
        return [f"l{layer}", f"l{layer}_reverse"][: 1 + self.bidirectional]

    def reset_parameters(self) -> None:
        """Give the parameters new first values."""
        bound = 1 / sqrt(self.hidden_size)
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        """The recurrence reads its own weights as floats."""
        return [(x, Use.LINEAR) for name, x in self._own(Parameter) if name.startswith("weight_ih")]

    def reset_state(self) -> None:
        """Forget the state that a `stateful` layer carries, so that the next call starts from zeros."""
        self._carried = None

    def forward(self, input: Tensor, hx: Any = None, lengths: Lengths | None = None) -> tuple[Tensor, Any]:
        """The last layer's hidden state at every step, and the final state of every layer and direction.

        Past its entry in `lengths`, a sample's input is ignored, its output is zero and its state stays as it was.

        A length of 0 returns the initial state, and one outside 0 to `steps` raises `ValueError`. A reverse pass starts
        at the sample's last step. A half-precision layer keeps its state in float32 between steps.
        """
        who, batch_axis = type(self).__name__, int(not self.batch_first)
        require_floating(who, input)
        if input.ndim not in (2, 3) or input.shape[-1] != self.input_size:
            axes = "batch, steps" if self.batch_first else "steps, batch"
            raise ShapeError(f"it takes [{axes}, {self.input_size}], with or without the batch axis, not {input.spec}.")
        batch_shape = (input.shape[batch_axis],) if input.ndim == 3 else ()
        x = input if batch_shape else input.reshape((*input.shape[:batch_axis], 1, *input.shape[batch_axis:]))
        initial = iter(self._initial(hx, x, batch_shape))
        if lengths is not None:
            lengths = CheckLengths(x.shape[1 - batch_axis])(self._lengths(lengths, x, batch_shape))
            x = self._without_padding(x, lengths)

        finals = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            passes = [self._recur(direction, x, next(initial), lengths) for direction in self._directions(layer)]
            x = joined([hidden for hidden, _ in passes], axis=2)
            finals += [final for _, final in passes]
        if self.stateful:
            self._carried = joined([final.detach() for final in finals])
        shape = (len(finals), *batch_shape, self.hidden_size)
        states = [joined([final[i : i + 1] for final in finals]).reshape(shape) for i in range(self._cell.states)]
        return x.reshape((*input.shape[:-1], x.shape[-1])), tuple(states) if len(states) > 1 else states[0]

    def _initial(self, hx: Any, x: Tensor, batch_shape: tuple[int, ...]) -> list[Tensor]:
        """Each direction's initial state, `[cell.states, batch, hidden_size]`."""
        who, states, batch = type(self).__name__, self._cell.states, x.shape[int(not self.batch_first)]
        directions = self.num_layers * (1 + self.bidirectional)
        if hx is not None:
            if states > 1 and not (isinstance(hx, tuple | list) and len(hx) == states):
                raise DTypeError(f"its initial state is a pair (h_0, c_0), not a {type(hx).__name__}.")
            if states == 1 and isinstance(hx, tuple | list):
                raise DTypeError(f"its initial state is one tensor, not a {type(hx).__name__}. Only LSTM takes a pair.")
            parts = hx if states > 1 else [hx]
            for name, part in zip(("h_0", "c_0"), parts, strict=False):
                require_floating(who, part)
                require_shape(who, name, part, (directions, *batch_shape, self.hidden_size))
            parts = [part.reshape((directions, batch, self.hidden_size)) for part in parts]
            return [joined([part[i : i + 1] for part in parts]) for i in range(directions)]
        if self._carried is None or not self.stateful:
            return [zeros((states, batch, self.hidden_size), dtype=x.dtype, device=x.device)] * directions
        if self._carried.shape[1] != batch:
            raise ShapeError(
                f"it carries the state of {self._carried.shape[1]} samples, and this batch has {batch}. "
                "Call reset_state() before a batch of another size."
            )
        return [self._carried[i * states : (i + 1) * states] for i in range(directions)]

    def _lengths(self, given: Lengths, x: Tensor, batch_shape: tuple[int, ...]) -> Tensor:
        lengths = given if isinstance(given, Tensor) else asarray(given, device=x.device)
        require_shape(type(self).__name__, "lengths", lengths, batch_shape)
        return lengths.reshape(batch_shape or (1,))

    def _without_padding(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Zeros in place of the padding, where a NaN would reach the weights' gradient even at a factor of zero."""
        rows = x.shape[0] * x.shape[1]
        position: Any = Iota((rows, 1)).like(x)
        outer, inner = position // x.shape[1], position % x.shape[1]
        sample, step = (outer, inner) if self.batch_first else (inner, outer)
        active = step < Take()(lengths.reshape((lengths.shape[0], 1)), sample.reshape((rows,)))
        return where(active, rows_of(x), 0).reshape(x.shape)

    def _recurrence(self, direction: str, epsilon: float | None = None) -> Recurrence:
        return Recurrence(self._cell, self.batch_first, direction.endswith("reverse"), epsilon)

    def _operands(self, direction: str, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The input's terms, a row for each step of each sample, then the recurrent weight and bias."""
        bias = getattr(self, f"bias_ih_{direction}") if self.bias else None
        projected = linear(rows_of(x), getattr(self, f"weight_ih_{direction}"), bias)
        return projected, self._wide(f"weight_hh_{direction}", projected), self._bias(f"hh_{direction}", projected)

    def _recur(self, direction: str, x: Tensor, state: Tensor, lengths: Tensor | None) -> Sequence[Tensor]:
        """One direction's hidden states and final state."""
        projected, weight, bias = self._operands(direction, x)
        projected, extras = projected.reshape((*x.shape[:2], weight.shape[0])), [] if lengths is None else [lengths]
        return recur(self._recurrence(direction), projected, state, weight, bias, *extras)[:2]

    def _wide(self, name: str, projected: Tensor) -> Tensor:
        """A parameter or a buffer, in the dtype that arithmetic on `projected` is done in."""
        tensor: Tensor = getattr(self, name)
        return tensor.astype(compute_dtype(projected.dtype))

    def _bias(self, side: str, projected: Tensor) -> Tensor:
        if self.bias:
            return self._wide(f"bias_{side}", projected)
        return zeros(projected.shape[-1:], dtype=compute_dtype(projected.dtype), device=projected.device)


def recur(recurrence: Recurrence, projected: Tensor, state: Tensor, *others: Tensor) -> Sequence[Tensor]:
    """The outputs of `recurrence`, which keeps a record only if a gradient may be asked for."""
    saves_gates = is_grad_enabled() and any(operand.requires_grad for operand in (projected, state, *others))
    return replace(recurrence, saves_gates=saves_gates).outputs(projected, state.astype(projected.dtype), *others)


def rows_of(sequence: Tensor) -> Tensor:
    """Both leading axes as one. A kernel over these rows does not depend on how many steps or samples there are."""
    return sequence.reshape((sequence.shape[0] * sequence.shape[1], sequence.shape[2]))


def joined(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat(parts, axis=axis) if len(parts) > 1 else parts[0]


class RNN(RecurrentLayers):
    """`h = f(W_ih x + b_ih + W_hh h + b_hh)`, where `f` is the `nonlinearity`: "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        stateful: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        require_choice("RNN", "nonlinearity", nonlinearity, ("tanh", "relu"))
        shared = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, stateful
        super().__init__(Elman(nonlinearity), *shared, device, dtype)
        self.nonlinearity = nonlinearity
        self.reset_parameters()


class LSTM(RecurrentLayers):
    """Long short-term memory. The state is a pair `(h, c)`. The gates' order is input, forget, cell, output."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        stateful: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        shared = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, stateful
        super().__init__(Lstm(), *shared, device, dtype)
        self.reset_parameters()
