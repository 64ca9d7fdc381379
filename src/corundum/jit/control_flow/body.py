"""The trace of a loop's or a branch's function, within another trace or in eager code.

It has a proxy for each tensor from outside, so its graph and its tape end at its own border. A write to such a tensor
makes it *state*, which is carried from step to step and written back at the end.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from corundum.backends import backend_for
from corundum.compiler.passes.slice_gradients import join_slice_gradients
from corundum.compiler.rewrite import GraphValue
from corundum.ir.dtypes import DType, Number, is_floating
from corundum.ir.errors import DeviceError
from corundum.ir.graph import Graph, Node, Output, Value, constant
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec, StridedSpec
from corundum.ir.symbolic import Symbolic
from corundum.jit.guards.builder import GuardBuilder
from corundum.jit.locking import Claim
from corundum.jit.printing import Print
from corundum.jit.trace import Group, Proxy, Trace, current_trace
from corundum.modes import modes, no_grad, tracing
from corundum.primitives.elementwise.arithmetic import Add
from corundum.primitives.shape.views import BroadcastTo
from corundum.tensor.autograd.engine import propagate
from corundum.tensor.autograd.tape import Edge, edge_of, edges_behind, nodes_of
from corundum.tensor.tensor import Tensor, from_number, new_tensor, unchanging
from corundum.tensor.views import UNREAD, origin_of, version_of

_RETURN_IT = "Return the new value from the function instead."


def runs_in_python() -> bool:
    """Whether this thread is being debugged, so that nothing is traced."""
    return modes.trace is None and (modes.eager or modes.detects_nans)


class Body(Trace):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.outer = current_trace()
        self.leaves: dict[Value, Tensor] = {}
        """Where the tape ends, for each argument and each captured value that may have a gradient."""
        if self.outer is not None:  # Its guards cover what a body reads.
            self.captured_arrays, self.symbols = self.outer.captured_arrays, self.outer.symbols
            self.hidden.assumes_constant = self.outer.hidden.assumes_constant

    @contextmanager
    def assuming_constant(self, code: CodeType) -> Iterator[None]:
        with super().assuming_constant(code), self.outer.assuming_constant(code) if self.outer else nullcontext():
            yield

    def argument(self, spec: Spec, differentiable: bool) -> Tensor:
        """An input of the function, which may write to it."""
        tensor = new_tensor(value := Value(spec), self)
        if differentiable and modes.gradients and is_floating(spec.dtype):
            tensor._requires_grad, tensor._edge = True, self.leaves.setdefault(value, new_tensor(value, self))
        return tensor

    def call(self, function: Callable[..., Any], call: Callable[[], Any]) -> Any:
        """Trace `call`, which calls the user's `function`. That may change no Python object, as it runs only once."""
        builder, claim = GuardBuilder(function, ()), Claim()
        identities = [*builder.slots, *(each for source in builder.sources for each in source.identities())]
        try:
            if self.outer is None:
                claim.acquire(lambda: (identities, ()), exclusive=True)
            self.hidden.include(builder)
            with tracing(self):
                result = self.watcher.run(call)
            self.hidden.finish(self.guard_array)
        finally:
            self.hidden.rewind()
            self.hidden.release()
            writes, error = self.mutations.undo()
            claim.release()
        for source, key, _ in writes:
            self.refuse(f"sets {source.describe(key)}", f"{_RETURN_IT} Or keep it in a tensor, and write in place.")
        if error is not None:
            self.refuse("changes a Python object", str(error))
        if self.afterwards:
            self.refuse("steps a scheduler", "Do that outside.")
        for found in self.proxies.values():
            if found.tensor._grad is not UNREAD:
                self.read_grad(found.tensor)
            if found.tensor._data is found.value and found.tensor._requires_grad != found.requires_grad:
                self.refuse(f"sets requires_grad of a {found.value.spec} tensor from outside", "Do that outside.")
        return result

    def refuse(self, action: str, advice: str) -> NoReturn:
        raise self._error(f"{self.name} {action}, which a loop or a branch cannot do.", advice)

    def apply(self, primitive: Primitive, inputs: Sequence[Value]) -> tuple[Value, ...]:
        if isinstance(primitive, Print):
            self.refuse("calls debug.print", "Return the tensor, or run in corundum.debug.eager().")
        if primitive.kind is Kind.COLLECTIVE:
            self.refuse("sums over ranks", "Do that outside.")
        return super().apply(primitive, inputs)

    def admit(self, real: Tensor) -> Proxy:
        with tracing(self.outer):
            live = real._live()
        if (found := self.proxies.get(id(live))) is None:
            tensor = new_tensor(value := Value(live._data.spec), self)
            tensor._requires_grad, tensor._grad = live._requires_grad, UNREAD
            tensor._edge = edge = None if live._edge is None else new_tensor(value, self)
            if live._requires_grad:
                self.leaves[value] = tensor if edge is None else edge
            strided = StridedSpec(value.spec, ())
            found = Proxy(live, tensor, value, strided, False, live._requires_grad, edge, version_of(tensor))
            self.proxies[id(live)] = self.by_tensor[tensor] = found
        return found

    def read_grad(self, tensor: Tensor) -> NoReturn:
        self.refuse(f"uses the grad of a {tensor.spec} tensor from outside", "Call backward outside, or use grad().")

    def require_inside(self, leaves: Iterable[Any]) -> None:
        if not set(self.leaves.values()).isdisjoint(leaves):
            self.refuse("takes a gradient that would go on outside it", "Detach its arguments, or do that outside.")

    def number(self, number: Any, dtype: DType, device: str) -> Tensor:
        if self.outer is None or not isinstance(number, Symbolic):
            return super().number(number, dtype, device)
        with tracing(self.outer):
            return self.proxy_of(self.outer.number(number, dtype, device))

    def scalar(self, group: Group, function: Callable[[Group], Number], dtype: DType) -> Tensor:
        with tracing(self.outer):
            return self.proxy_of(group.fed(function, dtype))

    def guard(self, group: Group, function: Callable[[Group], Any], result: Any) -> None:
        if self.outer is not None:
            self.outer.guard(group, function, result)

    def state(self) -> list[Proxy]:
        """The tensors from outside that it has written to."""
        written = [found for found in self.proxies.values() if found.tensor._data is not found.value]
        for found in written:
            if found.requires_grad or found.tensor._data.spec != found.value.spec:
                self.refuse_write(found)
            if origin_of(found.real):
                self.refuse(f"writes to a {found.value.spec} view from outside", "Take the view in the function.")
        return written

    def refuse_write(self, found: Proxy) -> NoReturn:
        self.refuse(f"gives a {found.value.spec} tensor from outside other gradients or another shape", _RETURN_IT)

    def captured_leaves(self) -> dict[Value, Tensor]:
        """The tensors from outside that have gradients."""
        return {each.value: each.real for each in self.proxies.values() if each.requires_grad and modes.gradients}

    def sources(self, result: Tensor) -> set[Value]:
        """The values whose leaves a gradient of `result` may reach."""
        behind = edges_behind([edge] if (edge := edge_of(result)) is not None else [])
        unknown = any(node.freed for node in nodes_of(behind))
        return {value for value, leaf in self.leaves.items() if unknown or leaf in behind}

    def saved(self) -> dict[Value, Any]:
        """What each captured value is outside, now."""
        return {found.value: found.real._data for found in self.proxies.values()}

    def backward(
        self, seeds: Sequence[tuple[Tensor, Value]], wanted: Iterable[Value]
    ) -> tuple[list[Node], dict[Value, Value]]:
        """The nodes that lead from the cotangents of some results to the gradients of those `wanted` that have one."""
        starts: list[tuple[Edge, Tensor]] = [
            (edge, new_tensor(cotangent, self)) for result, cotangent in seeds if (edge := edge_of(result)) is not None
        ]
        leaves = {value: self.leaves[value] for value in wanted}
        before = {tensor: tensor._data for tensor in self.by_tensor}
        forward, self.graph = self.graph, Graph()
        try:
            with tracing(self):
                found = propagate(starts, retain=True, wanted=set(leaves.values())) if leaves else {}
            gradients = {value: found[leaf]._data for value, leaf in leaves.items() if leaf in found}
            graph = join_slice_gradients(Graph([], self.graph.nodes, list(map(Output, gradients.values()))))
        finally:
            self.graph = forward
        if any(tensor._data is not before.get(tensor, proxy.value) for tensor, proxy in self.by_tensor.items()):
            self.refuse("writes to a tensor, or draws random numbers, in its backward pass", "Do that in forward.")
        return graph.nodes, {value: output.value for value, output in zip(gradients, graph.outputs, strict=True)}

    def rehearse(self, results: Sequence[Tensor], wanted: Iterable[Value]) -> list[Node] | None:
        """The whole backward pass, which shows what that captures and reads. None if it fails."""
        try:
            return self.backward([(result, Value(result._data.spec)) for result in results], wanted)[0]
        except Exception:  # It is for `backward` to raise, if that is ever called and gets there.
            return None


def placeholder() -> Value:
    """The output of a body that has none, and runs for its checks."""
    return constant(np.asarray(False))


def total(nodes: list[Node], terms: Sequence[Value], spec: Spec) -> Value:
    """Add the sum of `terms`, which may be none, to `nodes`."""
    graph = Graph(nodes=nodes)
    if not terms:
        return BroadcastTo(spec.shape)(GraphValue(graph, constant(np.zeros((), spec.dtype), spec.device))).value
    return reduce(Add(), (GraphValue(graph, term) for term in terms)).value


def zeros(spec: Spec) -> Tensor:
    return from_number(0, spec.dtype, spec.device)._broadcast(spec.shape)


def operands(values: Iterable[Value], saved: dict[Value, Any]) -> list[Tensor]:
    """A body's captured values, as tensors outside it that have no tape."""

    def data(value: Value) -> Any:
        if value.constant is None:
            return saved[value]
        return value if modes.trace is not None else backend_for(value.spec.device).from_numpy(value.constant)

    return [new_tensor(data(value), modes.trace) for value in values]


def kept(saved: dict[Value, Any]) -> dict[Value, Any]:
    """For the tape."""
    return {value: unchanging(data) for value, data in saved.items()}


@no_grad
def run(primitive: Primitive, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """The outputs, with no tape. Eager operands may be on both the CPU and a GPU, which then runs it."""
    if modes.trace is not None or len(devices := {x.device for x in inputs}) == 1:
        return primitive.outputs(*inputs)
    if len(gpus := sorted(devices - {"cpu"})) > 1:
        raise DeviceError(f"{primitive.name} runs on one GPU, and this one uses {' and '.join(gpus)}.")
    specs = primitive.specs([x.spec for x in inputs])
    return [new_tensor(x, None) for x in backend_for(gpus[0]).evaluate(primitive, [x._data for x in inputs], specs)]


@no_grad
def write_back(state: Iterable[Tensor], values: Iterable[Tensor]) -> None:
    for tensor, value in zip(state, values, strict=True):
        tensor.copy_(value)
