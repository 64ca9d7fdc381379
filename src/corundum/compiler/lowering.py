"""From fusion groups to a plan: instructions, buffers and their offsets."""

from corundum.compiler.backend import Backend
from corundum.compiler.passes.memory import find_aliases, find_late, plan_memory
from corundum.compiler.passes.prepack import prepare_once
from corundum.compiler.passes.schedule import assign_buffers, lower
from corundum.compiler.pipeline import optimize
from corundum.compiler.plan import Phase, Plan, Role
from corundum.ir.graph import Graph


def make_plan(graph: Graph, backend: Backend) -> Plan:
    graph, layout, groups = optimize(graph, backend)
    views = assign_buffers(graph, layout)
    inputs = [views[entry.value] for entry in graph.inputs]
    outputs = [views[output.value] for output in graph.outputs]
    for number, buffer in enumerate(dict.fromkeys(view.buffer for view in outputs)):
        if buffer.role is Role.ARENA:
            buffer.role, buffer.position = Role.RESULT, number
    steps = []
    for group in groups:
        group.views = views
        steps += lower(group, backend)
    steps = backend.arrange(prepare_once(steps))
    prepared = {view.buffer for step in steps if step.phase is Phase.PREPARE for view in step.reads}
    return Plan(
        inputs=[view.strided for view in inputs],
        outputs=outputs,
        steps=steps,
        frozen=[number for number, view in enumerate(inputs) if view.buffer in prepared],
        aliases=find_aliases(graph, inputs, outputs, steps),
        late=find_late(outputs, steps),
        nbytes=plan_memory(steps, backend.alignment),
    )
