"""Weights that stay narrow: few rows widen them in registers, and many rows widen a panel at a time."""

import numpy as np
import pytest

from corundum.backends.cpu.backend import CpuBackend
from corundum.ir.dtypes import bfloat16, float16, float32, float64, int8, uint8
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.nn.window import window
from corundum.primitives.quantization.products import WeightOnlyMatMul
from cpus import CPUS, PlannedFor, at_several_sizes
from graphs import assert_close, assert_matches_float64, compiled, normal, planned

COLUMNS, FROZEN = 31, (1, 2)
BYTES = {"float16": 2, "bfloat16": 2, "int8": 1, "int4": 0.5 + 2 / 32}


def layer(kind, depth, columns=COLUMNS):
    """The primitive, the dtype of its input, its weights, and the matrix that those stand for."""
    if kind.endswith("float16"):
        weight = normal(columns, depth, dtype=(dtype := float16 if kind == "float16" else bfloat16))
        return MatMul(transposed=True), dtype, [weight], weight.astype(float64)
    generator = np.random.default_rng(depth)
    if kind == "int8":
        values, scales = generator.integers(-128, 128, (columns, depth)), normal(columns, 1)
        return WeightOnlyMatMul(), float32, [values.astype(int8), scales], values * scales.astype(float64)
    values, scales = generator.integers(-8, 8, (columns, depth)), normal(columns, depth // 32, dtype=float16)
    nibbles = (values[:, ::2] & 15 | values[:, 1::2] << 4).astype(uint8)
    return WeightOnlyMatMul(), float32, [nibbles, scales], values * scales.astype(float64).repeat(32, 1)


@pytest.mark.parametrize(
    ("kind", "cpu"),
    [
        *(("float16", cpu) for cpu in ("haswell", "sse2")),
        *(("bfloat16", cpu) for cpu in ("icelake",)),
        *(("int8", cpu) for cpu in ("icelake", "armv8")),
        *(("int4", cpu) for cpu in ("haswell", "icelake", "armv8")),
    ],
)
def test_few_and_many_rows_over_several_segments(kind, cpu):
    primitive, dtype, weights, matrix = layer(kind, 2080 if kind == "int4" else 2083)
    for rows in (1, 3, 4, 13):
        x = normal(rows, matrix.shape[1], dtype=dtype)
        (result,) = compiled(primitive, x, *weights, backend=PlannedFor(CPUS[cpu]), frozen=FROZEN)
        assert_close(result, x.astype(float64) @ matrix.T)


@pytest.mark.parametrize("kind", ["bfloat16", "int4"])
def test_one_plan_serves_several_numbers_of_rows(kind):
    primitive, dtype, weights, matrix = layer(kind, 96)
    calls = [(normal(rows, 96, dtype=dtype), *weights) for rows in (19, 17, 22)]
    results = at_several_sizes(primitive, calls, [0], PlannedFor(CPUS["haswell"]), FROZEN)
    for result, (x, *_) in zip(results, calls, strict=True):
        assert_close(result, x.astype(float64) @ matrix.T)


def test_a_convolution_widens_several_taps_of_each_group():
    arrays = normal(2, 42, 7, 6, dtype=float16), normal(2 * COLUMNS, 21, 3, 3, dtype=float16)
    primitive = Convolution(window((3, 3), stride=2, before=1, after=1), 2)
    assert_matches_float64(primitive, *arrays, backend=PlannedFor(CPUS["haswell"]), frozen=FROZEN)


@pytest.mark.parametrize("kind", BYTES)
def test_few_and_many_rows_share_one_narrow_copy(kind):
    primitive, dtype, weights, matrix = layer(kind, 256, 96)
    backend, kept = CpuBackend(), {}
    storages = list(map(backend.from_numpy, weights))
    for rows in (1, 40):
        blueprint, (x, *_) = planned(primitive, normal(rows, 256, dtype=dtype), *weights, frozen=FROZEN)
        blueprint.load().warm([x, *storages])
        kept |= blueprint.retained()
    assert BYTES[kind] <= sum(kept.values()) / matrix.size < 1.1 * BYTES[kind]
