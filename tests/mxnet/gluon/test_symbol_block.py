import numpy as np
import pytest

from corundum import mxnet as mx
from mxnet_models import perceptron, perceptron_by_hand, random_parameters

X = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
(PARAMETERS, _) = random_parameters(perceptron(), data=X.shape)


@pytest.fixture
def files(tmp_path):
    mx.model.save_checkpoint(tmp_path / "net", 0, perceptron().get_internals()["scores_output"], PARAMETERS, {})
    return tmp_path / "net-symbol.json", tmp_path / "net-0000.params"


def test_a_block_has_gradients_under_autograd(files):
    block = mx.gluon.SymbolBlock.imports(files[0], "data", files[1], ctx=[mx.cpu()])
    block.collect_params("hidden").setattr("grad_req", "null")
    with mx.autograd.record():
        out = block(mx.nd.array(X)) * 2
    out.backward()
    expected = np.tile(2 * perceptron_by_hand(X, PARAMETERS)[0].sum(0), (3, 1))
    np.testing.assert_allclose(block.params["scores_weight"].grad().asnumpy(), expected, rtol=1e-5)
    with pytest.raises(mx.MXNetError, match="hidden_bias has no gradient"):
        block.params["hidden_bias"].grad()


def test_an_inner_layer_shares_the_parameters_and_exports(files, tmp_path):
    block, data = mx.gluon.nn.SymbolBlock.imports(files[0], ["data"], files[1]), mx.sym.var("data")
    features = mx.gluon.SymbolBlock(block(data).get_internals()["relu_output"], data, block.collect_params())
    np.testing.assert_allclose(features(mx.nd.array(X)).asnumpy(), perceptron_by_hand(X, PARAMETERS)[0], atol=1e-6)
    block.params["hidden_bias"].set_data(mx.nd.full(8, -100))
    assert not features(mx.nd.array(X)).asnumpy().any()
    features.export(tmp_path / "features", 2)
    assert mx.load(tmp_path / "features").hidden_bias.tolist() == [-100] * 8


def test_parameters_must_match_the_graph(files):
    with pytest.raises(mx.MXNetError, match="lacks data"):
        mx.gluon.SymbolBlock.imports(files[0], ["scores_bias"], files[1])
    with pytest.raises(mx.MXNetError, match="also holds scores_bias"):
        mx.gluon.SymbolBlock.imports(files[0], ["data", "scores_bias"], files[1])
    with pytest.raises(mx.MXNetError, match="has no values yet"):
        mx.gluon.SymbolBlock.imports(files[0], "data")(mx.nd.array(X))


def test_it_is_a_part_of_a_network_that_is_fine_tuned(files):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.SymbolBlock.imports(files[0], "data", files[1]), mx.gluon.nn.Dense(1))
    net[1].initialize(mx.init.One())
    net.hybridize()
    hidden = perceptron_by_hand(X, PARAMETERS)[0]
    scores = hidden @ PARAMETERS["scores_weight"].asnumpy().T + PARAMETERS["scores_bias"].asnumpy()
    np.testing.assert_allclose(net(mx.nd.array(X)).asnumpy()[:, 0], scores.sum(1), atol=1e-5)


def test_an_untrained_batch_norm_starts_as_the_identity():
    block = mx.gluon.SymbolBlock(mx.sym.BatchNorm(data := mx.sym.var("data"), fix_gamma=False, eps=1e-9), data)
    block.initialize()
    np.testing.assert_allclose(block(mx.nd.array(X)).asnumpy(), X, rtol=1e-5)
