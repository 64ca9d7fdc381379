import numpy as np
import pytest

from corundum.ir.dtypes import bfloat16, float16, float32, float64, int32
from corundum.primitives.elementwise.arithmetic import Copy, Iota
from corundum.primitives.elementwise.transcendental import Tanh
from corundum.primitives.nn.normalization import Normalize
from corundum.primitives.nn.softmax import Softmax
from graphs import TARGETS, assert_close, assert_matches_float64, compiled, normal, on_host, referenced, widened


@pytest.mark.parametrize("seed", range(24))
def test_fused_operations_and_reductions_in_any_layout(seed):
    generator = np.random.default_rng(seed)
    shape = generator.choice([1, 3, 16, 37, 130], 3).tolist()
    axes = [axis for axis in range(3) if generator.integers(2)]
    x = normal(*shape, order=generator.permutation(3))
    y = normal(*(length if generator.integers(2) else 1 for length in shape), seed=1, order=generator.permutation(3))

    def chain(x, y):
        z = Tanh()(x) * y + 1
        return z, z.sum(axes), (z * x).max(axes), z - z.min(axes, keepdims=True)

    assert_matches_float64(chain, x, y, target=on_host(TARGETS[seed % 4]))


@pytest.mark.parametrize("seed", range(12))
def test_copies_between_any_two_layouts(seed):
    generator = np.random.default_rng(seed)
    shape, dtype = generator.choice([2, 8, 19, 300], 3).tolist(), [float32, float64, bfloat16, int32][seed % 4]
    x, order = normal(*shape, dtype=dtype, order=generator.permutation(3)), tuple(generator.permutation(3).tolist())
    (copied,) = compiled(Copy(order), x, target=on_host(TARGETS[seed // 3]))
    assert copied.transpose(order).flags.c_contiguous
    np.testing.assert_array_equal(copied, x)


def test_a_long_sum_loses_nothing():
    x = np.full(3_000_001, 0.1, float32)
    assert compiled(lambda x: x.sum(), x)[0] == float32.type(3_000_001 * float(x[0]))


def test_fused_half_precision_rounds_as_its_separate_operations_do():
    def chain(x, y):
        return (x * y + x) / (y - x * 3)

    for dtype in (float16, bfloat16):
        arrays = normal(500, dtype=dtype), normal(500, seed=1, dtype=dtype)
        np.testing.assert_array_equal(
            compiled(chain, *arrays)[0].view(np.uint16), referenced(chain, *arrays)[0].view(np.uint16)
        )


def test_positions_are_computed_in_any_layout():
    x = normal(70, 90, order=(1, 0))
    assert_matches_float64(lambda x: x + Iota(x.shape).like(x).astype(x.dtype), x)


def test_softmax_of_a_huge_fused_multiplication_is_finite():
    (weights,) = compiled(lambda x, y: Softmax(1)(x * y), normal(9, 33) * 1e15, normal(33) * 1e15)
    np.testing.assert_array_equal(np.sort(weights)[:, -2:], [[0, 1]] * 9)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_statistics_hold_when_the_mean_is_a_thousand_deviations(order):
    arrays = normal(16, 20, 30, 30, order=order) + 1000, normal(20, 1, 1), normal(20, 1, 1, seed=1)
    normalize = Normalize((0, 2, 3), 1e-5).outputs
    out, mean, variance = compiled(normalize, *arrays)
    exact = referenced(normalize, *widened(arrays))
    assert_close(out, exact[0], 2e-5)
    assert_close(mean, exact[1], 1e-7)
    assert_close(variance, exact[2], 1e-6)


@pytest.mark.parametrize("number", range(4))
def test_float64_is_rounded_to_float16_once(number):
    """Just beside a tie, which a float32 on the way would land on."""
    halves = np.arange(0x7C01, dtype=np.uint16).view(float16).astype(float64).clip(max=65536)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [np.nan, np.inf, 1e300, 1e-300]])
    (actual,) = compiled(lambda x: x.astype(float16), x, target=on_host(TARGETS[number]))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(actual, x.astype(float16))
