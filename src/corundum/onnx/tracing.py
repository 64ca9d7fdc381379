"""From a module to its graph of primitives, and from several such graphs to ONNX's operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import corundum.onnx.rules  # noqa: F401  Registers the rules.
from corundum.ir.dtypes import Array
from corundum.ir.graph import Node, Value
from corundum.ir.spec import Spec
from corundum.jit.export import TracedGraph, trace_graph
from corundum.nn import KVCache, Module
from corundum.onnx.graph import ExportError, OnnxValue
from corundum.onnx.lowering import ExportedValue, apply, constant
from corundum.source_location import SourceLocation
from corundum.tensor import Tensor, no_grad


def trace_inference(module: Module, function: Callable[..., Any], inputs: Sequence[Spec]) -> TracedGraph:
    """Trace `function` with `module` in evaluation mode and no carried state. The module is left as it was."""

    def infer(*tensors: Tensor) -> Any:
        with no_grad():
            for part in module.eval().modules():
                if hasattr(part, "reset_state"):
                    part.reset_state()
            return function(*tensors)

    traced = trace_graph(infer, inputs, name := type(module).__name__, list(module.modules()))
    if not traced.graph.outputs:
        raise ExportError(f"{name} returns no tensor, so there is nothing to export.")
    read = set(map(id, traced.weights.values()))
    for path, part in module.named_modules():
        if isinstance(part, KVCache) and id(part.lengths) in read:
            raise ExportError(
                f"{name} uses the KVCache {path!r}, and an ONNX file keeps nothing between runs. Export a module that "
                "takes and returns the keys and values, and gives scaled_dot_product_attention a causal_offset."
            )
    return traced


def same(arrays: Sequence[Array | None]) -> bool:
    first, *others = arrays
    if first is None or any(other is None for other in others):
        return all(array is None for array in arrays)
    return all(  # Weights are large, and each trace sees the same memory.
        other.__array_interface__ == first.__array_interface__ or np.array_equal(first, other, equal_nan=True)
        for other in others
        if other is not None
    )


def varying(traces: Sequence[TracedGraph]) -> list[bool]:
    """For each node, whether its parameters or constants differ between traces that have the same nodes."""
    return [
        any(node.primitive != nodes[0].primitive for node in nodes)
        or not all(same([x.constant for x in values]) for values in zip(*(node.inputs for node in nodes), strict=False))
        for nodes in zip(*(traced.graph.nodes for traced in traces), strict=True)
    ]


def translate(
    traced: TracedGraph, inputs: Sequence[OnnxValue], names: Mapping[int, str], varies: Sequence[bool]
) -> list[ExportedValue]:
    """The outputs, in ONNX's operators. `names` are the weights', by their ids. What `varies` is not folded."""
    graph = traced.graph
    exported = {
        entry.value: ExportedValue(entry.value.spec, given) for entry, given in zip(graph.inputs, inputs, strict=True)
    }
    exported |= {value: constant(weight.numpy(), names.get(id(weight), "")) for value, weight in traced.weights.items()}
    uses = graph.use_counts()

    def lookup(value: Value, static: bool = True) -> ExportedValue:
        if value.constant is not None:
            exported.setdefault(value, constant(value.constant)).static &= static
        return exported[value]

    for node, differs in zip(graph.nodes, varies, strict=True):
        try:
            results = apply(node.primitive, [lookup(value, not differs) for value in node.inputs], foldable=not differs)
        except ExportError as reason:
            failed = OnnxValue(error=_error_message(node, str(reason), traced.locations.get(node.outputs[0])))
            results = [ExportedValue(value.spec, failed) for value in node.outputs]
        for value, result in zip(node.outputs, results, strict=True):
            exported[value], result.shared = result, uses[value] > 1
    return [lookup(output.value) for output in graph.outputs]


def _error_message(node: Node, reason: str, line: SourceLocation | None) -> str:
    problem = f"The primitive {node.primitive.name} cannot be exported: {reason}."
    return problem if line is None else f"{problem}\n{line}"
