"""Quantised models export at their small size, run in ONNX Runtime to our results, and load onto the same kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest

import corundum as cr
from corundum import nn
from corundum.onnx import serialization
from exports import Applying, Exported, assert_agree, normal
from onnx_models import loaded, products, proto, results


def optimized_operators(folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    return [node.op_type for node in onnx.load(folder / "optimized.onnx").graph.node]


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class Language(nn.Module):
    """The table is tied to the last layer, and the middle one is used twice."""

    def __init__(self):
        super().__init__()
        self.table, self.layer, self.head = nn.Embedding(96, 128), nn.Linear(128, 128), nn.Linear(128, 96)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.layer(self.layer(self.table(tokens))))


@pytest.mark.parametrize(
    ("scheme", "layer_bytes", "product"),
    [("int8", 1, "quantized_mat_mul"), ("int8-weights", 1, None), ("int4-weights", 0.57, None)],
)
def test_matrix_products_and_tables(scheme, layer_bytes, product, tmp_path):
    cr.manual_seed(0)
    model, tokens = cr.quantize(Language(), scheme), np.random.default_rng(0).integers(0, 96, (3, 5))
    exported = Exported(model, tokens[:2, :2], tmp_path, dynamic_axes={"input": {0: "batch", 1: "tokens"}})
    assert (tmp_path / "model.onnx").stat().st_size < 96 * 128 + layer_bytes * 128 * 128 + 9000
    assert exported.operators.count("MatMulInteger") == 2 * bool(product)
    (expected,), again = results(model, tokens), cr.onnx.load(tmp_path / "model.onnx")
    assert_agree(exported(tokens), [expected], 1e-4)
    assert_agree(results(again, tokens), [expected], 1e-4)
    assert set(products(again, tokens)) == {"take", "weight_only_mat_mul", product or "take"}


def test_four_bits_go_into_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "_LARGEST_FILE", 0)
    model, x = cr.quantize(nn.Linear(64, 33), "int4-weights"), normal(2, 64)
    exported = Exported(model, x, tmp_path)
    assert (tmp_path / "model.onnx.data").stat().st_size == 64 * 33 // 2
    with cr.debug.eager():
        assert_agree(exported(x) + results(cr.onnx.load(tmp_path / "model.onnx"), x), results(model, x) * 2)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.depthwise, self.last = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 8, 1)
        self.wide, self.strided = nn.Conv2d(8, 8, 3, 2, padding=1), nn.Conv2d(8, 8, 1, 2)
        self.norm.weight.data = cr.asarray([9, -1, 0, 1e-12, 1, 2, -3, 1.0])
        self.norm.bias.data = cr.asarray(normal(8) + 1)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.norm(self.first(x)).clip(0, 6), 2)
        x = x + self.last(nn.functional.relu(self.depthwise(x)))
        return nn.functional.interpolate(self.wide(x) + self.strided(x), scale_factor=2)


def test_convolutions_reach_the_integer_kernels_of_both(tmp_path):
    cr.manual_seed(0)
    model, x = cr.quantize(Residual(), "int8", [(normal(4, 8, 8, 8),)], max_error=1), normal(3, 8, 6, 10)
    exported = Exported(model, x[:2, :, :4], tmp_path, dynamic_axes={"input": {0: "batch", 2: "height", 3: "width"}})
    assert "Resize" in exported.operators
    assert optimized_operators(tmp_path).count("QLinearConv") == 2  # The others' results go into sums.
    assert exported.operators.count("MatMulInteger") == 2
    (expected,), again = results(model, x), cr.onnx.load(tmp_path / "model.onnx")
    for (actual,) in exported(x), results(again, x):
        # A bias is rounded to a unit of the sums, so now and then a value is rounded the other way.
        assert np.isclose(actual, expected, 1e-5, 1e-5).mean() > 0.8
        assert error(actual, expected) < 2e-3
    found = products(again, x)
    assert (found["quantized_convolution"], found["max_pool"]) == ([cr.uint8] * 3, [cr.uint8])
    assert found.keys().isdisjoint(["convolution", "mat_mul"])


def test_convolutions_with_narrow_weights_alone_stay_small(tmp_path):
    model, x = cr.quantize(nn.Conv2d(32, 32, 3), "int8-weights"), normal(2, 32, 4, 4)
    exported = Exported(model, x, tmp_path)
    assert exported.operators == ["DequantizeLinear", "Conv"]
    with cr.debug.eager():
        exported.check(x)


@pytest.mark.parametrize(
    ("shape", "weight", "nodes"),
    [
        ((2, 16), (16, 16), "y = QLinearMatMul (x, one, zero, w, scale, middle, one, zero)"),
        ((2, 16, 1, 1), (16, 16, 1, 1), "y = QLinearConv (x, one, zero, w, scale, middle, one, zero)"),
    ],
)
def test_weights_that_would_saturate_in_onnx_runtime_are_unsigned(shape, weight, nodes, tmp_path):
    tensors = {"one": np.float32(1), "zero": np.uint8(0), "scale": np.float32(2**-12), "middle": np.int8(0)}
    text = f"(uint8{list(shape)} x) => (uint8{list(shape)} y) {{ {nodes} }}"
    module, x = loaded(proto(text, w=np.full(weight, 127, np.int8), **tensors), tmp_path), np.full(shape, 255, np.uint8)
    exported = Exported(module, x, tmp_path, dynamic_axes={})
    assert not any(each.data_type == onnx.TensorProto.INT8 for each in exported.graph.initializer)
    assert_agree(exported(x), [np.full(shape, round(16 * 255 * 127 / 2**12), np.uint8)])


def test_an_error_still_names_its_line(tmp_path):
    layer = cr.quantize(nn.Linear(32, 32), "int8")
    with pytest.raises(cr.onnx.ExportError, match=r"(?s)cumulative_product.*test_quantized_export\.py"):
        Exported(Applying(lambda x: cr.cumulative_prod(layer(x), axis=1), layer=layer), normal(2, 32), tmp_path)
