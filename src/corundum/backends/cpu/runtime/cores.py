"""How many threads this process should use, and where they should run."""

import ctypes
import math
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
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


def _listed(text: str) -> set[int]:
    """The CPUs of a list such as "0-3,8"."""
    runs = ([*map(int, run.split("-"))] for run in text.split(",") if run.strip())
    return {cpu for run in runs for cpu in range(run[0], run[-1] + 1)}


def nodes_of_threads(root: Path = Path("/")) -> list[set[int]]:
    """For each core in turn, the allowed CPUs of its NUMA node, or none if there is only one node.

    The calling thread's node comes first. So a few threads share one node with their memory, and many threads have
    neighbouring chunks, and their own scratch memory, on the same node from kernel to kernel.
    """
    allowed, lists = allowed_cpus(), sorted(root.glob("sys/devices/system/node/node*/cpulist"))
    nodes = [cpus for file in lists if (cpus := _listed(file.read_text()) & allowed)]
    if len(nodes) < 2:
        return [set()]
    here = ctypes.CDLL(None).sched_getcpu()
    return [cpus for cpus in sorted(nodes, key=lambda cpus: here not in cpus) for _ in range(_physical(cpus, root))]


@contextmanager
def running_on(cpus: set[int]) -> Iterator[None]:
    """Keep this thread to those of `cpus` that it may use, if there are any."""
    if sys.platform != "linux" or not cpus & (before := allowed_cpus()):
        yield
        return
    os.sched_setaffinity(0, cpus & before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
