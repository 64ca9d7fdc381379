import numpy as np
import pytest

from corundum import mxnet as mx
from mxnet_models import perceptron

data = mx.sym.var("data")


def shapes_of(symbol, **given):
    return dict(zip(symbol.list_arguments(), symbol.infer_shape(**given)[0], strict=True))


def test_an_unknown_batch_leaves_the_weights_known():
    pooled = mx.sym.Pooling(mx.sym.Convolution(data, kernel=(3, 3), num_filter=4), kernel=(2, 2), stride=(2, 2))
    arguments, outputs, _ = mx.sym.FullyConnected(pooled, num_hidden=5).infer_shape_partial(data=(0, 3, 10, 10))
    assert (arguments, outputs) == ([(0, 3, 10, 10), (4, 3, 3, 3), (4,), (5, 64), (5,)], [(0, 5)])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda x: mx.sym.slice(x, begin=(0,), end=(8,)), (0, 3, 0, 6)),  # It is 8 only if the batch is as long.
        (lambda x: mx.sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pooling_convention="full"), (0, 3, 0, 3)),
        (lambda x: mx.sym.contrib.AdaptiveAvgPooling2D(x, output_size=(2, 2)), (0, 3, 2, 2)),
        (lambda x: x.reshape((-3, -2)), (0, 0, 6)),
        (lambda x: x.sum(axis=(0, 2)), (3, 6)),
    ],
)
def test_lengths_that_follow_from_unknown_ones_are_unknown(make, shape):
    assert make(data).infer_shape_partial(data=(0, 3, 0, 6))[1] == [shape]


def test_without_inputs_nothing_is_known():
    assert perceptron().infer_shape_partial() == ([()] * 6, [()], [])
    with pytest.warns(UserWarning, match="data, hidden_weight"):
        assert perceptron().infer_shape() == (None, None, None)


def test_a_shape_goes_back_through_elementwise_operators():
    weight = mx.sym.L2Normalization(mx.sym.var("weight") * 2)
    symbol = mx.sym.FullyConnected(data, weight, no_bias=True, num_hidden=5) + mx.sym.var("offset")
    assert shapes_of(symbol, data=(2, 3)) == {"data": (2, 3), "weight": (5, 3), "offset": (2, 5)}


def test_gluons_deferred_recurrent_weights_are_completed():
    shapes = {"i2h": (12, 0), "h2h": (12, 4), "i2h_back": (12, 0), "h2h_back": (12, 4), "biases": (48,)}
    parts = [mx.sym.var(name, shape=shape).reshape(-1) for name, shape in shapes.items()]
    packed = mx.sym.symbol.create("_rnn_param_concat", parts, {"dim": 0})
    symbol = mx.sym.RNN(
        data, packed, mx.sym.zeros((2, 0, 4)), mode="gru", state_size=4, num_layers=1, bidirectional=True
    )
    assert shapes_of(symbol, data=(5, 2, 7))["i2h_back"] == (12, 7)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_first_state_takes_the_batch_of_the_data(batch):
    state = mx.sym.FullyConnected(mx.sym.ones((0, 2)), num_hidden=2, no_bias=True, weight=mx.sym.var("weight"))
    (out,) = (data + state).eval(data=mx.nd.ones((batch, 2)), weight=mx.nd.array([[1, 2], [3, 4]]))
    assert out.asnumpy().tolist() == [[4, 8]] * batch


def test_a_contradiction_names_the_node():
    with pytest.raises(mx.MXNetError, match=r"At node 'hidden'.*shape \(8, 4\)"):
        perceptron().infer_shape(data=(2, 4), hidden_weight=(8, 5))
    with pytest.raises(mx.MXNetError, match="At node 'conv'"):
        mx.sym.Convolution(data, kernel=(3, 3), num_filter=4, name="conv").infer_shape(data=(2,))


def test_weights_take_the_dtype_of_the_data_but_statistics_stay_wide():
    symbol = mx.sym.BatchNorm(mx.sym.FullyConnected(data.astype("float16"), num_hidden=3))
    half, single = np.float16, np.float32
    assert symbol.infer_type(data="uint8") == ([np.uint8, half, half, single, single], [half], [single, single])
    embedded = mx.sym.Embedding(data, input_dim=3, output_dim=2)
    assert embedded.infer_type(data=np.int32) == ([np.int32, single], [single], [])
