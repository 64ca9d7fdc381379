"""A few steps with given gradients and a falling learning rate, for comparing a rule with its formula."""

import numpy as np

import corundum as cr

START = np.random.default_rng(0).standard_normal((3, 7))


def gradients():
    """Each step's learning rate and gradient. They shrink, so that a running maximum differs from the latest."""
    rng = np.random.default_rng(1)
    return [(0.1 / step, rng.standard_normal(START.shape) / step**2) for step in range(1, 6)]


def descend(kind, settings, compiled):
    parameter = cr.nn.Parameter(START)
    optimizer = kind([parameter], **settings)

    def step(grad):
        optimizer.zero_grad()
        (parameter * grad).sum().backward()
        optimizer.step()

    run = cr.compile(step) if compiled else step
    for lr, grad in gradients():
        optimizer.param_groups[0]["lr"] = lr
        run(cr.asarray(grad))
    return np.asarray(parameter)
