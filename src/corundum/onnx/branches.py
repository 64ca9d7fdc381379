"""Whether a module computes the same at one length as at others, or its Python code took another branch there.

Views and copies are looked through, as at a length of one many of them have nothing to do and are not traced.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from corundum.ir.graph import Value
from corundum.ir.primitive import Kind
from corundum.jit.export import TracedGraph
from corundum.onnx.tracing import same
from corundum.primitives.elementwise.arithmetic import Copy


class _Computation(NamedTuple):
    structure: list[object]
    """The kind of each node and where its operands come from, and then where the outputs do."""
    parameters: list[Any]
    """The primitives, with their parameters, and the constants."""


def same_computation(probe: TracedGraph, traces: Sequence[TracedGraph]) -> bool:
    """Whether `probe` has the structure of `traces`, and each parameter on which they agree."""
    own, others = _computation(probe), [_computation(traced) for traced in traces]
    return all(other.structure == own.structure for other in others) and all(
        _agree([parameter, usual[0]]) or not _agree(usual)
        for parameter, *usual in zip(own.parameters, *(other.parameters for other in others), strict=True)
    )


def _computation(traced: TracedGraph) -> _Computation:
    origins: dict[Value, Hashable] = {entry.value: ("input", i) for i, entry in enumerate(traced.graph.inputs)}
    origins |= {value: ("weight", id(weight)) for value, weight in traced.weights.items()}
    viewed: dict[Value, Value] = {}
    found = _Computation([], [])

    def origin(value: Value) -> Hashable:
        if (value := viewed.get(value, value)).constant is None:
            return origins[value]
        found.parameters.append(value.constant)
        return "constant"

    for node in traced.graph.nodes:
        if node.primitive.kind is Kind.VIEW or isinstance(node.primitive, Copy):
            viewed[node.outputs[0]] = viewed.get(node.inputs[0], node.inputs[0])
        else:
            origins |= {value: (len(found.structure), i) for i, value in enumerate(node.outputs)}
            found.structure.append((type(node.primitive), tuple(map(origin, node.inputs))))
            found.parameters.append(node.primitive)
    found.structure.extend(origin(output.value) for output in traced.graph.outputs)
    return found


def _agree(parameters: Sequence[Any]) -> bool:
    return (
        same(parameters) if isinstance(parameters[0], np.ndarray) else all(each == parameters[0] for each in parameters)
    )
