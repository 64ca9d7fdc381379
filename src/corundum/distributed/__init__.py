"""Data parallelism over MPI, for a training loop of your own. `fit` needs none of it.

Without a launcher, such as `mpiexec` or `srun`, the same script runs as one process and never loads MPI.

The first call of a function here waits for all ranks. A launcher is detected from the variables of PMI, PMIx, Open MPI,
MVAPICH, Slurm, `jsrun` and Cray. `RankError` is raised if MPI is then missing or does not see its ranks.

In `fit`:

- Every rank starts with rank 0's weights and its own random stream. Callbacks run on every rank.
- Each rank's loss is weighted by its samples. With class weights or ignored labels, it divides by its own count.
- Batch norm uses each rank's own slice. Running statistics are averaged in every step, except in evaluation mode. Other
  saved buffers become rank 0's after each epoch.
- Clipping and loss scaling see the averaged gradient, so all ranks skip the same steps.
- Resuming is exact with the same number of ranks. Only rank 0's host needs the run's folder.
- Ctrl-C or SIGTERM on any rank stops all after the same batch, and rank 0 saves, if the run has a folder.
- `OMP_NUM_THREADS` and `set_num_threads` override the division of a host's cores.
"""

from corundum.distributed.ranks import barrier, get_local_rank, get_rank, get_world_size, sum_over_ranks
from corundum.distributed.replicas import average_gradients, replicate
from corundum.ir.errors import RankError

__all__ = [
    "RankError",
    "average_gradients",
    "barrier",
    "get_local_rank",
    "get_rank",
    "get_world_size",
    "replicate",
    "sum_over_ranks",
]
