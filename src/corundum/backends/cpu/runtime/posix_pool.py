"""Starting and stopping a thread pool where there is no Python: in an exported library, on Linux.

The workers, the driver and the pool's words are those of `workers.py`. Semaphores take the place of CPython's locks.
"""

from collections.abc import Callable
from dataclasses import dataclass

from corundum.backends.cpu.runtime import workers
from corundum.backends.cpu.runtime.workers import POOL_BYTES, SCRATCH_BYTES, Caller, Driver, Worker, worker_words
from corundum.backends.dsl.kernel import Code, Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.ir.dtypes import int32, int64

_SEMAPHORE, _THREAD, _STARTED = workers.WORKER_WORDS - 6, workers.WORKER_WORDS - 2, workers.WORKER_WORDS - 1
"""The last of a worker's words. A `sem_t` takes four."""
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
    return threads * SCRATCH_BYTES + POOL_BYTES


def own_scratch(pool: Pointer) -> Register:
    """That of the pool's one caller. It defers nothing, so the first worker's is free."""
    return pool.address + POOL_BYTES


def start_pool(k: Kernel, pool: Pointer, threads: Register, linked: Linked) -> None:
    """`pool` is `pool_bytes` of zeros. If the system refuses a thread, the others steal its chunks."""
    for word, name in ((workers.ACQUIRE, "sem_wait"), (workers.RELEASE, "sem_post"), (workers.YIELD, "sched_yield")):
        pool.store(word, linked(CFunction(name)))
    pool.store(workers.DRIVER, linked(Driver()))
    pool.store(workers.THREADS, threads)
    blocked, before = (Pointer(k, int64, k.reserve(f"[{_SIGNAL_SET_WORDS} x i64]")) for _ in range(2))
    k.call_c("sigfillset", blocked)  # Workers inherit this, which leaves signals to the program's own threads.
    k.call_c("pthread_sigmask", _SIG_SETMASK, blocked, before)
    with k.loop(1, threads) as number:
        worker = worker_words(pool, number)
        worker.store(workers.SCRATCH, own_scratch(pool) + number * SCRATCH_BYTES)
        worker.store(workers.NUMBER, number)
        worker.store(workers.LOCK, (worker + _SEMAPHORE).address)
        k.call_c("sem_init", worker + _SEMAPHORE, 0, 0)
        failure = k.call_c("pthread_create", worker + _THREAD, 0, linked(Worker()), worker, result=int32)
        worker.store(_STARTED, (failure == 0).astype(int64))
    k.call_c("pthread_sigmask", _SIG_SETMASK, before, 0)


def run_on_pool(k: Kernel, pool: Pointer, table: Pointer, count: Register, slots: Pointer, linked: Linked) -> Register:
    """As `ThreadPool.run`."""
    return k.call(linked(Caller()), pool, table, count, slots, own_scratch(pool), 0)


def stop_pool(k: Kernel, pool: Pointer) -> None:
    """Afterwards no thread runs the library's code, so it may be unloaded."""
    pool.store_release(workers.CLOSED, k.index(1))
    with k.loop(1, pool.load(workers.THREADS)) as number:
        k.call_c("sem_post", worker_words(pool, number) + _SEMAPHORE)
    with k.loop(1, pool.load(workers.THREADS)) as number, k.when(worker_words(pool, number).load(_STARTED) != 0):
        k.call_c("pthread_join", worker_words(pool, number).load(_THREAD), 0)
