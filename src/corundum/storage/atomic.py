"""Writing a file so that, whatever happens, it holds either all of the old content or all of the new."""

import errno
import os
import platform
import re
import shutil
import sys
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_TEMPORARY = re.compile(r"\.corundum-(?P<host>[0-9a-f]{8})-(?P<target>[0-9a-f]{8})-[0-9a-f]{16}\.tmp")
_STALE_SECONDS = 24 * 60 * 60
"""A temporary file that has not been written to for so long is abandoned, even where no lock can show that."""
_ENTRIES_PER_WRITE = 1000
"""A larger folder is listed less often, or filling it would take quadratic time."""

_writes_until_listing: dict[Path, int] = {}


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file at `path`, or the one it links to. A file that was there hands on its permissions."""
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, backup: Path | None = None) -> Iterator[BinaryIO]:
    """As `write_atomically`, for content that comes in pieces: the new file takes its place if the block succeeds.

    The file that it replaces is kept as `backup`.
    """
    target = Path(os.path.realpath(path))
    try:
        require_replaceable(target)
        if writes := _writes_until_listing.pop(target.parent, 0):
            _writes_until_listing[target.parent] = writes - 1
        else:
            clear_abandoned(target.parent)
        with _temporary_file(target) as (temporary, file):
            with suppress(FileNotFoundError):
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # It cannot rename an open file. Elsewhere the lock must last until the rename.
                file.close()
            if backup and target.exists():
                _keep(target, backup)
            temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # The temporary name means nothing to a user.
    _flush_folder(target.parent)


def require_replaceable(path: Path) -> None:
    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if path.exists() and not path.is_file():  # A rename would put a file in the place of a device or a pipe.
        raise OSError(errno.EINVAL, "Not a regular file", str(path))


def clear_abandoned(folder: Path, owned: Collection[str] = ()) -> None:
    """Delete the temporary files of killed writers. Nobody but the caller writes the files that `owned` names."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 - a Path for each entry takes several times as long.
    except OSError:  # A folder may be writable and not readable.
        return
    if writes := len(names) // _ENTRIES_PER_WRITE:
        _writes_until_listing[folder] = writes
    for match in filter(None, map(_TEMPORARY.fullmatch, names)):
        with suppress(OSError):
            _delete_if_abandoned(folder / match[0], match["host"], match["target"] in map(_tag, owned))


def _delete_if_abandoned(path: Path, host: str, owned: bool) -> None:
    if not path.is_file():
        return
    stale = owned or time.time() - path.stat().st_mtime > _STALE_SECONDS
    with path.open("rb") as file:
        # A free lock proves nothing of another machine, as some shared file systems keep their locks local.
        if (_lock(file, writing=False) and host == _tag(platform.node())) or (stale and sys.platform != "win32"):
            path.unlink()  # With the lock held, so that a writer who has only just made the file finds it gone.
    if stale and sys.platform == "win32":
        path.unlink()  # It fails while a writer has the file open.


@contextmanager
def _temporary_file(target: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file, locked as a sign of life. It is beside `target`, as a rename is atomic only within a file system."""
    while True:
        path = target.with_name(f".corundum-{_tag(platform.node())}-{_tag(target.name)}-{os.urandom(8).hex()}.tmp")
        try:
            with path.open("xb") as file:
                _lock(file, writing=True)
                if path.exists():  # Before it was locked, it looked abandoned.
                    yield path, file
                    return
        finally:
            with suppress(OSError):
                path.unlink()


def _lock(file: BinaryIO, writing: bool) -> bool:
    """Whether the system has such locks. A writer waits for one, and anyone else gets `BlockingIOError`."""
    if sys.platform == "win32":
        return False
    try:
        fcntl.flock(file, fcntl.LOCK_EX if writing else fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _tag(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"


def _keep(target: Path, backup: Path) -> None:
    backup.unlink(missing_ok=True)
    try:
        backup.hardlink_to(target)  # So that `target` is never missing.
    except OSError:  # FAT and some network file systems have no links.
        shutil.move(target, backup)


def _flush_folder(folder: Path) -> None:
    """Make a rename survive a power cut, where the system can: Windows and some network file systems cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
