"""The folder that a run writes to. Each file in it is replaced atomically, so a crash at any moment leaves it whole."""

import errno
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from corundum.ir.errors import CorundumError
from corundum.storage.atomic import clear_abandoned, require_replaceable, write_atomically

if sys.platform != "win32":
    import fcntl

_LEFTOVER = re.compile(r"\.[0-9a-f]{16}\.tmp")
"""What a killed run of the first release left in its folder."""


class RunError(CorundumError, RuntimeError):
    """A run cannot start, go on or be saved as asked."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.safetensors"
        self.previous_checkpoint = path / "checkpoint.previous.safetensors"
        self.model = path / "model.safetensors"
        self.metrics = path / "metrics.jsonl"
        self.curves = path / "curves.png"
        self.confusion = path / "confusion.png"
        self.last_good: Path | None = None
        """The checkpoint that this run wrote last, or resumed from."""
        self._lock: BinaryIO | None = None

    def claim(self, resume: bool, overwrite: bool) -> bool:
        """Make sure that the run can write here, before hours go into it. The result says if it has a checkpoint."""
        files = (self.checkpoint, self.model, self.metrics, self.curves, self.confusion, self.previous_checkpoint)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for file in files:
                require_replaceable(file)
            self._take_lock()
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise RunError(f"The run cannot write to {error.filename or self.path}: {cause}.") from None
        has_checkpoint = self.checkpoint.exists() or self.previous_checkpoint.exists()
        resumes = resume and has_checkpoint
        if not (resumes or overwrite) and (taken := [file.name for file in files if file.exists()]):
            advice = "Go on with --resume (resume=True), choose" if has_checkpoint else "Choose"
            raise RunError(
                f"{self.path} holds {', '.join(taken)} already{', but no checkpoint to resume' * resume}. "
                f"{advice} another folder, or replace that run with --force (overwrite=True)."
            )
        clear_abandoned(self.path, [file.name for file in files])
        for file in self.path.iterdir():
            if _LEFTOVER.fullmatch(file.name):
                with suppress(OSError):
                    file.unlink()
        return resumes

    def _take_lock(self) -> None:
        """The system drops such a lock when its process ends, however that happens, and workers do not inherit it."""
        self._lock = (self.path / ".lock").open("ab")
        if sys.platform != "win32":
            try:
                fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # Any other means that the file system has no locks, as on some clusters.
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise RunError(
                        f"Another run is writing to {self.path}. End it, or choose another folder."
                    ) from None

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def write_metrics(self, lines: Sequence[str]) -> None:
        """The whole file each time: appending could tear a line, or repeat one after a resumption."""
        write_atomically(self.metrics, "".join(f"{line}\n" for line in lines).encode())
