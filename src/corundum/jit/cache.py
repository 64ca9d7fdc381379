"""The traces of one function: finding the one that fits a call, and making one when none does."""

import warnings
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from corundum.ir.errors import TraceError
from corundum.jit.calls import CacheKey, CallArguments
from corundum.jit.compiled_trace import CompiledTrace
from corundum.jit.finalizer import TraceFinalizer
from corundum.jit.guards.builder import GuardBuilder
from corundum.jit.guards.check import Guard, Signature
from corundum.jit.locking import Claim, in_flux, mutex, wait
from corundum.jit.pytree import containers
from corundum.jit.side_effects import container_source
from corundum.jit.trace import Trace
from corundum.libraries import is_library
from corundum.modes import tracing
from corundum.source_location import user_location
from corundum.tensor.tensor import Tensor

GUARDS_KEPT = 4
"""Enough for a step that alternates between a few modes or models to need no new guard."""
BYTES_KEPT = 1 << 30
"""The constants and packed weights that older traces may hold beyond those of the latest `GUARDS_KEPT`.

Arenas do not count, as all traces share them.
"""
RETRACES_BEFORE_WARNING = 16


class RetraceWarning(UserWarning):
    """A compiled function is traced again and again, which costs far more than running it."""


class Match(NamedTuple):
    """A trace that fits a call, the tensors that it reads, and the guard of what the function can reach."""

    compiled: CompiledTrace
    tensors: list[Tensor]
    guard: Guard

    def footprint(self) -> tuple[Iterable[Hashable], Iterable[Hashable]]:
        reads = *map(id, self.tensors), *self.guard.identities()
        return reads, self.compiled.written(self.tensors, self.guard)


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
        self._discovered: list[Any] = []
        """Functions that traces have run, and that no walk from `function` reaches."""
        self.retraces: deque[str] = deque(maxlen=1000)

    @property
    def latest(self) -> CompiledTrace | None:
        return next(reversed(self._recent), None)

    def find(self, call: CallArguments, claim: Claim) -> Match:
        """The trace for `call`, with `claim` granted for running it."""
        match = self.match(call, claim)
        if not match.compiled.loaded:
            claim.release()  # Planning and LLVM take seconds, and hold up nobody.
            match.compiled.load()
            match = self.match(call, claim)
        return match

    def match(self, call: CallArguments, claim: Claim) -> Match:
        """As `find`, but the trace may not have been planned yet."""
        with mutex:
            while True:
                guard = self._guard(call)
                found = None if guard is None else self._lookup(call, guard)
                if isinstance(found, Match):
                    if claim.request(found.footprint):
                        return found
                elif guard and (built := self._build_guard(call)):
                    builder, guard = built
                    if claim.request(partial(tracing_footprint, guard, call.tensors), exclusive=True):
                        break
                else:
                    claim.release()
                wait()
        match = self._record(call, builder, guard)
        claim.acquire(match.footprint)
        if found is not None:
            self._report(found)
        return match

    def _lookup(self, call: CallArguments, guard: Guard) -> Match | str | None:
        """Or else the reason why no trace fits, unless there is no trace at all."""
        key, reason = call.key(guard), None
        for compiled in self._traces.get(key, ()):
            tensors = compiled.assumptions.gather(call.tensors, guard)
            if not isinstance(tensors, str):
                self._recent.move_to_end(compiled)
                return Match(compiled, tensors, guard)
            reason = reason or tensors
        if reason is None and self.latest is not None:
            reason = key.difference(self._recent[self.latest])
        return reason

    def _guard(self, call: CallArguments) -> Guard | None:
        """None if the call has to wait for another thread's trace, which may have changed what the guard reads."""
        for position, guard in enumerate(self._guards):
            if not guard.is_for(call.objects):
                continue
            if in_flux(guard.identities):  # State that is just as the last call found it has not been changed.
                return guard if guard.holds(exactly=True) else None
            if guard.holds():
                if position:
                    del self._guards[position]
                    self._guards.appendleft(guard)
                return guard
        built = self._build_guard(call)
        return built and built[1]

    def _build_guard(self, call: CallArguments) -> tuple[GuardBuilder, Guard] | None:
        builder = GuardBuilder(self._function, [*call.objects, *self._discovered])
        signature = Signature(builder)
        known = self._signatures.get(signature.facts)
        guard = Guard(builder, known if known is not None and known.alive else signature, call.objects)
        if in_flux(guard.identities):
            return None
        self._signatures[signature.facts] = signature = guard.signature
        if self._guards and self._guards[0].signature is signature:  # The old one would only keep old tensors alive.
            self._guards.popleft()
        self._guards.appendleft(guard)
        return builder, guard

    def _record(self, call: CallArguments, builder: GuardBuilder, guard: Guard) -> Match:
        trace = Trace(self.name, captured=guard.slots)
        try:
            # A tensor that the function also captures goes in as itself, so that `is` and dicts recognise it.
            proxies = {id(x): trace.admit(x).tensor for x in call.tensors if id(x) not in guard.slots}
            given = call.with_leaves([proxies.get(id(leaf), leaf) for leaf in call.leaves])
            mutable = containers(given, call.treespec)
            trace.hidden.include(builder)
            trace.mutations.watch([container_source(x, "an argument") for x in mutable])
            try:
                with tracing(trace):
                    result = trace.watcher.run(self._function, *given[0], **given[1])
            finally:
                trace.hidden.rewind()
                writes, error = trace.mutations.undo()
            if error is not None:
                raise error
            if any(found.tensor._data is not found.value for found in map(trace.admit, call.arrays)):
                raise TraceError(f"{self.name} writes to an argument that is a copy of a NumPy array. Pass a tensor.")
            with mutex:
                self._discovered += trace.hidden.discovered
                # State that was made outside the trace is there from now on.
                while trace.hidden.needs_new_guard or not guard.holds():
                    if built := self._build_guard(call):
                        if guard in self._guards:
                            self._guards.remove(guard)
                        guard = built[1]
                        break
                    wait()
            compiled = TraceFinalizer(trace, guard, call.tensors, mutable).finish(result, writes)
        finally:
            trace.release()
        with mutex:
            tensors = compiled.assumptions.gather(call.tensors, guard)
            if isinstance(tensors, str):
                raise TraceError(
                    f"While {self.name} was being traced, {tensors}. Its blueprint could not do that again."
                )
            self._keep(call.key(guard), compiled)
        return Match(compiled, tensors, guard)

    def _keep(self, key: CacheKey, compiled: CompiledTrace) -> None:
        self._traces.setdefault(key, []).insert(0, compiled)
        self._recent[compiled] = key
        alive = {signature for signature in {key.signature for key in self._traces} if signature.alive}
        for old in [old for old, key in self._recent.items() if key.signature not in alive and old is not compiled]:
            self._drop(old)
        held: dict[object, int] = {}
        extra = 0
        for age, kept in enumerate(list(reversed(self._recent))):
            own = {owner: nbytes for owner, nbytes in kept.retained().items() if owner not in held}
            held |= own
            extra += sum(own.values()) if age >= GUARDS_KEPT else 0
            if age >= self._capacity or extra > BYTES_KEPT:
                self._drop(kept)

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


def tracing_footprint(guard: Guard, arguments: Sequence[Tensor]) -> tuple[Iterable[Hashable], Iterable[Hashable]]:
    """A trace undoes its writes, so it only has to keep others' away."""
    return (*map(id, arguments), *guard.slots, *guard.identities()), ()
