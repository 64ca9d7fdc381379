"""The traces of one function: finding the one that fits a call, and keeping the one that is made when none does."""

import warnings
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from corundum.collector import gc_paused
from corundum.ir.errors import TraceError
from corundum.jit.calls import CacheKey, CallArguments
from corundum.jit.compiled_trace import CompiledTrace
from corundum.jit.dynamic_axes import DynamicAxes
from corundum.jit.finalizer import TraceFinalizer
from corundum.jit.guards.builder import GuardBuilder
from corundum.jit.guards.check import Guard, Signature
from corundum.jit.locking import Claim, claims, in_flux, mutex, wait
from corundum.jit.recording import record
from corundum.jit.symbolic_trace import SymbolicTrace
from corundum.jit.symbols import Observed, Symbols
from corundum.jit.trace import Trace
from corundum.libraries import is_library
from corundum.source_location import user_location
from corundum.tensor.tensor import Tensor

GUARDS_KEPT = 4
"""Enough for a step that alternates between a few modes or models to need no new guard."""
BYTES_KEPT = 1 << 30
"""The constants and packed weights that older traces may hold beyond those of the latest `GUARDS_KEPT`.

Arenas do not count, as all traces share them.
"""
RETRACES_BEFORE_WARNING = 16
_TRACES_COMPARED = 16
"""A size is symbolic if it differs from what one of so many earlier traces saw."""

Kept: TypeAlias = CompiledTrace | SymbolicTrace
Match: TypeAlias = tuple[CompiledTrace, Guard, list[Tensor], list[Any]]
"""A trace that fits a call, the guard of what the function can reach, the tensors that it reads, and their storages."""


class RetraceWarning(UserWarning):
    """A compiled function is traced again and again, which costs far more than running it."""


class _Origin(NamedTuple):
    """The call that a trace was made for."""

    key: CacheKey
    general: CacheKey
    observed: Observed


class TraceCache:
    def __init__(self, function: Callable[..., Any], capacity: int, axes: DynamicAxes | None) -> None:
        self._function, self._capacity, self.axes = function, capacity, axes
        while isinstance(function, partial):
            function = function.func
        self.name: str = getattr(function, "__name__", type(function).__name__)
        # An optimizer's update is traced once per shape of parameter, by design.
        self._warns = not (hasattr(function, "__name__") and is_library(getattr(function, "__module__", None)))
        self._guards: deque[Guard] = deque(maxlen=GUARDS_KEPT)
        self._signatures: WeakValueDictionary[Any, Signature] = WeakValueDictionary()
        self._traces: dict[tuple[Any, ...], list[Any]] = {}
        """The symbolic ones are under `general` keys."""
        self._recent: OrderedDict[Kept, _Origin] = OrderedDict()
        self._discovered: list[Any] = []
        """Functions that traces have run, and that no walk from `function` reaches."""
        self._varying: set[str] = set()
        """The paths of the Python numbers that the function reaches, and that have changed."""
        self.latest: CompiledTrace | None = None
        self.retraces: deque[str] = deque(maxlen=1000)

    @property
    def latest_trace(self) -> Kept | None:
        return next(reversed(self._recent), None)

    def trace_of(self, compiled: CompiledTrace) -> Kept:
        """The symbolic trace of which this is one case, or else itself."""
        with mutex:
            return next((x for x in self._recent if isinstance(x, SymbolicTrace) and x.has(compiled)), compiled)

    def match(self, call: CallArguments, claim: Claim) -> Match:
        """The trace for `call`, which may not have been planned yet. `claim` is granted, if running it takes one."""
        with mutex:
            while True:
                builder, guard = self._guard(call)
                found = None if guard is None else self._lookup(call, guard)
                if isinstance(found, tuple):
                    compiled, guard, tensors, storages = found
                    if not (claims or compiled.needs_claim):
                        return found
                    if claim.request(partial(compiled.footprint, tensors, guard)):
                        return found
                    storages.clear()  # They would keep a running step from updating in place.
                elif guard and (built := self._guard_to_trace(call, builder, guard)):
                    builder, guard = built
                    if claim.request(partial(tracing_footprint, self, guard, call.tensors), exclusive=True):
                        break
                else:
                    claim.release()
                wait()
            general = call.general_key(call.key(guard))
            earlier = [each.observed for each in self._recent.values() if each.general == general][-_TRACES_COMPARED:]
        compiled, guard, tensors, _ = self._trace(call, builder, guard, earlier)
        claim.acquire(partial(compiled.footprint, tensors, guard))
        if found is not None:
            self._report(found)
        return compiled, guard, tensors, [tensor._data for tensor in tensors]  # A step may have come in between.

    def _lookup(self, call: CallArguments, guard: Guard) -> Match | str | None:
        """Or else the reason why no trace fits, unless there is no trace at all."""
        key, reason = call.key(guard), None
        for compiled in self._traces.get(key, ()):
            gathered = compiled.assumptions.gather(call.tensors, guard)
            if not isinstance(gathered, str):
                if compiled is not self.latest:
                    self._recent.move_to_end(compiled)
                    self.latest = compiled
                return compiled, guard, gathered[0], gathered[1]
            reason = reason or gathered
        symbolic: list[SymbolicTrace] = self._traces.get(call.general_key(key), [])
        for trace in symbolic:
            if (values := trace.values(call, guard)) is not None and (compiled := trace.at(values)):
                gathered = compiled.assumptions.gather(call.tensors, guard)
                if not isinstance(gathered, str):
                    self._recent.move_to_end(trace)
                    self.latest = compiled
                    return compiled, guard, gathered[0], gathered[1]
                reason = reason or gathered
        if reason is None and symbolic:
            reason = symbolic[0].objection(call, guard)
        if reason is None and (latest := self.latest_trace):
            reason = CacheKey._make(key).difference(self._recent[latest].key)
        return reason

    def _guard(self, call: CallArguments) -> tuple[GuardBuilder | None, Guard | None]:
        """The guard, with its builder if it is new.

        There is none if the call has to wait for another thread's trace, which may have changed what the guard reads.
        """
        for guard in self._guards:
            if (call.objects or guard.arguments) and not guard.is_for(call.objects):
                continue
            if claims and in_flux(guard.identities):  # State that is just as the last call found it is unchanged.
                return None, guard if guard.holds(exactly=True) else None
            if guard.holds():
                if guard is not self._guards[0]:
                    self._guards.remove(guard)
                    self._guards.appendleft(guard)
                return None, guard
        return self._build_guard(call) or (None, None)

    def _guard_to_trace(
        self, call: CallArguments, builder: GuardBuilder | None, unfit: Guard
    ) -> tuple[GuardBuilder, Guard] | None:
        """If no trace fits the guard `unfit` only because some numbers have changed, they are variables from now on."""
        latest = self.latest_trace
        if latest and (changed := unfit.signature.changed_numbers(self._recent[latest].key.signature)):
            self._varying |= changed
            self._guards.clear()
        elif builder is not None:
            return builder, unfit
        return self._build_guard(call)

    @gc_paused()
    def _build_guard(self, call: CallArguments) -> tuple[GuardBuilder, Guard] | None:
        builder = GuardBuilder(self._function, [*call.objects, *self._discovered], varying=self._varying)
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

    @gc_paused()
    def _trace(self, call: CallArguments, builder: GuardBuilder, guard: Guard, earlier: Sequence[Observed]) -> Match:
        symbols = Symbols(call.tensors, guard.slots, earlier, self.axes.of(call) if self.axes else None)
        try:
            return self._record(call, builder, guard, symbols)
        except Exception:
            if not symbols.in_use:
                raise
        # Code that cannot take symbolic numbers gets plain ones. A true error comes again, with no trace of them.
        return self._record(call, builder, guard, Symbols(call.tensors, guard.slots, (), None, plain=True))

    def _record(self, call: CallArguments, builder: GuardBuilder, guard: Guard, symbols: Symbols) -> Match:
        trace = Trace(self.name, captured=guard.slots, symbols=symbols)
        kept: Kept
        try:
            result, writes, containers = record(trace, self._function, call, builder)
            guard = self._guard_after(trace, call, guard)
            kept = TraceFinalizer(trace, guard, call.tensors, containers).finish(result, writes)
            if symbols.in_use or guard.variables:
                kept = SymbolicTrace(kept, trace.graph, symbols.scope, symbols.readers_for(call.tensors, guard))
        finally:
            symbols.scope.open = False
            trace.release()
        with mutex:
            compiled = kept.at(kept.values(call, guard) or ()) if isinstance(kept, SymbolicTrace) else kept
            gathered = (
                compiled.assumptions.gather(call.tensors, guard) if compiled else "a number that it reads changed"
            )
            if compiled is None or isinstance(gathered, str):
                raise TraceError(
                    f"While {self.name} was being traced, {gathered}. Its blueprint could not do that again."
                )
            key = call.key(guard)
            self._keep(kept, _Origin(CacheKey._make(key), CacheKey._make(call.general_key(key)), symbols.observed))
            self.latest = compiled
        return compiled, guard, *gathered

    def _guard_after(self, trace: Trace, call: CallArguments, guard: Guard) -> Guard:
        """State that was made outside the trace is there from now on."""
        with mutex:
            self._discovered += trace.hidden.discovered
            while trace.hidden.needs_new_guard or not guard.holds():
                if built := self._build_guard(call):
                    if guard in self._guards:
                        self._guards.remove(guard)
                    return built[1]
                wait()
        return guard

    def _key_of(self, kept: Kept) -> CacheKey:
        return self._recent[kept].general if isinstance(kept, SymbolicTrace) else self._recent[kept].key

    def _keep(self, kept: Kept, origin: _Origin) -> None:
        self._recent[kept] = origin
        self._traces.setdefault(self._key_of(kept), []).insert(0, kept)
        alive = {signature for signature in {each.key.signature for each in self._recent.values()} if signature.alive}
        for old in [old for old, each in self._recent.items() if each.key.signature not in alive and old is not kept]:
            self._drop(old)
        held: dict[object, int] = {}
        extra = 0
        for age, each in enumerate(list(reversed(self._recent))):
            own = {owner: nbytes for owner, nbytes in each.retained().items() if owner not in held}
            held |= own
            extra += sum(own.values()) if age >= GUARDS_KEPT else 0
            if age >= self._capacity or extra > BYTES_KEPT:
                self._drop(each)

    def _drop(self, kept: Kept) -> None:
        key = self._key_of(kept)
        del self._recent[kept]
        self._traces[key].remove(kept)
        if not self._traces[key]:
            del self._traces[key]

    def _report(self, reason: str) -> None:
        self.retraces.append(reason)
        if self._warns and len(self.retraces) == RETRACES_BEFORE_WARNING:
            message = (
                f"{self.name} has been traced again {RETRACES_BEFORE_WARNING} times, last because {reason}. "
                "The function's `retraces` lists every reason."
            )
            warnings.warn_explicit(message, RetraceWarning, *(user_location() or (__file__, 0)))


def tracing_footprint(
    cache: TraceCache, guard: Guard, arguments: Sequence[Tensor]
) -> tuple[Iterable[Hashable], Iterable[Hashable]]:
    """A trace undoes its writes, so it only has to keep others' away, and other traces of its function."""
    return (id(cache), *map(id, arguments), *guard.slots, *guard.identities()), ()
