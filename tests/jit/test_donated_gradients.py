"""A step writes its gradients over the last step's, but only where nobody could tell."""

import numpy as np
import pytest

import corundum as cr
from corundum import nn


@pytest.fixture
def training():
    model = nn.Linear(200, 100, bias=False)

    @cr.compile
    def step(x, labels):
        model.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()

    x = np.random.default_rng(0).standard_normal((3, 4, 200), np.float32)
    step(x[0], np.arange(4))
    return model.weight, lambda batch, first=0: step(x[batch], np.arange(first, first + 4))


def test_the_memory_is_used_again(training):
    weight, step = training
    first, address = np.array(weight.grad), weight.grad._data.address
    step(1)
    assert weight.grad._data.address == address
    assert not np.array_equal(weight.grad, first)
    step(0)
    np.testing.assert_array_equal(weight.grad, first)


@pytest.mark.parametrize("hold", [lambda grad: grad, lambda grad: grad.detach(), lambda grad: grad[1:], np.asarray])
def test_a_gradient_that_is_still_held_keeps_its_values(training, hold):
    weight, step = training
    held = hold(weight.grad)
    before = np.array(held)
    step(1)
    np.testing.assert_array_equal(held, before)


def test_a_failed_step_leaves_the_gradient(training):
    weight, step = training
    before = np.array(weight.grad)
    with pytest.raises(IndexError):
        step(1, first=98)
    np.testing.assert_array_equal(weight.grad, before)
