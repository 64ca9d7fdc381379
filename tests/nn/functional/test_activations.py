import math

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_close, assert_follows, draw
from symbolic import assert_symbolic
from twins import assert_like_pytorch

erf = np.vectorize(math.erf)


def logistic(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


# Each formula, with the layers that must follow it.
FORMULAS = [
    (lambda x: x, [nn.Activation("identity"), nn.Activation("linear"), nn.Identity(3)]),
    (lambda x: np.maximum(x, 0), [nn.ReLU(), nn.Activation("relu"), nn.Activation("relu-dst-bwd")]),
    (lambda x: np.where(x > 0, x, 0.25 * x), [nn.LeakyReLU(0.25), nn.Activation("relu", 0.25), nn.PReLU()]),
    (lambda x: np.where(x > 0, x, 0.7 * np.expm1(x)), [nn.ELU(0.7), nn.Activation("elu", 0.7)]),
    (lambda x: 2 * x - 3, [nn.Activation("linear", 2, -3)]),
    (lambda x: np.logaddexp(0, 2 * x) / 2, [nn.Softplus(2), nn.Activation("soft-relu", 2)]),
    (lambda x: -np.logaddexp(0, -x), [nn.Activation("soft-relu", -1)]),
    (lambda x: np.where(x > 1, x, np.logaddexp(0, x)), [nn.Softplus(threshold=1)]),
    (lambda x: x * logistic(x), [nn.SiLU(), nn.Activation("swish")]),
    (lambda x: x * logistic(1.7 * x), [nn.SiLU(alpha=1.7), nn.Activation("swish", 1.7)]),
    (lambda x: 0.5 * x**3, [nn.Activation("pow", 0.5, 3)]),
    (lambda x: x * np.clip(x + 3, 0, 6) / 6, [nn.Hardswish(), nn.Activation("hardswish")]),
    (
        lambda x: x * np.clip(0.3 * x + 0.2, 0, 1),
        [nn.Hardswish(alpha=0.3, beta=0.2), nn.Activation("hardswish", 0.3, 0.2)],
    ),
    (lambda x: np.clip(x, -1, 2), [nn.Hardtanh(-1, 2), nn.Activation("clip", -1, 2), nn.Activation("clip-v2", -1, 2)]),
    (lambda x: np.clip(x, 0, 6), [nn.ReLU6()]),
    (lambda x: x * np.tanh(np.logaddexp(0, x)), [nn.Mish(), nn.Activation("mish")]),
    (gelu_tanh, [nn.GELU("tanh"), nn.Activation("gelu"), nn.Activation("gelu-tanh")]),
    (lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))), [nn.GELU(), nn.Activation("gelu-erf")]),
    (logistic, [nn.Sigmoid(), nn.Activation("logistic"), nn.Activation("sigmoid")]),
    (lambda x: np.log(logistic(x)), [nn.LogSigmoid()]),
    (lambda x: np.clip(x / 6 + 0.5, 0, 1), [nn.Hardsigmoid()]),
    (lambda x: np.where(x > 0, 1.05070098735548 * x, 1.75809934084738 * np.expm1(x)), [nn.SELU()]),
    (np.tanh, [nn.Tanh(), nn.Activation("tanh")]),
    (np.square, [nn.Activation("square"), nn.Activation("square-dst-bwd")]),
    (np.abs, [nn.Activation("abs")]),
    (np.exp, [nn.Activation("exp")]),
    (np.rint, [nn.Activation("round")]),
    (lambda x: softmax(x, 1), [nn.Softmax(1), nn.Activation("softmax")]),
    (lambda x: np.log(softmax(x, 2)), [nn.LogSoftmax(-1)]),
]


@pytest.mark.parametrize(
    ("formula", "layer"),
    [pytest.param(formula, layer, id=repr(layer)) for formula, layers in FORMULAS for layer in layers],
)
def test_values_and_gradients(formula, layer):
    assert_follows(layer, formula, np.linspace(-7.1, 7.3, 24).reshape(2, 3, 4))


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (nn.Activation("sqrt"), np.sqrt),
        (nn.Activation("log"), np.log),
        (nn.Activation("pow", 2, -1.3), lambda x: 2 * x**-1.3),
    ],
)
def test_functions_of_positive_numbers(layer, formula):
    assert_follows(layer, formula, np.linspace(0.2, 5, 7))


def value_and_slope(layer, x):
    x = cr.Tensor(x, requires_grad=True)
    out = layer(x)
    out.sum().backward()
    return out.detach(), x.grad


@pytest.mark.parametrize("kind", ["soft-relu", "swish", "mish", "gelu-tanh", "gelu-erf", "hardswish", "elu"])
@pytest.mark.parametrize("compiled", [False, True])
def test_smooth_rectifiers_are_rectifiers_far_from_zero(kind, compiled):
    x = cr.asarray([-1e30, -200, 200, 1e30])
    out, slope = (cr.compile(value_and_slope) if compiled else value_and_slope)(nn.Activation(kind), x)
    floor = -1 if kind == "elu" else 0
    assert_close(out, [floor, floor, 200, 1e30], 1e-6)
    assert_close(slope, [0, 0, 1, 1], 1e-6)


def test_the_clips_differ_at_the_upper_bound():
    x = cr.asarray([0.0, 1, 2])
    assert value_and_slope(nn.Activation("clip", 0, 2), x)[1].tolist() == [0, 1, 1]
    assert value_and_slope(nn.Activation("clip-v2", 0, 2), x)[1].tolist() == [0, 1, 0]


def test_half_precision_is_rounded_once():
    x = np.linspace(-3, 30, 50).astype(np.float16)
    out = F.softplus(cr.asarray(x))
    assert out.dtype == cr.float16
    assert_close(out, np.logaddexp(0, x.astype(float)), 5e-4)


@pytest.mark.parametrize("slopes", [1, 3])
def test_prelu_learns_its_slopes(slopes):
    assert_follows(F.prelu, lambda x, a: np.where(x > 0, x, a[:, None] * x), draw(2, 3, 4), draw(slopes))


def test_inplace_writes_to_the_argument_and_keeps_the_gradient():
    def discarding(x):
        y = x * 2
        nn.SiLU(inplace=True)(y)
        return y

    assert_follows(discarding, lambda x: 2 * x * logistic(2 * x), draw(5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Activation("selu"), "Activation: kind must be one of .* not 'selu'"),
        (lambda: nn.Activation("tanh", 2), "'tanh' has no alpha"),
        (lambda: nn.Activation("elu", 1, 2), "'elu' has no beta"),
        (lambda: nn.Activation("clip", 3, 2), "lower bound 3"),
        (lambda: nn.Softplus(0)(cr.ones(1)), "cannot be 0"),
        (lambda: nn.GELU("fast"), "approximate"),
        (lambda: nn.PReLU(2)(cr.ones((1, 3))), r"PReLU.*3 channels.*\[2\]"),
        (lambda: nn.Softmax(2)(cr.ones((1, 3))), "Softmax.*Axis 2"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_glu():
    assert_like_pytorch("nn.GLU()(x), F.glu(x, 0)", x=np.random.default_rng(0).normal(size=(2, 3, 4)))
    assert_symbolic(F.glu, "b,6", [{"b": 5}, {"b": 7}])
    with pytest.raises(cr.ShapeError, match="even length"):
        F.glu(cr.ones(3))
