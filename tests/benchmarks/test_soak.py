"""The soak in small. Each measurement has a new process, whose heap has no holes that a leak could fill unseen."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "benchmarks"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the resident memory from /proc")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=FOLDER, capture_output=True, text=True)


def test_a_short_soak_is_flat():
    done = python("soak.py", "--leg", "steps", "--mode", "compiled", "--steps", "900", "--laps", "3")
    assert done.returncode == 0, done.stdout + done.stderr
    assert " MiB in 900 steps" in done.stdout


def test_a_leak_fails_the_soak():
    leaking = "import soak; kept = []; soak.trainer = lambda _: lambda shape: kept.append(b'x' * 2**20); soak.main()"
    done = python("-c", leaking, "--leg", "shapes", "--mode", "eager", "--shapes", "5")
    assert (done.returncode, done.stdout.split()[-1]) == (1, "GROWS")


CROWDS = """
import mmap
from concurrent.futures import ThreadPoolExecutor

from corundum.backends.cpu.runtime import context
from soak import resident_mib


def begin(arena_bytes):
    taken = context.acquire(arena_bytes)
    taken.arena[:: mmap.PAGESIZE] = taken.scratch[: 1 << 18] = 1
    small.append(bytearray(1 << 10))  # As a call leaves in the caches, so that a freed block is not the heap's last.
    return taken


readings, small = [], []
for lap in range(24):
    with ThreadPoolExecutor(7) as threads:
        crowd = list(threads.map(begin, [(4 << 20) + (lap << 12)] * 7))
    while crowd:
        context.release(crowd.pop(lap % len(crowd)))
    readings.append(resident_mib())
print(max(readings) - readings[0])
"""


def test_the_contexts_of_a_crowd_of_callers_leave_nothing_behind():
    done = python("-c", CROWDS)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) < 2


COMPILING = """
from corundum.backends.dsl import llvm
from soak import resident_mib

for lap in range(2):
    before = resident_mib()
    for number in range(300):
        llvm.load(llvm.object_code(f"define i64 @f{number}() {{ ret i64 {number} }}", llvm.host()), f"f{number}")
print(resident_mib() - before)
"""


def test_kernels_that_are_compiled_and_dropped_leave_next_to_nothing():
    done = python("-c", COMPILING)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) < 1.2  # llvmlite's pass builder loses 1.5 KB each time, which nothing can free.
