import numpy as np
import pytest
from numpy.testing import assert_array_equal

from corundum.ir.dtypes import bfloat16, bool_, float32, float64, int8, int64, is_floating, uint16, uint64
from corundum.primitives.ordering import CumulativeProduct, CumulativeSum, Sort, TopK
from graphs import assert_matches_float64, compiled, normal, referenced


def with_ties(shape, dtype):
    """Every kind of value that the dtype has, each many times."""
    generator = np.random.default_rng(0)
    if is_floating(dtype):
        values = np.array([0, -0.0, np.nan, -np.nan, np.inf, -np.inf, *generator.normal(0, 100, 30)])
    else:
        values = generator.integers(0, 2 if dtype == bool_ else 2**64, 36, uint64)
    return generator.choice(values.astype(dtype), shape)


@pytest.mark.parametrize("dtype", [float32, float64, bfloat16, int8, int64, uint16, uint64, bool_], ids=str)
@pytest.mark.parametrize("primitive", [Sort(False), TopK(True, 65), TopK(True, 64), TopK(False, 1)], ids=repr)
def test_rankings_are_stable(primitive, dtype):
    x = with_ties((300, 3, 5), dtype).T
    (values, positions), expected = compiled(primitive.outputs, x), referenced(primitive.outputs, x)
    assert_array_equal(positions, expected[1])
    assert_array_equal(values.astype(float64), expected[0].astype(float64))


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 1, 0)], ids=str)
@pytest.mark.parametrize("shape", [(5, 70, 90), (3, 2, 1), (1, 1, 40)], ids=str)
def test_scans_in_any_layout(shape, order):
    assert_matches_float64(lambda x: (CumulativeSum()(x), CumulativeProduct()(x)), normal(*shape, order=order))
