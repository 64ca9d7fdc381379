"""The sum of a vector over the processes of a job."""

from typing import Protocol

from corundum.ir.dtypes import Array, float32, float64, int64, uint64
from corundum.ir.primitive import Kind, Primitive, Sample
from corundum.ir.spec import Spec


class Channel(Protocol):
    """The way to the other ranks. All begin the same sums in the same order, and then finish them."""

    def begin_sum(self, label: str, vector: Array) -> None:
        """Start to replace `vector` by its sum, and return at once. It may not be touched until `finish`."""

    def finish(self) -> None:
        """Wait for the sums. This raises on every rank or on none."""

    def abandon(self, error: BaseException) -> None:
        """In place of the rest of a step: let go of the vectors, and make the other ranks' `finish` raise."""


class AllReduce(Primitive):
    """Every rank gets the same bits. Without a `channel`, the process is alone."""

    channel: Channel | None
    label: str
    """What the vector holds, on which the ranks must agree."""
    name = "sum_over_ranks"  # As `host_steps` shows it to users.
    kind, dtypes = Kind.COLLECTIVE, (float32, float64, int64, uint64)
    samples = (Sample((19,), channel=None, label="a sample"),)

    def infer(self, vector: Spec) -> Spec:
        self.require_dtype(vector)
        self.require(vector.ndim == 1, "it needs a vector", vector)
        return vector

    def reference(self, vector: Array) -> Array:
        total = vector.copy()
        if self.channel:
            try:
                self.channel.begin_sum(self.label, total)
                self.channel.finish()
            except BaseException as error:
                self.channel.abandon(error)
                raise
        return total
