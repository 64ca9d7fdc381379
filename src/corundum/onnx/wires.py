"""An ONNX graph before it has names: operations, and the wires between them. What no output needs drops out of it."""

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
    """An input, a constant or an output of an operation."""

    operation: "Operation | None" = None
    array: Array | None = None
    name: str = ""
    """Of an input, or of the weight that a constant is or was made from."""
    refusal: str = ""
    """Why it cannot be computed, which matters only if an output needs it."""


@dataclass(eq=False)
class Operation:
    kind: str
    inputs: Sequence[OnnxValue | None]
    """None leaves out an optional input."""
    attributes: dict[str, Any]
    outputs: list[OnnxValue] = field(default_factory=list)


@dataclass
class Body:
    """The graph inside a loop. It reads only its inputs, and no constant in it may depend on a dynamic axis."""

    inputs: Sequence[tuple[OnnxValue, Spec]] = field(compare=False)
    outputs: Sequence[tuple[OnnxValue, Spec]] = field(compare=False)


def in_order(outputs: Sequence[OnnxValue]) -> list[Operation]:
    """The operations that `outputs` need, each after those that it reads. Deep graphs rule out recursion."""
    ordered: dict[Operation, None] = {}
    pending = [(wire, False) for wire in reversed(outputs)]
    while pending:
        wire, ready = pending.pop()
        if wire.refusal:
            raise ExportError(wire.refusal)
        if wire.operation is None or wire.operation in ordered:
            continue
        if ready:
            ordered[wire.operation] = None
        else:
            pending += [(wire, True), *((each, False) for each in reversed(wire.operation.inputs) if each)]
    return list(ordered)
