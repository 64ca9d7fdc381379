"""Products on `vdpbf16ps` and `bfmmla`. Their operands are small integers, so that any mistake shows in every bit."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from corundum.backends.cpu.kernels.gemm.bfloat16 import Bfloat16Microkernel
from corundum.ir.dtypes import bfloat16, float16, float32
from corundum.ir.spec import channels_last, filters_last
from corundum.native.targets import TARGETS
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.nn.window import window
from corundum.primitives.shape.views import transpose_matrices
from cpus import CPUS, ZEN4, PlannedFor, at_several_sizes, emulated, emulates_arm
from graphs import assert_matches_float64, compiled, labels, normal, planned, referenced, widened

each_instruction = pytest.mark.parametrize("target", [ZEN4, CPUS["neoverse-v1"]], ids=["vdpbf16ps", "bfmmla"])
STRIDED = window((3, 2), stride=2, before=1, after=1)


def small(*shape, dtype=bfloat16, order=None):
    return np.rint(normal(*shape, order=order) / 2).astype(dtype)


def exact(function, *arrays):
    return [x.astype(bfloat16) for x in referenced(function, *widened(arrays))]


def products(target, function, *arrays, **roles):
    """For each GEMM, whether it multiplies bfloat16."""
    listing = planned(function, *arrays, backend=PlannedFor(target), **roles)[0]._plan.listing
    microkernels = (getattr(step.launch.kernel, "microkernel", None) for step in listing)
    return [isinstance(each, Bfloat16Microkernel) for each in microkernels if each]


def assert_exact(target, function, *arrays, **roles):
    assert set(products(target, function, *arrays, **roles)) == {True}
    assert "widen" not in labels(planned(function, *arrays, backend=PlannedFor(target), **roles)[0])
    results = compiled(function, *arrays, backend=PlannedFor(target), **roles)
    for result, expected in zip(results, exact(function, *arrays), strict=True):
        assert_array_equal(result, expected)


def linear(x, weight, grad):
    return MatMul(transposed=True)(x, weight), *(each() for each in MatMul(True).gradient(grad, grad, x, weight))


@each_instruction
def test_a_linear_layer_and_its_gradients_as_autocast_gives_them(target):
    """The batch is odd, and long enough for several blocks."""
    assert_exact(target, linear, small(301, 28), small(32, 28, dtype=float32), small(301, 32))


@each_instruction
def test_frozen_weights_serve_any_number_of_rows_over_several_segments(target):
    for rows in (1, 3, 4, 13):
        assert_exact(target, MatMul(transposed=True), small(rows, 1604), small(31, 1604), frozen=(1,))


@each_instruction
def test_a_convolution_in_groups_and_its_gradients(target):
    def passes(x, weight, grad):
        return (
            Convolution(STRIDED, 2)(x, weight),
            TransposedConvolution(STRIDED, 2, x.shape[2:])(grad, weight),
            ConvolutionWeightGradient(STRIDED, 2)(x, grad),
        )

    x, weight = small(5, 56, 14, 12, order=channels_last(4)), small(64, 28, 3, 2, dtype=float32, order=filters_last(4))
    assert_exact(target, passes, x, weight, small(5, 64, 7, 7, order=channels_last(4)))


def test_stacks_and_operands_that_many_chunks_share():
    assert_exact(ZEN4, MatMul(), small(2, 130, 6), small(2, 6, 31))
    assert_exact(ZEN4, MatMul(), small(1200, 67, order=(1, 0)), small(67, 800))


def test_one_plan_serves_odd_and_even_batches():
    def gram(x):
        return MatMul()(transpose_matrices(x), x)

    calls = [(small(rows, 28),) for rows in (131, 256, 129)]
    for result, (x,) in zip(at_several_sizes(gram, calls, [0], PlannedFor(ZEN4), ()), calls, strict=True):
        assert_array_equal(result, exact(gram, x)[0])


@each_instruction
def test_infinity_stays_in_its_row_and_column(target):
    """Also in the last row of an odd batch, which stands in for the rest of its run."""
    x, weight, grad = abs(small(301, 28)) + 1, abs(small(32, 28, dtype=float32)) + 1, abs(small(301, 32)) + 1
    x[300, 3] = weight[5, 0] = grad[300, 9] = np.inf
    with np.errstate(invalid="ignore"):
        assert_exact(target, linear, x.astype(bfloat16), weight, grad.astype(bfloat16))


def test_rounded_weights_keep_to_the_tolerance_of_bfloat16():
    arrays = normal(301, 28, dtype=bfloat16), normal(32, 28)
    assert_matches_float64(MatMul(transposed=True), *arrays, tolerance=2**-7, backend=PlannedFor(ZEN4))


@pytest.mark.parametrize(
    ("target", "dtypes", "depth"),
    [
        (ZEN4, (float32, float32), 28),
        (ZEN4, (float32, bfloat16), 28),
        (ZEN4, (float16, float32), 28),
        (ZEN4, (bfloat16, bfloat16), 27),
        (replace(ZEN4, cpu="sapphirerapids"), (bfloat16, bfloat16), 28),
        (replace(CPUS["neoverse-v1"], cpu="apple-m2"), (bfloat16, bfloat16), 28),
    ],
)
def test_all_else_multiplies_float32(target, dtypes, depth):
    arrays = normal(301, depth, dtype=dtypes[0]), normal(depth, 32, dtype=dtypes[1])
    assert products(target, MatMul(), *arrays, frozen=(1,)) == [False]


@emulates_arm
def test_arms_own_instruction(tmp_path):
    def gradient(x, grad):
        return MatMul()(transpose_matrices(x), grad)

    base = TARGETS["aarch64-i8mm"]
    target = replace(base, cpu="neoverse-v1", features=f"{base.features},+bf16")
    cases = [(MatMul(), small(13, 404), small(404, 31, dtype=float32)), (gradient, small(67, 29), small(67, 31))]
    assert all(products(target, *case, frozen=(1,)) == [True] for case in cases)
    for result, case in zip(emulated(cases, target, "max", tmp_path), cases, strict=True):
        assert_array_equal(result, exact(*case)[0])
