"""Tracing for front ends: from a function of tensors to a graph that is not run here."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from corundum.compiler.rewrite import eliminate_dead_code
from corundum.ir.dtypes import Array, Number
from corundum.ir.graph import Graph, Input, Output, Value, constant
from corundum.ir.spec import Spec, dense_strides
from corundum.jit.guards.builder import GuardBuilder
from corundum.jit.locking import Claim
from corundum.jit.pytree import flatten
from corundum.jit.symbols import Symbols, symbolic_len
from corundum.jit.trace import Trace, current_trace
from corundum.modes import tracing
from corundum.source_location import SourceLocation
from corundum.tensor.tensor import Tensor, new_tensor


class Composite(NamedTuple):
    """What several nodes compute together, for a format that has one operator for it."""

    operation: Any
    operands: Sequence[Value]


class TracedGraph(NamedTuple):
    graph: Graph
    """Its inputs are the function's arguments, and its outputs the tensors among the results."""
    weights: Mapping[Value, Tensor]
    """The tensors from outside that the function read."""
    locations: Mapping[Value, SourceLocation | None]
    scalars: Mapping[Value, Number]
    """The Python numbers that are neither constants nor nodes, such as a float that is made from symbolic sizes."""
    composites: Mapping[Value, Sequence[Composite]]
    """By their results, the innermost first."""
    written: Sequence[Tensor] = ()
    """The tensors from outside that the function would have changed."""


@dataclass(eq=False)
class _ExportTrace(Trace):
    composites: dict[Value, list[Composite]] = field(default_factory=dict)
    portable: bool = True


def is_exporting() -> bool:
    return isinstance(trace := current_trace(), _ExportTrace) and trace.portable


def composite(result: Tensor, operation: Any, *operands: Tensor | Array) -> Tensor:
    """`result` itself. An export learns that it is `operation`, a description, of the `operands` that it came from."""
    if isinstance(trace := current_trace(), _ExportTrace):
        values = [constant(x) if isinstance(x, np.ndarray) else x._live()._data for x in operands]
        if (value := result._live()._data) not in values:
            trace.composites.setdefault(value, []).append(Composite(operation, values))
    return result


def trace_graph(
    function: Callable[..., Any],
    inputs: Sequence[Spec],
    name: str,
    reaches: Sequence[Any] = (),
    symbols: Symbols | None = None,
    *,
    portable: bool = True,
) -> TracedGraph:
    """Trace `function` on row-major tensors, whose lengths may be of `symbols`.

    Its side effects are undone, also on the objects in `reaches`. Unless it is `portable` to another system, the
    graph is the one that `compile` would run.
    """
    trace = _ExportTrace(name, symbols=symbols, portable=portable)
    claim, values = Claim(), [Value(spec) for spec in inputs]
    builder = GuardBuilder(function, reaches)
    identities = [*builder.slots, *(each for source in builder.sources for each in source.identities())]
    leaves: list[Any] = []
    try:
        claim.acquire(lambda: (identities, ()), exclusive=True)
        with symbolic_len() if trace.scope else nullcontext():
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
    scalars = {each.value: each.function(each.group) for each in trace.scalars.values()}
    written = [proxy.real for proxy in trace.proxies.values() if proxy.tensor._data is not proxy.value]
    return TracedGraph(eliminate_dead_code(graph), weights, trace.locations, scalars, trace.composites, written)
