import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from corundum.backends.cpu.runtime import cores, pool
from corundum.backends.cpu.runtime.cores import default_threads


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sixteen hardware threads on eight cores, and a way to add files to its file system."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    for cpu in range(16):
        write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu % 8},{cpu % 8 + 8}\n")
    return write


def test_physical_cores_within_the_affinity(machine, tmp_path, monkeypatch):
    assert default_threads(tmp_path) == 8
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 8})
    assert default_threads(tmp_path) == 3


@pytest.mark.parametrize("platform", ["win32", "darwin"])
@pytest.mark.parametrize(("counted", "threads"), [(6, 6), (None, 16)])
def test_other_systems_ask_psutil(machine, tmp_path, monkeypatch, platform, counted, threads):
    monkeypatch.setattr(cores, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setitem(sys.modules, "psutil", SimpleNamespace(cpu_count=lambda logical: 16 if logical else counted))
    assert default_threads(tmp_path) == threads


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"jobs/cpu.max": "350000 100000\n", "jobs/mine/cpu.max": "max 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_the_quota_of_any_enclosing_control_group(machine, tmp_path, files, threads):
    machine("proc/self/cgroup", "0::/jobs/mine\n")
    for name, text in files.items():
        machine(f"sys/fs/cgroup/{name}", text)
    assert default_threads(tmp_path) == threads


def test_ranks_divide_the_cores_and_the_quota_that_they_share(machine, tmp_path, monkeypatch):
    anywhere = set(range(16))
    assert [default_threads(tmp_path, [anywhere] * others) for others in (1, 2, 20)] == [4, 2, 1]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})  # Two ranks are bound to each socket.
    bound = [{0, 1, 2, 3}, {4, 5, 6, 7}, {4, 5, 6, 7}]
    assert default_threads(tmp_path, bound) == 2
    assert default_threads(tmp_path, bound[2:]) == 4
    machine("sys/fs/cgroup/cpu.max", "600000 100000\n")
    assert default_threads(tmp_path, bound[2:]) == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert default_threads(tmp_path, bound) == 5


@pytest.mark.parametrize(("setting", "threads"), [("5", 5), ("3,2", 3), ("", 8), ("many", 8), ("0", 8)])
def test_omp_num_threads(machine, tmp_path, monkeypatch, setting, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert default_threads(tmp_path) == threads


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of its nodes")
def test_threads_fill_the_callers_node_first(machine, tmp_path, monkeypatch):
    machine("sys/devices/system/node/node0/cpulist", "0-3,8-11\n")
    assert cores.nodes_of_threads(tmp_path) == [set()]
    machine("sys/devices/system/node/node1/cpulist", "4-7,12-15\n")
    machine("sys/devices/system/node/node2/cpulist", "\n")  # Memory alone.
    monkeypatch.setattr(cores.ctypes, "CDLL", lambda _: SimpleNamespace(sched_getcpu=lambda: 13))
    assert cores.nodes_of_threads(tmp_path) == [{4, 5, 6, 7, 12, 13, 14, 15}] * 4 + [{0, 1, 2, 3, 8, 9, 10, 11}] * 4


@pytest.mark.skipif(sys.platform != "linux" or len(cores.allowed_cpus()) < 2, reason="needs two CPUs of Linux")
def test_a_worker_stays_on_its_node_and_the_caller_is_left_free(monkeypatch):
    allowed, before = cores.allowed_cpus(), set(Path("/proc/self/task").iterdir())
    monkeypatch.setattr(pool, "nodes_of_threads", lambda: [{min(allowed)}, {max(allowed)}])
    pool.ThreadPool()._resize(2)
    assert [os.sched_getaffinity(int(new.name)) for new in set(Path("/proc/self/task").iterdir()) - before] == [
        {max(allowed)}
    ]
    assert cores.allowed_cpus() == allowed
