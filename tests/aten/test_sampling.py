"""Random operators cannot be compared with PyTorch's number by number, so these are their means and deviations."""

import math

import pytest

import corundum as cr
from corundum.aten import OPERATORS

COUNT = 10_000
DRAWS = {
    "rand.default": (lambda x: ([COUNT],), 0.5, 12**-0.5),
    "randn_like.default": (lambda x: (x,), 0, 1),
    "randint.low": (lambda x: (2, 5, [COUNT]), 3, math.sqrt(2 / 3)),
    "uniform_.default": (lambda x: (x, -1, 5), 2, math.sqrt(3)),
    "normal_.default": (lambda x: (x, 3, 2), 3, 2),
    "normal.float_Tensor": (lambda x: (3.0, x * 2), 3, 2),
    "exponential_.default": (lambda x: (x, 4), 0.25, 0.25),
    "log_normal_.default": (lambda x: (x, 0, 0.25), math.exp(1 / 32), math.sqrt(math.exp(1 / 8) - math.exp(1 / 16))),
    "geometric_.default": (lambda x: (x, 0.25), 4, math.sqrt(12)),
    "bernoulli.default": (lambda x: (x * 0.2,), 0.2, 0.4),
    "bernoulli_.float": (lambda x: (x, 0.2), 0.2, 0.4),
    "poisson.default": (lambda x: (x * 4,), 4, 2),
    "dropout.default": (lambda x: (x, 0.2, True), 1, 0.5),
    "feature_dropout.default": (lambda x: (x.reshape(100, 100, 1), 0.2, True), 1, 0.5),
    "alpha_dropout.default": (lambda x: (cr.random.normal(size=COUNT), 0.3, True), 0, 1),
    "rrelu.default": (lambda x: (-x, 0.0, 1.0, True), -0.5, 12**-0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_moments(name):
    cr.manual_seed(0)
    arguments, mean, deviation = DRAWS[name]
    found = OPERATORS[name](*arguments(cr.ones(COUNT))).numpy()
    assert (found.mean(), found.std()) == pytest.approx((mean, deviation), abs=0.05 * deviation)


def test_multinomial_without_replacement():
    cr.manual_seed(0)
    weights = cr.broadcast_to(cr.asarray([6.0, 0, 3, 1]), (4000, 4))
    drawn = OPERATORS["multinomial.default"](weights, 3).numpy()
    assert {tuple(sorted(row)) for row in drawn.tolist()} == {(0, 2, 3)}
    assert (drawn[:, 0] == 0).mean() == pytest.approx(0.6, abs=0.03)


def test_native_dropout_gives_its_mask():
    out, kept = OPERATORS["native_dropout.default"](cr.ones(100), 0.5, True)
    assert out.tolist() == (kept * 2.0).tolist()
