"""Results for the CPU that a GPU computes."""

import os
import weakref
from typing import Any

from corundum.backends.cpu.runtime.storage import CpuStorage, unmeasured
from corundum.backends.cuda.runtime.storage import CudaStorage

_unfetched: weakref.WeakValueDictionary[int, "LazyHostScalar"] = weakref.WeakValueDictionary()


class LazyHostScalar(CpuStorage):
    """A number that is fetched only if the CPU looks at it.

    So the state of the random numbers, which every step advances, makes no step wait for the GPU.
    """

    __slots__ = ("device_storage",)

    def __init__(self, device_storage: CudaStorage) -> None:
        self.device_storage, self.strided, self.spec, self.shared = (
            device_storage,
            device_storage.strided,
            device_storage.spec,
            False,
        )
        self.writer = None
        self.renew()
        _unfetched[id(self)] = self

    def __getattr__(self, name: str) -> Any:
        if name not in ("address", "memory"):
            raise AttributeError(name)
        self.fetch()
        return getattr(self, name)

    def fetch(self) -> None:
        self.memory = self.device_storage.numpy()
        self.address = self.memory.ctypes.data
        _unfetched.pop(id(self), None)

    def exclusive(self) -> bool:
        return False


def to_host(result: CudaStorage) -> CpuStorage:
    """An array comes at once, as whoever moves one to the CPU may need its room on the GPU."""
    return unmeasured(result.numpy(), result.spec) if result.spec.ndim else LazyHostScalar(result)


def fetch_all() -> None:
    for reference in _unfetched.valuerefs():
        if (number := reference()) is not None:
            number.fetch()


if hasattr(os, "register_at_fork"):  # A child, such as a loader's worker, cannot reach the GPU.
    os.register_at_fork(before=fetch_all)
