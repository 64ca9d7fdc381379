"""Deferred launches: a run's last in-place updates, which the pool's workers finish while the caller is in Python.

Between two small steps Python takes as long as a good part of the kernels, and all cores but one would idle. So a run
returns once its new results are there. Nobody can tell, because the deferred launches are finished first by the next
run, by any look into a storage that they write, and by the freeing of any memory that they use.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import ref

from corundum.backends.cpu.runtime.pool import get_num_threads, shared_pool
from corundum.compiler.plan import Instruction, Phase, Plan, Role
from corundum.ir.symbolic import upper_bound

_MOST_BYTES = 48 << 20
"""About two milliseconds of one core, which outlasts Python and is too little to mislead a clock."""


class Deferrable(NamedTuple):
    """The launches at the end of a program that may be deferred, and the inputs and outputs that they use."""

    launches: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    written: tuple[int, ...]
    """Of the outputs. The caller has to wait for any of these that is not updated in place."""

    @classmethod
    def of(cls, plan: Plan) -> "Deferrable | None":
        """None if the plan's last instructions are not worth handing over."""
        updates = {plan.outputs[output].buffer for output in plan.aliases.values()}
        last, nbytes = list[Instruction](), 0
        for instruction in reversed(plan.instructions):
            nbytes += instruction.nbytes
            in_place = all(view.buffer.role is Role.ARENA or view.buffer in updates for view in instruction.writes)
            # A packed weight may be freed as soon as the run has returned.
            native = not instruction.primitive and all(
                view.buffer.role is not Role.PREPACKED for view in instruction.reads
            )
            if instruction.phase is not Phase.COMMIT or not (native and in_place) or nbytes > _MOST_BYTES:
                break
            last.append(instruction)
        if all(upper_bound(instruction.chunks) == 1 for instruction in last):
            return None
        written = {view.buffer for instruction in last for view in instruction.writes}
        used = written | {view.buffer for instruction in last for view in instruction.reads}
        return cls(
            len(last),
            tuple(sorted(buffer.position for buffer in used if buffer.role is Role.INPUT)),
            tuple(output for output, view in enumerate(plan.outputs) if view.buffer in used),
            tuple(output for output, view in enumerate(plan.outputs) if view.buffer in written),
        )

    def watch(self, inputs: Sequence[Any], outputs: Sequence[Any], reused: Mapping[int, Any]) -> list[object] | None:
        """References that finish the launches before their memory is freed, or None if this run cannot defer them.

        They are weak, as others would keep the next run from overwriting that memory. Memory that another library
        shares may change as soon as the run has returned.
        """
        if get_num_threads() == 1 or not all(map(reused.__contains__, self.written)):
            return None
        storages = {*map(inputs.__getitem__, self.inputs), *map(outputs.__getitem__, self.outputs)}
        finish = shared_pool().finalizer
        watchers: list[object] = [ref(storage.memory, finish) for storage in storages if not storage.shared]
        return watchers if len(watchers) == len(storages) else None
