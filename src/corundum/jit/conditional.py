"""Writes that happen only if a traced condition holds: as near as a blueprint comes to an `if`."""

from collections.abc import Callable

from corundum.ir.errors import TraceError
from corundum.jit.trace import current_trace
from corundum.primitives.elementwise.arithmetic import Where
from corundum.tensor.tensor import Tensor


def only_if(condition: Tensor, action: Callable[[], object]) -> None:
    """`if condition: action()`, for an action that writes in place to tensors from outside the step.

    In a trace the action always runs, and each write becomes a choice, which fuses with the kernel that makes it.
    """
    trace = current_trace()
    if trace is None:
        if condition:
            action()
        return
    before, rebound = {cell: cell._data for cell in trace.by_cell}, trace.journal.writes()
    action()
    known = {(id(write.holder), write.key, id(write.value)) for write in rebound}
    for holder, key, value in trace.journal.writes():
        if (id(holder), key, id(value)) not in known:
            raise TraceError(
                f"{trace.name} may have to skip an update that sets {holder.describe(key)}, but a blueprint can skip "
                "only writes to tensors. Make that state a tensor before the first step, and write to it in place."
            )
    for cell, found in list(trace.by_cell.items()):
        if cell._data is not (old := before.get(cell, found.value)):
            holds = condition._on(old.spec.device)._live()._data
            (cell._data,) = trace.apply(Where(), (holds, cell._data, old))
