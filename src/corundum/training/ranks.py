"""The processes that train one model together, as the loop sees them."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeVar

from corundum import nn
from corundum.distributed import get_rank, get_world_size, replicate
from corundum.distributed.launch import current_channel
from corundum.distributed.replicas import (
    combine,
    copy_from_leader,
    numbered,
    running_statistics,
    saved_buffers,
    spread_random_streams,
)
from corundum.ir.dtypes import Array
from corundum.primitives.collectives import AllReduce
from corundum.tensor import Tensor

R = TypeVar("R")


class Ranks:
    """Every rank calls the same methods in the same order. With one rank they do not communicate.

    The channel is no attribute: a compiled step would watch its state.
    """

    def __init__(self) -> None:
        self.rank, self.size = get_rank(), get_world_size()

    @property
    def is_leader(self) -> bool:
        """Whether this is the rank that reports and saves."""
        return self.rank == 0

    def start(self, model: nn.Module) -> None:
        """Give every rank the leader's weights, and a random stream of its own."""
        replicate(model)

    def sum_gradients(self, parameters: Sequence[Tensor], model: nn.Module, share: float) -> None:
        """Sum the gradients of a loss that was weighted by this rank's `share`, and average the running statistics."""
        if channel := current_channel():
            combine(channel, numbered(parameters), float(share > 0), running_statistics(model), share)

    def after_batch(self, samples: int) -> None:
        """Unequal slices draw unequal amounts of random numbers, and only the leader's stream is ever saved."""
        if (channel := current_channel()) and (samples % self.size or samples < 2 * self.size):
            spread_random_streams(channel)

    def share_buffers(self, model: nn.Module) -> None:
        """Give every rank the leader's, as some that training changes may not be running statistics."""
        if channel := current_channel():
            copy_from_leader(channel, saved_buffers(model))

    def sum(self, values: Array) -> Array:
        return AllReduce(current_channel(), "the metrics").reference(values.ravel()).reshape(values.shape)

    def any_flags(self, flags: int) -> int:
        """The bits that any rank has set."""
        channel = current_channel()
        return reduce(operator.or_, channel.gather("the others between steps", flags)) if channel else flags

    def collect(self, value: R) -> list[R]:
        """Every rank's."""
        channel = current_channel()
        return channel.collect("a report from each rank", value) if channel else [value]

    def on_leader(self, function: Callable[[], R]) -> R:
        """Only the leader calls `function`. Every rank gets its result, or its exception."""
        if not (channel := current_channel()):
            return function()
        outcome: R | Exception | None = None
        if self.is_leader:
            try:
                outcome = function()
            except Exception as error:
                outcome = error
        outcome = channel.broadcast("rank 0's work", outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[return-value]
