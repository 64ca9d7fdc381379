"""Seeded property tests: any geometry, on every target's microkernel, between fences, against float64."""

import numpy as np
import pytest

from corundum.ir.dtypes import bfloat16, float16, float32, float64
from corundum.ir.spec import channels_last, filters_last
from corundum.primitives.elementwise.arithmetic import Relu
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.nn.window import Window, window
from graphs import TARGETS, assert_matches_float64, labels, normal, on_host, planned


def three_passes(window, groups):
    def passes(x, weight, grad):
        return (
            Convolution(window, groups)(x, weight),
            TransposedConvolution(window, groups, x.shape[2:])(grad, weight),
            ConvolutionWeightGradient(window, groups)(x, grad),
        )

    return passes


def operands(image, filters, window, groups, dtype=float32, preferred=True):
    ndim = len(image)
    orders = (channels_last(ndim), filters_last(ndim)) if preferred else (None, None)
    return (
        normal(*image, dtype=dtype, order=orders[0]),
        normal(filters, image[1] // groups, *window.size, dtype=dtype, order=orders[1]),
        normal(image[0], filters, *window.positions(image[2:]), seed=1, dtype=dtype, order=orders[0]),
    )


def draw(seed):
    generator = np.random.default_rng(seed)

    def pick(*options, count=None):
        chosen = generator.choice(options, count).tolist()
        return tuple(chosen) if count else chosen

    axes = pick(1, 2, 2, 2, 3)
    settings = (1, 2, 3, 3, 5), (1, 1, 2, 3), (1, 1, 1, 2), (0, 0, 1, 3), (0, 1, 2)
    window = Window(*(pick(*options, count=axes) for options in settings))
    image = [
        max(span - before - after, 1) + pick(0, 1, 4, 24 // axes**2)
        for span, before, after in zip(window.span, window.before, window.after, strict=True)
    ]
    groups = pick(1, 1, 1, 2, 3, 19)
    channels, filters = pick(1, 2, 4, 3, 8, count=2) if groups > 3 else pick(1, 3, 8, 13, 16, 41, count=2)
    return (pick(1, 2, 5), channels * groups, *image), filters * groups, window, groups


@pytest.mark.parametrize("seed", range(40))
def test_any_geometry(seed):
    image, filters, window, groups = draw(seed)
    arrays = operands(image, filters, window, groups, dtype=float64 if seed % 7 == 0 else float32, preferred=seed % 3)
    assert_matches_float64(three_passes(window, groups), *arrays, target=on_host(TARGETS[seed % 4]), winograd=False)


@pytest.mark.parametrize(
    ("image", "filters", "window", "groups"),
    [
        ((2, 400, 5, 5), 20, window((3, 3), before=1, after=1), 1),  # One tap's K is cut into segments.
        ((1, 40, 3, 4), 250, window((1, 1)), 1),  # More columns than a block has.
        ((9, 3, 30, 31), 24, window((7, 7), stride=2, before=3, after=3), 1),
        ((3, 300, 9, 21), 300, window((3, 3), before=1, after=1), 300),
        ((2, 40, 20, 19), 40, window((5, 5), stride=2, before=2, after=2), 40),
        ((2, 32, 9, 11), 32, window((3, 3), before=1, after=1), 8),
        ((1, 16, 9001), 16, window((5,), stride=2, dilation=3, before=40, after=77), 16),
        ((2, 6, 200), 6, window((101,), before=50, after=50), 6),  # Too long a window to unroll.
    ],
)
def test_large_enough_for_many_chunks(image, filters, window, groups):
    assert_matches_float64(three_passes(window, groups), *operands(image, filters, window, groups), winograd=False)


@pytest.mark.parametrize("dtype", [float32, bfloat16])
@pytest.mark.parametrize(("channels", "padding"), [(2, 1), (3, 0), (3, 1), (5, 2), (12, 1)])
def test_a_strided_first_layer_orders_its_image_while_it_pads_it(channels, padding, dtype):
    geometry = window((3, 3), stride=2, before=padding, after=padding)
    arrays = operands((2, channels, 11, 37), 8, geometry, 1, dtype, preferred=False)
    for target in TARGETS:
        assert_matches_float64(three_passes(geometry, 1), *arrays, target=on_host(target))
    assert "copy" not in labels(planned(Convolution(geometry, 1), *arrays[:2])[0])


@pytest.mark.parametrize(("dtype", "groups"), [(float16, 1), (bfloat16, 1), (bfloat16, 24)])
def test_half_precision_is_summed_in_float32(dtype, groups):
    geometry = window((3, 3), before=1, after=1)
    assert_matches_float64(three_passes(geometry, groups), *operands((4, 24, 20, 20), 24, geometry, groups, dtype))


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (3, 1), (2, 20), (1, 2)])
def test_bias_activation_and_channel_sums_run_in_the_epilogue(stride, groups):
    geometry = window((2, 2) if stride == 3 else (3, 3), stride=stride, before=1, after=1)
    x, weight, grad = operands((8, 60, 15, 14), 60, geometry, groups)

    def fused(x, weight, grad, bias):
        forward = Relu()(Convolution(geometry, groups)(x, weight) + bias)
        backward = TransposedConvolution(geometry, groups, x.shape[2:])(grad, weight) * x + bias
        return forward, forward.sum((0, 2, 3)), backward, (backward * backward).sum((0, 2, 3))

    arrays = x, weight, grad, normal(60, 1, 1)
    assert_matches_float64(fused, *arrays)
    assert all("convolution" in label for label in labels(planned(fused, *arrays)[0]) if "add" in label)
