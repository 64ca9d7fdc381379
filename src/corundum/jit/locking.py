"""Which calls may overlap.

A call *claims* the tensors and Python objects that it reads and writes. Claims are granted in order of arrival, and
one waits only for those that it conflicts with. So unrelated models never wait for each other. A call that only reads
releases its claim as soon as it holds its inputs' storages, which then cannot change. It takes them as it looks up its
trace, so if there is no other claim it makes none.

`mutex` is held for short stretches of Python alone: looking up a trace, and committing a call's side effects.
"""

import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from corundum.modes import modes

Footprint: TypeAlias = Callable[[], tuple[Iterable[Hashable], Iterable[Hashable]]]
"""Gives the identities of what is read, and of what is written. It is called only if there is another claim."""

mutex = threading.RLock()
_released = threading.Condition(mutex)
claims: dict["Claim", None] = {}  # In order of arrival.
_waiting: list[None] = []  # An item for each thread that waits, so that a lone caller notifies nobody.


class Claim:
    _thread: int | None = None  # While it is in the queue.
    _granted: bool

    def request(self, footprint: Footprint | None, exclusive: bool = False) -> bool:
        """Under `mutex`: whether the claim is granted. If not, it keeps its place in the queue for another request.

        An `exclusive` claim walks or changes Python objects outside the mutex, as tracing does, so it conflicts with
        any other such claim that overlaps it. No footprint means everything.
        """
        self._footprint = footprint
        self._exclusive: bool = exclusive
        self._sets: tuple[set[Hashable], set[Hashable]] | None = None
        if self._thread is None:
            self._thread, self._granted = threading.get_ident(), False
            claims[self] = None
        elif self._granted and _waiting:
            _released.notify_all()  # It may be giving up what another waits for.
        self._granted = self.alone or not any(map(self._conflicts, self._rivals()))
        return self._granted

    def acquire(self, footprint: Footprint | None, exclusive: bool = False) -> None:
        with mutex:
            while not self.request(footprint, exclusive):
                wait()

    def release(self) -> None:
        """If Ctrl-C cuts this short, calling it again completes it."""
        if self._thread is not None:
            with mutex:
                claims.pop(self, None)
                if _waiting:
                    _released.notify_all()
                self._thread = self._footprint = None

    @property
    def alone(self) -> bool:
        """Whether no other thread has a claim."""
        return len(claims) == 1 or {claim._thread for claim in list(claims)} == {self._thread}

    def _rivals(self) -> list["Claim"]:
        """Other threads' claims that are granted or came first. Those that wait may be waiting for this thread."""
        nested = any(other._granted for other in claims if other._thread == self._thread and other is not self)
        ahead = 0 if nested else list(claims).index(self)
        return [
            other for i, other in enumerate(claims) if other._thread != self._thread and (other._granted or i < ahead)
        ]

    def _identities(self) -> tuple[set[Hashable], set[Hashable]]:
        """All that it uses, and what of that it writes."""
        if self._sets is None:
            assert self._footprint is not None
            reads, writes = map(set, self._footprint())
            self._sets = reads | writes, writes
        return self._sets

    def _conflicts(self, other: "Claim") -> bool:
        if self._footprint is None or other._footprint is None:
            return True
        (used, written), (others_used, others_written) = self._identities(), other._identities()
        if self._exclusive and other._exclusive:
            return not used.isdisjoint(others_used)
        return not (written.isdisjoint(others_used) and others_written.isdisjoint(used))


def wait() -> None:
    """Under `mutex`: let go of it until some claim has been released."""
    _waiting.append(None)
    try:
        _released.wait()
    finally:
        _waiting.pop()


def in_flux(identities: Callable[[], Iterable[Hashable]]) -> bool:
    """Under `mutex`: whether another thread is tracing, and so may have changed these objects for the time being."""
    thread = threading.get_ident()
    tracers = [claim for claim in claims if claim._granted and claim._exclusive and claim._thread != thread]
    return any(not claim._identities()[0].isdisjoint(identities()) for claim in tracers)


@contextmanager
def claiming(
    reads: Collection[object] = (), writes: Collection[object] = (), exclusive: bool = False
) -> Iterator[None]:
    """For eager code that must be one step to other threads' calls. A trace has its claim already."""
    claim = Claim()
    try:
        if modes.trace is None:
            claim.acquire(lambda: (map(id, reads), map(id, writes)), exclusive)
        yield
        claim.release()  # Ctrl-C may come in either release, but not in both.
    finally:
        claim.release()


def _before_fork() -> None:
    """A child must not inherit half a step, or a claim whose thread is not there."""
    claim = Claim()
    claim.acquire(None)
    mutex.acquire()
    claim.release()


def _after_fork_in_child() -> None:
    global _released
    for claim in [claim for claim in claims if claim._thread != threading.get_ident()]:
        del claims[claim]
    _released = threading.Condition(mutex)
    _waiting.clear()
    mutex.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=mutex.release, after_in_child=_after_fork_in_child)
