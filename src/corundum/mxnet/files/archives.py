"""The graphs, weights and notes in a tar or zip archive, which is read in memory and never extracted."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from corundum.mxnet.base import MXNetFormatError
from corundum.mxnet.files.limits import RULE, room_for

ARCHIVE_MEMBERS = 10_000
ARCHIVE_JSON_BYTES = 256 << 20

_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".tar.bz2", ".tar.xz", ".zip")
_ZIP = b"PK\x03\x04"
_TAR_MODES = {b"\x1f\x8b": "r:gz", b"BZh": "r:bz2", b"\xfd7zXZ": "r:xz"}
_LARGEST_HEADER = 1 << 20
_INNER_ARCHIVE = "model_algo-1"
"""Some of SageMaker's own algorithms put their files in a zip of this name, inside the tar."""

# zipfile raises RuntimeError for a password or an unknown method, and ValueError for a bad name or offset.
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


def is_archive(path: Path) -> bool:
    """By its name, or by its first bytes, since browsers and model servers give archives other names."""
    if path.name.endswith(_SUFFIXES):
        return True
    if path.suffix in (".json", ".params") or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(262)
    return start.startswith((_ZIP, *_TAR_MODES)) or start.endswith(b"ustar")


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any] | None
    """None for a link, a folder or a device."""


class _Header(tarfile.TarInfo):
    """Refuses a huge extended header, which `tarfile` would read whole before any member could be checked."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_Header":
        header = super().frombuf(buf, encoding, errors)
        if header.size < 0 or (not header.isreg() and header.size > _LARGEST_HEADER):
            raise tarfile.ReadError(f"a header claims {header.size:,} bytes")
        return header


def _unzipped(zipped: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile unpacks others without a limit.
        raise zipfile.BadZipFile("of a zip's methods, only deflate is read. Extract it, and load the graph in it")
    return zipped.open(entry)


def _listed(file: IO[bytes], room: int) -> Iterator[_Member]:
    start = file.read(8)
    file.seek(0)
    if start.startswith(_ZIP):
        with zipfile.ZipFile(file) as zipped:
            for entry in zipped.infolist():
                opener = None if entry.filename.endswith("/") else partial(_unzipped, zipped, entry)
                yield _Member(entry.filename, entry.file_size, opener)
        return
    mode: Any = next((mode for mark, mode in _TAR_MODES.items() if start.startswith(mark)), "r:")
    with tarfile.open(fileobj=file, mode=mode, tarinfo=_Header) as archive:
        for member in archive:
            if member.size < 0:  # An extended header may say so.
                raise tarfile.ReadError(f"a header claims {member.size:,} bytes")
            yield _Member(member.name, member.size, partial(archive.extractfile, member) if member.isfile() else None)
        while archive.fileobj.read(1 << 20) and archive.fileobj.tell() < room:
            pass  # The checksum is at the very end.


def read_members(path: Path) -> dict[str, bytes]:
    """The files that may belong to a model, by name."""
    room = room_for(path.stat().st_size)
    with path.open("rb") as file:
        members = _read(file, str(path), room)
    room -= sum(map(len, members.values()))
    if (inner := members.pop(_INNER_ARCHIVE, b"")).startswith(_ZIP):
        members |= _read(io.BytesIO(inner), f"{_INNER_ARCHIVE} in {path}", room)
    return members


def _read(file: IO[bytes], source: str, room: int) -> dict[str, bytes]:
    members, place = {}, "its first header"
    try:
        for count, member in enumerate(_listed(file, room), 1):
            name, room, place = PurePosixPath(member.name), room - member.size, f"or after {member.name!r}"
            if count > ARCHIVE_MEMBERS or room < 0:
                raise MXNetFormatError(
                    f"{source} is too large at {member.name!r}: an archive may hold {ARCHIVE_MEMBERS:,} files, "
                    f"and unpack to {RULE}. Extract it, and load the graph in it."
                )
            # macOS adds a ._ file of metadata for each real one.
            if not member.open or not name.name.endswith((".json", "params", _INNER_ARCHIVE)) or name.name[:2] == "._":
                continue
            if name.suffix == ".json" and member.size > ARCHIVE_JSON_BYTES:
                limit = f"{ARCHIVE_JSON_BYTES >> 20} MiB"
                raise MXNetFormatError(f"{member.name} in {source} is larger than the {limit} allowed.")
            # In pieces, so that a header that claims more than there is allocates nothing.
            members[str(name)] = b"".join(iter(partial(member.open().read, 1 << 24), b""))
    except MXNetFormatError:
        raise
    except _DAMAGE as error:
        raise MXNetFormatError(f"{source} cannot be read in {place}: {error}.") from None
    return members
