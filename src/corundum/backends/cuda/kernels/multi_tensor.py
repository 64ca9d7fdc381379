"""Multi-tensor launches: independent kernels of the commit phase that have the same code run as one.

An optimizer has a kernel or two for each parameter, most of which take less time than their launch.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from corundum.backends.cuda.runtime.launch import Launch
from corundum.compiler.plan import Buffer, BufferView, Instruction, Phase, Role

MOST_WORDS = 480
"""Of parameters in one launch. The driver copies up to 4 KiB in its quickest way."""


@dataclass(eq=False)
class MultiTensorInstruction(Instruction):
    members: Sequence[Instruction] = ()

    def may_overwrite(self, old: Buffer, new: BufferView) -> bool:
        return all(
            instruction.may_overwrite(old, new)
            if new in instruction.writes
            else all(read.buffer is not old for read in instruction.reads)
            for instruction in self.members
        )


def merge_launches(instructions: list[Instruction]) -> list[Instruction]:
    earlier, commit = (
        [instruction for instruction in instructions if (instruction.phase is Phase.COMMIT) == side]
        for side in (False, True)
    )
    if not all(isinstance(instruction.launch, Launch) for instruction in commit):
        return instructions
    alike = defaultdict(list)
    for level, instruction in sorted(zip(_levels(commit), commit, strict=True), key=lambda pair: pair[0]):
        alike[level, instruction.launch.entry].append(instruction)
    for members in alike.values():
        most = max(MOST_WORDS // len(list(members[0].launch.flat())), 1)
        earlier += [_joined(members[start : start + most]) for start in range(0, len(members), most)]
    return earlier


def _levels(instructions: Sequence[Instruction]) -> Iterator[int]:
    """Each instruction's level: above those that it needs, and those that read an input that it may overwrite."""
    written: dict[Buffer, int] = {}
    read: dict[Buffer, int] = {}
    for instruction in instructions:
        states = {view.spec for view in instruction.writes if view.buffer.role is Role.RESULT}
        below = [written.get(view.buffer, 0) for view in (*instruction.reads, *instruction.writes)]
        below += [
            read.get(x.buffer, 0)
            for x in instruction.reads
            if x.buffer.role is Role.INPUT and x.spec in states and x.buffer.nbytes == x.spec.nbytes
        ]
        yield (level := 1 + max(below))
        written |= {view.buffer: level for view in instruction.writes}
        read |= {view.buffer: max(level, read.get(view.buffer, 0)) for view in instruction.reads}


def _joined(members: Sequence[Instruction]) -> Instruction:
    first, *others = members
    if not others:
        return first
    launch = first.launch._replace(companions=tuple(instruction.launch for instruction in others))
    return MultiTensorInstruction(
        f"{len(members)} of {first.label}",
        tuple(view for instruction in members for view in instruction.reads),
        tuple(view for instruction in members for view in instruction.writes),
        launch,
        flops=sum(instruction.flops for instruction in members),
        chunks=launch.all_blocks,
        phase=Phase.COMMIT,
        members=members,
    )
