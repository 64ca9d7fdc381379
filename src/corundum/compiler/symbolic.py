"""Blueprints for a graph with symbolic sizes: a few plans, each for sizes up to the next powers of two.

Cost models and capacities see the upper bounds of a plan's sizes. Loop limits, strides, chunk counts and offsets are
expressions, which are evaluated once for each shape.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from corundum.collector import gc_paused
from corundum.compiler.backend import Executable
from corundum.compiler.blueprint import Blueprint
from corundum.compiler.plan import Plan
from corundum.ir.graph import Graph, Input, Node, Value
from corundum.ir.symbolic import Dim, Scope, example_of, is_symbolic, symbolic_in
from corundum.ir.symbolic.evaluation import Substitution, Values, dependencies, evaluator, source_of
from corundum.ir.symbolic.numbers import ROUNDINGS
from corundum.locks import lock_for

PLANS_KEPT = 256
SHAPES_KEPT = 32
"""Each holds a copy of its plan's launch table, and takes a fraction of a millisecond to make again."""


def bucket(size: int) -> tuple[int, int]:
    """The sizes that share a plan with this one."""
    if size < 0:
        low, high = bucket(-size)
        return -high, -low
    high = 1 << (size - 1).bit_length() if size else 0
    return min(high // 2 + 1, high), high


def substituted(graph: Graph, substitute: Substitution) -> Graph:
    specs = {id(spec): substitute(spec) for spec in _specs(graph)}
    renamed = {entry.value: Value(specs[id(entry.value.spec)]) for entry in graph.inputs}
    new = Graph()
    for entry in graph.inputs:  # What is made of a frozen input is shared between shapes, so it has only one.
        value, strides = renamed[entry.value], substitute(entry.strides)
        new.inputs.append(Input(value, strides, entry.frozen and not is_symbolic((value.spec, strides))))
    for node in graph.nodes:
        inputs = tuple(map(renamed.get, node.inputs, node.inputs))
        new.nodes.append(Node(substitute(node.primitive), inputs, [specs[id(value.spec)] for value in node.outputs]))
        renamed.update(zip(node.outputs, new.nodes[-1].outputs, strict=True))
    new.outputs = [replace(output, value=renamed.get(output.value, output.value)) for output in graph.outputs]
    return new


def _specs(graph: Graph) -> list[Any]:
    """Each object once. Most values share theirs with others."""
    values = [entry.value for entry in graph.inputs] + [value for node in graph.nodes for value in node.outputs]
    return list({id(value.spec): value.spec for value in values}.values())


class SizedBlueprint(Blueprint):
    """A symbolic blueprint at one shape."""

    def __init__(self, general: Blueprint, scope: Scope, values: Values) -> None:
        self.general, self._scope, self._values, self._backend = general, scope, values, general._backend
        self._updates, self._late, self.aliases = general._updates, general._late, general.aliases
        self._executable = None

    def _load(self) -> Executable:
        return self.general.load().at(self._values)

    @property
    def is_loaded(self) -> bool:
        return self.general.is_loaded

    @cached_property
    def _plan(self) -> Plan:  # type: ignore[override]
        """For reports: what they read of the plan, in plain numbers."""
        plan, numbers = self.general._plan, Substitution(self._scope.symbols, self._values)
        names = "reads", "writes", "chunks", "flops", "repeats"
        instructions = [replace(x, **{name: numbers(getattr(x, name)) for name in names}) for x in plan.instructions]
        sized = {name: numbers(getattr(plan, name)) for name in ("inputs", "outputs", "arena_bytes")}
        return replace(plan, instructions=instructions, scope=None, **sized)


class _Planned(NamedTuple):
    admits: Callable[[Values], object]
    blueprint: Blueprint
    scope: Scope | None


class Blueprints:
    """Those of one graph, whose sizes belong to `scope`. Unless `symbolic`, each shape has a plan of its own."""

    def __init__(
        self, graph: Graph, scope: Scope, plan: Callable[[Graph, Scope | None], Blueprint], *, symbolic: bool
    ) -> None:
        self._graph, self._plan, self._symbolic = graph, plan, symbolic
        found = symbolic_in([_specs(graph), [x.strides for x in graph.inputs], [x.primitive for x in graph.nodes]])
        used = {each.number for each in dependencies([*found, *scope.solutions.values()])} - scope.solutions.keys()
        self._positions = [position for position, symbol in enumerate(scope.symbols) if symbol.number in used]
        self.symbols = [scope.symbols[position] for position in self._positions]
        """Those of the scope's that plans depend on."""
        self._plans: deque[_Planned] = deque(maxlen=PLANS_KEPT)
        self._sized: OrderedDict[Values, Blueprint] = OrderedDict()

    def planned(self) -> list[Blueprint]:
        return [each.blueprint for each in list(self._plans)]

    def find(self, values: Values) -> Blueprint | None:
        """The blueprint for these values of the scope's symbols, if it needs no new plan."""
        own = tuple([values[position] for position in self._positions])
        if (blueprint := self._sized.get(own)) is None and (found := self._admitting(own)):
            blueprint = SizedBlueprint(found.blueprint, found.scope, own) if found.scope else found.blueprint
            self._sized[own] = blueprint
            if len(self._sized) > SHAPES_KEPT:
                self._sized.popitem(last=False)
        return blueprint

    def covers(self, values: Values) -> bool:
        return self._admitting(tuple([values[position] for position in self._positions])) is not None

    def at(self, values: Values) -> Blueprint:
        """Planning holds up only those who need another new plan."""
        while (blueprint := self.find(values)) is None:
            with lock_for(self):
                if not self.covers(values):
                    self._plans.appendleft(self._new_plan(tuple(values[position] for position in self._positions)))
        return blueprint

    def _admitting(self, values: Values) -> _Planned | None:
        return next((each for each in list(self._plans) if each.admits(values)), None)

    @gc_paused()
    def _new_plan(self, values: Values) -> _Planned:
        if not (self._symbolic and values):
            graph = substituted(self._graph, Substitution(self.symbols, values))
            return _Planned(lambda others: repr(others) == repr(values), self._plan(graph, None), None)
        scope = Scope()
        pairs = zip(self.symbols, values, strict=True)
        numbers = [scope.symbol(old.name, value, getattr(old, "limits", None)) for old, value in pairs]
        graph = substituted(self._graph, Substitution(self.symbols, numbers))
        _keep_to_buckets(symbolic_in(_specs(graph)))
        blueprint = self._plan(graph, scope)
        admits = evaluator(source_of(scope, [True]))
        assert admits(values), "a plan serves its own example"
        return _Planned(admits, blueprint, scope)


def _keep_to_buckets(sizes: Sequence[Any]) -> None:
    """Guard what the sizes are made of, so that each has a close upper bound."""
    for each in dependencies(sizes):
        if type(each) is Dim and each.operation in (None, *ROUNDINGS):
            low, high = bucket(example_of(each))
            each.scope.apply("ge", each, low)
            each.scope.apply("le", each, high)
