"""Which rank this is, and what a script needs of the others. A process that is alone is rank 0 of 1."""

from corundum.distributed.buckets import Summand, summed
from corundum.distributed.launch import current_channel
from corundum.distributed.replicas import require_outside_step
from corundum.ir.dtypes import int64, is_floating, uint64
from corundum.ir.spec import row_major
from corundum.tensor import Tensor, no_grad


def get_rank() -> int:
    """This process's number in the job, from 0."""
    return channel.rank if (channel := current_channel()) else 0


def get_world_size() -> int:
    """How many processes the job has."""
    return channel.size if (channel := current_channel()) else 1


def get_local_rank() -> int:
    """This process's number among those on its host, as for choosing a GPU."""
    return channel.local_rank if (channel := current_channel()) else 0


def barrier() -> None:
    """Wait until every rank has come here."""
    require_outside_step("barrier")
    if channel := current_channel():
        channel.gather("the others at a barrier")


@no_grad()
def sum_over_ranks(x: Tensor, /) -> Tensor:
    """The elementwise sum of every rank's `x`, without a gradient. Bools and small integers give int64."""
    if not isinstance(x, Tensor):
        raise TypeError(f"sum_over_ranks takes a tensor, not a {type(x).__name__}. Make one with corundum.asarray.")
    x = x.detach() if is_floating(x.dtype) or x.dtype == uint64 else x.astype(int64)
    channel = current_channel()
    return Tensor(summed(channel, [Summand("a tensor", x, row_major(x.ndim))])[0] if channel else x)
