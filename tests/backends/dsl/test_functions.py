import math

import numpy as np
import pytest

from corundum.backends.dsl import llvm
from corundum.ir.dtypes import bfloat16, float16, float32, float64
from corundum.primitives.elementwise import transcendental as t
from corundum.primitives.elementwise.gelu import Gelu, GeluGradient
from graphs import TARGETS, compiled, on_host

SIZES = np.concatenate([np.geomspace(1e-30, 80, 20_001), np.linspace(0.01, 6, 20_000)])
BOTH_SIGNS = np.concatenate([SIZES, -SIZES])
CASES = [
    (t.Exp(), np.exp, BOTH_SIGNS),
    (t.Expm1(), np.expm1, BOTH_SIGNS),
    (t.Tanh(), np.tanh, BOTH_SIGNS),
    (t.Sigmoid(), lambda x: 1 / (1 + np.exp(-x)), BOTH_SIGNS),
    (t.Erf(), np.vectorize(math.erf), BOTH_SIGNS),
    (t.Log(), np.log, np.concatenate([SIZES, 1 / SIZES, 1 + np.linspace(-1e-4, 1e-4, 1001)])),
    (t.Log1p(), np.log1p, np.concatenate([SIZES, 1 / SIZES, -SIZES[SIZES < 0.999]])),
]


@pytest.mark.parametrize("target", [TARGETS[0], TARGETS[-1]], ids=["fused", "plain"])
@pytest.mark.parametrize(("dtype", "limit"), [(float32, 1e-6), (float64, 2e-15)])
@pytest.mark.parametrize(("primitive", "exact", "points"), CASES, ids=[case[0].name for case in CASES])
def test_relative_error(primitive, exact, points, dtype, limit, target):
    x = points.astype(dtype)
    np.testing.assert_allclose(compiled(primitive, x, target=on_host(target))[0], exact(x.astype(float64)), rtol=limit)


@pytest.mark.parametrize(("target", "lowest"), [(TARGETS[0], -12.5), (TARGETS[-1], -4)], ids=["fused", "plain"])
def test_gelu_keeps_its_digits_in_the_tail(target, lowest):
    if lowest < -4 and llvm.host().name == "plain":
        pytest.skip("The far tail needs an unrounded square, and this CPU has no fused multiply-add.")
    x = BOTH_SIGNS[lowest < BOTH_SIGNS].astype(float32)
    out, slope = compiled(
        lambda x, one: (Gelu()(x), GeluGradient()(one, x)), x, np.ones_like(x), target=on_host(target)
    )
    x = x.astype(float64)
    below = np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
    np.testing.assert_allclose(out, x * below, rtol=1e-6)
    np.testing.assert_allclose(slope, below + x * np.exp(-x * x / 2) / math.sqrt(math.tau), rtol=0, atol=5e-7)


@pytest.mark.parametrize(("dtype", "edge"), [(float32, 88.72), (float64, 709.78)])
def test_exp_overflows_where_numpy_does(dtype, edge):
    (y,) = compiled(t.Exp(), np.array([edge, edge + 0.01, -2 * edge], dtype))
    assert y[0] == pytest.approx(math.exp(float(dtype.type(edge))), rel=1e-6)
    assert y[1:].tolist() == [math.inf, 0]


@pytest.mark.parametrize("target", [TARGETS[0], TARGETS[-1]], ids=["hardware", "software"])
@pytest.mark.parametrize("dtype", [float16, bfloat16])
def test_half_precision_converts_as_numpy_does(dtype, target):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = every.astype(float32)
        ties = ((exact[:-1].astype(float64) + exact[1:]) / 2).astype(float32)
        between = np.concatenate(
            [exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e30, 65520]], dtype=float32
        )
        wide, narrow = compiled(
            lambda a, b: (a.astype(float32), b.astype(dtype)), every, between, target=on_host(target)
        )
        np.testing.assert_array_equal(wide, exact)
        np.testing.assert_array_equal(narrow.astype(float32), between.astype(dtype).astype(float32))


@pytest.mark.parametrize(("dtype", "lowest"), [(float32, -110), (float64, -750)])
def test_sigmoid_falls_through_the_subnormals_and_ends_at_zero_and_one(dtype, lowest):
    x = np.linspace(lowest, lowest + 45, 999).astype(dtype)
    ends = np.array([-np.inf, -1e30, 0, 50, 1e30, np.inf, np.nan], dtype)
    tail, out = compiled(lambda *both: tuple(map(t.Sigmoid(), both)), x, ends)
    np.testing.assert_allclose(tail, np.exp(x), 8 * np.finfo(dtype).eps, np.finfo(dtype).smallest_subnormal)
    np.testing.assert_array_equal(out, [0, 0, 0.5, 1, 1, 1, np.nan])
