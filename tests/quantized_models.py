"""Tiny models of every origin to quantise, each with a batch of its arguments."""

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.data import Classes, Pixels, Preprocessing
from corundum.jit.pytree import flatten
from corundum.models.predictor import new_predictor
from darknet_files import written
from graphs import labels, normal
from mxnet_models import random_parameters

SCHEMES = "int8", "int8-weights", "int4-weights"
CONVOLUTIONS = (
    "[net] width=6 height=6 channels=3 [convolutional] filters=16 size=1 activation=leaky "
    "[convolutional] batch_normalize=1 filters=16 size=3 pad=1 activation=leaky "
)
DETECTOR = CONVOLUTIONS + "[convolutional] filters=7 size=1 activation=linear [yolo] classes=2 num=1 anchors=2,2"
GRAPH = """
(float[batch, 8, 4, 4] image) => (float[batch, 32] scores) {
    features = Conv <pads = [1, 1, 1, 1]> (image, conv.weight)
    pooled = GlobalAveragePool (features)
    shape = Constant <value = int64[2] {-1, 32}> ()
    flat = Reshape (pooled, shape)
    product = MatMul (flat, dense.weight)
    scores = Add (product, dense.bias)
}""".replace(".weight", "_weight").replace(".bias", "_bias")


def perceptron(bias=True):
    cr.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 64, bias), nn.ReLU(), nn.Linear(64, 32, bias))


def native(_):
    return perceptron(), (normal(5, 32),)


def onnx_proto():
    models = pytest.importorskip("onnx_models")
    weights = {"conv_weight": normal(32, 8, 3, 3), "dense_weight": normal(32, 32), "dense_bias": normal(32)}
    return models.proto(GRAPH, **weights, unused=normal(100, 100))


def onnx(folder):
    (folder / "model.onnx").write_bytes(onnx_proto().SerializeToString())
    return cr.onnx.load(folder / "model.onnx"), (normal(5, 8, 4, 4),)


def mxnet(_):
    sym = cr.mxnet.sym
    features = sym.BatchNorm(sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=16, name="conv"), name="norm")
    scores = sym.FullyConnected(sym.relu(features), num_hidden=16, name="dense.0")
    arguments, states = random_parameters(scores, data=(1, 8, 4, 4))
    return cr.mxnet.Network(scores, arguments | states, {"data": (1, 8, 4, 4)}).eval(), (normal(5, 8, 4, 4),)


def darknet(folder):
    cr.manual_seed(0)
    return cr.darknet.load(written(folder, DETECTOR)), (normal(5, 3, 6, 6),)


def trained(_):
    cr.manual_seed(0)
    preprocessing = Preprocessing(Pixels((1, 4, 8), [100], [50]), Classes("label", ("cat", "dog", "eel")))
    return new_predictor("mlp", preprocessing).eval(), ((100 + 50 * normal(5, 1, 4, 8)).clip(0, 255),)


def imported(_):
    """With tied weights, and a buffer that is in no state dict."""
    torch = pytest.importorskip("torch")

    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.nn.Sequential(torch.nn.Linear(32, 32))
            self.outer = torch.nn.Linear(32, 32)
            self.outer.weight = self.inner[0].weight
            self.register_buffer("shift", torch.randn(32), persistent=False)

        def forward(self, x):
            return self.outer(self.inner(x)) + self.shift

    torch.manual_seed(0)
    return cr.from_torch(Tied().eval(), (torch.zeros(5, 32),)), (normal(5, 32),)


def _transformer(family, head, **settings):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 32}
    tokens = {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}
    config = transformers.AutoConfig.for_model(family, **sizes, **tokens, **settings)
    ids = torch.randint(3, 50, (3, 6))
    return cr.from_torch(getattr(transformers, f"AutoModel{head}").from_config(config).eval(), (ids,)), (ids.numpy(),)


def bert(_):
    return _transformer("bert", "", intermediate_size=32)


def gpt2(_):
    return _transformer("gpt2", "ForCausalLM", n_inner=32)


def llama(_):
    return _transformer("llama", "ForCausalLM", intermediate_size=32, tie_word_embeddings=True)


def results(model, *arrays):
    with cr.no_grad():
        flatten(model(*map(cr.asarray, arrays)), leaves := [], records=True)
    return [x.numpy() for x in leaves if isinstance(x, cr.Tensor)]


def error(actual, expected):
    pairs = [(x.astype(float), y.astype(float)) for x, y in zip(actual, expected, strict=True)]
    return max(np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs)


def assert_same(actual, expected):
    for x, y in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(x, y, strict=True)


def kernels(model, *arrays):
    """The labels of the kernels, planned without compiling any."""
    with cr.no_grad():
        return labels(cr.compile(model).blueprint(*map(cr.asarray, arrays)))
