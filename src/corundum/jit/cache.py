"""The traces of one function: finding the one that fits a call, and making one when none does."""

import warnings
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from corundum.ir.errors import TraceError
from corundum.jit.calls import Call, Key
from corundum.jit.compiled_trace import Replay
from corundum.jit.finalizer import Recording
from corundum.jit.guards.builder import Survey
from corundum.jit.guards.check import Guard, Signature
from corundum.jit.pytree import containers
from corundum.jit.side_effects import container_holder
from corundum.jit.trace import Trace
from corundum.jit.versioned import epoch
from corundum.libraries import is_library
from corundum.modes import tracing
from corundum.source_location import users_line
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
        self._replays: dict[Key, list[Replay]] = {}
        self._recent: OrderedDict[Replay, Key] = OrderedDict()
        self.retraces: deque[str] = deque(maxlen=1000)

    @property
    def latest(self) -> Replay | None:
        return next(reversed(self._recent), None)

    def find(self, call: Call) -> tuple[Replay, list[Tensor], Guard]:
        """A replay that fits `call`, the cells that it reads, and the guard of what the function can reach."""
        guard = self._guard(call)
        key, reason = call.key(guard), None
        for replay in self._replays.get(key, ()):
            cells = replay.assumptions.gather(call.tensors, guard)
            if not isinstance(cells, str):
                self._recent.move_to_end(replay)
                return replay, cells, guard
            reason = reason or cells
        if reason is None and self.latest is not None:
            reason = key.difference(self._recent[self.latest])

        replay, guard = self._record(call)
        cells = replay.assumptions.gather(call.tensors, guard)
        if isinstance(cells, str):
            raise TraceError(f"While {self.name} was being traced, {cells}. Its blueprint could not do that again.")
        self._keep(call.key(guard), replay)
        if reason is not None:
            self._report(reason)
        return replay, cells, guard

    def _guard(self, call: Call) -> Guard:
        for position, guard in enumerate(self._guards):
            if guard.holds(call.objects):
                if position:
                    del self._guards[position]
                    self._guards.appendleft(guard)
                return guard
        return self._survey(call)[1]

    def _survey(self, call: Call) -> tuple[Survey, Guard]:
        since, survey = epoch.now, Survey(self._function, call.objects)
        signature = Signature(survey)
        known = self._signatures.get(signature.facts)
        if known is not None and known.alive:
            signature = known
        else:
            self._signatures[signature.facts] = signature
        guard = Guard(survey, signature, call.objects, since)
        if self._guards and self._guards[0].signature is signature:  # The old one would only keep old tensors alive.
            self._guards.popleft()
        self._guards.appendleft(guard)
        return survey, guard

    def _record(self, call: Call) -> tuple[Replay, Guard]:
        survey, guard = self._survey(call)
        if survey.consumed is not None:
            raise TraceError(
                f"{self.name} calls next and can reach the iterator {survey.consumed}, which its blueprint could not "
                "advance. Take the item outside, and pass it in as an argument."
            )
        trace = Trace(self.name)
        try:
            # A tensor that the function also captures goes in as itself, so that `is` and dicts recognise it.
            stand_ins = {id(x): trace.admit(x).cell for x in call.tensors if id(x) not in guard.slots}
            given = call.with_leaves([stand_ins.get(id(leaf), leaf) for leaf in call.leaves])
            mutable = containers(given, call.outline)
            trace.journal.watch([*guard.holders, *(container_holder(x, "an argument") for x in mutable)], survey.opaque)
            try:
                with tracing(trace):
                    result = self._function(*given[0], **given[1])
            finally:
                writes, error = trace.journal.undo()
            if error is not None:
                raise error
            if any(found.cell._data is not found.value for found in map(trace.admit, call.arrays)):
                raise TraceError(f"{self.name} writes to an argument that is a copy of a NumPy array. Pass a tensor.")
            if not guard.holds(call.objects):  # State was made under outside_trace, and is there from now on.
                self._guards.remove(guard)
                guard = self._survey(call)[1]
            return Recording(trace, guard, call.tensors, mutable).finish(result, writes), guard
        finally:
            trace.release()

    def _keep(self, key: Key, replay: Replay) -> None:
        self._replays.setdefault(key, []).insert(0, replay)
        self._recent[replay] = key
        alive = {signature for signature in {key.signature for key in self._replays} if signature.alive}
        for old in [old for old, key in self._recent.items() if key.signature not in alive and old is not replay]:
            self._drop(old)
        while len(self._recent) > self._capacity or (
            len(self._recent) > GUARDS_KEPT and sum(kept.blueprint.arena_bytes for kept in self._recent) > ARENA_BUDGET
        ):
            self._drop(next(iter(self._recent)))

    def _drop(self, replay: Replay) -> None:
        key = self._recent.pop(replay)
        self._replays[key].remove(replay)
        if not self._replays[key]:
            del self._replays[key]

    def _report(self, reason: str) -> None:
        self.retraces.append(reason)
        if self._warns and len(self.retraces) == RETRACES_BEFORE_WARNING:
            message = (
                f"{self.name} has been traced again {RETRACES_BEFORE_WARNING} times, last because {reason}. "
                "Keep numbers that change in tensors. The function's `retraces` lists every reason."
            )
            warnings.warn_explicit(message, RetraceWarning, *(users_line() or (__file__, 0)))
