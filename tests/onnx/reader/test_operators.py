"""What the node tests leave out, against ONNX Runtime: older opsets, mixtures of attributes, and fused operators."""

from itertools import product

import numpy as np
import pytest

import corundum as cr
from exports import assert_agree
from onnx_models import in_runtime, loaded, normal, one_node, results

IMAGE, TOKENS = normal(2, 4, 5, 7), normal(2, 5, 32)
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
BYTES = np.random.default_rng(0).integers(-60, 60, (32, 6)).astype(np.int8)
ANGLES = np.cos(normal(12, 8)), np.sin(normal(12, 8))


def ints(*numbers, dtype=np.int64):
    return np.array(numbers, dtype)


def floats(*numbers):
    return np.array(numbers, np.float32)


@pytest.fixture
def check(tmp_path):
    def run(kind, inputs, outputs=1, opset=20, **attributes):
        model = one_node(kind, inputs, outputs, opset, **attributes)
        with cr.debug.eager():
            actual = results(loaded(model, tmp_path), inputs[0])
        assert_agree(actual, in_runtime(model, inputs[0]), 3e-5)

    return run


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "opset", "attributes"),
    [
        ("Softmax", [], 1, 11, {}),
        ("LogSoftmax", [], 1, 9, {"axis": 2}),
        ("Hardmax", [], 1, 12, {"axis": -2}),
        ("Softmax", [], 1, 13, {"axis": 1}),
        ("Clip", [], 1, 9, {"min": -0.5}),
        ("Slice", [], 1, 9, {"starts": [1, -3], "ends": [99, -1], "axes": [1, 3]}),
        ("Slice", [ints(-99, 99), ints(-(2**63), -99), ints(2, 3), ints(-1, -2)], 1, 13, {}),
        ("Slice", [ints(-1, 2), ints(2**63 - 1, 2**31 - 1), ints(2, 3), ints(-1, -1)], 1, 13, {}),
        ("Resize", [None, floats(1, 1, 1.1, 1.1)], 1, 13, {"mode": "linear"}),
        ("Resize", [None, floats(1, 1, 1.1, 1.2)], 1, 13, {"mode": "linear"}),
        ("Pad", [], 1, 9, {"pads": [0, 1, 2, -1, 0, 0, 1, 3], "value": 2.5}),
        ("Pad", [ints(0, 0, 2, 1, 0, 0, 1, 3)], 1, 11, {"mode": "reflect"}),
        ("Split", [], 2, 11, {"split": [1, 3], "axis": 1}),
        ("Split", [], 3, 18, {"num_outputs": 3, "axis": -1}),
        ("Unsqueeze", [], 1, 11, {"axes": [-1, 1]}),
        ("ReduceSum", [], 1, 11, {"axes": [0, -1], "keepdims": 0}),
        ("ReduceL2", [], 1, 13, {"axes": [1]}),
        ("TopK", [], 2, 9, {"k": 2, "axis": 2}),
        ("Dropout", [], 1, 9, {"ratio": 0.3}),
        ("Upsample", [floats(1, 1, 2, 1.5)], 1, 9, {}),
        ("Upsample", [floats(1, 1, 2, 3)], 1, 9, {"mode": "linear"}),
        ("Resize", [floats(1, 1, 0.6, 1.7)], 1, 10, {}),
        ("Resize", [floats(1, 1, 0.6, 1.7)], 1, 10, {"mode": "linear"}),
        ("Gather", [ints(-1, 0, 2).reshape(3, 1)], 1, 11, {"axis": -2}),
        ("PRelu", [normal(4, 1, 1)], 1, 9, {}),
        ("Pow", [ints(3).reshape(1, 1, 1, 1, 1)], 1, 15, {}),
        ("MaxPool", [], 2, 12, {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1, "storage_order": 1}),
    ],
)
def test_each_opset_has_its_own_meaning(check, kind, inputs, outputs, opset, attributes):
    check(kind, [IMAGE, *inputs], outputs, opset, **attributes)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"])
def test_windows(check, auto_pad):
    for strides in ([1, 1], [2, 3]):
        window = {"auto_pad": auto_pad, "strides": strides} | ({"pads": [1, 0, 2, 1]} if auto_pad == "NOTSET" else {})
        check("Conv", [IMAGE, normal(6, 2, 4, 3), normal(6)], group=2, **window)
        check("ConvTranspose", [IMAGE, normal(4, 3, 4, 3), normal(6)], group=2, **window)
        check("MaxPool", [IMAGE], kernel_shape=[4, 3], **window)
        check("LpPool", [IMAGE], kernel_shape=[4, 3], **window)
        for counted in (0, 1):
            check("AveragePool", [IMAGE], kernel_shape=[4, 3], count_include_pad=counted, **window)


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resizing(check, coordinates):
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    modes = [{"mode": "linear"}, {"mode": "cubic"}, *({"nearest_mode": each} for each in roundings)]
    targets = [[floats(1, 1, 2, 3)], [floats(1, 1, 0.7, 1.5)], [None, ints(2, 4, 10, 3)], [None, ints(2, 4, 1, 14)]]
    for mode, target in product(modes, targets):
        check("Resize", [IMAGE, None, *target], coordinate_transformation_mode=coordinates, **mode)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "gates", "attributes"),
    [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})],
)
def test_recurrent_layers_with_lengths_and_states(check, kind, gates, attributes, direction):
    count, states = 1 + (direction == "bidirectional"), 1 + (kind == "LSTM")
    weights = normal(count, gates * 3, 4), normal(count, gates * 3, 3), normal(count, gates * 6)
    inputs = [normal(5, 3, 4), *weights, ints(5, 0, 3, dtype=np.int32), *normal(states, count, 3, 3)]
    check(kind, inputs, 1 + states, hidden_size=3, direction=direction, **attributes)


VECTORS = list(normal(3, 32))
PACKED = [TOKENS, normal(32, 96) / 6, normal(96)]
EMBEDDED = [MASK + 2, MASK, normal(9, 32), normal(7, 32), normal(2, 32), *VECTORS[:2], MASK]
GROUPED = {"num_heads": 2, "kv_num_heads": 1}
CACHE = list(normal(2, 2, 1, 8, 16))


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "attributes"),
    [
        ("Gelu", [TOKENS], 1, {}),
        ("BiasGelu", [TOKENS, VECTORS[0]], 1, {}),
        ("FastGelu", [TOKENS, VECTORS[0]], 1, {}),
        ("QuickGelu", [TOKENS], 1, {}),
        ("FusedMatMul", [TOKENS, normal(2, 3, 32)], 1, {"alpha": 0.5, "transB": 1}),
        ("FusedMatMul", [IMAGE, normal(4, 5, 2, 3)], 1, {"transBatchA": 1, "transA": 1}),
        ("SkipLayerNormalization", [TOKENS, normal(2, 5, 32, seed=1), *VECTORS], 1, {}),
        ("SkipSimplifiedLayerNormalization", [TOKENS, normal(2, 5, 32, seed=1), *VECTORS[:2]], 1, {"epsilon": 1e-5}),
        ("EmbedLayerNormalization", EMBEDDED, 3, {}),
        ("Attention", [*PACKED, ints(5, 3, dtype=np.int32)], 1, {"num_heads": 2}),
        ("Attention", [*PACKED, ints(5, 4, 0, 2, dtype=np.int32)], 1, {"num_heads": 2}),
        ("Attention", [*PACKED, MASK, None, normal(1, 4, 5, 5)], 1, {"num_heads": 4, "scale": 0.2}),
        ("Attention", [*PACKED, None, normal(2, 2, 2, 3, 16)], 2, {"num_heads": 2, "unidirectional": 1}),
        ("MultiHeadAttention", [TOKENS, *normal(2, 2, 5, 32), normal(96), MASK], 1, {"num_heads": 2}),
        (
            "MultiHeadAttention",
            [TOKENS, *normal(2, 2, 5, 32), None, None, None, *normal(2, 2, 2, 3, 16)],
            3,
            {"num_heads": 2, "unidirectional": 1},
        ),
        ("MultiHeadAttention", [TOKENS[:, :1], *normal(2, 2, 7, 32)], 1, {"num_heads": 2, "unidirectional": 1}),
        ("RotaryEmbedding", [TOKENS, ints(3), *ANGLES], 1, {}),
        ("RotaryEmbedding", [TOKENS, MASK.cumsum(1).astype(np.int64), *ANGLES], 1, {"interleaved": 1}),
        (
            "GroupQueryAttention",
            [normal(2, 5, 64), None, None, None, None, ints(4, 4, dtype=np.int32), np.int32(5), *ANGLES],
            3,
            {**GROUPED, "do_rotary": 1},
        ),
        (
            "GroupQueryAttention",
            [TOKENS[:, :1], *normal(2, 2, 1, 16), *CACHE, ints(8, 8, dtype=np.int32), np.int32(9), *ANGLES],
            3,
            {**GROUPED, "do_rotary": 1},
        ),
        (
            "GroupQueryAttention",
            [TOKENS[:, :1], *normal(2, 2, 1, 16), *CACHE, ints(5, 2, dtype=np.int32), np.int32(6)],
            3,
            GROUPED,
        ),
        ("DynamicQuantizeMatMul", [TOKENS, BYTES, abs(normal(6)) / 50, None, normal(6)], 1, {}),
    ],
)
def test_fused_operators(check, kind, inputs, outputs, attributes):
    check(f"com.microsoft.{kind}", inputs, outputs, **attributes)


def test_a_causal_mask_over_another_number_of_keys_is_refused(check):
    with pytest.raises(cr.ShapeError, match="as many new keys as queries"):
        check("com.microsoft.MultiHeadAttention", [TOKENS, *normal(2, 2, 7, 32)], num_heads=2, unidirectional=1)


def test_the_gradient_of_log_softmax_holds_where_scores_tie(tmp_path):
    x, weights = floats(1, 1, 0, -20), floats(1, -2, 3, 0.5)
    leaf = cr.asarray(x, requires_grad=True)
    with cr.debug.eager():
        (loaded(one_node("LogSoftmax", [x]), tmp_path)(leaf) * weights).sum().backward()
    np.testing.assert_allclose(leaf.grad, weights - np.exp(x) / np.exp(x).sum() * weights.sum(), 1e-5)


def test_random_numbers_differ_between_calls_and_follow_the_seed(tmp_path):
    x = np.zeros(4000, np.float32)
    module = loaded(one_node("RandomNormalLike", [x], mean=3.0, scale=0.5), tmp_path)
    cr.manual_seed(0)
    first, second = module(x).numpy(), module(x).numpy()
    cr.manual_seed(0)
    assert np.array_equal(module(x), first)
    assert not np.array_equal(first, second)
    np.testing.assert_allclose([first.mean(), first.std()], [3, 0.5], atol=0.03)


def test_a_split_into_more_pieces_than_elements_is_refused(tmp_path):
    with pytest.raises(cr.ShapeError, match="does not split into"):
        loaded(one_node("Split", [IMAGE], 2, num_outputs=2**40), tmp_path)(IMAGE)
