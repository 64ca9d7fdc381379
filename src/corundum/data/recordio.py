"""RecordIO, MXNet's container of byte strings, with its index files and the header that labels a record.

A record is one or more parts. A part is a magic word, a word of its kind (3 bits) and its length (29 bits), and its
bytes, padded to whole words. Wherever the magic word itself is one of a record's words, one part ends and the next
begins, so that a reader can find a record's start from anywhere. All words are little-endian.
"""

import os
import struct
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from corundum.data.decoding import open_text
from corundum.ir.dtypes import Array
from corundum.ir.errors import FormatError

_MAGIC = struct.pack("<I", 0xCED7230A)
_PART = struct.Struct("<4sI")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<IfQQ")
_LONGEST_LINE = 1 << 20


class RecordFile:
    """A `.rec` file, open for reading. Threads may share it, and a forked process opens it anew."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._open()

    def _open(self) -> None:
        self._file = self.path.open("rb", buffering=0)
        self._lock, self._process = threading.Lock(), os.getpid()
        self.size = os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        """Close the file, as the end of a `with` block does."""
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[bytes]:
        offset = 0
        while offset < self.size:
            record, offset = self.read(offset)
            yield record

    def read(self, offset: int) -> tuple[bytes, int]:
        """The record that starts at `offset`, and where the next one starts."""
        parts, end = self._parts(offset)
        return _MAGIC.join(self._bytes(*part) for part in parts), end

    def offsets(self) -> Iterator[int]:
        """Where each record starts, found without reading the records."""
        offset = 0
        while offset < self.size:
            _, end = self._parts(offset)
            yield offset
            offset = end

    def _parts(self, offset: int) -> tuple[list[tuple[int, int]], int]:
        """The start and the length of each part's bytes, and the record's end."""
        parts: list[tuple[int, int]] = []
        while True:
            magic, word = _PART.unpack(self._bytes(offset, _PART.size))
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            if magic != _MAGIC or kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                state = "is damaged" if offset else "is not a RecordIO file"
                raise FormatError(
                    f"{self.path} {state}: no record {'goes on' if parts else 'starts'} at offset {offset}."
                )
            end = offset + _PART.size + length + -length % 4
            if end > self.size:
                raise FormatError(
                    f"{self.path} is cut short or damaged: the record at offset {offset} claims {length} bytes, "
                    f"but the file ends at offset {self.size}."
                )
            parts.append((offset + _PART.size, length))
            if kind in (_WHOLE, _LAST):
                return parts, end
            offset = end

    def _bytes(self, offset: int, count: int) -> bytes:
        if self._process != os.getpid():  # The position in an inherited file is shared with the parent.
            self.close()
            self._open()
        with self._lock:
            self._file.seek(offset if 0 <= offset < self.size else self.size)
            content = self._file.read(count)
        if len(content) < count:
            raise FormatError(f"{self.path} is cut short: it has no whole record at offset {offset}, of {self.size}.")
        return content


def write_record(file: BinaryIO, record: bytes) -> int:
    """Append a record to a file, and return its offset."""
    if len(record) >> _LENGTH_BITS:
        raise ValueError(f"A record holds less than {1 << _LENGTH_BITS:,} bytes, not {len(record):,}.")
    offset, words = file.tell(), np.frombuffer(record, "<u4", len(record) // 4)
    cuts = (4 * np.flatnonzero(words == int.from_bytes(_MAGIC, "little"))).tolist()
    kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
    file.writelines(
        _PART.pack(_MAGIC, kind << _LENGTH_BITS | end - start) + record[start:end]
        for kind, start, end in zip(kinds, [0, *(cut + 4 for cut in cuts)], [*cuts, len(record)], strict=True)
    )
    file.write(bytes(-len(record) % 4))
    return offset


def _rows(path: str | os.PathLike[str]) -> Iterator[tuple[int, list[str]]]:
    """The tab-separated fields of each line that is not blank, with the line's number."""
    with open_text(Path(path), errors="surrogateescape") as text:  # A path is bytes, as it is to MXNet.
        for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE + 1), ""), 1):
            if len(line) > _LONGEST_LINE:
                raise FormatError(f"{path}, line {number}: a line may have {_LONGEST_LINE:,} characters at most.")
            if line := line.strip():
                yield number, [field.strip() for field in line.split("\t" if "\t" in line else None)]


def read_index(path: str | os.PathLike[str], key_type: Callable[[str], Any] = str) -> list[tuple[Any, int]]:
    """The key and the offset on each line of an `.idx` file."""
    entries = []
    for number, fields in _rows(path):
        try:
            key, offset = fields
            entries.append((key_type(key), int(np.uint64(int(offset)))))
        except (ValueError, OverflowError):
            found = " ".join(fields)
            raise FormatError(f"{path}, line {number}: expected a key and an offset, not {found!r:.60}.") from None
    return entries


def read_labels(path: str | os.PathLike[str], width: int) -> dict[int, list[float]]:
    """The first `width` labels of each id in a `.lst` file, whose lines are an id, labels and an image's path."""
    labels = {}
    for number, (key, *fields) in _rows(path):
        try:
            labels[int(key)] = [float(fields[position]) for position in range(width)]
        except (ValueError, IndexError):
            found = " ".join([key, *fields])
            raise FormatError(f"{path}, line {number}: expected an id and {width} labels, not {found!r:.60}.") from None
    return labels


def read_paths(path: str | os.PathLike[str]) -> dict[int, str]:
    """The image's path of each id in a `.lst` file that `read_labels` accepts."""
    return {int(fields[0]): fields[-1] for _, fields in _rows(path)}


class Labelled(NamedTuple):
    """What the records of a data set hold. The payload is usually the bytes of an image's file."""

    label: float | Array
    payload: bytes
    id: int = 0
    id2: int = 0

    def packed(self) -> bytes:
        """The bytes of the record, for `write_record`."""
        labels = np.asarray(self.label, "<f4")
        if not labels.ndim:
            return _HEADER.pack(0, labels, self.id, self.id2) + self.payload
        return _HEADER.pack(labels.size, 0, self.id, self.id2) + labels.tobytes() + self.payload

    @classmethod
    def unpack(cls, record: bytes) -> Self:
        """The parts of a record that `packed` or MXNet wrote."""
        if len(record) < _HEADER.size:
            raise FormatError(f"A record of {len(record)} bytes is too short for the header of {_HEADER.size}.")
        count, label, *ids = _HEADER.unpack_from(record)
        start = _HEADER.size + 4 * count
        if start > len(record):
            raise FormatError(f"A record of {len(record)} bytes cannot hold the {count} labels that it claims.")
        return cls(np.frombuffer(record, "<f4", count, _HEADER.size) if count else label, record[start:], *ids)
