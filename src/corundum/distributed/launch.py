"""Finding out whether a launcher has started this process as one of several, and joining the others."""

import atexit
import os
import signal
import sys
from functools import cache
from importlib import import_module
from typing import Any

from corundum.backends.cpu.runtime.cores import allowed_processors
from corundum.backends.cpu.runtime.pool import share_cores
from corundum.distributed.channel import MpiChannel
from corundum.ir.errors import RankError
from corundum.wording import install

SWITCH = "CORUNDUM_MPI"
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
"""Open MPI; MPICH and Intel MPI; MVAPICH; srun. That comes last, as an mpiexec uses it to start its own daemons."""

_ALONE = f"If the processes are meant to work apart, set {SWITCH}=0."


def launched_size() -> int:
    """How many processes the launcher has started: 1 if there was none."""
    if os.environ.get(SWITCH) == "0":
        return 1
    return next((int(size) for name in _SIZES if (size := os.environ.get(name, "")).isdecimal()), 1)


@cache
def current_channel() -> MpiChannel | None:
    """None for a process that is alone, which never loads MPI. The first call waits for all the ranks."""
    if (size := launched_size()) < 2:
        return None
    mpi = _library(size)
    if mpi.COMM_WORLD.size != size:
        raise RankError(
            f"The launcher started {size} processes, but {mpi.get_vendor()[0]} sees {mpi.COMM_WORLD.size}. Use the "
            "mpiexec of that library, name the launcher's own libmpi in MPI4PY_LIBMPI, or give srun the right --mpi. "
            f"{_ALONE}"
        )
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise RankError("MPI was built or initialised without threads, and corundum needs MPI_THREAD_SERIALIZED.")
    os.environ[SWITCH] = "0"  # A child of this process inherits the launcher's variables, but is no rank.
    host = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
    share_cores([theirs for rank, theirs in enumerate(host.allgather(allowed_processors())) if rank != host.rank])
    communicator = mpi.COMM_WORLD.Dup()  # The script's own messages stay apart from ours.
    channel = MpiChannel(mpi, communicator, host.rank, overlaps=host.size < size)
    host.Free()
    atexit.register(channel.leave)
    return channel


def passed_to_leader(error: Exception) -> bool:
    """If this is a rank, and not rank 0, tell the others of the error that ends it, for rank 0 to report."""
    channel = current_channel() if _has_looked() else None
    if channel is None or channel.rank == 0:
        return False
    channel.abandon(error)
    return True


@atexit.register
def _end_job_after_early_failure() -> None:
    """MPICH's launcher overlooks a rank that fails before it has joined, unless it dies of a signal."""
    if hasattr(sys, "last_value") and "PMI_SIZE" in os.environ and launched_size() > 1 and not _has_looked():
        sys.stdout.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _has_looked() -> bool:
    return bool(current_channel.cache_info().currsize)


def _library(size: int) -> Any:
    if "OMPI_COMM_WORLD_SIZE" in os.environ and "MPI4PY_LIBMPI" not in os.environ:
        os.environ.setdefault("MPI4PY_MPIABI", "openmpi")  # mpi4py would prefer the extra's MPICH, which then aborts.
    try:
        return import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # The second is mpi4py's for a missing MPI library.
        raise RankError(
            f"This is one of {size} processes that a launcher started, and they need MPI to work together, which did "
            f"not load: {str(error).splitlines()[0]}. {install('mpi')}. {_ALONE}"
        ) from None
