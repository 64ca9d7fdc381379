"""Pattern matching on graphs, and the driver that applies rewrite rules until none matches.

A pattern describes how a value was computed. A string captures any value under that name, and a name that occurs twice
must capture the same value. A number matches a scalar constant. This is `x * sigmoid(1.702 * x)`, in any order:

    Op(Multiply, "x", Op(Sigmoid, Op(Multiply, 1.702, "x")))
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import isclose
from types import UnionType
from typing import Any, Protocol, TypeAlias, TypeVar

from corundum.compiler.rewrite import GraphValue, eliminate_dead_code
from corundum.ir.dtypes import Array
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.primitive import Primitive
from corundum.primitives.elementwise.arithmetic import Add, Multiply

_COMMUTATIVE = (Add, Multiply)


class Matchable(Protocol):
    """What a pattern sees of a `Value`. The values of the ONNX export show the same."""

    @property
    def primitive(self) -> Primitive | None: ...
    @property
    def operands(self) -> Sequence["Matchable"]: ...
    @property
    def constant(self) -> Array | None: ...


M = TypeVar("M", bound=Matchable)
F = TypeVar("F", bound=Callable[..., Any])
Captures: TypeAlias = dict[str, Any]
Predicate: TypeAlias = Callable[[Any], bool]
PatternLike: TypeAlias = "Pattern | str | float"


class Pattern(Protocol):
    def matches(self, value: Matchable, captures: Captures, is_shared: Predicate) -> Iterator[Captures]:
        """`captures`, extended in each way in which `value` matches."""


def _pattern(given: PatternLike) -> Pattern:
    if isinstance(given, str):
        return Capture(given)
    return Near(given) if isinstance(given, int | float) else given


@dataclass(frozen=True)
class Capture:
    """Any value for which `when` holds."""

    name: str
    when: Predicate | None = None

    def matches(self, value: Matchable, captures: Captures, is_shared: Predicate) -> Iterator[Captures]:
        if captures.get(self.name, value) is value and (self.when is None or self.when(value)):
            yield captures | {self.name: value}


@dataclass(frozen=True)
class Near:
    """A constant with no axes, within a relative tolerance of a number."""

    number: float
    tolerance: float = 1e-6

    def matches(self, value: Matchable, captures: Captures, is_shared: Predicate) -> Iterator[Captures]:
        array = value.constant
        if array is not None and not array.ndim and isclose(float(array), self.number, rel_tol=self.tolerance):
            yield captures


class Op:
    """The first output of a primitive, which is given as itself or by its class. No operands stand for any.

    `name` captures that output, and `when` must hold for it. With `single_use` nothing else may read it, so that a rule
    which absorbs it does not leave it to be computed twice.
    """

    def __init__(
        self,
        primitive: Primitive | type[Primitive] | UnionType,
        *operands: PatternLike,
        name: str = "",
        when: Predicate | None = None,
        single_use: bool = False,
    ) -> None:
        self._exact = primitive if isinstance(primitive, Primitive) else None
        self.classes = type(primitive) if isinstance(primitive, Primitive) else primitive
        self.operands = [_pattern(operand) for operand in operands]
        self._name, self._when, self._single_use = name, when, single_use

    def accepts(self, value: Matchable, is_shared: Predicate) -> bool:
        """Whether all but the operands match."""
        return (
            isinstance(value.primitive, self.classes)
            and (self._exact is None or value.primitive == self._exact)
            and (self._when is None or self._when(value))
            and not (self._single_use and is_shared(value))
        )

    def matches(self, value: Matchable, captures: Captures, is_shared: Predicate) -> Iterator[Captures]:
        if not self.accepts(value, is_shared) or captures.get(self._name, value) is not value:
            return
        captures, operands = captures | {self._name: value} if self._name else captures, value.operands
        if not self.operands:
            yield captures
        elif len(self.operands) == len(operands):
            yield from _all_match(self.operands, operands, captures, is_shared)
            if isinstance(value.primitive, _COMMUTATIVE) and operands[0] is not operands[1]:
                yield from _all_match(self.operands, operands[::-1], captures, is_shared)


def _all_match(
    patterns: Sequence[Pattern], values: Sequence[Matchable], captures: Captures, is_shared: Predicate
) -> Iterator[Captures]:
    if not patterns:
        yield captures
        return
    for extended in patterns[0].matches(values[0], captures, is_shared):
        yield from _all_match(patterns[1:], values[1:], extended, is_shared)


@dataclass(frozen=True)
class ZeroOrOne:
    """`op`, or else just its first operand. Then the names in the rest of it capture nothing."""

    op: Op

    def matches(self, value: Matchable, captures: Captures, is_shared: Predicate) -> Iterator[Captures]:
        yield from self.op.matches(value, captures, is_shared)
        yield from self.op.operands[0].matches(value, captures, is_shared)


@dataclass(frozen=True)
class ZeroOrMore:
    """The one operand of an unnamed `op`, seen through a chain of such nodes. The longest chain is tried first."""

    op: Op

    def matches(self, value: Matchable, captures: Captures, is_shared: Predicate) -> Iterator[Captures]:
        (operand,), chain = self.op.operands, [value]
        while self.op.accepts(chain[-1], is_shared):
            chain.append(chain[-1].operands[0])
        for each in reversed(chain):
            yield from operand.matches(each, captures, is_shared)


def match(pattern: Pattern, value: M) -> dict[str, M] | None:
    """The captures of the first match. No use counts are known here, so `single_use` never matches."""
    return next(pattern.matches(value, {}, lambda _: True), None)


class RuleSet:
    """Rules, which are tried in the order of their definition.

    A rule takes its pattern's captures by name. It gives what replaces the matched node's outputs, or None to decline.
    """

    def __init__(self) -> None:
        self._rules: list[tuple[Op, Callable[..., Any]]] = []
        self._by_class: dict[type, list[tuple[Op, Callable[..., Any]]]] = {}

    def on(self, pattern: Op) -> Callable[[F], F]:
        def register(rule: F) -> F:
            self._rules.append((pattern, rule))
            self._by_class.clear()
            return rule

        return register

    def apply(self, value: M, is_shared: Callable[[M], bool], wrap: Callable[[M], Any] = lambda value: value) -> Any:
        """The result of the first rule that matches `value` and does not decline, or None."""
        if (rules := self._by_class.get(kind := type(value.primitive))) is None:
            rules = self._by_class[kind] = [each for each in self._rules if issubclass(kind, each[0].classes)]
        for pattern, rule in rules:
            for captures in pattern.matches(value, {}, is_shared):
                if (result := rule(**{name: wrap(each) for name, each in captures.items()})) is not None:
                    return result
        return None


def apply_rules(graph: Graph, rules: RuleSet) -> Graph:
    """Rewrite to a fixed point, and drop dead code. Rules take and give `GraphValue`s, and must keep the specs.

    This returns `graph` itself if no rule applies. A pattern looks only at what comes before its root, so one sweep
    that also visits the new nodes is enough, unless a `single_use` failed on a use that the sweep then removed.
    """
    while (rewritten := (sweep := _Sweep(graph, rules)).run()) is not graph and sweep.met_shared:
        graph = rewritten
    return rewritten


class _Sweep:
    def __init__(self, graph: Graph, rules: RuleSet) -> None:
        self._graph, self._rules = graph, rules
        self._renamed: dict[Value, Value] = {}
        self._uses = graph.use_counts()  # Upper bounds: what is replaced is not subtracted.
        self._emitted = Graph()
        self.met_shared = False

    def run(self) -> Graph:
        nodes, pending = list[Node](), self._graph.nodes[::-1]
        unchanged = self._renamed.keys().isdisjoint
        while pending:
            old = pending.pop()
            node = old if unchanged(old.inputs) else old.with_inputs(list(map(self._resolve, old.inputs)))
            if node is not old:
                self._rename(old.outputs, node.outputs)
            result = self._rules.apply(node.outputs[0], self._is_shared, self._wrap)
            if result is None:
                nodes.append(node)
            else:
                values = [each.value for each in (result if isinstance(result, tuple | list) else [result])]
                assert [x.spec for x in values] == [x.spec for x in node.outputs], f"a rule changed {node.primitive}"
                self._rename(node.outputs, values)
                self._uses.update([value for each in self._emitted.nodes for value in each.inputs])
                pending += reversed(self._emitted.nodes)
            self._emitted.nodes.clear()
        if not self._renamed:
            return self._graph
        outputs = [replace(output, value=self._resolve(output.value)) for output in self._graph.outputs]
        return eliminate_dead_code(Graph(self._graph.inputs, nodes, outputs))

    def _rename(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        for old, new in zip(olds, news, strict=True):
            self._renamed[old] = new
            self._uses[new] = self._uses.get(new, 0) + self._uses.get(old, 0)

    def _resolve(self, value: Value) -> Value:
        while value in self._renamed:
            value = self._renamed[value]
        return value

    def _is_shared(self, value: Value) -> bool:
        shared = self._uses[value] > 1
        self.met_shared |= shared
        return shared

    def _wrap(self, value: Value) -> GraphValue:
        return GraphValue(self._emitted, value)
