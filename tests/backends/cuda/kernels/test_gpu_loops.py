"""Fused operations, copies and reductions, at sizes that need vectors, many blocks and splits."""

import numpy as np
import pytest

import corundum as cr
from corundum.backends.cuda.kernels.reduction import MOST_TERMS, TERMS_PER_SPLIT, Geometry
from corundum.backends.cuda.runtime.modules import ptx_of
from corundum.ir.dtypes import bfloat16, float16, float32, float64, int64, uint8
from corundum.primitives.elementwise.arithmetic import Copy, Iota
from corundum.primitives.nn.binary_losses import BinaryScores
from corundum.primitives.nn.softmax import Softmax
from corundum.primitives.shape.views import Slice
from emulation.checks import check_on, planned_on, run_on
from graphs import compiled, labels, normal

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
    team, _, splits = Geometry.of(results, 1 << 25, along_rows, divisible=True)
    assert TERMS_PER_SPLIT <= (1 << 25) / (team * splits) <= MOST_TERMS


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
