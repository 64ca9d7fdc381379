"""How many threads this process should use."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def _physical(allowed: Iterable[int], root: Path) -> int:
    """Two hardware threads of one core share its arithmetic units, so they count once."""
    cores = set()
    for cpu in allowed:
        try:
            cores.add((root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text())
        except OSError:
            cores.add(str(cpu))
    return len(cores)


def _quotas(root: Path) -> Iterator[float]:
    """The processor time that each enclosing control group allows, in cores."""
    groups = [Path()]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups += [group, *group.parents]
    for group in set(groups):
        first, second = root / "sys/fs/cgroup/cpu" / group, root / "sys/fs/cgroup" / group
        for files in ([second / "cpu.max"], [first / "cpu.cfs_quota_us", first / "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No limit reads "max", or -1.
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    yield quota / period


def default_threads(root: Path = Path("/")) -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return max(1, math.floor(min([_physical(allowed, root), *_quotas(root)])))
