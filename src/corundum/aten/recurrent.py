"""Recurrent layers, which reach the same kernels as `nn.LSTM`, `nn.GRU` and `nn.RNN`, and their single steps."""

from collections.abc import Sequence
from typing import Any

from corundum import ops
from corundum.aten.promotion import converted
from corundum.aten.table import operator, refuse_if
from corundum.ir.dtypes import compute_dtype
from corundum.nn import functional as F
from corundum.nn.modules.recurrent import joined, recur, rows_of
from corundum.primitives.nn.cells import Cell, Elman, GruResetAfter, Lstm
from corundum.primitives.nn.recurrence import Recurrence
from corundum.tensor import Tensor


def one_direction(
    recurrence: Recurrence,
    x: Tensor,
    states: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Sequence[Tensor]:
    """The hidden state at every step, and the final states along a first axis. Each of `states` is `[batch, units]`."""
    projected = F.linear(rows_of(x), w_ih, b_ih).reshape(*x.shape[:2], w_ih.shape[0])
    dtype = compute_dtype(projected.dtype)
    bias = ops.zeros(w_hh.shape[0], dtype=dtype, device=x.device) if b_hh is None else converted(b_hh, dtype)
    return recur(recurrence, projected, joined([state[None] for state in states]), converted(w_hh, dtype), bias)[:2]


def _enter(name: str, cell: Cell) -> None:
    @operator(f"{name}.input")
    def layers(
        input: Tensor,
        hx: Any,
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        states, directions, count = hx if cell.states > 1 else [hx], 1 + bidirectional, 4 if has_biases else 2
        refuse_if(len(params) != num_layers * directions * count, "an LSTM with projections")
        x, finals = input, list[Tensor]()
        for layer in range(num_layers):
            x, hidden = F.dropout(x, dropout, train) if layer else x, []
            for reverse in (False, True)[:directions]:
                own, initial = params[len(finals) * count :][:count], [state[len(finals)] for state in states]
                steps, final = one_direction(Recurrence(cell, batch_first, reverse), x, initial, *own)
                hidden.append(steps)
                finals.append(final)
            x = joined(hidden, axis=2)
        return x, *(joined([final[i : i + 1] for final in finals]) for i in range(cell.states))

    @operator(f"{name}_cell")
    def step(
        input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
    ) -> Any:
        _, final = one_direction(Recurrence(cell), input[None], hx if cell.states > 1 else [hx], w_ih, w_hh, b_ih, b_hh)
        return ops.unstack(final) if cell.states > 1 else final[0]


_enter("lstm", Lstm())
_enter("gru", GruResetAfter("tanh"))
_enter("rnn_tanh", Elman("tanh"))
_enter("rnn_relu", Elman("relu"))
