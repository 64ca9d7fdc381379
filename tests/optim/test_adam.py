import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from optim.descent import START, descend, gradients


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{}, {"betas": (0, 0.5), "eps": 0.1, "amsgrad": True}, {"weight_decay": 0.3, "maximize": True}],
    ids=str,
)
def test_steps_follow_the_formula(settings, compiled):
    beta1, beta2 = settings.get("betas", (0.9, 0.999))
    expected, mean, square, peak = START, 0, 0, 0
    for step, (lr, grad) in enumerate(gradients(), 1):
        grad = (-grad if settings.get("maximize") else grad) + settings.get("weight_decay", 0) * expected
        mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
        peak = np.maximum(peak, square) if settings.get("amsgrad") else square
        expected = expected - lr * mean / (1 - beta1**step) / (
            np.sqrt(peak / (1 - beta2**step)) + settings.get("eps", 1e-8)
        )
    np.testing.assert_allclose(descend(optim.Adam, settings, compiled), expected, rtol=1e-10)


def test_the_first_float32_step_is_the_learning_rate():
    parameter = nn.Parameter([0.0, 0.0])
    parameter.grad = cr.asarray([3.0, -0.5])
    optim.Adam([parameter], lr=1, betas=(0.9, 0.99999)).step()
    np.testing.assert_allclose(parameter, [-1, 1], rtol=1e-6)


def test_a_narrow_parameter_has_float32_state():
    parameter = nn.Parameter(cr.ones(2, dtype=cr.float16))
    parameter.grad = cr.asarray([0, 1e-4], dtype=cr.float16)
    optimizer = optim.Adam([parameter])
    optimizer.step()
    assert (parameter.dtype, optimizer.state[parameter]["exp_avg_sq"].dtype) == (cr.float16, cr.float32)
    np.testing.assert_array_equal(parameter, np.float16([1, 0.999]))
