"""At the ends of the floats' range, a result is the same for small and large tensors, eagerly and compiled."""

import math

import numpy as np
import pytest

import corundum as cr
from corundum.nn import functional as F
from corundum.primitives.nn.cells import Elman
from corundum.primitives.nn.recurrence import RecurrenceGradient
from graphs import compiled, referenced

FLOAT32 = {
    "softmax": (lambda x: cr.log(F.softmax(x, 1)), [0, 90], [-90, 0]),
    "sigmoid": (lambda x: cr.log(F.sigmoid(x)), [-90, 90], [-90, 0]),
    "exp": (lambda x: cr.log(cr.exp(x)), [-92, -150], [-92, -math.inf]),
    "gelu": (lambda x: cr.log(-F.gelu(x)), [-13.5], [math.log(13.5 * math.erfc(13.5 / math.sqrt(2)) / 2)]),
    "comparison": (lambda x: (x > 0) * 1.0, [1e-44, 0], [1, 0]),
    "matmul": (lambda x: x @ cr.full((2, 2), 1e30), [1e-40, 2e-40], [3e-10, 3e-10]),
    "cross-entropy": (lambda x: F.bce_loss(x, cr.ones_like(x)), [1e-40], math.log(1e40)),
    "layer norm": (lambda x: F.layer_norm(x, (2,)), [1e25, -1e25], [1, -1]),
}
FLOAT64 = {
    "softmax": (FLOAT32["softmax"][0], [0, 735], [-735, 0]),
    "log": (cr.log, [1e-310, 5e-324], [math.log(1e-310), math.log(5e-324)]),
}
CASES = [
    pytest.param(*case, dtype, id=f"{name}-{dtype.__name__}")
    for dtype, cases in ((np.float32, FLOAT32), (np.float64, FLOAT64))
    for name, case in cases.items()
]


@pytest.mark.parametrize(("function", "row", "expected", "dtype"), CASES)
def test_size_and_compiling_change_nothing(function, row, expected, dtype):
    for rows, run in ((1, function), (40_000, function), (1, cr.compile(function))):
        actual = run(cr.asarray(np.tile(np.array(row, dtype), (rows, 1)))).numpy()
        np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol=1e-4, atol=1e-30)


def test_attention_drops_subnormal_weights_at_every_size():
    key, value = cr.asarray([[0.0], [-80.0], [-90.0]]), cr.eye(3)
    for queries in (1, 40_000):
        weights = F.scaled_dot_product_attention(cr.ones((queries, 1)), key, value, scale=1.0).numpy()
        np.testing.assert_allclose(weights[-1], [1, math.exp(-80), 0], rtol=1e-5)


@pytest.mark.parametrize("run", [referenced, compiled])
def test_a_vanishing_gradient_ends_at_zero(run):
    """Rounding would keep 0.9 times the least subnormal number where it is."""
    steps, ones = 1100, np.ones((1, 1, 1), np.float32)
    of_hidden, saved = np.zeros((steps, 1, 1), np.float32), np.zeros((steps, 1, 2), np.float32)
    of_state, of_inputs = run(RecurrenceGradient(Elman()).outputs, of_hidden, ones, ones[0] * 0.9, saved)
    assert of_inputs[-800].item() == pytest.approx(0.9**799, rel=1e-4, abs=0)
    assert of_state.item() == 0
