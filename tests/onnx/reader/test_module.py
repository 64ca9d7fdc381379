"""A loaded file is a module like any other."""

import copy
import subprocess
import sys

import numpy as np
import onnx
import pytest

import corundum as cr
from commands import DARKNET
from corundum import darknet, nn
from corundum.onnx import ValueInfo
from exports import assert_agree
from onnx_models import assert_as_in_runtime, classifier, in_runtime, loaded, normal, proto, results

PAIR = """(float[batch, 3] a, int64[batch, ?] b) => (float[batch, 3] first, int64[batch, ?] second) {
    first = Relu (a)
    second = Neg (b)
}"""
A, B = normal(2, 3), np.arange(8).reshape(2, 4)


@pytest.fixture
def pair(tmp_path):
    return loaded(proto(PAIR), tmp_path)


def test_it_shows_its_inputs_and_outputs(pair):
    assert pair.inputs == (ValueInfo("a", cr.float32, ("batch", 3)), ValueInfo("b", cr.int64, ("batch", None)))
    assert [info.name for info in pair.outputs] == ["first", "second"]
    assert "output second: int64[batch, ?]" in repr(pair)


def test_inputs_come_by_position_or_by_name(pair):
    for outputs in pair(A, B), pair(b=B.astype(np.int32), a=A.tolist()), pair(cr.asarray(A), b=B):
        assert_agree([x.numpy() for x in outputs], [np.maximum(A, 0), -B])
    assert pair(normal(3, 3), B)[0].shape == (3, 3)  # Files give one name to axes that differ.


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([A], {}, TypeError, r"takes 2 inputs \('a', 'b'\), but was given 1 by position"),
        ([A], {"a": A, "b": B}, TypeError, "takes 2 inputs"),
        ([A, B, B], {}, TypeError, "takes 2 inputs"),
        ([A, A], {}, cr.DTypeError, r"b: int64\[batch, \?\], and was given float32"),
        ([A, [[0.5]]], {}, cr.DTypeError, "was given float32"),
        ([A.astype(float), B], {}, cr.DTypeError, "was given float64"),
        ([A.T, B], {}, cr.ShapeError, r"a: float32\[batch, 3\], and was given float32\[3, 2\]"),
        ([A[0], B], {}, cr.ShapeError, "was given"),
    ],
)
def test_wrong_inputs_are_refused(pair, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        pair(*args, **kwargs)


def test_weights_are_parameters_but_statistics_and_settings_are_not(tmp_path):
    module = loaded(classifier(), tmp_path)
    assert set(dict(module.named_parameters())) == {
        "conv_weight",
        "conv_bias",
        "scale",
        "shift",
        "fc_weight",
        "fc_bias",
    }
    assert set(dict(module.named_buffers())) == {"mean", "variance"}
    text = """(float[1, 1, 2, 2] x) => (float[1, 1, 4, 1] y) {
        larger = Resize (x, "", scales)
        padded = Add (larger, epsilon)
        masked = Max (padded, mask)
        product = MatMul (masked, weight)
        y = Add (product, bias)
    }"""
    settings = {"scales": np.float32([1, 1, 2, 2]), "epsilon": normal(1), "mask": np.float32([0, 0, -np.inf, 0])}
    module = loaded(proto(text, weight=normal(4, 1), bias=normal(1), **settings), tmp_path)
    assert list(dict(module.named_parameters())) == ["weight", "bias"]


def test_masks_standardisation_and_fixed_matrices_are_not_trained(tmp_path):
    text = """(float[2, 2] x) => (float[2, 2] y) {
        centred = Sub (x, mean)
        standard = Div (centred, deviation)
        fixed = Constant <value = float[2, 2] {1, 2, 3, 4}> ()
        mixed = MatMul (standard, fixed)
        scores = MatMul (mixed, identity)
        windowed = Add (scores, window)
        seen = Mul (windowed, causal)
        y = Sub (seen, centres)
    }"""
    causal = np.tri(2, dtype=np.float32)
    masks = {"causal": causal, "window": causal * -100, "identity": np.eye(2, dtype=np.float32)}
    module = loaded(model := proto(text, mean=normal(2), deviation=normal(2), centres=normal(2), **masks), tmp_path)
    assert set(dict(module.named_parameters())) == {"identity", "centres"}
    assert_as_in_runtime(module, model, normal(2, 2))


def test_constant_nodes_are_weights_in_a_file_that_has_no_others(tmp_path):
    text = "(float[2] x) => (float[1] y) { w = Constant <value = float[2, 1] {1, 2}> () y = MatMul (x, w) }"
    assert list(dict(loaded(proto(text), tmp_path).named_parameters())) == ["w"]


def test_keys_are_the_names_in_the_file_unless_they_clash(tmp_path):
    names = ["layer.0.weight", "onnx::MatMul_7", "layer.0", "training", "forward.x", "a..b", "inputs", "_contents"]
    model = proto("(float[2] x) => (float[2] y) { y = Sum (x) }", **{name: normal(2) for name in names})
    model.graph.node[0].input.extend(names)
    module = loaded(model, tmp_path)
    assert len(module.state_dict()) == len(names)
    assert set(names[:2]) < set(module.state_dict())
    assert_as_in_runtime(module, model, normal(2))


def test_it_follows_changes_to_its_weights_and_a_copy_does_not(tmp_path):
    model = proto("(float[n] x) => (float[n] y) { y = Mul (x, w) }", w=normal(3))
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "part.w"
    module, ones = loaded(model, tmp_path), np.ones(3, np.float32)
    assert_agree(results(module, ones), [normal(3)])
    other = copy.deepcopy(module)
    module.load_state_dict({"part.w": 2 * ones})
    assert_agree(results(module, ones), [2 * ones])
    module.part.w = nn.Parameter(3 * ones)
    assert_agree(results(module, ones), [3 * ones])
    assert_agree(results(other, ones), [normal(3)])


def test_writing_to_an_output_changes_no_weight(tmp_path):
    module = loaded(proto("() => (float[3] y) { y = Identity (w) }", w=normal(3)), tmp_path)
    with cr.no_grad(), cr.debug.eager():
        module().zero_()
    assert_agree([module.w.detach().numpy()], [normal(3)])


def test_it_is_fine_tuned_and_exported_again(tmp_path):
    cr.manual_seed(0)
    cr.onnx.export(nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2)), normal(2, 4), tmp_path / "first.onnx")
    module, x = cr.onnx.load(tmp_path / "first.onnx"), normal(128, 4)
    labels = (x[:, 0] > 0).astype(np.int64)
    cr.fit(module, (x, labels), epochs=15, batch_size=32, lr=0.03, progress=None)
    cr.onnx.export(module, x[:2], tmp_path / "tuned.onnx")
    assert (in_runtime(onnx.load(tmp_path / "tuned.onnx"), x)[0].argmax(1) == labels).mean() > 0.95


def test_our_export_of_an_lstm_comes_back(tmp_path):
    cr.manual_seed(0)
    cr.onnx.export(nn.LSTM(3, 4, bidirectional=True), normal(5, 2, 3), path := tmp_path / "lstm.onnx")
    module = cr.onnx.load(path)
    for shape in (5, 3, 3), (7, 4, 3):
        assert_as_in_runtime(module, onnx.load(path), normal(*shape))


def test_our_export_of_a_detector_comes_back_with_its_boxes(tmp_path):
    network = darknet.load(DARKNET / "pj_yolov3_style.cfg", DARKNET / "pj_yolov3_style.weights")
    images = abs(normal(2, *network.input_shape)) / 20  # Brighter ones saturate the scores, which then tie.
    cr.onnx.export(network.best_boxes, (images, 0.1, 0.45), path := tmp_path / "detector.onnx")
    assert in_runtime(onnx.load(path), images)[0].any()
    with cr.debug.eager():
        assert_as_in_runtime(cr.onnx.load(path), onnx.load(path), images, tolerance=1e-4)


def test_loading_needs_neither_onnx_nor_pytorch(tmp_path):
    loaded(classifier(), tmp_path)
    code = "import sys, corundum; corundum.onnx.load(sys.argv[1]); assert not {'onnx', 'torch'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "model.onnx"], check=False).returncode == 0
