"""Overlapping memory with arithmetic.

A chunk alternates between products, which leave memory idle, and passes over its operands, which wait for it. So it
lists the cache lines that it will want next, and the tile fetches a few of them in each turn of its innermost loop.
"""

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.target import CACHE_LINE
from corundum.backends.codegen.value import Index, Register, join
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.cpu.runtime.pool import SCRATCH_BYTES
from corundum.ir.dtypes import int64

GRANTS = 2
"""Lines per turn. That is about as fast as memory can deliver them."""

_MOST = 8192  # More would not stay in the second cache until they are used.
_VECTOR = 4
_WORD = int64.itemsize


class PrefetchQueue:
    """A list of addresses at the end of the thread's scratch memory."""

    def __init__(self, k: Kernel, given: KernelArguments) -> None:
        self._k, self._start = k, (given.scratch + (SCRATCH_BYTES - (_MOST + 2 * _VECTOR) * _WORD)).address
        self.next, self.end = k.variable(self._start), k.variable(self._start)
        self._seal()

    def _seal(self) -> None:
        """The tile goes on reading at the end of the list. An address that is not mapped would cost it a page walk."""
        Pointer.at(self.end.value, int64).store(0, self._start.broadcast(GRANTS))

    def clear(self) -> None:
        self.next.value = self.end.value = self._start
        self._seal()

    def forget_granted(self) -> None:
        """Make room, if nothing is left to fetch."""
        with self._k.when(self.next.value == self.end.value):
            self.clear()

    def add(self, start: Pointer, elements: Index) -> None:
        k, end = self._k, self.end.value
        first = start.address & -CACHE_LINE
        lines = ((start + elements).address - first + (CACHE_LINE - 1)) // CACHE_LINE
        lines = lines.minimum(_MOST - (end - self._start) // _WORD)
        addresses = first + join([k.index(line * CACHE_LINE) for line in range(_VECTOR)])
        with k.loop(0, lines, _VECTOR) as line:
            Pointer.at(end, int64).store(line, addresses + line * CACHE_LINE)
        self.end.value = end + lines * _WORD
        self._seal()

    def add_column(self, start: Pointer, rows: Register, stride: Index) -> None:
        """The line at `start` in each of `rows` rows, which lie `stride` elements apart."""
        k, end, step = self._k, self.end.value, self._k.index(stride) * start.dtype.itemsize
        rows = rows.minimum(_MOST - (end - self._start) // _WORD)
        addresses = start.address + step * join([k.index(row) for row in range(_VECTOR)])
        with k.loop(0, rows, _VECTOR) as row:
            Pointer.at(end, int64).store(row, addresses + row * step)
        self.end.value = end + rows * _WORD
        self._seal()

    def add_rows(self, base: Pointer, walk: StridedIndex, rows: tuple[Index, Index], elements: Index) -> None:
        """So many elements of each row in a range. Rows that follow each other without a gap are listed in one go."""
        k, (first, last) = self._k, rows
        joined = k.index(elements) == (0 if walk.lengths else walk.strides[0])
        with k.loop(first, joined.select(k.index(last).minimum(first + 1), last)) as row:
            self.add(base + walk.offset(row), joined.select(k.index(last - first) * elements, elements))


def prefetch_lines(start: Pointer, elements: int, *, write: bool = False) -> None:
    """Start fetching a few elements at once, in a loop that has no tile to grant wishes."""
    for offset in range(0, elements, CACHE_LINE // start.dtype.itemsize):
        start.prefetch(offset, write=write)


def grant(k: Kernel, position: Register, end: Index) -> Register:
    """Start fetching the next few lines of a list, and return the new position in it."""
    for number in range(GRANTS):
        Pointer.at(Pointer.at(position, int64).load(number), int64).prefetch()
    return (position + GRANTS * _WORD).minimum(end)


def turns_to_grant(position: Register, end: Register) -> Register:
    return (end - position + (GRANTS * _WORD - 1)) // (GRANTS * _WORD)
