"""From fusion groups to a plan: instructions, and an address for each buffer."""

from collections.abc import Iterable, Sequence

from corundum.collector import gc_paused
from corundum.compiler.backend import Backend
from corundum.compiler.control_flow import keep_alive_in_loops
from corundum.compiler.passes.lower import lower
from corundum.compiler.passes.memory import find_aliases, find_late, plan_memory
from corundum.compiler.passes.prepack import hoist_frozen
from corundum.compiler.passes.schedule import assign_buffers
from corundum.compiler.pipeline import optimize
from corundum.compiler.plan import Address, Buffer, BufferView, Instruction, Plan, Prepack, Role, Slot
from corundum.ir.dtypes import uint8
from corundum.ir.graph import Graph
from corundum.ir.spec import Spec, dense_strides
from corundum.ir.symbolic import Scope


@gc_paused()
def make_plan(graph: Graph, backend: Backend, scope: Scope | None = None) -> Plan:
    graph, layout, groups = optimize(graph, backend)
    views = assign_buffers(graph, layout, groups)
    inputs = [views[entry.value] for entry in graph.inputs]
    outputs = [views[output.value] for output in graph.outputs]
    for view in outputs:
        if view.buffer.role is Role.ARENA:
            view.buffer.role = Role.RESULT
    hoisted, instructions = hoist_frozen(lower(groups, views, backend))
    instructions = backend.arrange(instructions)
    keep_alive_in_loops(instructions)
    plan = _laid_out(instructions, inputs, outputs, [_prepack(part, inputs, backend) for part in hoisted], backend)
    plan.aliases, plan.late = find_aliases(graph, inputs, outputs, instructions), find_late(outputs, instructions)
    plan.scope = scope
    return plan


def _buffers(views: Iterable[BufferView], role: Role) -> list[Buffer]:
    return list(dict.fromkeys(view.buffer for view in views if view.buffer.role is role))


def _prepack(instructions: list[Instruction], inputs: Sequence[BufferView], backend: Backend) -> Prepack:
    reads = (view for instruction in instructions for view in instruction.reads)
    writes = (view for instruction in instructions for view in instruction.writes)
    sources = tuple(buffer.position for buffer in _buffers(reads, Role.INPUT))
    outputs = [
        BufferView(buffer, Spec((buffer.nbytes,), uint8, backend.device), dense_strides((buffer.nbytes,)))
        for buffer in _buffers(writes, Role.PREPACKED)
    ]
    return Prepack(_laid_out(instructions, [inputs[source] for source in sources], outputs, [], backend), sources)


def _laid_out(
    instructions: list[Instruction],
    inputs: list[BufferView],
    outputs: list[BufferView],
    prepacks: list[Prepack],
    backend: Backend,
) -> Plan:
    arena_bytes = plan_memory(instructions, backend.alignment)
    used = [view for instruction in instructions for view in (*instruction.reads, *instruction.writes)]
    addresses = {buffer: Address(Slot.ARENA, buffer.position) for buffer in _buffers(used, Role.ARENA)}
    constant_bytes = 0
    for buffer in _buffers(used, Role.CONSTANT):
        addresses[buffer] = Address(Slot.CONSTANTS, constant_bytes)
        constant_bytes += -(-buffer.nbytes // backend.alignment) * backend.alignment
    results = list(dict.fromkeys(view.buffer for view in outputs))
    packed = [view.buffer for prepack in prepacks for view in prepack.plan.outputs]
    slotted = [*(view.buffer for view in inputs), *results, *packed, *_buffers(used, Role.INDIRECT)]
    for slot, buffer in enumerate(slotted, Slot.INPUTS):
        addresses.setdefault(buffer, Address(slot, 0))  # An empty output may be an input or a constant.
    return Plan(
        [view.strided for view in inputs], outputs, instructions, addresses, arena_bytes, constant_bytes, prepacks
    )
