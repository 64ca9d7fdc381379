"""Internal: a lock for each key, so that two threads never do the same slow thing, and never wait for another."""

import os
import threading
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakValueDictionary

_locks: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_table = threading.RLock()


def lock_for(key: Hashable) -> AbstractContextManager[bool]:
    """A re-entrant lock, which is the same for equal keys while anybody holds it or waits for it."""
    with _table:
        return _locks.setdefault(key, threading.RLock())  # type: ignore[no-any-return]


def _forget() -> None:
    """A forked child lacks the threads that held these, so it does their work again."""
    global _locks, _table
    _locks, _table = WeakValueDictionary(), threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
