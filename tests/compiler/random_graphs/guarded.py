"""A back end that runs each plan on 1, 2 and 3 threads, in memory that shows up every stray read or write."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

import corundum as cr
from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.runtime import context, memory
from corundum.backends.cpu.runtime.pool import finish_deferred, shared_pool
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.backends.cpu.runtime.workers import SCRATCH_BYTES
from graphs import FencedExecutable, Fences, at_each_shape, loaded, numbers_of, relocated, with_stages_reversed

POISON = 0xFF
SCRATCH_POISONED = 1 << 19
"""Bytes of each thread's scratch memory. Kernels use it from the start, and seldom more of it."""


class PoisonedExecutable:
    """Keeps to the memory plan, in an arena that lies between fences and is NaN before each run."""

    def __init__(self, plan, target, values):
        self.fences, sizes = Fences(), [each.arena_bytes for each in (plan, *(x.plan for x in plan.prepacks))]
        self.arena, address = self.fences.allocate(max(numbers_of(plan, values)(sizes)))
        self.executable = loaded(relocated(plan, lambda each: address + each.position), target, values)

    def run(self, inputs, reused):
        self.arena[:] = POISON
        outputs = self.executable.run(inputs, reused)
        finish_deferred()
        self.fences.check()
        return outputs


def _fenced(storage, fences):
    """A copy with the very same strides, and poison in its gaps."""
    array = storage.array
    reaches = [max(length - 1, 0) * step for length, step in zip(array.shape, array.strides, strict=True)]
    block, _ = fences.allocate(sum(map(abs, reaches)) + array.itemsize)
    copy = np.ndarray(array.shape, array.dtype, block, -sum(min(reach, 0) for reach in reaches), array.strides)
    copy[...] = array
    fenced = CpuStorage(copy, storage.spec)
    fenced.address, fenced.strided = memory.address_of(copy), storage.strided
    return fenced


def _contents(storages):
    return [storage.array.tobytes() for storage in storages]


@contextmanager
def _using(threads):
    before = cr.get_num_threads()
    cr.set_num_threads(threads)
    try:
        yield
    finally:
        cr.set_num_threads(before)


def _on_threads(threads, executable, inputs, reused):
    for kept in [*shared_pool()._kept, *(each.scratch for each in context._idle)]:
        if isinstance(kept, np.ndarray) and kept.size == SCRATCH_BYTES:
            kept[:SCRATCH_POISONED] = POISON
    with _using(threads):
        return executable.run(inputs, reused)


class Rehearsed:
    """Two rehearsals on fenced copies of the inputs must give the very bits of the real run.

    They share no buffer, update nothing in place and prepare anew, so they also check the memory plan, the commit
    and the prepared weights. The real run takes each stage's launches in reverse.
    """

    def __init__(self, plan, target, threads, values=()):
        self.plan, self.target, self.threads, self.values = plan, target, threads, values
        self.real = PoisonedExecutable(with_stages_reversed(plan), target, values)
        self.retained = self.real.executable.retained

    def _rehearse(self, threads, inputs):
        fences = Fences()
        copies = [_fenced(storage, fences) for storage in inputs]
        outputs = _on_threads(threads, FencedExecutable(self.plan, self.target, self.values), copies, {})
        fences.check()
        assert _contents(copies) == _contents(inputs), "a kernel wrote to an input"
        return _contents(outputs)

    def run(self, inputs, reused):
        first, second = (self._rehearse(threads, inputs) for threads in self.threads[:2])
        assert first == second, f"the results differ between {self.threads[0]} and {self.threads[1]} threads"
        with mock.patch.object(memory, "allocate", _poisoned):
            outputs = _on_threads(self.threads[2], self.real, inputs, reused)
        assert _contents(outputs) == first, "the results differ in the real arena, with state updated in place"
        return outputs


def _poisoned(nbytes):
    """Not between fences, whose mapping would count as another owner of the result and forbid updates in place."""
    block = np.full(nbytes or 1, POISON, np.uint8)
    return block, memory.address_of(block)


class Guarded(CpuBackend):
    """`threads` is an order of 1, 2 and 3. Large eager calls make plans too, and get the same treatment."""

    def __init__(self, target, winograd, threads, planned_threads):
        super().__init__(target)
        self.planned_threads = planned_threads
        self.winograd, self.threads, self.kernels, self.symbolic_plans = winograd, threads, 0, 0

    def lower(self, group):
        with _using(self.planned_threads):
            return super().lower(group)

    def arrange(self, instructions):
        with _using(self.planned_threads):
            return super().arrange(instructions)

    def load(self, plan):
        self.kernels += sum(each.launch is not None for each in plan.listing)
        self.symbolic_plans += plan.scope is not None
        return at_each_shape(Rehearsed, plan, self.target, self.threads)
