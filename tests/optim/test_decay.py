import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim


@pytest.mark.parametrize(
    ("kind", "settings", "name"),
    [
        (optim.Adam, {}, "exp_avg"),
        (optim.SGD, {"momentum": 0.9}, "momentum_buffer"),
        (optim.RMSprop, {"momentum": 0.9, "eps": 1.0}, "momentum_buffer"),
    ],
)
def test_state_without_a_gradient_decays_to_zero_and_not_to_a_subnormal(kind, settings, name):
    parameter = nn.Parameter(cr.ones(3))
    optimizer = kind([parameter], lr=0.1, **settings)
    for step in range(60):
        parameter.grad = cr.full((3,), 0.0 if step else 1e-36)
        optimizer.step()
        assert step or optimizer.state[parameter][name].numpy().all()
    np.testing.assert_array_equal(optimizer.state[parameter][name].numpy(), 0)
