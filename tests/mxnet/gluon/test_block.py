"""The names here are those that MXNet 1.9.1 gives."""

import copy

import numpy as np
import pytest

from corundum import mxnet as mx
from corundum.mxnet import gluon, nd
from corundum.mxnet.gluon import nn

X = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
SHAPES = [(3, 5), (3,), (2, 3), (2,)]
VALUES = [np.random.default_rng(shape).normal(size=shape).astype(np.float32) for shape in SHAPES]
EXPECTED = np.maximum(X @ VALUES[0].T + VALUES[1], 0) @ VALUES[2].T + VALUES[3]
SHORT = ["dense0_weight", "dense0_bias", "dense1_weight", "dense1_bias"]
PATHS = ["body.0.weight", "body.0.bias", "out.weight", "out.bias"]


class Net(gluon.HybridBlock):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        with self.name_scope():
            self.body = nn.HybridSequential(prefix="")
            self.body.add(nn.Dense(3, activation="relu"))
            self.out = nn.Dense(2)

    def hybrid_forward(self, functions, x):
        return self.out(self.body(x))


@pytest.fixture(autouse=True)
def _counting_from_zero():
    with mx.name.NameManager():
        yield


def saved(folder, names, values=VALUES):
    nd.save(folder / "net.params", {name: nd.array(x, dtype=x.dtype) for name, x in zip(names, values, strict=True)})
    return folder / "net.params"


def loaded(folder):
    net = Net()
    net.load_parameters(saved(folder, PATHS))
    return net


def assert_right(net):
    np.testing.assert_allclose(net(nd.array(X)).asnumpy(), EXPECTED, atol=1e-5)


@pytest.mark.parametrize(
    "names", [PATHS, SHORT, [f"net0_{name}" for name in SHORT], [f"arg:net0_{name}" for name in SHORT]]
)
def test_every_naming_scheme_loads(names, tmp_path):
    net = Net()
    net.load_parameters(saved(tmp_path, names))
    assert_right(net)


def test_each_way_to_save_has_its_names(tmp_path):
    net, path = loaded(tmp_path), tmp_path / "again.params"
    ways = {net.save_parameters: PATHS, net.save_params: SHORT, net.collect_params().save: [f"net0_{x}" for x in SHORT]}
    for save, names in ways.items():
        save(path)
        assert list(nd.load(path)) == names
    assert [Net().prefix, nn.Conv2D(1, 1).prefix, nn.MaxPool1D().name] == ["net1_", "conv0_", "pool0"]


@pytest.mark.parametrize(
    ("names", "last", "problem"),
    [
        ([*PATHS[:3], "head.bias"], VALUES[3], r"lacks out.bias\. It has head.bias"),
        (PATHS, np.zeros(7, np.float32), r"out.bias has the shape \(7,\)"),
        (PATHS, np.zeros((2, 1), np.float32), r"out.bias has the shape \(2, 1\)"),
        (PATHS, np.zeros(2, np.float16), "out.bias is float16.*cast_dtype"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(names, last, problem, tmp_path):
    net = loaded(tmp_path)
    with pytest.raises(mx.MXNetError, match=problem):
        net.load_parameters(saved(tmp_path, names, [*(x * 0 for x in VALUES[:3]), last]))
    assert_right(net)


@pytest.mark.parametrize("hybridized", [False, True])
def test_shapes_wait_for_the_first_input(hybridized):
    net = Net()
    net.initialize(mx.init.Constant(2))
    net.hybridize(hybridized)
    with pytest.raises(gluon.DeferredInitializationError, match="net0_dense1_weight"):
        net.out.weight.data()
    np.testing.assert_allclose(net(nd.ones((1, 5))).asnumpy(), [[60, 60]])  # Biases start at zero.
    assert [each.shape for each in net.collect_params().values()] == SHAPES


def test_an_export_loads_without_its_class(tmp_path):
    net = loaded(tmp_path)
    with pytest.raises(mx.MXNetError, match="hybridize"):
        net.export(tmp_path / "model")
    net.hybridize()
    assert_right(net)
    net.export(tmp_path / "model", 3)
    module = mx.load(tmp_path / "model")
    assert (list(module.input_names), list(module.output_names)) == (["data"], ["net0_dense1_fwd_output"])
    np.testing.assert_allclose(module(nd.array(X).tensor).detach().numpy(), EXPECTED, atol=1e-5)


def test_a_hybridized_block_follows_its_parameters_and_a_copy_does_not(tmp_path):
    net = loaded(tmp_path)
    net.hybridize()
    assert_right(net)
    twin = copy.deepcopy(net)
    net.out.weight.data()[:] = 0
    np.testing.assert_allclose(net(nd.array(X)).asnumpy()[0], VALUES[3])
    net.initialize(mx.init.Zero(), force_reinit=True)
    assert not net(nd.array(X)).asnumpy().any()
    assert_right(twin)


def test_inputs_and_outputs_may_be_nested():
    def function(_, x, pair, nothing):
        assert nothing is None
        return x + pair[0], [pair[1].split(num_outputs=2, axis=0)]

    block = nn.HybridLambda(function)
    block.hybridize()
    total, ((first, second),) = block(nd.ones(2), [nd.ones(2), nd.array([3, 4])], None)
    assert [x.asnumpy().tolist() for x in (total, first, second)] == [[2, 2], [3], [4]]


def test_shared_parameters_are_saved_once_if_asked(tmp_path):
    net = nn.Sequential()
    net.add(nn.Dense(2, in_units=2, use_bias=False))
    net.add(nn.Dense(2, use_bias=False, params=net[0].params))
    net.load_parameters(saved(tmp_path, ["1.weight"], [np.eye(2, dtype=np.float32) * 3]))
    assert net(nd.ones((1, 2))).asnumpy().tolist() == [[9, 9]]
    net.save_parameters(tmp_path / "once", deduplicate=True)
    assert list(nd.load(tmp_path / "once")) == ["1.weight"]


def test_mistakes_are_named():
    net = Net()
    with pytest.raises(mx.MXNetError, match="Call initialize"):
        net(nd.array(X))
    with pytest.raises(TypeError, match="mx.nd.array"):
        net(X)
    with pytest.raises(ValueError, match="HybridSequential"):
        net.other = nn.Sequential()
    net.hidden = [nn.Dense(1)]
    with pytest.warns(UserWarning, match="Net.hidden holds blocks"):
        net.collect_params()


def test_the_summary_counts_parameters(tmp_path, capsys):
    loaded(tmp_path).summary(nd.array(X))
    printed = capsys.readouterr().out
    assert ["Dense-2", "(4,", "3)", "18"] in [line.split() for line in printed.splitlines()]
    assert "Total params: 26" in printed
