"""Finds and unpacks the table in a compressed file or a zip archive."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from corundum.ir.errors import FormatError
from corundum.wording import listed

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
ZIP = b"PK\3\4"

_STARTS = {b"\x1f\x8b": gzip, b"BZh9": bz2, b"\xfd7zXZ": lzma}
_WORKBOOK_MEMBERS = ("[Content_Types].xml", "content.xml")
_SLACK, _GROWTH = 256 << 20, 256
"""A file may unpack to so many bytes, and so many more for each of its own."""


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def most_unpacked(path: Path) -> int:
    return _SLACK + _GROWTH * path.stat().st_size


@contextmanager
def open_packed(path: Path) -> Iterator[IO[bytes] | None]:
    """The table's bytes, if they are compressed."""
    start = first_bytes(path)
    if compression := next((module for mark, module in _STARTS.items() if start.startswith(mark)), None):
        with compression.open(path) as file:
            yield file
    elif start.startswith(ZIP):
        with zipfile.ZipFile(path) as archive:
            if set(_WORKBOOK_MEMBERS).isdisjoint(archive.namelist()):
                with archive.open(_only_table(archive, path)) as file:
                    yield file
            else:
                yield None
    else:
        yield None


def _only_table(archive: zipfile.ZipFile, path: Path) -> str:
    files = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    tables = [name for name in files if name.lower().endswith(SUFFIXES)] or files
    if len(tables) != 1:
        raise FormatError(f"{path} holds {listed(tables, 5) or 'nothing'}, and not one table. Unpack it first.")
    return tables[0]


def unpack(packed: IO[bytes], path: Path, limit: int) -> None:
    with path.open("wb") as file:
        while piece := packed.read(1 << 20):
            file.write(piece)
            if file.tell() > limit:
                raise ValueError(f"it unpacks to more than {limit:,} bytes")
