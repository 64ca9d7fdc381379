"""Graphs as text, in SSA form."""

from collections.abc import Iterable, Sequence
from dataclasses import fields

from corundum.compiler.passes.layout import Layout
from corundum.compiler.plan import FusionGroup
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.spec import Strides, dense_strides


def format_graph(graph: Graph, layout: Layout | None = None, groups: Sequence[FusionGroup] = ()) -> str:
    """A line for each input, node and output, and then for each group. Strides show unless they are row-major.

    The graph need not be valid: a value that nothing defines shows as `%?`.
    """
    defined = [entry.value for entry in graph.inputs] + [value for node in graph.nodes for value in node.outputs]
    numbers = {value: number for number, value in enumerate(defined)}
    strides = layout.strides if layout else {entry.value: entry.strides for entry in graph.inputs}

    def uses(values: Iterable[Value]) -> list[str]:
        return [f"%{numbers.get(value, '?')}" if value.constant is None else _constant(value) for value in values]

    def definition(value: Value) -> str:
        return f"%{numbers[value]}: {_type(value, strides.get(value))}"

    lines = [f"input {definition(entry.value)}{' frozen' * entry.frozen}" for entry in graph.inputs]
    for node in graph.nodes:
        arguments = ", ".join([*uses(node.inputs), *_parameters(node)])
        lines.append(f"{', '.join(map(definition, node.outputs))} = {node.primitive.name}({arguments})")
    for output in graph.outputs:
        replaced = "" if output.replaces is None else f" replaces %{output.replaces}"
        lines.append(f"output {uses([output.value])[0]}{replaced}")
    for group in groups:
        members = " ".join(uses(node.outputs[0] for node in group.nodes))
        lines.append(f"{group.phase.name.lower()} group {members} stores {' '.join(uses(group.stored))}")
    return "\n".join(lines)


def _type(value: Value, strides: Strides | None) -> str:
    device = "" if value.spec.device == "cpu" else f" on {value.spec.device}"
    layout = "" if strides in (None, dense_strides(value.spec.shape)) else f" strides {strides}"
    return f"{value.spec}{device}{layout}"


def _constant(value: Value) -> str:
    return f"constant {value.spec}" if value.spec.ndim else str(value.constant)


def _parameters(node: Node) -> list[str]:
    return [f"{field.name}={getattr(node.primitive, field.name)}" for field in fields(node.primitive)]  # type: ignore[arg-type]
