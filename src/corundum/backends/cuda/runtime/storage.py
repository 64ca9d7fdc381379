"""An array in a GPU's memory."""

import weakref
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from corundum.backends.common.buffer_views import round_up
from corundum.backends.cpu.runtime.memory import array_at
from corundum.backends.cuda.runtime import driver
from corundum.backends.cuda.runtime.device import Device
from corundum.backends.cuda.runtime.memory import ALIGNMENT
from corundum.ir.dtypes import Array, as_dtype
from corundum.ir.spec import Spec, StridedSpec, dense_strides, is_dense, order_of
from corundum.ownership import is_sole_owner
from corundum.primitives.shape.views import View

_versions = count()


@lru_cache(4096)  # A step asks for every tensor that it updates.
def _is_dense(strided: StridedSpec) -> bool:
    return is_dense(strided.spec.shape, strided.strides)


def extent(strided: StridedSpec) -> tuple[int, int]:
    """How many bytes lie below an array's first element, and how many there are from its lowest to its highest."""
    (shape, dtype, _), strides = strided
    if not all(shape):
        return 0, 0
    reaches = [(length - 1) * step * dtype.itemsize for length, step in zip(shape, strides, strict=True)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + dtype.itemsize


def strided_spec_of(array: Array, device: Device) -> StridedSpec:
    steps = zip(array.shape, array.strides, strict=True)
    strides = tuple(step // array.itemsize if length > 1 and array.size else 0 for length, step in steps)
    return StridedSpec(Spec(array.shape, as_dtype(array.dtype), device.label), strides)


def read(device: Device, address: int, strided: StridedSpec) -> Array:
    """A copy, with the same strides, of an array on the device. This waits for all that is queued."""
    (shape, dtype, _), (below, nbytes) = strided.spec, extent(strided)
    with device:
        memory = device.download(address - below, nbytes)
    return np.ndarray(shape, dtype, memory, below, [step * dtype.itemsize for step in strided.strides])


def write(device: Device, address: int, strided: StridedSpec, array: Array) -> None:
    """Fill a dense array on the device."""
    with device:
        device.upload(np.ascontiguousarray(array.transpose(order_of(strided.strides)), strided.spec.dtype), address)


class _BorrowedMemory:
    """Memory of another library, which gets it back only when the kernels that were queued on it have run."""

    def __init__(self, device: Device, handle: Array) -> None:
        weakref.finalize(self, device.retired.append, handle)


class CudaStorage:
    """Fulfils `Storage`. Views share their `memory`, so its reference count tells who else sees it."""

    __slots__ = ("__weakref__", "address", "device", "memory", "shared", "spec", "strided", "version", "writer")

    def __init__(self, device: Device, memory: Any, address: int, strided: StridedSpec, shared: bool = False) -> None:
        self.device, self.memory, self.address, self.strided = device, memory, address, strided
        self.spec, self.shared, self.version = strided.spec, shared, next(_versions)
        self.writer: AbstractContextManager[object] | None = None

    @classmethod
    def blank(cls, device: Device, strided: StridedSpec) -> "CudaStorage":
        """Its first element is aligned, whichever way its strides run."""
        below, nbytes = extent(strided)
        lead = round_up(below, ALIGNMENT)
        with device:
            block = device.allocator.allocate(lead + nbytes - below)
        return cls(device, block, block.address + lead, strided)

    @classmethod
    def copy_of(cls, device: Device, array: Array) -> "CudaStorage":
        spec, moving = strided_spec_of(array, device)
        storage = cls.blank(device, StridedSpec(spec, dense_strides(spec.shape, order_of(moving))))
        write(device, storage.address, storage.strided, array)
        return storage

    @classmethod
    def mirroring(cls, device: Device, array: Array) -> "CudaStorage":
        """A copy with the original's strides, gaps and all."""
        storage = cls.blank(device, strided_spec_of(array, device))
        below, nbytes = extent(storage.strided)
        if nbytes:
            memory = np.zeros(nbytes, np.uint8)
            np.ndarray(array.shape, array.dtype, memory, below, array.strides)[...] = array
            with device:
                device.upload(memory, storage.address - below)
        return storage

    @classmethod
    def borrowing(cls, device: Device, handle: Array) -> "CudaStorage":
        """Another library's memory. `handle` keeps it alive, and has its address, which only the GPU can read."""
        strided, address = strided_spec_of(handle, device), handle.ctypes.data
        if address % handle.itemsize:
            raise BufferError(f"This {strided.spec} array is unaligned, so a GPU cannot read it. Copy it first.")
        with device:
            device.collect()
        return cls(device, _BorrowedMemory(device, handle), address, strided, shared=True)

    def lend(self, stream: int | None) -> Array:
        """A handle, as `borrowing` takes it, for another library, whose `stream` waits until it is filled."""
        with self.device:
            self.device.collect()
            if stream is not None:
                self.device.hand_over(stream)
        handle = array_at(self.address, self.strided)
        weakref.finalize(handle.base, self.device.retired.append, self.memory)
        return handle

    def realigned(self) -> "CudaStorage":
        copy, (below, nbytes) = CudaStorage.blank(self.device, self.strided), extent(self.strided)
        with self.device:
            driver.call("cuMemcpyDtoDAsync", copy.address - below, self.address - below, nbytes, self.device.stream)
        return copy

    def through(self, primitive: View, spec: Spec) -> "CudaStorage | None":
        """The view, or None if these strides allow none."""
        if (view := primitive.view(self.strided)) is None:
            return None
        address = self.address + view[1] * spec.dtype.itemsize
        return CudaStorage(self.device, self.memory, address, StridedSpec(spec, view[0]), self.shared)

    def numpy(self) -> Array:
        self.wait()
        array = read(self.device, self.address, self.strided)
        array.flags.writeable = False
        return array

    def exclusive(self) -> bool:
        return not self.shared and is_sole_owner(self, "memory") and _is_dense(self.strided)

    def wait(self) -> None:
        """The stream orders whatever is queued after that run."""
        if (writer := self.writer) is not None:
            with writer:
                self.writer = None

    def evict(self) -> None:
        pass

    def renew(self) -> None:
        """Mark the contents as changed."""
        self.version = next(_versions)
