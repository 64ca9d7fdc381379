"""Every primitive, on its own samples: shapes, values and gradients, eagerly and through kernels."""

import numpy as np
import pytest
from ml_dtypes import finfo

import corundum as cr
import corundum.primitives
from corundum.ir.dtypes import (
    float32,
    float64,
    int8,
    int64,
    is_floating,
)
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec
from graphs import assert_close, compiled, referenced, widened
from samples import DTYPES, PRIMITIVES, applying, cases


def test_every_primitive_has_samples():
    assert len(PRIMITIVES) > 60
    assert [kind.name for kind in PRIMITIVES if not kind.samples] == []


@pytest.mark.parametrize(("primitive", "arrays"), list(cases(DTYPES, first_only=DTYPES[2:])))
def test_shapes_and_values(primitive, arrays):
    function, arrays = applying(primitive), [np.zeros(()), *arrays]
    specs = primitive.specs([Spec(array.shape, array.dtype) for array in arrays[1:]])
    exact = referenced(function, *widened(arrays))
    eager = [np.asarray(x) for x in function(*map(cr.asarray, arrays))]
    for results in (eager, compiled(function, *arrays)):
        assert [(array.shape, array.dtype) for array in results] == [spec[:2] for spec in specs]
        for actual, expected in zip(results, exact, strict=True):
            assert_close(actual, expected)


def differentiable():
    for case in cases([float64]):
        primitive, arrays = case.values
        outputs = primitive.specs([Spec(array.shape, array.dtype) for array in arrays])
        if type(primitive).gradient is not Primitive.gradient and arrays and outputs[0].dtype == float64:
            yield case


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize(("primitive", "arrays"), list(differentiable()))
def test_gradients_match_finite_differences(primitive, arrays, mode):
    generator = np.random.default_rng(1)
    weights = generator.standard_normal(referenced(primitive.outputs, *arrays)[0].shape)

    def backward(weights, *inputs):
        (primitive(*inputs) * weights).sum().backward()

    tensors = [cr.asarray(array).requires_grad_(array.dtype == float64) for array in arrays]
    (cr.compile(backward) if mode == "compiled" else backward)(cr.asarray(weights), *tensors)
    for number, tensor in enumerate(tensors):
        if tensor.requires_grad:
            direction = generator.standard_normal(tensor.shape)

            def loss(step, number=number, direction=direction):
                moved = [array + step * direction if i == number else array for i, array in enumerate(arrays)]
                return (referenced(primitive.outputs, *moved)[0] * weights).sum()

            slope = 0 if tensor.grad is None else (np.asarray(tensor.grad) * direction).sum()
            assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-6, abs=1e-7)


SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.0,
    90.0,
    -90.0,
    -720.0,
    1e-40,
    -1e-40,
    1e-310,
    1e30,
    -1e30,
    np.inf,
    -np.inf,
    np.nan,
]


def edge_cases():
    for kind in PRIMITIVES:
        sample = kind.samples[0]
        if kind.kind is Kind.ELEMENTWISE and 0 < len(sample.operands) < 3 and not sample.operands[-1].dtype:
            for dtype in (dtype for dtype in (float32, float64, int8, int64) if dtype in kind.dtypes):
                for number, each in enumerate(kind.samples if kind.name == "cast" else [sample]):
                    yield pytest.param(
                        kind(**each.parameters), len(sample.operands), dtype, id=f"{kind.name}-{number}-{dtype}"
                    )


@pytest.mark.parametrize(("primitive", "count", "dtype"), list(edge_cases()))
def test_kernels_agree_with_numpy_at_the_edges(primitive, count, dtype):
    if primitive.name == "copy":
        primitive = type(primitive)((0,))
    limits = None if is_floating(dtype) else np.iinfo(dtype)
    values = np.array([0, 1, -1, 2, -3, 7, 8, 63, 64, limits.min, limits.max] if limits else SPECIAL, dtype)
    arrays = [grid.ravel() for grid in np.meshgrid(*[values] * count)]
    (actual,), (expected,) = compiled(primitive, *arrays), referenced(primitive, *arrays)
    if is_floating(actual.dtype):
        least = float(finfo(actual.dtype).smallest_subnormal)
        np.testing.assert_allclose(actual.astype(float64), expected.astype(float64), rtol=1e-6, atol=4 * least)
    else:
        np.testing.assert_array_equal(actual, expected)
