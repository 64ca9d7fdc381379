"""On a GPU, a loop or a branch is a host step, with the CPU's results."""

import numpy as np
import pytest

import corundum as cr
from corundum import nn


@pytest.mark.parametrize("mode", [lambda function: function, cr.compile], ids=["eager", "compiled"])
def test_training_agrees_with_the_cpu(gpu, mode):
    def train(device):
        cr.manual_seed(0)
        block = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.25)).to(device)

        def cell(state, x):
            h = cr.cond(x.sum() > 0, lambda h: cr.tanh(block(h + x)), lambda h: h * 0.5, state[0])
            return (h, state[1] + 1), h

        @mode
        def step(xs):
            (_, count), ys = cr.scan(cell, (xs[0], 0), xs)
            (ys * ys).sum().backward()
            return ys, count, cr.while_loop(lambda x: abs(x).max() < 50, lambda x: x * 2, ys.detach())

        xs = cr.asarray(np.random.default_rng(0).normal(size=(5, 2, 4)), dtype=cr.float32).to(device)
        return [*step(xs), *step(-xs), *(parameter.grad for parameter in block.parameters())]

    for ours, theirs in zip(train(gpu), train("cpu"), strict=True):
        assert ours.device == gpu
        np.testing.assert_allclose(ours.detach().cpu().numpy(), theirs.detach().numpy(), rtol=1e-4, atol=1e-5)
