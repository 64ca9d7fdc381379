import numpy as np
import pytest

import corundum as cr
from corundum import nn
from nn.checks import assert_close


def noise(layer):
    """What the layer multiplies by, which must also be its gradient."""
    cr.manual_seed(0)
    x = cr.Tensor(np.ones(20_000, np.float32), requires_grad=True)
    out = layer(x)
    out.sum().backward()
    assert_close(x.grad, np.asarray(out))
    return np.asarray(out)


def test_dropout_zeroes_a_share_and_keeps_the_mean():
    factors = noise(nn.Dropout(0.75))
    assert set(factors) == {0, 4}
    assert np.mean(factors == 0) == pytest.approx(0.75, abs=0.01)
    assert not noise(nn.Dropout(1)).any()


def test_gaussian_dropout_is_normal_around_one():
    factors = noise(nn.GaussianDropout(0.5))
    assert (factors.mean(), factors.std()) == pytest.approx((1, 0.5), abs=0.01)
    assert np.mean(abs(factors - 1) < 0.5) == pytest.approx(0.683, abs=0.01)


@pytest.mark.parametrize("kind", [nn.Dropout, nn.GaussianDropout])
def test_each_pass_has_fresh_noise_and_evaluation_has_none(kind):
    layer, x = kind(), cr.ones(64)
    passes = []
    for run in (layer, cr.compile(layer)):
        cr.manual_seed(3)
        passes.append(np.array([run(x), run(x)]))
    assert_close(passes[1], passes[0], 1e-5)
    assert (passes[0][0] != passes[0][1]).any()
    assert layer.eval()(x) is x


def test_bad_input():
    with pytest.raises(ValueError, match="Dropout: p must be between 0 and 1, not 1.5"):
        nn.Dropout(1.5)
    with pytest.raises(ValueError, match="GaussianDropout: sd .* -1"):
        nn.GaussianDropout(-1)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("layer", "image"), [(nn.Dropout1d(0.75), (5,)), (nn.Dropout2d(0.75), (3, 2)), (nn.Dropout3d(0.75), (2, 3, 2))]
)
def test_channels_are_dropped_whole(layer, image, compiled):
    cr.manual_seed(0)
    x = cr.ones((40, 50, *image))
    out = np.asarray((cr.compile(layer.train()) if compiled else layer.train())(x)).reshape(40, 50, -1)
    assert (out == out[..., :1]).all()
    assert set(out.flat) == {0, 4}
    assert out.mean() == pytest.approx(1, abs=0.15)
    assert out.any(0).all()
    assert out.any(1).all()
    assert layer.eval()(x) is x
