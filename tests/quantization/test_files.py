import json
import subprocess
import sys

import numpy as np
import pytest

import corundum as cr
import quantized_models as models
from corundum import nn
from corundum.models.predictor import Predictor
from corundum.quantization import report, save
from darknet_files import written
from graphs import normal
from quantized_models import SCHEMES, assert_same, perceptron, results

X = normal(5, 32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "small.safetensors"


def assert_alike(opened, quantized, *batch):
    assert_same(results(opened, *batch), results(quantized, *batch))
    assert report(opened) == report(quantized)
    assert not any(x.training for x in opened.modules())
    assert not any(x.requires_grad for x in opened.parameters())


@pytest.mark.parametrize("origin", ["onnx", "mxnet", "darknet", "trained", "imported"])
def test_a_model_that_describes_itself_opens_alone(origin, tmp_path, path):
    model, batch = getattr(models, origin)(tmp_path)
    quantized = cr.quantize(model, "int8", [batch])
    for source in list(tmp_path.iterdir()):
        source.unlink()
    quantized.save(path) if origin == "imported" else save(quantized, path)
    opened, content = cr.load_model(path), cr.load(path)
    assert isinstance(opened, type(model))
    assert_alike(opened, quantized, *batch)
    assert sum(x.spec.nbytes for x in content.values()) == report(quantized).sizes[1]
    assert len(cr.load_metadata(path).get("graph", "")) < 1000
    save(opened, path)
    assert cr.load(path).keys() == content.keys()
    assert report(cr.load_model(path)) == report(quantized)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_module_of_ones_own_is_passed_and_left_alone(scheme, path):
    save(cr.compile(quantized := cr.quantize(perceptron(), scheme)), path)
    like = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))
    before = results(like, X)
    assert_alike(cr.load_model(path, like), quantized, X)
    assert_same(results(like, X), before)
    with pytest.raises(cr.FormatError, match=r"Open it with corundum.load_model\(path, module\)"):
        cr.load_model(path)


def test_the_tensors_are_as_the_manual_says(path):
    model = perceptron()
    for scheme in ("int8", "int4-weights"):
        save(quantized := cr.quantize(model, scheme, [X]), path)
        stored = {name.removeprefix("0.weight."): x.numpy() for name, x in cr.load(path).items()}
        if scheme == "int8":
            weight = stored["values"] * stored["scales"] * stored["factors"]
        else:
            nibbles = np.stack([stored["values"] << 4, stored["values"]], 2).view(np.int8).reshape(64, 32) >> 4
            weight = nibbles * stored["scales"].astype(np.float32)
        np.testing.assert_array_equal(weight, quantized[0].weight.numpy())


def test_a_trained_module_of_ones_own_keeps_its_preprocessing(path):
    model, batch = models.trained(None)
    save(quantized := cr.quantize(Predictor(model.network, model.preprocessing), "int8"), path)
    assert_alike(opened := cr.load_model(path, model.network), quantized, *batch)
    assert opened.classes == ("cat", "dog", "eel")


def test_precision_is_the_files(path):
    save(quantized := cr.quantize(perceptron().bfloat16(), "int8-weights"), path)
    assert_alike(cr.load_model(path, perceptron()), quantized, X.astype(cr.bfloat16))


def test_a_model_that_differs_from_its_description_needs_the_module(tmp_path, path):
    class Negated(Predictor):
        def forward(self, x):
            return -super().forward(x)

    trained, (detector, _) = models.trained(None)[0], models.darknet(tmp_path)
    detector.layers[-1] = nn.Identity()
    for model in (Negated(trained.network, trained.preprocessing, trained.design), detector):
        save(cr.quantize(model, "int8-weights"), path)
        with pytest.raises(cr.FormatError, match="a module of your own"):
            cr.load_model(path)
        assert isinstance(cr.load_model(path, model), type(model))


def test_onnx_weights_may_be_constants_in_branches_and_in_another_file(tmp_path, path):
    onnx, helpers = pytest.importorskip("onnx"), pytest.importorskip("onnx_models")
    branch = "() => (float[5, 32] {0}) {{ w = Constant <value = float {{0}}> () {0} = MatMul (shaped, w) }}"
    branches = f"then_branch = one {branch.format('a')}, else_branch = other {branch.format('b')}"
    text = (
        f"(float[160] x, bool which) => (float[5, 32] y) {{ shaped = Reshape (x, shape) y = If <{branches}> (which) }}"
    )
    proto = helpers.proto(text, shape=np.array([5, 32]))
    for seed, attribute in enumerate(proto.graph.node[1].attribute):
        attribute.g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(normal(32, 32, seed=seed)))
    options = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, **options)
    save(cr.quantize(cr.onnx.load(tmp_path / "model.onnx"), "int8-weights"), path)
    (tmp_path / "data").unlink()
    assert path.stat().st_size < 2 * 32 * 32 + 2500
    for seed, which in enumerate((True, False)):
        assert models.error(results(cr.load_model(path), X.ravel(), which), [X @ normal(32, 32, seed=seed)]) < 0.02


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_opening_takes_no_memory_for_the_floats(tmp_path, path):
    layers = "[convolutional] filters=1024 size=3 pad=1 activation=relu [connected] output=8192 activation=relu"
    with nn.parameter.without_values():
        network = cr.darknet.load(written(tmp_path, f"[net] width=1 height=1 channels=1024 {layers}"))
    save(quantized := cr.quantize(network, "int8-weights"), path)
    program = """import re, sys, corundum as cr, corundum.darknet, corundum.finetune, corundum.quantization
peak = lambda: int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]) << 10
before, _ = peak(), cr.load_model(sys.argv[1])
print(peak() - before)"""
    grown = int(subprocess.run([sys.executable, "-c", program, path], check=True, capture_output=True).stdout)
    assert grown < 0.6 * report(quantized).sizes[0]


def tied(model):
    model[1].weight = model[0].weight
    return model


def pair():
    return nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))


def test_tied_weights_stay_tied(path):
    save(cr.quantize(tied(pair()), "int8"), path)
    assert sorted(cr.load(path)) == ["0.bias", "0.weight.scales", "0.weight.values", "1.bias"]
    for like in (pair(), tied(pair())):
        opened = cr.load_model(path, like)
        assert opened.get_submodule("0.weight") is opened.get_submodule("1.weight")


@pytest.mark.parametrize(
    ("like", "message"),
    [
        (lambda: tied(pair()), "'1.weight' is tied to another"),
        (perceptron, r"no parameter '0.weight' of the shape \[32, 32\]"),
        (lambda: pair().append(nn.Linear(2, 2)), "Missing keys: 2.weight, 2.bias"),
        (lambda: nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32, False)), "Unexpected keys: 1.bias"),
        (lambda: cr.quantize(pair(), "int8"), "is quantised already"),
    ],
)
def test_another_module_is_refused(like, message, path):
    save(cr.quantize(pair(), "int8"), path)
    with pytest.raises((cr.FormatError, ValueError), match=message):
        cr.load_model(path, like())


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    save(cr.quantize(perceptron(), "int8", [X]), path := tmp_path_factory.mktemp("whole") / "small.safetensors")
    return cr.load(path), cr.load_metadata(path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("0.weight.values", np.zeros((64, 31), np.int8), r"needs int8\[64, 32\], and has int8\[64, 31\]"),
        ("0.weight.values", np.zeros((64, 32), np.uint8), r"needs int8\[64, 32\], and has uint8"),
        ("0.weight.scales", np.zeros((1, 1), np.float32), r"needs float32\[64, 1\]"),
        ("0.weight.scales", None, "and has none"),
        ("0.weight.factors", np.zeros((1, 5), np.float32), "the shape of the factors"),
        ("0.weight.zero", np.zeros(3, np.uint8), r"needs uint8\[\]"),
        ("0.bias", np.zeros(3, np.float32), r"has the shape \[3\]"),
        ("0.bias", np.zeros(64, np.int32), "is of int32, not of float32"),
        ("0.bias", [1], "its list of tensors"),
        ("0.weight", np.zeros((64, 32), np.float32), "its list of names"),
        ("shape", [2**40, 2**40], "needs int8"),
        ("shape", [64, 32.0], "the shape of the weight"),
        ("order", [0, 0], "the order of the axes"),
        ("dtype", "object", "the scheme or the dtype"),
        ("scheme", "int4-weights", "needs uint8"),
        ("tied", {"a": "b"}, "it lacks 'b'"),
        ("weights", [], "its description"),
        ("error", "small", "its report"),
        ("layers", [["a", 3, "int8", "", None]], "its report"),
        ("quantized_model", "[" * 100_000, "does not hold"),
        ("quantized_version", "2", "Upgrade corundum"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_a_damaged_file_is_refused(key, value, message, whole, path):
    tensors, metadata = map(dict, whole)
    content = json.loads(metadata["quantized_model"])
    places = (metadata, content, content["weights"]["0.weight"], content["report"])
    next((place for place in places if key in place), tensors)[key] = value
    metadata |= {} if key in metadata else {"quantized_model": json.dumps(content)}
    cr.save({name: x for name, x in tensors.items() if x is not None}, path, metadata=metadata)
    with pytest.raises(cr.FormatError, match=message):
        cr.load_model(path, perceptron())


def test_only_a_quantised_model_is_saved(path):
    with pytest.raises(TypeError, match="not a Sequential"):
        save(perceptron(), path)
