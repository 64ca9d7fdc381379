"""The traces of one function: finding the one that fits a call, and making one when none does."""

import warnings
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from corundum.ir.errors import TraceError
from corundum.jit.calls import CacheKey, CallArguments
from corundum.jit.compiled_trace import CompiledTrace
from corundum.jit.finalizer import TraceFinalizer
from corundum.jit.guards.builder import GuardBuilder
from corundum.jit.guards.check import Guard, Signature
from corundum.jit.pytree import containers
from corundum.jit.side_effects import container_source
from corundum.jit.trace import Trace
from corundum.jit.versioned import epoch
from corundum.libraries import is_library
from corundum.modes import tracing
from corundum.source_location import user_location
from corundum.tensor.tensor import Tensor

GUARDS_KEPT = 4
"""Enough for a step that alternates between a few modes or models to need no new survey."""
ARENA_BUDGET = 1 << 30
"""Bytes beyond which all but the latest `GUARDS_KEPT` blueprints are dropped, however few they are."""
RETRACES_BEFORE_WARNING = 16


class RetraceWarning(UserWarning):
    """A compiled function is traced again and again, which costs far more than running it."""


class TraceCache:
    def __init__(self, function: Callable[..., Any], capacity: int) -> None:
        self._function, self._capacity = function, capacity
        while isinstance(function, partial):
            function = function.func
        self.name: str = getattr(function, "__name__", type(function).__name__)
        # An optimizer's update is traced once per shape of parameter, by design.
        self._warns = not (hasattr(function, "__name__") and is_library(getattr(function, "__module__", None)))
        self._guards: deque[Guard] = deque(maxlen=GUARDS_KEPT)
        self._signatures: WeakValueDictionary[Any, Signature] = WeakValueDictionary()
        self._traces: dict[CacheKey, list[CompiledTrace]] = {}
        self._recent: OrderedDict[CompiledTrace, CacheKey] = OrderedDict()
        self.retraces: deque[str] = deque(maxlen=1000)

    @property
    def latest(self) -> CompiledTrace | None:
        return next(reversed(self._recent), None)

    def find(self, call: CallArguments) -> tuple[CompiledTrace, list[Tensor], Guard]:
        """A replay that fits `call`, the cells that it reads, and the guard of what the function can reach."""
        guard = self._guard(call)
        key, reason = call.key(guard), None
        for compiled in self._traces.get(key, ()):
            tensors = compiled.assumptions.gather(call.tensors, guard)
            if not isinstance(tensors, str):
                self._recent.move_to_end(compiled)
                return compiled, tensors, guard
            reason = reason or tensors
        if reason is None and self.latest is not None:
            reason = key.difference(self._recent[self.latest])

        compiled, guard = self._record(call)
        tensors = compiled.assumptions.gather(call.tensors, guard)
        if isinstance(tensors, str):
            raise TraceError(f"While {self.name} was being traced, {tensors}. Its blueprint could not do that again.")
        self._keep(call.key(guard), compiled)
        if reason is not None:
            self._report(reason)
        return compiled, tensors, guard

    def _guard(self, call: CallArguments) -> Guard:
        for position, guard in enumerate(self._guards):
            if guard.holds(call.objects):
                if position:
                    del self._guards[position]
                    self._guards.appendleft(guard)
                return guard
        return self._build_guard(call)[1]

    def _build_guard(self, call: CallArguments) -> tuple[GuardBuilder, Guard]:
        since, builder = epoch.now, GuardBuilder(self._function, call.objects)
        signature = Signature(builder)
        known = self._signatures.get(signature.facts)
        if known is not None and known.alive:
            signature = known
        else:
            self._signatures[signature.facts] = signature
        guard = Guard(builder, signature, call.objects, since)
        if self._guards and self._guards[0].signature is signature:  # The old one would only keep old tensors alive.
            self._guards.popleft()
        self._guards.appendleft(guard)
        return builder, guard

    def _record(self, call: CallArguments) -> tuple[CompiledTrace, Guard]:
        builder, guard = self._build_guard(call)
        if builder.consumed is not None:
            raise TraceError(
                f"{self.name} calls next and can reach the iterator {builder.consumed}, which its blueprint could not "
                "advance. Take the item outside, and pass it in as an argument."
            )
        trace = Trace(self.name)
        try:
            # A tensor that the function also captures goes in as itself, so that `is` and dicts recognise it.
            proxies = {id(x): trace.admit(x).tensor for x in call.tensors if id(x) not in guard.slots}
            given = call.with_leaves([proxies.get(id(leaf), leaf) for leaf in call.leaves])
            mutable = containers(given, call.treespec)
            trace.mutations.watch(
                [*guard.sources, *(container_source(x, "an argument") for x in mutable)], builder.opaque
            )
            try:
                with tracing(trace):
                    result = self._function(*given[0], **given[1])
            finally:
                writes, error = trace.mutations.undo()
            if error is not None:
                raise error
            if any(found.tensor._data is not found.value for found in map(trace.admit, call.arrays)):
                raise TraceError(f"{self.name} writes to an argument that is a copy of a NumPy array. Pass a tensor.")
            if not guard.holds(call.objects):  # State was made under outside_trace, and is there from now on.
                self._guards.remove(guard)
                guard = self._build_guard(call)[1]
            return TraceFinalizer(trace, guard, call.tensors, mutable).finish(result, writes), guard
        finally:
            trace.release()

    def _keep(self, key: CacheKey, compiled: CompiledTrace) -> None:
        self._traces.setdefault(key, []).insert(0, compiled)
        self._recent[compiled] = key
        alive = {signature for signature in {key.signature for key in self._traces} if signature.alive}
        for old in [old for old, key in self._recent.items() if key.signature not in alive and old is not compiled]:
            self._drop(old)
        while len(self._recent) > self._capacity or (
            len(self._recent) > GUARDS_KEPT and sum(kept.blueprint.arena_bytes for kept in self._recent) > ARENA_BUDGET
        ):
            self._drop(next(iter(self._recent)))

    def _drop(self, compiled: CompiledTrace) -> None:
        key = self._recent.pop(compiled)
        self._traces[key].remove(compiled)
        if not self._traces[key]:
            del self._traces[key]

    def _report(self, reason: str) -> None:
        self.retraces.append(reason)
        if self._warns and len(self.retraces) == RETRACES_BEFORE_WARNING:
            message = (
                f"{self.name} has been traced again {RETRACES_BEFORE_WARNING} times, last because {reason}. "
                "Keep numbers that change in tensors. The function's `retraces` lists every reason."
            )
            warnings.warn_explicit(message, RetraceWarning, *(user_location() or (__file__, 0)))
