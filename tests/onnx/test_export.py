import errno
import sys

import numpy as np
import onnx
import pytest

import corundum as cr
from corundum import models, nn
from corundum.onnx import serialization
from exports import Applying, Exported, assert_agree, normal

pytestmark = pytest.mark.filterwarnings("error")


def test_a_network_keeps_its_names_and_has_no_operator_to_spare(tmp_path):
    network = models.resnet18(num_classes=7).eval()
    exported = Exported(network, normal(1, 3, 32, 32), tmp_path)
    wanted = {"Conv", "BatchNormalization", "Relu", "Add", "MaxPool", "GlobalAveragePool", "Reshape", "Gemm"}
    assert set(exported.operators) == wanted
    assert exported.shapes == {"input": ["batch", 3, 32, 32], "output": ["batch", 7]}
    stored = {tensor.name: tuple(tensor.dims) for tensor in exported.graph.initializer}
    weights = {name: x.shape for name, x in network.state_dict().items() if not name.endswith("tracked")}
    assert stored == weights | {"constant": (2,)}


def test_a_layer_that_is_called_twice_is_stored_once(tmp_path):
    layer = nn.Conv2d(70, 70, 1)
    exported = Exported(nn.Sequential(layer, layer), normal(1, 70, 2, 2), tmp_path)
    assert [tensor.name for tensor in exported.graph.initializer] == ["0.weight", "0.bias"]


FOLLOWING = {
    "merged": (lambda x: x.reshape((-1, 2)), ["3*batch", 2]),
    "moved": (lambda x: x.reshape((-1, 2, 3)).transpose((1, 0, 2)).reshape((2, -1)), [2, "3*batch"]),
    "shortened": (lambda x: x[1:] - x[:-1], ["batch-1", 6]),
    "last": (lambda x: x[-1], [6]),
    "reversed": (lambda x: x[::-1], ["batch", 6]),
    "extended": (lambda x: cr.concat([x, cr.ones((2, 6)), x]), ["2*batch+2", 6]),
    "pairs": (lambda x: (x @ x.T).reshape((len(x), 1, len(x))), ["batch", 1, "batch"]),
    "filled": (lambda x: cr.ones((len(x), 2)) * len(x), ["batch", 2]),
    "counted": (lambda x: x[cr.arange(len(x)), x.argmax(1)], ["batch"]),
    "printed": (lambda x: (f"{x.shape} {len(x)}", x)[1], ["batch", 6]),
    "taken": (lambda x: cr.take_along_axis(x, cr.argsort(x)[:, :2], axis=1), ["batch", 2]),
    "variance": (lambda x: x.var(0, correction=1), [6]),
    "itself": (lambda x: x, ["batch", 6]),
}


@pytest.mark.parametrize("name", FOLLOWING)
def test_sizes_follow_the_batch(name, tmp_path):
    function, shape = FOLLOWING[name]
    exported = Exported(Applying(function), normal(6, 6), tmp_path)  # The batch is as long as the other axis.
    assert exported.shapes["output"] == shape
    for batch in (2, 3, 100):
        exported.check(normal(batch, 6))


FIXED = {
    "refuses": lambda x: x.reshape((2, 3)),
    "plain number of 2.batch": lambda x: cr.stack([row.sum() * row[0] for row in x.reshape((-1, 3))]),
    "something else where batch is 1": lambda x: x.squeeze() + cr.ones(6),
    r"NumPy do.\n.*np.cos": lambda x: x @ cr.ones((6, 1)) + np.cos(np.arange(len(x), dtype=np.float32)),
}


BRANCHES = {
    "operator": lambda x: x if len(x) == 1 else x - x.mean(axis=0),
    "number": lambda x: x * (2 if len(x) == 1 else 3),
    "operand": lambda x: (y := cr.exp(x)) * (x if len(x) < 3 else y),
    "axis": lambda x: nn.functional.softmax(x, dim=int(len(x) == 1)),
    "large": lambda x: cr.tanh(x) if len(x) > 256 else cr.sin(x),
}


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("branch", BRANCHES)
def test_a_python_branch_on_the_batch_size_fixes_it(branch, batch, tmp_path):
    with pytest.warns(cr.onnx.FixedBatchWarning, match=rf'something else where batch is \d+.\n.*"{branch}": lambda'):
        exported = Exported(Applying(BRANCHES[branch]), x := normal(batch, 2, 3, 3), tmp_path)
    assert exported.shapes["input"][0] == batch
    exported.check(x)


def test_a_length_of_one_is_no_branch_in_our_own_layers(tmp_path):
    module = nn.Sequential(nn.Conv1d(3, 4, 2), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    exported = Exported(module, normal(1, 3, 8), tmp_path, dynamic_axes={"input": {0: "batch", 2: "length"}})
    exported.check(normal(1, 3, 2))
    exported.check(normal(5, 3, 9))


@pytest.mark.parametrize("reason", FIXED)
def test_a_module_for_one_batch_size_is_exported_for_that(reason, tmp_path):
    module, x = Applying(FIXED[reason]), normal(1, 6)
    with pytest.warns(cr.onnx.FixedBatchWarning, match=rf"takes only \[1, 6\]: .*{reason}"):
        exported = Exported(module, x, tmp_path)
    assert exported.shapes["input"] == [1, 6]
    exported.check(x)
    with pytest.raises(cr.onnx.ExportError, match=reason):
        cr.onnx.export(module, x, tmp_path / "other.onnx", dynamic_axes={"input": {0: "batch"}})
    assert not (tmp_path / "other.onnx").exists()


def test_axis_1_is_the_batch_only_if_python_loops_over_axis_0(tmp_path):
    exported = Exported(Applying(lambda x: sum(cr.tanh(step) for step in x)), normal(5, 2), tmp_path)
    assert exported.shapes["input"] == [5, "batch"]
    with pytest.warns(cr.onnx.FixedBatchWarning, match="plain number of batch"):
        exported = Exported(Applying(lambda x: x[np.arange(len(x)), x.argmax(1)]), normal(5, 2), tmp_path)
    assert exported.shapes["input"] == [5, 2]


def test_named_inputs_outputs_and_axes(tmp_path):
    def attend(x, shift):
        out = nn.functional.scaled_dot_product_attention(x, x, x + shift, is_causal=True)
        return {"rows": out.reshape((-1, 4)), "twice": [out, out]}

    names = {"input_names": ["x", "shift"], "output_names": ["rows", "out", "again"]}
    axes = {"x": {0: "batch", -2: "tokens"}}
    exported = Exported(Applying(attend), (normal(2, 3, 4), normal(4)), tmp_path, dynamic_axes=axes, **names)
    assert exported.shapes["rows"] == ["batch*tokens", 4]
    exported.check(normal(3, 9, 4), normal(4))


def test_images_of_any_size(tmp_path):
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    axes = {"input": {0: "batch", 2: "height", 3: "width"}}
    Exported(network, normal(1, 1, 8, 8), tmp_path, dynamic_axes=axes).check(normal(2, 1, 6, 12))


def test_the_mode_and_the_state_are_left_as_found(tmp_path):
    gru, norm = nn.GRU(4, 3, stateful=True), nn.BatchNorm1d(3)
    module = Applying(lambda x: nn.functional.dropout(norm(gru(x)[0][-1]), 0.5, norm.training), gru=gru, norm=norm)
    module(cr.asarray(normal(5, 2, 4)))
    gru.eval()
    carried, before = gru._carried, module.state_dict()
    exported = Exported(module, normal(5, 3, 4), tmp_path)
    assert (module.training, gru.training, norm.training) == (True, False, True)
    assert gru._carried is carried
    assert_agree(*([np.asarray(x) for x in state.values()] for state in (module.state_dict(), before)), tolerance=0)
    module.eval()
    gru.reset_state()
    exported.check(normal(2, 4, 4))


def test_a_compiled_module_and_a_method_with_a_setting(tmp_path):
    class Scaling(nn.Linear):
        def scaled(self, factor, x):
            return self(x) * factor

    layer = Scaling(4, 2)
    Exported(cr.compile(layer), normal(1, 4), tmp_path).check(normal(3, 4))
    exported, x = Exported(layer.scaled, (2.5, normal(1, 4)), tmp_path), normal(3, 4)
    assert {"weight", "bias"} <= {tensor.name for tensor in exported.graph.initializer}
    assert_agree(exported(x), [(x @ layer.weight.numpy().T + layer.bias.numpy()) * 2.5])


def test_a_refusal_names_the_primitive_and_the_line_and_spares_the_old_file(tmp_path):
    module, path = Applying(lambda x: x + cr.random.uniform(0, 1, x.shape)), tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with pytest.raises(cr.onnx.ExportError, match=r"(?s)primitive random cannot be exported.*test_export.py:\d+"):
        cr.onnx.export(module, normal(1, 4), path)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("model.onnx", b"old")]
    assert module.training


def test_what_no_output_needs_is_not_refused(tmp_path):
    module = Applying(lambda x: (cr.random.uniform(0, 1, x.shape), -x)[1])
    assert Exported(module, normal(1, 4), tmp_path).operators == ["Neg"]


def test_a_deep_graph(tmp_path):
    exported = Exported(nn.Sequential(*(nn.Tanh() for _ in range(1100))), normal(1, 4), tmp_path, dynamic_axes={})
    assert len(exported.operators) == 1100


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"module": np.tanh}, TypeError, "a module or one of its methods"),
        ({"module": Applying(lambda x: None)}, cr.onnx.ExportError, "returns no tensor"),
        ({"example_inputs": (1, 4)}, TypeError, "not int, int"),
        ({"example_inputs": normal(1, 5)}, cr.ShapeError, "must end in"),
        ({"example_inputs": np.zeros((1, 4))}, cr.DTypeError, "an example is float64"),
        ({"input_names": "x"}, ValueError, "must list 1 name"),
        ({"input_names": ["x"], "output_names": ["x"]}, ValueError, "must all differ"),
        ({"dynamic_axes": {"output": {0: "batch"}}}, ValueError, r"the inputs are \['input'\]"),
        ({"dynamic_axes": {"input": [0]}}, TypeError, "names each axis"),
        ({"dynamic_axes": {"input": {2: "batch"}}}, cr.ShapeError, "out of range"),
    ],
)
def test_mistakes(changes, error, message, tmp_path):
    arguments = {"module": nn.Linear(4, 2), "example_inputs": normal(1, 4), "path": tmp_path / "model.onnx"}
    with pytest.raises(error, match=message):
        cr.onnx.export(**arguments | changes)
    assert not list(tmp_path.iterdir())


def test_large_weights_go_into_a_second_file(monkeypatch, tmp_path):
    monkeypatch.setattr(serialization, "_LARGEST_FILE", 20_000)
    monkeypatch.setattr(serialization, "_PIECE", 100)
    module = nn.Sequential(nn.Conv2d(9, 40, 3), nn.Flatten(2), nn.Linear(16, 300), nn.Linear(300, 1))
    exported = Exported(module, normal(1, 9, 6, 6), tmp_path)
    exported.check(normal(3, 9, 6, 6))
    sizes = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert sizes.keys() == {"model.onnx", "model.onnx.data"}
    assert sizes["model.onnx"] < 2000 < 30_000 < sizes["model.onnx.data"]
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)

    def failing(array):
        yield b"some"
        raise OSError(errno.ENOSPC, "No space left")

    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(serialization, "_pieces", failing)
    with pytest.raises(OSError, match="No space"):
        cr.onnx.export(nn.Linear(99, 99), normal(1, 99), tmp_path / "model.onnx")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_missing_package_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(cr.onnx.ExportError, match=r"\.\[onnx\]"):
        cr.onnx.export(nn.ReLU(), normal(1, 4), tmp_path / "model.onnx")
