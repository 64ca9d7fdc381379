"""Execution contexts: the memory of one run in flight. Runs that overlap have one each, so none waits for another."""

import mmap
from typing import Any
from weakref import WeakKeyDictionary

from corundum.backends.cpu.runtime import memory
from corundum.backends.cpu.runtime.pool import finish_deferred, get_num_threads
from corundum.backends.cpu.runtime.workers import SCRATCH_BYTES
from corundum.locks import lock_for

_LEAST_IDLE = 4
"""So many contexts are kept between runs, or one for each thread if that is more."""


class ExecutionContext:
    __slots__ = ("arena", "arena_address", "deferred", "scratch", "scratch_address")

    def __init__(self) -> None:
        self.arena, self.arena_address = memory.mapped(0)
        self.scratch, self.scratch_address = memory.mapped(SCRATCH_BYTES)
        self.deferred: object = None
        """What the launches that its last run deferred need. They work in the arena too."""

    def resize(self, nbytes: int) -> None:
        """The old arena goes first, so that the two are never resident together."""
        finish_deferred()
        self.deferred, (self.arena, self.arena_address) = None, memory.mapped(0)
        self.arena, self.arena_address = memory.mapped(nbytes)


_idle: list[ExecutionContext] = []  # The last is the warmest. Appending and popping are atomic.
_needs: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def acquire(arena_bytes: int) -> ExecutionContext:
    try:
        context = _idle.pop()
    except IndexError:
        context = ExecutionContext()
    if context.arena.size < arena_bytes:
        context.resize(arena_bytes)
    return context


def release(context: ExecutionContext) -> None:
    if len(_idle) < _LEAST_IDLE or len(_idle) < get_num_threads():
        _idle.append(context)
    else:
        finish_deferred()


def touch(arena_bytes: int) -> None:
    """Take the page faults that the first run with so large an arena would."""
    context = acquire(arena_bytes)
    finish_deferred()
    context.arena[: arena_bytes : mmap.PAGESIZE] = 0
    release(context)


def register(user: Any, arena_bytes: int) -> None:
    """Note what an executable needs, and free the idle arenas that were grown for users that have gone."""
    with lock_for(register):
        _needs[user] = max(arena_bytes, _needs.get(user, 0))
        largest = max((context.arena.size for context in _idle[:]), default=0)
        if largest > max(memory.RECYCLED_BYTES, 2 * arena_bytes) and largest > 2 * max(_needs.values()):
            contexts = [acquire(0) for _ in _idle[:]]
            for context in contexts:
                context.resize(0)
                release(context)
