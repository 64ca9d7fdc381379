"""Tracing for front ends: from a function of tensors to a graph that is not run here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from corundum.compiler.rewrite import eliminate_dead_code
from corundum.ir.graph import Graph, Input, Output, Value
from corundum.ir.spec import Spec, dense_strides
from corundum.jit.guards.builder import GuardBuilder
from corundum.jit.locking import Claim
from corundum.jit.pytree import flatten
from corundum.jit.trace import Trace
from corundum.modes import tracing
from corundum.source_location import SourceLocation
from corundum.tensor.tensor import Tensor, new_tensor


class TracedGraph(NamedTuple):
    graph: Graph
    """Its inputs are the function's arguments, and its outputs the tensors among the results."""
    weights: Mapping[Value, Tensor]
    """The tensors from outside that the function read."""
    locations: Mapping[Value, SourceLocation | None]


def trace_graph(
    function: Callable[..., Any], inputs: Sequence[Spec], name: str, reaches: Sequence[Any] = ()
) -> TracedGraph:
    """Trace `function` on row-major tensors. Its side effects are undone, also on the objects in `reaches`."""
    trace, claim, values = Trace(name), Claim(), [Value(spec) for spec in inputs]
    builder = GuardBuilder(function, reaches)
    identities = [*builder.slots, *(each for source in builder.sources for each in source.identities())]
    leaves: list[Any] = []
    try:
        claim.acquire(lambda: (identities, ()), exclusive=True)
        trace.hidden.include(builder)
        with tracing(trace):
            result = trace.watcher.run(function, *(new_tensor(value, trace) for value in values))
            flatten(result, leaves, records=True)
            outputs = [Output(leaf._live()._data) for leaf in leaves if isinstance(leaf, Tensor)]
        trace.hidden.finish(trace.guard_array)
    finally:
        trace.mutations.undo()
        claim.release()
    graph = Graph([Input(value, dense_strides(value.spec.shape)) for value in values], trace.graph.nodes, outputs)
    weights = {proxy.value: proxy.real for proxy in trace.proxies.values()}
    return TracedGraph(eliminate_dead_code(graph), weights, trace.locations)
