"""A plan on a GPU, ready to run. Once its addresses have settled, the kernels between host steps are one graph.

A run only queues work. If it has checks, it waits for the last of them, and the kernels after that go on meanwhile.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

from corundum.backends.common.weight_cache import PackedWeights, Packer, shared_packer
from corundum.backends.cuda.runtime import driver
from corundum.backends.cuda.runtime.device import Device, new_event
from corundum.backends.cuda.runtime.driver_calls import CudaGraph, DriverCalls, describe, is_check
from corundum.backends.cuda.runtime.launch import Launch
from corundum.backends.cuda.runtime.lazy_scalar import LazyHostScalar, to_host
from corundum.backends.cuda.runtime.memory import ALIGNMENT
from corundum.backends.cuda.runtime.staging import Staging
from corundum.backends.cuda.runtime.storage import CudaStorage, read, write
from corundum.backends.dsl.threads import VECTOR_BYTES
from corundum.compiler.passes.overlap import abandon_collectives
from corundum.compiler.plan import BufferView, Instruction, Plan, Role, Slot
from corundum.ir.dtypes import Array, uint8
from corundum.ir.errors import LinAlgError
from corundum.ir.primitive import Kind
from corundum.ir.spec import Spec, StridedSpec

FEW_KERNELS = 3
"""So many are launched as quickly as a graph with its stages."""


class CudaExecutable:
    def __init__(self, plan: Plan, device: Device, *, graphs: bool = True) -> None:
        self._plan, self._device, self._inputs = plan, device, plan.inputs
        results = plan.results
        self._results = [buffer.nbytes for buffer in results]
        self._outputs = [(results[view.buffer], view.strided) for view in plan.outputs]
        self._segments = _segments(plan.instructions)
        self._host_outputs = [number for number, view in enumerate(plan.outputs) if view.spec.device == "cpu"]
        self._host_inputs: dict[int, tuple[int, Any]] = {
            number: (-1, None) for number, strided in enumerate(plan.inputs) if strided.spec.device == "cpu"
        }
        """For each input that is on the CPU, the version that was last copied here, and that copy."""
        self._alignments = _alignments(plan)
        self._graphs: list[CudaGraph | None] = []
        self._captured_at: Any = None
        self._weights = PackedWeights([(self._packer(each.plan), each.sources) for each in plan.prepacks])
        with device:
            self._calls, self._constants = DriverCalls(plan, device), device.allocator.allocate(plan.constant_bytes)
            device.upload(plan.constants(), self._constants.address)
            self._staging = self._stage() if graphs and len(plan.instructions) > FEW_KERNELS else None
        # A library call goes on after a failed check, so it may not write over anything that is to stay whole.
        calls = (each for each in plan.instructions if not isinstance(each.launch, Launch))
        by_libraries = {view.buffer for instruction in calls for view in instruction.writes}
        exposed = {number for number, view in enumerate(plan.outputs) if view.buffer in by_libraries}
        self._fresh = {*self._host_outputs, *(() if self._calls.last_check is None else exposed)}

    def _packer(self, plan: Plan) -> Packer:
        """It serves many weights, so its addresses never settle for a graph."""
        description = type(self), self._device, tuple(plan.inputs), plan.constants().tobytes(), describe(plan)
        return shared_packer(description, partial(type(self), plan, self._device, graphs=False))

    def retained(self) -> dict[object, int]:
        return {self: self._plan.constant_bytes} | {entry: entry.nbytes for entry in self._weights.entries}

    def at(self, values: tuple[Any, ...]) -> "CudaExecutable":
        raise AssertionError("a plan for a GPU has no symbolic sizes")

    def warm(self, inputs: Sequence[Any]) -> None:
        """Loading has compiled the kernels, and the rest depends on where a run's operands are."""

    def new_outputs(self) -> list[CudaStorage]:
        return [CudaStorage.blank(self._device, strided) for _, strided in self._outputs]

    def _stage(self) -> Staging:
        inputs = {slot: strided for slot, strided in enumerate(self._plan.inputs, Slot.INPUTS) if strided.spec.size}
        sizes = enumerate(self._results, Slot.INPUTS + len(self._plan.inputs))
        results = {slot: StridedSpec(Spec((nbytes,), uint8), (1,)) for slot, nbytes in sizes if nbytes}
        empty = set(range(Slot.INPUTS, Slot.INPUTS + len(self._plan.inputs) + len(self._results))) - {*inputs, *results}
        return Staging(self._device, [slot for slot in self._calls.used_slots() if slot not in empty], inputs, results)

    def _device_inputs(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs as kernels need them: on the device, and aligned."""
        ready = list(inputs)
        for number, (version, copy) in self._host_inputs.items():
            storage = inputs[number]
            if isinstance(storage, LazyHostScalar) and storage.device_storage.device is self._device:
                copy = storage.device_storage
            elif storage.version != version or storage.shared:
                copy = CudaStorage.mirroring(self._device, storage.numpy())
                self._host_inputs[number] = storage.version, copy
            ready[number] = copy
        for number, alignment in self._alignments:
            if ready[number].address % alignment:
                ready[number] = ready[number].realigned()
        return ready

    def _slots(self, inputs: Sequence[Any], results: Sequence[Any], packed: Sequence[int]) -> list[int]:
        moving = [each.address for each in (*inputs, *results)]
        return [
            0,
            self._device.fault,
            self._device.arena(self._calls.arena_bytes),
            self._constants.address,
            *moving,
            *packed,
        ]

    def _blocks(self, reused: Mapping[int, Any]) -> list[Any]:
        """For each result, new memory or the storage that it overwrites."""
        storages = {self._outputs[output][0]: storage for output, storage in reused.items()}
        allocate = self._device.allocator.allocate
        return [storages.get(result) or allocate(nbytes) for result, nbytes in enumerate(self._results)]

    def run(self, inputs: Sequence[Any], reused: Mapping[int, Any]) -> list[Any]:
        specs = [storage.strided for storage in inputs]
        if specs != self._inputs:
            raise ValueError("These are not the inputs that the blueprint was planned for.")
        self._inputs = specs  # The very same objects compare faster next time.
        device, fresh, packed = self._device, self._fresh, self._weights.bind(inputs)
        reused = {output: old for output, old in reused.items() if output not in fresh and not old.address % ALIGNMENT}
        with device:
            ready, blocks = self._device_inputs(inputs), self._blocks(reused)
            slots = self._slots(ready, blocks, packed.addresses)
            for storage in reused.values():
                storage.renew()
            try:
                passed = self._replay(slots) if self._is_captured(slots) else self._launch(self._segments, slots)
                if self._calls.last_check is not None:
                    driver.call("cuEventSynchronize", device.checked)
                if not passed or device.has_fault:
                    self._raise_fault(slots)
            except BaseException as error:  # Also an interrupt, which must not leave a failed check to stop later runs.
                # First, as a GPU that has failed fails every call.
                abandon_collectives((each.primitive for each in self._plan.instructions), error)
                device.clear_fault()
                raise
        outputs = [
            reused.get(output) or CudaStorage(device, blocks[result], blocks[result].address, strided)
            for output, (result, strided) in enumerate(self._outputs)
        ]
        for output in self._host_outputs:
            outputs[output] = to_host(outputs[output])
        return outputs

    def _is_captured(self, slots: list[int]) -> bool:
        """Whether there are graphs for these slots. They are made if the addresses look like staying."""
        if (staging := self._staging) is None:
            return False
        watched, settled = staging.fixed, staging.settle(slots)
        if staging.fixed is not watched:
            self._captured_at = None
        if staging.fixed(slots) == self._captured_at:
            return True
        if settled:
            self._captured_at, self._graphs = None, []
            self._device.collect()
            self._calls.bind(staging.staged(slots))
            kernels = ((segment, self._plan.instructions[segment.start].launch) for segment in self._segments)
            self._graphs = [CudaGraph(self._calls, each, self._device) if launch else None for each, launch in kernels]
            self._captured_at = staging.fixed(slots)
        return settled

    def _replay(self, slots: list[int]) -> bool:
        """As `_launch`, by graphs."""
        assert self._staging is not None
        for copy in self._staging.inward:
            copy.launch(slots)
        for segment, graph in zip(self._segments, self._graphs, strict=True):
            if graph:
                graph.launch()
            elif not self._on_host(self._plan.instructions[segment.start], self._staging.staged(slots)):
                return False
        for copy in self._staging.outward:
            copy.launch(slots)
        return True

    def _launch(self, segments: Sequence[range], slots: list[int]) -> bool:
        """Kernel by kernel. False if a failed check has kept a host step from running."""
        self._calls.bind(slots)
        for segment in segments:
            instruction = self._plan.instructions[segment.start]
            if instruction.launch:
                self._calls.enqueue(segment)
            elif not self._on_host(instruction, slots):
                return False
        return True

    def _reference(self, instruction: Instruction, operands: Sequence[BufferView], slots: Sequence[int]) -> list[Array]:
        assert instruction.primitive is not None
        arrays = [read(self._device, self._calls.address(view, slots), view.strided) for view in operands]
        return instruction.primitive.compute(arrays, [view.spec for view in instruction.writes])

    def _on_host(self, instruction: Instruction, slots: Sequence[int]) -> bool:
        self._device.synchronize()
        if self._device.has_fault:
            return False
        for view, result in zip(
            instruction.writes, self._reference(instruction, instruction.reads, slots), strict=True
        ):
            write(self._device, self._calls.address(view, slots), view.strided, result)
        return True

    def _raise_fault(self, slots: list[int]) -> None:
        """Go through the checks again, by their references, which say what was wrong."""
        self._device.clear_fault()
        assert self._calls.last_check is not None
        for number in range(self._calls.last_check + 1):
            if is_check(instruction := self._plan.instructions[number]):
                self._reference(instruction, instruction.reads[:1], slots)
            self._launch([range(number, number + 1)], slots)
        raise IndexError("An index was out of range, and another library has changed it since.")

    def time_instructions(self, inputs: Sequence[Any], reused: Mapping[int, Any]) -> list[float]:
        device, count = self._device, len(self._plan.instructions)
        packed = self._weights.bind(inputs)
        with device:
            ready, blocks = self._device_inputs(inputs), self._blocks(reused)
            slots = self._slots(ready, blocks, packed.addresses)
            events = [(new_event(timed=True), new_event(timed=True)) for _ in range(count)]
            try:
                self._calls.bind(slots)
                for number, (instruction, (start, end)) in enumerate(zip(self._plan.instructions, events, strict=True)):
                    driver.call("cuEventRecord", start, device.stream)
                    if instruction.launch:
                        self._calls.enqueue(range(number, number + 1))
                    elif instruction.primitive and instruction.primitive.kind is not Kind.COLLECTIVE:
                        # Other ranks may not be timing.
                        with suppress(LinAlgError):  # Made-up matrices are singular.
                            self._on_host(instruction, slots)
                    driver.call("cuEventRecord", end, device.stream)
                    if is_check(instruction):  # Made-up indices may fail their check, which then hands on zeros.
                        device.clear_fault()
                device.synchronize()
                return [driver.call("cuEventElapsedTime", start, end) / 1e3 for start, end in events]
            finally:
                for event in (event for pair in events for event in pair):
                    driver.call("cuEventDestroy", event)


def _segments(instructions: Sequence[Instruction]) -> list[range]:
    """The instructions, cut into single host steps and unbroken runs of kernels."""
    runs = groupby(range(len(instructions)), lambda number: instructions[number].launch is not None or -1 - number)
    return [range(run[0], run[-1] + 1) for run in (list(members) for _, members in runs)]


def _alignments(plan: Plan) -> list[tuple[int, int]]:
    """The inputs whose kernels count on more than their dtype's alignment, and on how much."""
    needs: dict[int, int] = {}
    for instruction in plan.instructions:
        for view in instruction.reads if instruction.launch else ():
            if view.buffer.role is Role.INPUT and view.spec.size:
                generated = VECTOR_BYTES if 1 in view.strides else 1
                need = generated if isinstance(instruction.launch, Launch) else ALIGNMENT
                number = plan.addresses[view.buffer].slot - Slot.INPUTS
                needs[number] = max(need, needs.get(number, 1))
    return [(number, need) for number, need in needs.items() if need > 1]
