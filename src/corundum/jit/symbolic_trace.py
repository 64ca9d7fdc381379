"""A finished trace with symbolic numbers. For the values of one call it gives an ordinary `CompiledTrace`."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from corundum.ir.graph import Graph
from corundum.ir.symbolic import Scope, is_symbolic
from corundum.ir.symbolic.evaluation import Values, evaluator, failed_guard, fill, lift, source_of, symbols_of
from corundum.jit.backward import blueprints_of
from corundum.jit.calls import CallArguments
from corundum.jit.compiled_trace import CompiledTrace
from corundum.jit.guards.check import Guard
from corundum.jit.symbols import Kind, Reader

_CALLS_KEPT = 32
_LENGTH, _STRIDE, _ARGUMENT = Kind.LENGTH, Kind.STRIDE, Kind.ARGUMENT  # Looking up an enum's member is slow.


class SymbolicTrace:
    def __init__(self, general: CompiledTrace, graph: Graph, scope: Scope, readers: Sequence[Reader]) -> None:
        self._general, self.scope, self.readers = general, scope, readers
        self.blueprints = blueprints_of(graph, scope)
        assumptions, effects = general.assumptions, general.effects
        inputs = {i: each for i, each in enumerate(assumptions.inputs) if is_symbolic(each)}
        parts = {
            "inputs": inputs,
            "ancestries": assumptions.ancestries,
            "views": effects.views,
            "rebindings": effects.rebindings,
            "result": general.result,
            "numbers": [scalar.group for scalar in general.scalars],
        }
        self._parts, numbers = lift({name: part for name, part in parts.items() if is_symbolic(part)})
        self.evaluate = evaluator(source_of(scope, [*numbers, True]))
        """Gives None for values that the trace does not serve."""
        self._recent: OrderedDict[Any, CompiledTrace] = OrderedDict()

    def retained(self) -> Mapping[object, int]:
        return {owner: nbytes for each in self.blueprints.planned() for owner, nbytes in each.retained().items()}

    def values(self, call: CallArguments, guard: Guard) -> Values | None:
        """None if a tensor has too few axes."""
        values, arguments = [], len(call.tensors)
        for kind, position, axis in self.readers:
            if kind is _LENGTH or kind is _STRIDE:
                tensor = call.tensors[position] if position < arguments else guard.tensors[position - arguments]
                if tensor._trace is not None or axis >= len((strided := tensor._data.strided).strides):
                    return None
                values.append((strided.spec.shape if kind is _LENGTH else strided.strides)[axis])
            else:
                values.append(call.leaves[position] if kind is _ARGUMENT else guard.variables[position].read())
        return tuple(values)

    def at(self, values: Values) -> CompiledTrace | None:
        key = repr(values)  # The two zeros differ.
        if (compiled := self._recent.get(key)) is None and (numbers := self.evaluate(values)):
            compiled = self._recent[key] = self._filled(fill(self._parts, numbers), values)
            if len(self._recent) > _CALLS_KEPT:
                self._recent.popitem(last=False)
        return compiled

    def has(self, compiled: CompiledTrace) -> bool:
        return compiled in self._recent.values()

    def _filled(self, parts: dict[str, Any], values: Values) -> CompiledTrace:
        compiled = copy(general := self._general)
        inputs = list(general.assumptions.inputs)
        for position, each in parts.get("inputs", {}).items():
            inputs[position] = each
        ancestries = parts.get("ancestries", general.assumptions.ancestries)
        compiled.assumptions = replace(general.assumptions, inputs=inputs, ancestries=ancestries)
        if changed := {name: parts[name] for name in ("views", "rebindings") if name in parts}:
            compiled.effects = replace(general.effects, **changed)
        if "numbers" in parts:
            compiled.scalars = [x._replace(group=n) for x, n in zip(general.scalars, parts["numbers"], strict=True)]
        compiled.result, compiled.values = parts.get("result", general.result), values
        compiled.use(self.blueprints.find(values) or partial(self.blueprints.at, values))
        return compiled

    def objection(self, call: CallArguments, guard: Guard) -> str | None:
        """In words, the first of its guards that the call's numbers do not meet."""
        values = self.values(call, guard)
        if values is None or not (failed := failed_guard(self.scope, values)) or not failed.location:
            return None
        symbols = symbols_of([failed.left, failed.right])
        pairs = zip(self.scope.symbols, values, strict=True)
        found = " and ".join(f"{symbol.name} is {value!r}" for symbol, value in pairs if symbol.number in symbols)
        where = f" at {Path(failed.location.file).name}:{failed.location.number}"
        return f"{found}, and the trace needs {failed}{where}"
