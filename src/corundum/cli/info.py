"""`corundum info`."""

import platform
from importlib.metadata import version

from corundum.backends.cpu import describe


def info() -> None:
    """Show the CPU target, the threads and the kernel cache."""
    rows = {"corundum": version("corundum"), "python": platform.python_version(), **describe()}
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"{name:{width}}  {value}")
