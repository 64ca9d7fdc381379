"""Runs a function of operands through the primitives' references and through guarded kernels."""

import ctypes
import mmap
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import numpy as np

from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.runtime import memory
from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.program import compile_program
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.backends.dsl import llvm
from corundum.backends.dsl.target import Target
from corundum.compiler.blueprint import Blueprint
from corundum.compiler.plan import Address, Role, Slot
from corundum.compiler.rewrite import GraphValue
from corundum.ir.dtypes import bfloat16, float16, float32, float64, is_floating
from corundum.ir.graph import Graph, Output
from corundum.ir.spec import Spec
from corundum.ir.symbolic.evaluation import Substitution
from corundum.primitives.operators import Operators

TARGETS = [
    Target.of("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma,+f16c"),
    Target.of("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx512vl,+avx512bw,+avx512dq,+f16c"),
    Target.of("aarch64-unknown-linux-gnu", "generic", "+neon"),
    Target.of("x86_64-unknown-linux-gnu", "x86-64", ""),
]
TOLERANCES = {float64: 1e-12, float32: 5e-6, float16: 2e-3, bfloat16: 2e-2}
CANARY = 0xA5


def on_host(target):
    """The target itself if this machine can run it, or else its tile shapes in this machine's instructions."""
    host = llvm.host()
    runs = (
        target.is_x86 and host.is_x86 and set(filter(None, target.features.split(","))) <= set(host.features.split(","))
    )
    return Target.of(host.triple, target.cpu, target.features) if runs else target.running_on(host)


class Fences:
    """Memory that starts out as NaN, with guard bytes below it and a page that faults directly above it."""

    def __init__(self):
        self.below = []

    def allocate(self, nbytes):
        size = (nbytes // mmap.PAGESIZE + 2) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
        address = memory.address_of(whole)
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + size), mmap.PAGESIZE, 0) == 0
        whole[: size - nbytes], whole[size - nbytes : size] = CANARY, 0xFF
        self.below.append(whole[: size - nbytes])
        return whole[size - nbytes : size], address + size - nbytes

    def copy(self, array):
        """With the same order of axes in memory. An array that is not dense stays as it is."""
        order = np.argsort([-abs(step) for step in array.strides], kind="stable")
        if not array.transpose(order).flags.c_contiguous:
            return array
        block = self.allocate(array.nbytes)[0].view(array.dtype).reshape(array.transpose(order).shape)
        fenced = block.transpose(np.argsort(order))
        fenced[...] = array
        return fenced

    def check(self):
        assert all((guard == CANARY).all() for guard in self.below), "a kernel wrote below its buffer"


def relocated(plan, address_of):
    """`plan`, with each buffer of its arena, and of its prepacks' arenas, at the address that `address_of` gives."""
    moved = {buffer: Address(Slot.ZERO, address_of(buffer)) for buffer in plan.addresses if buffer.role is Role.ARENA}
    prepacks = [each._replace(plan=relocated(each.plan, address_of)) for each in plan.prepacks]
    return replace(plan, addresses=plan.addresses | moved, prepacks=prepacks)


def stages(instructions):
    starts = [i for i, each in enumerate(instructions) if not each.alongside]
    return [instructions[start:end] for start, end in pairwise([*starts, None])]


def with_stages_reversed(plan):
    """Memory has been laid out, so a launch that overwrote what an earlier one of its stage reads would show."""
    order = [replace(x, alongside=False) if len(s) > 1 else x for s in stages(plan.instructions) for x in s[::-1]]
    return replace(plan, instructions=order)


def numbers_of(plan, values):
    """Evaluates a plan's symbolic sizes."""
    return Substitution(plan.scope.symbols if plan.scope else (), values)


def loaded(plan, target, values):
    executable = CpuExecutable(compile_program(plan, target))
    return executable.at(values) if plan.scope else executable


def at_each_shape(kind, plan, *arguments):
    """A `kind` of executable, which for a symbolic plan is made anew for each shape."""
    return SimpleNamespace(at=partial(kind, plan, *arguments), retained=dict) if plan.scope else kind(plan, *arguments)


class FencedExecutable:
    """Gives each buffer of the arena, each packed weight and each result memory of its own, between fences."""

    def __init__(self, plan, target, values=()):
        self.fences, self.blocks, self.numbers = Fences(), [], numbers_of(plan, values)
        self.executable = loaded(relocated(plan, self._address), target, values)
        self.retained = self.executable.retained

    def _address(self, buffer):
        self.blocks.append(self.fences.allocate(self.numbers(buffer.nbytes)))
        return self.blocks[-1][1]

    def _new_outputs(self, packer):
        return [CpuStorage.within(*self.fences.allocate(out.spec.nbytes), out) for _, out in packer._outputs]

    def run(self, inputs, reused):
        with (
            mock.patch.object(memory, "allocate", self.fences.allocate),
            mock.patch.object(CpuExecutable, "new_outputs", lambda packer: self._new_outputs(packer)),
        ):
            outputs = self.executable.run(inputs, reused)
        self.fences.check()
        return outputs


class FencedBackend(CpuBackend):
    def load(self, plan):
        return at_each_shape(FencedExecutable, plan, self.target)


class Known(Operators):
    """An operand that is computed at once, by the references."""

    def __init__(self, array):
        self.array = np.asarray(array)

    @property
    def spec(self):
        return Spec(self.array.shape, self.array.dtype)

    def _apply(self, primitive, operands):
        specs = primitive.specs([x.spec for x in operands])
        arrays = primitive.compute([x.array for x in operands], specs)
        assert [array.shape for array in arrays] == [spec.shape for spec in specs]
        return [Known(array) for array in arrays]

    def _constant(self, number, dtype):
        return Known(np.asarray(number, dtype))


def listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def referenced(function, *arrays):
    return [x.array for x in listed(function(*map(Known, arrays)))]


def trace(function, storages, frozen=(), replaces=()):
    """`replaces` names the inputs whose next states the first outputs are."""
    graph = Graph()
    inputs = [graph.add_input(storage.strided, frozen=i in frozen) for i, storage in enumerate(storages)]
    outputs = listed(function(*(GraphValue(graph, value) for value in inputs)))
    graph.outputs = [Output(x.value, dict(enumerate(replaces)).get(i)) for i, x in enumerate(outputs)]
    return graph


def traced(function, *arrays, **roles):
    return trace(function, [CpuBackend().from_numpy(array) for array in arrays], **roles)


def planned(function, *arrays, backend=None, **roles):
    """A blueprint, and the inputs to run it on."""
    backend = backend or CpuBackend()
    storages = [backend.from_numpy(np.asarray(array)) for array in arrays]
    return Blueprint(trace(function, storages, **roles), backend), storages


def compiled(function, *arrays, target=None, winograd=True, backend=None, **roles):
    backend, fences = backend or FencedBackend(target), Fences()
    backend.winograd = winograd
    storages = [backend.from_numpy(fences.copy(np.asarray(array)), share=True) for array in arrays]
    outputs = Blueprint(trace(function, storages, **roles), backend).run(storages)
    fences.check()
    return [storage.numpy() for storage in outputs]


def labels(blueprint):
    return [step.label for step in blueprint._plan.listing]


def widened(arrays):
    return [array.astype(float64) if is_floating(array.dtype) else array for array in map(np.asarray, arrays)]


def assert_close(actual, expected, tolerance=None):
    """Floats are compared relative to the largest finite one, and everything else exactly."""
    assert actual.shape == expected.shape
    if not is_floating(actual.dtype):
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = tolerance or TOLERANCES[actual.dtype]
    actual, expected = actual.astype(float64), expected.astype(float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale + 1e-37)


def assert_matches_float64(function, *arrays, tolerance=None, **options):
    results = compiled(function, *arrays, **options)
    for actual, expected in zip(results, referenced(function, *widened(arrays)), strict=True):
        assert_close(actual, expected, tolerance)


def normal(*shape, seed=0, dtype=float32, order=None):
    """Seeded by its shape too, so that two operands differ. `order` is that of the axes in memory."""
    array = np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)
    return array if order is None else array.transpose(order).copy().transpose(np.argsort(order))
