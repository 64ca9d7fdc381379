"""Traces and plans for every shape that a library is to take.

A library cannot trace or plan again when a guard fails. So each combination of lengths is tried against the guards
here, and one that meets none gets a trace or a plan of its own. They are the ones that `compile` would make.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, NamedTuple, Protocol, TypeVar

from corundum.backends.cpu import BACKEND
from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.runtime.program import codes_of
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.backends.dsl.kernel import Code
from corundum.backends.dsl.target import Target
from corundum.compiler.blueprint import Blueprint
from corundum.compiler.plan import Plan
from corundum.compiler.symbolic import Blueprints, SizedBlueprint, bucket
from corundum.ir.errors import ExportError, TraceError
from corundum.ir.graph import Graph, Input, Output
from corundum.ir.spec import Spec, is_dense, row_major
from corundum.ir.symbolic import Scope, Symbolic, example_of, upper_bound
from corundum.ir.symbolic.evaluation import evaluator, source_of
from corundum.jit.export import TracedGraph
from corundum.jit.symbols import Symbols
from corundum.nn.inference import Inference
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.tensor import Tensor
from corundum.tensor.constants import number_array
from corundum.wording import listed

MOST_SHAPES, MOST_TRACES, MOST_PLANS = 1 << 22, 256, 1024
_MOST_BYTES = 1 << 48  # No address space is larger, and a library's arithmetic on sizes must not overflow.
_ADVICE = "Give shorter ranges of lengths, or steps."

Point = tuple[int, ...]
"""A length for each dynamic axis."""


class Conditions(NamedTuple):
    """Where something holds: at the lengths that meet the guards of some scopes."""

    fixed: Mapping[int, int]
    """By their positions in a point, the lengths that are no symbols."""
    scopes: Sequence[tuple[Scope, Sequence[int]]]
    """Each with the position of each of its symbols."""

    def test(self) -> Callable[[Point], bool]:
        fixed = self.fixed.items()
        guards = [(evaluator(source_of(scope, [True])), positions) for scope, positions in self.scopes]
        return lambda point: (
            all(point[i] == length for i, length in fixed)
            and all(holds(tuple([point[i] for i in positions])) for holds, positions in guards)
        )


@dataclass(eq=False)
class Trace:
    """The graph's inputs are the library's, and then the `captured`."""

    conditions: Conditions
    graph: Graph
    captured: Sequence[CpuStorage | Symbolic]
    """Weights, and numbers that follow from the lengths."""


class _Refusal(NamedTuple):
    conditions: Conditions
    error: Exception


class Variant(NamedTuple):
    conditions: Conditions
    trace: Trace
    plan: Plan


class _Conditional(Protocol):
    @property
    def conditions(self) -> Conditions: ...


T = TypeVar("T", bound=_Conditional)


def _cover(points: Iterator[Point], make: Callable[[Point], T], most: int, limit: str) -> Iterator[tuple[Point, T]]:
    """For each point, an earlier result of `make` that holds there, or else a new one."""
    known: list[tuple[Callable[[Point], bool], T]] = []
    for point in points:
        if not (known and known[0][0](point)):
            if (position := next((i for i, (holds, _) in enumerate(known) if holds(point)), None)) is not None:
                known.insert(0, known.pop(position))
            elif len(known) < most:
                made = make(point)
                known.insert(0, (made.conditions.test(), made))
            else:
                raise ExportError(f"These lengths need more than {limit}. {_ADVICE}")
        yield point, known[0][1]


class Coverage:
    def __init__(self, inference: Inference, axes: Sequence[Mapping[int, str]], lengths: Mapping[str, range]) -> None:
        self._inference, self._axes, self._names = inference, axes, list(lengths)
        if (shapes := prod(map(len, lengths.values()))) > MOST_SHAPES:
            raise ExportError(f"A library takes at most {MOST_SHAPES:,} shapes, not {shapes:,}. {_ADVICE}")
        if prod(len(set(map(bucket, each))) for each in lengths.values()) > MOST_PLANS:
            raise ExportError(f"These lengths need more than {MOST_PLANS:,} plans. {_ADVICE}")
        self._ranges, self._storages = list(lengths.values()), dict[Tensor, CpuStorage]()
        covered = _cover(product(*self._ranges), self._trace, MOST_TRACES, f"{MOST_TRACES:,} traces")
        self._found = [each for _, each in covered]
        self.traces = list({id(each): each for each in self._found if isinstance(each, Trace)}.values())
        if not self.traces:
            assert isinstance(self._found[0], _Refusal)
            raise self._found[0].error
        taken = [sorted({point[i] for point, _ in self._served()}) for i in range(len(lengths))]
        self.lengths = {
            name: range(own[0], own[-1] + 1, given.step)
            for (name, given), own in zip(lengths.items(), taken, strict=True)
        }
        """Those that were asked for, less any at either end that the module refuses."""

    def _served(self) -> Iterator[tuple[Point, Trace]]:
        pairs = zip(product(*self._ranges), self._found, strict=True)
        return ((point, found) for point, found in pairs if isinstance(found, Trace))

    def kernels(self, target: Target) -> list[Code]:
        """Those for the first shape."""
        point, trace = next(self._served())
        return codes_of(_planner(trace, target)(point).plan)

    def variants(self, target: Target) -> list[Variant]:
        variants: list[Variant] = []
        for trace in self.traces:
            points = (point for point, found in self._served() if found is trace)
            covered = _cover(points, _planner(trace, target), MOST_PLANS - len(variants), f"{MOST_PLANS:,} plans")
            variants += {id(variant): variant for _, variant in covered}.values()
        return variants

    def _trace(self, point: Point) -> Trace | _Refusal:
        """Lengths of 0 and 1 are never symbols. Code that cannot take a symbol gets plain numbers."""
        symbols = Symbols()
        sizes = [n if n < 2 else symbols.size(name, name, n) for name, n in zip(self._names, point, strict=True)]
        fixed = {i: n for i, n in enumerate(point) if n < 2}
        general = Conditions(fixed, [(symbols.scope, [i for i in range(len(point)) if i not in fixed])])
        first = self._attempt(sizes, symbols, general)
        symbols.scope.open = False
        if isinstance(first, Trace) or not symbols.in_use:
            return first
        second = self._attempt(point, None, Conditions(dict(enumerate(point)), []))
        if isinstance(second, _Refusal) and repr(second.error) == repr(first.error):
            return second._replace(conditions=general)  # The same guards lead to the same error.
        return second

    def _attempt(self, sizes: Sequence[int], symbols: Symbols | None, conditions: Conditions) -> Trace | _Refusal:
        named = dict(zip(self._names, sizes, strict=True))
        inputs = [
            spec.with_shape([named[labels[axis]] if axis in labels else n for axis, n in enumerate(spec.shape)])
            for spec, labels in zip(self._inference.specs, self._axes, strict=True)
        ]
        try:
            traced = self._inference.trace(inputs, symbols)
        except Exception as error:  # Whatever it is, the module gives no result at these lengths.
            is_plain = symbols is None or not symbols.in_use
            if is_plain and isinstance(error, ExportError | TraceError | MemoryError):  # Uncompiled, it might.
                raise
            return _Refusal(conditions, error)
        self._require_pure(traced, inputs)
        graph, captured = traced.graph, list[Any]()
        graph.outputs = [
            Output(graph.add_node(Copy(row_major(x.value.spec.ndim)), [x.value])[0]) for x in graph.outputs
        ]
        for value, source in (*traced.weights.items(), *traced.scalars.items()):
            if isinstance(source, Symbolic):
                captured.append(source)
                graph.inputs.append(Input(value, ()))
            else:
                captured.append(storage := self._storage(source, value.spec))
                graph.inputs.append(Input(value, storage.strided.strides, frozen=True))
        return Trace(conditions, graph, captured)

    def _require_pure(self, traced: TracedGraph, inputs: Sequence[Spec]) -> None:
        title, names = self._inference.title, self._inference.weight_names()
        if traced.written:
            own = [names[id(tensor)] for tensor in traced.written if id(tensor) in names]
            what = listed(own) if own else "a tensor from outside it, such as the random state"
            raise ExportError(
                f"{title} changes {what}, and a library keeps nothing between runs. Take it as an input and return it."
            )
        if devices := {spec.device for spec in (*inputs, *(value.spec for value in traced.weights))} - {"cpu"}:
            raise ExportError(f"A library runs on the CPU, and {title} or an example is on {min(devices)}.")
        dtypes = [[x.value.spec.dtype for x in each.graph.outputs] for each in (traced, self._inference.example)]
        if dtypes[0] != dtypes[1]:
            shapes = " and ".join(str(list(map(example_of, spec.shape))) for spec in inputs)
            raise ExportError(f"{title} returns other dtypes, or more or fewer tensors, for {shapes}.")

    def _storage(self, source: Any, spec: Spec) -> CpuStorage:
        """A dense one. All traces share that of a weight, so it is packed once."""
        if not isinstance(source, Tensor):
            return CpuStorage.copy_of(number_array(source, spec.dtype))
        if source not in self._storages:
            own = source._data
            self._storages[source] = own if is_dense(spec.shape, own.strided.strides) else own.copy_of(own.array)
        return self._storages[source]


def _planner(trace: Trace, target: Target) -> Callable[[Point], Variant]:
    backend = CpuBackend(target)
    backend.winograd = BACKEND.winograd
    scope, positions = trace.conditions.scopes[0] if trace.conditions.scopes else (Scope(), ())
    blueprints = Blueprints(trace.graph, scope, lambda graph, own: Blueprint(graph, backend, own), symbolic=True)
    places = {symbol.number: position for symbol, position in zip(scope.symbols, positions, strict=True)}

    def variant(point: Point) -> Variant:
        blueprint = blueprints.at(tuple(point[i] for i in positions))
        plan = (blueprint.general if isinstance(blueprint, SizedBlueprint) else blueprint)._plan
        if steps := sorted({each.label for each in plan.instructions if each.is_host_step}):
            raise ExportError(
                f"A library has no Python, and these primitives have no kernel and run in NumPy: {', '.join(steps)}."
            )
        if (nbytes := max(map(upper_bound, [plan.arena_bytes, *(x.nbytes for x in plan.results)]))) >= _MOST_BYTES:
            raise ExportError(f"A run at these lengths would need {nbytes:,} bytes. {_ADVICE}")
        own = [(plan.scope, [places[symbol.number] for symbol in blueprints.symbols])] if plan.scope else []
        conditions = trace.conditions._replace(scopes=[*trace.conditions.scopes, *own])
        return Variant(conditions, trace, replace(plan, scope=None))

    return variant
