"""A plan's instructions as calls to the driver, for any addresses of its buffers."""

import weakref
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from corundum.backends.common.buffer_views import round_up
from corundum.backends.cuda.runtime import driver
from corundum.backends.cuda.runtime.device import Device
from corundum.backends.cuda.runtime.launch import Launch
from corundum.backends.cuda.runtime.memory import ALIGNMENT
from corundum.backends.cuda.runtime.modules import function_of, prepared
from corundum.backends.dsl.threads import THREADS
from corundum.compiler.plan import Address, BufferView, Instruction, Plan, Slot
from corundum.ir.dtypes import int64


def is_check(instruction: Instruction) -> bool:
    return instruction.launch is not None and instruction.primitive is not None


class Parameters:
    """The words that kernels are given, and a pointer to each, as the driver wants one to a kernel's first."""

    def __init__(self, count: int) -> None:
        self.words = np.zeros(count, int64)
        self._pointers = self.words.ctypes.data + 8 * np.arange(count, dtype=int64)
        self._start: int = self._pointers.ctypes.data

    def launch(self, function: Any, blocks: int, stream: int, first: int = 0) -> None:
        """The driver copies the kernel's words, which start at `first`, before it returns."""
        driver.call("cuLaunchKernel", function, blocks, 1, 1, THREADS, 1, 1, 0, stream, self._start + 8 * first, 0)


def _operands(plan: Plan, instruction: Instruction) -> list[Address]:
    launch = instruction.launch
    arguments = launch.flat() if isinstance(launch, Launch) else (*instruction.reads, *instruction.writes)
    return [plan.address_of(x) if isinstance(x, BufferView) else Address(Slot.ZERO, x) for x in arguments]


def describe(plan: Plan) -> Hashable:
    """Equal for two plans that make the same calls."""
    return tuple(
        (
            each.launch.entry if isinstance(each.launch, Launch) else each.launch or each.primitive,
            each.chunks,
            tuple(_operands(plan, each)),
            tuple(view.strided for view in (*each.reads, *each.writes)),
        )
        for each in plan.instructions
    )


class DriverCalls:
    """Every argument is a slot plus an offset. The offsets are fixed with the plan, and `bind` gives the slots."""

    def __init__(self, plan: Plan, device: Device) -> None:
        self._plan, self._device = plan, device
        self._code = [self._load(instruction) for instruction in plan.instructions]
        self._workspace = round_up(plan.arena_bytes, ALIGNMENT)
        self.arena_bytes = self._workspace + max((getattr(code, "workspace", 0) for code in self._code), default=0)
        checks = [number for number, instruction in enumerate(plan.instructions) if is_check(instruction)]
        self.last_check = max(checks, default=None)
        words: list[Address] = []
        self._starts = [0]
        for number, instruction in enumerate(plan.instructions):
            if isinstance(instruction.launch, Launch):
                words.append(Address(Slot.FAULT if checks and number >= checks[0] else Slot.ZERO, 0))
            words += _operands(plan, instruction)
            self._starts.append(len(words))
        self._slots, self._offsets = np.array(words, int64).reshape(-1, 2).T.copy()
        self._parameters, self._arena = Parameters(len(words)), 0

    def _load(self, instruction: Instruction) -> Any:
        if isinstance(instruction.launch, Launch):
            return function_of(self._device, instruction.launch.entry)
        return None if instruction.launch is None else prepared(self._device, instruction.launch)

    def used_slots(self) -> list[int]:
        return sorted({int(Slot.ARENA), *self._slots.tolist()})

    def bind(self, slots: Sequence[int]) -> None:
        np.add(np.array(slots, int64)[self._slots], self._offsets, out=self._parameters.words)
        self._arena = slots[Slot.ARENA]

    def address(self, view: BufferView, slots: Sequence[int]) -> int:
        slot, offset = self._plan.address_of(view)
        return slots[slot] + offset

    def enqueue(self, numbers: range, *, capturing: bool = False) -> None:
        device = self._device
        for number in numbers:
            launch, code = self._plan.instructions[number].launch, self._code[number]
            if isinstance(launch, Launch):
                self._parameters.launch(
                    code, self._plan.instructions[number].chunks, device.stream, self._starts[number]
                )
            else:
                addresses = self._parameters.words[self._starts[number] : self._starts[number + 1]].tolist()
                code.enqueue(addresses, self._arena + self._workspace, device.stream)
            if number == self.last_check:
                # Only an external event is a node of the graph, which the CPU can wait for.
                flags = int(driver.api().CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL) if capturing else 0
                driver.call("cuEventRecordWithFlags", device.checked, device.stream, flags)


class CudaGraph:
    """A segment of a plan's kernels, with the addresses that were bound when it was captured."""

    def __init__(self, calls: DriverCalls, numbers: range, device: Device) -> None:
        # In any other mode, a finalizer that frees another library's memory meanwhile would spoil the capture.
        mode = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        driver.call("cuStreamBeginCapture", device.stream, mode)
        try:
            calls.enqueue(numbers, capturing=True)
        except BaseException:
            status, graph = driver.api().cuStreamEndCapture(device.stream)
            if not status:
                driver.call("cuGraphDestroy", graph)
            raise
        graph = driver.call("cuStreamEndCapture", device.stream)
        try:
            self._handle, self._stream = driver.call("cuGraphInstantiate", graph, 0), device.stream
        finally:
            driver.call("cuGraphDestroy", graph)
        destroy = partial(driver.call, "cuGraphExecDestroy", self._handle)
        weakref.finalize(self, device.retired.append, destroy)

    def launch(self) -> None:
        driver.call("cuGraphLaunch", self._handle, self._stream)
