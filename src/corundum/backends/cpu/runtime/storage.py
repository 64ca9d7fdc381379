"""An array in this process's memory."""

import mmap
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from corundum.backends.cpu.runtime.memory import RECYCLED_BYTES, address_of, allocate
from corundum.backends.cpu.runtime.pool import finish_deferred
from corundum.ir.dtypes import Array, DType, as_dtype
from corundum.ir.spec import Shape, Spec, StridedSpec, Strides, dense_strides, is_dense, order_of
from corundum.ownership import is_sole_owner
from corundum.primitives.shape.views import View

_versions = count()
_new, _ndarray = object.__new__, np.ndarray
_UNLOCKED = nullcontext()
_new_tuple = tuple.__new__  # A named tuple's own constructor takes twice as long.


@lru_cache(1024)
def _dense_spec(shape: Shape, strides: Strides, dtype: DType) -> StridedSpec:
    """The layout of a dense copy that keeps the order of the axes."""
    moving = tuple(step if length > 1 else 0 for length, step in zip(shape, strides, strict=True))
    return StridedSpec(Spec(shape, as_dtype(dtype)), dense_strides(shape, order_of(moving)))


@lru_cache(4096)
def _measured(spec: Spec, byte_strides: Strides) -> StridedSpec:
    steps = zip(spec.shape, byte_strides, strict=True)
    return StridedSpec(
        spec, tuple(step // spec.dtype.itemsize if length > 1 and spec.size else 0 for length, step in steps)
    )


@lru_cache(4096)
def _in_bytes(strided: StridedSpec) -> tuple[Spec, Shape, DType, Strides]:
    spec, strides = strided
    return spec, spec.shape, spec.dtype, tuple(step * spec.dtype.itemsize for step in strides)


@lru_cache(4096)
def _seen_through(view: View, strided: StridedSpec, spec: Spec) -> tuple[StridedSpec, int] | None:
    """The layout of the view, and its offset in bytes."""
    found = view.view(strided)
    return found and (StridedSpec(spec, found[0]), found[1] * spec.dtype.itemsize)


class CpuStorage:
    """Fulfils `Storage`. Views share a base array, so Python's reference counts tell who else sees the memory."""

    __slots__ = ("__weakref__", "address", "memory", "shared", "spec", "strided", "version", "writer")

    address: int
    strided: StridedSpec

    def __init__(self, array: Array, spec: Spec, shared: bool = False) -> None:
        self.memory, self.spec, self.shared = array, spec, shared
        self.version = next(_versions)
        self.writer: AbstractContextManager[object] | None = None

    @property
    def array(self) -> Array:
        """The memory, once no kernel is at work on it."""
        if self.writer is not None:
            self.wait()
        return self.memory

    def wait(self) -> None:
        if (writer := self.writer) is not None:
            with writer:
                finish_deferred()
            self.writer = None

    @staticmethod
    def within(memory: Array, address: int, strided: StridedSpec) -> "CpuStorage":
        storage = _new(CpuStorage)  # Every result is made here, and a call of `__init__` would cost as much again.
        storage.spec, shape, dtype, byte_strides = _in_bytes(strided)
        storage.memory = _ndarray(shape, dtype, memory, 0, byte_strides)
        storage.address, storage.strided, storage.version = address, strided, next(_versions)
        storage.shared, storage.writer = False, None
        return storage

    @classmethod
    def copy_of(cls, array: Array) -> "CpuStorage":
        strided = _dense_spec(array.shape, array.strides, array.dtype)
        if array.nbytes < RECYCLED_BYTES and array.flags.c_contiguous and array.dtype is strided.spec.dtype:
            storage = CpuStorage(memory := array.copy(), strided.spec)
            storage.address, storage.strided = address_of(memory), strided
            return storage
        storage = cls.within(*allocate(array.nbytes), strided)
        storage.memory[...] = array
        return storage

    @classmethod
    def empty(cls, spec: Spec) -> "CpuStorage":
        """Row-major, for its maker to fill through `array` before anybody else sees it."""
        return cls.within(*allocate(spec.nbytes), StridedSpec(spec, dense_strides(spec.shape)))

    @staticmethod
    def mapped(array: Array, mapping: mmap.mmap) -> "CpuStorage":
        """A read-only, dense `array` within the `mapping` of a file that will not change."""
        storage = _Mapped(array, Spec(array.shape, as_dtype(array.dtype)))
        storage.address, storage.strided = address_of(array), _measured(storage.spec, array.strides)
        storage.mapping = mapping
        return storage

    @classmethod
    def sharing(cls, array: Array) -> "CpuStorage":
        spec = Spec(array.shape, as_dtype(array.dtype))
        if not array.flags.aligned or not array.dtype.isnative or any(step % array.itemsize for step in array.strides):
            raise BufferError(f"This {spec} array is unaligned or byte-swapped, so it can be copied but not shared.")
        # A view, so that reshaping the original in place cannot show.
        return unmeasured(array.view(), spec, shared=True)

    def numpy(self) -> Array:
        view = self.array.view()
        view.setflags(write=False)
        return view

    def exclusive(self) -> bool:
        if self.shared or not is_sole_owner(self, "memory"):
            return False
        memory = self.memory
        if memory.base is not None and not is_sole_owner(memory, "base"):
            return False
        flags = memory.flags
        return flags.writeable and (flags.c_contiguous or is_dense(self.spec.shape, self.strided.strides))

    def evict(self) -> None:
        pass

    def through(self, view: View, spec: Spec) -> "CpuStorage | None":
        """The same memory as `view` shows it, ready for a kernel, or None if that takes a copy."""
        if (seen := _seen_through(view, self.strided, spec)) is None:
            return None
        storage = CpuStorage(view.reference(self.array), spec, self.shared)
        storage.strided, storage.address = seen[0], self.address + seen[1]
        return storage

    def part(self, index: Any) -> "CpuStorage":
        """The view that NumPy takes by a basic index, which must not give one of its scalars."""
        part = self.array[index]
        return unmeasured(part, _new_tuple(Spec, (part.shape, self.spec.dtype, "cpu")), self.shared)

    def shares_memory(self, other: "CpuStorage") -> bool:
        return bool(np.may_share_memory(self.memory, other.memory))

    def writable(self) -> Array:
        """The memory, for the owner of an `exclusive` storage to change."""
        finish_deferred()  # Those launches may be reading it.
        self.version = next(_versions)
        return self.array

    def renew(self) -> None:
        """A run is about to overwrite the contents, perhaps in deferred launches."""
        self.version, self.writer = next(_versions), self.writer or _UNLOCKED


class _Mapped(CpuStorage):
    __slots__ = ("mapping",)

    mapping: mmap.mmap

    def evict(self) -> None:
        start = self.address - address_of(np.frombuffer(self.mapping, np.uint8))
        if hasattr(mmap, "MADV_DONTNEED") and self.spec.size:  # Windows trims a process's clean pages by itself.
            self.mapping.madvise(
                mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, start % mmap.PAGESIZE + self.spec.nbytes
            )


class Unmeasured(CpuStorage):
    """Works out its address and strides on first use, which most small eager results never come to."""

    __slots__ = ()
    __init__ = object.__init__  # `unmeasured` fills it in a third less time, which every small eager call pays.

    def _measure(self) -> CpuStorage:
        # The class changes last, as another thread may be reading.
        _set_strided(self, _measured(self.spec, self.memory.strides))
        _set_address(self, address_of(self.memory))
        self.__class__ = CpuStorage  # type: ignore[assignment]
        return self

    address = property(lambda self: Unmeasured._measure(self).address)
    strided = property(lambda self: Unmeasured._measure(self).strided)


def unmeasured(array: Array, spec: Spec, shared: bool = False) -> CpuStorage:
    storage: CpuStorage = Unmeasured()
    storage.memory, storage.spec, storage.shared = array, spec, shared
    storage.version, storage.writer = next(_versions), None
    return storage


_set_address, _set_strided = (vars(CpuStorage)[name].__set__ for name in ("address", "strided"))
