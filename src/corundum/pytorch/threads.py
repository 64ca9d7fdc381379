"""Running corundum's kernels on PyTorch's OpenMP threads, which would otherwise spin on the cores that ours need."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from corundum.backends.cpu.runtime.pool import Team, borrowed

_PROCESS = os.getpid()
"""OpenMP hangs in a forked child, which therefore uses corundum's own threads."""
_idle: list[Team] = []  # Appending and popping are atomic.


@cache
def _openmp() -> tuple[Any, Any] | None:
    """Of the runtime that PyTorch is linked with. GNU's, Intel's and LLVM's all have these, except on Windows."""
    with suppress(OSError, AttributeError):
        library = ctypes.CDLL(torch._C.__file__)  # A search for a symbol goes on in the libraries that this one needs.
        return library.GOMP_parallel, library.omp_get_thread_num
    return None


class PyTorchThreads:
    """In this context, the calling thread's programs run on the threads that PyTorch's operators would."""

    def __enter__(self) -> None:
        self._outer, self._team = borrowed.team, None
        if (functions := _openmp()) is not None and os.getpid() == _PROCESS:
            try:
                team = _idle.pop()
            except IndexError:
                team = Team(*functions)
            team.threads = torch.get_num_threads()
            borrowed.team = self._team = team

    def __exit__(self, *_: object) -> None:
        if self._team is not None:
            borrowed.team = self._outer
            _idle.append(self._team)
