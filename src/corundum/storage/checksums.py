"""The checksums in a tensor file's metadata. They hold if another tool reorders the tensors or adds metadata."""

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from corundum.ir.spec import Shape

KEY = "corundum.checksum"


def crc32(pieces: Iterable[bytes | memoryview], total: int = 0) -> int:
    for piece in pieces:
        total = zlib.crc32(piece, total)
    return total


def of_text(text: str) -> str:
    """Always of eight digits, so that the header's length is known before the tensors are written."""
    return f"{zlib.crc32(text.encode()):08x}"


def of_tensors(tensors: Iterable[tuple[str, str, Shape, int]]) -> str:
    """Each is a name, the file's name for a dtype, a shape, and the CRC-32 of the elements."""
    return of_text(json.dumps(sorted(tensors), separators=(",", ":")))


class Checksums(NamedTuple):
    tensors: str
    metadata: Mapping[str, str]
    """Of each entry's value."""

    def to_json(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Checksums | None":
        """None if the text is damaged."""
        try:
            match json.loads(text):
                case {"tensors": str(tensors), "metadata": dict(metadata)}:
                    return cls(tensors, metadata)
        except (ValueError, RecursionError):
            pass
        return None

    def match_metadata(self, metadata: Mapping[str, str]) -> bool:
        return all(key in metadata and of_text(metadata[key]) == value for key, value in self.metadata.items())
