"""One GPU: its context, its stream, its memory, and the copies between that and the CPU's."""

import ctypes
import threading
from collections import deque
from typing import Any

import numpy as np

from corundum.backends.common.buffer_views import round_up
from corundum.backends.cuda.runtime import driver
from corundum.backends.cuda.runtime.memory import Allocator, DeviceBlock
from corundum.ir.dtypes import Array, int64, uint8
from corundum.ir.errors import DeviceError

OLDEST_CAPABILITY = (7, 5)
SLABS, SLAB_BYTES = 4, 4 << 20


def new_event(*, timed: bool = False) -> Any:
    flags = driver.api().CUevent_flags
    return driver.call("cuEventCreate", int(flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING))


def _pinned(nbytes: int) -> int:
    """Memory that the CPU and the GPU both reach, at one address."""
    return int(driver.call("cuMemHostAlloc", nbytes, driver.api().CU_MEMHOSTALLOC_DEVICEMAP))


class _PinnedUploadRing:
    """A ring of pinned memory, from which the GPU copies in its own time while Python goes on."""

    def __init__(self, stream: int) -> None:
        self._stream, self._start = stream, _pinned(SLABS * SLAB_BYTES)
        self._emptied = [new_event() for _ in range(SLABS)]
        self._slab = self._filled = 0

    def send(self, source: int, destination: int, nbytes: int) -> None:
        for done in range(0, nbytes, SLAB_BYTES):
            piece = min(nbytes - done, SLAB_BYTES)
            if self._filled + piece > SLAB_BYTES:
                driver.call("cuEventRecord", self._emptied[self._slab], self._stream)
                self._slab, self._filled = (self._slab + 1) % SLABS, 0
                driver.call("cuEventSynchronize", self._emptied[self._slab])
            staged = self._start + self._slab * SLAB_BYTES + self._filled
            ctypes.memmove(staged, source + done, piece)
            driver.call("cuMemcpyHtoDAsync", destination + done, staged, piece, self._stream)
            self._filled += round_up(piece, 64)


class Device:
    """`with device:` locks the device, and enters the primary context that other libraries share.

    The methods need that. Leaving restores the context that was current, so another library's choice of device stays.
    """

    def __init__(self, index: int) -> None:
        api, handle = driver.api(), driver.call("cuDeviceGet", index)
        self.label = f"cuda:{index}"
        self.name, self.capability, *_ = driver.chip(index)
        if self.capability < OLDEST_CAPABILITY:
            has, needs = (".".join(map(str, pair)) for pair in (self.capability, OLDEST_CAPABILITY))
            raise DeviceError(f"{self.label}, {self.name}, has the compute capability {has}, and CUDA needs {needs}.")
        self._context, self._lock = driver.call("cuDevicePrimaryCtxRetain", handle), threading.RLock()
        self.retired: deque[Any] = deque()
        """What lives until the GPU has finished all that is queued, in any stream. Functions are then called."""
        self.allocator = Allocator(self.label, self.synchronize)
        self._arena: DeviceBlock | None = None
        with self:
            self.stream = int(driver.call("cuStreamCreate", int(api.CUstream_flags.CU_STREAM_NON_BLOCKING)))
            self._uploads, self._ready = _PinnedUploadRing(self.stream), new_event()
            self.checked = new_event()
            """Recorded after the last check of a run."""
            self._fault_flag = ctypes.c_int64.from_address(_pinned(8))
            self.fault = int(driver.call("cuMemAlloc", 16))
            """Two words: whether a check has failed, and the address at which it tells the CPU so."""
            self.clear_fault()

    def __enter__(self) -> "Device":
        self._lock.acquire()
        try:
            driver.call("cuCtxPushCurrent", self._context)
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            driver.call("cuCtxPopCurrent")
        finally:
            self._lock.release()

    def synchronize(self) -> None:
        driver.call("cuStreamSynchronize", self.stream)
        self.collect()

    def collect(self) -> None:
        """Let go of what has been retired. If there is any, this waits for the GPU."""
        if count := len(self.retired):
            driver.call("cuCtxSynchronize")
            for _ in range(count):
                retiree = self.retired.popleft()
                if callable(retiree):
                    retiree()

    def hand_over(self, stream: int) -> None:
        """Make another library's stream wait for all that is queued here."""
        driver.call("cuEventRecord", self._ready, self.stream)
        driver.call("cuStreamWaitEvent", stream, self._ready, 0)

    def upload(self, source: Array, address: int) -> None:
        """Queue a copy of a contiguous array, which may change as soon as this returns."""
        self._uploads.send(source.ctypes.data, address, source.nbytes)

    def download(self, address: int, nbytes: int) -> Array:
        received = np.empty(nbytes, uint8)
        if nbytes:
            driver.call("cuMemcpyDtoHAsync", received.ctypes.data, address, nbytes, self.stream)
            self.synchronize()
        return received

    def arena(self, nbytes: int) -> int:
        """The address of memory for one run. Runs take turns, so all share it."""
        if self._arena is None or self._arena.nbytes < nbytes:
            self._arena = None
            self._arena = self.allocator.allocate(nbytes)
        return self._arena.address

    def empty_cache(self) -> None:
        self._arena = None
        self.allocator.release_idle()

    @property
    def has_fault(self) -> bool:
        """Whether a check that has run has failed."""
        return bool(self._fault_flag.value)

    def clear_fault(self) -> None:
        self.synchronize()
        self._fault_flag.value = 0
        self.upload(np.array([0, ctypes.addressof(self._fault_flag)], int64), self.fault)
