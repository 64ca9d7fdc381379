"""The time loop of a recurrent layer, and its gradient. What does not depend on the state stays outside the loop."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from corundum.ir.dtypes import INTEGER, Array, compute_dtype, int64
from corundum.ir.errors import DTypeError
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample
from corundum.ir.spec import Spec
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.cells import Cell, Elman, GruResetAfter, GruResetBefore, Lstm
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import slice_along, transpose_matrices, zeros

T = TypeVar("T")


def _reference(primitive: Primitive, *operands: Any) -> Any:
    return primitive.reference(*operands)


def _small(*shape: int) -> Draw:
    """Larger weights would make a sample chaotic."""
    return Draw(shape, -0.3, 0.3)


class CheckLengths(Primitive):
    """The lengths of sequences as int64, or a `ValueError` if one is negative or more than `steps`."""

    steps: int
    sized = ("steps",)
    kind, dtypes = Kind.CHECK, INTEGER
    samples = (Sample(Draw((19,), 0, 8), steps=7),)

    def infer(self, lengths: Spec) -> Spec:
        if lengths.dtype not in INTEGER:
            raise DTypeError(f"The lengths of sequences must be integers, not {lengths}.")
        return lengths.with_dtype(int64)

    def reference(self, lengths: Array) -> Array:
        bad = (lengths < 0) | (lengths > self.steps)
        if bad.any():
            raise ValueError(
                f"Sample {bad.argmax()} has the length {lengths[bad][0]}, but lengths must be between 0 and the "
                f"{self.steps} steps of the input."
            )
        return lengths.astype(int64)


class Extras(NamedTuple):
    """The optional operands, which follow the others."""

    lengths: Any = None
    scale: Any = None
    variance: Any = None


class RecurrenceBase(Primitive):
    """What a recurrence and its gradient share.

    Sequences are `[steps, batch, width]`, or `[batch, steps, width]` with `batch_first`. A state is `[cell.states,
    batch, units]`, and the weight `[cell.gates * units, units]`.

    There may be one extra operand. With an `epsilon` it is a `scale`: `state @ weight.T` is normalised over the batch,
    by its unbiased variance in that step, and multiplied by the scale. Otherwise it is `lengths`: past its length, a
    sample keeps its state and outputs zeros.
    """

    cell: Cell
    batch_first: bool = False
    reverse: bool = False
    epsilon: float | None = None
    kind = Kind.OPAQUE
    slowness = 32

    def extras(self, *operands: Any) -> Extras:
        return Extras(*operands) if self.epsilon is None else Extras(None, *operands)

    def time_major(self, pair: Sequence[T]) -> tuple[T, T]:
        """Of the two leading axes of a sequence, what is the steps' and what is the batch's."""
        return (pair[1], pair[0]) if self.batch_first else (pair[0], pair[1])

    @property
    def saved_count(self) -> int:
        """The values per unit that a step saves: the cell's, then any normalised GEMM results."""
        return self.cell.saved_count + (0 if self.epsilon is None else self.cell.gates)

    def _require_operands(self, sequence: Spec, width: int, state: Spec, weight: Spec, extras: Extras) -> None:
        self.require_factors(sequence, weight)
        self.require_dtype(sequence, state)
        self.require(sequence.ndim == state.ndim == 3, "both need three axes", sequence, state)
        (_, batch), units = self.time_major(sequence.shape), state.shape[2]
        fits = (sequence.shape[2], state.shape[:2]) == (width * units, (self.cell.states, batch))
        fits &= weight.shape == (self.cell.gates * units, units)
        self.require(fits, f"the shapes do not fit {self.cell}", sequence, state, weight)
        if extras.lengths is not None:
            fits = extras.lengths[:2] == ((batch,), int64)
            self.require(fits, "each sample needs one int64 length", sequence, extras.lengths)
        if self.epsilon is not None:
            self.require(extras.scale == weight.with_shape(weight.shape[:1]), "each row needs a scale", weight)
            self.require(batch > 1, "a variance needs at least two samples", sequence)

    def _order(self, steps: int) -> range:
        return range(steps)[:: -1 if self.reverse else 1]

    def _by_step(self, sequence: Array, parts: int) -> Array:
        """A view of a sequence as `[steps, parts, batch, units]`."""
        split = sequence.reshape((*sequence.shape[:2], parts, sequence.shape[2] // parts))
        return split.transpose((1, 2, 0, 3) if self.batch_first else (0, 2, 1, 3))

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * inputs[0].shape[0] * inputs[0].shape[1] * inputs[2].size


class Recurrence(RecurrenceBase):
    """Runs a cell over `projected`, the input's term for every gate and step, from an initial state.

    The outputs are the hidden state of every step and the final state; with `saves_gates`, what the gradient reads; and
    with an `epsilon`, batch norm's mean and variance, `[steps, gates * units]`, which pass no gradient.
    """

    saves_gates: bool = False
    samples = (
        Sample((4, 3, 15), (1, 3, 5), _small(15, 5), (15,), cell=GruResetAfter(), saves_gates=True),
        Sample((3, 4, 20), (2, 3, 5), _small(20, 5), (20,), Draw((3,), 0, 5, int64), cell=Lstm(), batch_first=True),
        Sample(
            (3, 4, 15),
            (1, 4, 5),
            _small(15, 5),
            (15,),
            (15,),
            cell=GruResetBefore("sigmoid"),
            epsilon=0.1,
            saves_gates=True,
        ),
        Sample((3, 1, 5), (1, 1, 5), _small(5, 5), (5,), cell=Elman("relu"), reverse=True),
    )

    def infer(self, projected: Spec, state: Spec, weight: Spec, bias: Spec, *extras: Spec) -> tuple[Spec, ...]:
        self._require_operands(projected, self.cell.gates, state, weight, self.extras(*extras))
        self.require(bias == weight.with_shape(weight.shape[:1]), "each row needs a bias of its dtype", weight, bias)
        (steps, _), units = self.time_major(projected.shape), state.shape[2]
        hidden, saved_gates = (
            projected.with_shape((*projected.shape[:2], parts * units)) for parts in (1, self.saved_count)
        )
        statistic = Spec((steps, bias.size), compute_dtype(projected.dtype), projected.device)
        return hidden, state, *[saved_gates] * self.saves_gates, *[statistic] * (0 if self.epsilon is None else 2)

    def reference(
        self, projected: Array, state: Array, weight: Array, bias: Array, *extras: Array
    ) -> tuple[Array, ...]:
        cell, units, (lengths, scale, _) = self.cell, state.shape[2], self.extras(*extras)
        hidden, saved_gates = (
            np.empty((*projected.shape[:2], parts * units), state.dtype) for parts in (1, self.saved_count)
        )
        inputs, saved = self._by_step(projected, cell.gates), self._by_step(saved_gates, self.saved_count)
        mean, variance = np.empty((2, len(inputs), cell.gates, 1, units), state.dtype)
        matrices, carry = weight.reshape((cell.gates, units, units)).mT, list(state)
        for step in self._order(len(inputs)):
            active = None if lengths is None else step < lengths[:, None]
            for stage in cell.stages:
                gates = slice(stage.gates.start, stage.gates.stop)
                y = carry[0] @ matrices[gates]
                if self.epsilon is not None:
                    mean[step, gates], variance[step, gates] = y.mean(1, keepdims=True), y.var(1, ddof=1, keepdims=True)
                    y = (y - mean[step, gates]) / np.sqrt(variance[step, gates] + self.epsilon)
                    saved[step, cell.saved_count :][gates] = y
                    y = y * scale.reshape((cell.gates, 1, units))[gates]
                y = y + bias.reshape((cell.gates, 1, units))[gates]
                carry, saved[step, stage.saved_slots] = cell.forward(
                    _reference, stage, [*inputs[step, gates]], y, carry, active
                )
            self._by_step(hidden, 1)[step] = carry[0] if active is None else np.where(active, carry[0], 0)
        statistics = () if self.epsilon is None else (x.reshape((len(inputs), bias.size)) for x in (mean, variance))
        return hidden, np.stack(carry), *[saved_gates] * self.saves_gates, *statistics

    def gradient(self, grads: Sequence[Operand | None], outs: Sequence[Operand], *inputs: Operand) -> Gradients:
        cell, shared = self.cell, (self.cell, self.batch_first, self.reverse, self.epsilon)
        _, state, weight, _, *extras = inputs
        units, rows = state.shape[2], outs[0].shape[0] * outs[0].shape[1]
        if not self.saves_gates:
            outs = Recurrence(*shared, saves_gates=True).outputs(*inputs)
        given = [zeros(state, out.shape) if grad is None else grad for grad, out in zip(grads, outs[:2], strict=False)]
        found = RecurrenceGradient(*shared).outputs(given[0], given[1], weight, outs[2], *extras, *outs[4:])
        of_state, of_projected, of_recurrent, of_products = RecurrenceGradient(*shared).named(found)

        def columns(sequence: Operand, parts: range) -> Operand:
            matrix = sequence.reshape((rows, sequence.shape[2]))
            return slice_along(matrix.shape, 1, range(parts.start * units, parts.stop * units))(matrix)

        def of_weight() -> Operand:
            pairs = (
                (columns(of_products, stage.gates), columns(outs[2], stage.saved_slots[:1])) for stage in cell.stages
            )
            parts = [MatMul()(transpose_matrices(products), operands) for products, operands in pairs]
            return (Concat(0)(*parts) if len(parts) > 1 else parts[0]).astype(weight.dtype)

        def total(terms: Operand) -> Operand:
            return terms.astype(weight.dtype).sum(0, keepdims=True).reshape(weight.shape[:1])

        def of_scale() -> Operand:
            return total(
                columns(of_recurrent, range(cell.gates)) * columns(outs[2], range(cell.saved_count, self.saved_count))
            )

        of_extras = [None] * len(extras) if self.epsilon is None else [of_scale]
        return (
            of_projected,
            of_state,
            of_weight,
            lambda: total(of_recurrent.reshape((rows, weight.shape[0]))),
            *of_extras,
        )


class RecurrenceGradient(RecurrenceBase):
    """The loop of a recurrence's backward pass, from the gradients of its hidden states and of its final state.

    `named` says what the outputs are. With an `epsilon`, batch norm's variance is a last operand.
    """

    samples = (
        Sample((4, 3, 5), (1, 3, 5), _small(15, 5), Draw((4, 3, 25), 0, 1), cell=GruResetAfter()),
        Sample(
            (3, 4, 5),
            (2, 3, 5),
            _small(20, 5),
            Draw((3, 4, 30), 0, 1),
            Draw((3,), 0, 5, int64),
            cell=Lstm(),
            batch_first=True,
        ),
    )

    def named(self, outputs: Sequence[T]) -> tuple[T, T, T, T]:
        """The gradients of the initial state, the cell's `x` and `y`, and the GEMM results. Equal ones come once."""
        return outputs[0], outputs[1], outputs[1 if self.cell.additive else 2], outputs[-1]

    @property
    def _sequences(self) -> int:
        return 1 + (not self.cell.additive) + (self.epsilon is not None)

    def infer(
        self, of_hidden: Spec, of_final: Spec, weight: Spec, saved_gates: Spec, *extras: Spec
    ) -> tuple[Spec, ...]:
        self._require_operands(of_hidden, 1, of_final, weight, self.extras(*extras))
        (steps, _), leading, units = self.time_major(of_hidden.shape), of_hidden.shape[:2], of_final.shape[2]
        fits = saved_gates == of_hidden.with_shape((*leading, self.saved_count * units))
        if self.epsilon is not None:
            fits &= self.extras(*extras).variance == Spec(
                (steps, weight.shape[0]), compute_dtype(saved_gates.dtype), saved_gates.device
            )
        self.require(fits, "these are not its saved gates", of_hidden, saved_gates, *extras)
        return of_final, *[of_hidden.with_shape((*leading, weight.shape[0]))] * self._sequences

    def reference(
        self, of_hidden: Array, of_final: Array, weight: Array, saved_gates: Array, *extras: Array
    ) -> tuple[Array, ...]:
        cell, (_, batch, units), (lengths, scale, variance) = self.cell, of_final.shape, self.extras(*extras)
        sequences = [np.empty((*saved_gates.shape[:2], len(weight)), saved_gates.dtype) for _ in range(self._sequences)]
        _, of_x, of_y, of_products = (self._by_step(x, cell.gates) for x in self.named([sequences[0], *sequences]))
        matrices, saved, grads = (
            weight.reshape((cell.gates, units, units)),
            self._by_step(saved_gates, self.saved_count),
            [*of_final],
        )
        for step in reversed(self._order(len(saved))):
            active = None if lengths is None else step < lengths[:, None]
            of_output = self._by_step(of_hidden, 1)[step, 0]
            grads[0] = grads[0] + (of_output if active is None else np.where(active, of_output, 0))
            for stage in reversed(cell.stages):
                gates = slice(stage.gates.start, stage.gates.stop)
                found = cell.backward(_reference, stage, grads, [*saved[step, : cell.saved_count]], active)
                of_x[step, gates], of_y[step, gates], grads = found
                if self.epsilon is not None:
                    of_normalized, unit = of_y[step, gates], saved[step, cell.saved_count :][gates]
                    correction = of_normalized.mean(1, keepdims=True) + unit * (of_normalized * unit).sum(
                        1, keepdims=True
                    ) / (batch - 1)
                    gain = (scale / np.sqrt(variance[step] + self.epsilon)).reshape((cell.gates, 1, units))
                    of_products[step, gates] = (of_normalized - correction) * gain[gates]
                grads[0] = grads[0] + (of_products[step, gates] @ matrices[gates]).sum(0)
        return np.stack(grads), *sequences
