import numpy as np
import pytest

import corundum as cr
from corundum import nn
from nn.checks import assert_close, assert_follows


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        ("quadratic", lambda a, y: np.sum((a - y) ** 2) / (2 * 12)),
        ("mean-absolute", lambda a, y: np.sum(abs(a - y)) / 12),
        ("crossentropy", lambda a, y: -np.sum(y * np.log(a) + (1 - y) * np.log(1.0000001 - a)) / 3),
        (lambda a, y: (a / y).sum(), lambda a, y: np.sum(a / y)),
    ],
)
def test_values_and_true_gradients(kind, formula):
    assert_follows(nn.Cost(kind), formula, *np.random.default_rng(0).uniform(0.1, 0.9, (2, 3, 4)))


def test_crossentropy_is_finite_at_zero_and_one():
    a = cr.Tensor([[0.0, 1, 1, 0]], requires_grad=True)
    cost = nn.Cost("crossentropy")(a, cr.asarray([[0, 1, 0, 1]]))
    cost.backward()
    assert_close(cost, -np.log(1e-7) - np.log(2.0**-126), 1e-6)
    assert np.isfinite(np.asarray(a.grad)).all()


def test_bad_input():
    with pytest.raises(ValueError, match="Cost: kind.*'hinge'"):
        nn.Cost("hinge")
    with pytest.raises(ValueError, match=r"Cost.*\[3, 1\].*\[3\].*same shape"):
        nn.Cost()(cr.ones((3, 1)), cr.ones(3))
    with pytest.raises(ValueError, match="no axes"):
        nn.Cost(lambda a, y: a - y)(cr.ones(3), cr.ones(3))
