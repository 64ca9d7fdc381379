"""The CPU back end: kernels that are generated for this very CPU, and the threads that run them."""

import os

from corundum.backends.common import disk_cache
from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.runtime.pool import get_num_threads, set_num_threads
from corundum.backends.dsl import llvm

__all__ = ["BACKEND", "describe", "get_num_threads", "set_num_threads", "set_winograd"]

BACKEND = CpuBackend()


def set_winograd(enabled: bool) -> None:
    """Allow or forbid Winograd's method for 3x3 convolutions, which is faster and rounds a little more.

    It is allowed unless the environment sets `CORUNDUM_WINOGRAD=0`.
    """
    BACKEND.winograd = bool(enabled)


set_winograd(os.environ.get("CORUNDUM_WINOGRAD") != "0")


def describe() -> dict[str, str]:
    target, entries, problem = BACKEND.target, disk_cache.entries(), disk_cache.problem()
    return {
        "processor": f"{target.cpu} ({target.triple})",
        "target": f"{target.name}, {target.vector_registers} registers of {8 * target.vector_bytes} bits",
        "tile": BACKEND.microkernel,
        "threads": str(get_num_threads()),
        "llvm": llvm.version(),
        "cache": f"{disk_cache.folder()} is {problem}" if problem else str(disk_cache.folder()),
        "cache size": f"{len(entries)} kernels, {sum(status.st_size for _, status in entries) / 1e6:.1f} MB",
    }
