import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_follows, draw


@pytest.mark.parametrize("p", [1, 2, 3])
def test_normalize(p):
    assert_follows(lambda x: F.normalize(x, p), lambda x: x / np.linalg.norm(x, p, 1, keepdims=True), draw(3, 4, 2))


@pytest.mark.parametrize("compiled", [False, True])
def test_cosines_of_all_pairs(compiled):
    def reference(a, b):
        return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)

    assert_follows(nn.CosineSimilarity(-1), reference, draw(3, 1, 5), draw(4, 5, seed=7), compiled=compiled)


def test_a_vector_of_zeros_stays_and_has_a_finite_gradient():
    x = cr.zeros((1, 2)).requires_grad_()
    out = F.normalize(x, eps=0.5)
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist()) == ([[0, 0]], [[2, 2]])
