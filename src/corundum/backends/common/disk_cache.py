"""Compiled kernels, and whole programs, on disk. A warm start builds no IR."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from platformdirs import user_cache_path

from corundum.backends.dsl import llvm
from corundum.version import __version__

LIMIT_BYTES = 256 << 20
WRITES_PER_TRIM = 1024
"""Listing a full cache takes as long as compiling some tens of kernels."""
LARGEST_ENTRY = 16 << 20
_KERNEL_BYTES = 8 << 10
"""A larger entry counts as several writes."""
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32
_SHARED_PACKAGES = ("ir", "primitives", "backends/dsl", "backends/common")


def folder() -> Path:
    return Path(os.environ.get("CORUNDUM_CACHE_DIR") or user_cache_path("corundum")) / "kernels"


def entries() -> list[tuple[Path, os.stat_result]]:
    found = []
    with suppress(OSError):
        for path in folder().glob(f"*{_SUFFIX}"):
            with suppress(OSError):
                found.append((path, path.stat()))
    return found


def _modules(package: Traversable) -> Iterator[Traversable]:
    """The source files, or the byte code that stands in their place, in a folder or in a zip archive."""
    for entry in sorted(package.iterdir() if package.is_dir() else (), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry
        elif entry.name != "__pycache__":
            yield from _modules(entry)


@cache
def source_digest(package: str) -> str | None:
    """A hash of a package's code, or None where that cannot be read, as in a frozen program."""
    with suppress(OSError):
        modules = list(_modules(files("corundum").joinpath(package)))
        if any(module.name.startswith("__init__.") for module in modules):
            return hashlib.sha256(b"".join(module.read_bytes() for module in modules)).hexdigest()
    return None


@cache
def _generators(backend: str) -> str:
    """All that decides what code a description stands for. An upgrade may replace the files of a running program."""
    return str([__version__, llvm.version(), *map(source_digest, (*_SHARED_PACKAGES, f"backends/{backend}"))])


def _distrust() -> str | None:
    """Why code in the folder must not be run: it may be another release's, or somebody else's."""
    if None in map(source_digest, _SHARED_PACKAGES):
        return "corundum's own files cannot be read, so its kernels cannot be told from another release's"
    folder().mkdir(0o700, parents=True, exist_ok=True)
    status = folder().stat()
    if hasattr(os, "geteuid"):
        if status.st_uid != os.geteuid():
            return "it belongs to another user"
        if status.st_mode & 0o022:
            return "other users can write to it"
    return None


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    with suppress(OSError):
        if not _distrust():
            entry = (folder() / f"{name}{_SUFFIX}").read_bytes()
            if entry[:_CHECKSUM_BYTES] == _checksum(name, entry[_CHECKSUM_BYTES:]):
                return entry[_CHECKSUM_BYTES:]
    return None


@contextmanager
def _draft(content: bytes) -> Iterator[Path]:
    """A new file, which is deleted unless it has been moved. It has the suffix, so a killed process's is trimmed."""
    path = folder() / f"{os.urandom(16).hex()}{_SUFFIX}"
    try:
        path.write_bytes(content)
        yield path
    finally:
        path.unlink(missing_ok=True)


def write(name: str, code: bytes) -> None:
    with suppress(OSError):  # A read-only or full disk only costs time.
        if len(code) <= LARGEST_ENTRY and not _distrust():
            if int(name[-4:], 16) % WRITES_PER_TRIM <= len(code) // _KERNEL_BYTES:  # A hash needs no counter.
                _trim()
            with _draft(_checksum(name, code) + code) as draft:
                draft.replace(folder() / f"{name}{_SUFFIX}")


def _trim() -> None:
    """Delete the oldest entries that are over the limit."""
    total = 0
    for path, status in sorted(entries(), key=lambda entry: -entry[1].st_mtime):
        total += status.st_size
        if total > LIMIT_BYTES:
            path.unlink(missing_ok=True)


def name_of(backend: str, description: str) -> str:
    """What the code that a back end makes of this description is called, in the cache and as a function."""
    return "k" + hashlib.sha256(f"{_generators(backend)} {description}".encode()).hexdigest()[:40]


def fetch(name: str, make: Callable[[], bytes]) -> bytes:
    code = read(name)
    if code is None:
        code = make()
        write(name, code)
    return code


def problem() -> str | None:
    """Why the cache does not work, if it does not."""
    try:
        if reason := _distrust():
            return f"not in use: {reason}"
    except OSError as error:
        return f"not in use: it cannot be made ({error.strerror})"
    try:
        with _draft(b"probe"):
            return None
    except OSError as error:
        return f"not in use for new kernels: it cannot be written ({error.strerror})"
