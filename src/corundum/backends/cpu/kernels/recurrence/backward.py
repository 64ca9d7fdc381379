"""The kernel of a recurrence's gradient.

Its carry holds the gradients of the cell's carry, then those of a stage's products. A round begins by sending the
latter, which the round before it left, back through the weights. So there is one more round than there are stages.
"""

from dataclasses import dataclass

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.value import Register
from corundum.backends.cpu.kernels.recurrence.loop import Loop, Share, formula
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.ir.dtypes import float64
from corundum.primitives.nn.cells import Stage


@dataclass(frozen=True)
class Backward(Loop):
    @property
    def slots(self) -> int:
        return self.cell.carried + max(len(stage.gates) for stage in self.cell.stages)

    def _slot(self, stage: Stage, gate: Register | int) -> Register | int:
        return gate + (self.cell.carried - stage.gates.start)

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        share, stages = Share(k, given, self), self.cell.stages[::-1]
        with share.rounds() as round_:
            for turn, stage in enumerate(stages):
                later, more = stages[turn - 1], round_ < given.last_round
                with k.when(round_ % len(stages) == turn), k.loop(share.left, share.right, self.tile.columns) as column:
                    share.wishes.clear()
                    with k.when(more):
                        self._wish(share, stage, share.step(round_), column)
                    with k.when(round_ > 0), k.loop(later.gates.start, later.gates.stop) as gate:
                        slot, out = self._slot(later, gate), share.carry(round_, 0) + column
                        share.multiply(round_, slot, later.gates, gate, column, out, self.stride, add=True)
                    with k.when(more):
                        for lanes in share.widths(column):
                            self._retreat(share, stage, round_, column, lanes)
                            if self.epsilon is not None:
                                self._through_norm(share, stage, round_, column, lanes)

    def _wish(self, share: Share, stage: Stage, step: Register, column: Register) -> None:
        given = share.given
        if stage == self.cell.stages[-1]:
            share.wish(given.of_hidden, 1, range(1), step, column)
        share.wish(given.record, self.notes, range(self.notes), step, column)
        for sequence in given.sequences:
            share.wish(sequence, self.cell.gates, stage.gates, step, column)

    def _retreat(self, share: Share, stage: Stage, round_: Register, column: Register, lanes: int) -> None:
        given, cell, step = share.given, self.cell, share.step(round_)
        with share.k.loop(share.rows) as row:
            before, after = (share.carry(round_ + later, row) + column for later in range(2))
            grads = [before.load(slot * self.pitch, lanes) for slot in range(cell.carried)]
            active = share.active(step, row)
            if stage == cell.stages[-1]:
                arriving = share.at(given.of_hidden, 1, step, row).load(column, lanes)
                grads[0] += arriving if active is None else active.select(arriving, 0)
            record = share.at(given.record, self.notes, step, row) + column
            notes = [record.load(part * self.units, lanes) for part in range(cell.notes)]
            of_x, of_y, of_carry = cell.backward(formula, stage, grads, notes, active)
            for slot, value in (*enumerate(of_carry), *enumerate(of_y, cell.carried)):
                after.store(slot * self.pitch, grads[0].align(value)[1])
            for sequence, values in zip(given.sequences, [of_x] if cell.additive else [of_x, of_y], strict=False):
                for gate, value in zip(stage.gates, values, strict=True):
                    share.at(sequence, cell.gates, step, row).store(column + gate * self.units, value)

    def _through_norm(self, share: Share, stage: Stage, round_: Register, column: Register, lanes: int) -> None:
        """Turn the gradients of a group's `y` into those of its products. The chunk has the whole batch."""
        k, given, cell, step = share.k, share.given, self.cell, share.step(round_)
        with k.loop(stage.gates.start, stage.gates.stop) as gate:
            unit, slot = gate * self.units + column, self._slot(stage, gate) * self.pitch + column

            def terms(row: Register, unit: Register = unit, slot: Register = slot) -> tuple[Register, Register]:
                standard = share.at(given.record, self.notes, step, row).load(cell.notes * self.units + unit, lanes)
                return share.carry(round_ + 1, row).load(slot, lanes), standard

            plain, tilted = (k.variable(k.constant(0, float64, lanes)) for _ in range(2))
            with k.loop(share.rows) as row:
                pull, standard = terms(row)
                plain.value += pull.astype(float64)
                tilted.value += (pull * standard).astype(float64)
            mean = (plain.value / share.rows.astype(float64)).astype(self.tile.dtype)
            tilt = (tilted.value / (share.rows - 1).astype(float64)).astype(self.tile.dtype)
            variance = given.variance.load(step * (cell.gates * self.units) + unit, lanes)
            gain = given.scale.load(unit, lanes) / (variance + self.epsilon).call("sqrt")
            with k.loop(share.rows) as row:
                pull, standard = terms(row)
                of_product = (pull - mean - standard * tilt) * gain
                share.carry(round_ + 1, row).store(slot, of_product)
                share.at(given.sequences[-1], cell.gates, step, row).store(unit, of_product)
