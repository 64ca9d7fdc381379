"""Groups that differ only in their buffers are lowered once, and all others on their own."""

from unittest import mock

import pytest

from corundum.backends.cpu.backend import CpuBackend
from corundum.compiler.plan import Phase, Role
from corundum.primitives.elementwise.arithmetic import Relu
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import slice_along, transpose_matrices
from graphs import assert_matches_float64, normal, planned

X, Y, Z = (normal(24, 24, seed=seed) for seed in range(3))


def layers(x, *weights):
    totals = []
    for weight in weights:
        x = Relu()(MatMul()(x, weight))
        totals.append(x.sum(0))
    return x, *totals


def weights(count):
    return [normal(24, 24, seed=3 + seed) / 4 for seed in range(count)]


def lowerings(function, *arrays):
    with mock.patch.object(CpuBackend, "lower", autospec=True, side_effect=CpuBackend.lower) as lower:
        planned(function, *arrays)
    return lower.call_count


def test_more_layers_take_no_more_lowering():
    assert lowerings(layers, X, *weights(9)) == lowerings(layers, X, *weights(3))
    assert_matches_float64(layers, X, *weights(5))


def test_a_repeat_has_temporaries_of_its_own():
    plan = planned(layers, X, *weights(4), frozen=range(1, 5))[0]._plan
    packed = [step.writes[0].buffer for step in plan.listing if step.phase is Phase.PREPARE]
    assert len(set(packed)) == len(packed) == 4
    assert {buffer.role for buffer in packed} == {Role.PREPACKED}
    assert_matches_float64(layers, X, *weights(4), frozen=range(1, 5))


def rows(x, start):
    return slice_along(x.shape, 0, range(start, start + 8))(x)


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x, y, z: (x - y, y + z), id="primitive"),
        pytest.param(lambda x, y, z: ((x - y) * x, (y - z) * z), id="wiring"),
        pytest.param(lambda x, y, z: (x * x, y * z), id="one operand twice"),
        pytest.param(lambda x, y, z: (x - y, y - transpose_matrices(z)), id="strides"),
        pytest.param(lambda x, y, z: (-rows(x, 0), -rows(y, 3)), id="offset"),
        pytest.param(lambda x, y, z: (rows(x, 0) - rows(x, 8), rows(y, 0) - rows(z, 8)), id="one buffer twice"),
        pytest.param(lambda x, y, z: ((a := x - y) * x, a, (y - z) * y), id="stored values"),
        pytest.param(lambda x, y, z: (x.sum(0), y.sum(1)), id="axes"),
    ],
)
def test_groups_that_differ_in_more_than_their_buffers_are_told_apart(function):
    assert lowerings(function, X, Y, Z) == 2
    assert_matches_float64(function, X, Y, Z)
