"""From a module's graph of primitives to ONNX's operators."""

from collections.abc import Mapping, Sequence

import corundum.onnx.rules  # noqa: F401  Registers the rules.
from corundum.ir.graph import Node, Value
from corundum.ir.symbolic import Symbolic
from corundum.onnx.graph import ExportError, FixedLengthError, OnnxValue
from corundum.onnx.lowering import ExportedValue, apply, apply_composite, constant, emit, scalar
from corundum.onnx.paths import Path
from corundum.onnx.quantizing import with_integer_layers
from corundum.source_location import SourceLocation


def translate(path: Path, inputs: Sequence[OnnxValue], names: Mapping[int, str]) -> list[ExportedValue]:
    """The outputs, in ONNX's operators. `names` are the weights', by their ids."""
    traced, scope, guards = path.traced, path.scope, path.guards
    assert traced is not None
    traced = with_integer_layers(traced)
    graph, scope.exported = traced.graph, {}
    for spec, given in zip(path.inputs, inputs, strict=True):
        for axis, length in enumerate(spec.shape):
            if isinstance(length, Symbolic):
                scope.exported.setdefault(length.number, emit("Shape", given, start=axis, end=axis + 1))
    exported = {
        entry.value: ExportedValue(entry.value.spec, given) for entry, given in zip(graph.inputs, inputs, strict=True)
    }
    exported |= {value: constant(weight.numpy(), names.get(id(weight), "")) for value, weight in traced.weights.items()}
    exported |= {value: scalar(number, value.spec.dtype) for value, number in traced.scalars.items()}
    uses = graph.use_counts()

    def lookup(value: Value) -> ExportedValue:
        if value.constant is not None and value not in exported:
            exported[value] = constant(value.constant)
        return exported[value]

    for node in graph.nodes:
        try:
            results = apply(node.primitive, list(map(lookup, node.inputs)))
        except ExportError as reason:
            failed = OnnxValue(error=_error(node, reason, traced.locations.get(node.outputs[0])))
            results = [ExportedValue(value.spec, failed) for value in node.outputs]
        for value, result in zip(node.outputs, results, strict=True):
            exported[value] = result
            for operation, operands in traced.composites.get(value, ()):
                exported[value] = apply_composite(operation, list(map(lookup, operands)), exported[value])
            exported[value].shared = uses[value] > 1
    for guard in path.guards[len(guards) :]:  # A decomposition may have compared sizes.
        general = guard.relation == "ne" or (guard.relation == "ge" and guard.right <= 2)
        if not general and path.solver.breaking(guard, guards, (), 1):
            raise FixedLengthError(f"its ONNX operators would be right only where {guard}")
    return [lookup(output.value) for output in graph.outputs]


def _error(node: Node, reason: ExportError, line: SourceLocation | None) -> ExportError:
    if isinstance(reason, FixedLengthError):
        return FixedLengthError(f"for the primitive {node.primitive.name}, {reason.reason}", line)
    problem = f"The primitive {node.primitive.name} cannot be exported: {reason}."
    return ExportError(problem if line is None else f"{problem}\n{line}")
