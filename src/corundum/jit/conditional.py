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
    before, rebound = {tensor: tensor._data for tensor in trace.by_tensor}, trace.mutations.writes()
    action()
    known = {(id(write.source), write.key, id(write.value)) for write in rebound}
    for source, key, value in trace.mutations.writes():
        if (id(source), key, id(value)) not in known:
            raise TraceError(
                f"{trace.name} may have to skip an update that sets {source.describe(key)}, but a blueprint can skip "
                "only writes to tensors. Make that state a tensor before the first step, and write to it in place."
            )
    for tensor, found in list(trace.by_tensor.items()):
        if tensor._data is not (old := before.get(tensor, found.value)):
            holds = condition._on(old.spec.device)._live()._data
            (tensor._data,) = trace.apply(Where(), (holds, tensor._data, old))
