"""Stands where `cuda.bindings.driver` stands, for two GPUs that do not exist.

Queued work runs as late as CUDA allows: when somebody waits for it. So a missing wait reads stale memory, and memory
that is reused too early spoils a result. The arguments of every kind of call also go through the real bindings, which
convert them before they find that there is no driver.
"""

# ruff: noqa: N802
import ctypes
import os
import re
import threading
from collections import Counter, deque
from contextlib import suppress
from functools import wraps
from itertools import count

import numpy as np
from cuda.bindings import driver as real

from corundum.backends.dsl.threads import THREADS
from emulation.assembler import ARCHITECTURES, cubin
from emulation.memory import ANYONE, Memory, Violation, require
from emulation.threads import Kernel, Processor

SUCCESS = real.CUresult.CUDA_SUCCESS
GPUS = (("Emulated H100", 9, 0, 132), ("Emulated A100", 8, 0, 108))
LEGACY_STREAM = 1
MODULE_BYTES = 1 << 20
"""The free memory without which no code loads."""


class Stream:
    def __init__(self, device):
        self.device, self.queue, self.queued, self.done = device, deque(), 0, 0
        self.capture = None

    def run(self, until=None):
        while self.done < (self.queued if until is None else until):
            self.done += 1
            self.queue.popleft()()


class Event:
    def __init__(self, device, timed):
        self.device, self.timed, self.stream, self.ticket, self.time = device, timed, None, 0, None


def entry(*, context=True, capturable=True):
    """A function of the driver, which may need a current context, and may be illegal while its thread captures."""

    def decorate(method):
        @wraps(method)
        def checked(self, *arguments):
            name = method.__name__
            if (kinds := (name, *map(type, arguments))) not in self._converted:
                with suppress(RuntimeError):  # There is no driver. A wrong argument is a TypeError.
                    getattr(real, name)(*arguments)
                self._converted.add(kinds)
            if os.getpid() != self._process:  # The driver does not survive a fork.
                return real.CUresult.CUDA_ERROR_NOT_INITIALIZED, None
            require(not context or self.current_device is not None, f"{name} needs a current context")
            require(capturable or not self.capturing, f"{name} is illegal during a capture")
            with self._lock:
                self.calls[name] += 1
                result = method(self, *arguments)
            if isinstance(result, real.CUresult):
                return result, None
            return (SUCCESS, *(() if result is None else result if isinstance(result, tuple) else [result]))

        return checked

    return decorate


class Driver:
    def __init__(self):
        self.memory, self.calls, self.capacity, self.version = Memory(), Counter(), 1 << 30, 13000
        self.entries = {}
        """The description of each kernel whose PTX has been asked for, by name."""
        self._processor, self._converted, self._lock = Processor(self.memory), set(), threading.RLock()
        self._local, self._handles, self._numbers = threading.local(), {LEGACY_STREAM: Stream(0)}, count(0x1000, 8)
        self._clock, self._process = count(), os.getpid()

    def __getattr__(self, name):
        if name.startswith("cu"):
            raise Violation(f"the emulated driver lacks {name}")
        return getattr(real, name)

    @property
    def accesses(self):
        return self._processor.accesses

    @property
    def _contexts(self):
        return vars(self._local).setdefault("contexts", [])

    @property
    def current_device(self):
        return self._contexts[-1] if self._contexts else None

    @property
    def capturing(self):
        return getattr(self._local, "capturing", False)

    @property
    def graphs(self):
        """How many executable graphs there are."""
        return sum(isinstance(each, tuple) for each in self._handles.values())

    def _new(self, kind, thing):
        self._handles[number := next(self._numbers)] = thing
        return kind(number)

    def _get(self, handle, kind):
        found = self._handles.get(int(handle))
        require(isinstance(found, kind), f"{handle} is no live {kind.__name__}")
        return found

    def _stream(self, handle):
        stream = self._get(handle, Stream)
        require(stream.device == self.current_device, "the stream is another context's")
        return stream

    def foreign_stream(self, device=0):
        """One of another library."""
        return int(self._new(real.CUstream, Stream(device)))

    def _foreign_free(self):
        """What another library's finalizer may do in any thread, whenever Python collects garbage."""
        require(not self.capturing or self._local.relaxed, "freeing memory spoils a capture that is not relaxed")

    def finish(self, stream):
        """Wait for any stream, as its own library would."""
        self._get(stream, Stream).run()

    def pending(self, stream):
        return len(self._get(stream, Stream).queue)

    def enqueue(self, stream, work, reads=(), writes=()):
        def checked():
            for address, nbytes in (*reads, *writes):
                self.memory.require(address, nbytes)
            work()

        self._enqueue(self._get(stream, Stream), checked)

    def _enqueue(self, stream, work):
        if stream.capture is not None:
            stream.capture.append(work)
        elif isinstance(work, Event):
            work.stream, work.ticket, work.time = stream, stream.queued + 1, None
            self._enqueue(stream, lambda: setattr(work, "time", next(self._clock)))
        else:
            stream.queue.append(work)
            stream.queued += 1

    # Devices and contexts

    @entry(context=False)
    def cuInit(self, flags):
        require(flags == 0, "cuInit takes no flags")

    @entry(context=False)
    def cuDriverGetVersion(self):
        return self.version

    @entry(context=False)
    def cuDeviceGetCount(self):
        return len(GPUS)

    @entry(context=False)
    def cuDeviceGet(self, ordinal):
        return real.CUdevice(ordinal) if 0 <= ordinal < len(GPUS) else real.CUresult.CUDA_ERROR_INVALID_DEVICE

    @entry(context=False)
    def cuDeviceGetName(self, length, device):
        return GPUS[int(device)][0].encode().ljust(length // 2, b"\0").ljust(length)

    @entry(context=False)
    def cuDeviceGetAttribute(self, attribute, device):
        names = ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        return GPUS[int(device)][1 + names.index(attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_"))]

    @entry(context=False)
    def cuDeviceTotalMem(self, device):
        return self.capacity

    @entry(context=False)
    def cuDevicePrimaryCtxRetain(self, device):
        return self._new(real.CUcontext, int(device))

    @entry(context=False)
    def cuCtxPushCurrent(self, context):
        self._contexts.append(self._get(context, int))

    @entry()
    def cuCtxPopCurrent(self):
        return real.CUcontext(self._contexts.pop())

    @entry(capturable=False)
    def cuCtxSynchronize(self):
        for stream in list(self._handles.values()):
            if isinstance(stream, Stream) and stream.device == self.current_device:
                stream.run()

    # Memory

    @entry()
    def cuMemGetInfo(self):
        return self.capacity - self.memory.used(self.current_device + 1), self.capacity

    @entry(capturable=False)
    def cuMemAlloc(self, nbytes):
        require(nbytes > 0, "an allocation cannot be empty")
        if self.memory.used(self.current_device + 1) + nbytes > self.capacity:
            return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        return real.CUdeviceptr(self.memory.allocate(nbytes, self.current_device + 1))

    @entry(capturable=False)
    def cuMemFree(self, address):
        self.memory.free(int(address))

    @entry(capturable=False)
    def cuMemHostAlloc(self, nbytes, flags):
        require(flags & real.CU_MEMHOSTALLOC_DEVICEMAP, "kernels reach only pinned memory that is mapped")
        return self.memory.allocate(nbytes, ANYONE)

    def _copy(self, destination, source, nbytes, stream, *on_device):
        for address in on_device:
            require(self.memory.owner(address) == self.current_device + 1, f"{address:#x} is not on this device")
        spans = [(address, nbytes) for address in (destination, source) if self.memory.owner(address)]
        self._stream(stream)
        self.enqueue(stream, lambda: ctypes.memmove(destination, source, nbytes), spans)

    @entry()
    def cuMemcpyHtoDAsync(self, destination, source, nbytes, stream):
        require(self.memory.owner(source) == ANYONE, "only a copy from pinned memory lets the CPU go on")
        self._copy(destination, source, nbytes, stream, destination)

    @entry(capturable=False)
    def cuMemcpyDtoHAsync(self, destination, source, nbytes, stream):
        self._copy(destination, source, nbytes, stream, source)

    @entry()
    def cuMemcpyDtoDAsync(self, destination, source, nbytes, stream):
        self._copy(destination, source, nbytes, stream, destination, source)

    # Streams and events

    @entry()
    def cuStreamCreate(self, flags):
        require(flags == real.CUstream_flags.CU_STREAM_NON_BLOCKING, "a capture would forbid others the default stream")
        return self._new(real.CUstream, Stream(self.current_device))

    @entry(capturable=False)
    def cuStreamSynchronize(self, stream):
        self._stream(stream).run()

    @entry(capturable=False)
    def cuStreamWaitEvent(self, stream, event, flags):
        event = self._get(event, Event)
        other, ticket = event.stream, event.ticket
        self._enqueue(self._get(stream, Stream), lambda: other and other.run(ticket))

    @entry()
    def cuEventCreate(self, flags):
        timed = not flags & real.CUevent_flags.CU_EVENT_DISABLE_TIMING
        return self._new(real.CUevent, Event(self.current_device, timed))

    @entry()
    def cuEventDestroy(self, event):
        self._get(event, Event)
        del self._handles[int(event)]

    def _record(self, event, stream, external):
        require(external == self.capturing, "only an external event can be waited for, and only a capture has those")
        require(self._get(event, Event).device == self.current_device, "the event is another context's")
        self._enqueue(self._stream(stream), self._get(event, Event))

    @entry()
    def cuEventRecord(self, event, stream):
        self._record(event, stream, False)

    @entry()
    def cuEventRecordWithFlags(self, event, stream, flags):
        self._record(event, stream, flags == real.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)

    @entry(capturable=False)
    def cuEventSynchronize(self, event):
        if (event := self._get(event, Event)).stream:
            event.stream.run(event.ticket)

    @entry()
    def cuEventElapsedTime(self, start, end):
        start, end = self._get(start, Event), self._get(end, Event)
        require(start.timed and end.timed, "the events were made without timing")
        if start.time is None or end.time is None:
            return real.CUresult.CUDA_ERROR_NOT_READY
        return float(end.time - start.time)

    # Kernels and graphs

    @entry(capturable=False)
    def cuModuleLoadData(self, image):
        require(image.endswith(b"\0"), "PTX ends with a null")
        if self.memory.used(self.current_device + 1) + MODULE_BYTES > self.capacity:
            return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        for architecture in ARCHITECTURES:
            cubin(image, architecture)
        return self._new(real.CUmodule, {"device": self.current_device, "names": re.findall(rb"\.entry (\w+)", image)})

    @entry(capturable=False)
    def cuModuleGetFunction(self, module, name):
        if name not in (module := self._get(module, dict))["names"]:
            return real.CUresult.CUDA_ERROR_NOT_FOUND
        return self._new(real.CUfunction, {"device": module["device"], "kernel": Kernel(self.entries[name.decode()])})

    @entry()
    def cuLaunchKernel(self, function, blocks, down, deep, wide, high, thick, shared, stream, parameters, extra):
        self._foreign_free()
        function, owner = self._get(function, dict), self.current_device + 1
        require(function["device"] == self.current_device, "the function is another context's")
        require(0 < blocks < 2**31, f"a grid cannot have {blocks} blocks")
        require((down, deep, wide, high, thick, shared, extra) == (1, 1, THREADS, 1, 1, 0, 0), "an unknown geometry")
        table = ctypes.c_void_p.from_address(parameters).value  # The pointer to the first and only parameter.
        words = np.array((ctypes.c_int64 * function["kernel"].words).from_address(table))
        self._enqueue(self._stream(stream), lambda: self._processor.run(function["kernel"], blocks, words, owner))

    @entry(capturable=False)
    def cuStreamBeginCapture(self, stream, mode):
        require(int(stream) != LEGACY_STREAM, "the legacy stream cannot be captured")
        self._stream(stream).capture, self._local.capturing = [], True
        self._local.relaxed = mode == real.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED

    @entry()
    def cuStreamEndCapture(self, stream):
        require(self.capturing, "a capture ends in the thread that began it")
        stream, self._local.capturing = self._stream(stream), False
        nodes, stream.capture = stream.capture, None
        return self._new(real.CUgraph, nodes)

    @entry(capturable=False)
    def cuGraphInstantiate(self, graph, flags):
        return self._new(real.CUgraphExec, tuple(self._get(graph, list)))

    @entry(capturable=False)
    def cuGraphLaunch(self, graph, stream):
        for node in self._get(graph, tuple):
            self._enqueue(self._stream(stream), node)

    @entry(capturable=False)
    def cuGraphDestroy(self, graph):
        self._get(graph, list)
        del self._handles[int(graph)]

    @entry(capturable=False)
    def cuGraphExecDestroy(self, graph):
        self._get(graph, tuple)
        del self._handles[int(graph)]
