"""A trace in progress: the graph so far, and a proxy for every outside tensor that the function has touched.

The function reads and writes the proxies, so real tensors stay as they are until a blueprint has run.
"""

import weakref
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from corundum.ir.dtypes import INTEGER, Array, DType, Number, extremes
from corundum.ir.errors import TraceError
from corundum.ir.graph import Graph, Value, constant
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Order, Spec, StridedSpec, order_of
from corundum.ir.symbolic import Scope, Symbolic
from corundum.ir.symbolic.numbers import LARGEST
from corundum.jit.guards.hidden import HiddenState
from corundum.jit.guards.watcher import CallWatcher
from corundum.jit.side_effects import MutationLog
from corundum.jit.symbols import Symbols
from corundum.modes import modes, tracing, unwatched
from corundum.primitives.elementwise.arithmetic import Iota
from corundum.source_location import SourceLocation, user_location
from corundum.tensor.constants import number_array
from corundum.tensor.tensor import Tensor, new_tensor
from corundum.tensor.views import STALE, UNREAD, Origin, Version, dead_version, links_from, version_of

Group: TypeAlias = Any
"""A `Hyperparameters`."""


@dataclass(eq=False)
class Proxy:
    """An outside tensor as the trace found it."""

    real: Any
    tensor: Tensor
    value: Value
    strided: StridedSpec
    shared: bool
    requires_grad: bool
    edge: Tensor | None
    """For a tensor that was computed outside, a leaf that takes the place of its tape."""
    version: Version
    """Its first one, to which the views from outside belong."""
    named: bool = False
    """The function got hold of the real tensor, not only of the proxy."""
    grad: Any = UNREAD


class RuntimeScalar(NamedTuple):
    """An input with no axes, which is `function(group)` before each run. The group may also be a symbolic number."""

    group: Group
    function: Callable[[Group], Number]
    value: Value


class Expectation(NamedTuple):
    group: Group
    function: Callable[[Group], Any]
    result: Any


class CapturedArray(NamedTuple):
    """An array whose contents became a constant."""

    array: Callable[[], Array | None]
    contents: bytes


@dataclass(eq=False)
class Trace:
    name: str
    graph: Graph = field(default_factory=Graph)
    mutations: MutationLog = field(default_factory=MutationLog)
    proxies: dict[int, Proxy] = field(default_factory=dict)
    """By the id of the real tensor, in the order of first touch."""
    by_tensor: dict[Tensor, Proxy] = field(default_factory=dict)
    captured: Container[int] = ()
    """The ids of the tensors that the function can reach, and may not have touched yet."""
    followed: list[tuple[Proxy, Proxy | None]] = field(default_factory=list)
    """Each tensor whose `grad` was read, and what was there."""
    versions: dict[Version, Version] = field(default_factory=dict)
    """Copies of those outside that lie between two proxies."""
    scalars: dict[Hashable, RuntimeScalar] = field(default_factory=dict)
    expectations: dict[Hashable, Expectation] = field(default_factory=dict)
    rewritten: dict[int, Group] = field(default_factory=dict)
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    outdated: set[int] = field(default_factory=set)
    """The ids of the groups that `afterwards` changes: eager code would already see their new numbers."""
    captured_arrays: dict[int, CapturedArray] = field(default_factory=dict)
    orders: dict[Value, Order] = field(default_factory=dict)
    locations: dict[Value, SourceLocation | None] = field(default_factory=dict)
    resumable: bool = False
    symbols: Symbols | None = None

    def __post_init__(self) -> None:
        self.hidden = HiddenState(self.name, self.mutations)
        self.watcher = CallWatcher(self.hidden)

    @property
    def scope(self) -> Scope | None:
        """That of its symbolic numbers, if it has any."""
        return self.symbols.scope if self.symbols and self.symbols.in_use else None

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """For a backward pass that is traced after the function. Calls have been made, so it may add no guard."""
        scope = self.scope or Scope()
        guards, scope.open = len(scope.guards), True
        try:
            yield
        finally:
            scope.open = False
        if len(scope.guards) > guards:
            raise TraceError(f"A backward in {self.name} branches on a size where it did not when first traced.")

    def apply(self, primitive: Primitive, inputs: Sequence[Value]) -> tuple[Value, ...]:
        outputs = self.graph.add_node(primitive.with_fixed_settings() if self.scope else primitive, inputs)
        self.locations.update(dict.fromkeys(outputs, user_location()))
        return outputs

    def assuming_constant(self, code: CodeType) -> AbstractContextManager[None]:
        return self.hidden.assuming_constant(code)

    def proxy_of(self, real: Tensor) -> Tensor:
        found = self.admit(real)
        found.named = True
        return found.tensor

    def admit(self, real: Tensor) -> Proxy:
        if (found := self.proxies.get(id(real))) is None:
            if real._trace is not None:
                raise real._trace.leak_error(real._data)
            storage = real._data
            strided = self.symbols.strided(real) if self.symbols else storage.strided
            value = Value(strided.spec)
            tensor = new_tensor(value, self)
            tensor._requires_grad, tensor._grad, tensor._origin = real._requires_grad, UNREAD, UNREAD
            tensor._edge = edge = None if real._edge is None else new_tensor(value, self)
            self.orders[value] = order_of(storage.strided.strides)
            version = version_of(tensor)
            version.is_parameter = real._is_parameter
            if type(real._origin) is Origin:
                logical = version_of(real).logical_strides()
                version.strides = strided.strides if logical == storage.strided.strides else logical
            found = Proxy(real, tensor, value, strided, storage.shared, real._requires_grad, edge, version)
            self.proxies[id(real)] = self.by_tensor[tensor] = found
        return found

    def release(self) -> None:
        """Let go of the call's tensors. A backward pass that is traced later may still name the captured ones."""
        self.hidden.release()
        for key, found in list(self.proxies.items()):
            if not (found.named and self.resumable):
                found.real = None
                del self.proxies[key]

    def read_grad(self, tensor: Tensor) -> Tensor | None:
        owner = self.by_tensor[tensor]
        found = None if owner.real._grad is None else self.admit(owner.real._grad)
        self.followed.append((owner, found))
        owner.grad = None if found is None else found.tensor
        return owner.grad  # type: ignore[no-any-return]

    def read_origin(self, tensor: Tensor) -> Origin | None:
        """For a view from outside, the link to the proxy of its base, so that the rest of the trace sees a write."""
        return self._traced_origin(self.by_tensor[tensor].real._origin)

    def _traced_origin(self, origin: Any) -> Origin | None:
        links = list(links_from(origin))
        if not all(link.is_current for link in links):
            return STALE
        if not any(self._reaches(link.base.tensor()) for link in links):
            return None
        if (base := origin.base.tensor()) is not None and self._reaches(base):
            version = self.admit(base).version
        elif origin.base in self.versions:
            version = self.versions[origin.base]
        else:
            version = self.versions[origin.base] = dead_version(origin.base.shape, self._traced_origin(links[1]))
        traced = Origin(version, origin.op, origin.untaped)
        traced.seen = 0  # It was taken before the trace began.
        return traced

    def _reaches(self, real: Tensor | None) -> bool:
        return id(real) in self.proxies or id(real) in self.captured

    def capture_array(self, array: Array, source: Any, device: str) -> Value:
        """A constant with the contents of `array`, which was made from `source`."""
        for part in _arrays_in(source):
            self.guard_array(part)
        return constant(array.copy("K"), device)

    def guard_array(self, array: Array) -> None:
        # A view is gone when the trace ends, but what it showed may live on and change.
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if (earlier := self.captured_arrays.get(id(owner))) is None or earlier.array() is not owner:
            self.captured_arrays[id(owner)] = CapturedArray(weakref.ref(owner), owner.tobytes())

    def watch(self, array: Array) -> None:
        """Guard the contents of a view that only this trace holds, of memory that its owner may change."""
        self.captured_arrays[id(array)] = CapturedArray(lambda: array, array.tobytes())

    def number(self, number: Any, dtype: DType, device: str) -> Tensor:
        """A tensor with no axes. A symbolic size is a node, and any other symbolic number an input."""
        if not (isinstance(number, Symbolic) and self.symbols and number.scope is self.scope):
            return new_tensor(constant(number_array(number, dtype), device), self)
        if self.symbols.is_size(number) and _fits(number, dtype):
            return new_tensor(self.apply(Iota((), device, cast(int, number)), ())[0], self).astype(dtype)
        if (key := (id(number), dtype, device)) not in self.scalars:
            self.scalars[key] = RuntimeScalar(number, _itself, Value(Spec((), dtype, device)))
        return new_tensor(self.scalars[key].value, self)

    def scalar(self, group: Group, function: Callable[[Group], Number], dtype: DType) -> Tensor:
        self._require_current(group)
        key = id(group), _meaning(function), dtype
        if key not in self.scalars:
            self.scalars[key] = RuntimeScalar(group, function, Value(Spec((), dtype)))
        return new_tensor(self.scalars[key].value, self)

    def guard(self, group: Group, function: Callable[[Group], Any], result: Any) -> None:
        self._require_current(group)
        self.expectations.setdefault((id(group), _meaning(function)), Expectation(group, function, result))

    def _require_current(self, group: Group) -> None:
        if id(group) in self.outdated:
            raise self._error(
                f"{self.name} reads a setting after a scheduler's step, which a blueprint takes only when it has run.",
                "Call scheduler.step() last in the step, or outside it.",
            )

    def require_inside(self, leaves: Iterable[Any]) -> None:
        """A `backward` in the trace may not go on into operations that ran before it."""
        reached = set(leaves)
        for found in self.proxies.values():
            if found.edge in reached:
                raise self._error(
                    f"backward in {self.name} reached a {found.value.spec} tensor that was computed outside it.",
                    "Detach that tensor, compute it inside the step, or call backward outside.",
                )

    def require_apart(self, wanted: Iterable[Any], reached: Collection[Any]) -> None:
        """The trace cannot see whether a tensor that was computed outside depends on another from there."""
        outside = {*self.by_tensor, *(found.edge for found in self.by_tensor.values())}
        for edge in outside.intersection(wanted):
            self.require_inside(each for each in reached if each is not edge)

    def known(self, value: Value, purpose: str) -> Array:
        if value.constant is None:
            raise self._error(
                f"{purpose} needs the value of a {value.spec} tensor, "
                f"but {self.name} is being traced and has no values yet.",
                "Branch with corundum.cond, loop with corundum.while_loop or corundum.scan, or choose between tensors "
                "with corundum.where(condition, a, b). To see the tensor, return it or print it with "
                "corundum.debug.print(x). Nothing is traced in corundum.debug.eager().",
                value,
            )
        return np.broadcast_to(value.constant, value.spec.shape)  # A read-only view.

    def leak_error(self, value: Value) -> TraceError:
        return self._error(
            f"This {value.spec} tensor was made while {self.name} was being traced, and has no values outside it.",
            "Return it from the step, alone or in a tuple, a list, a plain dict or a dataclass, "
            "or keep it in an attribute, a dict or a variable that the step names.",
            value,
        )

    def _error(self, problem: str, advice: str, value: Value | None = None) -> TraceError:
        used, made = user_location(), None if value is None else self.locations.get(value)
        where = [f"{used}"] * (used is not None) + [f"{made}    <- the tensor was made here"] * (
            made not in (None, used)
        )
        return TraceError("\n".join([problem, *where, advice]))


def current_trace() -> Trace | None:
    return cast(Trace | None, modes.trace)


@contextmanager
def outside_trace() -> Iterator[None]:
    """Run eagerly, on real tensors, in the middle of a trace. That happens once, so its calls are not watched."""
    with unwatched(), tracing(None):
        yield


def set_before_trace(container: dict[Any, Any], key: Any, value: Any) -> None:
    """`container[key] = value`, as if that had happened before any trace that is in progress. It is not undone."""
    container[key] = value
    if (trace := current_trace()) is not None:
        trace.mutations.overlook(container, key)


def _fits(size: Any, dtype: DType) -> bool:
    """It is guarded, since another call's size may not. Then a run-time scalar is converted, as in eager code."""
    lowest, highest = extremes(dtype) if dtype in INTEGER else (-LARGEST, LARGEST)
    return bool(max(lowest, -LARGEST) <= size <= min(highest, LARGEST))


def _itself(number: Any) -> Any:
    return number


def _arrays_in(source: Any) -> list[Array]:
    if isinstance(source, list | tuple):
        return [array for part in source for array in _arrays_in(part)]
    return [source] if isinstance(source, np.ndarray) else []


def _meaning(function: Callable[..., Any]) -> Hashable:
    """Equal for the lambdas that one expression makes, if they capture nothing."""
    if isinstance(function, FunctionType) and not (function.__closure__ or function.__defaults__):
        return function.__code__
    return function
