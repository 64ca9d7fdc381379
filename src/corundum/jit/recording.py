"""Running a function's Python code once, on proxies and symbols, and undoing what it has changed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from corundum.ir.errors import TraceError
from corundum.jit.calls import CallArguments
from corundum.jit.guards.builder import GuardBuilder
from corundum.jit.guards.findings import Variable
from corundum.jit.guards.tokens import is_number
from corundum.jit.pytree import containers
from corundum.jit.side_effects import Write, container_source
from corundum.jit.symbols import Symbols, symbolic_len
from corundum.jit.trace import Trace
from corundum.modes import tracing


class Recording(NamedTuple):
    result: Any
    writes: list[Write]
    containers: list[Any]
    """The lists and dicts that the function got its arguments in."""


def record(trace: Trace, function: Callable[..., Any], call: CallArguments, builder: GuardBuilder) -> Recording:
    symbols = trace.symbols
    assert symbols is not None
    # A tensor that the function also captures goes in as itself, so that `is` and dicts recognise it.
    proxies = {id(x): trace.admit(x).tensor for x in call.tensors if id(x) not in builder.slots}
    leaves = [symbols.argument(i, x) if is_number(x) else proxies.get(id(x), x) for i, x in enumerate(call.leaves)]
    args, kwargs = given = call.with_leaves(leaves)
    mutable = containers(given, call.treespec)
    with _replaced(builder.variables, symbols), symbolic_len() if symbols.may_vary else nullcontext():
        trace.hidden.include(builder)
        trace.mutations.watch([container_source(x, "an argument") for x in mutable])
        try:
            with tracing(trace):
                result = trace.watcher.run(function, *args, **kwargs)
        finally:
            trace.hidden.rewind()
            writes, error = trace.mutations.undo()
    if error is not None:
        raise error
    if any(found.tensor._data is not found.value for found in map(trace.admit, call.arrays)):
        raise TraceError(f"{trace.name} writes to an argument that is a copy of a NumPy array. Pass a tensor.")
    return Recording(result, writes, mutable)


@contextmanager
def _replaced(variables: Sequence[Variable], symbols: Symbols) -> Iterator[None]:
    """Put a symbol in the place of each of these numbers."""
    numbers = [(variable, variable.read()) for variable in variables]
    replacements = [symbols.variable(variable) for variable in variables]
    try:
        for variable, symbol in zip(variables, replacements, strict=True):
            variable.source.write(variable.key, symbol)
        yield
    finally:
        for (variable, number), symbol in zip(numbers, replacements, strict=True):
            if variable.read() is symbol:  # Otherwise another thread has set it meanwhile.
                variable.source.write(variable.key, number)
