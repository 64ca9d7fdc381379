"""The thread pool under Python: it starts the threads that run `workers.py`, and keeps their number.

A caller whose own library keeps threads spinning, as PyTorch does, runs on those instead: a `Team`.
"""

import atexit
import ctypes
import operator
import os
import sys
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from corundum.backends.cpu.runtime import workers
from corundum.backends.cpu.runtime.builtin import WithoutGil
from corundum.backends.cpu.runtime.cores import default_threads, nodes_of_threads, running_on
from corundum.backends.cpu.runtime.functions import function_of
from corundum.backends.cpu.runtime.memory import fresh
from corundum.backends.cpu.runtime.workers import MOST_THREADS, SCRATCH_BYTES, Caller, Driver, TeamMember, Worker
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Code
from corundum.ir.dtypes import Array
from corundum.locks import lock_for


def _python(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython's portable thread layer, which needs no GIL."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class ThreadPool:
    def __init__(self) -> None:
        self._kept: list[object] = []
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._kept))  # Workers outlive the interpreter's clean-up.
        words, self._address = self._reserve(workers.POOL_BYTES)
        self._words = words.view(np.int64)
        self._words[:] = 0
        self._words[workers.ACQUIRE] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        self._words[workers.RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
        if sys.platform == "win32":
            self._words[workers.YIELD] = _address(ctypes.windll.kernel32.SwitchToThread)
        else:
            self._words[workers.YIELD] = _address(ctypes.CDLL(None).sched_yield)
        self._words[workers.DRIVER] = self._link(Driver())
        caller, integers = self._link(Caller()), [ctypes.c_int64] * 7
        self._call = WithoutGil(6).load(code=caller)
        self.finalizer = partial(ctypes.CFUNCTYPE(*integers, ctypes.py_object)(caller), self._address, 0, 0, 0, 0, 0)
        """`finish`, as the callback of a weak reference. Python code there would lose a Ctrl-C, or be cut short."""
        self._started = self._threads = 0
        self._nodes = nodes_of_threads()

    def _reserve(self, nbytes: int) -> tuple[Array, int]:
        memory, address = fresh(nbytes)
        self._kept.append(memory)
        return memory, address

    def _link(self, code: Code) -> int:
        function = function_of(code, llvm.host())
        self._kept.append(function)
        return function.address

    def _resize(self, threads: int) -> None:
        """Launches that are under way keep the width that they began with."""
        with lock_for(self):
            for number in range(self._started, threads):
                worker = workers.WORKERS + number * workers.WORKER_WORDS
                self._words[worker + workers.SCRATCH] = self._reserve(SCRATCH_BYTES)[1]
                self._words[worker + workers.NUMBER] = number
                if number:
                    with running_on(self._nodes[number % len(self._nodes)]):  # A new thread inherits that.
                        self._start(worker)
                self._started += 1
            self._words[workers.THREADS] = self._threads = threads

    def _start(self, worker: int) -> None:
        pointer = ctypes.c_void_p
        self._words[worker + workers.LOCK] = lock = _python("PyThread_allocate_lock", pointer)()
        _python("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 0)
        # If the system refuses a thread, the others steal its chunks.
        start = _python("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)
        start(self._link(Worker()), self._address + 8 * worker)

    def finish(self) -> None:
        """Wait for the deferred launches, and help with them."""
        self._call(self._address, 0, 0, 0, 0, 0)

    def run(self, table: int, count: int, slots: int, scratch: int, deferred: int = 0) -> int:
        """Run `count` commands from the address `table`, and return what `Driver` does.

        The `deferred` last ones, which must be launches that cannot fail, may only have begun.
        """
        if self._threads != (threads := get_num_threads()):
            self._resize(threads)
        return self._call(self._address, table, count, slots, scratch, deferred)


class Team(ThreadPool):
    """A pool for one caller at a time, on the threads of an OpenMP runtime. It defers nothing."""

    def __init__(self, parallel: Any, thread_number: Any) -> None:
        """They are the C functions `GOMP_parallel` and `omp_get_thread_num`."""
        super().__init__()
        self._parallel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_uint] * 2)(_address(parallel))
        self._words[workers.THREAD_NUMBER], self._member = _address(thread_number), self._link(TeamMember())
        self.threads = 1

    def _start(self, worker: int) -> None:
        pass

    def run(self, table: int, count: int, slots: int, scratch: int, deferred: int = 0) -> int:
        finish_deferred()
        if self._threads != (threads := min(self.threads, MOST_THREADS)):
            self._resize(threads)
        if threads == 1:
            return self._call(self._address, table, count, slots, scratch, 0)
        self._words[workers.JOB.start : workers.PASSED + 1] = scratch, table, count, slots, -1
        self._parallel(self._member, self._address, threads, 0)
        return int(self._words[workers.PASSED])


class _Borrowed(threading.local):
    team: Team | None = None


borrowed = _Borrowed()
"""This thread's programs run on its `team`, while it has one."""
_pool: ThreadPool | None = None


def shared_pool() -> ThreadPool:
    global _pool
    if _pool is None:
        with lock_for(ThreadPool):
            _pool = _pool or ThreadPool()
    return _pool


def finish_deferred() -> None:
    if _pool is not None:
        _pool.finish()


def _forget_pool() -> None:
    global _pool
    _pool = None


atexit.register(finish_deferred)  # The interpreter would unload the kernels under the workers.
if hasattr(os, "register_at_fork"):  # Threads do not survive a fork.
    os.register_at_fork(before=finish_deferred, after_in_child=_forget_pool)

_threads = _default_threads = 0


def get_num_threads() -> int:
    """The number of threads that kernels run on."""
    if not (_threads or _default_threads):
        share_cores(())
    return _threads or _default_threads


def share_cores(neighbours: Sequence[set[int]]) -> None:
    """Leave their share to processes that may run on these CPUs, unless the user has chosen the threads."""
    global _default_threads
    _default_threads = min(default_threads(neighbours=neighbours), MOST_THREADS)


def set_num_threads(threads: int) -> None:
    """Run kernels on this many threads. Results do not depend on it."""
    global _threads
    if not 1 <= operator.index(threads) <= MOST_THREADS:
        raise ValueError(f"The number of threads must be between 1 and {MOST_THREADS}, not {threads}.")
    _threads = int(threads)
