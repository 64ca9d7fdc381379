import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
PATIENCE = 240
"""Seconds after which a job counts as hanging. A cold kernel cache on a busy machine takes a good part of them."""


class Job(subprocess.Popen):
    def end(self):
        """The exit code, and all that the ranks printed."""
        output, _ = self.communicate(timeout=PATIENCE)
        return self.returncode, output

    def succeed(self):
        code, output = self.end()
        assert code == 0, output
        return output

    def stop(self):
        for how in (self.terminate, self.kill):  # The second takes the ranks along, if the first has not.
            if self.poll() is None:
                how()
                try:
                    self.wait(5)
                except subprocess.TimeoutExpired:
                    continue


@pytest.fixture
def mpiexec():
    found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if found is None and sys.platform == "win32":
        pytest.skip("The mpi extra brings no mpiexec on Windows.")
    return found


@pytest.fixture
def launch(tmp_path, mpiexec):
    """Starts a program of `programs/`, or a module, on real ranks. One rank is a plain process."""

    def start(ranks, program, *arguments):
        launcher = [mpiexec, "-n", ranks] if ranks > 1 else []
        target = [PROGRAMS / program] if program.endswith(".py") else ["-m", program]
        command = [str(word) for word in (*launcher, sys.executable, *target, *arguments)]
        environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        job = jobs.enter_context(Job(command, cwd=tmp_path, env=environment, text=True, **streams))
        jobs.callback(job.stop)
        return job

    with ExitStack() as jobs:
        yield start
