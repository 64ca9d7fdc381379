"""What running a plan involves on any device. Each address is a base, which a run gives, plus a fixed offset."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from corundum.compiler.plan import Buffer, Phase, Plan, Role
from corundum.ir.dtypes import Array

# The bases: zero, the flag that a failing check sets, these three, then the inputs, then the results.
FAULT = 1
REGIONS = {Role.ARENA: 2, Role.PREPACKED: 3, Role.CONSTANT: 4}
INPUTS = 5


def base_of(plan: Plan, buffer: Buffer) -> tuple[int, int]:
    """The number of a buffer's base, and its offset from that in bytes."""
    if buffer.role in REGIONS:
        return REGIONS[buffer.role], buffer.position
    return INPUTS + buffer.position + (len(plan.inputs) if buffer.role is Role.RESULT else 0), 0


class BaseExecutable:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._strided_specs = plan, plan.inputs
        buffers = {buffer: number for number, buffer in enumerate(dict.fromkeys(p.buffer for p in plan.outputs))}
        self._results = [buffer.nbytes for buffer in buffers]
        self._outputs = [(buffers[view.buffer], view.strided) for view in plan.outputs]
        prepared = sum(step.phase is Phase.PREPARE for step in plan.steps)
        self._prepare = self._stretches(range(prepared))
        self._repeat = self._stretches(range(prepared, len(plan.steps)))
        self._prepared_for: list[int] | None = None

    def _stretches(self, numbers: range) -> list[range]:
        """The steps, cut into single host steps and unbroken runs of kernels."""
        runs = groupby(numbers, lambda number: self._plan.steps[number].launch is not None or -1 - number)
        return [range(run[0], run[-1] + 1) for run in (list(members) for _, members in runs)]

    def _write_constants(self, memory: Array) -> None:
        for buffer in {view.buffer for step in self._plan.steps for view in step.reads}:
            if buffer.constant is not None:
                memory[buffer.position :][: buffer.nbytes].data[:] = buffer.constant.tobytes()

    def _require_planned(self, inputs: Sequence[Any]) -> None:
        strided_specs = [storage.strided for storage in inputs]
        if strided_specs != self._strided_specs:
            raise ValueError("These are not the inputs that the blueprint was planned for.")
        self._strided_specs = strided_specs  # The very same objects compare faster next time.

    def _overwritten(self, reused: Mapping[int, Any]) -> dict[int, Any]:
        """The same storages by the numbers of their results, not of their outputs."""
        return {self._outputs[output][0]: storage for output, storage in reused.items()}

    def _prepare_if_stale(self, inputs: Sequence[Any], run: Callable[[range, Any], object], bases: Any) -> None:
        versions = [inputs[number].version for number in self._plan.frozen]
        if versions != self._prepared_for:
            self._prepared_for = None
            for stretch in self._prepare:
                run(stretch, bases)
            self._prepared_for = versions
