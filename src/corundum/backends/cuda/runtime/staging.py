"""A CUDA graph has its addresses built in, and those of a step's inputs and results may change between runs.

Most do not: parameters and moments are updated in place. Those that keep moving, such as each batch and each loss, get
a *stage*: memory that the graph uses in their place. One kernel fills the stages of all inputs before the graph, and
one empties those of all results after it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from corundum.backends.codegen.threads import THREADS, VECTOR_BYTES, Threads
from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.cuda.runtime.device import Device
from corundum.backends.cuda.runtime.driver_calls import Parameters
from corundum.backends.cuda.runtime.launch import Entry, Given
from corundum.backends.cuda.runtime.modules import function_of
from corundum.backends.cuda.runtime.storage import CudaStorage, extent
from corundum.ir.dtypes import uint8, uint32
from corundum.ir.spec import StridedSpec

PATIENCE = 64
"""A buffer that moves twice within so many runs gets a stage. For one that moves less often, the graph is made anew."""
_MOST_COPIES, _MOST_BLOCKS = 96, 1024


@dataclass(frozen=True)
class Copying:
    """Of bytes, whatever their alignment."""

    def emit(self, k: Threads, given: Given) -> None:
        source, destination, size = given.source, given.destination, given.size
        thread, threads = k.block * THREADS + k.thread, given.blocks * THREADS
        aligned = (source.address | destination.address) % VECTOR_BYTES == 0
        whole = aligned.select(size - size % VECTOR_BYTES, 0)
        with k.loop(thread * VECTOR_BYTES, whole, threads * VECTOR_BYTES) as byte:
            (destination + byte).cast(uint32).store(0, (source + byte).cast(uint32).load(0, VECTOR_BYTES // 4))
        with k.loop(whole + thread, size, threads) as byte:
            destination.store(byte, source.load(byte))


class _Stage(NamedTuple):
    base: int
    storage: CudaStorage


class _Ferry:
    """One launch that fills some stages, or empties them."""

    def __init__(self, device: Device, stages: Sequence[_Stage], inward: bool) -> None:
        signature = ("source", uint8), ("destination", uint8), ("size", None), ("blocks", None)
        self._function = function_of(device, Entry(Copying(), signature, members=len(stages)))
        self._parameters, self._blocks, self._stream = Parameters(1 + 5 * len(stages)), 0, device.stream
        self._parameters.words[0] = device.fault
        table = self._parameters.words[1:].reshape(-1, 5)
        self._moving, self._stages = table[:, 1 if inward else 2], []
        for number, (base, storage) in enumerate(stages):
            below, nbytes = extent(storage.strided)
            blocks = min(ceil_divide(nbytes, 4 * THREADS * VECTOR_BYTES), _MOST_BLOCKS)
            table[number] = self._blocks, storage.address - below, storage.address - below, nbytes, blocks
            self._blocks += blocks
            self._stages.append((number, base, below))

    def cross(self, bases: Sequence[int]) -> None:
        for number, base, below in self._stages:
            self._moving[number] = bases[base] - below
        self._parameters.launch(self._function, self._blocks, self._stream)


class Staging:
    """`watched` are the bases that a graph would have built in. `inputs` and `results` may get stages."""

    def __init__(
        self,
        device: Device,
        watched: Sequence[int],
        inputs: Mapping[int, StridedSpec],
        results: Mapping[int, StridedSpec],
    ) -> None:
        self._device, self._inputs, self._strided_specs = device, inputs, {**inputs, **results}
        self._stages: list[_Stage] = []
        self._moved_in: dict[int, int] = {}
        self._runs, self._latest = 0, list[int]()
        self._watch(watched)

    def _watch(self, bases: Sequence[int]) -> None:
        self._watched, self.fixed = bases, itemgetter(*bases)
        self.inward, self.outward = self._ferries(inward=True), self._ferries(inward=False)

    def _ferries(self, inward: bool) -> list[_Ferry]:
        stages = [stage for stage in self._stages if (stage.base in self._inputs) == inward]
        starts = range(0, len(stages), _MOST_COPIES)
        return [_Ferry(self._device, stages[start : start + _MOST_COPIES], inward) for start in starts]

    def settle(self, bases: list[int]) -> bool:
        """Take note of a run's bases. Whether all of them without a stage are where they were in the run before."""
        latest, self._latest = self._latest, bases
        self._runs += 1
        if not latest or self.fixed(bases) == self.fixed(latest):
            return bool(latest)
        moved = [base for base in self._watched if bases[base] != latest[base]]
        since = self._runs - PATIENCE
        restless = [base for base in moved if base in self._strided_specs and self._moved_in.get(base, since) > since]
        self._moved_in |= dict.fromkeys(moved, self._runs)
        if restless:
            self._stages += [
                _Stage(base, CudaStorage.blank(self._device, self._strided_specs[base])) for base in restless
            ]
            self._watch([base for base in self._watched if base not in restless])
        return restless == moved

    def staged(self, bases: Sequence[int]) -> list[int]:
        """The bases as a graph sees them."""
        stages = {base: storage.address for base, storage in self._stages}
        return [stages.get(base, address) for base, address in enumerate(bases)]
