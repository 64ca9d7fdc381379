import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_close, assert_follows, draw


@pytest.mark.parametrize("leading", [(), (4,), (2, 3), (0,)])
@pytest.mark.parametrize("features", [(5,), (3, 2, 4)])
def test_values_and_gradients(leading, features):
    def reference(x, weight, bias):
        return np.tensordot(x, np.moveaxis(weight, 0, -1), len(features)) + bias

    assert_follows(F.linear, reference, draw(*leading, *features), draw(6, *features, seed=3), draw(6))


def test_an_image_needs_no_flatten():
    layer, x = nn.Linear((3, 2, 4), 5), draw(2, 3, 2, 4)
    expected = x.reshape(2, 24) @ np.asarray(layer.weight).reshape(5, 24).T + np.asarray(layer.bias)
    assert_close(layer(cr.asarray(x)), expected)


def test_weights_may_have_another_dtype_than_the_input():
    layer, x = nn.Linear(4, 3, bias=False, dtype=cr.bfloat16), draw(2, 4).astype(np.float32)
    out = layer(cr.asarray(x))
    out.sum().backward()
    assert (out.dtype, layer.weight.grad.dtype) == (cr.float32, cr.bfloat16)
    assert_close(out, x @ np.asarray(layer.weight).astype(np.float32).T, 1e-6)


def test_parameters_begin_uniform_within_the_root_of_the_fan_in():
    cr.manual_seed(0)
    for parameter in nn.Linear((4, 5, 5), 200).parameters():
        assert 0.095 < np.abs(np.asarray(parameter)).max() <= 0.1


def test_bad_input():
    with pytest.raises(ValueError, match=r"Linear.*must end in \[3, 2\]"):
        nn.Linear((3, 2), 1)(cr.ones((4, 6)))
    with pytest.raises(TypeError, match="Linear: in_features must be an integer, not 2.0"):
        nn.Linear(2.0, 1)
    with pytest.raises(TypeError, match="int32"):
        nn.Linear(2, 1, dtype=cr.int32)
