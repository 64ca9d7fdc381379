"""An optimizer has a kernel or two for each parameter, most of which take less time than their launch.

So the kernels of the commit phase that are the same code, and do not depend on each other, are launched as one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from corundum.backends.cuda.runtime.launch import Launch
from corundum.compiler.plan import Buffer, BufferView, Instruction, Phase, Role

MOST_WORDS = 480
"""Of parameters in one launch. The driver copies up to 4 KiB in its quickest way."""


@dataclass(eq=False)
class Bundle(Instruction):
    members: Sequence[Instruction] = ()

    def may_overwrite(self, old: Buffer, new: BufferView) -> bool:
        return all(
            step.may_overwrite(old, new) if new in step.writes else all(read.buffer is not old for read in step.reads)
            for step in self.members
        )


def bundle(steps: list[Instruction]) -> list[Instruction]:
    earlier, commit = ([step for step in steps if (step.phase is Phase.COMMIT) == side] for side in (False, True))
    if not all(isinstance(step.launch, Launch) for step in commit):
        return steps
    alike = defaultdict(list)
    for level, step in sorted(zip(_levels(commit), commit, strict=True), key=lambda pair: pair[0]):
        alike[level, step.launch.entry].append(step)
    for members in alike.values():
        most = max(MOST_WORDS // len(list(members[0].launch.flat())), 1)
        earlier += [_joined(members[start : start + most]) for start in range(0, len(members), most)]
    return earlier


def _levels(steps: Sequence[Instruction]) -> Iterator[int]:
    """Each step's is above those that it needs, and those that read an input that it could update in place."""
    written: dict[Buffer, int] = {}
    read: dict[Buffer, int] = {}
    for step in steps:
        states = {place.spec for place in step.writes if place.buffer.role is Role.RESULT}
        below = [written.get(place.buffer, 0) for place in (*step.reads, *step.writes)]
        below += [
            read.get(x.buffer, 0)
            for x in step.reads
            if x.buffer.role is Role.INPUT and x.spec in states and x.buffer.nbytes == x.spec.nbytes
        ]
        yield (level := 1 + max(below))
        written |= {place.buffer: level for place in step.writes}
        read |= {place.buffer: max(level, read.get(place.buffer, 0)) for place in step.reads}


def _joined(members: Sequence[Instruction]) -> Instruction:
    first, *others = members
    if not others:
        return first
    launch = first.launch._replace(companions=tuple(step.launch for step in others))
    return Bundle(
        f"{len(members)} of {first.label}",
        tuple(place for step in members for place in step.reads),
        tuple(place for step in members for place in step.writes),
        launch,
        flops=sum(step.flops for step in members),
        chunks=launch.all_blocks,
        phase=Phase.COMMIT,
        members=members,
    )
