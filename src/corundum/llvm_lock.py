"""Internal: the lock around LLVM, which a fork must not leave halfway through a call.

A thread may hold any other lock while it compiles, so a fork must take this one last. Python calls its `before` hooks
in the reverse order of their registration, which is why `import corundum` registers these ahead of all others.
"""

import os
from threading import RLock
from typing import Any

LLVM_LOCK = RLock()
_locks: list[Any] = [LLVM_LOCK]


def also_hold_across_forks(lock: Any) -> None:
    """For a lock round calls of LLVM that are made without ours.

    A fork takes the first such lock last. That is llvmlite's own, which a finalizer may need under any of the others.
    """
    with LLVM_LOCK:
        _locks.insert(1, lock)


def _acquire() -> None:
    for lock in _locks:
        lock.__enter__()


def _release() -> None:
    for lock in reversed(_locks):
        lock.__exit__(None, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
