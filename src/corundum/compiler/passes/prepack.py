"""Hoist the instructions that depend on frozen inputs alone, such as the packing of weights."""

from collections.abc import Iterable

from corundum.compiler.plan import Buffer, Instruction, Phase, Role
from corundum.ir.primitive import Kind


def hoist_frozen(instructions: list[Instruction]) -> tuple[list[list[Instruction]], list[Instruction]]:
    """The hoisted instructions, in independent parts, and the rest. What the rest reads of them becomes `PREPACKED`.

    The parts are as small as they can be, so that programs which pack only some weights alike still share those.
    """
    buffers = {view.buffer for each in instructions for view in (*each.reads, *each.writes)}
    changing = {each for each in buffers if each.role is Role.RESULT or (each.role is Role.INPUT and not each.frozen)}
    hoisted, changing = _invariant(instructions, changing)
    if sized := {view.buffer for each in hoisted if each.is_symbolic for view in each.writes}:
        hoisted, changing = _invariant(instructions, changing | sized)
    for instruction in hoisted:
        instruction.phase = Phase.PREPARE
    rest = [instruction for instruction in instructions if instruction.phase is not Phase.PREPARE]
    written = {view.buffer for instruction in hoisted for view in instruction.writes}
    for view in (view for instruction in rest for view in instruction.reads):
        if view.buffer in written and view.buffer not in changing:
            view.buffer.role = Role.PREPACKED
    return _connected_components(hoisted, written), rest


def loop_invariant(instructions: list[Instruction], changing: Iterable[Buffer]) -> list[Instruction]:
    """Those of a loop's instructions that may run once, before it."""
    return _invariant(instructions, changing)[0]


def _must_stay(instruction: Instruction) -> bool:
    """A host step may raise, so it does not leave a body, which may never run."""
    primitive = instruction.primitive
    return bool(instruction.control or (primitive and (primitive.kind is not Kind.OPAQUE or instruction.conditional)))


def _invariant(instructions: list[Instruction], sources: Iterable[Buffer]) -> tuple[list[Instruction], set[Buffer]]:
    """The instructions that give the same bytes whatever `sources` hold, and the buffers that may differ with them."""
    users: dict[Buffer, list[Instruction]] = {}
    for instruction in instructions:
        for view in (*instruction.reads, *instruction.writes):
            users.setdefault(view.buffer, []).append(instruction)
    varying = set(filter(_must_stay, instructions))
    pending = [buffer for buffer in sources if buffer in users]
    pending += [view.buffer for instruction in varying for view in instruction.writes]
    changing = set[Buffer]()
    while pending:  # A buffer may have several writers, so a late one can spoil an early one.
        if (buffer := pending.pop()) not in changing:
            changing.add(buffer)
            spoiled = [instruction for instruction in users[buffer] if instruction not in varying]
            varying.update(spoiled)
            pending += [view.buffer for instruction in spoiled for view in instruction.writes]
    return [instruction for instruction in instructions if instruction not in varying], changing


def _connected_components(instructions: list[Instruction], written: set[Buffer]) -> list[list[Instruction]]:
    """Two instructions are connected if they use the same one of the `written` buffers."""
    parent = {buffer: buffer for buffer in written}

    def find(buffer: Buffer) -> Buffer:
        while parent[buffer] is not buffer:
            parent[buffer] = buffer = parent[parent[buffer]]
        return buffer

    for instruction in instructions:
        for view in (*instruction.reads, *instruction.writes):
            if view.buffer in written:
                parent[find(view.buffer)] = find(instruction.writes[0].buffer)
    components: dict[Buffer, list[Instruction]] = {}
    for instruction in instructions:
        components.setdefault(find(instruction.writes[0].buffer), []).append(instruction)
    return list(components.values())
