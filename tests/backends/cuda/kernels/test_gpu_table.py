"""Every primitive that has a kernel on a GPU, on its own samples, against its reference in float64."""

from functools import reduce
from operator import or_

import numpy as np
import pytest

from corundum.ir.dtypes import HALF_PRECISION, bool_, float16, float32, float64, int8, int64, is_floating, uint64
from corundum.ir.primitive import Kind
from emulation.checks import check_on, run_on
from graphs import assert_close, referenced, widened
from samples import DTYPES, applying, cases


def is_elementwise(case):
    primitive, arrays = case.values
    return primitive.kind is Kind.ELEMENTWISE and arrays and primitive.name != "copy"


def other_cases():
    """Each compiles a kernel or several, so most dtypes meet only the first sample of a primitive."""
    yield from (case for case in cases([float32], first_only=[float64]) if not is_elementwise(case))
    for case in cases([float64, float16, int8, bool_], first_only=[float64, float16, int8, bool_]):
        own = case.values[0].kind in (Kind.OPAQUE, Kind.REDUCTION, Kind.CHECK)
        if own and case.id.rpartition("-")[2] in ("float64", "float16", "int8", "bool"):
            yield case


@pytest.mark.parametrize(("primitive", "arrays"), list(other_cases()))
def test_values(gpu, primitive, arrays):
    check_on(gpu, applying(primitive), np.zeros(()), *arrays)


def elementwise_cases(dtype):
    """The first sample of each, and every conversion. Half-precision floats differ only in their loads and stores."""
    chosen = [case for case in cases([dtype]) if is_elementwise(case) and ("-0-" in case.id or "cast" in case.id)]
    return [case for case in chosen if dtype not in HALF_PRECISION or not case.values[0].costly]


def in_one_kernel(device, calls):
    """The results of many elementwise calls. One kernel for all compiles in a fraction of the time."""

    def function(*operands):
        rest = iter(operands)
        results = [primitive(*(next(rest) for _ in arrays)) for primitive, arrays in calls]
        return *results, reduce(or_, (result != 0 for result in results))  # A common user makes them fuse.

    return run_on(device, function, *(array for _, arrays in calls for array in arrays))[:-1]


@pytest.mark.parametrize("dtype", [*DTYPES, uint64], ids=str)
def test_elementwise_values(gpu, dtype, subtests):
    chosen = elementwise_cases(dtype)
    calls = [
        (primitive, [np.resize(array, 95) for array in arrays]) for primitive, arrays in (c.values for c in chosen)
    ]
    for case, (primitive, arrays), actual in zip(chosen, calls, in_one_kernel(gpu, calls), strict=True):
        with subtests.test(case.id):
            assert_close(actual, *referenced(primitive, *widened(arrays)))


@pytest.mark.parametrize("dtype", [float32, float64, int8, int64], ids=str)
def test_elementwise_values_at_the_edges(gpu, dtype, subtests):
    limits = None if is_floating(dtype) else np.iinfo(dtype)
    special = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e30, -1e30, np.inf, -np.inf, np.nan]
    values = np.array([0, 1, -1, 2, -3, 7, 8, 63, 64, limits.min, limits.max] if limits else special, dtype)
    grids = [grid.ravel() for grid in np.meshgrid(values, values)]
    chosen = elementwise_cases(dtype)
    # As many operands as before, so that it is the same kernel.
    calls = [
        (
            primitive,
            [
                grids[i % 2].astype(array.dtype) if array.dtype == dtype else np.resize(array, len(grids[0]))
                for i, array in enumerate(arrays)
            ],
        )
        for primitive, arrays in (case.values for case in chosen)
    ]
    for case, (primitive, arrays), actual in zip(chosen, calls, in_one_kernel(gpu, calls), strict=True):
        with subtests.test(case.id):
            (expected,) = referenced(primitive, *arrays)
            if is_floating(actual.dtype):
                np.testing.assert_allclose(actual.astype(float64), expected.astype(float64), rtol=1e-6, atol=1e-37)
            else:
                np.testing.assert_array_equal(actual, expected)
