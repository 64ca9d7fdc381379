"""An ONNX graph before its nodes and values have names. It is whatever its outputs depend on."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from corundum.ir.dtypes import Array
from corundum.ir.errors import ExportError as ExportError
from corundum.ir.spec import Spec
from corundum.source_location import SourceLocation


class FixedLengthError(ExportError):
    """No one graph serves every length of an axis."""

    def __init__(self, reason: str, line: SourceLocation | None = None) -> None:
        super().__init__(f"{reason}." if line is None else f"{reason}.\n{line}")
        self.reason = reason


@dataclass(eq=False)
class OnnxValue:
    """An input, a constant or an output of a node."""

    node: "OnnxNode | None" = None
    array: Array | None = None
    name: str = ""
    """Of an input, or of the weight that a constant is or was made from."""
    error: ExportError | None = None
    """Why it cannot be computed, which matters only if an output needs it."""


@dataclass(eq=False)
class OnnxNode:
    op_type: str
    inputs: Sequence[OnnxValue | None]
    """None leaves out an optional input."""
    attributes: dict[str, Any]
    outputs: list[OnnxValue] = field(default_factory=list)

    @property
    def reads(self) -> list[OnnxValue]:
        bodies = (each for each in self.attributes.values() if isinstance(each, Subgraph))
        return [*filter(None, self.inputs), *(value for body in bodies for value in body.captured)]


def add_node(
    op_type: str, inputs: Sequence[OnnxValue | None], attributes: dict[str, Any], outputs: int = 1
) -> list[OnnxValue]:
    node = OnnxNode(op_type, inputs, attributes)
    node.outputs = [OnnxValue(node) for _ in range(outputs)]
    return node.outputs


@dataclass(eq=False)
class Subgraph:
    """The body of a loop."""

    inputs: Sequence[tuple[OnnxValue, Spec]]
    outputs: Sequence[tuple[OnnxValue, Spec]]

    @cached_property
    def captured(self) -> list[OnnxValue]:
        """What it reads that does not depend on its inputs, such as sizes. The graph around it computes those."""
        inside, captured = {value for value, _ in self.inputs}, list[OnnxValue]()
        for node in topological_order([value for value, _ in self.outputs]):
            if not inside.isdisjoint(node.reads):
                captured += [value for value in node.reads if value not in inside]
                inside.update(node.outputs)
        return captured


def topological_order(outputs: Sequence[OnnxValue], given: Container[OnnxValue] = ()) -> list[OnnxNode]:
    """The nodes that `outputs` need beyond the `given`, each after those that it reads. Depth rules out recursion."""
    ordered: dict[OnnxNode, None] = {}
    pending = [(value, False) for value in reversed(outputs)]
    while pending:
        value, ready = pending.pop()
        if value.error:
            raise value.error
        if value.node is None or value.node in ordered or value in given:
            continue
        if ready:
            ordered[value.node] = None
        else:
            pending += [(value, True), *((each, False) for each in reversed(value.node.reads))]
    return list(ordered)
