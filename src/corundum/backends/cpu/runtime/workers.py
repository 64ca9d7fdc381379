"""The pool's machine code: workers, which never take the GIL, and the driver that runs a program's commands on them.

A launch's chunks are dealt out in equal ranges, one to each thread's queue, so that a thread meets the same data from
kernel to kernel. A thread that has emptied its own queue steals from the others. The caller waits for chunks and never
for threads, so one that is slow or asleep holds up nobody. Workers spin briefly between launches, then sleep.

A launch may have several rounds, as a recurrence has, with a barrier after each. Launches that are independent may
form one stage, whose chunks are dealt out together.

The workers serve one launch at a time. A caller that finds them busy runs a chunk on its own thread and tries again,
so callers never wait for each other. Each further caller takes the place of one worker. It keeps that place for a
little while after it has left, as it is likely to be in Python on that core, between two requests.

A lone caller may defer its last launches. The first thread to see them drives them in the caller's place.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import Slot
from corundum.ir.dtypes import int64, uint8

MOST_THREADS = 1024
SCRATCH_BYTES = 16 << 20
"""Each thread's own memory for a kernel's blocks. Pages that are never touched cost nothing."""
COMMAND_WORDS = 2
"""An opcode, and the address of the command's operands."""

# A worker outlasts the Python between two steps, as waking it would cost a good part of a small step. For most of that
# time it yields to any other thread that wants its core.
_EAGER_SPINS, _SPINS, _SPINS_PER_YIELD = 2_500, 100_000, 512  # A spin takes 20 to 50 ns.
_NEIGHBOURS = 8  # The queues that a worker looks into. They are likely to share its cache, and the driver sees to all.
_LINGERING = 256  # The most chunks for which a caller's place is kept. It earns them by running beside as many.

# The pool is an array of int64. Words that different threads write lie 128 bytes apart.
GENERATION, WIDTH, COMMAND, SLOTS, ROUND, STRIDE, OFFERED, UNDONE = range(8)
LAUNCH = COMMAND, SLOTS, ROUND
DEFERRED = range(8, 11)  # The driver's table, count and slots.
DRIVER, ACQUIRE, RELEASE, YIELD, THREADS = range(11, 16)
FINISHED = 16
BUSY, CALLERS, HELPING = range(32, 35)
JOB, PASSED, THREAD_NUMBER = range(35, 39), 39, 40  # For a team: the driver's arguments and its result.
CLOSED = 41  # A worker that wakes to this returns. Only an exported library closes its pool.
KEPT = 42  # The places that are kept for other callers, times `_LINGERING`.
WORKERS, WORKER_WORDS = 48, 32
POOL_BYTES = 8 * (WORKERS + WORKER_WORDS * MOST_THREADS)
# The words of each worker. The first is not a thread: callers use its queue, and to help, its scratch memory.
UNCLAIMED, END = 0, 1
ASLEEP, LOCK, SCRATCH, NUMBER = range(16, 20)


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


def worker_words(pool: Pointer, number: Index) -> Pointer:
    return pool + (number * WORKER_WORDS + WORKERS)


def _back_off(k: Kernel, pool: Pointer, spins: Register) -> None:
    k.pause()
    with k.when((spins > _EAGER_SPINS) & (spins % _SPINS_PER_YIELD == 0)):
        k.call(pool.load(YIELD))


def _other_callers(pool: Pointer) -> Register:
    return (pool.load_atomic(CALLERS) - 1).maximum(0)


def _kept_places(k: Kernel, pool: Pointer, chunks: Register) -> Register:
    """For a launch of so many chunks. If two callers update the count at once, one update is lost, and no harm done."""
    kept = pool.load_atomic(KEPT)
    later = (_other_callers(pool) * _LINGERING).maximum(kept - chunks).minimum(kept + chunks)
    with k.when(later != kept):
        pool.store_release(KEPT, later)
    return (kept + _LINGERING - 1) // _LINGERING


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
        queue, done = worker_words(pool, (distance + number) % width), k.variable(0)
        with k.repeat() as loop:
            loop.until(queue.load_atomic(UNCLAIMED) <= 0)
            left = queue.update_atomic("sub", UNCLAIMED, 1)
            loop.until(left <= 0)
            # The driver cannot move on while a claimed chunk is unfinished, so these words are that chunk's.
            _run_chunk(k, [pool.load(word) for word in LAUNCH], queue.load(END) - left * pool.load(STRIDE), scratch)
            done.value += 1
        with k.when(done.value > 0):
            pool.update_atomic("add", FINISHED, done.value)


def _serve(k: Kernel, pool: Pointer, number: Index) -> None:
    """Do whatever the pool has on offer."""
    scratch = worker_words(pool, number).load(SCRATCH)
    with k.when(pool.load_atomic(OFFERED) != 0), k.when(pool.update_atomic("xchg", OFFERED, 0) != 0):
        k.call(pool.load(DRIVER), pool, number, scratch, *map(pool.load, DEFERRED))
        pool.store_release(UNDONE, k.index(0))
    width = pool.load_atomic(WIDTH)
    _run_chunks(k, pool, number, width, width.minimum(_NEIGHBOURS), scratch)


def _wake(k: Kernel, pool: Pointer, threads: Register) -> None:
    """Begin a new generation for the first `threads`. The others take no notice, and fall asleep in time."""
    pool.store_release(WIDTH, threads)
    pool.update_atomic("add", GENERATION, 1)
    with k.loop(1, threads) as number:
        worker = worker_words(pool, number)
        with k.when(worker.load_atomic(ASLEEP) != 0), k.when(worker.update_atomic("xchg", ASLEEP, 0) != 0):
            k.call(pool.load(RELEASE), worker.load(LOCK))


@dataclass(frozen=True)
class Worker:
    """A thread's whole life, given its words."""

    def emit(self, k: Kernel) -> None:
        worker = Pointer.at(k.parameters(1)[0], int64)
        number = worker.load(NUMBER)
        pool = worker + -(number * WORKER_WORDS + WORKERS)
        seen, spins = k.variable(-1), k.variable(0)
        with k.gradual_underflow(), k.repeat() as life:
            generation = pool.load_atomic(GENERATION)
            with k.when((generation != seen.value) & (number < pool.load_atomic(WIDTH))):
                _serve(k, pool, number)
                spins.value = k.index(0)
            seen.value, spins.value = generation, spins.value + 1
            _back_off(k, pool, spins.value)
            with k.when(spins.value % _SPINS_PER_YIELD == 0):  # Seldom, as the driver writes to that cache line.
                displaced = number >= pool.load_atomic(THREADS) - _other_callers(pool)
                spins.value += displaced.select(k.index(_SPINS), 0)
            with k.when(spins.value > _SPINS):
                # Whoever lowers the flag owes one release of the lock. Nobody waits for a missed generation.
                worker.update_atomic("xchg", ASLEEP, 1)
                k.call(pool.load(ACQUIRE), worker.load(LOCK), 1)
                life.until(pool.load_atomic(CLOSED) != 0)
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
        # Every other round goes backwards, so that it begins with the chunks that are still in the cache.
        left, backwards = k.variable(chunks), launch[-1] % 2 == 1
        kept = _kept_places(k, pool, chunks)
        with k.repeat() as loop:
            loop.until(left.value <= 0)
            first = backwards.select(0, chunks - left.value)
            with k.when(left.value > 1):
                width = pool.load_atomic(THREADS) - _other_callers(pool).maximum(kept)
                with k.when(width > 1), k.when(pool.update_atomic("xchg", BUSY, 1) == 0):
                    for word, value in zip(LAUNCH, launch, strict=True):
                        pool.store(word, value)
                    self._share(k, pool, own, scratch, width, first, left.value, backwards)
                    pool.store_release(BUSY, k.index(0))
                    left.value = k.index(0)
            with k.when(left.value > 0):
                _run_chunk(k, launch, backwards.select(left.value - 1, first), scratch)
                left.value -= 1

    def _share(
        self,
        k: Kernel,
        pool: Pointer,
        own: Register,
        scratch: Register,
        width: Register,
        first: Register,
        count: Register,
        backwards: Register,
    ) -> None:
        threads = width.minimum(count)
        pool.store_release(FINISHED, k.index(0))
        # The chunks of several launches differ in size, so those are dealt out in turn.
        mixed = first + count > _operand(pool.load(COMMAND), pool.load(SLOTS), 1)
        pool.store(STRIDE, mixed.select(threads, backwards.select(k.index(-1), 1)))
        with k.loop(threads) as number:
            start, end = number * count // threads, (number + 1) * count // threads
            turns = (count - number + threads - 1) // threads
            stop = mixed.select(number + turns * threads, backwards.select(start - 1, end))
            worker_words(pool, number).store(END, first + stop)
            worker_words(pool, number).store_release(UNCLAIMED, mixed.select(turns, end - start))
        _wake(k, pool, threads)
        _run_chunks(k, pool, own, threads, threads, scratch)
        spins = k.variable(0)
        with k.repeat() as loop:
            loop.until(pool.load_atomic(FINISHED) == count)
            spins.value += 1
            _back_off(k, pool, spins.value)  # The thread with the last chunk may be waiting for this core.


@dataclass(frozen=True)
class Caller:
    """Finishes any deferred launches, then drives its own commands, of which it may defer the `later` last ones."""

    def emit(self, k: Kernel) -> None:
        words, table, count, slots, scratch, later = k.parameters(6)
        pool = Pointer.at(words, int64)
        with k.gradual_underflow():
            with k.when(pool.load_atomic(UNDONE) != 0):
                self._help(k, pool)
            pool.update_atomic("add", CALLERS, 1)
            passed = k.variable(k.call(pool.load(DRIVER), pool, 0, scratch, table, count - later, slots))
            with k.when((later > 0) & (passed.value == count - later)):
                rest = (Pointer.at(table, int64) + passed.value * COMMAND_WORDS).address
                with k.when(pool.load_atomic(CALLERS) == 1), k.when(pool.update_atomic("xchg", UNDONE, 1) == 0):
                    for word, value in zip(DEFERRED, (rest, later, slots), strict=True):
                        pool.store(word, value)
                    pool.store_release(OFFERED, k.index(1))
                    _wake(k, pool, pool.load_atomic(THREADS).minimum(2))
                    passed.value = count
                with k.when(passed.value < count):
                    passed.value += k.call(pool.load(DRIVER), pool, 0, scratch, rest, later, slots)
            pool.update_atomic("sub", CALLERS, 1)
        k.leave(passed.value)

    def _help(self, k: Kernel, pool: Pointer) -> None:
        """One caller at a time helps, as they share the first worker's scratch memory. A finalizer has no other."""
        seen, spins = k.variable(-1), k.variable(0)
        with k.repeat() as loop:
            loop.until(pool.load_atomic(UNDONE) == 0)
            generation = pool.load_atomic(GENERATION)
            with k.when(generation != seen.value), k.when(pool.update_atomic("xchg", HELPING, 1) == 0):
                _serve(k, pool, 0)
                pool.store_release(HELPING, k.index(0))
                seen.value = generation
            spins.value += 1
            _back_off(k, pool, spins.value)


@dataclass(frozen=True)
class TeamMember:
    """A thread of another library's team, for one run. The first drives, and the others serve until it has done."""

    def emit(self, k: Kernel) -> None:
        pool = Pointer.at(k.parameters(1)[0], int64)
        number = k.call(pool.load(THREAD_NUMBER)) & 0xFFFF_FFFF  # A C int.
        with k.gradual_underflow():
            with k.when(number == 0):
                pool.store_release(PASSED, k.call(pool.load(DRIVER), pool, 0, *map(pool.load, JOB)))
            seen, spins = k.variable(-1), k.variable(0)
            with k.repeat() as loop:
                loop.until(pool.load_atomic(PASSED) >= 0)
                generation = pool.load_atomic(GENERATION)
                with k.when(generation != seen.value):
                    _serve(k, pool, number)
                    spins.value = k.index(0)
                seen.value, spins.value = generation, spins.value + 1
                _back_off(k, pool, spins.value)
