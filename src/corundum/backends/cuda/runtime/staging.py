"""A CUDA graph has its addresses built in, and those of a step's inputs and results may change between runs.

Most do not: parameters and moments are updated in place. Those that keep moving, such as each batch and each loss, get
a staging buffer, which the graph uses in their place. One kernel fills those of all inputs before the graph, and
one empties those of all results after it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.cuda.runtime.device import Device
from corundum.backends.cuda.runtime.driver_calls import Parameters
from corundum.backends.cuda.runtime.launch import Entry, KernelArguments
from corundum.backends.cuda.runtime.modules import function_of
from corundum.backends.cuda.runtime.storage import CudaStorage, extent
from corundum.backends.dsl.threads import THREADS, VECTOR_BYTES, Threads
from corundum.ir.dtypes import uint8, uint32
from corundum.ir.spec import StridedSpec

MOVE_WINDOW = 64
"""A buffer that moves twice within so many runs gets a stage. For one that moves less often, the graph is made anew."""
_MOST_COPIES, _MOST_BLOCKS = 96, 1024


@dataclass(frozen=True)
class CopyKernel:
    """Of bytes, whatever their alignment."""

    def emit(self, k: Threads, given: KernelArguments) -> None:
        source, destination, size = given.source, given.destination, given.size
        thread, threads = k.block * THREADS + k.thread, given.blocks * THREADS
        aligned = (source.address | destination.address) % VECTOR_BYTES == 0
        whole = aligned.select(size - size % VECTOR_BYTES, 0)
        with k.loop(thread * VECTOR_BYTES, whole, threads * VECTOR_BYTES) as byte:
            (destination + byte).cast(uint32).store(0, (source + byte).cast(uint32).load(0, VECTOR_BYTES // 4))
        with k.loop(whole + thread, size, threads) as byte:
            destination.store(byte, source.load(byte))


class _Stage(NamedTuple):
    slot: int
    storage: CudaStorage


class _BatchedCopy:
    """One launch that fills some stages, or empties them."""

    def __init__(self, device: Device, stages: Sequence[_Stage], inward: bool) -> None:
        signature = ("source", uint8), ("destination", uint8), ("size", None), ("blocks", None)
        self._function = function_of(device, Entry(CopyKernel(), signature, members=len(stages)))
        self._parameters, self._blocks, self._stream = Parameters(1 + 5 * len(stages)), 0, device.stream
        self._parameters.words[0] = device.fault
        table = self._parameters.words[1:].reshape(-1, 5)
        self._moving, self._stages = table[:, 1 if inward else 2], []
        for number, (slot, storage) in enumerate(stages):
            below, nbytes = extent(storage.strided)
            blocks = min(ceil_divide(nbytes, 4 * THREADS * VECTOR_BYTES), _MOST_BLOCKS)
            table[number] = self._blocks, storage.address - below, storage.address - below, nbytes, blocks
            self._blocks += blocks
            self._stages.append((number, slot, below))

    def launch(self, slots: Sequence[int]) -> None:
        for number, slot, below in self._stages:
            self._moving[number] = slots[slot] - below
        self._parameters.launch(self._function, self._blocks, self._stream)


class Staging:
    """`watched` are the slots that a graph would have built in. `inputs` and `results` may get stages."""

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

    def _watch(self, slots: Sequence[int]) -> None:
        self._watched, self.fixed = slots, itemgetter(*slots)
        self.inward, self.outward = self._copies(inward=True), self._copies(inward=False)

    def _copies(self, inward: bool) -> list[_BatchedCopy]:
        stages = [stage for stage in self._stages if (stage.slot in self._inputs) == inward]
        starts = range(0, len(stages), _MOST_COPIES)
        return [_BatchedCopy(self._device, stages[start : start + _MOST_COPIES], inward) for start in starts]

    def settle(self, slots: list[int]) -> bool:
        """Take note of a run's slots. Whether all of them without a stage are where they were in the run before."""
        latest, self._latest = self._latest, slots
        self._runs += 1
        if not latest or self.fixed(slots) == self.fixed(latest):
            return bool(latest)
        moved = [slot for slot in self._watched if slots[slot] != latest[slot]]
        since = self._runs - MOVE_WINDOW
        unstable = [slot for slot in moved if slot in self._strided_specs and self._moved_in.get(slot, since) > since]
        self._moved_in |= dict.fromkeys(moved, self._runs)
        if unstable:
            self._stages += [
                _Stage(slot, CudaStorage.blank(self._device, self._strided_specs[slot])) for slot in unstable
            ]
            self._watch([slot for slot in self._watched if slot not in unstable])
        return unstable == moved

    def staged(self, slots: Sequence[int]) -> list[int]:
        """The slots as a graph sees them."""
        stages = {slot: storage.address for slot, storage in self._stages}
        return [stages.get(slot, address) for slot, address in enumerate(slots)]
