"""`corundum info`."""

import platform

from corundum.backends import cpu, cuda
from corundum.version import __version__


def info() -> None:
    """Show the CPU target, the threads, the kernel cache and the GPUs."""
    rows = {"corundum": __version__, "python": platform.python_version(), **cpu.describe(), **cuda.describe()}
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"{name:{width}}  {value}")
