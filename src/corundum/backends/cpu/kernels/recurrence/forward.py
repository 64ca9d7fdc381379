"""The kernel of a recurrence."""

from dataclasses import dataclass

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.value import Register
from corundum.backends.cpu.kernels.recurrence.loop import Loop, Share, formula
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.ir.dtypes import float64
from corundum.primitives.nn.cells import Stage

_PENDING = 16  # Rows times groups whose gates are computed together, so that their long chains of arithmetic overlap.


@dataclass(frozen=True)
class Forward(Loop):
    def emit(self, k: Kernel, given: KernelArguments) -> None:
        share, stages = Share(k, given, self), self.cell.stages
        span = (k.index(_PENDING) // share.rows).maximum(1) * self.tile.columns
        products = share.scratch.floats(span * share.rows * self.cell.gates)
        with share.rounds() as round_:
            for stage in stages:
                with k.when(round_ % len(stages) == stage.number), k.loop(share.left, share.right, span) as left:
                    self._groups(share, stage, round_, (left, (left + span).minimum(share.right)), products)

    def _groups(
        self, share: Share, stage: Stage, round_: Register, span: tuple[Register, Register], products: Pointer
    ) -> None:
        """The products of some groups, `[groups, rows, gates, columns]`, and then their gates."""
        k, step, width, gates = share.k, share.step(round_), self.tile.columns, self.cell.gates
        with k.loop(*span, width) as column:
            own = products + (column - span[0]) * share.rows * gates
            self._wish(share, stage, step, column)
            with k.loop(stage.gates.start, stage.gates.stop) as gate:
                share.multiply(round_, 0, stage.gates, gate, column, own + gate * width, gates * width, add=False)
        with k.loop(*span, width) as column:
            own = products + (column - span[0]) * share.rows * gates
            for lanes in share.widths(column):
                if self.epsilon is not None:
                    self._normalize(share, stage, step, column, lanes, own)
                self._advance(share, stage, round_, column, lanes, own)

    def _wish(self, share: Share, stage: Stage, step: Register, column: Register) -> None:
        share.wishes.clear()
        share.wish(share.given.projected, self.cell.gates, stage.gates, step, column)
        if stage == self.cell.stages[-1]:
            share.wish(share.given.hidden, 1, range(1), step, column)
        if self.notes:
            share.wish(share.given.record, self.notes, stage.notes, step, column)

    def _normalize(
        self, share: Share, stage: Stage, step: Register, column: Register, lanes: int, products: Pointer
    ) -> None:
        """Standardise and scale a group's products where they lie. The chunk has the whole batch."""
        k, given, dtype, stride = share.k, share.given, self.tile.dtype, self.cell.gates * self.tile.columns
        with k.loop(stage.gates.start, stage.gates.stop) as gate:
            values, unit = products + gate * self.tile.columns, gate * self.units + column
            total, squares = (k.variable(k.constant(0, float64, lanes)) for _ in range(2))
            with k.loop(share.rows) as row:
                total.value += values.load(row * stride, lanes).astype(float64)
            mean = (total.value / share.rows.astype(float64)).astype(dtype)
            with k.loop(share.rows) as row:
                centred = (values.load(row * stride, lanes) - mean).astype(float64)
                squares.value = centred.multiply_add(centred, squares.value)
            variance = (squares.value / (share.rows - 1).astype(float64)).astype(dtype)
            for statistic, value in zip(given.statistics, (mean, variance), strict=True):
                statistic.store(step * (self.cell.gates * self.units) + unit, value)
            inverse, scale = 1 / (variance + self.epsilon).call("sqrt"), given.scale.load(unit, lanes)
            with k.loop(share.rows) as row:
                standard = (values.load(row * stride, lanes) - mean) * inverse
                values.store(row * stride, standard * scale)
                if self.notes:
                    share.at(given.record, self.notes, step, row).store(self.cell.notes * self.units + unit, standard)

    def _advance(
        self, share: Share, stage: Stage, round_: Register, column: Register, lanes: int, products: Pointer
    ) -> None:
        given, cell, step = share.given, self.cell, share.step(round_)
        with share.k.loop(share.rows) as row:
            projected, active = share.at(given.projected, cell.gates, step, row) + column, share.active(step, row)
            x = [projected.load(gate * self.units, lanes) for gate in stage.gates]
            y = [
                products.load((row * cell.gates + gate) * self.tile.columns, lanes)
                + given.bias.load(column + gate * self.units, lanes)
                for gate in stage.gates
            ]
            before, after = (share.carry(round_ + later, row) + column for later in range(2))
            carry = [before.load(slot * self.pitch, lanes) for slot in range(cell.carried)]
            carry, notes = cell.forward(formula, stage, x, y, carry, active)
            for slot, value in enumerate(carry):
                after.store(slot * self.pitch, value)
            if stage == cell.stages[-1]:
                hidden = carry[0] if active is None else active.select(carry[0], 0)
                share.at(given.hidden, 1, step, row).store(column, hidden)
            if self.notes:
                record = share.at(given.record, self.notes, step, row) + column
                for part, note in zip(stage.notes, notes, strict=True):
                    record.store(part * self.units, note)
