"""The files of `nd.save`, such as `.params`: a list of arrays, then their names if they have any.

Each array is in one of four formats. The oldest has no magic number and 32-bit lengths, the second has 64-bit lengths,
the third adds sparse storage, and the fourth follows NumPy in allowing no axes and axes of length zero.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np

from corundum.ir.dtypes import INTEGER, Array, DType, as_dtype, bool_, int64
from corundum.ir.spec import Shape
from corundum.mxnet.base import MXNetFormatError
from corundum.mxnet.files.limits import RULE, room_for

_DTYPE_NAMES = "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16"
DTYPE_CODES = dict(enumerate(map(as_dtype, _DTYPE_NAMES.split())))
CODES_OF_DTYPES = {dtype: code for code, dtype in DTYPE_CODES.items()}

_LIST_MAGIC = 0x112
_WIDE_LENGTHS, _WITH_STORAGE, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
STORAGE_TYPES = ("default", "row_sparse", "csr")
"""By their codes, which are also the numbers of index arrays that they have."""
_CPU = 1
_MOST_AXES = 32
_SMALLEST_ARRAY = 4


class StoredArray(NamedTuple):
    """An array of a file. Its values are dense, whatever its storage type."""

    values: Array
    stype: str = "default"
    indices: tuple[Array, ...] = ()
    """What a sparse array keeps: its rows, or for "csr" where each row starts and then the columns."""


def read_arrays(content: bytes, source: str) -> tuple[list[StoredArray], list[str]]:
    """The arrays and their names, of which there may be none. `source` is for messages."""
    return _Reader(content, source).everything()


class _Reader:
    def __init__(self, content: bytes, source: str) -> None:
        self._content, self._source = content, source
        self._offset, self._part, self._room = 0, "the header", room_for(len(content))

    def everything(self) -> tuple[list[StoredArray], list[str]]:
        if self._content[:8] != struct.pack("<Q", _LIST_MAGIC):
            raise MXNetFormatError(f"{self._source} is not an MXNet array file: {_what_it_is(self._content)}.")
        self._take(16)
        count = self._count(_SMALLEST_ARRAY, "arrays")
        known, arrays = _names_at_the_end(self._content, count), []
        for number in range(count):
            self._part = f"array {number + 1} of {count}" + (f" ({known[number]!r})" if known else "")
            arrays.append(self._array())
        self._part = "the list of names"
        named = self._count(8, "names")
        if named not in (0, count):
            raise self._damaged(f"there are {named} names for {count} arrays")
        return arrays, [self._name() for _ in range(named)]

    def _damaged(self, problem: str) -> MXNetFormatError:
        return MXNetFormatError(f"{self._source} is damaged in {self._part}, at offset {self._offset}: {problem}.")

    def _take(self, size: int) -> int:
        """Move past `size` bytes, and return where they begin."""
        if size > (left := len(self._content) - self._offset):
            raise self._damaged(f"{size:,} bytes should follow, but the file ends after {left:,}. It may be truncated")
        self._offset += size
        return self._offset - size

    def _numbers(self, code: str, count: int) -> tuple[int, ...]:
        layout = f"<{count}{code}"
        return struct.unpack_from(layout, self._content, self._take(struct.calcsize(layout)))

    def _number(self, code: str) -> int:
        return self._numbers(code, 1)[0]

    def _count(self, least_size: int, things: str) -> int:
        count = self._number("Q")
        if count * least_size > (left := len(self._content) - self._offset):
            raise self._damaged(f"it claims {count:,} {things}, but only {left:,} bytes follow")
        return count

    def _name(self) -> str:
        start = self._take(self._number("Q"))
        try:
            return self._content[start : self._offset].decode()
        except UnicodeDecodeError:
            raise self._damaged("a name is not UTF-8") from None

    def _lengths(self, axes: int, code: str = "q") -> Shape:
        if not 0 <= axes <= _MOST_AXES:
            raise self._damaged(f"{axes:#x} is neither a known format nor a number of axes")
        shape = self._numbers(code, axes)
        if any(length < 0 for length in shape) or prod(filter(None, shape)) >= 1 << 56:
            raise self._damaged(f"no array can have the shape {shape}")
        return shape

    def _dtype(self) -> DType:
        if (code := self._number("i")) not in DTYPE_CODES:
            raise self._damaged(f"{code} is not the code of a dtype")
        return DTYPE_CODES[code]

    def _values(self, dtype: DType, shape: Shape) -> Array:
        start = self._take(prod(shape) * dtype.itemsize)
        if dtype == bool_:  # Any byte but zero is true, and kernels count on ones.
            return np.frombuffer(self._content, np.uint8, prod(shape), start).reshape(shape).astype(bool)
        return np.frombuffer(self._content, dtype, prod(shape), start).reshape(shape)

    def _array(self) -> StoredArray:
        magic = self._number("I")
        storage = self._number("i") if magic in (_WITH_STORAGE, _NUMPY_SHAPES) else 0
        if storage not in range(len(STORAGE_TYPES)):
            raise self._damaged(f"{storage} is not the code of a storage type")
        kept_shape = self._lengths(self._number("i")) if storage else ()
        has_magic = magic in (_WIDE_LENGTHS, _WITH_STORAGE, _NUMPY_SHAPES)
        axes = self._number("i") if has_magic else magic
        if axes == (-1 if magic == _NUMPY_SHAPES else 0):  # An array that was never given a shape ends here.
            return StoredArray(np.empty(0, np.float32))
        shape = self._lengths(axes, "q" if has_magic else "I")
        self._take(8)  # The device that it was on.
        dtype = self._dtype()
        if not storage:
            return StoredArray(self._values(dtype, shape))
        index_forms = [(self._dtype(), self._lengths(self._number("i"))) for _ in range(storage)]
        kept = self._values(dtype, kept_shape)
        return self._dense(STORAGE_TYPES[storage], shape, kept, [self._values(*form) for form in index_forms])

    def _dense(self, stype: str, shape: Shape, kept: Array, indices: Sequence[Array]) -> StoredArray:
        self._room -= prod(shape) * kept.itemsize
        if self._room < 0:
            raise MXNetFormatError(
                f"{self._source}: {self._part}, before offset {self._offset}, is sparse and has the shape {shape}. "
                f"Sparse arrays become dense here, and those of a file may fill {RULE}."
            )
        if any(index.ndim != 1 or index.dtype not in INTEGER for index in indices):
            raise self._damaged("the indices of a sparse array must be vectors of integers")
        stored = StoredArray(np.zeros(shape, kept.dtype), stype, tuple(index.astype(int64) for index in indices))
        if (kept.size or indices[-1].size) and not _indices_fit(stored, kept):
            raise self._damaged(f"the indices do not fit a {stype} array of the shape {shape}")
        if kept.size:
            stored.values[_positions(stored)] = kept
        return stored


def _indices_fit(stored: StoredArray, kept: Array) -> bool:
    shape, last = stored.values.shape, stored.indices[-1]
    if stored.stype == "row_sparse":
        return bool(shape and kept.shape == (len(last), *shape[1:]) and last.min() >= 0 and last.max() < shape[0])
    starts = stored.indices[0]
    if len(shape) != 2 or kept.shape != last.shape or len(starts) != shape[0] + 1:
        return False
    ordered = starts[0] == 0 and starts[-1] == len(last) and (starts[:-1] <= starts[1:]).all()
    return bool(ordered and last.min() >= 0 and last.max() < shape[1])


def _positions(stored: StoredArray) -> tuple[Array, ...]:
    """The index of what a sparse array keeps, in its dense values."""
    if stored.stype == "row_sparse":
        return stored.indices
    starts, columns = stored.indices
    rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts)) if len(columns) else columns
    return rows, columns


def sparse_indices(values: Array, stype: str, earlier: tuple[Array, ...] | None) -> tuple[Array, ...]:
    """Indices that keep all that is not zero: the `earlier` ones, if they still do."""
    if earlier and np.count_nonzero(values[_positions(StoredArray(values, stype, earlier))]) == np.count_nonzero(
        values
    ):
        return earlier
    if stype == "row_sparse":
        return (np.flatnonzero(values.any(tuple(range(1, values.ndim)))),)
    rows, columns = np.nonzero(values)
    return np.searchsorted(rows, np.arange(len(values) + 1)), columns


def _names_at_the_end(content: bytes, count: int) -> list[str]:
    """The names, found from the end so that a message can name a damaged array. A truncated file has lost them."""
    start = len(content)
    for _ in range(8):  # A name whose length equals the count looks like the beginning of the list.
        if not count or (start := content.rfind(struct.pack("<Q", count), 24, start)) < 0:
            break
        names, offset = [], start + 8
        with suppress(struct.error, OverflowError):
            for _ in range(count):
                (length,) = struct.unpack_from("<Q", content, offset)
                names.append(content[offset + 8 : offset + 8 + min(length, 200)].decode(errors="replace"))
                offset += 8 + length
            if offset == len(content):
                return names
    return []


def _what_it_is(content: bytes) -> str:
    if len(content) < 8:
        return f"it ends at offset {len(content)}, before its header does"
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Fetch the file itself with `git lfs pull`"
    if content[:64].lstrip().startswith(b"{"):
        return "it holds JSON, as a graph does. The arrays are in the .params file"
    return f"at offset 0 it has the bytes {content[:8].hex(' ')} in place of the magic number"


def write_arrays(arrays: Sequence[StoredArray], names: Sequence[str], numpy_shapes: bool) -> bytes:
    """What MXNet 1.9.1 writes, with or without `np_shape`."""
    parts = [struct.pack("<QQQ", _LIST_MAGIC, 0, len(arrays))]
    for stored in arrays:
        parts += _encoded(stored, _NUMPY_SHAPES if numpy_shapes or not stored.values.ndim else _WITH_STORAGE)
    parts.append(struct.pack("<Q", len(names)))
    parts += [struct.pack("<Q", len(name)) + name for name in map(str.encode, names)]
    return b"".join(parts)


def _encoded(stored: StoredArray, magic: int) -> list[bytes]:
    def shape_of(array: Array) -> bytes:
        return struct.pack(f"<i{array.ndim}q", array.ndim, *array.shape)

    storage = STORAGE_TYPES.index(stored.stype)
    kept = stored.values[_positions(stored)] if storage else stored.values
    return [
        struct.pack("<Ii", magic, storage),
        shape_of(kept) if storage else b"",
        shape_of(stored.values),
        struct.pack("<iii", _CPU, 0, CODES_OF_DTYPES[kept.dtype]),
        *(struct.pack("<i", CODES_OF_DTYPES[index.dtype]) + shape_of(index) for index in stored.indices),
        *(array.tobytes() for array in (kept, *stored.indices)),
    ]
