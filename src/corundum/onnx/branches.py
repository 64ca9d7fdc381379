"""Whether a module computes the same at one length as at others, or its Python code took another branch there.

Views and copies are looked through, as at a length of one many of them have nothing to do and are not traced.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from corundum.ir.graph import Value
from corundum.ir.primitive import Kind
from corundum.onnx.tracing import Traced, same
from corundum.primitives.elementwise.arithmetic import Copy


class _Computation(NamedTuple):
    wiring: list[object]
    """The kind of each node and where its operands come from, and then where the outputs do."""
    settings: list[Any]
    """The primitives, with their parameters, and the constants."""


def computes_alike(probe: Traced, traces: Sequence[Traced]) -> bool:
    """Whether `probe` is wired as `traces` are, and has each setting on which they agree."""
    own, others = _computation(probe), [_computation(traced) for traced in traces]
    return all(other.wiring == own.wiring for other in others) and all(
        _agree([setting, usual[0]]) or not _agree(usual)
        for setting, *usual in zip(own.settings, *(other.settings for other in others), strict=True)
    )


def _computation(traced: Traced) -> _Computation:
    origins: dict[Value, Hashable] = {entry.value: ("input", i) for i, entry in enumerate(traced.graph.inputs)}
    origins |= {value: ("weight", id(weight)) for value, weight in traced.weights.items()}
    viewed: dict[Value, Value] = {}
    found = _Computation([], [])

    def origin(value: Value) -> Hashable:
        if (value := viewed.get(value, value)).constant is None:
            return origins[value]
        found.settings.append(value.constant)
        return "constant"

    for node in traced.graph.nodes:
        if node.primitive.kind is Kind.VIEW or isinstance(node.primitive, Copy):
            viewed[node.outputs[0]] = viewed.get(node.inputs[0], node.inputs[0])
        else:
            origins |= {value: (len(found.wiring), i) for i, value in enumerate(node.outputs)}
            found.wiring.append((type(node.primitive), tuple(map(origin, node.inputs))))
            found.settings.append(node.primitive)
    found.wiring.extend(origin(output.value) for output in traced.graph.outputs)
    return found


def _agree(settings: Sequence[Any]) -> bool:
    return same(settings) if isinstance(settings[0], np.ndarray) else all(each == settings[0] for each in settings)
