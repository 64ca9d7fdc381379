"""A plan on a GPU, ready to run. Once its addresses have settled, the kernels between host steps are one graph.

A run only queues work. If it has checks, it waits for the last of them, and the kernels after that go on meanwhile.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from corundum.backends.codegen.threads import VECTOR_BYTES
from corundum.backends.common.executable import INPUTS, BaseExecutable
from corundum.backends.cuda.runtime import driver
from corundum.backends.cuda.runtime.device import Device, new_event
from corundum.backends.cuda.runtime.driver_calls import CudaGraph, DriverCalls, is_check
from corundum.backends.cuda.runtime.launch import Launch
from corundum.backends.cuda.runtime.lazy_scalar import LazyHostScalar, to_host
from corundum.backends.cuda.runtime.memory import ALIGNMENT
from corundum.backends.cuda.runtime.staging import Staging
from corundum.backends.cuda.runtime.storage import CudaStorage, read, write
from corundum.compiler.passes.overlap import abandon_collectives
from corundum.compiler.plan import BufferView, Instruction, Plan, Role
from corundum.ir.dtypes import Array, uint8
from corundum.ir.errors import LinAlgError
from corundum.ir.primitive import Kind
from corundum.ir.spec import Spec, StridedSpec

FEW_KERNELS = 3
"""So many are launched as quickly as a graph with its stages."""


class CudaExecutable(BaseExecutable):
    def __init__(self, plan: Plan, device: Device) -> None:
        super().__init__(plan)
        self._device = device
        self._homebound = [number for number, place in enumerate(plan.outputs) if place.spec.device == "cpu"]
        self._visitors: dict[int, tuple[int, Any]] = {
            number: (-1, None) for number, strided in enumerate(plan.inputs) if strided.spec.device == "cpu"
        }
        """For each input that is on the processor, the version that was last copied here, and that copy."""
        self._alignments = _alignments(plan)
        self._graphs: list[CudaGraph | None] = []
        self._captured_at: Any = None
        with device:
            self._program = DriverCalls(plan, device)
            self._kept, self._constants = (
                device.allocator.allocate(plan.nbytes[Role.PREPACKED]),
                self._upload_constants(),
            )
            self._staging = self._stage() if sum(map(len, self._repeat)) > FEW_KERNELS else None
        # A library call goes on after a failed check, so it may not write over anything that is to stay whole.
        by_libraries = {p.buffer for step in plan.steps if not isinstance(step.launch, Launch) for p in step.writes}
        exposed = {number for number, place in enumerate(plan.outputs) if place.buffer in by_libraries}
        self._fresh = {*self._homebound, *(() if self._program.last_check is None else exposed)}

    def _upload_constants(self) -> Any:
        contents = np.zeros(self._plan.nbytes[Role.CONSTANT], uint8)
        self._write_constants(contents)
        block = self._device.allocator.allocate(contents.nbytes)
        self._device.upload(contents, block.address)
        return block

    def _stage(self) -> Staging:
        inputs = {base: strided for base, strided in enumerate(self._plan.inputs, INPUTS) if strided.spec.size}
        sizes = enumerate(self._results, INPUTS + len(self._plan.inputs))
        results = {base: StridedSpec(Spec((nbytes,), uint8), (1,)) for base, nbytes in sizes if nbytes}
        watched = [base for base in self._program.repeated_bases() if base < INPUTS or base in inputs | results]
        return Staging(self._device, watched, inputs, results)

    def _residents(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs as kernels need them: on the device, and aligned."""
        residents = list(inputs)
        for number, (version, copy) in self._visitors.items():
            visitor = inputs[number]
            if isinstance(visitor, LazyHostScalar) and visitor.abroad.device is self._device:
                copy = visitor.abroad
            elif visitor.version != version or visitor.shared:
                copy = CudaStorage.mirroring(self._device, visitor.numpy())
                self._visitors[number] = visitor.version, copy
            residents[number] = copy
        for number, alignment in self._alignments:
            if residents[number].address % alignment:
                residents[number] = residents[number].realigned()
        return residents

    def _bases(self, residents: Sequence[Any], results: Sequence[Any]) -> list[int]:
        arena, moving = self._device.arena(self._program.arena_bytes), (*residents, *results)
        regions = arena, self._kept.address, self._constants.address
        return [0, self._device.fault, *regions, *[each.address for each in moving]]

    def _blocks(self, reused: Mapping[int, Any]) -> list[Any]:
        """For each result, new memory or the storage that it overwrites."""
        storages, allocate = self._overwritten(reused), self._device.allocator.allocate
        return [storages.get(result) or allocate(nbytes) for result, nbytes in enumerate(self._results)]

    def run(self, inputs: Sequence[Any], reused: Mapping[int, Any]) -> list[Any]:
        self._require_planned(inputs)
        device, fresh = self._device, self._fresh
        reused = {output: old for output, old in reused.items() if output not in fresh and not old.address % ALIGNMENT}
        with device:
            residents, blocks = self._residents(inputs), self._blocks(reused)
            bases = self._bases(residents, blocks)
            if self._prepare:
                self._prepare_if_stale(inputs, lambda stretch, bases: self._launch([stretch], bases), bases)
            for storage in reused.values():
                storage.renew()
            try:
                passed = self._replay(bases) if self._is_captured(bases) else self._launch(self._repeat, bases)
                if self._program.last_check is not None:
                    driver.call("cuEventSynchronize", device.checked)
                if not passed or device.has_fault:
                    self._raise_fault(bases)
            except BaseException as error:  # Also an interrupt, which must not leave a failed check to stop later runs.
                abandon_collectives(self._plan.steps, error)  # First, as a GPU that has failed fails every call.
                device.clear_fault()
                raise
        outputs = [
            reused.get(output) or CudaStorage(device, blocks[result], blocks[result].address, strided)
            for output, (result, strided) in enumerate(self._outputs)
        ]
        for output in self._homebound:
            outputs[output] = to_host(outputs[output])
        return outputs

    def _is_captured(self, bases: list[int]) -> bool:
        """Whether there are graphs for these bases. They are made if the bases look like staying."""
        if (staging := self._staging) is None:
            return False
        watched, settled = staging.fixed, staging.settle(bases)
        if staging.fixed is not watched:
            self._captured_at = None
        if staging.fixed(bases) == self._captured_at:
            return True
        if settled:
            self._captured_at, self._graphs = None, []
            self._device.collect()
            self._program.bind(staging.staged(bases))
            kernels = ((stretch, self._plan.steps[stretch.start].launch) for stretch in self._repeat)
            self._graphs = [
                CudaGraph(self._program, each, self._device) if launch else None for each, launch in kernels
            ]
            self._captured_at = staging.fixed(bases)
        return settled

    def _replay(self, bases: list[int]) -> bool:
        """As `_launch`, by graphs."""
        assert self._staging is not None
        for ferry in self._staging.inward:
            ferry.cross(bases)
        for stretch, graph in zip(self._repeat, self._graphs, strict=True):
            if graph:
                graph.launch()
            elif not self._on_host(self._plan.steps[stretch.start], self._staging.staged(bases)):
                return False
        for ferry in self._staging.outward:
            ferry.cross(bases)
        return True

    def _launch(self, stretches: Sequence[range], bases: list[int]) -> bool:
        """Kernel by kernel. False if a failed check has kept a host step from running."""
        self._program.bind(bases)
        for stretch in stretches:
            step = self._plan.steps[stretch.start]
            if step.launch:
                self._program.enqueue(stretch)
            elif not self._on_host(step, bases):
                return False
        return True

    def _reference(self, step: Instruction, operands: Sequence[BufferView], bases: Sequence[int]) -> list[Array]:
        assert step.primitive is not None
        arrays = [read(self._device, self._program.address(place, bases), place.strided) for place in operands]
        return step.primitive.compute(arrays, [place.spec for place in step.writes])

    def _on_host(self, step: Instruction, bases: Sequence[int]) -> bool:
        self._device.synchronize()
        if self._device.has_fault:
            return False
        for place, result in zip(step.writes, self._reference(step, step.reads, bases), strict=True):
            write(self._device, self._program.address(place, bases), place.strided, result)
        return True

    def _raise_fault(self, bases: list[int]) -> None:
        """Go through the checks again, by their references, which say what was wrong."""
        self._device.clear_fault()
        assert self._program.last_check is not None
        for number in range(self._repeat[0].start, self._program.last_check + 1):
            if is_check(step := self._plan.steps[number]):
                self._reference(step, step.reads[:1], bases)
            self._launch([range(number, number + 1)], bases)
        raise IndexError("An index was out of range, and another library has changed it since.")

    def time_steps(self, inputs: Sequence[Any]) -> list[float]:
        device, count = self._device, len(self._plan.steps)
        with device:
            residents, blocks = self._residents(inputs), self._blocks({})
            bases, self._prepared_for = self._bases(residents, blocks), None
            events = [(new_event(timed=True), new_event(timed=True)) for _ in range(count)]
            try:
                self._program.bind(bases)
                for number, (step, (start, end)) in enumerate(zip(self._plan.steps, events, strict=True)):
                    driver.call("cuEventRecord", start, device.stream)
                    if step.launch:
                        self._program.enqueue(range(number, number + 1))
                    elif (
                        step.primitive and step.primitive.kind is not Kind.COLLECTIVE
                    ):  # Other ranks may not be timing.
                        with suppress(LinAlgError):  # Made-up matrices are singular.
                            self._on_host(step, bases)
                    driver.call("cuEventRecord", end, device.stream)
                    if is_check(step):  # Made-up indices may fail their check, which then hands on zeros.
                        device.clear_fault()
                device.synchronize()
                return [driver.call("cuEventElapsedTime", start, end) / 1e3 for start, end in events]
            finally:
                for event in (event for pair in events for event in pair):
                    driver.call("cuEventDestroy", event)


def _alignments(plan: Plan) -> list[tuple[int, int]]:
    """The inputs whose kernels count on more than their dtype's alignment, and on how much."""
    needs: dict[int, int] = {}
    for step in plan.steps:
        for place in step.reads if step.launch else ():
            if place.buffer.role is Role.INPUT and place.spec.size:
                generated = VECTOR_BYTES if 1 in place.strides else 1
                need = generated if isinstance(step.launch, Launch) else ALIGNMENT
                needs[place.buffer.position] = max(need, needs.get(place.buffer.position, 1))
    return [(number, need) for number, need in needs.items() if need > 1]
