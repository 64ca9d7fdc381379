"""Half-precision activations with float32 weights, as autocast gives them to each GEMM and convolution kernel."""

import numpy as np
import pytest

from corundum.ir.dtypes import bfloat16, float16
from corundum.ir.spec import channels_last, filters_last
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.nn.window import window
from graphs import TARGETS, assert_matches_float64, labels, normal, on_host, planned

CASES = {
    "winograd": ((8, 35, 16, 15), 40, window((3, 3), before=1, after=1), 1),
    "depthwise": ((2, 19, 7, 9), 19, window((3, 3), stride=2, before=1, after=1), 19),
    "pointwise": ((3, 77, 25, 24), 75, window((1, 1), before=1), 1),
    "direct": ((2, 3, 7, 9), 19, window((3, 3), stride=2, before=1, after=1), 1),
}


def three_passes(method, dtype):
    image, filters, window, groups = CASES[method]

    def passes(x, weight, grad):
        return (
            Convolution(window, groups)(x, weight),
            TransposedConvolution(window, groups, image[2:])(grad, weight),
            ConvolutionWeightGradient(window, groups)(x, grad),
        )

    x = normal(*image, dtype=dtype, order=channels_last(4))
    weight = normal(filters, image[1] // groups, *window.size, order=filters_last(4))
    return (
        passes,
        x,
        weight,
        normal(image[0], filters, *window.positions(image[2:]), dtype=dtype, order=channels_last(4)),
    )


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("method", CASES)
def test_convolutions(method, number):
    assert_matches_float64(*three_passes(method, (bfloat16, float16)[number % 2]), target=on_host(TARGETS[number]))


@pytest.mark.parametrize("method", ["winograd", "depthwise", "pointwise"])
def test_these_methods_need_no_wide_copy(method):
    found = labels(planned(*three_passes(method, bfloat16))[0])
    assert "widen" not in found
    assert method == "pointwise" or any(label.startswith(f"{method} convolution_weight_gradient") for label in found)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_matrices(order):
    assert_matches_float64(MatMul(), normal(13, 21, dtype=bfloat16, order=order), normal(21, 19))


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize(("rows", "depth", "columns"), [((701,), 203, 210), ((2, 9), 7411, 21)])
def test_large_matrices_are_widened_block_by_block(rows, depth, columns, number):
    a, b = normal(*rows, depth, dtype=(bfloat16, float16)[number % 2]), normal(depth, columns)
    assert "widen" not in labels(planned(MatMul(), a, b)[0])
    assert_matches_float64(MatMul(), a, b, target=on_host(TARGETS[number]))


@pytest.mark.parametrize("method", CASES)
def test_images_that_repeat_one_pixel(method):
    """As the gradient of a global average does. A wide copy of it must still have its channels side by side."""
    passes, x, weight, grad = three_passes(method, bfloat16)
    x, grad = (np.broadcast_to(image[:, :, :1, :1].copy(), image.shape) for image in (x, grad))
    assert_matches_float64(passes, x, weight, grad)
