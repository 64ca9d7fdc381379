"""Starting and stopping a thread pool where there is no Python: in an exported library, on Linux.

The workers, the driver and the pool's words are those of `pool.py`. Semaphores take the place of CPython's locks.
"""

from collections.abc import Callable
from dataclasses import dataclass

from corundum.backends.cpu.runtime import pool as words
from corundum.backends.cpu.runtime.pool import MOST_THREADS, SCRATCH_BYTES, Caller, Driver, Worker, _worker
from corundum.backends.dsl.kernel import Code, Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.ir.dtypes import int32, int64

_SEMAPHORE, _THREAD, _STARTED = words._WORKER_WORDS - 6, words._WORKER_WORDS - 2, words._WORKER_WORDS - 1
"""The last of a worker's words. A `sem_t` takes four."""
_WORDS_BYTES = 8 * (words._WORKERS + words._WORKER_WORDS * MOST_THREADS)
_SIGNAL_SET_WORDS, _SIG_SETMASK = 16, 2

Linked = Callable[[Code], Register]
"""Gives the address of some code."""


@dataclass(frozen=True)
class CFunction:
    """Stands for a function of the C library, whose own address only the dynamic linker knows."""

    name: str

    def emit(self, k: Kernel) -> None:
        k.leave(k.call_c(self.name, *k.parameters(1)))


def pool_bytes(threads: Index) -> Index:
    return threads * SCRATCH_BYTES + _WORDS_BYTES


def own_scratch(pool: Pointer) -> Register:
    """That of the pool's one caller. It defers nothing, so the first worker's is free."""
    return pool.address + _WORDS_BYTES


def start_pool(k: Kernel, pool: Pointer, threads: Register, linked: Linked) -> None:
    """`pool` is `pool_bytes` of zeros. If the system refuses a thread, the others steal its chunks."""
    for word, name in ((words._ACQUIRE, "sem_wait"), (words._RELEASE, "sem_post"), (words._YIELD, "sched_yield")):
        pool.store(word, linked(CFunction(name)))
    pool.store(words._DRIVER, linked(Driver()))
    pool.store(words._THREADS, threads)
    blocked, before = (Pointer(k, int64, k.reserve(f"[{_SIGNAL_SET_WORDS} x i64]")) for _ in range(2))
    k.call_c("sigfillset", blocked)  # Workers inherit this, which leaves signals to the program's own threads.
    k.call_c("pthread_sigmask", _SIG_SETMASK, blocked, before)
    with k.loop(1, threads) as number:
        worker = _worker(pool, number)
        worker.store(words._SCRATCH, own_scratch(pool) + number * SCRATCH_BYTES)
        worker.store(words._NUMBER, number)
        worker.store(words._LOCK, (worker + _SEMAPHORE).address)
        k.call_c("sem_init", worker + _SEMAPHORE, 0, 0)
        failure = k.call_c("pthread_create", worker + _THREAD, 0, linked(Worker()), worker, result=int32)
        worker.store(_STARTED, (failure == 0).astype(int64))
    k.call_c("pthread_sigmask", _SIG_SETMASK, before, 0)


def run_on_pool(k: Kernel, pool: Pointer, table: Pointer, count: Register, slots: Pointer, linked: Linked) -> Register:
    """As `ThreadPool.run`."""
    return k.call(linked(Caller()), pool, table, count, slots, own_scratch(pool), 0)


def stop_pool(k: Kernel, pool: Pointer) -> None:
    """Afterwards no thread runs the library's code, so it may be unloaded."""
    pool.store_release(words._CLOSED, k.index(1))
    with k.loop(1, pool.load(words._THREADS)) as number:
        k.call_c("sem_post", _worker(pool, number) + _SEMAPHORE)
    with k.loop(1, pool.load(words._THREADS)) as number, k.when(_worker(pool, number).load(_STARTED) != 0):
        k.call_c("pthread_join", _worker(pool, number).load(_THREAD), 0)
