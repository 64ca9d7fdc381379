"""The passes, in order: from a traced graph to a plan."""

from corundum.compiler.backend import Backend
from corundum.compiler.passes.decompose import decompose
from corundum.compiler.passes.embedding_matmul import multiply_tables
from corundum.compiler.passes.fold_batch_norm import fold_batch_norm
from corundum.compiler.passes.fuse import fuse
from corundum.compiler.passes.layout import choose_layouts
from corundum.compiler.passes.memory import find_late, find_overwrites, plan_memory
from corundum.compiler.passes.schedule import lower, place_values, prepare_once, schedule
from corundum.compiler.passes.simplify import share, simplify
from corundum.compiler.plan import Phase, Plan, Role
from corundum.ir.graph import Graph


def make_plan(graph: Graph, backend: Backend) -> Plan:
    graph = multiply_tables(fold_batch_norm(simplify(share(graph))))
    graph = simplify(decompose(graph, backend.decomposes))
    graph, layout = choose_layouts(graph, backend)
    groups = schedule(fuse(graph, layout))
    places = place_values(graph, layout)
    inputs = [places[entry.value] for entry in graph.inputs]
    outputs = [places[output.value] for output in graph.outputs]
    for number, buffer in enumerate(dict.fromkeys(place.buffer for place in outputs)):
        if buffer.role is Role.ARENA:
            buffer.role, buffer.position = Role.RESULT, number
    steps = []
    for group in groups:
        group.places = places
        steps += lower(group, backend)
    steps = backend.arrange(prepare_once(steps))
    prepared = {place.buffer for step in steps if step.phase is Phase.PREPARE for place in step.reads}
    return Plan(
        inputs=[place.form for place in inputs],
        outputs=outputs,
        steps=steps,
        stable=[number for number, place in enumerate(inputs) if place.buffer in prepared],
        overwrites=find_overwrites(graph, inputs, outputs, steps),
        late=find_late(outputs, steps),
        nbytes=plan_memory(steps, backend.alignment),
    )
