import numpy as np
import pytest

import corundum as cr
from corundum import nn
from nn.checks import assert_follows, draw


@pytest.mark.parametrize("compiled", [False, True])
def test_graph_layers_compose_with_true_gradients(compiled):
    residual = nn.Sequential(nn.Split(3), nn.Parallel(nn.Identity(), nn.Tanh(), nn.Activation("square")), nn.Sum())
    model = nn.Sequential(nn.Branch([2, 3], dim=1), nn.Parallel(nn.ReLU(), residual), nn.Concat(dim=-2), nn.Flatten())

    def reference(x):
        left, right = x[:, :2], x[:, 2:]
        return np.concatenate([np.maximum(left, 0), right + np.tanh(right) + right**2], 1).reshape(3, 10)

    assert_follows(model, reference, draw(3, 5, 2), compiled=compiled)


def test_several_inputs_come_as_arguments_or_as_a_tuple():
    a, b = cr.asarray([1.0]), cr.asarray([2.0])
    for layer in (nn.Sum(), nn.Sequential(nn.Parallel(nn.ReLU(), nn.ReLU()), nn.Sum())):
        assert layer(a, b).tolist() == layer((a, b)).tolist() == [3]


def test_concat_has_the_first_dtype_unless_given_another():
    parts = cr.ones(2, dtype=cr.float16), cr.full((1,), 2.5, dtype=cr.float64)
    assert nn.Concat()(parts).dtype == cr.float16
    joined = nn.Concat(dtype=cr.float32)(parts)
    assert (joined.dtype, joined.tolist()) == (cr.float32, [1, 1, 2.5])


def test_bad_input():
    x = cr.ones((2, 5))
    with pytest.raises(ValueError, match="Branch.*add up to 4.* has 5"):
        nn.Branch([2, 2], dim=1)(x)
    with pytest.raises(ValueError, match=r"Sum.*\[2, 5\].*\[5\]"):
        nn.Sum()(x, x[0])
    with pytest.raises(ValueError, match=r"Parallel.*Split\(2\)"):
        nn.Parallel(nn.ReLU(), nn.ReLU())(x)
    with pytest.raises(TypeError, match="ReLU.*Concat or Sum"):
        nn.Sequential(nn.Split(2), nn.ReLU())(x)
    with pytest.raises(ValueError, match="Split: n must be at least 1"):
        nn.Split(0)


def test_unflatten_splits_one_axis():
    x = draw(2, 6, 5)
    np.testing.assert_array_equal(nn.Unflatten(-2, (-1, 2))(cr.asarray(x)), x.reshape(2, 3, 2, 5))
