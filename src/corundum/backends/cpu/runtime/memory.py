"""Aligned memory. Large blocks are used again, as fresh ones cost a page fault for every page."""

import mmap
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL, POINTER, c_size_t, cast, sizeof
from time import monotonic
from types import SimpleNamespace
from weakref import ref

import numpy as np

from corundum.backends.common.buffer_views import round_up
from corundum.compiler.passes.memory import ALIGNMENT
from corundum.ir.dtypes import Array, uint8
from corundum.ir.spec import StridedSpec

RECYCLED_BYTES = 1 << 16
"""Below this size, the C library recycles well enough."""
IDLE_BYTES = 1 << 30
"""The most memory that is held while nothing uses it."""
IDLE_SECONDS = 5
"""Blocks of a size that nothing has asked for in so long are freed, such as the floats of a model since quantised."""
SLAB_BYTES = 16 << 20

_Block = tuple[Array, int]
_WORD = sizeof(c_size_t)
_first_fields = cast(object.__basicsize__, POINTER(c_size_t))
"""The word after the header of each object, by its address in words."""
_malloc_trim = getattr(CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_HUGE_PAGE = 2 << 20


def address_of(array: Array) -> int:
    """NumPy's ABI has it first after the object's header. Asking NumPy takes ten times as long."""
    return _first_fields[id(array) // _WORD]  # type: ignore[no-any-return]


def array_at(address: int, strided: StridedSpec) -> Array:
    """A view of memory that the caller keeps alive."""
    (shape, dtype, _), size = strided.spec, strided.spec.dtype.itemsize
    strides = tuple(step * size for step in strided.strides)
    interface = {"shape": shape, "typestr": f"|V{size}", "data": (address, False), "strides": strides, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


def fresh(nbytes: int) -> _Block:
    """Bytes that start on a cache line, and their address."""
    raw = np.empty(nbytes + ALIGNMENT, np.uint8)
    address = address_of(raw)
    skip = -address % ALIGNMENT
    return raw[skip : skip + nbytes], address + skip


def mapped(nbytes: int) -> _Block:
    """As `fresh`, in pages of their own, which go back to the system when the block is freed.

    NumPy asks Linux for huge pages for each large block, and in glibc's heaps that advice outlives the block. So blocks
    that come and go would leave ever more of those heaps resident, 2 MB for each small allocation.
    """
    if sys.platform != "linux" or not nbytes:
        return fresh(nbytes)
    try:
        pages = mmap.mmap(-1, nbytes + _HUGE_PAGE, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"Unable to allocate {nbytes:,} bytes.") from None
    address = address_of(raw := np.frombuffer(pages, np.uint8))
    skip = -address % _HUGE_PAGE
    with suppress(OSError):  # Linux may have been built without them.
        pages.madvise(mmap.MADV_HUGEPAGE, skip, nbytes)
    return raw[skip : skip + nbytes], address + skip


class _Slabs:
    """Hands out one mapping piece by piece, and then the next. Each is freed with the last of its pieces."""

    def __init__(self) -> None:
        self.lock, self.filled = threading.Lock(), 0
        self.pages: Callable[[], Array | None] = lambda: None

    def take(self, nbytes: int) -> _Block:
        with self.lock:
            pages = self.pages()
            if pages is None or self.filled + nbytes > pages.size:
                pages = np.asarray(_Lease(mapped(SLAB_BYTES)))
                self.pages, self.filled = ref(pages), 0
            block = pages[self.filled : self.filled + nbytes]
            self.filled += round_up(nbytes, ALIGNMENT)
        return block, address_of(block)


def for_weights(nbytes: int) -> _Block:
    """As `fresh`, in huge pages that neighbours share. A model's weights stream up to a tenth faster from those."""
    if nbytes < RECYCLED_BYTES:
        return fresh(nbytes)
    return _slabs.take(nbytes) if nbytes <= SLAB_BYTES // 4 else mapped(nbytes)


def trim() -> None:
    """Give the C library's free memory back to the system. By itself, glibc keeps freed blocks of up to 32 MB."""
    if _malloc_trim:
        _malloc_trim(c_size_t(0))


class _Lease:
    """The base of every array in a block. When the last of those dies, the block goes back."""

    __slots__ = ("__array_interface__", "__weakref__", "block")

    def __init__(self, block: _Block) -> None:
        self.block = block
        self.__array_interface__ = {"shape": block[0].shape, "typestr": "|u1", "data": (block[1], False), "version": 3}


class _Recycler:
    """Holds at most a quarter more than was ever in use at once."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.leased: dict[ref[_Lease], _Block] = {}
        self.returned: deque[ref[_Lease]] = deque()
        self.idle: dict[int, list[_Block]] = {}  # By size, the least recently used first.
        self.idle_bytes = self.used_bytes = self.peak_bytes = 0
        self.asked_for: set[int] = set()
        self.swept_at = monotonic()

    def take(self, nbytes: int) -> _Block:
        with self.lock:
            while self.returned:
                block = self.leased.pop(self.returned.popleft())
                size = block[0].size
                self.idle[size] = alike = self.idle.pop(size, [])
                alike.append(block)
                self.idle_bytes, self.used_bytes = self.idle_bytes + size, self.used_bytes - size
            self.asked_for.add(nbytes)
            if monotonic() - self.swept_at > IDLE_SECONDS:
                self._sweep()
            found = self._pop(nbytes) if nbytes in self.idle else None
            used = self.used_bytes + nbytes
            peak = max(self.peak_bytes, used)
            while self.idle_bytes > IDLE_BYTES or self.idle_bytes + used > 1.25 * peak:
                self._pop(next(iter(self.idle)))
            lease = _Lease(found or fresh(nbytes))
            if nbytes <= IDLE_BYTES:
                # A finalizer may run anywhere, so this one takes no lock. Python code in it would lose a Ctrl-C.
                self.leased[ref(lease, self.returned.append)] = lease.block
                self.used_bytes, self.peak_bytes = used, peak
        return np.asarray(lease), lease.block[1]

    def _sweep(self) -> None:
        unwanted = self.idle.keys() - self.asked_for
        for size in unwanted:
            while size in self.idle:
                self._pop(size)
        if unwanted:
            trim()
        self.asked_for, self.swept_at = set(), monotonic()

    def _pop(self, size: int) -> _Block:
        block = self.idle[size].pop()
        self.idle_bytes -= size
        if not self.idle[size]:
            del self.idle[size]
        return block


_recycler, _slabs = _Recycler(), _Slabs()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Recycler.__init__(_recycler))
    os.register_at_fork(after_in_child=lambda: _Slabs.__init__(_slabs))


def allocate(nbytes: int) -> _Block:
    """A flat array of at least that many bytes, and its address."""
    if nbytes < RECYCLED_BYTES:
        block = np.empty(nbytes or 1, uint8)
        return block, address_of(block)
    grain = 1 << (nbytes.bit_length() - 5)  # Sizes that differ by a few percent share their blocks.
    return _recycler.take(-(-nbytes // grain) * grain)
