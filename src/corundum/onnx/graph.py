"""An ONNX graph before its nodes and values have names. It is whatever its outputs depend on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from corundum.ir.dtypes import Array
from corundum.ir.errors import CorundumError
from corundum.ir.spec import Spec


class ExportError(CorundumError, RuntimeError):
    """A module does something that an ONNX file cannot hold."""


@dataclass(eq=False)
class OnnxValue:
    """An input, a constant or an output of a node."""

    node: "OnnxNode | None" = None
    array: Array | None = None
    name: str = ""
    """Of an input, or of the weight that a constant is or was made from."""
    error: str = ""
    """Why it cannot be computed, which matters only if an output needs it."""


@dataclass(eq=False)
class OnnxNode:
    op_type: str
    inputs: Sequence[OnnxValue | None]
    """None leaves out an optional input."""
    attributes: dict[str, Any]
    outputs: list[OnnxValue] = field(default_factory=list)


@dataclass
class Subgraph:
    """The body of a loop. It reads only its inputs, and no constant in it may depend on a dynamic axis."""

    inputs: Sequence[tuple[OnnxValue, Spec]] = field(compare=False)
    outputs: Sequence[tuple[OnnxValue, Spec]] = field(compare=False)


def topological_order(outputs: Sequence[OnnxValue]) -> list[OnnxNode]:
    """The nodes that `outputs` need, each after those that it reads. Deep graphs rule out recursion."""
    ordered: dict[OnnxNode, None] = {}
    pending = [(value, False) for value in reversed(outputs)]
    while pending:
        value, ready = pending.pop()
        if value.error:
            raise ExportError(value.error)
        if value.node is None or value.node in ordered:
            continue
        if ready:
            ordered[value.node] = None
        else:
            pending += [(value, True), *((each, False) for each in reversed(value.node.inputs) if each)]
    return list(ordered)
