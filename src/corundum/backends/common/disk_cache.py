"""Compiled kernels on disk. A warm start builds no IR."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from corundum.backends.codegen import llvm

LIMIT_BYTES = 256 << 20
WRITES_PER_TRIM = 1024
"""Listing a full cache takes as long as compiling some tens of kernels."""
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("CORUNDUM_CACHE_DIR") or user_cache_path("corundum")) / "kernels"


def entries() -> list[tuple[Path, os.stat_result]]:
    found = []
    with suppress(OSError):
        for path in folder().glob(f"*{_SUFFIX}"):
            with suppress(OSError):
                found.append((path, path.stat()))
    return found


@cache
def _generators(backend: str) -> str:
    """A hash of all the source that decides what code a description stands for."""
    package, digest = Path(__file__).parents[2], hashlib.sha256(llvm.version().encode())
    for part in ("ir", "primitives", "backends/codegen", "backends/common", f"backends/{backend}"):
        for path in sorted((package / part).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _is_private(path: Path) -> bool:
    """Whether nobody else could have put code in this folder for us to run."""
    status = path.stat()
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _read(name: str) -> bytes | None:
    with suppress(OSError):
        if _is_private(folder()):
            entry = (folder() / f"{name}{_SUFFIX}").read_bytes()
            if entry[:_CHECKSUM_BYTES] == _checksum(name, entry[_CHECKSUM_BYTES:]):
                return entry[_CHECKSUM_BYTES:]
    return None


def _write(name: str, code: bytes) -> None:
    draft = folder() / f"{name}.{os.urandom(8).hex()}{_SUFFIX}"
    try:
        folder().mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(folder()):
            if int(name[-4:], 16) % WRITES_PER_TRIM == 0:  # A name is a hash, so this needs no counter.
                _trim()
            draft.write_bytes(_checksum(name, code) + code)
            draft.replace(folder() / f"{name}{_SUFFIX}")
    except OSError:  # A read-only or full disk only costs time.
        with suppress(OSError):
            draft.unlink()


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
    code = _read(name)
    if code is None:
        code = make()
        _write(name, code)
    return code
