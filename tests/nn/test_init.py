import math
from functools import partial

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import init
from nn.checks import assert_close, draw

FAN_IN, FAN_OUT = 50 * 9, 80 * 9


def filled(fill, shape=(80, 50, 3, 3)):
    cr.manual_seed(0)
    parameter = nn.Parameter(cr.zeros(shape))
    assert fill(parameter) is parameter
    assert (parameter.dtype, parameter.requires_grad, parameter.is_leaf) == (cr.float32, True, True)
    return np.asarray(parameter).astype(np.float64)


@pytest.mark.parametrize(
    ("fill", "mean", "variance", "uniform"),
    [
        (partial(init.uniform_, a=1, b=3), 2, 1 / 3, True),
        (partial(init.normal_, mean=-1, std=2), -1, 4, False),
        (partial(init.xavier_uniform_, gain=2), 0, 8 / (FAN_IN + FAN_OUT), True),
        (init.xavier_normal_, 0, 2 / (FAN_IN + FAN_OUT), False),
        (partial(init.kaiming_uniform_, a=2), 0, 2 / 5 / FAN_IN, True),
        (partial(init.kaiming_normal_, mode="fan_out", nonlinearity="tanh"), 0, 25 / 9 / FAN_OUT, False),
    ],
)
def test_distributions(fill, mean, variance, uniform):
    standard = (filled(fill) - mean) / math.sqrt(variance)
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.02)
    assert (abs(standard).max() < 1.7321) == uniform


@pytest.mark.parametrize(("a", "b"), [(-1, 2), (11, 13), (-13, -11)])
def test_a_truncated_normal_has_the_right_mean_even_in_a_far_tail(a, b):
    values, grid = filled(partial(init.trunc_normal_, mean=1, std=1.2, a=a, b=b), (20_000,)), np.linspace(a, b, 20_001)
    assert a <= values.min() < values.max() <= b
    assert values.mean() == pytest.approx(np.average(grid, weights=np.exp(-((grid - 1) ** 2) / 2.88)), abs=0.02)


@pytest.mark.parametrize("shape", [(3, 2, 4), (7, 3)])
def test_orthogonal(shape):
    matrix = filled(partial(init.orthogonal_, gain=2), shape).reshape(shape[0], -1)
    assert_close(np.linalg.svd(matrix, compute_uv=False), [2, 2, 2], 1e-6)


def test_constants_and_identities():
    assert filled(partial(init.constant_, val=0.5), (2,)).tolist() == [0.5, 0.5]
    assert_close(filled(init.eye_, (2, 3)), np.eye(2, 3))
    layer, x = nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False), draw(1, 4, 3, 3)
    init.dirac_(layer.weight, groups=2)
    assert_close(layer(cr.asarray(x)), x)


@pytest.mark.parametrize("name", [name for name in init.__all__ if name.endswith("_")])
def test_filling_a_slice_changes_that_part_of_the_parameter(name):
    fill, x = getattr(init, name), cr.nn.Parameter(cr.full((2, 3, 3) if name == "eye_" else (2, 3, 3, 3), 7.0))
    fill(x[0], 2.0) if name == "constant_" else fill(tensor=x[0])
    assert (bool((x[0] == 7).any()), bool((x[1] == 7).all()), x.is_leaf) == (False, True, True)


def test_bad_input():
    with pytest.raises(ValueError, match=r"xavier_normal_ needs at least 2 axes, not float32\[3\]"):
        init.xavier_normal_(cr.zeros(3))
    with pytest.raises(ValueError, match="mode must be one of 'fan_in', 'fan_out'"):
        init.kaiming_normal_(cr.zeros((2, 2)), mode="fan")
    with pytest.raises(TypeError, match="int64"):
        init.normal_(cr.zeros(2, dtype=cr.int64))
