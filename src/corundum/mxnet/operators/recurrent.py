"""The fused recurrent operator, whose weights and biases all lie in one vector."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Literal, NamedTuple

from corundum import ops
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.registry import Attributes, operator
from corundum.nn import functional as F
from corundum.nn.modules.recurrent import joined, recur, rows_of
from corundum.primitives.nn.cells import Cell, Elman, GruResetAfter, Lstm
from corundum.primitives.nn.recurrence import CheckLengths, Recurrence
from corundum.tensor import Tensor

CELLS: dict[str, Cell] = {
    "gru": GruResetAfter(),
    "lstm": Lstm(),
    "rnn_relu": Elman("relu"),
    "rnn_tanh": Elman("tanh"),
}
_MOST_LAYERS = 4096


class _Stack(NamedTuple):
    """The sizes of the layers. A *pass* is one direction of one layer."""

    mode: str
    units: int
    layers: int
    directions: int
    projection: int | None

    @property
    def width(self) -> int:
        """Of a hidden state."""
        return self.projection or self.units

    def pieces(self, inputs: int) -> list[tuple[int, str, Shape]]:
        """What the vector holds, in its order: every pass's weights, then every pass's biases."""
        require(0 < self.layers <= _MOST_LAYERS, f"num_layers must be between 1 and {_MOST_LAYERS}.")
        rows, passes = CELLS[self.mode].gates * self.units, range(self.layers * self.directions)
        pieces: list[tuple[int, str, Shape]] = []
        for number in passes:
            columns = inputs if number < self.directions else self.width * self.directions
            pieces += [(number, "i2h_weight", (rows, columns)), (number, "h2h_weight", (rows, self.width))]
            if self.projection:
                pieces.append((number, "h2r_weight", (self.projection, self.units)))
        return pieces + [(number, name, (rows,)) for number in passes for name in ("i2h_bias", "h2h_bias")]

    def shapes(self, data: Shape) -> Mapping[str, Shape]:
        require(len(data) == 3, "the data must be [steps, batch, features].")
        _, batch, inputs = data
        return {
            "parameters": (sum(prod(shape) for _, _, shape in self.pieces(inputs)) if inputs else 0,),
            "state": (self.layers * self.directions, batch, self.width),
            "state_cell": (self.layers * self.directions, batch, self.units),
            "sequence_length": (batch,),
        }

    def unpacked(self, parameters: Tensor, inputs: int) -> list[dict[str, Tensor]]:
        passes: list[dict[str, Tensor]] = [{} for _ in range(self.layers * self.directions)]
        start = 0
        for number, name, shape in self.pieces(inputs):
            passes[number][name] = parameters[start : start + prod(shape)].reshape(shape)
            start += prod(shape)
        return passes


def _stack(a: Attributes) -> _Stack:
    return _Stack(a.mode, a.state_size, a.num_layers, 1 + a.bidirectional, a.projection_size)


@operator(
    "RNN",
    uses=lambda a: {"state_cell": a.mode == "lstm", "sequence_length": a.use_sequence_length},
    shapes=lambda data, a: _stack(a).shapes(data),
    outputs=lambda a: 1 + a.state_outputs * CELLS[a.mode].states,
    output_names=("output", "state_output", "statecell_output"),
    mixed_dtypes=True,
)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Literal["gru", "lstm", "rnn_relu", "rnn_tanh"],
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    training: bool,
) -> Sequence[Tensor]:
    """Recurrent layers over `[steps, batch, features]`, with dropout `p` between them.

    `parameters` holds every layer's weights, then every bias. The gates' order is i, f, g, o in an LSTM, and r, z, n in
    a GRU. `state_outputs` adds the final states. Past its `sequence_length`, a sample gives zeros.

    An LSTM with a projection or state clipping is unrolled, so it is slower to compile and to run.
    """
    stack = _Stack(mode, state_size, num_layers, 1 + bidirectional, projection_size)
    given = {"parameters": parameters, "state": state, "state_cell": state_cell, "sequence_length": sequence_length}
    for name, shape in stack.shapes(data.shape).items():
        operand = given[name]
        require(operand is None or operand.shape == shape, f"{name} must have the shape {shape}.")
    states = [state] if state_cell is None else [state, state_cell]
    require(all(x.dtype == data.dtype for x in (parameters, *states)), "the data, weights and states need one dtype.")
    bounds = _Bounds(lstm_state_clip_min, lstm_state_clip_max, lstm_state_clip_nan)
    plain = not projection_size and bounds.low is None and bounds.high is None
    require(plain or mode == "lstm", "only an LSTM has a projection or a clipped state.")
    lengths = [] if sequence_length is None else [CheckLengths(len(data))(sequence_length.detach().astype(int64))]

    x, finals, hiddens = data, [], []
    for number, weights in enumerate(stack.unpacked(parameters, data.shape[2])):
        terms = F.linear(rows_of(x), weights["i2h_weight"], weights["i2h_bias"])
        terms, initial = terms.reshape(*x.shape[:2], terms.shape[1]), [each[number : number + 1] for each in states]
        recurrence = Recurrence(CELLS[mode], reverse=bool(number % stack.directions))
        if plain:
            wide = (weights[name].astype(compute_dtype(x.dtype)) for name in ("h2h_weight", "h2h_bias"))
            hidden, final = recur(recurrence, terms, joined(initial), *wide, *lengths)[:2]
            finals.append([final[i : i + 1] for i in range(len(states))])
        else:
            hidden, *last = _unrolled_lstm(terms, initial, weights, recurrence.reverse, bounds, lengths)
            finals.append(last)
        hiddens.append(hidden)
        if len(hiddens) == stack.directions:
            between = training and number < num_layers * stack.directions - 1
            x, hiddens = F.dropout(joined(hiddens, axis=2), p, between), []
    return [x, *map(joined, zip(*finals, strict=True))]


class _Bounds(NamedTuple):
    low: float | None
    high: float | None
    clips_nan: bool

    def hold(self, memory: Tensor) -> Tensor:
        if self.clips_nan and self.low is not None:
            memory = ops.where(ops.isnan(memory), self.low, memory)
        return ops.clip(memory, self.low, self.high)


def _unrolled_lstm(
    terms: Tensor,
    initial: Sequence[Tensor],
    weights: Mapping[str, Tensor],
    reverse: bool,
    bounds: _Bounds,
    lengths: Sequence[Tensor],
) -> Sequence[Tensor]:
    """The hidden states and the two final ones, step by step: the native recurrence has no projection or clipping."""
    (hidden, memory), outputs = (each[0] for each in initial), []
    for step in range(len(terms))[:: -1 if reverse else 1]:
        sums = terms[step] + F.linear(hidden, weights["h2h_weight"], weights["h2h_bias"])
        i, f, g, o = ops.unstack(sums.reshape(len(sums), 4, memory.shape[1]), axis=1)
        kept = bounds.hold(F.sigmoid(f) * memory + F.sigmoid(i) * F.tanh(g))
        out = F.sigmoid(o) * F.tanh(kept)
        out = F.linear(out, weights["h2r_weight"]) if "h2r_weight" in weights else out
        if lengths:
            active = (lengths[0] > step)[:, None]
            hidden, memory = ops.where(active, out, hidden), ops.where(active, kept, memory)
            outputs.append(ops.where(active, out, 0))
        else:
            hidden, memory = out, kept
            outputs.append(out)
    return ops.stack(outputs[:: -1 if reverse else 1]), hidden[None], memory[None]
