import numpy as np
import pytest

from corundum import optim
from optim.descent import START, descend, gradients


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"momentum": 0.9},
        {"momentum": 0.8, "dampening": 0.3, "maximize": True, "weight_decay": 0.2},
        {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    ],
    ids=str,
)
def test_steps_follow_the_formula(settings, compiled):
    momentum, dampening, decay = (settings.get(name, 0) for name in ("momentum", "dampening", "weight_decay"))
    expected, velocity = START, None
    for lr, grad in gradients():
        grad = (-grad if settings.get("maximize") else grad) + decay * expected
        velocity = grad if velocity is None else momentum * velocity + (1 - dampening) * grad
        expected = expected - lr * (grad + momentum * velocity if settings.get("nesterov") else velocity)
    np.testing.assert_allclose(descend(optim.SGD, settings, compiled), expected, rtol=1e-12)
