"""One pool of native threads, which never take the GIL.

A kernel's chunks are dealt out in equal runs, one per thread, so that a thread meets the same data from kernel to
kernel. A thread that has finished its own run claims chunks from the others', and the caller waits for chunks, never
for threads: one that is slow or asleep holds up nobody. Workers spin briefly between kernels, then sleep.

A launch may have several rounds, as a recurrence has. All the chunks of one round end before the next begins.

The caller may leave its last launches as an *errand*. The first thread to see that drives them in the caller's place.
"""

import ctypes
import operator
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from corundum.backends.codegen import llvm
from corundum.backends.codegen.kernel import Code, Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.value import Index, Register
from corundum.backends.common.executable import FAULT
from corundum.backends.cpu.runtime.cores import default_threads
from corundum.backends.cpu.runtime.functions import function_of
from corundum.backends.cpu.runtime.memory import fresh
from corundum.ir.dtypes import Array, int64

MOST_THREADS = 1024
SCRATCH_BYTES = 16 << 20
"""Each thread's own memory for a kernel's blocks. Pages that are never touched cost nothing."""
LAUNCH_WORDS = 4

# A worker outlasts the Python between two steps, as waking it would cost a good part of a small step. For most of that
# time it gives way to any other thread that wants its core.
_EAGER_SPINS, _SPINS, _SPINS_PER_YIELD = 2_500, 100_000, 512  # A spin takes 20 to 50 ns.

# The pool is an array of int64. Words that different threads write lie 128 bytes apart.
_TURN, _THREADS, _FUNCTION, _BASES, _ARGUMENTS, _ROUND, _OFFERED, _UNDONE = range(8)
_LAUNCH = _FUNCTION, _BASES, _ARGUMENTS, _ROUND
_ERRAND = range(8, 11)  # The driver's table, count and bases.
_DRIVER, _ACQUIRE, _RELEASE, _YIELD, _CALLING = range(11, 16)
_FINISHED, _SEATS, _SEAT = 16, 32, 32
# The words of a thread's seat.
_UNCLAIMED, _END = 0, 1
_ASLEEP, _LOCK, _SCRATCH, _NUMBER = range(16, 20)


def _seat(pool: Pointer, number: Index) -> Pointer:
    return pool + (number * _SEAT + _SEATS)


def _rest(k: Kernel, pool: Pointer, spins: Register) -> None:
    k.pause()
    with k.when((spins > _EAGER_SPINS) & (spins % _SPINS_PER_YIELD == 0)):
        k.call(pool.load(_YIELD))


def _claim_chunks(k: Kernel, pool: Pointer, number: Index) -> None:
    threads, scratch = pool.load_atomic(_THREADS), _seat(pool, number).load(_SCRATCH)
    with k.loop(threads) as distance:
        seat, done = _seat(pool, (distance + number) % threads), k.variable(0)
        with k.repeat() as loop:
            loop.until(seat.load_atomic(_UNCLAIMED) <= 0)
            left = seat.update_atomic("sub", _UNCLAIMED, 1)
            loop.until(left <= 0)
            # The caller cannot move on while a claimed chunk is unfinished, so these words are that chunk's.
            function, bases, arguments, round_ = (pool.load(word) for word in _LAUNCH)
            k.call(function, bases, arguments, round_, seat.load(_END) - left, scratch)
            done.value += 1
        with k.when(done.value > 0):
            pool.update_atomic("add", _FINISHED, done.value)


def _serve(k: Kernel, pool: Pointer, number: Index) -> None:
    """Do whatever the pool has on offer."""
    with k.when(pool.load_atomic(_OFFERED) != 0), k.when(pool.update_atomic("xchg", _OFFERED, 0) != 0):
        k.call(pool.load(_DRIVER), pool, number, *map(pool.load, _ERRAND))
        pool.store_release(_UNDONE, k.index(0))
    _claim_chunks(k, pool, number)


def _announce(k: Kernel, pool: Pointer, threads: Index) -> None:
    """Begin a new turn, and wake that many threads for it."""
    pool.update_atomic("add", _TURN, 1)
    with k.loop(1, threads) as number:
        seat = _seat(pool, number)
        with k.when(seat.load_atomic(_ASLEEP) != 0), k.when(seat.update_atomic("xchg", _ASLEEP, 0) != 0):
            k.call(pool.load(_RELEASE), seat.load(_LOCK))


@dataclass(frozen=True)
class Worker:
    """A thread's whole life, given its seat."""

    def emit(self, k: Kernel) -> None:
        seat = Pointer.at(k.parameters(1)[0], int64)
        number = seat.load(_NUMBER)
        pool = seat + -(number * _SEAT + _SEATS)
        seen, spins = k.variable(-1), k.variable(0)
        with k.flushing_subnormals(), k.repeat():
            turn = pool.load_atomic(_TURN)
            with k.when((turn != seen.value) & (number < pool.load_atomic(_THREADS))):
                _serve(k, pool, number)
                spins.value = k.index(0)
            seen.value, spins.value = turn, spins.value + 1
            _rest(k, pool, spins.value)
            with k.when(spins.value > _SPINS):
                # Whoever lowers the flag owes one release of the lock. Nobody waits for a missed turn.
                seat.update_atomic("xchg", _ASLEEP, 1)
                k.call(pool.load(_ACQUIRE), seat.load(_LOCK), 1)
                spins.value = k.index(0)


@dataclass(frozen=True)
class Driver:
    """Runs launches, each a function, its arguments, chunks and rounds. Returns how many ended without a fault."""

    def emit(self, k: Kernel) -> None:
        words, own, table, count, bases = k.parameters(5)
        pool, passed = Pointer.at(words, int64), k.variable(0)
        with k.repeat() as loop:
            loop.until(passed.value >= count)
            launch = Pointer.at(table, int64) + passed.value * LAUNCH_WORDS
            function, arguments, chunks, rounds = map(launch.load, range(LAUNCH_WORDS))
            alone = (chunks == 1) | (pool.load(_THREADS) == 1)
            with k.when(alone), k.loop(rounds) as round_, k.loop(chunks) as chunk:
                k.call(function, bases, arguments, round_, chunk, _seat(pool, own).load(_SCRATCH))
            with k.when(~alone), k.loop(rounds) as round_:
                for word, value in zip(_LAUNCH, (function, bases, arguments, round_), strict=True):
                    pool.store(word, value)
                self._share(k, pool, own, chunks)
            loop.until(Pointer.at(bases, int64).load(FAULT) != 0)
            passed.value += 1
        k.leave(passed.value)

    def _share(self, k: Kernel, pool: Pointer, own: Register, chunks: Register) -> None:
        threads = pool.load(_THREADS).minimum(chunks)
        pool.store_release(_FINISHED, k.index(0))
        with k.loop(threads) as number:
            start, end = number * chunks // threads, (number + 1) * chunks // threads
            _seat(pool, number).store(_END, end)
            _seat(pool, number).store_release(_UNCLAIMED, end - start)
        _announce(k, pool, threads)
        _claim_chunks(k, pool, own)
        spins = k.variable(0)
        with k.repeat() as loop:
            loop.until(pool.load_atomic(_FINISHED) == chunks)
            spins.value += 1
            _rest(k, pool, spins.value)  # The thread with the last chunk may be waiting for this core.


@dataclass(frozen=True)
class Caller:
    """Sees the last errand through, drives some launches, and leaves the `later` ones as the next errand."""

    def emit(self, k: Kernel) -> None:
        words, table, count, bases, later = k.parameters(5)
        pool, seen, spins = Pointer.at(words, int64), k.variable(-1), k.variable(0)
        with k.repeat() as loop:  # Callers share the first seat, and a finalizer comes without the runtime's lock.
            loop.until(pool.update_atomic("xchg", _CALLING, 1) == 0)
            k.call(pool.load(_YIELD))
        with k.flushing_subnormals():
            with k.repeat() as loop:
                loop.until(pool.load_atomic(_UNDONE) == 0)
                turn = pool.load_atomic(_TURN)
                with k.when(turn != seen.value):
                    _serve(k, pool, 0)
                seen.value, spins.value = turn, spins.value + 1
                _rest(k, pool, spins.value)
            passed = k.variable(k.call(pool.load(_DRIVER), pool, 0, table, count - later, bases))
        with k.when((later > 0) & (passed.value == count - later)):
            rest = Pointer.at(table, int64) + passed.value * LAUNCH_WORDS
            for word, value in zip((*_ERRAND, _UNDONE), (rest.address, later, bases, k.index(1)), strict=True):
                pool.store(word, value)
            pool.store_release(_OFFERED, k.index(1))
            _announce(k, pool, 2)
            passed.value = count
        pool.store_release(_CALLING, k.index(0))
        k.leave(passed.value)


def _python(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython's portable thread layer, which needs no GIL."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Pool:
    """Callers hold the runtime's lock, except for those of `finalizer`."""

    def __init__(self) -> None:
        self._kept: list[Array | llvm.Function] = []
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._kept))  # Workers outlive the interpreter's clean-up.
        words, self._address = self._reserve(8 * (_SEATS + _SEAT * MOST_THREADS))
        self._words = words.view(np.int64)
        self._words[:] = 0
        self._words[_ACQUIRE] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        self._words[_RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
        if sys.platform == "win32":
            self._words[_YIELD] = _address(ctypes.windll.kernel32.SwitchToThread)
        else:
            self._words[_YIELD] = _address(ctypes.CDLL(None).sched_yield)
        self._words[_DRIVER] = self._link(Driver())
        caller, integers = self._link(Caller()), [ctypes.c_int64] * 6
        self._call = ctypes.CFUNCTYPE(*integers)(caller)
        self.finalizer = partial(ctypes.CFUNCTYPE(*integers, ctypes.py_object)(caller), self._address, 0, 0, 0, 0)
        """`finish`, as the callback of a weak reference. Python code there would lose a Ctrl-C, or be cut short."""
        self._seated = self._threads = 0

    def _reserve(self, nbytes: int) -> tuple[Array, int]:
        memory, address = fresh(nbytes)
        self._kept.append(memory)
        return memory, address

    def _link(self, code: Code) -> int:
        function = function_of(code, llvm.host())
        self._kept.append(function)
        return function.address

    def _resize(self, threads: int) -> None:
        pointer = ctypes.c_void_p
        for number in range(self._seated, threads):
            seat = _SEATS + number * _SEAT
            self._words[seat + _SCRATCH], self._words[seat + _NUMBER] = self._reserve(SCRATCH_BYTES)[1], number
            if number:  # The caller has the first seat.
                self._words[seat + _LOCK] = lock = _python("PyThread_allocate_lock", pointer)()
                _python("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 0)
                # If the system refuses a thread, the others claim its chunks.
                start = _python("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)
                start(self._link(Worker()), self._address + 8 * seat)
            self._seated += 1
        self._words[_THREADS] = self._threads = threads

    def finish(self) -> None:
        """Wait for the launches that the last run left, and help with them."""
        self._call(self._address, 0, 0, 0, 0)

    def run(self, table: int, count: int, bases: int, later: int = 0) -> int:
        """Run `count` launches from the address `table`, and return how many ended without a fault.

        The `later` last ones, which must be unable to fail, are only begun.
        """
        if self._threads != (threads := get_num_threads()):
            self.finish()
            self._resize(threads)
        return self._call(self._address, table, count, bases, later)  # type: ignore[no-any-return]


@cache
def shared_pool() -> Pool:
    return Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared_pool.cache_clear)  # Threads do not survive a fork.

_threads = _default_threads = 0


def get_num_threads() -> int:
    """The number of threads that kernels run on."""
    if not (_threads or _default_threads):
        share_cores(())
    return _threads or _default_threads


def share_cores(neighbours: Sequence[set[int]]) -> None:
    """Leave their share to processes that may run on these processors, unless the user has chosen the threads."""
    global _default_threads
    _default_threads = min(default_threads(neighbours=neighbours), MOST_THREADS)


def set_num_threads(threads: int) -> None:
    """Run kernels on this many threads. Results do not depend on it."""
    global _threads
    if not 1 <= operator.index(threads) <= MOST_THREADS:
        raise ValueError(f"The number of threads must be between 1 and {MOST_THREADS}, not {threads}.")
    _threads = int(threads)
