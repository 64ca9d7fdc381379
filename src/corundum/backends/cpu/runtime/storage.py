"""An array in this process's memory."""

from functools import lru_cache
from itertools import count
from sys import getrefcount
from typing import Any

import numpy as np

from corundum.backends.cpu.runtime.deferred import unfinished
from corundum.backends.cpu.runtime.memory import address_of, allocate
from corundum.ir.dtypes import Array, DType, as_dtype
from corundum.ir.spec import Shape, Spec, StridedSpec, Strides, dense_strides, is_dense, order_of
from corundum.primitives.shape.views import View

_versions = count()


@lru_cache(1024)
def _dense_spec(shape: Shape, strides: Strides, dtype: DType) -> StridedSpec:
    """The form of a dense copy that keeps the order of the axes."""
    moving = tuple(step if length > 1 else 0 for length, step in zip(shape, strides, strict=True))
    return StridedSpec(Spec(shape, as_dtype(dtype)), dense_strides(shape, order_of(moving)))


@lru_cache(4096)
def _measured(spec: Spec, byte_strides: Strides) -> StridedSpec:
    steps = zip(spec.shape, byte_strides, strict=True)
    return StridedSpec(
        spec, tuple(step // spec.dtype.itemsize if length > 1 and spec.size else 0 for length, step in steps)
    )


@lru_cache(4096)
def _byte_strides(strided: StridedSpec) -> Strides:
    return tuple(step * strided.spec.dtype.itemsize for step in strided.strides)


@lru_cache(4096)
def _seen_through(view: View, strided: StridedSpec, spec: Spec) -> tuple[StridedSpec, int] | None:
    """The form of the view, and its offset in bytes."""
    found = view.view(strided)
    return found and (StridedSpec(spec, found[0]), found[1] * spec.dtype.itemsize)


class CpuStorage:
    """Fulfils `Storage`. Views share a base array, so Python's reference counts tell who else sees the memory."""

    __slots__ = ("address", "memory", "shared", "spec", "strided", "version")

    address: int
    strided: StridedSpec

    def __init__(self, array: Array, spec: Spec, shared: bool = False) -> None:
        self.memory, self.spec, self.shared, self.version = array, spec, shared, next(_versions)

    @property
    def array(self) -> Array:
        """The memory, once no kernel is at work on it."""
        if id(self.memory) in unfinished.arrays:
            unfinished.finish()
        return self.memory

    @staticmethod
    def of(array: Array, spec: Spec, shared: bool = False) -> "CpuStorage":
        return _Unmeasured(array, spec, shared)

    @classmethod
    def within(cls, memory: Array, address: int, strided: StridedSpec) -> "CpuStorage":
        spec = strided.spec
        storage = CpuStorage(np.ndarray(spec.shape, spec.dtype, memory, 0, _byte_strides(strided)), spec)
        storage.address, storage.strided = address, strided
        return storage

    @classmethod
    def copy_of(cls, array: Array) -> "CpuStorage":
        storage = cls.within(*allocate(array.nbytes), _dense_spec(array.shape, array.strides, array.dtype))
        storage.memory[...] = array
        return storage

    @classmethod
    def sharing(cls, array: Array) -> "CpuStorage":
        spec = Spec(array.shape, as_dtype(array.dtype))
        if not array.flags.aligned or not array.dtype.isnative or any(step % array.itemsize for step in array.strides):
            raise BufferError(f"This {spec} array is unaligned or byte-swapped, so it can be copied but not shared.")
        return cls.of(array.view(), spec, shared=True)  # A view, so that reshaping the original in place cannot show.

    def numpy(self) -> Array:
        view = self.array.view()
        view.flags.writeable = False
        return view

    def exclusive(self) -> bool:
        # Each count includes the argument of getrefcount.
        if self.shared or getrefcount(self.memory) > 2:
            return False
        if self.memory.base is not None and getrefcount(self.memory.base) > 2:
            return False
        flags = self.memory.flags
        return flags.writeable and (flags.c_contiguous or is_dense(self.spec.shape, self.strided.strides))

    def through(self, view: View, spec: Spec) -> "CpuStorage | None":
        """The same memory as `view` shows it, ready for a kernel, or None if that takes a copy."""
        if (seen := _seen_through(view, self.strided, spec)) is None:
            return None
        storage = CpuStorage(view.reference(self.array), spec, self.shared)
        storage.strided, storage.address = seen[0], self.address + seen[1]
        return storage

    def row(self, position: int) -> "CpuStorage":
        """A view of one position along the first axis."""
        return self.of(self.array[position, ...], Spec(self.spec.shape[1:], self.spec.dtype), self.shared)

    def assign(self, index: tuple[slice, ...], values: Any) -> None:
        self.array[index] = values.array
        self.renew()

    def renew(self) -> None:
        """Mark the contents as changed."""
        self.version = next(_versions)


class _Unmeasured(CpuStorage):
    """Works out its address and form on first use, which most small eager results never come to."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in ("address", "strided"):
            raise AttributeError(name)
        self.strided, self.address = _measured(self.spec, self.memory.strides), address_of(self.memory)
        self.__class__ = CpuStorage  # type: ignore[assignment]  # This hook slows every read, and guards make many.
        return getattr(self, name)
