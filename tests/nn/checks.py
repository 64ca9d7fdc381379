"""What the tests of layers share: seeded inputs, and a comparison of values and gradients with a NumPy formula."""

import numpy as np

import corundum as cr


def draw(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def assert_close(actual, expected, tolerance=1e-9):
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=tolerance, atol=tolerance)


def assert_follows(function, reference, *arrays, compiled=False):
    """`function` of float64 tensors has the values, and the slopes, of `reference` of arrays."""
    expected = reference(*arrays)
    weights = draw(*np.shape(expected), seed=1)

    def differentiate(seed, *inputs):
        inputs = [cr.Tensor(x, requires_grad=True) for x in inputs]
        out = function(*inputs)
        out.backward(seed)
        return out.detach(), [x.grad for x in inputs]

    out, grads = (cr.compile(differentiate) if compiled else differentiate)(*map(cr.asarray, (weights, *arrays)))
    assert_close(out, expected)
    for position, (array, grad) in enumerate(zip(arrays, grads, strict=True)):
        step = 1e-6 * draw(*array.shape, seed=2 + position)
        above, below = (reference(*arrays[:position], array + move, *arrays[position + 1 :]) for move in (step, -step))
        slope = np.sum((above - below) * weights) / 2e-6
        assert_close(np.sum(np.asarray(grad) * step) / 1e-6, slope, 1e-6)


def randomised(module):
    """`module` in float64, with parameters that are neither zeros nor ones."""
    module.to(cr.float64)
    for seed, parameter in enumerate(module.parameters()):
        parameter.data.copy_(draw(*parameter.shape, seed=10 + seed))
    return module


def arrays(module):
    return [np.asarray(parameter) for parameter in module.parameters()]
