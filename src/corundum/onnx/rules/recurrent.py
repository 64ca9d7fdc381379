"""Recurrences as `RNN`, `LSTM` and `GRU`, which absorb the projection of the inputs that precedes the loop."""

from typing import Any

import numpy as np

from corundum.ir.dtypes import int32
from corundum.ir.spec import Spec
from corundum.ir.symbolic import provably_equal
from corundum.onnx.graph import ExportError
from corundum.onnx.lowering import ExportedValue, constant, emit, emit_several, rule
from corundum.primitives.elementwise.arithmetic import Add, Copy, Maximum
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.cells import Cell, Elman, GruResetAfter, GruResetBefore, Lstm
from corundum.primitives.nn.normalization import Standardize
from corundum.primitives.nn.recurrence import Recurrence
from corundum.primitives.reductions import positions_along
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import Reshape, View, slice_along

_SATURATING = 1e4


def _operator(cell: Cell) -> tuple[str, tuple[int, ...], dict[str, Any]]:
    """The operator, the cell's gates in the operator's order, and its attributes."""
    if isinstance(cell, Elman):
        return "RNN", (0,), {"activations": [cell.activation.title()]}
    if isinstance(cell, Lstm):
        return "LSTM", (0, 3, 1, 2), {}
    if isinstance(cell, GruResetAfter | GruResetBefore):
        late = int(isinstance(cell, GruResetAfter))
        return "GRU", (1, 0, 2), {"activations": ["Sigmoid", cell.activation.title()], "linear_before_reset": late}
    raise ExportError(f"ONNX has no operator for {cell}")


def _affine(projected: ExportedValue) -> tuple[ExportedValue, ExportedValue, ExportedValue] | None:
    """The rows `x`, the weight and the bias, if `projected` is `x @ weight.T + bias` by way of fixed norms and sums."""
    width, (first, *others) = projected.shape[-1], projected.operands or [projected]
    if isinstance(projected.primitive, Reshape):
        return _affine(first) if provably_equal(first.shape[-1:], (width,)) else None
    if projected.primitive == MatMul(transposed=True) and others[0].ndim == 2:
        return first, others[0].astype(first.dtype), first._constant(0, first.dtype).broadcast((width,))
    if not isinstance(projected.primitive, Add | Standardize) or not provably_equal(first.shape, projected.shape):
        return None
    if any(other.ndim > 1 for other in others) or (inner := _affine(first)) is None:
        return None
    x, weight, bias = inner
    if isinstance(projected.primitive, Standardize):
        gain = projected.primitive.scale(others[1]) * others[2]
        weight = (weight * gain.reshape((-1, 1))).astype(x.dtype)
    return x, weight, projected.primitive(bias, *others)


def _identity(projected: ExportedValue) -> tuple[ExportedValue, ExportedValue, ExportedValue]:
    width = projected.shape[2]
    return projected, constant(np.eye(width, dtype=projected.dtype)), constant(np.zeros(width, projected.dtype))


def _is_zero(x: ExportedValue) -> bool:
    if isinstance(x.primitive, View | Copy | Concat):
        return all(map(_is_zero, x.operands))
    return x.constant is not None and not x.constant.any()


def _part(x: ExportedValue, number: int, size: int = 1) -> ExportedValue:
    return slice_along(x.shape, 0, range(number * size, (number + 1) * size))(x)


@rule(Recurrence)
def recurrence(
    primitive: Recurrence,
    projected: ExportedValue,
    state: ExportedValue,
    weight: ExportedValue,
    bias: ExportedValue,
    *extras: ExportedValue,
) -> list[ExportedValue]:
    if primitive.epsilon is not None or primitive.saves_gates:
        raise ExportError("this is its form for training")
    op_type, order, attributes = _operator(primitive.cell)
    lengths, (states, batch, units), dtype = primitive.extras(*extras).lengths, state.shape, projected.dtype
    x, input_weight, input_bias = _affine(projected) or _identity(projected)
    x = x.reshape((*projected.shape[:2], x.shape[-1]))
    x = x.transpose(1, 0, 2) if primitive.batch_first else x

    def packed(*parameters: ExportedValue) -> ExportedValue:
        joined = Concat(0)(*(_part(each.astype(dtype), gate, units) for each in parameters for gate in order))
        return joined.reshape((1, *joined.shape))

    ends = last = None
    if lengths is not None:
        # OpenVINO ignores lengths if shapes are dynamic. So the loop runs forward, and steps past an end are dropped.
        ends, last = Maximum()(lengths, lengths._constant(1, lengths.dtype)), lengths.reshape((batch, 1)) - 1
        x = _reversed(x, ends) if primitive.reverse else x
        past = positions_along(x, 0) > last
        x = past.select(0, x)
        if (
            op_type == "LSTM"
        ):  # Only its last cell state is given. One more feature shuts the gates that would change it.
            shutting = constant(np.repeat(np.array([-1, 1, 0, 0], dtype), units)[:, None] * _SATURATING)
            x, input_weight = Concat(2)(x, past.astype(dtype)), Concat(1)(input_weight.astype(dtype), shutting)
    inputs = [
        x,
        packed(input_weight),
        packed(weight),
        packed(input_bias, bias),
        None if ends is None else ends.astype(int32),
    ]
    inputs += [] if _is_zero(state) else [_part(state, number) for number in range(states)]
    direction = "reverse" if primitive.reverse and ends is None else "forward"
    sequence, *others = emit_several(op_type, 1 + states, *inputs, hidden_size=units, direction=direction, **attributes)
    hidden = ExportedValue(Spec((x.shape[0], batch, units), dtype), emit("Squeeze", sequence, [1]))
    finals = [ExportedValue(Spec((1, batch, units), dtype), value) for value in others]
    if ends is None or last is None:
        final = Concat(0)(*finals)
    else:
        finals[0] = (positions_along(x, 0) == last).select(hidden, 0).sum(0, keepdims=True)
        final, hidden = (last < 0).select(state, Concat(0)(*finals)), past.select(0, hidden)
        hidden = _reversed(hidden, ends) if primitive.reverse else hidden
    return [hidden.transpose(1, 0, 2) if primitive.batch_first else hidden, final]


def _reversed(sequence: ExportedValue, lengths: ExportedValue) -> ExportedValue:
    return sequence.emit_like("ReverseSequence", lengths, time_axis=0, batch_axis=1)
