"""The kernel of a recurrence."""

from dataclasses import dataclass

from corundum.backends.cpu.kernels.recurrence.loop import RecurrenceChunk, TimeLoop, apply_formula
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register
from corundum.ir.dtypes import float64
from corundum.primitives.nn.cells import Stage

_PENDING = 16  # Rows times groups whose gates are computed together, so that their dependency chains overlap.


@dataclass(frozen=True)
class RecurrenceForward(TimeLoop):
    def emit(self, k: Kernel, args: KernelArguments) -> None:
        chunk, stages = RecurrenceChunk(k, args, self), self.cell.stages
        span = (k.index(_PENDING) // chunk.rows).maximum(1) * self.microkernel.columns
        products = chunk.scratch.floats(span * chunk.rows * self.cell.gates)
        with chunk.rounds() as round_:
            for stage in stages:
                with k.when(round_ % len(stages) == stage.number), k.loop(chunk.left, chunk.right, span) as left:
                    self._groups(chunk, stage, round_, (left, (left + span).minimum(chunk.right)), products)

    def _groups(
        self, chunk: RecurrenceChunk, stage: Stage, round_: Register, span: tuple[Register, Register], products: Pointer
    ) -> None:
        """The GEMMs of some groups, into `[groups, rows, gates, columns]`, and then their gates."""
        k, step, width, gates = chunk.k, chunk.step(round_), self.microkernel.columns, self.cell.gates
        with k.loop(*span, width) as column:
            own = products + (column - span[0]) * chunk.rows * gates
            self._enqueue_prefetches(chunk, stage, step, column)
            with k.loop(stage.gates.start, stage.gates.stop) as gate:
                chunk.multiply(round_, 0, stage.gates, gate, column, own + gate * width, gates * width, add=False)
        with k.loop(*span, width) as column:
            own = products + (column - span[0]) * chunk.rows * gates
            for lanes in chunk.widths(column):
                if self.epsilon is not None:
                    self._normalize(chunk, stage, step, column, lanes, own)
                self._cell_forward(chunk, stage, round_, column, lanes, own)

    def _enqueue_prefetches(self, chunk: RecurrenceChunk, stage: Stage, step: Register, column: Register) -> None:
        chunk.prefetches.clear()
        chunk.enqueue_prefetches(chunk.args.projected, self.cell.gates, stage.gates, step, column)
        if stage == self.cell.stages[-1]:
            chunk.enqueue_prefetches(chunk.args.hidden, 1, range(1), step, column)
        if self.saved_count:
            chunk.enqueue_prefetches(chunk.args.saved_gates, self.saved_count, stage.saved_slots, step, column)

    def _normalize(
        self, chunk: RecurrenceChunk, stage: Stage, step: Register, column: Register, lanes: int, products: Pointer
    ) -> None:
        """Batch norm of a group's GEMM results, in place. The chunk has the whole batch."""
        k, args, dtype, stride = (
            chunk.k,
            chunk.args,
            self.microkernel.dtype,
            self.cell.gates * self.microkernel.columns,
        )
        with k.loop(stage.gates.start, stage.gates.stop) as gate:
            values, unit = products + gate * self.microkernel.columns, gate * self.units + column
            total, squares = (k.variable(k.constant(0, float64, lanes)) for _ in range(2))
            with k.loop(chunk.rows) as row:
                total.value += values.load(row * stride, lanes).astype(float64)
            mean = (total.value / chunk.rows.astype(float64)).astype(dtype)
            with k.loop(chunk.rows) as row:
                centred = (values.load(row * stride, lanes) - mean).astype(float64)
                squares.value = centred.multiply_add(centred, squares.value)
            variance = (squares.value / (chunk.rows - 1).astype(float64)).astype(dtype)
            for statistic, value in zip(args.statistics, (mean, variance), strict=True):
                statistic.store(step * (self.cell.gates * self.units) + unit, value)
            inverse, scale = 1 / (variance + self.epsilon).call("sqrt"), args.scale.load(unit, lanes)
            with k.loop(chunk.rows) as row:
                standard = (values.load(row * stride, lanes) - mean) * inverse
                values.store(row * stride, standard * scale)
                if self.saved_count:
                    chunk.at(args.saved_gates, self.saved_count, step, row).store(
                        self.cell.saved_count * self.units + unit, standard
                    )

    def _cell_forward(
        self, chunk: RecurrenceChunk, stage: Stage, round_: Register, column: Register, lanes: int, products: Pointer
    ) -> None:
        args, cell, step = chunk.args, self.cell, chunk.step(round_)
        with chunk.k.loop(chunk.rows) as row:
            projected, active = chunk.at(args.projected, cell.gates, step, row) + column, chunk.active(step, row)
            x = [projected.load(gate * self.units, lanes) for gate in stage.gates]
            y = [
                products.load((row * cell.gates + gate) * self.microkernel.columns, lanes)
                + args.bias.load(column + gate * self.units, lanes)
                for gate in stage.gates
            ]
            before, after = (chunk.carry(round_ + later, row) + column for later in range(2))
            carry = [before.load(slot * self.pitch, lanes) for slot in range(cell.carried)]
            carry, saved = cell.forward(apply_formula, stage, x, y, carry, active)
            for slot, value in enumerate(carry):
                after.store(slot * self.pitch, value)
            if stage == cell.stages[-1]:
                hidden = carry[0] if active is None else active.select(carry[0], 0)
                chunk.at(args.hidden, 1, step, row).store(column, hidden)
            if self.saved_count:
                saved_gates = chunk.at(args.saved_gates, self.saved_count, step, row) + column
                for part, saved_value in zip(stage.saved_slots, saved, strict=True):
                    saved_gates.store(part * self.units, saved_value)
