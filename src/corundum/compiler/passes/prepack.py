"""Hoist what depends on frozen inputs alone, such as the packing of weights."""

from corundum.compiler.plan import Instruction, Phase, Role
from corundum.ir.primitive import Kind


def prepare_once(steps: list[Instruction]) -> list[Instruction]:
    """Move the steps that depend on stable inputs alone, such as the packing of weights, into the prepare phase."""
    buffers = {view.buffer for step in steps for view in (*step.reads, *step.writes)}
    changing = {each for each in buffers if each.role is Role.RESULT or (each.role is Role.INPUT and not each.frozen)}
    once = [step for step in steps if not step.primitive or step.primitive.kind is Kind.OPAQUE]
    changing.update(view.buffer for step in set(steps).difference(once) for view in step.writes)
    # A buffer may have several writers, so that a late one can spoil an early one.
    count = None
    while count != len(once):
        count, remaining = len(once), []
        for step in once:
            if any(view.buffer in changing for view in (*step.reads, *step.writes)):
                changing.update(view.buffer for view in step.writes)
            else:
                remaining.append(step)
        once = remaining
    for step in once:
        step.phase = Phase.PREPARE
    repeated = [step for step in steps if step.phase is not Phase.PREPARE]
    for view in (view for step in repeated for view in step.reads):
        if view.buffer.role is Role.ARENA and view.buffer not in changing:
            view.buffer.role = Role.PREPACKED
    return once + repeated
