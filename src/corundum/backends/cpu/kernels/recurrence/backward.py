"""The kernel of a recurrence's gradient (backpropagation through time).

Its carry holds the gradients of the cell's carry, then those of a stage's GEMM results. A round begins by multiplying
the latter, which the previous round left, by the weights. So there is one more round than there are stages.
"""

from dataclasses import dataclass

from corundum.backends.cpu.kernels.recurrence.loop import RecurrenceChunk, TimeLoop, apply_formula
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.value import Register
from corundum.ir.dtypes import float64
from corundum.primitives.nn.cells import Stage


@dataclass(frozen=True)
class RecurrenceBackward(TimeLoop):
    @property
    def slots(self) -> int:
        return self.cell.carried + max(len(stage.gates) for stage in self.cell.stages)

    def _slot(self, stage: Stage, gate: Register | int) -> Register | int:
        return gate + (self.cell.carried - stage.gates.start)

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        chunk, stages = RecurrenceChunk(k, args, self), self.cell.stages[::-1]
        with chunk.rounds() as round_:
            for index, stage in enumerate(stages):
                later, more = stages[index - 1], round_ < args.last_round
                with (
                    k.when(round_ % len(stages) == index),
                    k.loop(chunk.left, chunk.right, self.microkernel.columns) as column,
                ):
                    chunk.prefetches.clear()
                    with k.when(more):
                        self._enqueue_prefetches(chunk, stage, chunk.step(round_), column)
                    with k.when(round_ > 0), k.loop(later.gates.start, later.gates.stop) as gate:
                        slot, out = self._slot(later, gate), chunk.carry(round_, 0) + column
                        chunk.multiply(round_, slot, later.gates, gate, column, out, self.stride, add=True)
                    with k.when(more):
                        for lanes in chunk.widths(column):
                            self._cell_backward(chunk, stage, round_, column, lanes)
                            if self.epsilon is not None:
                                self._normalize_backward(chunk, stage, round_, column, lanes)

    def _enqueue_prefetches(self, chunk: RecurrenceChunk, stage: Stage, step: Register, column: Register) -> None:
        args = chunk.args
        if stage == self.cell.stages[-1]:
            chunk.enqueue_prefetches(args.of_hidden, 1, range(1), step, column)
        chunk.enqueue_prefetches(args.saved_gates, self.saved_count, range(self.saved_count), step, column)
        for sequence in args.sequences:
            chunk.enqueue_prefetches(sequence, self.cell.gates, stage.gates, step, column)

    def _cell_backward(
        self, chunk: RecurrenceChunk, stage: Stage, round_: Register, column: Register, lanes: int
    ) -> None:
        args, cell, step = chunk.args, self.cell, chunk.step(round_)
        with chunk.k.loop(chunk.rows) as row:
            before, after = (chunk.carry(round_ + later, row) + column for later in range(2))
            grads = [before.load(slot * self.pitch, lanes) for slot in range(cell.carried)]
            active = chunk.active(step, row)
            if stage == cell.stages[-1]:
                of_output = chunk.at(args.of_hidden, 1, step, row).load(column, lanes)
                grads[0] += of_output if active is None else active.select(of_output, 0)
            saved_gates = chunk.at(args.saved_gates, self.saved_count, step, row) + column
            saved = [saved_gates.load(part * self.units, lanes) for part in range(cell.saved_count)]
            of_x, of_y, of_carry = cell.backward(apply_formula, stage, grads, saved, active)
            for slot, value in (*enumerate(of_carry), *enumerate(of_y, cell.carried)):
                after.store(slot * self.pitch, grads[0].align(value)[1])
            for sequence, values in zip(args.sequences, [of_x] if cell.additive else [of_x, of_y], strict=False):
                for gate, value in zip(stage.gates, values, strict=True):
                    chunk.at(sequence, cell.gates, step, row).store(column + gate * self.units, value)

    def _normalize_backward(
        self, chunk: RecurrenceChunk, stage: Stage, round_: Register, column: Register, lanes: int
    ) -> None:
        """Batch norm's gradient, from a group's `y` to its GEMM results. The chunk has the whole batch."""
        k, args, cell, step = chunk.k, chunk.args, self.cell, chunk.step(round_)
        with k.loop(stage.gates.start, stage.gates.stop) as gate:
            unit, slot = gate * self.units + column, self._slot(stage, gate) * self.pitch + column

            def terms(row: Register, unit: Register = unit, slot: Register = slot) -> tuple[Register, Register]:
                standard = chunk.at(args.saved_gates, self.saved_count, step, row).load(
                    cell.saved_count * self.units + unit, lanes
                )
                return chunk.carry(round_ + 1, row).load(slot, lanes), standard

            grad_sum, grad_dot = (k.variable(k.constant(0, float64, lanes)) for _ in range(2))
            with k.loop(chunk.rows) as row:
                of_normalized, standard = terms(row)
                grad_sum.value += of_normalized.astype(float64)
                grad_dot.value += (of_normalized * standard).astype(float64)
            mean = (grad_sum.value / chunk.rows.astype(float64)).astype(self.microkernel.dtype)
            slope = (grad_dot.value / (chunk.rows - 1).astype(float64)).astype(self.microkernel.dtype)
            variance = args.variance.load(step * (cell.gates * self.units) + unit, lanes)
            gain = args.scale.load(unit, lanes) / (variance + self.epsilon).call("sqrt")
            with k.loop(chunk.rows) as row:
                of_normalized, standard = terms(row)
                of_product = (of_normalized - mean - standard * slope) * gain
                chunk.carry(round_ + 1, row).store(slot, of_product)
                chunk.at(args.sequences[-1], cell.gates, step, row).store(unit, of_product)
