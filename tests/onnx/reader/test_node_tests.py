"""ONNX's own node tests. Each passes or is refused on loading, unless no runtime can give what it expects."""

import random
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import corundum as cr
from onnx_models import loaded, results


def array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def agrees(actual, expected, rtol, atol):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if not cr.isdtype(actual.dtype, "real floating"):
        return np.array_equal(actual, expected)
    rtol = max(rtol, 2**-6) if actual.dtype == cr.bfloat16 else rtol  # As in ONNX's own runner.
    return np.allclose(actual.astype(float), expected.astype(float), rtol, atol, equal_nan=True)


def outcome(case, folder):
    try:
        module = loaded(case.model, folder)
    except cr.onnx.UnsupportedModelError:
        return "refused"
    pairs = [
        pair
        for inputs, outputs in case.data_sets
        for pair in zip(results(module, *map(array, inputs)), map(array, outputs), strict=True)
    ]
    if all(agrees(*pair, case.rtol, case.atol) for pair in pairs):
        return "passed"
    nodes = case.model.graph.node
    if any(node.op_type.startswith("Random") for node in nodes):
        return "random"
    # A graph that spells an operator out rounds after each step, and its test expects what the operator would give.
    is_rounding = all(x.dtype == np.float16 and agrees(x, y, 0, np.finfo(x.dtype).eps) for x, y in pairs)
    return "rounding" if is_rounding and "_expanded" in case.name else "wrong"


def outcomes(cases, folder):
    names = defaultdict(list)
    for case in cases:
        names[outcome(case, folder)].append(case.name)
    return names


def test_most_pass_and_none_is_wrong(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    if cases[0].model is None:
        pytest.skip("This release of onnx keeps its node tests in files.")
    with cr.debug.eager():
        eager = outcomes(cases, tmp_path)
    assert eager["wrong"] == []
    assert len(eager["passed"]) >= 0.75 * len(cases)
    assert len(eager["rounding"]) <= 1
    passed = set(eager["passed"])
    sample = random.Random(0).sample([case for case in cases if case.name in passed], 40)
    sample += [case for case in cases if case.name in eager["rounding"]]  # Compiled, those steps are one kernel.
    assert outcomes(sample, tmp_path) == {"passed": [case.name for case in sample]}
