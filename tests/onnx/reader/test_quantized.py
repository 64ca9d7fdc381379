"""Quantised files give what ONNX Runtime gives, on the integer kernels."""

import ml_dtypes
import numpy as np
import pytest

import corundum as cr
from exports import assert_agree
from onnx_models import in_runtime, loaded, normal, one_node, products, proto, results

U8, I8, U4, I4 = np.uint8, np.int8, ml_dtypes.uint4, ml_dtypes.int4
TOKENS = normal(2, 5, 32)


def integers(dtype, *shape, seed=0):
    """Of int8 only seven bits, as ONNX Runtime's kernels may saturate beyond them."""
    low, high = {U8: (0, 256), I8: (-64, 64), U4: (0, 16), I4: (-8, 8)}[dtype]
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return np.asarray(abs(normal(*shape)) / 100 + 0.002, np.float32)


def quantized(dtype, *shape, seed=0):
    return [integers(dtype, *shape, seed=seed), np.float32(0.031 + seed / 77), dtype(7 + seed)]


def result(dtype, scale=0.053):
    return [np.float32(scale), dtype(100 if dtype is U8 else -20)]


def eagerly(model, folder, *inputs):
    with cr.debug.eager():
        return results(loaded(model, folder), *inputs)


PADDED = {"pads": [1, 0, 2, 1], "strides": [1, 2]}
BITS = {"K": 32, "N": 6, "block_size": 16}
POSITIONS = np.array([[3, 0, 5], [5, 1, 1]])


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        ("MatMulInteger", [integers(I8, 2, 5, 9), integers(I8, 9, 70), I8(-3), np.zeros(70, I8)], {}),
        ("MatMulInteger", [integers(U8, 5, 9), integers(U8, 9, 70), U8(3), integers(U8, 70)], {}),
        ("MatMulInteger", [integers(U8, 5, 9), integers(U8, 9, 7)], {}),
        ("MatMulInteger", [integers(U8, 2, 5, 9), integers(U8, 2, 9, 4), U8(3), U8(200)], {}),
        ("ConvInteger", [integers(U8, 2, 4, 5, 6), integers(U8, 6, 2, 3, 3), U8(9), U8(99)], {"group": 2, **PADDED}),
        (
            "QLinearConv",
            [*quantized(I8, 2, 4, 5, 6), *quantized(I8, 4, 1, 3, 3), *result(I8), np.arange(4, dtype=np.int32) * 99],
            {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 2]},
        ),
        *(
            (f"com.microsoft.{kind}", inputs, attributes)
            for kind, inputs, attributes in [
                ("QLinearAdd", [*quantized(U8, 3, 9), *quantized(U8, 9, seed=1), *result(U8, 0.0971)], {}),
                ("QLinearMul", [*quantized(I8, 3, 9), *quantized(I8, 3, 1, seed=1), *result(I8)], {}),
                ("QLinearSigmoid", [*quantized(I8, 3, 9), *result(I8, 0.01)], {}),
                ("QLinearLeakyRelu", [*quantized(U8, 3, 9), *result(U8)], {"alpha": 0.2}),
                ("QLinearSoftmax", [*quantized(U8, 3, 4, 2), np.float32(1 / 256), U8(0)], {"axis": 1, "opset": 11}),
                ("QLinearGlobalAveragePool", [*quantized(U8, 2, 3, 5, 4), *result(U8)], {}),
                ("QLinearAveragePool", [*quantized(U8, 2, 3, 5, 4), *result(U8)], {"kernel_shape": [3, 3], **PADDED}),
                ("QLinearWhere", [normal(9) > 0, *quantized(U8, 9), *quantized(U8, 9, seed=1), *result(U8)], {}),
                (
                    "QLinearConcat",
                    [np.array(0.053, "f"), U8(9), *quantized(U8, 2, 3), *quantized(U8, 2, 4)],
                    {"axis": 1},
                ),
                ("QGemm", [*quantized(U8, 9, 5), integers(I8, 9, 4), scales(4), integers(I8, 4)], {"transA": 1}),
                (
                    "QGemm",
                    [*quantized(U8, 5, 9), *quantized(U8, 4, 9), np.arange(4, dtype=np.int32) * 999, *result(U8, 1.3)],
                    {"transB": 1, "alpha": 0.5},
                ),
                ("MatMulIntegerToFloat", [integers(U8, 5, 9), integers(I8, 9, 4), scales(1), scales(4), U8(3)], {}),
                ("MatMulNBits", [TOKENS, integers(U8, 6, 2, 8), scales(12), None, None, normal(6)], BITS),
                ("MatMulNBits", [TOKENS[..., :20], integers(U8, 6, 2, 8), scales(6, 2)], BITS | {"K": 20}),
                ("MatMulNBits", [TOKENS, integers(U8, 6, 2, 8), scales(6, 2), normal(6, 2) + 8], BITS),
                ("MatMulNBits", [TOKENS, integers(U8, 6, 2, 16), scales(6, 2), integers(U8, 6, 2)], BITS | {"bits": 8}),
                (
                    "MatMulNBits",
                    [TOKENS, integers(U8, 6, 1, 16), scales(6, 1), integers(U8, 6, 1)],
                    BITS | {"block_size": 32},
                ),
            ]
        ),
    ],
)
def test_operators(kind, inputs, attributes, tmp_path):
    model = one_node(kind, inputs, **attributes)
    assert_agree(eagerly(model, tmp_path, inputs[0]), in_runtime(model, inputs[0]), 3e-5)


@pytest.mark.parametrize("dtype", [I4, U4])
@pytest.mark.parametrize("has_zero", [False, True])
@pytest.mark.parametrize(
    ("shape", "attributes", "blocks"),
    [
        ((32, 5), "axis = 0, block_size = 16", (2, 5)),
        ((5, 24), "axis = -1, block_size = 8", (5, 3)),
        ((3, 21), "axis = 1, block_size = 16", (3, 2)),
        ((3, 5, 3), "axis = 1", (5,)),
    ],
)
def test_four_bits_are_dequantized(dtype, has_zero, shape, attributes, blocks, tmp_path):
    text = f"() => (float y) {{ y = DequantizeLinear <{attributes}> (w, s{', z' * has_zero}) }}"
    model = proto(text, 21, w=integers(dtype, *shape), s=scales(*blocks), z=integers(dtype, *blocks))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_agree(eagerly(model, tmp_path), in_runtime(model), 1e-6)


@pytest.mark.parametrize(("dtype", "zeros"), [(I4, 2), (U4, 2), (U4, 0), (U8, 1), (U8, 0)])
def test_rows_of_a_table_in_blocks(dtype, zeros, tmp_path):
    text = f"""(int64[2, 3] i) => (float[2, 3, 32] y) {{
        y = com.microsoft.GatherBlockQuantized <block_size = 16> (w, i, s{", z" * bool(zeros)})
    }}"""
    table = integers(dtype, 6, 16 if dtype is U8 else 32)
    model = proto(text, 21, w=table, s=scales(6, 2), z=integers(dtype, 6, zeros))
    assert_agree(eagerly(model, tmp_path, POSITIONS), in_runtime(model, POSITIONS), 1e-6)


@pytest.mark.parametrize("node", ["Cast <to = 1> (w)", "QuantizeLinear (x, s, w)", "DequantizeLinear (w, s, z)"])
def test_other_uses_of_four_bits_are_refused(node, tmp_path):
    model = proto(
        f"(float[4] x) => (float[4] y) {{ y = {node} }}", 21, w=integers(I4, 4), s=scales(4), z=integers(I8, 4)
    )
    with pytest.raises(cr.onnx.UnsupportedModelError, match="int4 and uint4"):
        loaded(model, tmp_path)


def test_an_integer_product_refuses_floats(tmp_path):
    with pytest.raises(cr.DTypeError, match="int8 or uint8"):
        eagerly(one_node("MatMulInteger", [TOKENS, integers(I8, 32, 4)]), tmp_path, TOKENS)


def requantized(name, source, scale="s"):
    return f"{name}_q = QuantizeLinear ({source}, {scale}, z)\n{name} = DequantizeLinear ({name}_q, {scale}, z)"


RESIDUAL = f"""(float[batch, 8, 6, 6] x) => (float[batch, 70] y) {{
    {requantized("a", "x")}
    filters = DequantizeLinear <axis = 0> (w, w_scales, w_zero)
    bias = DequantizeLinear (b, b_scale)
    convolved = Conv <pads = [1, 1, 1, 1], group = 2> (a, filters, bias)
    {requantized("c", "convolved", "t")}
    total = Add (a, c)
    {requantized("d", "total", "t")}
    joined = Concat <axis = 1> (d, a)
    {requantized("e", "joined", "t")}
    pooled = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (e)
    {requantized("f", "pooled", "t")}
    flat = Flatten (f)
    {requantized("g", "flat", "t")}
    matrix = DequantizeLinear <axis = 0> (v, v_scales, v_zero)
    y = Gemm <transB = 1> (g, matrix)
}}"""


@pytest.mark.parametrize(("activations", "weights"), [(I8, I8), (U8, U8)])
def test_the_quantize_dequantize_form_stays_in_integers(activations, weights, tmp_path):
    """The scales are powers of two, so that floats are exact and ties round alike."""
    zeros = integers if weights is U8 else lambda dtype, length: np.zeros(length, dtype)
    tensors = {
        "w": integers(weights, 8, 4, 3, 3),
        "w_scales": 2 ** -np.arange(7, 15, dtype="f"),
        "w_zero": zeros(weights, 8),
    }
    tensors |= {"v": integers(weights, 70, 64), "v_scales": scales(70), "v_zero": zeros(weights, 70)}
    tensors |= {"b": np.arange(8, dtype=np.int32), "b_scale": np.float32(1 / 8), "z": result(activations)[1]}
    model, x = proto(RESIDUAL, s=np.float32(1 / 32), t=np.float32(1 / 16), **tensors), normal(2, 8, 6, 6)
    module = loaded(model, tmp_path)
    assert_agree(results(module, x), in_runtime(model, x), 1e-4)
    found = products(module, x)
    assert set(found) == {"quantized_convolution", "quantized_mat_mul", "max_pool"}
    assert set(found["max_pool"]) == {cr.uint8}


def test_a_shortcut_is_stored_in_eight_bits(tmp_path):
    text = f"""(float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) {{
        filters = DequantizeLinear (w, s)
        {requantized("a", "x")}
        first = Conv <pads = [1, 1, 1, 1]> (a, filters)
        {requantized("b", "first")}
        second = Conv <pads = [1, 1, 1, 1]> (b, filters)
        y = Add (b, second)
    }}"""
    module = loaded(proto(text, w=integers(I8, 8, 8, 3, 3), s=np.float32(0.1), z=I8(3)), tmp_path)
    with cr.no_grad():
        kernels = [each.name for each in cr.compile(module).blueprint(normal(1, 8, 6, 6)).profile(1)]
    assert [name for name in kernels if "dequantize" in name] == kernels[-1:]
    assert kernels[-1].startswith("quantized_convolution")


WEIGHTS_ONLY = """(int64[2, 3] i) => (float[2, 3, 6] y) {{
    table = DequantizeLinear <{table}> (w, s, z)
    rows = Gather (table, i)
    matrix = DequantizeLinear <{matrix}> (v, t, u)
    y = MatMul (rows, matrix)
}}"""


@pytest.mark.parametrize(
    ("dtype", "table", "matrix", "blocks"),
    [(U8, "axis = 0", "axis = 1", ()), (U4, "axis = 1, block_size = 16", "axis = 0, block_size = 16", (2,))],
)
def test_weights_that_are_only_dequantized_get_no_float_copy(dtype, table, matrix, blocks, tmp_path):
    tensors = {"w": integers(dtype, 6, 32), "s": scales(6, *blocks), "z": integers(dtype, 6, *blocks)}
    tensors |= {"v": integers(dtype, 32, 6), "t": scales(*blocks, 6), "u": integers(dtype, *blocks, 6)}
    model = proto(WEIGHTS_ONLY.format(table=table, matrix=matrix), 21, **tensors)
    module = loaded(model, tmp_path)
    assert_agree(results(module, POSITIONS), in_runtime(model, POSITIONS), 1e-4)
    found = products(module, POSITIONS)
    assert found["weight_only_mat_mul"] == [cr.float32]
    assert cr.uint8 in found["take"]


def test_four_bits_outlast_saving(tmp_path):
    text = """(float[2, 5, 32] x) => (float[2, 5, 32] y) {
        matrix = DequantizeLinear <axis = 0, block_size = 16> (w, s, z)
        hidden = MatMul (x, matrix)
        y = MatMul (hidden, v)
    }"""
    model = proto(text, 21, w=integers(U4, 32, 32), s=scales(2, 32), z=integers(U4, 2, 32), v=normal(32, 32))
    with cr.debug.eager():
        cr.quantization.save(quantized := cr.quantize(loaded(model, tmp_path), "int8-weights"), tmp_path / "saved")
        assert_agree(results(cr.load_model(tmp_path / "saved"), TOKENS), results(quantized, TOKENS), 0)
