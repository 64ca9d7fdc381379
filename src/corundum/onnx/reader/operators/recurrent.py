"""`RNN`, `GRU` and `LSTM`, which reach the kernels of corundum's own recurrent layers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from corundum import ops
from corundum.aten.promotion import converted
from corundum.ir.dtypes import compute_dtype
from corundum.nn import functional as F
from corundum.nn.modules.recurrent import joined, recur, rows_of
from corundum.onnx.reader.operators.table import any_of, operator
from corundum.primitives.nn.cells import Cell, Elman, GruResetAfter, GruResetBefore, Lstm
from corundum.primitives.nn.recurrence import CheckLengths, Recurrence
from corundum.tensor import Tensor

Direction = Literal["forward", "reverse", "bidirectional"]
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_FREE = ("tanh", "relu", "sigmoid")


def _activations(given: Sequence[str], default: str, direction: str) -> list[list[str]]:
    """Those of each direction."""
    usual, count = default.split(), len(_REVERSED[direction])
    names = [name.lower() for name in given] or usual * count
    return [names[number * len(usual) :][: len(usual)] for number in range(count)]


def _lacking(default: str, choices: Sequence[str]) -> Callable[[Mapping[str, Any]], str]:
    def lacks(given: Mapping[str, Any]) -> str:
        chosen = _activations(given.get("activations", ()), default, given.get("direction", "forward"))
        others = any(" ".join(each) not in choices for each in chosen)
        return f"the activations {given['activations']!s:.80}" if others else any_of("peepholes")(given)

    return lacks


def _layer(
    cells: Sequence[Cell],
    gates: Sequence[int],
    x: Tensor,
    weights: tuple[Tensor, Tensor, Tensor | None],
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    direction: str,
    batch_first: bool,
) -> list[Tensor]:
    """`gates` are the places of the cell's gates among the operator's."""
    (w, r, b), units = weights, weights[1].shape[2]
    steps, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    extras = [] if lengths is None else [CheckLengths(steps)(lengths)]

    def in_order(rows: Tensor) -> Tensor:
        return joined([rows[gate * units : (gate + 1) * units] for gate in gates])

    hidden, finals = [], []
    for number, (cell, reverse) in enumerate(zip(cells, _REVERSED[direction], strict=True)):
        biases = ops.zeros(2 * w.shape[1], dtype=x.dtype, device=x.device) if b is None else b[number]
        projected = F.linear(rows_of(x), in_order(w[number]), in_order(biases)).reshape(*x.shape[:2], w.shape[1])
        zeros = ops.zeros((batch, units), dtype=x.dtype, device=x.device)
        state = ops.stack([zeros if s is None else s[:, number] if batch_first else s[number] for s in initial])
        own = (converted(in_order(each), compute_dtype(projected.dtype)) for each in (r[number], biases[w.shape[1] :]))
        sequence, final, *_ = recur(Recurrence(cell, batch_first, reverse), projected, state, *own, *extras)
        hidden.append(sequence)
        # As in ONNX Runtime, a sample without steps ends in zeros, and not in its initial state.
        finals.append(final if lengths is None else ops.where(lengths[:, None] > 0, final, 0))
    return [ops.stack(hidden, axis=1 + batch_first), *ops.unstack(ops.stack(finals, axis=1 + batch_first))]


@operator("RNN", outputs=2, lacks=_lacking("tanh", _FREE))
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: bool = False,
) -> list[Tensor]:
    cells = [Elman(name) for (name,) in _activations(activations, "tanh", direction)]
    return _layer(cells, [0], x, (w, r, b), lengths, [h], direction, layout)


@operator("GRU", outputs=2, lacks=_lacking("sigmoid tanh", [f"sigmoid {name}" for name in _FREE]))
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: bool = False,
    linear_before_reset: bool = False,
) -> list[Tensor]:
    kind = GruResetAfter if linear_before_reset else GruResetBefore
    cells = [kind(name) for _, name in _activations(activations, "sigmoid tanh", direction)]
    return _layer(cells, [1, 0, 2], x, (w, r, b), lengths, [h], direction, layout)


@operator("LSTM", outputs=3, lacks=_lacking("sigmoid tanh tanh", ["sigmoid tanh tanh"]))
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: bool = False,
) -> list[Tensor]:
    return _layer([Lstm()] * len(_REVERSED[direction]), [0, 2, 3, 1], x, (w, r, b), lengths, [h, c], direction, layout)
