"""Software prefetching that overlaps memory traffic with arithmetic.

A chunk alternates between microkernel calls, which leave memory idle, and packing or epilogues, which wait for it. So
it enqueues the cache lines that it will need next, and the microkernel issues a few prefetches in each iteration of its
innermost loop.
"""

from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.cpu.runtime.workers import SCRATCH_BYTES
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import CACHE_LINE
from corundum.backends.dsl.value import Index, Register, join
from corundum.ir.dtypes import int64

LINES_PER_ISSUE = 2
"""Lines per iteration. That is about as fast as memory can deliver them."""

_MOST = 8192  # More would not stay in L2 until they are used.
_VECTOR = 4
_WORD = int64.itemsize


class PrefetchQueue:
    """A queue of cache-line addresses at the end of the thread's scratch memory."""

    def __init__(self, k: Kernel, args: KernelArguments) -> None:
        self._k, self._start = k, (args.scratch + (SCRATCH_BYTES - (_MOST + 2 * _VECTOR) * _WORD)).address
        self.next, self.end = k.variable(self._start), k.variable(self._start)
        self._seal()

    def _seal(self) -> None:
        """The microkernel reads past the end of the queue, where an unmapped address would cost it a page walk."""
        Pointer.at(self.end.value, int64).store(0, self._start.broadcast(LINES_PER_ISSUE))

    def clear(self) -> None:
        self.next.value = self.end.value = self._start
        self._seal()

    def clear_if_drained(self) -> None:
        """Reset the queue, if every prefetch has been issued."""
        with self._k.when(self.next.value == self.end.value):
            self.clear()

    def enqueue(self, start: Pointer, elements: Index) -> None:
        k, end = self._k, self.end.value
        first = start.address & -CACHE_LINE
        lines = ((start + elements).address - first + (CACHE_LINE - 1)) // CACHE_LINE
        lines = lines.minimum(_MOST - (end - self._start) // _WORD)
        addresses = first + join([k.index(line * CACHE_LINE) for line in range(_VECTOR)])
        with k.loop(0, lines, _VECTOR) as line:
            Pointer.at(end, int64).store(line, addresses + line * CACHE_LINE)
        self.end.value = end + lines * _WORD
        self._seal()

    def enqueue_column(self, start: Pointer, rows: Register, stride: Index) -> None:
        """The line at `start` in each of `rows` rows, which lie `stride` elements apart."""
        k, end, step = self._k, self.end.value, self._k.index(stride) * start.dtype.itemsize
        rows = rows.minimum(_MOST - (end - self._start) // _WORD)
        addresses = start.address + step * join([k.index(row) for row in range(_VECTOR)])
        with k.loop(0, rows, _VECTOR) as row:
            Pointer.at(end, int64).store(row, addresses + row * step)
        self.end.value = end + rows * _WORD
        self._seal()

    def enqueue_rows(self, base: Pointer, index: StridedIndex, rows: tuple[Index, Index], elements: Index) -> None:
        """The first `elements` of each row in a range. Adjacent rows are enqueued as one run."""
        k, (first, last) = self._k, rows
        joined = k.index(elements) == (0 if index.lengths else index.strides[0])
        with k.loop(first, joined.select(k.index(last).minimum(first + 1), last)) as row:
            self.enqueue(base + index.offset(row), joined.select(k.index(last - first) * elements, elements))


def prefetch_lines(start: Pointer, elements: int, *, write: bool = False) -> None:
    """Prefetch a few elements at once, for a loop that calls no microkernel."""
    for offset in range(0, elements, CACHE_LINE // start.dtype.itemsize):
        start.prefetch(offset, write=write)


def issue_prefetches(k: Kernel, position: Register, end: Index) -> Register:
    """Prefetch the next few lines of a queue, and return the new position in it."""
    for number in range(LINES_PER_ISSUE):
        Pointer.at(Pointer.at(position, int64).load(number), int64).prefetch()
    return (position + LINES_PER_ISSUE * _WORD).minimum(end)


def issues_left(position: Register, end: Register) -> Register:
    return (end - position + (LINES_PER_ISSUE * _WORD - 1)) // (LINES_PER_ISSUE * _WORD)
