"""Put launches that do not depend on each other into one stage, which has no barrier inside it."""

from collections import Counter, defaultdict

from corundum.compiler.plan import Buffer, Instruction, Role
from corundum.ir.symbolic import upper_bound

_REACH = 6
"""How many stages a launch may move up. Its results are then alive for that much longer."""
_MOST_LAUNCHES = 64  # A thread finds a chunk's launch by walking through them.


def _is_fence(instruction: Instruction) -> bool:
    """Whether more depends on its place than its buffers show."""
    plain = type(instruction) is Instruction and instruction.launch and instruction.launch.rounds == 1
    indirect = any(view.buffer.role is Role.INDIRECT for view in (*instruction.reads, *instruction.writes))
    return bool(not plain or instruction.primitive or instruction.conditional or indirect)


def form_stages(instructions: list[Instruction], wide: int) -> list[Instruction]:
    """The instructions in a new order, of which all but the first in each stage are `alongside`.

    A launch of `wide` chunks or more has a stage to itself. It fills the machine, and keeps each thread to its data.
    """
    stages, filled, floor, phase = list[list[Instruction]](), set[int](), 0, None
    written, read = defaultdict[Buffer, int](int), defaultdict[Buffer, int](int)  # The first stage after the last use.
    last_readers = {view.buffer: instruction for instruction in instructions for view in instruction.reads}
    for instruction in instructions:
        if (fence := _is_fence(instruction)) or instruction.phase is not phase:
            floor, phase = len(stages), instruction.phase
        reads, writes = ([view.buffer for view in views] for views in (instruction.reads, instruction.writes))
        last = (buffer for buffer in reads if last_readers[buffer] is instruction)
        reusable = [old for old in last if any(instruction.may_overwrite(old, new) for new in instruction.writes)]
        after = [*(written[x] for x in (*reads, *writes)), *(read[x] for x in (*writes, *reusable))]
        number, is_wide = max(floor, len(stages) - _REACH, *after), upper_bound(instruction.chunks) >= wide
        while number < len(stages) and (is_wide or number in filled or len(stages[number]) == _MOST_LAUNCHES):
            number += 1
        if number == len(stages):
            stages.append([])
        stages[number].append(instruction)
        filled |= {number} if is_wide else set()
        written.update(dict.fromkeys(writes, number + 1))
        read.update({x: max(read[x], number + 1) for x in reads})
        floor = len(stages) if fence else floor
    for stage in stages:
        _join(stage)
    return [instruction for stage in stages for instruction in stage]


def _join(stage: list[Instruction]) -> None:
    """No launch may work in place on what another of its stage reads."""
    readers = Counter(buffer for each in stage for buffer in {view.buffer for view in each.reads})
    for instruction in stage:
        instruction.alongside = instruction is not stage[0]
        instruction.pointwise = frozenset(view for view in instruction.pointwise if readers[view.buffer] < 2)
