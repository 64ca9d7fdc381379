"""Small ONNX files from ONNX's text format, and their results in ONNX Runtime."""

from collections import defaultdict

import numpy as np
import onnx
import onnxruntime

import corundum as cr
from corundum.compiler.passes.absorb_dequantize import absorb_dequantize
from corundum.compiler.passes.quantize import quantize_layers
from corundum.compiler.passes.simplify import eliminate_common_subexpressions, simplify
from corundum.jit.export import trace_graph
from exports import assert_agree

CONTROL_FLOW = """
(float[n] x, int64 steps) => (float[m] y, float[k] firsts, float[n] sums) <float[1] w = {2}> {
    y, firsts = Loop <body = step (int64 i, bool going, float[?] given) => (bool still, float[?] longer, float first) {
        zero = Constant <value_int = 0> ()
        first = Gather (given, zero)
        limit = Constant <value_float = 20.0> ()
        still = Less (first, limit)
        is_first = Equal (i, zero)
        scaled = If (is_first) <
            then_branch = a () => (float[?] same) { same = Identity (given) },
            else_branch = b () => (float[?] twice) { twice = Mul (given, w) }
        >
        longer = Concat <axis = 0> (scaled, x)
    }> (steps, "", x)
    start = Constant <value_float = 0.0> ()
    total, sums = Scan <num_scan_inputs = 1, scan_input_directions = [1],
                        body = add (float s, float e) => (float t, float u) {
        t = Add (s, e)
        u = Neg (t)
    }> (start, x)
}"""
FUNCTIONS = """
(float[n] x) => (float[n] y) {
    a = local.Outer <slope = 0.5> (x)
    y = local.Outer (a)
}
<domain: "local", opset_import: ["" : 20, "local" : 1]>
Outer <slope: float = 0.25> (x) => (y) {
    t = local.Inner <alpha: float = @slope> (x)
    y = Add (t, x)
}
<domain: "local", opset_import: ["" : 20]>
Inner <alpha> (x) => (y) { y = LeakyRelu <alpha: float = @alpha> (x) }"""
CLASSIFIER = """
(float[batch, 3, 4, 6] image) => (float[batch, 5] scores) {
    features = Conv <pads = [1, 1, 1, 1]> (image, conv_weight, conv_bias)
    normal = BatchNormalization (features, scale, shift, mean, variance)
    positive = Relu (normal)
    pooled = GlobalAveragePool (positive)
    flat = Flatten (pooled)
    logits = Gemm <transB = 1> (flat, fc_weight, fc_bias)
    scores = Softmax (logits)
}"""


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def proto(text, opset=20, **weights):
    """The weights become initializers."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} model {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def classifier():
    vectors = {name: normal(8, seed=seed) for seed, name in enumerate(["conv_bias", "scale", "shift", "mean"])}
    dense = {"fc_weight": normal(5, 8), "fc_bias": normal(5)}
    return proto(CLASSIFIER, conv_weight=normal(8, 3, 3, 3) / 50, variance=normal(8) ** 2 + 1, **vectors, **dense)


def one_node(kind, inputs, outputs=1, opset=20, /, **attributes):
    """The first input is the graph's, and the others are initializers. None leaves one out."""
    domain, _, kind = kind.rpartition(".")
    names, results = [f"x{i}" * (x is not None) for i, x in enumerate(inputs)], [f"y{i}" for i in range(outputs)]
    model = proto("() => () {}", opset, **{n: x for n, x in zip(names[1:], inputs[1:], strict=True) if n})
    code = onnx.helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    model.graph.input.append(onnx.helper.make_tensor_value_info("x0", code, inputs[0].shape))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, results))
    model.graph.node.append(onnx.helper.make_node(kind, names, results, domain=domain, **attributes))
    return model


def loaded(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return cr.onnx.load(folder / "model.onnx")


def results(module, *inputs):
    with cr.no_grad():
        outputs = module(*inputs)
    return [x.numpy() for x in (outputs if isinstance(outputs, tuple) else [outputs])]


def products(module, *inputs):
    """The products, look-ups and pools that the compiler leaves, each with the dtypes of its first operands."""
    with cr.no_grad():
        graph = trace_graph(module, [cr.asarray(x).spec for x in inputs], "model", portable=False).graph
    found = defaultdict(list)
    for node in quantize_layers(absorb_dequantize(simplify(eliminate_common_subexpressions(graph)))).nodes:
        if node.primitive.name.endswith(("mat_mul", "convolution", "take", "pool")):
            found[node.primitive.name].append(node.inputs[0].spec.dtype)
    return found


def in_runtime(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, {port.name: np.asarray(x) for port, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_as_in_runtime(module, model, *inputs, tolerance=1e-5):
    assert_agree(results(module, *inputs), in_runtime(model, *inputs), tolerance)
