"""The pass alone: its graphs are run by the primitives' references, and compared with arithmetic in NumPy."""

import re
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.compiler.passes.quantize import quantize_layers
from corundum.compiler.passes.simplify import eliminate_common_subexpressions, simplify
from corundum.jit.export import trace_graph
from corundum.nn import functional as F
from corundum.quantization.model import with_weights
from corundum.quantization.weight import QuantizedWeight
from graphs import normal

FACTORS, ZERO = np.linspace(20, 40, 8, dtype=np.float32), 100


def integers(*shape):
    return np.random.default_rng(shape).integers(-127, 128, shape, np.int8)


def weight(scheme, shape, order, *operands):
    return QuantizedWeight(scheme, shape, order, cr.float32, *map(cr.asarray, operands))


def filters(outputs, channels, side, groups=1):
    factors = np.resize(FACTORS, (groups, channels))
    operands = integers(outputs, side * side * channels), np.full((outputs, 1), 1e-4, np.float32), factors
    return weight("int8", (outputs, channels, side, side), (0, 2, 3, 1), *operands, np.uint8(ZERO))


def rewritten(function, *arrays):
    """The names and dtypes of the nodes, and the results."""
    traced = trace_graph(function, [cr.asarray(x).spec for x in arrays], "test", portable=False)
    graph = quantize_layers(simplify(eliminate_common_subexpressions(traced.graph)))
    known = {value: x.detach().numpy() for value, x in traced.weights.items()}
    known |= dict(zip((entry.value for entry in graph.inputs), arrays, strict=True))
    for node in graph.nodes:
        inputs = [known[x] if x.constant is None else x.constant for x in node.inputs]
        known |= dict(zip(node.outputs, node.primitive.compute(inputs, [x.spec for x in node.outputs]), strict=True))
    nodes = [f"{node.primitive.name}:{node.outputs[0].spec.dtype}" for node in graph.nodes]
    return nodes, [known[output.value] for output in graph.outputs]


def rounded_rows(x):
    low, high = x.min(1, keepdims=True).clip(max=0), x.max(1, keepdims=True).clip(min=0)
    step = (high - low) / 255
    zero = np.rint(-low / step)
    return ((np.rint(x / step) + zero).clip(0, 255) - zero) * step


def rounded_image(x):
    factors = np.resize(FACTORS, x.shape[1])[:, None, None]
    return ((np.rint(x * factors) + ZERO).clip(0, 255) - ZERO) / factors


def convolved(x, quantized):
    windows = np.lib.stride_tricks.sliding_window_view(x, quantized.shape[2:], (2, 3))
    return np.einsum("nchwij,fcij->nfhw", windows, quantized().numpy().astype(float))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_product_rounds_each_row_after_smoothing(order):
    values, scales, x = integers(5, 8), normal(5, 1), normal(3, 8)
    matrix = weight("int8", (8, 5) if order[0] else (5, 8), order, values, scales, FACTORS[None])
    nodes, (out,) = rewritten(lambda x: x @ matrix() if order[0] else F.linear(x, matrix()), x)
    assert "quantized_mat_mul:int32" in nodes
    assert "dequantize_weight:float32" not in nodes
    np.testing.assert_allclose(out, rounded_rows(x * FACTORS) @ (values * scales).T, rtol=1e-4)


def test_parts_of_one_weight_share_their_rounded_input():
    values, scales, x = integers(6, 8), normal(6, 1), normal(3, 8)
    packed = weight("int8", (6, 8), (0, 1), values, scales)
    nodes, outs = rewritten(lambda x: [F.linear(x, packed()[i : i + 2]) for i in (0, 2, 4)], x)
    assert (nodes.count("quantize_rows:uint8"), nodes.count("quantized_mat_mul:int32")) == (1, 3)
    np.testing.assert_allclose(np.hstack(outs), rounded_rows(x) @ (values * scales).T, rtol=1e-4)


def test_four_bits_are_read_as_they_are_by_products_and_lookups():
    nibbles, scales, x = integers(5, 64) >> 4, normal(5, 2), normal(3, 64)
    packed = (nibbles[:, ::2] & 15 | nibbles[:, 1::2] << 4).view(np.uint8)
    table, floats = weight("int4-weights", (5, 64), (0, 1), packed, scales), nibbles * scales.repeat(32, 1)
    nodes, outs = rewritten(lambda x, i: (F.linear(x, table()), F.embedding(i, table())), x, np.array([4, 0, 4]))
    assert {"weight_only_mat_mul:float32", "take:uint8"} <= set(nodes)
    np.testing.assert_allclose(outs[0], x @ floats.T, rtol=1e-4)
    np.testing.assert_array_equal(outs[1], floats[[4, 0, 4]])


def test_any_other_use_gets_the_floats():
    values, scales, x = integers(8, 8), normal(8, 1), normal(3, 8)
    matrix = weight("int8", (8, 8), (0, 1), values, scales)
    nodes, outs = rewritten(lambda x: (x @ matrix(), F.linear(x[:, :4], matrix()[:, 4:])), x)
    assert "quantized_mat_mul:int32" not in nodes
    np.testing.assert_allclose(outs[0], x @ (values * scales), rtol=1e-4)
    np.testing.assert_allclose(outs[1], x[:, :4] @ (values * scales)[:, 4:].T, rtol=1e-4)


def test_a_shortcut_reads_the_integers_unless_the_floats_are_needed():
    kernel, x = filters(8, 8, 1), normal(2, 8, 3, 3)
    branch = convolved(rounded_image(2 * x), kernel)
    nodes, (out,) = rewritten(lambda x: (y := 2 * x) + F.conv2d(y, kernel()), x)
    assert "dequantize:float32" in nodes
    np.testing.assert_allclose(out, rounded_image(2 * x) + branch, atol=1e-5)
    _, (out, _) = rewritten(lambda x: ((y := 2 * x) + F.conv2d(y, kernel()), y), x)
    np.testing.assert_allclose(out, 2 * x + branch, atol=1e-5)


def test_a_batch_norm_joins_the_scales():
    kernel, x, (shift, mean, scale, bias) = filters(4, 8, 1), normal(2, 8, 3, 3), normal(4, 4)
    fixed = [cr.asarray(each) for each in (shift, mean, mean**2, scale, bias)]
    nodes, (out,) = rewritten(lambda x: F.batch_norm(F.conv2d(x, kernel(), fixed[0]), *fixed[1:], eps=0.1), x)
    assert "standardize:float32" not in nodes
    centred = np.moveaxis(convolved(rounded_image(x), kernel), 1, 3) + shift - mean
    np.testing.assert_allclose(np.moveaxis(out, 1, 3), centred / np.sqrt(mean**2 + 0.1) * scale + bias, atol=1e-5)


def test_pooling_and_concatenation_move_integers():
    kernel, x, y = filters(4, 8, 2), normal(2, 3, 6, 6), normal(2, 5, 6, 6)
    nodes, (out,) = rewritten(lambda x, y: F.conv2d(F.max_pool2d(cr.concat([x, y], axis=1), 2), kernel()), x, y)
    assert {"max_pool:uint8", "concat:uint8"} <= set(nodes)
    pooled = np.concatenate([x, y], 1).reshape(2, 8, 3, 2, 3, 2).max((3, 5))
    np.testing.assert_allclose(out, convolved(rounded_image(pooled), kernel), atol=1e-5)


def test_only_integers_are_stored_between_convolutions():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv2d(8, 16, 1), nn.Conv2d(32, 8, 1)
            self.depthwise, self.pointwise = nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 16, 1)

        def forward(self, x):
            x = F.max_pool2d(F.relu(self.first(x)), 2)
            x = F.relu(x + self.pointwise(F.relu(self.depthwise(x))))
            return self.last(cr.concat([x, -x], axis=1))

    weights = {"first": (16, 8, 1), "depthwise": (16, 1, 3, 16), "pointwise": (16, 16, 1), "last": (8, 32, 1)}
    model = with_weights(Block(), {f"{name}.weight": filters(*sizes) for name, sizes in weights.items()})
    with redirect_stdout(StringIO()) as listing:
        model.blueprint((3, 8, 10, 10)).explain()
    *between, last = re.findall(r"(\w+)\[3, \d+, \d+, \d+\](?! strides .1, 0, 0, 0)", listing.getvalue())
    assert (set(between), last) == ({"uint8"}, "float32")
    assert listing.getvalue().count("quantized_convolution") == 4
