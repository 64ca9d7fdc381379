"""Machine code, kept in this process and on disk. A warm start builds no IR."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from corundum.backends.cpu.dsl import llvm
from corundum.backends.cpu.dsl.kernel import Code, generate
from corundum.backends.cpu.dsl.target import Target
from corundum.backends.cpu.runtime.lock import LOCK

LIMIT_BYTES = 256 << 20
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32

_addresses: dict[str, int] = {}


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
def _generators() -> str:
    """A hash of all the source that decides what code a description stands for."""
    package, digest = Path(__file__).parents[3], hashlib.sha256(llvm.version().encode())
    for part in ("ir", "primitives", "backends/cpu"):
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
            _trim(folder())
            draft.write_bytes(_checksum(name, code) + code)
            draft.replace(folder() / f"{name}{_SUFFIX}")
    except OSError:  # A read-only or full disk only costs time.
        with suppress(OSError):
            draft.unlink()


@cache
def _trim(_: Path) -> None:
    """Once per process and folder, delete the oldest entries that are over the limit."""
    total = 0
    for path, status in sorted(entries(), key=lambda entry: -entry[1].st_mtime):
        total += status.st_size
        if total > LIMIT_BYTES:
            path.unlink(missing_ok=True)


def address_of(code: Code, target: Target) -> int:
    """Where the function that `code` describes can be called."""
    name = "k" + hashlib.sha256(f"{_generators()} {target} {code}".encode()).hexdigest()[:40]
    with LOCK:
        if name not in _addresses:
            machine_code = _read(name)
            if machine_code is None:
                machine_code = llvm.object_code(generate(code, target, name), target)
                _write(name, machine_code)
            _addresses[name] = llvm.load(machine_code, name)
        return _addresses[name]
