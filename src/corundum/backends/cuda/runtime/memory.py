"""A GPU's memory. Blocks are used again, as the driver's allocations are slow and its frees wait for the GPU.

All work on a device is in one stream. So a block may be handed on as soon as Python lets go of it: whatever its next
owner queues runs after all that its last owner did.
"""

import gc
from collections import defaultdict, deque
from collections.abc import Callable

from corundum.backends.common.buffer_views import round_up
from corundum.backends.cuda.runtime import driver
from corundum.ir.errors import OutOfMemoryError

ALIGNMENT = 256
"""What the driver promises of an allocation, and the most that NVIDIA's libraries ask for."""
HEADROOM = 512 << 20
"""Idle blocks leave so much free: kernels, graphs and libraries take their own memory, and cannot ask for ours."""


def size_class(nbytes: int) -> int:
    """Sizes that differ by a few percent share their blocks."""
    grain = max(1 << max(nbytes.bit_length() - 5, 0), 2 * ALIGNMENT)
    return max(round_up(nbytes, grain), grain)


class DeviceBlock:
    """Memory that goes back to its allocator with the last reference to it."""

    __slots__ = ("_returned", "address", "nbytes")

    def __init__(self, address: int, nbytes: int, returned: deque[tuple[int, int]]) -> None:
        self.address, self.nbytes, self._returned = address, nbytes, returned

    def __del__(self) -> None:
        self._returned.append((self.address, self.nbytes))  # No lock and no driver, as a finalizer may run anywhere.


class Allocator:
    """Its caller holds the device."""

    def __init__(self, device: str, synchronize: Callable[[], None]) -> None:
        self._device, self._synchronize = device, synchronize
        self._returned: deque[tuple[int, int]] = deque()
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._used = self.reserved = self.peak = 0

    @property
    def used(self) -> int:
        self._take_back()
        return self._used

    def _take_back(self) -> None:
        while self._returned:
            address, size = self._returned.popleft()
            self._idle[size].append(address)
            self._used -= size

    def allocate(self, nbytes: int) -> DeviceBlock:
        size = size_class(nbytes)
        self._take_back()
        address = idle.pop() if (idle := self._idle.get(size)) else self._reserve(size)
        self._used += size
        self.peak = max(self.peak, self._used)
        return DeviceBlock(address, size, self._returned)

    def _reserve(self, size: int) -> int:
        if self.reserved - self._used > HEADROOM // 16 and driver.call("cuMemGetInfo")[0] < size + HEADROOM:
            self.release_idle()
        address = _try_to_allocate(size)
        if address is None:
            gc.collect()  # Tensors in cycles look small to Python.
            self.release_idle()
            address = _try_to_allocate(size)
        if address is None:
            free, total = driver.call("cuMemGetInfo")
            raise OutOfMemoryError(
                f"{self._device} is out of memory: {_mebibytes(size)} are needed, and {_mebibytes(free)} of its "
                f"{_mebibytes(total)} are free, with {_mebibytes(self.used)} in corundum's tensors and blueprints. "
                "Use smaller batches or autocast, or let go of tensors that are no longer needed."
            )
        self.reserved += size
        return address

    def release_idle(self) -> None:
        """Give the driver back the blocks that nothing uses."""
        self._synchronize()
        self._take_back()
        for size, addresses in self._idle.items():
            while addresses:
                driver.call("cuMemFree", addresses.pop())
                self.reserved -= size


def _try_to_allocate(size: int) -> int | None:
    try:
        return int(driver.call("cuMemAlloc", size)) if size < 2**63 else None
    except OutOfMemoryError:
        return None


def _mebibytes(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB"
