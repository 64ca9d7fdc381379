"""The sizes of this machine's caches."""

from contextlib import suppress
from pathlib import Path
from typing import Any

_PLAUSIBLE = {
    "1": ("l1_bytes", 16 << 10, 128 << 10),
    "2": ("l2_bytes", 256 << 10, 2 << 20),
    "3": ("l3_bytes", 8 << 20, 512 << 20),
}
"""Blocks are sized within these bounds. A larger L2 is shared by several cores, or made up by a virtual machine."""


def cache_sizes(root: Path = Path("/")) -> dict[str, Any]:
    """As fields of a `Target`, as far as Linux tells them."""
    sizes = {}
    for folder in root.glob("sys/devices/system/cpu/cpu0/cache/index*"):
        with suppress(OSError, ValueError, KeyError):
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            name, least, most = _PLAUSIBLE[level]
            if kind != "Instruction":
                sizes[name] = min(max(int(size.removesuffix("K")) << 10, least), most)
    return sizes
