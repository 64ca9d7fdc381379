"""The invariants that every pass must keep. A graph that breaks one shows a fault of the compiler, not of its user."""

from collections.abc import Sequence

from corundum.compiler.plan import FusionGroup
from corundum.ir.errors import CorundumError
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.primitive import Kind


class InvalidGraphError(AssertionError):
    pass


def _require(condition: bool, where: str, problem: str) -> None:
    if not condition:
        raise InvalidGraphError(f"{where} {problem}.")


def verify_graph(graph: Graph) -> None:
    defined = set[Value]()
    for number, entry in enumerate(graph.inputs):
        value, where = entry.value, f"Input {number}"
        _require(value not in defined and value.node is None and value.constant is None, where, "is defined twice")
        _require(len(entry.strides) == value.spec.ndim, where, "needs one stride for each axis")
        defined.add(value)
    for number, node in enumerate(graph.nodes):
        where = f"Node {number} ({node.primitive.name})"
        for value in node.inputs:
            _verify_use(value, defined, where)
        _require(defined.isdisjoint(node.outputs), where, "is defined twice")
        _verify_outputs(node, where)
        defined.update(node.outputs)
    for number, output in enumerate(graph.outputs):
        _verify_use(output.value, defined, where := f"Output {number}")
        if output.replaces is not None:
            _require(0 <= output.replaces < len(graph.inputs), where, "replaces no input")
            old = graph.inputs[output.replaces].value.spec
            _require(old.shape == output.value.spec.shape, where, f"is {output.value.spec}, but replaces {old}")


def _verify_use(value: Value, defined: set[Value], where: str) -> None:
    if (array := value.constant) is None:
        _require(value in defined, where, "uses a value before its definition")
    else:
        _require((array.shape, array.dtype) == value.spec[:2], where, "uses a constant that differs from its spec")


def _verify_outputs(node: Node, where: str) -> None:
    try:
        inferred = node.primitive.specs([value.spec for value in node.inputs])
    except CorundumError as error:
        raise InvalidGraphError(f"{where} does not take its operands: {error}") from None
    _require(inferred == tuple(value.spec for value in node.outputs), where, "has other specs than its primitive gives")
    base = node.inputs[0].root if node.primitive.kind is Kind.VIEW else None
    _require(all(value.node is node for value in node.outputs), where, "has an output that points to another node")
    _require(all(value.base is base for value in node.outputs), where, "has an output with the wrong base")


def verify_schedule(graph: Graph, groups: Sequence[FusionGroup]) -> None:
    """Whatever a group reads, or the graph returns, must have been stored by then."""
    stored = {entry.value for entry in graph.inputs}

    def available(values: Sequence[Value]) -> bool:
        return all(value.root in stored or value.root.constant is not None for value in values)

    for number, group in enumerate(groups):
        _require(available(group.inputs), f"Group {number}", "reads a value that no earlier group stores")
        stored.update(group.stored)
    _require(available([output.value for output in graph.outputs]), "An output", "is stored by no group")
