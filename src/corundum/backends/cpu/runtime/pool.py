"""The thread pool: native workers, which never take the GIL, and the driver that runs a program's commands on them.

A launch's chunks are dealt out in equal ranges, one to each thread's queue, so that a thread meets the same data from
kernel to kernel. A thread that has emptied its own queue steals from the others. The caller waits for chunks and never
for threads, so one that is slow or asleep holds up nobody. Workers spin briefly between launches, then sleep.

A launch may have several rounds, as a recurrence has, with a barrier after each. Launches that are independent may
form one stage, whose chunks are dealt out together.

The workers serve one launch at a time. A caller that finds them busy runs a chunk on its own thread and tries again,
so callers never wait for each other. Each further caller takes the place of one worker.

A lone caller may defer its last launches. The first thread to see them drives them in the caller's place.

A caller whose own library keeps threads spinning, as PyTorch does, runs on those instead: a `Team`.
"""

import atexit
import ctypes
import operator
import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from corundum.backends.cpu.runtime.cores import default_threads, nodes_of_threads, running_on
from corundum.backends.cpu.runtime.functions import function_of
from corundum.backends.cpu.runtime.memory import fresh
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Code, Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import Slot
from corundum.ir.dtypes import Array, int64, uint8
from corundum.locks import lock_for

MOST_THREADS = 1024
SCRATCH_BYTES = 16 << 20
"""Each thread's own memory for a kernel's blocks. Pages that are never touched cost nothing."""
COMMAND_WORDS = 2
"""An opcode, and the address of the command's operands."""

# A worker outlasts the Python between two steps, as waking it would cost a good part of a small step. For most of that
# time it yields to any other thread that wants its core.
_EAGER_SPINS, _SPINS, _SPINS_PER_YIELD = 2_500, 100_000, 512  # A spin takes 20 to 50 ns.
_NEIGHBOURS = 8  # The queues that a worker looks into. They are likely to share its cache, and the driver sees to all.

# The pool is an array of int64. Words that different threads write lie 128 bytes apart.
_GENERATION, _WIDTH, _COMMAND, _SLOTS, _ROUND, _STRIDE, _OFFERED, _UNDONE = range(8)
_LAUNCH = _COMMAND, _SLOTS, _ROUND
_DEFERRED = range(8, 11)  # The driver's table, count and slots.
_DRIVER, _ACQUIRE, _RELEASE, _YIELD, _THREADS = range(11, 16)
_FINISHED = 16
_BUSY, _CALLERS, _HELPING = range(32, 35)
_JOB, _PASSED, _THREAD_NUMBER = range(35, 39), 39, 40  # For a team: the driver's arguments and its result.
_CLOSED = 41  # A worker that wakes to this returns. Only an exported library closes its pool.
_WORKERS, _WORKER_WORDS = 48, 32
# The words of each worker. The first is not a thread: callers use its queue, and to help, its scratch memory.
_UNCLAIMED, _END = 0, 1
_ASLEEP, _LOCK, _SCRATCH, _NUMBER = range(16, 20)


class Opcode(IntEnum):
    ALONGSIDE = -1
    """A `LAUNCH` of one round that may run together with the one before it."""
    LAUNCH = 0
    """Run the kernel that the first operand gives, for the chunks and rounds of the next two, on the rest."""
    HOST = 1
    """Return to Python, which runs a host step."""
    MOVE = 2
    """Set the slot that the first operand numbers to the second operand."""
    LOAD = 3
    """Likewise, to the byte at that address."""
    JUMP = 4
    """Go on by as many commands as the first operand says, if the second is positive."""
    REPEAT = 5
    """Likewise. Otherwise return to Python, which handles signals, zeroes the second operand's slot and jumps."""


def _worker(pool: Pointer, number: Index) -> Pointer:
    return pool + (number * _WORKER_WORDS + _WORKERS)


def _back_off(k: Kernel, pool: Pointer, spins: Register) -> None:
    k.pause()
    with k.when((spins > _EAGER_SPINS) & (spins % _SPINS_PER_YIELD == 0)):
        k.call(pool.load(_YIELD))


def _operand(command: Register, slots: Register, number: int) -> Register:
    operands = Pointer.at(Pointer.at(command, int64).load(1), int64)
    return Pointer.at(slots, int64).load(operands.load(2 * number)) + operands.load(2 * number + 1)


def _run_chunk(k: Kernel, launch: Sequence[Register], chunk: Register, scratch: Register) -> None:
    """The chunks of a stage are numbered through, from its first command on."""
    (first, slots, round_), left = launch, k.variable(chunk)
    command = k.variable(first)
    with k.repeat() as loop:
        chunks = _operand(command.value, slots, 1)
        loop.until(left.value < chunks)
        left.value, command.value = left.value - chunks, command.value + COMMAND_WORDS * int64.itemsize
    arguments = Pointer.at(command.value, int64).load(1) + 6 * int64.itemsize
    k.call(_operand(command.value, slots, 0), slots, arguments, round_, left.value, scratch)


def _run_chunks(k: Kernel, pool: Pointer, number: Index, width: Register, reach: Register, scratch: Register) -> None:
    """Empty `reach` of the first `width` queues, beginning with this thread's own."""
    with k.loop(reach) as distance:
        queue, done = _worker(pool, (distance + number) % width), k.variable(0)
        with k.repeat() as loop:
            loop.until(queue.load_atomic(_UNCLAIMED) <= 0)
            left = queue.update_atomic("sub", _UNCLAIMED, 1)
            loop.until(left <= 0)
            # The driver cannot move on while a claimed chunk is unfinished, so these words are that chunk's.
            _run_chunk(k, [pool.load(word) for word in _LAUNCH], queue.load(_END) - left * pool.load(_STRIDE), scratch)
            done.value += 1
        with k.when(done.value > 0):
            pool.update_atomic("add", _FINISHED, done.value)


def _serve(k: Kernel, pool: Pointer, number: Index) -> None:
    """Do whatever the pool has on offer."""
    scratch = _worker(pool, number).load(_SCRATCH)
    with k.when(pool.load_atomic(_OFFERED) != 0), k.when(pool.update_atomic("xchg", _OFFERED, 0) != 0):
        k.call(pool.load(_DRIVER), pool, number, scratch, *map(pool.load, _DEFERRED))
        pool.store_release(_UNDONE, k.index(0))
    width = pool.load_atomic(_WIDTH)
    _run_chunks(k, pool, number, width, width.minimum(_NEIGHBOURS), scratch)


def _wake(k: Kernel, pool: Pointer, threads: Register) -> None:
    """Begin a new generation for the first `threads`. The others take no notice, and fall asleep in time."""
    pool.store_release(_WIDTH, threads)
    pool.update_atomic("add", _GENERATION, 1)
    with k.loop(1, threads) as number:
        worker = _worker(pool, number)
        with k.when(worker.load_atomic(_ASLEEP) != 0), k.when(worker.update_atomic("xchg", _ASLEEP, 0) != 0):
            k.call(pool.load(_RELEASE), worker.load(_LOCK))


@dataclass(frozen=True)
class Worker:
    """A thread's whole life, given its words."""

    def emit(self, k: Kernel) -> None:
        worker = Pointer.at(k.parameters(1)[0], int64)
        number = worker.load(_NUMBER)
        pool = worker + -(number * _WORKER_WORDS + _WORKERS)
        seen, spins = k.variable(-1), k.variable(0)
        with k.gradual_underflow(), k.repeat() as life:
            generation = pool.load_atomic(_GENERATION)
            with k.when((generation != seen.value) & (number < pool.load_atomic(_WIDTH))):
                _serve(k, pool, number)
                spins.value = k.index(0)
            seen.value, spins.value = generation, spins.value + 1
            _back_off(k, pool, spins.value)
            with k.when(spins.value > _SPINS):
                # Whoever lowers the flag owes one release of the lock. Nobody waits for a missed generation.
                worker.update_atomic("xchg", _ASLEEP, 1)
                k.call(pool.load(_ACQUIRE), worker.load(_LOCK), 1)
                life.until(pool.load_atomic(_CLOSED) != 0)
                spins.value = k.index(0)


@dataclass(frozen=True)
class Driver:
    """Runs commands up to the first that needs Python or sets the fault flag, and returns its place in the table."""

    def emit(self, k: Kernel) -> None:
        words, own, scratch, table, count, slot_table = k.parameters(6)
        pool, slots, passed = Pointer.at(words, int64), Pointer.at(slot_table, int64), k.variable(0)
        with k.repeat() as loop:
            loop.until(passed.value >= count)
            command = Pointer.at(table, int64) + passed.value * COMMAND_WORDS
            opcode = command.load(0)
            loop.until(opcode == int(Opcode.HOST))
            first, second = (_operand(command.address, slot_table, number) for number in range(2))
            with k.when(opcode <= int(Opcode.LAUNCH)):
                chunks = k.variable(second)
                with k.repeat() as stage:
                    stage.until(passed.value + 1 >= count)
                    following = Pointer.at(table, int64) + (passed.value + 1) * COMMAND_WORDS
                    stage.until(following.load(0) != int(Opcode.ALONGSIDE))
                    chunks.value += _operand(following.address, slot_table, 1)
                    passed.value += 1
                with k.loop(_operand(command.address, slot_table, 2)) as round_:
                    self._launch(k, pool, own, scratch, (command.address, slot_table, round_), chunks.value)
                loop.until(slots.load(int(Slot.FAULT)) != 0)
            with k.when(opcode == int(Opcode.MOVE)):
                slots.store(first, second)
            with k.when(opcode == int(Opcode.LOAD)):
                slots.store(first, Pointer.at(second, uint8).load().astype(int64))
            loop.until((opcode == int(Opcode.REPEAT)) & (second <= 0))
            with k.when((opcode >= int(Opcode.JUMP)) & (second > 0)):
                passed.value += first - 1
            passed.value += 1
        k.leave(passed.value)

    def _launch(
        self, k: Kernel, pool: Pointer, own: Register, scratch: Register, launch: Sequence[Register], chunks: Register
    ) -> None:
        first = k.variable(0)
        with k.repeat() as loop:
            loop.until(first.value >= chunks)
            with k.when(chunks - first.value > 1):
                width = pool.load_atomic(_THREADS) - (pool.load_atomic(_CALLERS) - 1).maximum(0)
                with k.when(width > 1), k.when(pool.update_atomic("xchg", _BUSY, 1) == 0):
                    for word, value in zip(_LAUNCH, launch, strict=True):
                        pool.store(word, value)
                    self._share(k, pool, own, scratch, width, first.value, chunks - first.value)
                    pool.store_release(_BUSY, k.index(0))
                    first.value = chunks
            with k.when(first.value < chunks):
                _run_chunk(k, launch, first.value, scratch)
                first.value += 1

    def _share(
        self,
        k: Kernel,
        pool: Pointer,
        own: Register,
        scratch: Register,
        width: Register,
        first: Register,
        count: Register,
    ) -> None:
        threads = width.minimum(count)
        pool.store_release(_FINISHED, k.index(0))
        # The chunks of several launches differ in size, so those are dealt out in turn.
        mixed = first + count > _operand(pool.load(_COMMAND), pool.load(_SLOTS), 1)
        pool.store(_STRIDE, mixed.select(threads, 1))
        with k.loop(threads) as number:
            start, end = number * count // threads, (number + 1) * count // threads
            turns = (count - number + threads - 1) // threads
            _worker(pool, number).store(_END, first + mixed.select(number + turns * threads, end))
            _worker(pool, number).store_release(_UNCLAIMED, mixed.select(turns, end - start))
        _wake(k, pool, threads)
        _run_chunks(k, pool, own, threads, threads, scratch)
        spins = k.variable(0)
        with k.repeat() as loop:
            loop.until(pool.load_atomic(_FINISHED) == count)
            spins.value += 1
            _back_off(k, pool, spins.value)  # The thread with the last chunk may be waiting for this core.


@dataclass(frozen=True)
class Caller:
    """Finishes any deferred launches, then drives its own commands, of which it may defer the `later` last ones."""

    def emit(self, k: Kernel) -> None:
        words, table, count, slots, scratch, later = k.parameters(6)
        pool = Pointer.at(words, int64)
        with k.gradual_underflow():
            with k.when(pool.load_atomic(_UNDONE) != 0):
                self._help(k, pool)
            pool.update_atomic("add", _CALLERS, 1)
            passed = k.variable(k.call(pool.load(_DRIVER), pool, 0, scratch, table, count - later, slots))
            with k.when((later > 0) & (passed.value == count - later)):
                rest = (Pointer.at(table, int64) + passed.value * COMMAND_WORDS).address
                with k.when(pool.load_atomic(_CALLERS) == 1), k.when(pool.update_atomic("xchg", _UNDONE, 1) == 0):
                    for word, value in zip(_DEFERRED, (rest, later, slots), strict=True):
                        pool.store(word, value)
                    pool.store_release(_OFFERED, k.index(1))
                    _wake(k, pool, pool.load_atomic(_THREADS).minimum(2))
                    passed.value = count
                with k.when(passed.value < count):
                    passed.value += k.call(pool.load(_DRIVER), pool, 0, scratch, rest, later, slots)
            pool.update_atomic("sub", _CALLERS, 1)
        k.leave(passed.value)

    def _help(self, k: Kernel, pool: Pointer) -> None:
        """One caller at a time helps, as they share the first worker's scratch memory. A finalizer has no other."""
        seen, spins = k.variable(-1), k.variable(0)
        with k.repeat() as loop:
            loop.until(pool.load_atomic(_UNDONE) == 0)
            generation = pool.load_atomic(_GENERATION)
            with k.when(generation != seen.value), k.when(pool.update_atomic("xchg", _HELPING, 1) == 0):
                _serve(k, pool, 0)
                pool.store_release(_HELPING, k.index(0))
                seen.value = generation
            spins.value += 1
            _back_off(k, pool, spins.value)


@dataclass(frozen=True)
class TeamMember:
    """A thread of another library's team, for one run. The first drives, and the others serve until it has done."""

    def emit(self, k: Kernel) -> None:
        pool = Pointer.at(k.parameters(1)[0], int64)
        number = k.call(pool.load(_THREAD_NUMBER)) & 0xFFFF_FFFF  # A C int.
        with k.gradual_underflow():
            with k.when(number == 0):
                pool.store_release(_PASSED, k.call(pool.load(_DRIVER), pool, 0, *map(pool.load, _JOB)))
            seen, spins = k.variable(-1), k.variable(0)
            with k.repeat() as loop:
                loop.until(pool.load_atomic(_PASSED) >= 0)
                generation = pool.load_atomic(_GENERATION)
                with k.when(generation != seen.value):
                    _serve(k, pool, number)
                    spins.value = k.index(0)
                seen.value, spins.value = generation, spins.value + 1
                _back_off(k, pool, spins.value)


def _python(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython's portable thread layer, which needs no GIL."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class ThreadPool:
    def __init__(self) -> None:
        self._kept: list[object] = []
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._kept))  # Workers outlive the interpreter's clean-up.
        words, self._address = self._reserve(8 * (_WORKERS + _WORKER_WORDS * MOST_THREADS))
        self._words = words.view(np.int64)
        self._words[:] = 0
        self._words[_ACQUIRE] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        self._words[_RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
        if sys.platform == "win32":
            self._words[_YIELD] = _address(ctypes.windll.kernel32.SwitchToThread)
        else:
            self._words[_YIELD] = _address(ctypes.CDLL(None).sched_yield)
        self._words[_DRIVER] = self._link(Driver())
        caller, integers = self._link(Caller()), [ctypes.c_int64] * 7
        self._call = ctypes.CFUNCTYPE(*integers)(caller)
        self.finalizer = partial(ctypes.CFUNCTYPE(*integers, ctypes.py_object)(caller), self._address, 0, 0, 0, 0, 0)
        """`finish`, as the callback of a weak reference. Python code there would lose a Ctrl-C, or be cut short."""
        self._workers = self._threads = 0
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
            for number in range(self._workers, threads):
                worker = _WORKERS + number * _WORKER_WORDS
                self._words[worker + _SCRATCH], self._words[worker + _NUMBER] = self._reserve(SCRATCH_BYTES)[1], number
                if number:
                    with running_on(self._nodes[number % len(self._nodes)]):  # A new thread inherits that.
                        self._start(worker)
                self._workers += 1
            self._words[_THREADS] = self._threads = threads

    def _start(self, worker: int) -> None:
        pointer = ctypes.c_void_p
        self._words[worker + _LOCK] = lock = _python("PyThread_allocate_lock", pointer)()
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
        return self._call(self._address, table, count, slots, scratch, deferred)  # type: ignore[no-any-return]


class Team(ThreadPool):
    """A pool for one caller at a time, on the threads of an OpenMP runtime. It defers nothing."""

    def __init__(self, parallel: Any, thread_number: Any) -> None:
        """They are the C functions `GOMP_parallel` and `omp_get_thread_num`."""
        super().__init__()
        self._parallel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_uint] * 2)(_address(parallel))
        self._words[_THREAD_NUMBER], self._member = _address(thread_number), self._link(TeamMember())
        self.threads = 1

    def _start(self, worker: int) -> None:
        pass

    def run(self, table: int, count: int, slots: int, scratch: int, deferred: int = 0) -> int:
        finish_deferred()
        if self._threads != (threads := min(self.threads, MOST_THREADS)):
            self._resize(threads)
        if threads == 1:
            return self._call(self._address, table, count, slots, scratch, 0)  # type: ignore[no-any-return]
        self._words[_JOB.start : _PASSED + 1] = scratch, table, count, slots, -1
        self._parallel(self._member, self._address, threads, 0)
        return int(self._words[_PASSED])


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
