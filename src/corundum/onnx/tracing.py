"""From a module to its graph of primitives, and from several such graphs to ONNX's operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import corundum.onnx.rules  # noqa: F401  Registers the rules.
from corundum.compiler.rewrite import eliminate_dead_code
from corundum.ir.dtypes import Array
from corundum.ir.graph import Graph, Input, Node, Output, Value
from corundum.ir.spec import Spec, dense_strides
from corundum.jit.guards.builder import GuardBuilder
from corundum.jit.pytree import flatten
from corundum.jit.trace import Trace
from corundum.modes import tracing
from corundum.nn import Module
from corundum.onnx.graph import ExportError, OnnxValue
from corundum.onnx.lowering import ExportedValue, apply, constant
from corundum.source_location import SourceLocation
from corundum.tensor import Tensor, no_grad
from corundum.tensor.tensor import new_tensor


class Traced(NamedTuple):
    graph: Graph
    weights: Mapping[Value, Tensor]
    """The tensors from outside that the module read."""
    locations: Mapping[Value, SourceLocation | None]


def trace_inference(module: Module, function: Callable[..., Any], inputs: Sequence[Spec]) -> Traced:
    """Trace `function` with `module` in evaluation mode and no carried state. The mutation log undoes all that."""
    trace, builder = Trace(type(module).__name__), GuardBuilder(function, [module, *module.modules()])
    values = [Value(spec) for spec in inputs]
    trace.mutations.watch(builder.sources, builder.opaque)
    try:
        with tracing(trace), no_grad():
            for part in module.eval().modules():
                if hasattr(part, "reset_state"):
                    part.reset_state()
            leaves: list[Any] = []
            flatten(function(*(new_tensor(value, trace) for value in values)), leaves, records=True)
            outputs = [Output(leaf._live()._data) for leaf in leaves if isinstance(leaf, Tensor)]
    finally:
        trace.mutations.undo()
    if not outputs:
        raise ExportError(f"{trace.name} returns no tensor, so there is nothing to export.")
    graph = Graph([Input(value, dense_strides(value.spec.shape)) for value in values], trace.graph.nodes, outputs)
    return Traced(
        eliminate_dead_code(graph), {found.value: found.real for found in trace.proxies.values()}, trace.locations
    )


def same(arrays: Sequence[Array | None]) -> bool:
    first, *others = arrays
    if first is None or any(other is None for other in others):
        return all(array is None for array in arrays)
    return all(  # Weights are large, and each trace sees the same memory.
        other.__array_interface__ == first.__array_interface__ or np.array_equal(first, other, equal_nan=True)
        for other in others
        if other is not None
    )


def varying(traces: Sequence[Traced]) -> list[bool]:
    """For each node, whether its parameters or constants differ between traces that have the same nodes."""
    return [
        any(node.primitive != nodes[0].primitive for node in nodes)
        or not all(same([x.constant for x in values]) for values in zip(*(node.inputs for node in nodes), strict=False))
        for nodes in zip(*(traced.graph.nodes for traced in traces), strict=True)
    ]


def translate(
    traced: Traced, inputs: Sequence[OnnxValue], names: Mapping[int, str], varies: Sequence[bool]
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
