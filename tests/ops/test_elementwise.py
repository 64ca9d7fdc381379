"""The accuracy of the elementwise functions over their whole range, against SciPy and NumPy in float64."""

import decimal
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import corundum as cr

SIZES = np.concatenate([np.geomspace(1e-30, 1e30, 3001), np.linspace(0.001, 12, 6000), np.linspace(12, 89.4, 1000)])
NEAR_ONE = np.geomspace(1e-16, 1, 2000)
POINTS = np.concatenate([SIZES, 1 - NEAR_ONE, 1 + NEAR_ONE, [0, np.inf, np.nan]])
POINTS = np.concatenate([POINTS, -POINTS])


def digamma(x):
    """SciPy's loses digits beside the negative poles."""
    reflected = special.digamma(1 - x) - np.pi / np.tan(np.pi * (x - np.rint(x)))
    return np.where((x < 0) & (x != np.rint(x)), reflected, special.digamma(x))


NUMPY = "sin cos tan asin acos atan sinh cosh asinh acosh atanh cbrt log2 log10 degrees radians"
EXACT = {name: getattr(np, name) for name in NUMPY.split()} | {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": special.erf,
    "erfinv": special.erfinv,
    "gamma": special.gamma,
    "lgamma": lambda x: special.gammaln(np.where(np.isinf(x), np.inf, x)),
    "digamma": digamma,
}
both_ways = pytest.mark.parametrize("run", [lambda function: function, cr.compile], ids=["eager", "compiled"])


@both_ways
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT)
def test_relative_error(name, dtype, run):
    x = POINTS.astype(dtype)
    with np.errstate(all="ignore"):
        expected = EXACT[name](x.astype(np.float64)).astype(dtype)
    relative, absolute = 1e-6 if dtype == np.float32 else 2e-15, np.finfo(dtype).smallest_normal
    if dtype == np.float64 and name in ("erfinv", "gamma", "lgamma", "digamma"):
        relative, absolute = 5e-13, 2e-14 if name in ("lgamma", "digamma") else absolute  # These two cross zero.
    assert_allclose(np.asarray(run(getattr(cr, name))(cr.asarray(x))), expected, rtol=relative, atol=absolute)


@both_ways
@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 1e-6), (np.float64, 2e-15)])
@pytest.mark.parametrize("name", ["atan2", "hypot", "fmod"])
def test_relative_error_of_pairs(name, dtype, limit, run):
    limits = np.finfo(dtype)
    sizes = np.concatenate([np.geomspace(limits.tiny * 1e9, limits.max / 2, 30), np.linspace(0.1, 9, 40)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    found = run(getattr(cr, name))(cr.asarray(x[:, None]), cr.asarray(x))
    assert_allclose(np.asarray(found), getattr(np, name)(x[:, None], x, dtype=float), rtol=limit, atol=limits.tiny)


@both_ways
@pytest.mark.parametrize("dtype", [cr.float32, cr.float64])
def test_whole_results_are_exact(dtype, run):
    def results(n, twos, tens):
        return cr.log2(twos), cr.log10(tens), cr.cbrt(n * n * n), cr.hypot(5 * n, 12 * n) / 13, cr.gamma(n + 1)

    n = np.arange(11)
    *counts, factorials = run(results)(*(cr.asarray(x, dtype=dtype) for x in (n, 2**n, 10**n)))
    assert [count.tolist() for count in counts] == [n.tolist()] * 4
    assert factorials.tolist() == [math.factorial(each) for each in n]


def test_digamma_has_trigamma_for_its_gradient():
    points = np.array([-7.3, -0.5, 1e-3, 1, 2.5, 40, 1e9])
    x = cr.asarray(points, requires_grad=True)
    cr.digamma(x).sum().backward()
    assert_allclose(x.grad, special.polygamma(1, points), rtol=1e-13)


def test_lengths_and_angles_have_no_gradient_at_the_origin():
    x = cr.zeros(2, requires_grad=True)
    (cr.hypot(x[0], x[1]) + cr.atan2(x[0], x[1])).backward()
    assert x.grad.tolist() == [0, 0]


@both_ways
def test_ties_round_as_asked(run):
    x = np.array([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.6, -2.4, 8388609], np.float32)
    rules = {
        "even": lambda _: decimal.ROUND_HALF_EVEN,
        "away": lambda _: decimal.ROUND_HALF_UP,
        "down": lambda number: decimal.ROUND_HALF_DOWN if number > 0 else decimal.ROUND_HALF_UP,
    }
    found = run(lambda x: {ties: cr.round(x, ties=ties) for ties in rules})(cr.asarray(x))
    for ties, rule in rules.items():
        assert found[ties].tolist() == [decimal.Decimal(each).quantize(1, rule(each)) for each in x.tolist()]
    with pytest.raises(ValueError, match="ties"):
        cr.round(x, ties="odd")


@both_ways
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_fmod_of_integers(dtype, run):
    every = np.arange(256).astype(dtype)[::3]
    with np.errstate(all="ignore"):
        expected = np.fmod(every[:, None], every)
    assert_array_equal(np.asarray(run(cr.fmod)(cr.asarray(every[:, None]), cr.asarray(every))), expected, strict=True)
