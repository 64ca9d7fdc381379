"""A plan's steps as calls to the driver, for any addresses of its buffers."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from corundum.backends.codegen.threads import THREADS
from corundum.backends.common.buffer_views import round_up
from corundum.backends.common.executable import FAULT, REGIONS, base_of
from corundum.backends.cuda.runtime import driver
from corundum.backends.cuda.runtime.device import Device
from corundum.backends.cuda.runtime.launch import Launch
from corundum.backends.cuda.runtime.memory import ALIGNMENT
from corundum.backends.cuda.runtime.modules import function_of, prepared
from corundum.compiler.plan import Buffer, BufferView, Instruction, Phase, Plan, Role
from corundum.ir.dtypes import int64


def is_check(step: Instruction) -> bool:
    return step.launch is not None and step.primitive is not None


class Parameters:
    """The words that kernels are given, and a pointer to each, as the driver wants one to a kernel's first."""

    def __init__(self, count: int) -> None:
        self.words = np.zeros(count, int64)
        self._pointers = self.words.ctypes.data + 8 * np.arange(count, dtype=int64)
        self._start: int = self._pointers.ctypes.data

    def launch(self, function: Any, blocks: int, stream: int, first: int = 0) -> None:
        """The driver copies the kernel's words, which start at `first`, before it returns."""
        driver.call("cuLaunchKernel", function, blocks, 1, 1, THREADS, 1, 1, 0, stream, self._start + 8 * first, 0)


class DriverCalls:
    """Every argument is a base plus an offset. The offsets are fixed with the plan, and `bind` gives the bases."""

    def __init__(self, plan: Plan, device: Device) -> None:
        self._plan, self._device = plan, device
        self._code = [self._load(step) for step in plan.steps]
        self._workspace = round_up(plan.nbytes[Role.ARENA], ALIGNMENT)
        self.arena_bytes = self._workspace + max((getattr(code, "workspace", 0) for code in self._code), default=0)
        checks = [number for number, step in enumerate(plan.steps) if is_check(step)]
        self.last_check = max(checks, default=None)
        words: list[tuple[int, int]] = []
        self._starts = [0]
        for number, step in enumerate(plan.steps):
            if isinstance(step.launch, Launch):
                words.append((FAULT if checks and number >= checks[0] else 0, 0))
                words += [self._locate(x) if isinstance(x, BufferView) else (0, x) for x in step.launch.flat()]
            else:
                words += map(self._locate, (*step.reads, *step.writes))
            self._starts.append(len(words))
        self._bases, self._offsets = np.array(words, int64).reshape(-1, 2).T.copy()
        self._parameters, self._arena = Parameters(len(words)), 0

    def _load(self, step: Instruction) -> Any:
        if isinstance(step.launch, Launch):
            return function_of(self._device, step.launch.entry)
        return None if step.launch is None else prepared(self._device, step.launch)

    def base(self, buffer: Buffer) -> tuple[int, int]:
        return base_of(self._plan, buffer)

    def _locate(self, place: BufferView) -> tuple[int, int]:
        base, offset = self.base(place.buffer)
        return base, offset + place.offset * place.spec.dtype.itemsize

    def repeated_bases(self) -> list[int]:
        """Those that the steps of every run use."""
        first = sum(step.phase is Phase.PREPARE for step in self._plan.steps)
        return sorted({REGIONS[Role.ARENA], *self._bases[self._starts[first] :].tolist()})

    def bind(self, bases: Sequence[int]) -> None:
        np.add(np.array(bases, int64)[self._bases], self._offsets, out=self._parameters.words)
        self._arena = bases[REGIONS[Role.ARENA]]

    def address(self, place: BufferView, bases: Sequence[int]) -> int:
        base, offset = self._locate(place)
        return bases[base] + offset

    def enqueue(self, numbers: range, *, capturing: bool = False) -> None:
        device = self._device
        for number in numbers:
            launch, code = self._plan.steps[number].launch, self._code[number]
            if isinstance(launch, Launch):
                self._parameters.launch(code, self._plan.steps[number].chunks, device.stream, self._starts[number])
            else:
                addresses = self._parameters.words[self._starts[number] : self._starts[number + 1]].tolist()
                code.enqueue(addresses, self._arena + self._workspace, device.stream)
            if number == self.last_check:
                # Only an external event is a node of the graph, which the processor can wait for.
                flags = int(driver.api().CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL) if capturing else 0
                driver.call("cuEventRecordWithFlags", device.checked, device.stream, flags)


class CudaGraph:
    """A stretch of a program's kernels, with the addresses that were bound when it was captured."""

    def __init__(self, program: DriverCalls, numbers: range, device: Device) -> None:
        # In any other mode, a finalizer that frees another library's memory meanwhile would spoil the capture.
        mode = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        driver.call("cuStreamBeginCapture", device.stream, mode)
        try:
            program.enqueue(numbers, capturing=True)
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
