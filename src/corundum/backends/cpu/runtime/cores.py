"""How many threads this process should use."""

import math
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def _physical(allowed: Collection[int], root: Path) -> int:
    """Two hardware threads of one core share its arithmetic units, so they count once."""
    if sys.platform != "linux":  # psutil counts the whole machine, and Linux can tell of the allowed CPUs alone.
        return min(import_module("psutil").cpu_count(logical=False) or len(allowed), len(allowed))
    cores = set()
    for cpu in allowed:
        try:
            cores.add((root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text())
        except OSError:
            cores.add(str(cpu))
    return len(cores)


def _quotas(root: Path) -> Iterator[float]:
    """The CPU time that each enclosing control group allows, in cores."""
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


def allowed_cpus() -> set[int]:
    return set(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def default_threads(root: Path = Path("/"), neighbours: Sequence[set[int]] = ()) -> int:
    """`neighbours` are the allowed CPUs of the job's other processes on this host, which need their share."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    allowed = allowed_cpus()
    cores = _physical(allowed, root) / (1 + sum(not allowed.isdisjoint(theirs) for theirs in neighbours))
    return max(1, math.floor(min([cores, *(quota / (1 + len(neighbours)) for quota in _quotas(root))])))
