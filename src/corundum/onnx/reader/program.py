"""Running a graph: within a trace node by node, and otherwise as compiled stages with what splits them in between."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

from corundum.aten.patterns.pushdown import pushed_down
from corundum.ir.errors import ShapeError, TraceError
from corundum.ir.spec import Spec
from corundum.jit import Compiled, compile
from corundum.jit.dynamic_axes import AxisNames
from corundum.modes import modes, unwatched
from corundum.onnx.reader.analysis import Analysis
from corundum.onnx.reader.folding import folded
from corundum.onnx.reader.graph import Graph, Node
from corundum.onnx.reader.known import SMALL, Known, Listed, as_tensor
from corundum.onnx.reader.operators.table import NUMBERS, Choice, Floats, Ints
from corundum.ops import zeros
from corundum.tensor import Tensor

Axes = Sequence[Mapping[int, str]]
"""For each input, the names of its symbolic axes."""


class Owner(Protocol):
    """The module. It is an argument of each stage, so that guards see its weights."""

    def _stored(self, value: int) -> Tensor | Known: ...
    def _run_stage(self, function: Compiled[list[Any]], device: str, inputs: list[Any]) -> list[Any]: ...


class _Values(dict[int, Any]):
    def __init__(self, owner: Owner, device: str, values: Any) -> None:
        super().__init__(values)
        self.owner, self.device = owner, device

    def __missing__(self, value: int) -> Any:
        return self.owner._stored(value)


def _in_form(value: Any, form: Any, device: str) -> Any:
    if value is None or form is Any:
        return value
    if form is Spec:
        return value if isinstance(value, Spec) else value.spec
    if form not in NUMBERS or (form == Choice and modes.trace is not None and isinstance(value, Tensor)):
        return as_tensor(value, device)
    known = Known.of(value)
    if form is Known:
        return known
    if form not in (Ints, Floats) and known.array.size != 1:
        raise ShapeError(f"One number is needed, not {known.spec}.")
    return known.items if form in (Ints, Floats) else known.items[0]


class _Step(NamedTuple):
    node: Node
    bodies: dict[str, "Program"]
    is_known: bool
    dying: list[int]
    """The values that nothing reads after it."""
    is_sole_slice: bool
    """Whether it slices a value whose elements nothing else reads."""

    def results(self, values: _Values) -> Sequence[Any]:
        operator, attributes = self.node.operator, self.node.attributes
        if self.bodies:
            attributes = attributes | {name: _Body(body, values) for name, body in self.bodies.items()}

        def run(inputs: Sequence[Any]) -> Sequence[Any]:
            given = [_in_form(x, operator.form(i), values.device) for i, x in enumerate(inputs)]
            return operator(given, attributes, values.device)

        inputs = [None if x is None else values[x] for x in self.node.inputs]
        inputs = [x.spec if x is not None and operator.form(i) is Spec else x for i, x in enumerate(inputs)]
        return folded(self.node, inputs, run) if self._folds(inputs) else run(inputs)

    def _folds(self, inputs: Sequence[Any]) -> bool:
        """A small value is worked out even where none must be, so that patterns find a factor to be a constant."""
        operator = self.node.operator
        forms = {operator.form(position) for position in range(len(inputs))}
        if self.bodies or operator.varies or (operator.name in _PASSING) or forms == {Spec}:
            return False
        if not all(x is None or isinstance(x, Known | Spec) for x in inputs):
            return False
        known = [x for x in inputs if isinstance(x, Known)]
        if self.is_known or any(x.array.size > SMALL for x in known):
            return self.is_known
        if any(x.is_symbolic for x in known):  # Only where that guards no size.
            picks = operator.name in _PICKING and not any(x.is_symbolic for x in known[1:])
            return picks or operator.name == "Concat"
        return operator.name in _PICKING or forms.isdisjoint(NUMBERS)


_PASSING = ("Identity", "corundum.Fetch")
"""They take a `Known` as it is."""
_PICKING = ("Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze")
"""Their results are no larger than their inputs."""


def _run(steps: Sequence[_Step], values: _Values) -> None:
    start = None if modes.trace is None else len(modes.trace.graph.nodes)
    for step in steps:
        try:
            results = step.results(values)
            if step.is_sole_slice and start is not None and isinstance(results[0], Tensor):
                results = [pushed_down(results[0], start)]
        except Exception as error:
            name = f" {step.node.name!r}" if step.node.name else ""
            error.add_note(f"In the ONNX model's {step.node.operator.name} node{name}.")
            if isinstance(error, TraceError) and not step.bodies:
                error.add_note("Here a shape depends on values. Call the model outside any compiled function.")
            raise
        values.update(zip(step.node.outputs, results, strict=False))
        for value in step.dying:
            values.pop(value, None)


def _listed(value: Any) -> Any:
    return value.listed() if isinstance(value, Known) else value


def _unlisted(value: Any) -> Any:
    return Known.of_items(*value) if isinstance(value, Listed) else value


class _Stage:
    """Steps that compile as one. It has slots, so that guards know it by identity and do not walk it."""

    __slots__ = ("__weakref__", "inputs", "outputs", "steps")

    def __init__(self, steps: list[_Step], inputs: list[int], outputs: list[int]) -> None:
        self.steps, self.inputs, self.outputs = steps, inputs, outputs

    def __call__(self, owner: Owner, device: str, *inputs: Any) -> list[Any]:
        with unwatched():
            values = _Values(owner, device, zip(self.inputs, map(_unlisted, inputs), strict=True))
            _run(self.steps, values)
            return [_listed(values[x]) for x in self.outputs]


def _levels(graph: Graph, splits: Sequence[bool]) -> list[int]:
    """For each node, when it runs. Those that split the graph have odd levels, and the others even ones.

    The former run as early as they can, which gives the fewest stages. The latter run as late as they can, so that
    sizes are read from tensors in the stage that uses them.
    """
    made, levels = dict[int, int](), list[int]()
    for node, is_odd in zip(graph.nodes, splits, strict=True):
        level = max((made.get(x, -1) for x in node.reads), default=-1)
        levels.append(level + (level % 2 != is_odd))
        made.update(dict.fromkeys(node.outputs, levels[-1]))
    needed = dict.fromkeys(graph.outputs, max(levels, default=0))
    for position, node in reversed(list(enumerate(graph.nodes))):
        if not splits[position]:
            levels[position] = min(needed[x] for x in node.outputs if x in needed) // 2 * 2
        for x in node.reads:
            needed[x] = min(needed.get(x, levels[position]), levels[position])
    return levels


class Program:
    """A graph, ready to run. It has slots for the same reason as a stage."""

    __slots__ = ("__weakref__", "_compiled", "_stages", "captured", "graph", "is_whole")

    def __init__(self, graph: Graph, analysis: Analysis, stored: Mapping[int, Any]) -> None:
        self.graph, self.captured = graph, [x for x in graph.captured if x not in stored]
        splits = list(map(analysis.splits, graph.nodes))
        self.is_whole = not any(splits)
        ordered = sorted(zip(_levels(graph, splits), graph.nodes, strict=True), key=lambda pair: pair[0])
        last_reads = {x: position for position, (_, node) in enumerate(ordered) for x in node.reads}
        last_reads |= dict.fromkeys(graph.outputs, len(ordered))
        uses = Counter(chain(graph.outputs, *(node.reads for node in graph.nodes if node.operator.name != "Shape")))
        groups: dict[int, list[_Step]] = {}
        for position, (level, node) in enumerate(ordered):
            inner = {name: Program(x, analysis, stored) for name, x in node.attributes.items() if isinstance(x, Graph)}
            dying = [x for x in node.reads if last_reads[x] == position]
            is_known = not analysis.known.isdisjoint(node.outputs)
            is_sole_slice = node.operator.name in ("Gather", "Slice") and uses[node.reads[0]] == 1
            groups.setdefault(level, []).append(_Step(node, inner, is_known, dying, is_sole_slice))
        self._stages: list[tuple[_Stage, bool]] = []
        """Each with whether it is compiled."""
        end = 0
        for level, steps in groups.items():
            made, end = dict.fromkeys(x for step in steps for x in step.node.outputs), end + len(steps)
            reads = dict.fromkeys(x for step in steps for x in step.node.reads)
            inputs = [x for x in reads if x not in made and x not in stored]
            outputs = [x for x in made if last_reads.get(x, -1) >= end]
            self._stages.append((_Stage(steps, inputs, outputs), level % 2 == 0))
        self._compiled: dict[tuple[int, bool], Compiled[list[Any]]] = {}

    @property
    def compiled(self) -> list[Compiled[list[Any]]]:
        """The stages that have been called."""
        return [self._compiled[key] for key in sorted(self._compiled)]

    def __call__(self, owner: Owner, device: str, inputs: Sequence[Any], axes: Axes | None = None) -> list[Any]:
        """For its inputs and then the values that it has `captured`. `axes` are symbolic from the first call."""
        values = _Values(owner, device, zip([*self.graph.inputs, *self.captured], inputs, strict=True))
        for position, (stage, is_compiled) in enumerate(self._stages):
            if modes.trace is not None or not is_compiled:
                with unwatched():
                    _run(stage.steps, values)
            else:
                function = self._function(position, axes)
                results = owner._run_stage(function, device, [_listed(values[x]) for x in stage.inputs])
                values.update(zip(stage.outputs, map(_unlisted, results), strict=True))
        return [values[x] for x in self.graph.outputs]

    def _function(self, position: int, axes: Axes | None) -> Compiled[list[Any]]:
        """In a stage that reads more than the graph's inputs, a length becomes symbolic when it first changes."""
        if (key := (position, axes is None)) not in self._compiled:
            stage, named = self._stages[position][0], dict(zip(self.graph.inputs, axes or (), strict=False))
            own: AxisNames = {place: named[x] for place, x in enumerate(stage.inputs, 2) if x in named}
            self._compiled.setdefault(key, compile(stage, dynamic_axes=own if len(own) == len(stage.inputs) else None))
        return self._compiled[key]


class _Body:
    """It has slots, so that the trace of a loop does not walk all the values around it."""

    __slots__ = ("__weakref__", "_captured", "_device", "_owner", "_program", "is_whole")

    def __init__(self, program: Program, values: _Values) -> None:
        self.is_whole, self._captured = program.is_whole, [values[x] for x in program.captured]
        self._program, self._owner, self._device = program, values.owner, values.device

    def __call__(self, *inputs: Any) -> list[Any]:
        return self._program(self._owner, self._device, [*inputs, *self._captured])

    def without_steps(self) -> list[Tensor]:
        return [
            zeros((0, *(n if type(n) is int else 0 for n in shape or ())), dtype=dtype, device=self._device)
            for _, dtype, shape in self._program.graph.declared
        ]
