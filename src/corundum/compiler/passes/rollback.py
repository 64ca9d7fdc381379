"""Let updates overwrite an input before the commit, and undo them if a later check fails.

A step that appends to a cache reads it afterwards, and may check what follows from that, as in sampling a token. So the
elements that such an update overwrites are saved first, and a failing check puts them back before it raises.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

from corundum.compiler.plan import Buffer, BufferView, Instruction
from corundum.ir.dtypes import Array
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec


@dataclass(eq=False)
class ElidableCopy(Instruction):
    """Copies a whole input ahead of an update. Its kernel does nothing if the result has the input's own memory."""

    elidable: bool = False
    """Whatever may fail after it rolls the updates back."""
    elided: bool = False
    """It does nothing, provided that the caller donates the input."""

    @property
    def nbytes(self) -> int:
        return 0 if self.elided else super().nbytes


class Undo(NamedTuple):
    """`target[where(positions)] = saved` undoes an update, if the `saving` instructions have run before it."""

    saving: Sequence[Instruction]
    where: Callable[[Sequence[Array]], tuple[Any, ...]]
    target: BufferView
    saved: BufferView
    positions: Sequence[BufferView] = ()


@dataclass(eq=False, kw_only=True)
class UndoableUpdate(Instruction):
    """The first instruction of an update."""

    undo: Callable[[], Undo]


@dataclass(eq=False)
class _CheckWithRollback(Instruction):
    """What it needs for the rollback is among its reads, which keeps that alive, but is no traffic."""

    own_bytes: int = 0

    @property
    def nbytes(self) -> int:
        return self.own_bytes


def undoable(instruction: Instruction, undo: Callable[[], Undo]) -> UndoableUpdate:
    return UndoableUpdate(**_fields(instruction), undo=undo)


def add_rollbacks(instructions: list[Instruction]) -> list[Instruction]:
    """For a back end that runs the `action` of a failed check. An update that a host step follows keeps its copy."""
    last_host_step = max(
        (number for number, each in enumerate(instructions) if each.launch is None and each.primitive), default=-1
    )
    last_check = max((number for number, each in enumerate(instructions) if each.primitive), default=-1)
    arranged, overwritten, undos = list[Instruction](), set[Buffer](), list[Undo]()
    for number, instruction in enumerate(instructions):
        if isinstance(instruction, ElidableCopy) and number > last_host_step and not instruction.conditional:
            instruction.elidable = True
            overwritten.add(instruction.writes[0].buffer)
        elif (
            isinstance(instruction, UndoableUpdate)
            and instruction.writes[0].buffer in overwritten
            and number < last_check
        ):
            undos.append(instruction.undo())
            arranged += undos[-1].saving
        arranged.append(_with_rollback(instruction, undos[::-1]) if instruction.primitive and undos else instruction)
    return arranged


def _fields(instruction: Instruction) -> dict[str, Any]:
    return {field.name: getattr(instruction, field.name) for field in fields(Instruction)}


def _with_rollback(check: Instruction, undos: Sequence[Undo]) -> Instruction:
    assert check.primitive is not None
    needed = tuple(view for undo in undos for view in (undo.target, undo.saved, *undo.positions))
    steps = [(undo.where, len(undo.positions)) for undo in undos]
    action = partial(_roll_back, steps, check.primitive, [view.spec for view in check.writes])
    changed = replace(check, reads=needed + check.reads, action=action)
    return _CheckWithRollback(**_fields(changed), own_bytes=check.nbytes)


def _roll_back(
    steps: Sequence[tuple[Callable[..., Any], int]], check: Primitive, outputs: Sequence[Spec], *arrays: Array
) -> None:
    """Then the check's reference raises the error."""
    own = [array.copy() for array in arrays[sum(2 + count for _, count in steps) :]]  # It may check an updated array.
    for where, count in steps:
        target, saved, *positions = arrays[: 2 + count]
        target[where(positions)] = saved
        arrays = arrays[2 + count :]
    check.compute(own, outputs)
    raise IndexError("An index was out of range, and another thread has changed it since.")
