import numpy as np
import pytest

from corundum.ir.dtypes import bfloat16, float32, float64
from corundum.primitives.vision.filtering import Correlate, CorrelateReverse, Spread
from graphs import TARGETS, assert_matches_float64, compiled, normal, on_host, planned, referenced


def all_three(stride):
    return lambda image, kernel, response: (
        Correlate(stride)(image, kernel),
        Spread(stride, image.shape)(response, kernel),
        CorrelateReverse(stride, kernel.shape)(image, response),
    )


def operands(image, kernel, stride, **options):
    response = [(length - taps) // step + 1 for length, taps, step in zip(image, kernel, stride, strict=True)]
    return [normal(*shape, seed=seed, **options) for seed, shape in enumerate((image, kernel, response))]


GEOMETRIES = {
    "several tiles": ((95, 590), (5, 5), (1, 1)),
    "several blocks of weights": ((130, 170), (47, 75), (1, 1)),
    "a kernel that nearly fills the image": ((60, 300), (58, 297), (1, 1)),
    "unequal strides with a remainder": ((91, 203), (7, 4), (2, 3)),
    "strides beyond the kernel": ((70, 150), (2, 3), (5, 7)),
    "strides beyond the image": ((20, 30), (3, 4), (10**30, 31)),
    "a row": ((1, 700), (1, 9), (1, 1)),
    "a column": ((700, 1), (9, 1), (2, 1)),
    "a point": ((1, 1), (1, 1), (1, 1)),
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_geometries(name):
    image, kernel, stride = GEOMETRIES[name]
    target = on_host(TARGETS[list(GEOMETRIES).index(name) % 4])
    assert_matches_float64(all_three(stride), *operands(image, kernel, stride), target=target)


@pytest.mark.parametrize(("dtype", "target"), [(float64, TARGETS[1]), (float64, TARGETS[2]), (bfloat16, TARGETS[0])])
def test_dtypes_and_layouts(dtype, target):
    image, kernel, response = operands((50, 290), (6, 11), (1, 2), dtype=dtype)
    arrays = np.asfortranarray(image), kernel[::-1, ::-1], np.broadcast_to(response[:, :1], response.shape)
    assert_matches_float64(all_three((1, 2)), *arrays, target=on_host(target))


@pytest.mark.parametrize("kernel", [(3, 3), (38, 45)], ids=["along the result", "along the kernel"])
def test_an_infinity_reaches_only_the_windows_that_hold_it(kernel):
    image, weights = np.ones((40, 48), float32), np.ones(kernel, float32)
    image[1, 46] = np.inf
    correlate = Correlate((1, 1))
    np.testing.assert_array_equal(compiled(correlate, image, weights), referenced(correlate, image, weights))


def test_large_kernels_of_any_size_share_their_code_and_have_many_chunks():
    def launch(primitive, *shapes):
        blueprint, _ = planned(primitive, *(np.zeros(shape, float32) for shape in shapes))
        step = blueprint._plan.listing[0]
        assert step.chunks >= 50
        return step.launch.entry, step.launch.arguments["stencil"]

    assert launch(Correlate((1, 1)), (900, 900), (5, 5)) == launch(Correlate((1, 1)), (700, 1100), (101, 63))
    launch(CorrelateReverse((1, 1), (5, 5)), (900, 900), (896, 896))
