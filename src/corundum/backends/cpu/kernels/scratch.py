"""A thread's own memory, for the blocks that a chunk works on."""

from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index
from corundum.ir.dtypes import DType, float32, int64


class Scratch:
    """Hands out pieces that start on cache lines. A kernel's blocking must keep their sum to a few megabytes.

    Code in a loop or a branch allocates from a copy, if more is allocated after it: its values do not exist there.
    """

    def __init__(self, args: KernelArguments, dtype: DType = float32) -> None:
        self._next: Pointer = args.scratch.cast(dtype)

    def floats(self, count: Index) -> Pointer:
        start = self._next
        self._next += (count + 15) // 16 * 16
        return start

    def addresses(self, count: Index) -> Pointer:
        return self.floats(count * (int64.itemsize // self._next.dtype.itemsize)).cast(int64)
