"""Have the back end lower fusion groups to instructions, once for all groups that differ only in their buffers.

A model repeats its layers, and an optimizer its update, so most groups of a step are such repeats.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from corundum.compiler.backend import Backend
from corundum.compiler.plan import Buffer, BufferView, FusionGroup, Instruction, Movable
from corundum.ir.graph import Value
from corundum.primitives.control_flow import ControlFlow


def lower(groups: Sequence[FusionGroup], views: Mapping[Value, BufferView], backend: Backend) -> list[Instruction]:
    instructions: list[Instruction] = []
    lowered: dict[Hashable, tuple[list[Instruction], list[Buffer]]] = {}
    for group in groups:
        group.views = views
        key, buffers = _signature(group)
        if earlier := lowered.get(key):
            instructions += map(_Renaming(zip(earlier[1], buffers, strict=True)).instruction, earlier[0])
            continue
        own = _lower_group(group, backend)
        instructions += own
        if all(map(_is_movable, own)) and not (group.main_op and isinstance(group.main_op.primitive, ControlFlow)):
            lowered[key] = own, buffers
    return instructions


def _lower_group(group: FusionGroup, backend: Backend) -> list[Instruction]:
    main_op = group.main_op
    if main_op and group.layouts is None:
        reads, writes = (tuple(group.views[value] for value in values) for values in (main_op.inputs, main_op.outputs))
        instructions = [
            Instruction(main_op.primitive.name, reads, writes, primitive=main_op.primitive, flops=main_op.flops)
        ]
    else:
        instructions = backend.lower(group)
    for instruction in instructions:
        instruction.phase = group.phase
    return instructions


def _signature(group: FusionGroup) -> tuple[Hashable, list[Buffer]]:
    """All that a back end may go by, with numbers in place of values and buffers; and those buffers in order."""
    values = [*group.inputs, *group.stored]
    views = [group.views[value] for value in values]
    buffers = list(dict.fromkeys([view.buffer for view in views]))
    numbers = {
        each: number
        for number, each in enumerate([*buffers, *values, *[out for node in group.nodes for out in node.outputs]])
    }
    key = (
        tuple([(node.primitive, node is group.main_op, *map(numbers.get, node.inputs)) for node in group.nodes]),
        tuple([(numbers[value], numbers[view.buffer], view[1:]) for value, view in zip(values, views, strict=True)]),
        tuple([(buffer.nbytes, buffer.role, buffer.frozen) for buffer in buffers]),
        (group.shape, group.strides, group.layouts, group.axes, group.rowwise, group.phase),
    )
    return key, buffers


def _is_movable(instruction: Instruction) -> bool:
    """Whether its views are all where a renaming finds them. A subclass may hold more."""
    return type(instruction) is Instruction and isinstance(instruction.launch, Movable)


class _Renaming(dict[Buffer, Buffer]):
    """From one group's buffers to another's. For a temporary that the back end made, there is a new one."""

    def __missing__(self, temporary: Buffer) -> Buffer:
        return self.setdefault(temporary, replace(temporary))

    def view(self, view: BufferView) -> BufferView:
        return BufferView(self[view.buffer], view.spec, view.strides, view.offset)

    def instruction(self, instruction: Instruction) -> Instruction:
        return replace(
            instruction,
            reads=tuple(map(self.view, instruction.reads)),
            writes=tuple(map(self.view, instruction.writes)),
            pointwise=frozenset(map(self.view, instruction.pointwise)),
            launch=instruction.launch.with_views(self.view),
        )
