"""A compiled call as one node of the outer tape, whose gradient is a blueprint too."""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from corundum.backends import backend_for
from corundum.compiler.backend import Backend, Storage
from corundum.compiler.blueprint import Blueprint
from corundum.compiler.rewrite import copy_node
from corundum.compiler.symbolic import Blueprints
from corundum.ir.errors import DeviceError, GradientError, TraceError
from corundum.ir.graph import Graph, Node, Output, Value
from corundum.ir.spec import Shape, Spec, StridedSpec, Strides, order_of
from corundum.ir.symbolic import Scope, is_symbolic
from corundum.ir.symbolic.evaluation import Values
from corundum.jit.printing import Print, PrintingBlueprint
from corundum.jit.trace import Trace
from corundum.locks import lock_for
from corundum.modes import tracing
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.tensor.autograd.engine import propagate
from corundum.tensor.autograd.tape import AliasNode, Edge, OnceDifferentiable, edges_behind, freed_error, nodes_of
from corundum.tensor.tensor import Tensor, new_tensor


def _backend_of(graph: Graph) -> Backend:
    """A graph runs on a GPU if any of its values is on one."""
    values = [each.value for each in graph.inputs] + [each.value for each in graph.outputs]
    values += [value for node in graph.nodes for value in node.outputs]
    gpus = sorted({value.spec.device for value in values} - {"cpu"})
    if len(gpus) > 1:
        raise DeviceError(
            f"A compiled step runs on one GPU, and this one uses {' and '.join(gpus)}. Compile a step for each."
        )
    return backend_for(gpus[0] if gpus else "cpu")


def _prints(graph: Graph) -> bool:
    return any(isinstance(node.primitive, Print) for node in graph.nodes)


def blueprint_of(graph: Graph, scope: Scope | None = None) -> Blueprint:
    return (
        PrintingBlueprint(graph, _backend_of(graph)) if _prints(graph) else Blueprint(graph, _backend_of(graph), scope)
    )


def blueprints_of(graph: Graph, scope: Scope) -> Blueprints:
    return Blueprints(graph, scope, blueprint_of, symbolic=_backend_of(graph).symbolic and not _prints(graph))


def _dense_strides_like(shape: Shape, strides: Strides) -> Strides:
    """Strides with no gaps, which are zero where `strides` are and have their order. They take no guard."""
    dense, step = [0] * len(shape), 1
    for axis in reversed(order_of(strides)):
        if strides[axis]:
            dense[axis], step = step, step * shape[axis]
    return tuple(dense)


def _without_gaps(storage: Storage) -> Storage:
    spec, strides = storage.strided
    if strides == _dense_strides_like(spec.shape, strides):
        return storage
    return backend_for(spec.device).evaluate(Copy(order_of(strides)), [storage], [spec])[0]


class _Pass(NamedTuple):
    """The backward pass from some of the results. Its nodes still read values of the forward graph."""

    cotangents: list[Value]
    nodes: list[Node]
    gradients: dict[Tensor, Value]

    def reads(self) -> list[Value]:
        made = {*self.cotangents, *(value for node in self.nodes for value in node.outputs)}
        used = dict.fromkeys([*(value for node in self.nodes for value in node.inputs), *self.gradients.values()])
        return [value for value in used if value not in made and value.constant is None]


def _relations(results: dict[int, Any]) -> tuple[dict[int, int], dict[int, int]]:
    """Two bit sets for each result, given its edge.

    They are the other results that were computed from it, and those whose eager tapes a backward from it would free.
    """
    tape = sorted(nodes_of(edges_behind(results.values())), key=lambda node: node.time)
    feeds = dict.fromkeys(tape, 0)
    for result, (node, _) in results.items():
        feeds[node] |= 1 << result
    for node in reversed(tape):
        for earlier in nodes_of(node.edges):
            feeds[earlier] |= feeds[node]
    frees = {node: 0 if isinstance(node, AliasNode) else feeds[node] for node in tape}
    for node in tape:
        for earlier in nodes_of(node.edges):
            frees[node] |= frees[earlier]
    dependents = {result: feeds[node] & ~(1 << result) for result, (node, _) in results.items()}
    return dependents, {result: frees[node] for result, (node, _) in results.items()}


class CompiledBackward:
    """The gradients of a trace's `leaves` in terms of those of its `results`, the tensors that leave it with a tape."""

    def __init__(self, trace: Trace, results: Sequence[Tensor], outside: Container[Tensor]) -> None:
        self._trace, self._outside = trace, outside
        self._edges: list[Any] = [tensor._edge for tensor in results]
        self._specs = [tensor.spec for tensor in results]
        self._blueprints: dict[tuple[Any, ...], tuple[Callable[[Values], Blueprint], list[Tensor]]] = {}
        self.errors: dict[int, Exception] = {}
        """For results that have no backward pass, such as a loss whose tape the step itself has used up."""
        everything = self._attempt(tuple(range(len(results))))
        if isinstance(everything, Exception):
            self.errors = self._failures(tuple(range(len(results))), everything)
            everything = self._walk(tuple(result for result in range(len(results)) if result not in self.errors))
        self._passes = {tuple(result for result in range(len(results)) if result not in self.errors): everything}
        self.leaves = list(everything.gradients)
        self.saved = everything.reads()
        self._symbolic = [is_symbolic(spec) for spec in (*(value.spec for value in self.saved), *self._specs)]
        self.dependents, self.overlaps = _relations({i: e for i, e in enumerate(self._edges) if i not in self.errors})

    @property
    def name(self) -> str:
        return f"compile({self._trace.name})"

    def _attempt(self, present: tuple[int, ...]) -> _Pass | Exception:
        try:
            return self._walk(present)
        except Exception as error:  # Eager code would raise it in backward, which may never be called.
            if self._trace.scope and not isinstance(error, GradientError):
                raise  # It may be a symbolic number's fault.
            return error.with_traceback(None)

    def _failures(self, present: tuple[int, ...], outcome: _Pass | Exception) -> dict[int, Exception]:
        """The results whose own backward pass fails. Bisection spares a walk of the tape for each of the others."""
        if not isinstance(outcome, Exception):
            return {}
        if len(present) == 1:
            return {present[0]: outcome}
        left, right = present[: len(present) // 2], present[len(present) // 2 :]
        return self._failures(left, self._attempt(left)) | self._failures(right, self._attempt(right))

    def _walk(self, present: tuple[int, ...]) -> _Pass:
        trace, cotangents = self._trace, [Value(self._specs[result]) for result in present]
        forward, trace.graph = trace.graph, Graph()
        try:
            with tracing(trace):
                edges: list[Edge] = [self._edges[result] for result in present]
                seeds = zip(edges, (new_tensor(value, trace) for value in cotangents), strict=True)
                found = propagate(seeds, retain=True)
            gradients = {leaf: grad._data for leaf, grad in found.items() if leaf in self._outside}
            return _Pass(cotangents, trace.graph.nodes, gradients)
        finally:
            trace.graph = forward

    def run(self, saved: Sequence[Storage], grads: Sequence[Tensor | None], values: Values) -> list[Tensor | None]:
        """A gradient, or None, for each of `leaves`. `values` are those of the trace's symbols in the forward call."""
        present = tuple(result for result, grad in enumerate(grads) if grad is not None)
        inputs = [*saved, *(grad._data for grad in grads if grad is not None)]
        layouts = [storage.strided.strides for storage in inputs]
        for position, number in enumerate((*range(len(saved)), *(len(saved) + result for result in present))):
            if self._symbolic[number]:  # Its layout is known by the strides that it would have with lengths of two.
                inputs[position] = _without_gaps(inputs[position])
                layouts[position] = _dense_strides_like((2,) * len(layouts[position]), inputs[position].strided.strides)
        key = present, *layouts
        if key not in self._blueprints:
            with lock_for(self):
                if key not in self._blueprints:
                    with self._trace.resumed():
                        self._blueprints[key] = self._plan(present, layouts)
        blueprint_at, reached = self._blueprints[key]
        found = dict(zip(reached, blueprint_at(values).run(inputs), strict=True))
        return [new_tensor(found[leaf], None) if leaf in found else None for leaf in self.leaves]

    def _plan(
        self, present: tuple[int, ...], layouts: Sequence[Strides]
    ) -> tuple[Callable[[Values], Blueprint], list[Tensor]]:
        if present not in self._passes:
            self._passes[present] = self._walk(present)
        backward, graph, renamed = self._passes[present], Graph(), {}
        if not set(backward.reads()) <= set(self.saved):
            raise TraceError(f"A backward in {self._trace.name} reads a tensor that it did not read when first traced.")
        for value, strides in zip([*self.saved, *backward.cotangents], layouts, strict=True):
            own = _dense_strides_like(value.spec.shape, strides) if is_symbolic(value.spec) else strides
            renamed[value] = graph.add_input(StridedSpec(value.spec, own))
        for node in backward.nodes:
            outputs = copy_node(graph, node, [renamed.get(value, value) for value in node.inputs])
            renamed.update(zip(node.outputs, outputs, strict=True))
        graph.outputs = [Output(renamed.get(value, value)) for value in backward.gradients.values()]
        if (scope := self._trace.scope) is not None:
            return blueprints_of(graph, scope).at, list(backward.gradients)
        blueprint = blueprint_of(graph)
        return lambda _: blueprint, list(backward.gradients)


class CompiledNode(OnceDifferentiable):
    """It is freed when each result has had its backward, or shared operations with one that has."""

    __slots__ = ("_dependents", "_spent", "_used", "name")

    name: str
    remedy = "Call grad inside it, by compiling the whole step, or do not compile it."

    def __init__(
        self,
        edges: Sequence[Edge],
        specs: Sequence[Spec],
        backward: CompiledBackward,
        saved: Sequence[Storage],
        values: Values,
    ) -> None:
        super().__init__(edges, specs, len(backward.overlaps) + len(backward.errors), (backward, saved, values))
        self._spent = 0  # A bit for each result.
        self.name, self._dependents = backward.name, backward.dependents

    def gradient_of(self, output: int, grads: Sequence[Tensor | None]) -> Tensor | None:
        if any(grad is not None and self._dependents[output] >> other & 1 for other, grad in enumerate(grads)):
            raise GradientError(f"{self.name} hides the gradient of one of its results in another. {self.remedy}")
        return grads[output]

    def first_gradients(self, grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        backward, saved, values = self.saved
        self._used = [result for result, grad in enumerate(grads) if grad is not None]
        if any(self._spent >> result & 1 for result in self._used):
            raise freed_error()
        return backward.run(saved, grads, values)  # type: ignore[no-any-return]

    def release(self) -> None:
        overlaps = self.saved[0].overlaps
        for result in self._used:
            self._spent |= overlaps[result]
        if self._spent.bit_count() == len(overlaps):
            super().release()
