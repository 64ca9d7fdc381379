"""The end of a commit, which the pool's workers finish while the caller is back in Python.

Between two small steps Python takes as long as a good part of the kernels, and all cores but one would idle. So a run
returns once its new results are there, and its last updates in place go on. Nobody can tell, as the tail is finished
first by the next run, by any look into a storage that it uses, and by the freeing of such a storage's memory.
"""

import atexit
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import ref

from corundum.backends.cpu.runtime.lock import LOCK
from corundum.backends.cpu.runtime.pool import get_num_threads, shared_pool
from corundum.compiler.plan import Instruction, Phase, Plan, Role

_MOST_BYTES = 48 << 20
"""About two milliseconds of one core, which outlasts Python and is too little to mislead a clock."""


class Watched(NamedTuple):
    """The tail of one run."""

    launches: int
    arrays: dict[int, object]
    """Weak references by id. Others would keep the next run from overwriting the arrays."""


class Tail(NamedTuple):
    launches: int
    inputs: list[int]
    outputs: list[int]
    written: frozenset[int]
    """Of the outputs. The caller has to wait for any of these that is not updated in place."""

    @classmethod
    def of(cls, plan: Plan) -> "Tail | None":
        """None if the plan's last steps are not worth handing over."""
        updates = {plan.outputs[output].buffer for output in plan.aliases.values()}
        steps, nbytes = list[Instruction](), 0
        for step in reversed(plan.steps):
            nbytes += step.nbytes
            in_place = all(view.buffer.role is Role.ARENA or view.buffer in updates for view in step.writes)
            if step.phase is not Phase.COMMIT or step.primitive or step.action or not in_place or nbytes > _MOST_BYTES:
                break
            steps.append(step)
        if all(step.chunks == 1 for step in steps):
            return None
        written = {view.buffer for step in steps for view in step.writes}
        used = written | {view.buffer for step in steps for view in step.reads}
        return cls(
            len(steps),
            [buffer.position for buffer in used if buffer.role is Role.INPUT],
            [output for output, view in enumerate(plan.outputs) if view.buffer in used],
            frozenset(output for output, view in enumerate(plan.outputs) if view.buffer in written),
        )

    def bind(self, inputs: Sequence[Any], outputs: Sequence[Any], reused: Mapping[int, Any]) -> Watched | None:
        """None if this run has to end before it returns. Another library could change the memory that it shares."""
        storages = {*map(inputs.__getitem__, self.inputs), *map(outputs.__getitem__, self.outputs)}
        finish = shared_pool().finalizer
        arrays: dict[int, object] = {id(x.memory): ref(x.memory, finish) for x in storages if not x.shared}
        if len(arrays) < len(storages) or not reused.keys() >= self.written or get_num_threads() == 1:
            return None
        return Watched(self.launches, arrays)


class _Unfinished:
    """The one tail that may be running."""

    def __init__(self) -> None:
        self.arrays: dict[int, object] = {}
        self._held: object = None

    def run(self, table: int, count: int, bases: int, tail: Watched, held: object) -> int:
        """`Pool.run`, for a caller that has the lock. What is `held` lives as long as the tail."""
        self._held, self.arrays = held, tail.arrays
        try:
            return shared_pool().run(table, count, bases, tail.launches)
        finally:
            self._held, self.arrays = held, tail.arrays  # A signal's handler may have called `finish` too early.

    def finish(self) -> None:
        if self.arrays:
            with LOCK:
                shared_pool().finish()
                self.arrays, self._held = {}, None


unfinished = _Unfinished()
atexit.register(unfinished.finish)  # The interpreter would unload the kernels under the workers.


def _before_fork() -> None:
    LOCK.acquire()  # So that no other thread begins a tail, which no thread of the child would finish.
    unfinished.finish()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=LOCK.release, after_in_child=LOCK.release)
