"""Fused operations, copies and reductions, at sizes that need vectors, many blocks and splits."""

import numpy as np
import pytest

import corundum as cr
from corundum.backends.cuda.kernels.reduction import MOST_TERMS, TERMS_PER_SPLIT, Geometry
from corundum.backends.cuda.runtime.modules import ptx_of
from corundum.compiler.passes import fuse
from corundum.ir.dtypes import bfloat16, float16, float32, float64, int64, uint8
from corundum.primitives.elementwise.arithmetic import Copy, Iota
from corundum.primitives.nn.binary_losses import BinaryScores
from corundum.primitives.nn.normalization import Normalize
from corundum.primitives.nn.softmax import Softmax
from corundum.primitives.ordering import CumulativeSum
from corundum.primitives.reductions import sum_of_squares
from corundum.primitives.shape.views import Slice
from emulation.checks import check_on, planned_on, run_on
from graphs import compiled, labels, normal, referenced, widened

NHWC = (0, 2, 3, 1)


def ptx(blueprint):
    return "".join(ptx_of(step.launch.entry)[1].decode() for step in blueprint._plan.listing)


@pytest.mark.parametrize(
    "arrays",
    [
        pytest.param((normal(40, 64), normal(64)), id="vectors"),
        pytest.param((normal(41, 63), normal(41, 1)), id="odd"),
        pytest.param((normal(3, 8, 9, 7, order=NHWC), normal(8, 1, 1)), id="channels"),
        pytest.param((normal(40, 128)[::-1, ::2], normal(64, 40).T), id="strided"),
        pytest.param((normal(40, 64, dtype=bfloat16), normal(64, dtype=bfloat16)), id="bfloat16"),
        pytest.param((normal(40, 66, dtype=float64), normal(66, dtype=float64)), id="pairs"),
    ],
)
def test_fused_operations_over_any_layout(gpu, arrays):
    check_on(gpu, lambda x, y: (x * y + x, Iota(x.shape).like(x) * 3 + (x > y)), *arrays)


def test_a_slice_that_is_not_aligned_takes_no_vector_loads(gpu):
    check_on(gpu, lambda x: Slice((range(40), range(1, 65)))(x) * 2, normal(40, 68))


def test_contiguous_fused_operations_move_16_bytes_and_round_each_operation(gpu):
    arrays = normal(64, 64), normal(64, 64, seed=1)

    def function(x, y):
        return x * y + x / y

    code = ptx(planned_on(gpu, function, *arrays)[0])
    assert code.count("ld.global.v4") == 2
    assert "st.global.v4" in code
    # Only the explicit rounding keeps NVIDIA's compiler from fusing them, and from dividing approximately.
    assert all(f"{operation}.rn.f32" in code for operation in ("mul", "add", "div"))
    assert "fma" not in code
    assert ".local" not in code
    np.testing.assert_array_equal(*run_on(gpu, function, *arrays), *compiled(function, *arrays))


@pytest.mark.parametrize("dtype", [float32, float16, uint8], ids=str)
def test_a_transposing_copy(gpu, dtype):
    x = (abs(normal(2, 37, 5, 70)) * 50).astype(dtype)
    (copy,) = check_on(gpu, Copy(NHWC), x)
    assert copy.transpose(NHWC).flags.c_contiguous


@pytest.mark.parametrize(
    ("x", "axes", "launches"),
    [
        pytest.param(normal(70_000), (0,), 2, id="everything, split"),
        pytest.param(normal(37, 1028), (1,), 1, id="a block for each row"),
        pytest.param(normal(300, 9), (1,), 1, id="short rows"),
        pytest.param(normal(3001, 132), (0,), 2, id="columns, split"),
        pytest.param(normal(9000, 3), (0,), 2, id="few columns"),
        pytest.param(normal(4, 8, 31, 33, order=NHWC, dtype=float16), (0, 2, 3), 1, id="channels last"),
        pytest.param(normal(40, 3, 32, 33), (0, 2, 3), 2, id="channels first"),
        pytest.param(normal(5, 40, 6), (1,), 1, id="middle"),
    ],
)
def test_reductions(gpu, x, axes, launches):
    def function(x):
        wide = x.astype(float32)
        total = wide * 2
        return total.sum(axes, keepdims=True), total.max(axes, keepdims=True), total

    first = check_on(gpu, function, x)
    assert planned_on(gpu, function, x)[0].kernels == launches
    for once, again in zip(first, run_on(gpu, function, x), strict=True):
        np.testing.assert_array_equal(once, again)


@pytest.mark.parametrize(("results", "along_rows"), [(1, True), (16, False), (100_000, False)])
def test_a_long_reduction_is_cut_into_short_blocks(results, along_rows):
    team, _, splits, _ = Geometry.of(results, 1 << 25, along_rows, divisible=True)
    assert TERMS_PER_SPLIT <= (1 << 25) / (team * splits) <= MOST_TERMS


@pytest.mark.parametrize(("shape", "axis"), [((1_000_003,), 0), ((200_001, 3), 0)], ids=str)
def test_equal_terms_whose_errors_would_add_up_are_summed_in_a_tree(gpu, shape, axis):
    check_on(gpu, lambda x: x.sum(axis, keepdims=True), np.full(shape, 0.1, float32), tolerance=1e-6)


def test_a_row_that_one_block_finishes_is_summed_in_a_tree_too(gpu, monkeypatch):
    def function(x):
        return x / x.sum(1, keepdims=True)

    monkeypatch.setattr(fuse, "MANY_ROWS", 1)
    x = np.full((1, 600_001), 0.1, float32)
    check_on(gpu, function, x, tolerance=1e-6)
    (step,) = planned_on(gpu, function, x)[0]._plan.listing
    assert step.launch.kernel.depth == 3


@pytest.mark.parametrize("axes", [(0,), (1,)], ids=["columns", "rows"])
def test_normalizing_in_float32_keeps_the_digits_and_the_range(gpu, axes):
    x = normal(8, 600)
    x[1], x[7, 9] = x[1] + 1000, -np.inf
    x[2, 0], x[3], x[4], x[5], x[6] = 1e4, 1000.1, x[4] * 1e30, 1e30, abs(x[6]) * 1e37
    x, function = (x if axes == (1,) else x.T.copy()), Normalize(axes, 1e-5).outputs
    arrays = x, np.ones((), float32), np.zeros((), float32)
    (out, *statistics), (expected, *exact) = run_on(gpu, function, *arrays), referenced(function, *widened(arrays))
    np.testing.assert_allclose(out, expected, rtol=1e-6, atol=4e-5)  # Half a unit in the last place of a mean of 1000.
    np.testing.assert_allclose(statistics[0], exact[0], rtol=1e-6, atol=1e-7)
    constant = x.min(axes, keepdims=True) == x.max(axes, keepdims=True)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(statistics[1][~constant], exact[1].astype(float32)[~constant], rtol=1e-6)
    assert planned_on(gpu, function, *arrays)[0].kernels <= (1 if axes == (1,) else 5)


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: x.sum(0), id="sum"),
        pytest.param(Softmax(1), id="softmax"),
        pytest.param(CumulativeSum(), id="running sum"),
        pytest.param(
            lambda x: Normalize((1,), 1e-5).outputs(x, x._constant(1, float32), x._constant(0, float32)), id="norm"
        ),
    ],
)
def test_float32_needs_no_float64(gpu, function):
    assert ".f64" not in ptx(planned_on(gpu, function, normal(3001, 132))[0])


def test_a_sum_of_squares_has_the_range_of_float64_and_sums_in_float32(gpu):
    for factor in (1e-42, 1e-12, 1, 1e12, 1e37, np.inf, np.nan):
        check_on(gpu, sum_of_squares, normal(40, 50) * np.float32(factor), tolerance=1e-6)
    (kernel,) = (
        step.launch.kernel
        for step in planned_on(gpu, sum_of_squares, normal(40, 50))[0]._plan.listing
        if "sum" in step.label
    )
    assert float64 not in [operation.dtype for operation in kernel.epilogue.operations]


def test_a_nan_or_a_large_integer_survives_the_shuffles(gpu):
    x, big = normal(3, 2000), np.random.default_rng(0).integers(-(2**62), 2**62, (3, 2000), int64)
    x[1, 1234] = np.nan
    check_on(gpu, lambda x, big: (x.max(1), big.max(1)), x, big)


@pytest.mark.parametrize("shape", [(33, 10), (5, 1000), (3, 4099)], ids=str)
def test_softmax_is_one_kernel(gpu, shape):
    check_on(gpu, Softmax(1), normal(*shape) * 30)
    assert planned_on(gpu, Softmax(1), normal(*shape))[0].kernels == 1


@pytest.mark.parametrize(("dtype", "step"), [(float32, 1), (float64, 1), (float32, 3)], ids=str)
def test_binary_loss_and_error_share_one_pass(gpu, dtype, step):
    generator = np.random.default_rng(0)
    p, y = generator.random((2, 50_000 * step)).astype(dtype)[:, ::step]
    p[:4] = 0, 1, 1e-42, 1e-30
    function = BinaryScores(loss=True, error=True).outputs
    check_on(gpu, function, p, y.round())
    first, second = labels(planned_on(gpu, function, p, y)[0])
    assert second == f"finish {first}"


def test_random_numbers_are_the_cpus(gpu):
    def draws(device):
        cr.manual_seed(5)
        return [cr.random.uniform(size=(33, 40), device=device), cr.random.integers(9, size=7, device=device)]

    for there, here in zip(draws(gpu), draws("cpu"), strict=True):
        assert there.device == gpu
        np.testing.assert_array_equal(there.numpy(), here.numpy())
