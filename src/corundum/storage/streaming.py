"""Moving elements between files and tensors a chunk at a time, so that no second copy of them is ever in memory."""

import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.ir.dtypes import Array, DType, bool_, uint8
from corundum.ir.spec import Spec
from corundum.tensor.tensor import Tensor, new_tensor

CHUNK_BYTES = 1 << 20


def row_major_chunks(array: Array, dtype: DType | None = None) -> Iterator[memoryview]:
    """The bytes of the elements, whatever the array's layout. Each chunk is a copy, which nobody else can change."""
    if array.nbytes <= CHUNK_BYTES:
        yield np.array(array, dtype, order="C").reshape(-1).view(uint8).data
    elif rows := CHUNK_BYTES * len(array) // array.nbytes:
        for start in range(0, len(array), rows):
            yield from row_major_chunks(array[start : start + rows], dtype)
    else:
        for row in array:
            yield from row_major_chunks(row, dtype)


def empty_tensor(spec: Spec) -> tuple[Tensor, Array]:
    """A row-major tensor, and its memory for the caller to fill."""
    storage = CpuStorage.empty(spec)
    return new_tensor(storage, None), storage.array


@dataclass
class Region:
    """`size` bytes of a file from `start` on, as a file of their own. A read never takes more memory than they fill."""

    file: BinaryIO
    start: int
    size: int
    mapping: mmap.mmap | None = None
    """Of the whole file, if tensors are to use its pages."""
    position: int = 0

    @classmethod
    def whole(cls, file: BinaryIO, mapped: bool = False) -> "Region":
        descriptor, mapping = file.fileno(), None
        if mapped:
            position = os.lseek(descriptor, 0, os.SEEK_CUR)
            mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
            os.lseek(descriptor, position, os.SEEK_SET)  # On Windows, mapping rewinds it behind the file's buffer.
        return cls(file, 0, os.fstat(descriptor).st_size, mapping)

    def part(self, start: int, size: int) -> "Region":
        if min(start, size) < 0 or start + size > self.size:
            raise EOFError("a part of it reaches past the end")
        return replace(self, start=self.start + start, size=size, position=0)

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        if not 0 <= position <= self.size:
            raise EOFError("an offset is past the end")
        self.position = position

    def read(self, size: int = -1) -> bytes:
        content = self.file.read(self._prepare(size))
        self.position += len(content)
        return content

    def readline(self) -> bytes:
        content = self.file.readline(self._prepare(-1))
        self.position += len(content)
        return content

    def _prepare(self, size: int) -> int:
        self.file.seek(self.start + self.position)
        left = self.size - self.position
        return left if size < 0 else min(size, left)

    def chunks(self, into: Array | None = None) -> Iterator[memoryview]:
        """All the bytes. They stay in `into`, a row-major array of their size, or else until the next chunk."""
        buffer = (np.empty(min(self.size, CHUNK_BYTES), uint8) if into is None else into.reshape(-1).view(uint8)).data
        for start in range(0, self.size, CHUNK_BYTES):
            chunk = buffer[0 if into is None else start :][: min(CHUNK_BYTES, self.size - start)]
            self.file.seek(self.start + start)
            if self.file.readinto(chunk) != len(chunk):  # type: ignore[attr-defined]
                raise EOFError("it ends early")
            yield chunk

    def mapped_tensor(self, spec: Spec) -> Tensor | None:
        """A row-major tensor over these bytes in the mapping, if there is one and kernels can use them as they are."""
        if self.mapping is None or self.start % spec.dtype.itemsize or spec.dtype == bool_ or not spec.size:
            return None
        array = np.frombuffer(self.mapping, spec.dtype, spec.size, self.start).reshape(spec.shape)
        return new_tensor(CpuStorage.mapped(array, self.mapping), None)


def normalize_bools(array: Array) -> None:
    """Kernels count on bools of 0 and 1, and a file may have any byte."""
    if array.dtype == bool_:
        np.minimum(array.view(uint8), 1, out=array.view(uint8))
