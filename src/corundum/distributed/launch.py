"""Finding out whether a launcher has started this process as one of several, and joining the others."""

import atexit
import os
import signal
import sys
from functools import cache
from importlib import import_module
from typing import Any

from corundum.backends.cpu.runtime.cores import allowed_cpus
from corundum.backends.cpu.runtime.pool import share_cores
from corundum.distributed.channel import MpiChannel
from corundum.ir.errors import RankError
from corundum.wording import install

SWITCH = "CORUNDUM_MPI"
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE")
"""Open MPI; MPICH, Intel MPI, Microsoft MPI and Flux; MVAPICH; jsrun."""
_RANKS = ("PMI_ID", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE", "MPIRUN_RANK")
"""A launcher may leave the size to MPI, but it speaks PMI or PMIx, or is Cray's or MVAPICH's, and says which rank."""

_ALONE = f"If the processes are meant to work apart, set {SWITCH}=0."


def _number(*names: str) -> int | None:
    """The first of these variables that is a number."""
    return next((int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()), None)


def launched_size() -> int | None:
    """How many processes the launcher has started: 1 if there was none, and None if only MPI can tell."""
    if os.environ.get(SWITCH) == "0":
        return 1
    if size := _number(*_SIZES):
        return size
    if os.environ.get(SWITCH) == "1" or "PMI_PORT" in os.environ:
        return None
    # Slurm's count comes after those, as an mpiexec uses srun to start its own daemons. Then torchrun and its like.
    torchrun = _number("WORLD_SIZE") if "RANK" in os.environ else None
    size, rank = max(_number("SLURM_STEP_NUM_TASKS") or 0, torchrun or 0), _number(*_RANKS)
    return None if rank is not None and rank >= size else max(size, 1)


def _require_one_job(mpi: Any, size: int | None) -> None:
    """A library that does not understand the launcher makes a job of each process, which then has no `APPNUM`."""
    world = mpi.COMM_WORLD
    if size is None:
        joined = world.size > 1 or (world.Get_attr(mpi.APPNUM) is not None and not _number(*_RANKS))
    else:
        joined = world.size == size
    if not joined:
        raise RankError(
            f"The launcher started {f'{size} processes' if size else 'this process as a rank'}, but "
            f"{mpi.get_vendor()[0]} sees {world.size if size else 'no job'}. Use the mpiexec of that library, name the "
            f"launcher's own libmpi in MPI4PY_LIBMPI, or give srun the right --mpi. {_ALONE}"
        )


@cache
def current_channel() -> MpiChannel | None:
    """None for a process that is alone, which loads no MPI if it knows so. The first call waits for all the ranks."""
    if (size := launched_size()) == 1:
        return None
    mpi = _library(size)
    _require_one_job(mpi, size)
    os.environ[SWITCH] = "0"  # A child of this process inherits the launcher's variables, but is no rank.
    if mpi.COMM_WORLD.size == 1:
        return None
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise RankError("MPI was built or initialised without threads, and corundum needs MPI_THREAD_SERIALIZED.")
    host = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
    share_cores([theirs for rank, theirs in enumerate(host.allgather(allowed_cpus())) if rank != host.rank])
    communicator = mpi.COMM_WORLD.Dup()  # The script's own messages stay apart from ours.
    channel = MpiChannel(mpi, communicator, host.rank, overlaps=host.size < communicator.size)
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
    mpich = "PMI_SIZE" in os.environ or "PMI_PORT" in os.environ
    if hasattr(sys, "last_value") and mpich and launched_size() != 1 and not _has_looked():
        sys.stdout.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _has_looked() -> bool:
    return bool(current_channel.cache_info().currsize)


def _library(size: int | None) -> Any:
    if "OMPI_COMM_WORLD_SIZE" in os.environ and "MPI4PY_LIBMPI" not in os.environ:
        os.environ.setdefault("MPI4PY_MPIABI", "openmpi")  # mpi4py would prefer the extra's MPICH, which then aborts.
    try:
        return import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # The second is mpi4py's for a missing MPI library.
        raise RankError(
            f"This is one of {size or 'the'} processes that a launcher started, and they need MPI to work together, "
            f"which did not load: {str(error).splitlines()[0]}. {install('mpi')}. {_ALONE}"
        ) from None
