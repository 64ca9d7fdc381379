"""Recurrent cells, which map `(input, states)` to `(output, states)` for one step, and `unroll` over many."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, ClassVar

from corundum.mxnet import ndarray, symbol
from corundum.mxnet.base import require
from corundum.mxnet.gluon.base import Block
from corundum.mxnet.gluon.block import HybridBlock
from corundum.mxnet.gluon.nn.basic_layers import deferred
from corundum.mxnet.gluon.nn.containers import Chain
from corundum.mxnet.idioms import as_list
from corundum.mxnet.name import Prefix

StateInfo = list[dict[str, Any]]
Step = tuple[Any, list[Any]]


def first_states(infos: StateInfo, prefix: str, func: Callable[..., Any], options: dict[str, Any]) -> list[Any]:
    """What `func` makes of each state's description. Only a symbol takes a name and a note of its layout."""
    if func.__module__.startswith(symbol.__name__):
        return [func(name=f"{prefix}{number}", **info | options) for number, info in enumerate(infos)]
    return [func(**{key: x for key, x in (info | options).items() if key != "__layout__"}) for info in infos]


def _functions(x: Any) -> Any:
    return symbol if isinstance(x, symbol.Symbol) else ndarray


def _steps(sequence: Any, length: int, axis: int) -> list[Any]:
    if isinstance(sequence, list | tuple):
        require(len(sequence) == length, f"There are {len(sequence)} steps to unroll, not {length}.")
        return list(sequence)
    parts = sequence.split(num_outputs=length, axis=axis, squeeze_axis=True)
    return list(parts) if isinstance(parts, symbol.Symbol) else as_list(parts)


class RecurrentCell(Block):
    """The base of cells. A subclass defines `state_info`, and the step."""

    _counter = -1
    """The number of the step, since `reset`."""

    def __call__(self, *args: Any) -> Any:
        self._counter += 1
        return super().__call__(*args)

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The `shape` of each state. By default they are those of the cells inside this one."""
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def _cells(self) -> list["RecurrentCell"]:
        return [child for child in self._children.values() if isinstance(child, RecurrentCell)]

    def _shared_out(self, states: Sequence[Any]) -> list[tuple["RecurrentCell", list[Any]]]:
        """Each cell inside this one, with its own states."""
        rest = iter(states)
        return [(cell, list(islice(rest, len(cell.state_info())))) for cell in self._cells()]

    def reset(self) -> None:
        """Prepare for another sequence."""
        self._counter = -1
        for cell in self._cells():
            cell.reset()

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        """The states before the first step, from `func(shape=..., **kwargs)`."""
        return first_states(self.state_info(batch_size), f"{self.prefix}begin_state_", func, kwargs)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        """The outputs and the last states of `length` steps. `inputs` is a list of steps, or all of them in `layout`.

        The outputs are a list, or with `merge_outputs` in `layout`. Past a sample's `valid_length` they are zeros, and
        its states are those at that length; they are then merged by default.
        """
        self.reset()
        axis = layout.index("T")
        steps = _steps(inputs, length, axis)
        F, first = _functions(steps[0]), steps[0]
        if begin_state is None:
            like = {"batch_size": len(first), "ctx": first.context, "dtype": first.dtype} if F is ndarray else {}
            begin_state = self.begin_state(func=F.zeros, **like)
        outputs, states = self._unrolled(steps, list(begin_state), valid_length)
        if valid_length is None:
            return F.stack(*outputs, axis=axis) if merge_outputs else outputs, states
        merged = F.SequenceMask(F.stack(*outputs, axis=axis), valid_length, use_sequence_length=True, axis=axis)
        return _steps(merged, length, axis) if merge_outputs is False else merged, states

    def _unrolled(self, steps: list[Any], states: list[Any], lengths: Any) -> Step:
        F, outputs, history = _functions(steps[0]), [], []
        for x in steps:
            output, states = self(x, states)
            outputs.append(output)
            history.append(states)
        if lengths is not None:
            stacks = (F.stack(*each) for each in zip(*history, strict=True))
            states = [F.SequenceLast(stack, lengths, use_sequence_length=True) for stack in stacks]
        return outputs, states


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell whose step is its `hybrid_forward`."""


class _Gated(HybridRecurrentCell):
    _gates: ClassVar[int]
    _state_count = 1

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._hidden_size, rows = hidden_size, self._gates * hidden_size
        self.i2h_weight = deferred(self, "i2h_weight", (rows, input_size), i2h_weight_initializer)
        self.h2h_weight = deferred(self, "h2h_weight", (rows, hidden_size), h2h_weight_initializer)
        self.i2h_bias = deferred(self, "i2h_bias", (rows,), i2h_bias_initializer)
        self.h2h_bias = deferred(self, "h2h_bias", (rows,), h2h_bias_initializer)

    def _settings(self) -> str:
        return f"{self.i2h_weight.shape[1] or None} -> {self._hidden_size}"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(self._state_count)]

    def _step(self, F: Any, of_input: Any, of_state: Any, states: Sequence[Any]) -> list[Any]:
        """The new states, of which the first is the output."""
        raise AssertionError("a subclass has the step")

    def hybrid_forward(self, F: Any, inputs: Any, states: Sequence[Any], **weights: Any) -> Step:
        rows = self._gates * self._hidden_size
        with Prefix(f"{self.prefix}t{self._counter}_"):  # Each step of a graph has names of its own.
            of_input, of_state = (
                F.FullyConnected(x, weights[f"{side}_weight"], weights[f"{side}_bias"], num_hidden=rows, name=side)
                for side, x in (("i2h", inputs), ("h2h", states[0]))
            )
            output, *others = self._step(F, of_input, of_state, states)
            output = F.identity(output, name="out") if F is symbol else output
        return output, [output, *others]


def _activated(F: Any, x: Any, activation: Any) -> Any:
    return F.Activation(x, act_type=activation) if isinstance(activation, str) else activation(x)


class RNNCell(_Gated):
    """Elman's cell. Its other arguments are those of `GRUCell`."""

    _gates = 1

    def __init__(self, hidden_size: int, activation: Any = "tanh", *args: Any, **kwargs: Any) -> None:
        super().__init__(hidden_size, *args, **kwargs)
        self._activation = activation

    def _alias(self) -> str:
        return "rnn"

    def _step(self, F: Any, of_input: Any, of_state: Any, states: Sequence[Any]) -> list[Any]:
        return [_activated(F, of_input + of_state, self._activation)]


class LSTMCell(_Gated):
    """A long short-term memory, whose states are its output and its memory. Its other arguments are `GRUCell`'s."""

    _gates, _state_count = 4, 2

    def __init__(
        self, *args: Any, activation: Any = "tanh", recurrent_activation: Any = "sigmoid", **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._activation, self._recurrent_activation = activation, recurrent_activation

    def _alias(self) -> str:
        return "lstm"

    def _step(self, F: Any, of_input: Any, of_state: Any, states: Sequence[Any]) -> list[Any]:
        i, f, g, o = (of_input + of_state).split(num_outputs=4)
        i, f, o = (_activated(F, x, self._recurrent_activation) for x in (i, f, o))
        memory = f * states[1] + i * _activated(F, g, self._activation)
        return [o * _activated(F, memory, self._activation), memory]


class GRUCell(_Gated):
    """A gated recurrent unit, whose reset gate applies after the state's product."""

    _gates = 3

    def _alias(self) -> str:
        return "gru"

    def _step(self, F: Any, of_input: Any, of_state: Any, states: Sequence[Any]) -> list[Any]:
        x, h = of_input.split(num_outputs=3), of_state.split(num_outputs=3)
        reset, keep = F.sigmoid(x[0] + h[0]), F.sigmoid(x[1] + h[1])
        return [(1 - keep) * F.tanh(x[2] + reset * h[2]) + keep * states[0]]


class SequentialRNNCell(Chain, RecurrentCell):
    """A stack of the cells that `add` was given. Its states are all of theirs, in one list."""

    def forward(self, inputs: Any, states: Sequence[Any]) -> Step:
        new = []
        for cell, own in self._shared_out(states):
            inputs, own = cell(inputs, own)
            new += own
        return inputs, new

    def _unrolled(self, steps: list[Any], states: list[Any], lengths: Any) -> Step:
        new = []
        for cell, own in self._shared_out(states):
            steps, own = cell.unroll(len(steps), steps, own, "TNC", False, lengths)
            new += own
        return steps, new


class HybridSequentialRNNCell(HybridRecurrentCell, SequentialRNNCell):
    """A `SequentialRNNCell` that can be a part of a `HybridBlock`."""

    forward = HybridBlock.forward

    def hybrid_forward(self, F: Any, inputs: Any, states: Sequence[Any]) -> Step:
        return SequentialRNNCell.forward(self, inputs, states)


class DropoutCell(HybridRecurrentCell):
    """Dropout between the cells of a stack. It has no states."""

    def __init__(self, rate: float, axes: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def hybrid_forward(self, F: Any, inputs: Any, states: list[Any]) -> Step:
        return F.Dropout(inputs, p=self._rate, axes=self._axes), states


class ResidualCell(HybridRecurrentCell):
    """Adds the input of `base_cell` to its output."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(prefix=f"{base_cell.prefix}residualcell")
        self.base_cell = base_cell

    def hybrid_forward(self, F: Any, inputs: Any, states: list[Any]) -> Step:
        output, states = self.base_cell(inputs, states)
        return output + inputs, states

    def _unrolled(self, steps: list[Any], states: list[Any], lengths: Any) -> Step:
        outputs, states = self.base_cell.unroll(len(steps), steps, states, "TNC", False, lengths)
        return [output + x for output, x in zip(outputs, steps, strict=True)], states


class BidirectionalCell(HybridRecurrentCell):
    """Joins the outputs of `l_cell`, which reads forward, and `r_cell`, which reads backward. It can only `unroll`."""

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self.l_cell, self.r_cell = l_cell, r_cell

    def hybrid_forward(self, F: Any, inputs: Any, states: list[Any]) -> Step:
        raise NotImplementedError("A BidirectionalCell needs the whole sequence. Call its unroll.")

    def _unrolled(self, steps: list[Any], states: list[Any], lengths: Any) -> Step:
        F, count, left = _functions(steps[0]), len(steps), len(self.l_cell.state_info())

        def turned(sequence: list[Any]) -> list[Any]:
            if lengths is None:
                return sequence[::-1]
            return _steps(F.SequenceReverse(F.stack(*sequence), lengths, use_sequence_length=True), count, 0)

        forth, first = self.l_cell.unroll(count, steps, states[:left], "TNC", False, lengths)
        back, second = self.r_cell.unroll(count, turned(steps), states[left:], "TNC", False, lengths)
        return [F.concat(*pair, dim=1) for pair in zip(forth, turned(back), strict=True)], first + second
