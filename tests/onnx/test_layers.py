"""Layers become ONNX's own operators, and agree with them at batch sizes that were not traced."""

import sys

import numpy as np
import pytest

import corundum as cr
from corundum import nn, vision
from corundum.nn import functional as F
from exports import Applying, Exported, assert_agree, normal

pytestmark = pytest.mark.filterwarnings("error")

IMAGE, ROW, SEQUENCE = (4, 6, 7), (4,), (5, 4)
PER_CHANNEL = ["Mul", "Add"]


def assigned(x):
    y = x.copy()
    y[:, 1:3] = cr.tanh(x[:, 1:3])
    return y


def assigned_with_steps(x):
    y = x.copy()
    y[:, ::2, 1:4, ::-3] = 0.5
    return y


def self_attention():
    attention = nn.MultiheadAttention(4, 2, batch_first=True)
    return Applying(lambda x: attention(x, x, x, need_weights=False)[0], attention=attention)


LAYERS = {
    "conv": (lambda: nn.Conv2d(4, 6, 3, 2, 1, groups=2), IMAGE, ["Conv"]),
    "conv-1d": (lambda: nn.Conv1d(4, 4, 4, padding="same", dilation=2), (4, 9), ["Conv"]),
    "conv-one-filter": (lambda: nn.Conv2d(4, 1, 1), IMAGE, ["Conv"]),
    "conv-transpose": (lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), IMAGE, ["ConvTranspose"]),
    "conv-reflect": (lambda: nn.Conv2d(4, 2, 3, padding=2, padding_mode="reflect"), IMAGE, ["Pad", "Conv"]),
    "linear": (lambda: nn.Linear(4, 3), ROW, ["Gemm"]),
    "linear-no-bias": (lambda: nn.Linear(4, 3, bias=False), ROW, ["Gemm"]),
    "linear-sequence": (lambda: nn.Linear(4, 3), SEQUENCE, ["MatMul", "Add"]),
    "linear-image": (lambda: nn.Linear(IMAGE, 3), IMAGE, ["Transpose", "Reshape", "Gemm"]),
    "flatten": (nn.Flatten, IMAGE, ["Reshape"]),
    "dropout": (nn.Dropout, ROW, ["Identity"]),
    "max-pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGE, ["MaxPool"]),
    "max-pool-indices": (lambda: nn.MaxPool2d(3, 2, 1, return_indices=True), IMAGE, None),
    "average-pool": (lambda: nn.AvgPool2d(3, 2, 1), IMAGE, ["AveragePool"]),
    "average-pool-inside": (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), IMAGE, ["AveragePool"]),
    "average-pool-ceil": (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGE, ["AveragePool", "Mul"]),
    "global-pool": (lambda: nn.AdaptiveAvgPool2d(1), IMAGE, ["GlobalAveragePool"]),
    "adaptive-pool": (lambda: nn.AdaptiveAvgPool2d((4, 3)), IMAGE, None),
    "batch-norm": (lambda: nn.BatchNorm2d(4), IMAGE, ["BatchNormalization"]),
    "batch-norm-1d": (lambda: nn.BatchNorm1d(4, affine=False), ROW, ["BatchNormalization"]),
    "batch-norm-untracked": (lambda: nn.BatchNorm2d(4, track_running_stats=False), IMAGE, None),
    "layer-norm": (lambda: nn.LayerNorm((6, 7)), IMAGE, ["LayerNormalization"]),
    "instance-norm": (lambda: nn.InstanceNorm2d(4, affine=True), IMAGE, ["InstanceNormalization"]),
    "group-norm": (lambda: nn.GroupNorm(2, 4), IMAGE, ["Reshape", "InstanceNormalization", "Reshape", *PER_CHANNEL]),
    "local-response-norm": (lambda: nn.LocalResponseNorm(3, 0.5), IMAGE, ["LRN"]),
    "relu": (nn.ReLU, ROW, ["Relu"]),
    "relu6": (nn.ReLU6, ROW, ["Clip"]),
    "leaky-relu": (lambda: nn.LeakyReLU(0.1), ROW, ["LeakyRelu"]),
    "prelu": (lambda: nn.PReLU(4), IMAGE, ["PRelu"]),
    "elu": (nn.ELU, ROW, ["Elu"]),
    "elu-scaled": (lambda: nn.ELU(0.25), ROW, ["Elu"]),
    "softplus": (nn.Softplus, ROW, ["Softplus"]),
    "softplus-low-threshold": (lambda: nn.Softplus(threshold=1), ROW, None),
    "silu": (nn.SiLU, ROW, ["Sigmoid", "Mul"]),
    "mish": (nn.Mish, ROW, ["Mish"]),
    "hardswish": (nn.Hardswish, ROW, ["HardSigmoid", "Mul"]),
    "gelu": (nn.GELU, ROW, ["Gelu"]),
    "gelu-tanh": (lambda: nn.GELU("tanh"), ROW, ["Gelu"]),
    "softmax": (lambda: nn.Softmax(1), IMAGE, ["Softmax"]),
    "log-softmax": (lambda: nn.LogSoftmax(-1), IMAGE, ["LogSoftmax"]),
    "nearest": (lambda: nn.Upsample(scale_factor=2), IMAGE, ["Resize"]),
    "nearest-uneven": (lambda: nn.Upsample((9, 10)), IMAGE, None),
    "bilinear": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE, ["Resize"]),
    "bilinear-aligned": (lambda: nn.Upsample((12, 21), mode="bilinear", align_corners=True), IMAGE, ["Resize"]),
    "bilinear-smaller": (lambda: nn.Upsample((1, 4), mode="bilinear"), IMAGE, None),
    "bilinear-odd-factor": (lambda: nn.Upsample(scale_factor=1.7, mode="bilinear"), IMAGE, None),
    "bicubic": (lambda: nn.Upsample(scale_factor=3, mode="bicubic"), IMAGE, ["Resize"]),
    "pad": (lambda: Applying(lambda x: F.pad(x, (1, 2, 0, 3, 1, 0), value=2)), IMAGE, ["Pad"]),
    "pad-replicate": (lambda: Applying(lambda x: F.pad(x, (1, 2, 0, 3), "replicate")), IMAGE, ["Pad"]),
    "pad-circular": (lambda: Applying(lambda x: F.pad(x, (1, 2, 0, 3), "circular")), IMAGE, ["Pad"]),
    "clip": (lambda: Applying(lambda x: x.clip(-1, 0.5)), ROW, ["Max", "Min"]),
    "mean": (lambda: Applying(lambda x: x.mean(0, keepdims=True)), ROW, ["ReduceMean"]),
    "slices": (lambda: Applying(lambda x: x[:, 1:, ::-2]), IMAGE, ["Slice"]),
    "assignment": (lambda: Applying(assigned), IMAGE, ["Slice", "Slice", "Tanh", "Slice", "Concat"]),
    "assignment-with-steps": (lambda: Applying(assigned_with_steps), IMAGE, None),
    "folded-constants": (lambda: Applying(lambda x: x * cr.exp(cr.arange(4) / 3)), ROW, ["Mul"]),
    "self-attention": (self_attention, SEQUENCE, None),
}


def randomized(module):
    generator = np.random.default_rng(0)
    state = module.state_dict()
    module.load_state_dict(
        {name: generator.uniform(0.1 if "var" in name else -0.6, 0.6, x.shape) for name, x in state.items()}
    )
    return module.eval()


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, tmp_path):
    make, shape, operators = LAYERS[name]
    exported = Exported(randomized(make()), normal(2, *shape), tmp_path)
    assert operators in (None, exported.operators)
    for batch in (1, 3):
        exported.check(normal(batch, *shape) * 3)


RECURRENT = {
    "rnn": (lambda **options: nn.RNN(4, 3, nonlinearity="relu", **options), "RNN"),
    "lstm": (lambda **options: nn.LSTM(4, 3, **options), "LSTM"),
    "gru": (lambda **options: nn.GRU(4, 3, bias=False, **options), "GRU"),
    "darknet": (
        lambda **options: nn.GRU(4, 3, reset_after=False, candidate="sigmoid", batch_norm=True, **options),
        "GRU",
    ),
}


@pytest.mark.parametrize(("name", "batch_first"), [("rnn", True), ("lstm", False), ("gru", True), ("darknet", False)])
def test_recurrent_layers_take_any_batch_and_any_number_of_steps(name, batch_first, tmp_path):
    make, operator = RECURRENT[name]
    layer = randomized(make(num_layers=2, bidirectional=True, batch_first=batch_first))
    exported = Exported(layer, normal(2, 2, 4), tmp_path)
    assert exported.shapes["input"] == (["batch", "steps", 4] if batch_first else ["steps", "batch", 4])
    assert exported.operators.count(operator) == 4
    assert {"Gemm", "MatMul", "BatchNormalization", "Expand"}.isdisjoint(exported.operators)
    exported.check(normal(1, 6, 4))
    exported.check(normal(3, 1, 4))


def test_a_recurrence_with_a_given_state_and_lengths(tmp_path):
    lstm = randomized(nn.LSTM(4, 3, bidirectional=True))
    module = Applying(lambda x, h, c, lengths: lstm(x, (h, c), lengths), lstm=lstm)
    exported = Exported(module, (normal(5, 2, 4), normal(2, 2, 3), normal(2, 2, 3), np.array([5, 2])), tmp_path)
    assert exported.shapes["input_1"] == [2, "batch", 3]
    exported.check(normal(6, 3, 4), normal(2, 3, 3), -normal(2, 3, 3), np.array([4, 0, 6]))


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_lengths_in_openvino(kind, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # It then sends no usage reports.
    openvino = pytest.importorskip("openvino")
    layer = randomized(kind(4, 3, bidirectional=True, batch_first=True))
    module = Applying(lambda x, h, lengths: layer(x, (h, -h) if kind is nn.LSTM else h, lengths), layer=layer)
    exported = Exported(module, (normal(3, 5, 4), normal(2, 3, 3), np.array([5, 2, 3])), tmp_path)
    x, h, lengths = normal(4, 40, 4), normal(2, 4, 3), np.array([40, 0, 1, 17])
    x[np.arange(40) >= lengths[:, None]] = np.nan
    exported.check(x, h, lengths)
    compiled = openvino.Core().compile_model(tmp_path / "model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert_agree(compiled((x, h, lengths)).to_tuple(), exported(x, h, lengths))


@pytest.mark.parametrize("need_weights", [False, True])
def test_the_batch_of_time_major_attention_is_its_second_axis(need_weights, tmp_path):
    attention = nn.MultiheadAttention(4, 2).eval()
    module = Applying(lambda x: attention(x, x, x, need_weights=need_weights)[0], attention=attention)
    exported = Exported(module, normal(5, 2, 4), tmp_path)
    assert exported.shapes["input"] == [5, "batch", 4]
    exported.check(normal(5, 3, 4))


def test_embedding(tmp_path):
    exported = Exported(nn.Embedding(9, 4), np.zeros((1, 5), np.int64), tmp_path)
    assert "Gather" in exported.operators
    exported.check(np.arange(15).reshape(3, 5) % 9)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("distance_power", [None, 0.6])
def test_suppression(distance_power, labelled, tmp_path):
    def suppress(x):
        boxes = vision.box_convert(abs(x[..., :4]), "cxcywh", "xyxy")
        labels = (x[..., 5] * 2).astype(cr.int64) if labelled else None
        scores = cr.round(x[..., 4] * 4)  # With ties.
        return vision.suppress(
            boxes, scores, 0.1, score_threshold=-1, labels=labels, top_k=30, distance_power=distance_power
        )

    exported = Exported(Applying(suppress), normal(1, 60, 6), tmp_path)
    assert ("Loop" if distance_power else "NonMaxSuppression") in exported.operators
    exported.check(normal(3, 60, 6))
    exported.check(np.full((2, 60, 6), -1, np.float32))  # No candidates.


@pytest.mark.parametrize(("distance_power", "most"), [(None, 70), (0.6, 70), (0.6, None)])
def test_suppression_of_a_chain_longer_than_a_block(distance_power, most, tmp_path):
    """Each box overlaps only its neighbours, so whether it survives depends on all that score higher."""
    options = {"distance_power": distance_power, "max_survivors": most}
    left, order = np.arange(201, dtype=np.float32), np.arange(201, dtype=np.float32)
    boxes, scores = np.stack([left, left * 0, left + 4, left * 0 + 1], -1)[None], np.stack([-order, order])[None]
    module = Applying(lambda *inputs: vision.suppress(*inputs, 0.4, **options).kept)
    expected = (order % 2 == 0) & (order < 2 * (most or 201))
    assert_agree(
        Exported(module, (boxes, scores), tmp_path)(boxes, scores), [np.stack([expected, expected[::-1]])[None]]
    )
    np.testing.assert_array_equal(module(cr.asarray(boxes), cr.asarray(scores))[0, 0], expected)
