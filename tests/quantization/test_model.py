import copy
import pickle

import numpy as np
import pytest

import corundum as cr
import quantized_models as models
from corundum import nn, optim
from corundum.nn import functional as F
from corundum.quantization import report
from graphs import normal
from quantized_models import SCHEMES, assert_same, error, kernels, perceptron, results

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = normal(5, 32)
ERRORS = {"int8": 0.03, "int8-weights": 0.02, "int4-weights": 0.2}
PRODUCTS = {"int8": "quantized_mat_mul", "int8-weights": "weight_only_mat_mul", "int4-weights": "weight_only_mat_mul"}


def count(labels, kernel):
    return sum(label.startswith(kernel) for label in labels)


def schemes(model):
    return [layer.scheme for layer in report(model).layers]


def layer_of(weight):
    layer = nn.Linear(*weight.shape[::-1], bias=False, dtype=weight.dtype)
    layer.load_state_dict({"weight": weight})
    return layer


@pytest.mark.parametrize("calibration", [None, [(X,)]])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_is_near_numpy_and_treats_samples_apart(scheme, calibration):
    model = perceptron()
    a, b, c, d = (x.numpy() for x in model.state_dict().values())
    quantized = cr.quantize(model, scheme, calibration)
    (out,), labels = results(quantized, X), kernels(quantized, X)
    assert 1e-4 < (gap := error([out], [np.maximum(X @ a.T + b, 0) @ c.T + d])) < ERRORS[scheme]
    assert report(quantized).error == (calibration and pytest.approx(gap, rel=1e-3))
    assert (count(labels, PRODUCTS[scheme]), count(labels, "mat")) == (2, 0)
    others = X * np.float32([[1], [1e30], [0], [np.inf], [np.nan]])
    (beside,) = results(quantized, others)
    np.testing.assert_array_equal(beside[0], out[0])
    assert np.isfinite(beside).all(1).tolist() == [True, True, True, False, False]


def test_int8_gives_a_sample_the_same_bits_in_a_batch_of_any_size():
    quantized = cr.quantize(perceptron(), "int8")
    (whole,) = results(quantized, X)
    assert_same(results(quantized, X[2:3]), [whole[2:3]])
    assert_same(results(quantized, X[:0]), [whole[:0]])


@pytest.mark.parametrize("origin", ["onnx", "mxnet", "darknet"])
def test_convolutions_need_calibration_to_run_in_integers(origin, tmp_path):
    model, (x,) = getattr(models, origin)(tmp_path)
    with pytest.warns(UserWarning, match="Without calibration data"):
        assert not count(kernels(cr.quantize(model, "int8"), x), "quantized_convolution")
    quantized = cr.quantize(model, "int8", [x, x[:0]] if origin == "onnx" else [x])
    assert count(kernels(quantized, x), "quantized_convolution") == (2 if origin == "darknet" else 1)
    out = results(quantized, x)
    assert error(out, results(model, x)) < ERRORS["int8"]
    assert_same([results(quantized, np.concatenate([x[:1], 1e4 * x[1:]]))[0][0]], [out[0][0]])
    assert quantized.blueprint(x.shape).parameters == sum(each.size for each in model.parameters())


def test_a_darknet_network_predicts_and_detects_in_integers(tmp_path):
    model, (x,) = models.darknet(tmp_path)
    quantized, image = cr.quantize(model, "int8", [x]), np.full((6, 6, 3), 200, np.uint8)
    assert_same(quantized.predict(x), results(quantized, x))
    found, expected = (each.detect(image, 0.01, None) for each in (quantized, model))
    assert count(models.labels(quantized._infer.blueprint()), "quantized_convolution") == 2
    np.testing.assert_allclose(found[1], expected[1], atol=0.01)


@pytest.mark.parametrize(
    ("origin", "scheme", "products"), [("bert", "int8", 7), ("gpt2", "int8", 4), ("llama", "int4-weights", 8)]
)
def test_transformers_have_no_product_with_float_weights(origin, scheme, products):
    model, (ids,) = getattr(models, origin)(None)
    quantized = cr.quantize(model, scheme, [{"input_ids": ids}] if origin == "gpt2" else None)
    assert not any(x.size >= 1024 for x in quantized.parameters())
    named = cr.compile(quantized, dynamic_axes={"input_ids": {0: "batch", 1: "length"}})
    assert error(results(named, ids), results(model, ids)) < ERRORS[scheme]
    assert count(models.labels(named.blueprint()), PRODUCTS[scheme]) == products


def test_the_original_and_the_copy_go_their_own_ways():
    model = nn.Sequential(*perceptron(), nn.BatchNorm1d(32))
    before = {name: x.numpy().copy() for name, x in model.state_dict().items()}
    quantized = cr.quantize(model, "int8", [X])
    assert (model.training, quantized.training, type(model[0])) == (True, False, nn.Linear)
    assert all(x.requires_grad and x.grad is None for x in model.parameters())
    assert_same([x.numpy() for x in model.state_dict().values()], before.values())
    out, optimizer = results(quantized, X), optim.SGD(model.parameters(), lr=1)
    model(cr.asarray(X))[0].sum().backward()
    optimizer.step()
    assert_same(results(quantized, X), out)


def test_copies_and_state_dicts_give_the_same_bits():
    quantized, other = cr.quantize(perceptron(), "int8", [X]), cr.quantize(perceptron(), "int8", [X**3])
    out, twins = results(quantized, X), [copy.deepcopy(quantized), pickle.loads(pickle.dumps(quantized))]  # noqa: S301
    state, foreign = {name: x.copy() for name, x in quantized.state_dict().items()}, results(other, X)
    quantized.load_state_dict(other.state_dict())
    assert_same(results(quantized, X), foreign)
    other.load_state_dict(state)
    for each in (*twins, other):
        assert_same(results(each, X), out)
    assert_same(results(copy.copy(other).append(nn.ReLU()), X), [out[0].clip(0)])


def test_it_is_a_frozen_part_of_a_model_that_trains():
    frozen, first = cr.quantize(layer_of(normal(32, 32)), "int8"), nn.Linear(32, 32, bias=False)
    model = nn.Sequential(first, frozen)
    assert list(model.parameters()) == [first.weight]
    expected = frozen.weight.numpy().sum(0)[:, None] * X.sum(0)
    for run in (model, cr.compile(model)):
        model.zero_grad()
        run(cr.asarray(X)).sum().backward()
        np.testing.assert_allclose(first.weight.grad.numpy(), expected, atol=1e-3)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(40, 32), nn.Linear(32, 40, bias=False)
        self.projection, self.cache = nn.Linear(32, 96), nn.KVCache(1, 1, 8, 32)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.cache(*cr.unstack(self.projection(self.table(ids)).reshape((1, 1, -1, 3, 32)), axis=3)))


def test_tied_weights_are_stored_once_and_a_cache_is_the_copys_own():
    cr.manual_seed(0)
    model, ids = Decoder(), np.array([[3, 7, 1]])
    quantized = cr.quantize(model, "int8-weights", [ids[:, :1]])
    assert [layer.name for layer in report(quantized).layers] == ["table.weight", "projection.weight"]
    assert quantized.get_submodule("head.weight") is quantized.get_submodule("table.weight")
    steps = [results(quantized, ids[:, i : i + 1])[0] for i in range(3)]
    assert (quantized.cache.lengths.item(), model.cache.lengths.item()) == (3, 0)
    assert error([np.concatenate(steps, 2)], results(model, ids)) < ERRORS["int8-weights"]


@pytest.mark.parametrize(
    ("build", "shape", "products"),
    [
        (lambda: nn.TransformerEncoderLayer(32, 2, 32), (3, 2, 32), 6),
        (lambda: nn.LSTM(32, 16, bidirectional=True), (3, 2, 32), 2),
        (lambda: nn.GRUCell(32, 32), (2, 32), 2),
        (lambda: nn.Linear((4, 4, 4), 16), (2, 4, 4, 4), 1),
        (lambda: nn.Sequential(cr.compile(nn.Linear(32, 32))), (2, 32), 1),
    ],
)
def test_layers_declare_their_weights(build, shape, products):
    cr.manual_seed(0)
    model, x = build().eval(), normal(*shape)
    quantized = cr.quantize(model, "int8")
    assert count(kernels(quantized, x), "quantized_mat_mul") == products
    assert error(results(quantized, x), results(model, x)) < ERRORS["int8"]


def test_products_in_and_before_a_loop_take_integers():
    class Looping(nn.Module):
        def __init__(self):
            super().__init__()
            self.of_input, self.of_state = layer_of(normal(32, 32) / 8), layer_of(normal(32, 32, seed=1) / 8)

        def forward(self, x):
            return cr.scan(lambda state, row: (self.of_state(state) + self.of_input(row), None), x[0], x)[0]

    quantized, x = cr.quantize(Looping(), "int8"), normal(3, 2, 32)
    state, labels = x[0], kernels(quantized, x)
    for row in x:
        state = (state @ normal(32, 32, seed=1).T + row @ normal(32, 32).T) / 8
    assert error(results(quantized, x), [state]) < ERRORS["int8"]
    inside = labels[labels.index("repeat 3 times") :]
    assert [count(each, "quantized_mat_mul") for each in (labels, inside)] == [2, 1]
    assert not count(inside, "pack")


def test_bags_look_their_rows_up_in_integers():
    model, ids = nn.EmbeddingBag.from_pretrained(cr.asarray(normal(40, 32))), np.array([[3, 7], [1, 39]])
    quantized = cr.quantize(model, "int8-weights")
    assert schemes(quantized) == ["int8-weights"]
    assert error(results(quantized, ids), [normal(40, 32)[ids].mean(1)]) < ERRORS["int8-weights"]


def test_calibration_finds_products_with_bare_parameters():
    class Chain(nn.Module):
        def __init__(self):
            super().__init__()
            self.matrices = nn.ParameterList([cr.asarray(normal(32, 32, seed=seed)) for seed in range(2)])

        def forward(self, x):
            for matrix in self.matrices:
                x = x @ matrix
            return x

    with pytest.raises(ValueError, match="With calibration data, products with other parameters are found"):
        cr.quantize(Chain(), "int8")
    quantized = cr.quantize(Chain(), "int8", [X])
    assert schemes(quantized) == ["int8", "int8"]
    assert error(results(quantized, X), [X @ normal(32, 32) @ normal(32, 32, seed=1)]) < ERRORS["int8"]


def test_the_layer_that_does_the_harm_stays_in_floats():
    """The first layer's results are small differences of large terms."""
    model, x = nn.Sequential(layer_of(normal(32, 32)), layer_of(normal(32, 32, seed=1))), X.copy()
    x[:, :2] = 30 + x[:, :1]
    model[0].weight.data[:, :2] = cr.asarray([300.0, -300.0])
    quantized = cr.quantize(model, "int8", [x])
    assert [layer[2:4] for layer in report(quantized).layers] == [("float", "error"), ("int8", "")]
    assert error(results(quantized, x), results(model, x)) < ERRORS["int8"]
    assert schemes(cr.quantize(model, "int8", [x], max_error=np.inf)) == ["int8", "int8"]
    assert schemes(cr.quantize(model, "int8", [x], max_error=0)) == ["float", "float"]


@pytest.mark.parametrize("gives_boxes", [False, True])
def test_a_choice_is_measured_by_the_scores_before_it(gives_boxes):
    class Choosing(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.corners = layer_of(normal(32, 32)), cr.asarray(normal(5, 32, 4))

        def forward(self, x):
            scores = self.layer(x)
            order = cr.vision.suppress(self.corners, scores, 0.5).candidates if gives_boxes else None
            return scores.argmax(1) if order is None else order.astype(cr.float32)

    plain = report(cr.quantize(layer_of(normal(32, 32)), "int8", [X]))
    found = report(cr.quantize(Choosing(), "int8", [X]))
    assert (found.layers[0].scheme, found.error) == ("int8", pytest.approx(plain.error))


@pytest.mark.parametrize("dtype", [cr.bfloat16, cr.float64])
def test_results_have_the_models_dtype(dtype):
    model, x = layer_of(normal(32, 32, dtype=dtype)), X.astype(dtype)
    for scheme in ("int8", "int4-weights"):
        (out,) = results(cr.quantize(model, scheme, [x]), x)
        assert out.dtype == dtype
        assert error([out], [X @ normal(32, 32).T]) < ERRORS[scheme]


def test_a_change_of_dtype_leaves_the_scales_alone():
    """In float16 they would be subnormal, or zero."""
    quantized = cr.quantize(layer_of(1e-6 * normal(32, 32)), "int8").half()
    (out,) = results(quantized, (1e3 * X).astype(np.float16))
    assert out.dtype == np.float16
    assert error([out], [1e-3 * X @ normal(32, 32).T]) < ERRORS["int8"]


@pytest.mark.parametrize("calibration", [None, [1e-3 * X]])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_rows_of_any_size_keep_their_precision(scheme, calibration):
    sizes = np.resize(np.float32([1, 0, 1e-30, 1e30]), 32)
    weight = np.tanh(normal(32, 32)) * sizes[:, None]
    quantized = cr.quantize(layer_of(weight), scheme, calibration)
    (out,), expected = results(quantized, 1e-3 * X), 1e-3 * X.astype(float) @ weight.T
    assert schemes(quantized) == [scheme]
    assert not out[:, 1::4].any()
    assert max(error([out[:, first::4]], [expected[:, first::4]]) for first in (0, 2, 3)) < ERRORS[scheme]


@pytest.mark.parametrize("number", [np.nan, -np.inf, 1e38, 1e300])
def test_weights_that_would_overflow_are_left(number):
    weight = normal(32, 32, dtype=np.float64)
    weight[3, 4] = number
    quantized = cr.quantize(layer_of(weight), "int8")
    assert report(quantized).layers[0][2:4] == ("float", "out of range")
    np.testing.assert_array_equal(quantized.weight.numpy(), weight)


def test_other_formats_get_the_rounded_weights_as_floats(tmp_path):
    network, batch = models.mxnet(tmp_path)
    (quantized := cr.quantize(network, "int8-weights")).save_checkpoint(tmp_path / "model")
    assert error(results(cr.mxnet.load(tmp_path / "model"), *batch), results(quantized, *batch)) < 1e-5
    network, batch = models.darknet(tmp_path)
    cr.darknet.save(quantized := cr.quantize(network, "int8", [batch]), tmp_path / "net.weights")
    opened = cr.darknet.load(tmp_path / "net.cfg", tmp_path / "net.weights")
    assert_same(*([each.layers[1].product.weight.detach().numpy()] for each in (opened, quantized)))
    assert error(results(opened, *batch), results(network, *batch)) < ERRORS["int8"]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda model: cr.quantize(F.relu, "int8"), TypeError, "not a function"),
        (lambda model: cr.quantize(model, "int4"), ValueError, "int4-weights"),
        (lambda model: cr.quantize(model, cr.int8), ValueError, "int4-weights"),
        (lambda model: cr.quantize(nn.ReLU(), "int8"), ValueError, "has no linear layer"),
        (lambda model: cr.quantize(nn.Sequential(cr.quantize(model, "int8")), "int8"), ValueError, "already"),
        (lambda model: cr.quantize(model, "int8", X), TypeError, r"For one batch, write \[\(x,\)\]"),
        (lambda model: cr.quantize(model, "int8", 3), TypeError, "iterable of batches"),
        (lambda model: cr.quantize(model, "int8", []), ValueError, "has no samples"),
        (lambda model: cr.quantize(model, "int8", [X[:0]]), ValueError, "has no samples"),
        (lambda model: cr.quantize(model, "int8", ["a"]), TypeError, "a tuple of arguments, not a str"),
        (lambda model: cr.quantize(model[0], "int8", [(X, X[:, 0])]), TypeError, "with no labels"),
        (lambda model: cr.quantize(model, "int8", [X[:, :5]]), cr.ShapeError, "must end in"),
        (lambda model: cr.quantize(model, "int8", [X * np.nan]), ValueError, "the input of 0.weight is not finite"),
        (lambda model: cr.quantize(model, "int8", max_error=0.1), ValueError, "needs calibration data"),
        (lambda model: cr.quantize(model, "int8", [X], max_error=np.nan), ValueError, "at least 0"),
        (lambda model: cr.quantize(model, "int8", [X], max_error="1%"), ValueError, "at least 0"),
        (report, TypeError, "this Sequential is not quantised"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(perceptron())
