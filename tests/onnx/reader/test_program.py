"""Sizes stay symbolic, layers become fused kernels, and shapes that depend on values split the program."""

import numpy as np
import pytest

import corundum as cr
from exports import assert_agree
from onnx_models import CONTROL_FLOW, FUNCTIONS, assert_as_in_runtime, in_runtime, loaded, normal, proto, results

SIZES = """
(float[batch, length, 6] x) => (float[?, ?] y)
<int64 one = {1}, int64 two = {2}, int64[1] zero = {0}, int64[1] rest = {-1}> {
    shape = Shape (x)
    length = Gather (shape, one)
    half = Div (length, two)
    end = Unsqueeze (half, zero)
    axis = Unsqueeze (one, zero)
    front = Slice (x, zero, end, axis)
    batch = Slice (shape, zero, axis)
    flat = Concat <axis = 0> (batch, rest)
    is_open = Equal (flat, rest)
    kept = Where (is_open, rest, flat)
    rows = Reshape (front, kept)
    y = Tanh (rows)
}"""
ENCODER = """
(float[batch, length, 8] x, float[batch, 1, 1, length] mask) => (float[batch, 2, length, 4] y)
<int64[4] heads = {0, 0, 2, 4}, float two = {2}, float one = {1}, float half = {0.5}, float root = {1.4142135},
 float epsilon = {1e-5}, float[1] zero = {0}> {
    mean = ReduceMean <axes = [-1]> (x)
    centred = Sub (x, mean)
    squares = Pow (centred, two)
    variance = ReduceMean <axes = [-1]> (squares)
    padded = Add (variance, epsilon)
    deviation = Sqrt (padded)
    normal = Div (centred, deviation)
    projected = MatMul (normal, weight)
    ratio = Div (projected, root)
    curve = Erf (ratio)
    gate = Add (curve, one)
    gated = Mul (projected, gate)
    active = Mul (gated, half)
    split = Reshape (active, heads)
    values = Transpose <perm = [0, 2, 1, 3]> (split)
    keys = Transpose <perm = [0, 2, 3, 1]> (split)
    q = Mul (values, half)
    k = Mul (keys, root)
    scores = MatMul (q, k)
    masked = Add (scores, mask)
    weights = Softmax <axis = 3> (masked)
    blind = IsNaN (weights)
    safe = Where (blind, zero, weights)
    y = MatMul (safe, values)
}"""
SELECTION = """
(float[n] x) => (float[?] y, int64[?] steps) <float zero = {0}, int64 start = {0}, int64 step = {1}> {
    scaled = Mul (x, weight)
    positive = Greater (scaled, zero)
    found = NonZero (positive)
    positions = Transpose (found)
    chosen = GatherND (scaled, positions)
    y = Exp (chosen)
    total = ReduceSum <keepdims = 0> (y)
    count = Cast <to = 7> (total)
    steps = Range (start, count, step)
}"""
BRANCH = """
(float[n] x) => (float[n] y) <float zero = {0}> {
    total = ReduceSum <keepdims = 0> (x)
    positive = Greater (total, zero)
    y = If (positive) <
        then_branch = a () => (float[n] scaled) { scaled = Mul (x, weight) },
        else_branch = b () => (float[n] negated) { negated = Neg (x) }
    >
}"""


@pytest.fixture(autouse=True)
def _always_traced(monkeypatch):
    """These tests read blueprints, which a program from the disk lacks."""
    monkeypatch.setattr("corundum.onnx.reader.module.FEWEST_SAVED_NODES", np.inf)


def stages(module):
    return module._contents.program.compiled


def test_arithmetic_on_shapes_costs_no_kernel_and_no_trace(tmp_path):
    module = loaded(model := proto(SIZES), tmp_path)
    for shape in (2, 5, 6), (3, 8, 6), (4, 7, 6):
        assert_as_in_runtime(module, model, normal(*shape))
    (stage,) = stages(module)
    assert (stage.retraces, stage.blueprint().host_steps) == ([], ())
    assert "int64" not in stage.blueprint().explain()


@pytest.mark.parametrize(("operator", "number"), [("Mul", 0.7), ("Mul", 3.0), ("Div", 4.0)])
def test_floats_that_come_from_sizes_round_as_float32_does(tmp_path, operator, number):
    text = f"""(float[n] x) => (float[?] y) <float number = {{{number}}}> {{
        shape = Shape (x)
        real = Cast <to = 1> (shape)
        scaled = {operator} (real, number)
        whole = Floor (scaled)
        new = Cast <to = 7> (whole)
        y = ConstantOfShape (new)
    }}"""
    module = loaded(model := proto(text), tmp_path)
    for length in (9, 10, 13):
        assert_as_in_runtime(module, model, normal(length))


def test_layers_that_are_spelled_out_become_fused_kernels(tmp_path):
    module = loaded(model := proto(ENCODER, 12, weight=normal(8, 8)), tmp_path)
    mask = np.where(np.arange(5) < np.reshape([5, 3, 0], (3, 1, 1, 1)), 0, -np.inf).astype(np.float32)
    assert_as_in_runtime(module, model, normal(3, 5, 8), mask)
    kernels = stages(module)[0].blueprint().explain()
    assert "attention" in kernels
    assert "gelu" in kernels
    cr.onnx.export(module, (normal(3, 5, 8), mask), tmp_path / "again.onnx")
    assert b"LayerNormalization" in (tmp_path / "again.onnx").read_bytes()


def test_shapes_that_depend_on_values_split_the_program(tmp_path):
    module = loaded(model := proto(SELECTION, weight=np.float32(0.5)), tmp_path)
    for x in normal(9), normal(12), -abs(normal(12)):
        assert_as_in_runtime(cr.compile(module), model, x)
    assert len(stages(module)) == 3
    with pytest.raises(cr.TraceError) as caught:
        cr.compile(lambda x: module(x))(normal(9))
    assert "NonZero" in caught.value.__notes__[0]


def test_gradients_pass_through_the_stages(tmp_path):
    x, weight = normal(9), normal(9, seed=1)
    module = loaded(proto(SELECTION, weight=weight), tmp_path)
    module(x)[0].sum().backward()
    np.testing.assert_allclose(module.weight.grad, np.where(x * weight > 0, np.exp(x * weight) * x, 0), 1e-5)


def test_a_branch_on_a_value_also_runs_inside_a_compiled_function(tmp_path):
    module = loaded(model := proto(BRANCH, weight=normal(4)), tmp_path)
    step = cr.compile(lambda x: module(x))
    for x in abs(normal(4)), -abs(normal(4)):
        assert_as_in_runtime(module, model, x)
        assert_as_in_runtime(step, model, x)


def test_loops_whose_shapes_change_stop_by_count_or_condition(tmp_path):
    module = loaded(model := proto(CONTROL_FLOW), tmp_path)
    for steps in 0, 2, 50:
        assert_as_in_runtime(module, model, np.array([3, 1, 2], np.float32), np.array(steps))


def test_a_sequence_grows_in_a_loop(tmp_path):
    text = """(float[n, 3] x) => (float[n, 3] y) <int64 zero = {0}> {
        shape = Shape (x)
        steps = Gather (shape, zero)
        empty = SequenceEmpty ()
        rows = Loop <body = step (int64 i, bool going, seq(float[3]) given) => (bool still, seq(float[3]) more) {
            still = Identity (going)
            row = Gather (x, i)
            more = SequenceInsert (given, row, zero)
        }> (steps, "", empty)
        y = ConcatFromSequence <axis = 0, new_axis = 1> (rows)
    }"""
    module, x = loaded(proto(text), tmp_path), normal(3, 3)
    for run in module, cr.compile(lambda x: module(x)):
        assert_agree(results(run, x), [x[::-1]])


def test_functions_take_attributes_and_defaults(tmp_path):
    x = normal(7)
    assert_agree(results(loaded(proto(FUNCTIONS), tmp_path), x), [np.where(x > 0, 4 * x, 1.5 * 1.25 * x)])


def test_nodes_may_come_in_any_order(tmp_path):
    model, x = proto(SIZES), normal(2, 5, 6)
    expected = in_runtime(model, x)
    model.graph.node.reverse()
    with cr.debug.eager():
        assert_agree(results(loaded(model, tmp_path), x), expected)


def test_a_failure_names_its_node(tmp_path):
    model = proto("(float[n] x) => (float[?] y) { [product] y = MatMul (x, weight) }", weight=normal(3, 2))
    with pytest.raises(cr.ShapeError) as caught:
        loaded(model, tmp_path)(normal(4))
    assert caught.value.__notes__[0] == "In the ONNX model's MatMul node 'product'."
