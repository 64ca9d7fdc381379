import numpy as np
import pytest

from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.kernels.gemm.small_k import SmallKGemm
from corundum.ir.dtypes import bfloat16, float16, float32, float64
from corundum.primitives.elementwise.arithmetic import Relu
from corundum.primitives.linalg.matmul import MatMul
from graphs import TARGETS, assert_matches_float64, compiled, labels, normal, on_host, planned


@pytest.mark.parametrize("seed", range(32))
def test_any_shape_and_layout(seed):
    generator = np.random.default_rng(seed)
    rows, depth, columns = generator.choice([1, 2, 7, 16, 33, 70, 130, 450], 3).tolist()
    stacks = [((), ()), ((3,), ()), ((2, 1), (3,)), ((), (2,))][seed // 8]
    transposed, dtype = bool(generator.integers(2)), [float32, float32, float32, float64, float16][seed % 5]
    shapes = (*stacks[0], rows, depth), (*stacks[1], *((columns, depth) if transposed else (depth, columns)))
    a, b = (
        normal(*shape, seed=i, dtype=dtype, order=generator.permutation(len(shape))) for i, shape in enumerate(shapes)
    )
    assert_matches_float64(MatMul(transposed), a, b, target=on_host(TARGETS[seed % 4]))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_long_k_is_split_and_summed_before_the_epilogue(order):
    def layer(a, b, bias):
        out = Relu()(MatMul()(a, b) + bias)
        return out, out.sum(0)

    arrays = normal(40, 9000, order=order), normal(9000, 30), normal(30)
    assert "mat_mul split-K" in labels(planned(layer, *arrays)[0])
    assert_matches_float64(layer, *arrays)


@pytest.mark.parametrize("target", TARGETS, ids=[target.name for target in TARGETS])
@pytest.mark.parametrize(("depth", "columns"), [(3, 5), (22, 77), (64, 96)])
def test_a_short_epilogue_runs_in_registers_when_k_is_small(depth, columns, target):
    def layer(a, b, bias, residual):
        return Relu()(MatMul()(a, b) + bias + residual)

    arrays = normal(301, depth), normal(depth, columns), normal(columns), normal(301, columns, seed=1)
    assert isinstance(planned(layer, *arrays)[0]._plan.listing[-1].launch.kernel, SmallKGemm)
    assert_matches_float64(layer, *arrays, target=on_host(target))


def test_slices_and_broadcasts_are_operands():
    a, b = normal(40, 60)[::-2, 5:50:3], np.broadcast_to(normal(15, 1), (15, 21))
    assert_matches_float64(MatMul(), a, b)
    assert_matches_float64(MatMul(), b.T, a.T)


def test_bfloat16_is_summed_in_float32():
    (total,) = compiled(MatMul(), np.ones((2, 1024), bfloat16), np.ones((1024, 3), bfloat16))
    assert (total == 1024).all()


def test_nan_stays_in_its_row_and_column():
    a, b = normal(13, 20), normal(20, 19)
    a[5, 3], b[7, 18] = np.nan, np.inf
    np.testing.assert_array_equal(np.isfinite(compiled(MatMul(), a, b)[0]), np.isfinite(a @ b))


@pytest.mark.parametrize("target", TARGETS, ids=[target.name for target in TARGETS])
@pytest.mark.parametrize("shapes", [((1, 2048), (2048, 4096)), ((49, 512), (512, 2048)), ((128, 9216), (9216, 128))])
def test_a_large_gemm_has_chunks_for_64_cores(shapes, target):
    blueprint, _ = planned(MatMul(), *(np.empty(shape, float32) for shape in shapes), backend=CpuBackend(target))
    assert max(step.chunks for step in blueprint._plan.listing if step.flops) >= 55


@pytest.mark.parametrize("target", TARGETS, ids=[target.name for target in TARGETS])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["rows", "columns"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype"), [(1, 1100, 77, float32), (150, 401, 45, float16), (20, 3001, 9, float64)]
)
def test_few_rows_pack_their_own_panels(rows, depth, columns, dtype, order, target):
    arrays = normal(rows, depth, dtype=dtype), normal(depth, columns, dtype=dtype, order=order)
    assert "pack" not in labels(planned(MatMul(), *arrays)[0])
    assert_matches_float64(MatMul(), *arrays, target=on_host(target))
