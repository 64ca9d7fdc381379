"""Non-temporal stores, on the CPUs that gain by them."""

from dataclasses import replace

import numpy as np
import pytest

from corundum.backends.cpu import get_num_threads, set_num_threads
from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import generate
from corundum.compiler.blueprint import Blueprint
from corundum.ir.dtypes import bfloat16, float32, float64
from corundum.primitives.elementwise.arithmetic import Relu
from corundum.primitives.linalg.matmul import MatMul
from graphs import TARGETS, assert_matches_float64, normal, planned, referenced, trace

ZEN = replace(TARGETS[0], cpu="znver4")
HOST_AS_ZEN = replace(llvm.host(), cpu="znver4") if llvm.host().is_x86 else llvm.host()


def layer(a, b, bias):
    out = Relu()(MatMul()(a, b) + bias)
    return out, out.sum(0)


def few_rows(columns=256, dtype=float32):
    return layer, normal(64, 400, dtype=dtype), normal(400, columns, dtype=dtype), normal(columns, dtype=dtype)


def weight_gradient(rows=256, dtype=float32):
    return MatMul(), normal(rows, 100, dtype=dtype, order=(1, 0)), normal(100, 400, dtype=dtype)


def update(weight, velocity, gradient):
    velocity = velocity * 0.5 + gradient
    return weight - velocity * 0.25, velocity


def nontemporal(target, function, *arrays, **roles):
    """The labels of the instructions with non-temporal stores. Each must end in a store fence."""
    found = set()
    for step in planned(function, *arrays, backend=CpuBackend(target), **roles)[0]._plan.listing:
        code = llvm.assembly(generate(step.launch.entry, target), target)
        assert ("movnt" in code) == ("sfence" in code)
        found |= {step.label.split()[0]} if "movnt" in code else set()
    return found


def test_only_what_other_threads_will_read_is_stored_non_temporally():
    state = [normal(20_000, seed=seed) for seed in range(3)]
    assert nontemporal(ZEN, *few_rows()) == {"mat_mul"}
    assert nontemporal(ZEN, *weight_gradient()) == {"pack"}
    assert nontemporal(ZEN, update, *state, replaces=(0, 1)) == {"multiply"}
    assert not nontemporal(ZEN, update, *state)
    assert not nontemporal(ZEN, layer, normal(4000, 400), normal(400, 64), normal(64))
    assert not nontemporal(TARGETS[0], *few_rows())
    assert not nontemporal(replace(ZEN, cpu="znver3"), *few_rows())


def test_results_too_large_for_the_cache_are_stored_non_temporally():
    small = replace(ZEN, cpu="znver3", l3_bytes=1 << 20)
    assert nontemporal(small, lambda x: x * 2, normal(1 << 17)) == {"multiply"}
    assert not nontemporal(small, lambda x: x * 2, normal(1 << 16))
    assert not nontemporal(replace(small, cpu="haswell"), lambda x: x * 2, normal(1 << 17))


@pytest.mark.parametrize("shape", [(40_003,), (500, 80), (500, 81)])
def test_large_results_in_place_or_not(shape):
    def function(x, bias):
        first = x * 2 + bias
        return first - first.sum(0, keepdims=True) * 0.001

    target = replace(HOST_AS_ZEN, l3_bytes=1 << 16)
    assert_matches_float64(function, normal(*shape), normal(shape[-1], seed=1), target=target)


@pytest.mark.parametrize("dtype", [float32, float64, bfloat16])
@pytest.mark.parametrize("size", [256, 272, 261])
@pytest.mark.parametrize("case", [few_rows, weight_gradient])
def test_gemms(case, size, dtype):
    assert_matches_float64(*case(size, dtype), target=HOST_AS_ZEN)


@pytest.mark.parametrize("offset", [0, 1, 8])
def test_updates_in_place_wherever_the_weight_starts(offset):
    backend, before, room = CpuBackend(HOST_AS_ZEN), get_num_threads(), np.zeros(100_100, float32)
    weight = room[-room.ctypes.data % 64 // 4 + offset :][:100_003]
    weight[:] = normal(weight.size)
    velocity, gradient = normal(weight.size, seed=1), normal(weight.size, seed=2)
    storages = [backend.from_numpy(array, share=True) for array in (weight, velocity, gradient)]
    blueprint = Blueprint(trace(update, storages, replaces=(0, 1)), backend)
    expected = weight.copy(), velocity.copy()
    try:
        for threads in (1, 2, 3) * 3:
            set_num_threads(threads)
            blueprint.load().run(storages, dict(enumerate(storages[:2])))
            expected = referenced(update, *expected, gradient)
            np.testing.assert_array_equal([weight, velocity], expected)
    finally:
        set_num_threads(before)
    assert np.count_nonzero(room) == np.count_nonzero(weight)
