"""The wire format of protocol buffers, read in place, so that a weight is copied once: from the file to its tensor."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from corundum.ir.dtypes import Array, DType, int64, uint8, uint64
from corundum.ir.errors import FormatError

MOST_FIELDS = 1 << 22
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_VARINT = 10


class Span(NamedTuple):
    start: int
    stop: int


def _varint(buffer: Any, position: int, stop: int) -> tuple[int, int]:
    """A signed 64-bit integer, and the position after it."""
    if position < stop and (number := buffer[position]) < 128:  # Nearly all are this short.
        return number, position + 1
    number = 0
    for place in range(min(stop - position, _LONGEST_VARINT)):
        number |= ((byte := buffer[position + place]) & 127) << 7 * place
        if byte < 128:
            return (number + (1 << 63)) % (1 << 64) - (1 << 63), position + place + 1
    raise FormatError("a number in it has no end")


def _packed_varints(content: bytes) -> Array:
    octets = np.frombuffer(content, uint8)
    (ends,) = np.nonzero(octets < 128)
    lengths = np.diff(ends, prepend=-1)
    if lengths.sum() != len(octets) or lengths.max(initial=0) > _LONGEST_VARINT:
        raise FormatError("a number in it has no end")
    numbers = np.zeros(len(ends), uint64)
    for back in range(lengths.max(initial=0)):  # From the highest seven bits down.
        numbers = np.where(back < lengths, numbers << 7 | octets[ends - back] & 127, numbers)
    return numbers.view(int64)


def _as_varint(number: int) -> bytes:
    places = range(0, max((number := number % (1 << 64)).bit_length(), 1), 7)
    return bytes(number >> place & 127 | 128 * (place != places[-1]) for place in places)


def encoded_field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _as_varint(number << 3 | _VARINT) + _as_varint(value)
    return _as_varint(number << 3 | _DELIMITED) + _as_varint(len(value)) + value


class Message:
    """Its fields by their numbers. Of a field that should come once, the last counts."""

    __slots__ = ("_buffer", "_fields", "size", "start")

    def __init__(self, buffer: Any, span: Span) -> None:
        position, stop = span
        self._buffer, self.start, self.size = buffer, position, stop - position
        self._fields: dict[int, list[int | Span]] = {}
        for _ in range(MOST_FIELDS):
            if position == stop:
                return
            tag, position = _varint(buffer, position, stop)
            if (kind := tag & 7) in (_VARINT, _DELIMITED):
                value, position = _varint(buffer, position, stop)
            elif (value := _FIXED_SIZES.get(kind, 0)) == 0:
                raise FormatError("it is not a protocol buffer")
            if kind != _VARINT:
                if not 0 <= value <= stop - position:
                    raise FormatError("a part of it reaches past the end")
                position += value
            if tag < 8:
                raise FormatError("it is not a protocol buffer")
            self._fields.setdefault(tag >> 3, []).append(value if kind == _VARINT else Span(position - value, position))
        raise FormatError(f"a part of it has {MOST_FIELDS:,} fields or more")

    def __contains__(self, field: int) -> bool:
        return field in self._fields

    def spans(self, field: int) -> list[Span]:
        values: list[Any] = self._fields.get(field, [])
        if not all(type(value) is Span for value in values):
            raise FormatError("it has a number where a text or a part should be")
        return values

    def messages(self, field: int) -> Iterator["Message"]:
        return (Message(self._buffer, span) for span in self.spans(field))

    def message(self, field: int) -> "Message":
        """An empty one, if the field is absent."""
        return Message(self._buffer, (self.spans(field) or [Span(0, 0)])[-1])

    def texts(self, field: int) -> list[str]:
        return [self._buffer[start:stop].decode(errors="backslashreplace") for start, stop in self.spans(field)]

    def text(self, field: int) -> str:
        return (self.texts(field) or [""])[-1]

    def integer(self, field: int) -> int:
        if not isinstance(value := self._fields.get(field, [0])[-1], int):
            raise FormatError("it has a text or a part where a number should be")
        return value

    def integers(self, field: int) -> Array:
        values = self._fields.get(field, [])
        if all(type(value) is int for value in values):
            return np.array(values, int64)
        return _packed_varints(self._joined(field))

    def floats(self, field: int, dtype: DType) -> Array:
        if len(content := self._joined(field)) % dtype.itemsize:
            raise FormatError("a list of floats in it ends within a number")
        return np.frombuffer(content, dtype)

    def spliced(self, changes: Sequence[tuple[Span, bytes]]) -> bytes:
        """Its bytes, with other contents in these parts, which lie at any depth and come in their order."""
        spans = sorted(x for values in self._fields.values() for x in values if isinstance(x, Span))
        starts, pieces, position = [span.start for span in spans], list[bytes](), self.start
        for span, group in groupby(changes, lambda change: spans[bisect_right(starts, change[0].start) - 1]):
            inner = list(group)
            content = inner[0][1] if inner[0][0] == span else Message(self._buffer, span).spliced(inner)
            length = span.start - 1
            while self._buffer[length - 1] >= 128:  # Back to the last byte of the tag.
                length -= 1
            pieces += [self.content(Span(position, length)), _as_varint(len(content)), content]
            position = span.stop
        return b"".join([*pieces, self.content(Span(position, self.start + self.size))])

    def content(self, span: Span) -> bytes:
        return bytes(self._buffer[span.start : span.stop])

    def _joined(self, field: int) -> bytes:
        return b"".join(map(self.content, self.spans(field)))
