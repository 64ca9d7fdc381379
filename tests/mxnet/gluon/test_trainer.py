import numpy as np
import pytest

from corundum import mxnet as mx
from corundum.mxnet import autograd, gluon, nd

X, Y = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
SETTINGS = {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.5}


def layer(contexts=None):
    net = gluon.nn.Dense(3)
    net.initialize(mx.init.One(), contexts)
    net.bias.lr_mult = 2
    return net, gluon.Trainer(net.collect_params(), "sgd", SETTINGS)


def step(net, trainer):
    parts = zip(*(gluon.utils.split_and_load(x, net.weight.list_ctx()) for x in (X, Y)), strict=True)
    with autograd.record():
        losses = [gluon.loss.L2Loss()(net(x), y) for x, y in parts]
    for loss in losses:
        loss.backward()
    trainer.step(len(X))


def by_hand(rates):
    """Gluon decays biases too, unlike Module."""
    values, velocity = np.c_[np.ones((3, 3)), np.zeros(3)], 0
    inputs = np.c_[X, np.ones(4)]
    for rate in rates:
        gradient = (inputs @ values.T - Y).T @ inputs / Y.size
        velocity = 0.9 * velocity - rate * np.array([1, 1, 1, 2]) * (gradient + 0.5 * values)
        values = values + velocity
    return values


def values_of(net, context=None):
    return np.c_[net.weight.data(context).asnumpy(), net.bias.data(context).asnumpy()]


@pytest.mark.parametrize(("hybridized", "count"), [(False, 1), (True, 1), (False, 2), (True, 2)])
def test_steps_follow_the_rule_in_any_number_of_contexts(hybridized, count):
    net, trainer = layer([mx.cpu(number) for number in range(count)])
    net.hybridize(hybridized)
    for _ in range(3):
        step(net, trainer)
    np.testing.assert_allclose(values_of(net, mx.cpu(count - 1)), by_hand([0.1] * 3), atol=1e-5)


def test_a_run_goes_on_from_its_files(tmp_path):
    net, trainer = layer()
    step(net, trainer)
    trainer.set_learning_rate(0.03)
    net.save_parameters(tmp_path / "net.params")
    trainer.save_states(tmp_path / "net.states")
    net, trainer = layer()
    net.load_parameters(tmp_path / "net.params")
    trainer.load_states(tmp_path / "net.states")
    step(net, trainer)
    np.testing.assert_allclose(values_of(net), by_hand([0.1, 0.03]), atol=1e-5)


def test_a_gradient_is_used_only_once():
    net, trainer = layer()
    step(net, trainer)
    with pytest.raises(mx.MXNetError, match="ignore_stale_grad"):
        trainer.step(4)
    trainer.step(4, ignore_stale_grad=True)
    np.testing.assert_allclose(values_of(net), by_hand([0.1]), atol=1e-5)


def test_gradients_add_up_until_zeroed_and_a_frozen_parameter_stays():
    net, trainer = layer()
    net.bias.grad_req, net.weight.grad_req = "add", "null"
    for _ in range(2):
        with autograd.record():
            out = net(nd.array(X))
        out.backward()
    assert net.bias.grad().asnumpy().tolist() == [8] * 3
    trainer.step(4)
    np.testing.assert_allclose(values_of(net)[0], [1, 1, 1, -0.4])
    net.collect_params().zero_grad()
    assert not net.bias.grad().asnumpy().any()


def test_clipping_scales_all_arrays_alike():
    arrays = [nd.array([3.0]), nd.array([[4.0]])]
    assert gluon.utils.clip_global_norm(arrays, 1) == 5
    assert gluon.utils.clip_global_norm(arrays, 2) == pytest.approx(1)
    assert [x.asscalar() for x in arrays] == pytest.approx([0.6, 0.8])
