"""The kernel of a recurrence."""

from dataclasses import dataclass

from corundum.backends.cpu.dsl.kernel import Kernel
from corundum.backends.cpu.dsl.pointer import Pointer
from corundum.backends.cpu.dsl.value import Value
from corundum.backends.cpu.kernels.recurrence.loop import Loop, Share, formula
from corundum.backends.cpu.runtime.launch import Given
from corundum.ir.dtypes import float64
from corundum.primitives.cells import Stage


@dataclass(frozen=True)
class Forward(Loop):
    def emit(self, k: Kernel, given: Given) -> None:
        share, cell, width = Share(k, given, self), self.cell, self.tile.columns
        products = share.scratch.floats(share.rows * (cell.gates * width))
        with share.rounds() as round_:
            for stage in cell.stages:
                with k.when(round_ % len(cell.stages) == stage.number), share.groups() as column:
                    self._wish(share, stage, share.step(round_), column)
                    with k.loop(stage.gates.start, stage.gates.stop) as gate:
                        out = products + gate * width
                        share.multiply(round_, 0, stage.gates, gate, column, out, cell.gates * width, add=False)
                    for lanes in share.widths(column):
                        if self.epsilon is not None:
                            self._normalize(share, stage, share.step(round_), column, lanes, products)
                        self._advance(share, stage, round_, column, lanes, products)

    def _wish(self, share: Share, stage: Stage, step: Value, column: Value) -> None:
        share.wishes.clear()
        share.wish(share.given.projected, self.cell.gates, stage.gates, step, column)
        if stage == self.cell.stages[-1]:
            share.wish(share.given.hidden, 1, range(1), step, column)
        if self.notes:
            share.wish(share.given.record, self.notes, stage.notes, step, column)

    def _normalize(self, share: Share, stage: Stage, step: Value, column: Value, lanes: int, products: Pointer) -> None:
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

    def _advance(self, share: Share, stage: Stage, round_: Value, column: Value, lanes: int, products: Pointer) -> None:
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
