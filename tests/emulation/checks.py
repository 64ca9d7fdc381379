"""Runs a function of operands on a GPU, emulated or real, with no slack around any buffer."""

from unittest import mock

import numpy as np

from corundum.backends import gpu_backend
from corundum.backends.cuda.runtime import executable, memory
from corundum.backends.cuda.runtime.driver_calls import DriverCalls
from corundum.compiler.blueprint import Blueprint
from corundum.compiler.plan import Role
from graphs import assert_close, referenced, trace, widened


class FencedProgram(DriverCalls):
    """Gives each buffer of the arena an allocation of its own."""

    def __init__(self, plan, device):
        self.blocks = {}
        super().__init__(plan, device)

    def base(self, buffer):
        if buffer.role is not Role.ARENA:
            return super().base(buffer)
        if buffer not in self.blocks:
            self.blocks[buffer] = self._device.allocator.allocate(buffer.nbytes)
        return 0, self.blocks[buffer].address


def planned_on(device, function, *arrays, **roles):
    """A blueprint, and the inputs to run it on, which have the very strides of the arrays."""
    backend = gpu_backend(device)
    storages = [backend.from_numpy(np.asarray(array), share=True) for array in arrays]
    return Blueprint(trace(function, storages, **roles), backend), storages


def run_on(device, function, *arrays, **roles):
    with gpu_backend(device).gpu as gpu:
        gpu.empty_cache()  # What is allocated next is poisoned.
    with (
        mock.patch.object(memory, "size_class", lambda nbytes: max(nbytes, 1)),
        mock.patch.object(executable, "DriverCalls", FencedProgram),
    ):
        blueprint, storages = planned_on(device, function, *arrays, **roles)
        return [storage.numpy() for storage in blueprint.run(storages)]


def check_on(device, function, *arrays, tolerance=None, **roles):
    """Compare with the references in float64."""
    results = run_on(device, function, *arrays, **roles)
    for actual, expected in zip(results, referenced(function, *widened(arrays)), strict=True):
        assert_close(actual, expected, tolerance)
    return results
