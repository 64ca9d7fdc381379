from unittest import mock

import numpy as np
import pytest

from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.kernels.convolution.winograd import forward, gradient
from corundum.backends.cpu.kernels.convolution.winograd.costs import Scheme
from corundum.ir.spec import channels_last, filters_last
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.nn.window import Window, window
from graphs import TARGETS, assert_matches_float64, compiled, labels, normal, on_host, planned, referenced, widened

SAME = window((3, 3), before=1, after=1)
LIMIT = 2e-5


def operands(batch, channels, filters, image, window):
    return (
        normal(batch, channels, *image, order=channels_last(4)),
        normal(filters, channels, *window.size, order=filters_last(4)),
        normal(batch, filters, *window.positions(image), seed=1, order=channels_last(4)),
    )


def three_passes(window):
    return lambda x, weight, grad: (
        Convolution(window, 1)(x, weight),
        TransposedConvolution(window, 1, x.shape[2:])(grad, weight),
        ConvolutionWeightGradient(window, 1)(x, grad),
    )


def winograd_kernels(function, arrays):
    """Counted for one target, as the choice depends on it."""
    blueprint, _ = planned(function, *arrays, backend=CpuBackend(TARGETS[0]))
    return sum("winograd" in label and "conv" in label for label in labels(blueprint))


@pytest.mark.parametrize("seed", range(12))
def test_every_scheme_on_any_geometry(seed):
    generator = np.random.default_rng(seed)
    padding = [tuple(generator.integers(0, 4, 2).tolist()) for _ in range(2)]
    size = (3, 2, 3, 5, 4)[seed % 5]
    geometry, image = Window((size, size), (1, 1), (1, 1), *padding), tuple(generator.integers(size, 15, 2).tolist())
    batch, channels, filters, block = (int(generator.integers(1, most)) for most in (5, 110, 70, 20))
    own_tiles, own_weights = seed % 2 == 0, seed % 3 == 0

    def forward_scheme(problem):
        return Scheme(0, block, problem.microkernel.columns * 2, own_tiles, own_weights)

    def gradient_scheme(problem, _):
        blocks = -(-problem.tiles // block)
        return Scheme(
            0,
            block,
            problem.microkernel.columns * 2,
            own_tiles,
            splits=blocks if own_tiles else min(blocks, 1 + seed % 3),
        )

    arrays, target = operands(batch, channels, filters, image, geometry), on_host(TARGETS[seed // 3])
    with (
        mock.patch.object(forward, "forward_scheme", forward_scheme),
        mock.patch.object(gradient, "gradient_scheme", gradient_scheme),
    ):
        assert (
            sum(
                "winograd" in label and "conv" in label for label in labels(planned(three_passes(geometry), *arrays)[0])
            )
            == 3
        )
        assert_matches_float64(three_passes(geometry), *arrays, target=target, tolerance=LIMIT)


@pytest.mark.parametrize(
    ("batch", "channels", "side", "size"),
    [(4, 64, 32, 3), (8, 512, 4, 3), (4, 96, 19, 2), (2, 64, 19, 4), (2, 64, 18, 5)],
)
def test_error_against_float64_with_positive_inputs(batch, channels, side, size):
    geometry = window((size, size), before=1, after=1)
    x, weight, grad = operands(batch, channels, channels, (side, side), geometry)
    arrays, passes = (np.maximum(x, 0) + 1, weight, grad), three_passes(geometry)  # A large mean is the hard case.
    assert winograd_kernels(passes, arrays) == 3
    for actual, expected in zip(compiled(passes, *arrays), referenced(passes, *widened(arrays)), strict=True):
        assert np.abs(actual - expected).max() < LIMIT * np.abs(expected).max()
        assert np.linalg.norm(actual - expected) < LIMIT / 4 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("geometry", "image", "kernels"),
    [
        (Window((3, 3), (1, 1), (2, 3), (2, 1), (0, 4)), (23, 34), 12),
        (window((4, 4), 2, before=1, after=1), (30, 40), 4),
    ],
)
def test_dilated_and_transposed_windows_are_dense_on_polyphase_components(geometry, image, kernels):
    arrays = operands(2, 64, 80, image, geometry)
    assert winograd_kernels(three_passes(geometry), arrays) == kernels
    assert_matches_float64(three_passes(geometry), *arrays, tolerance=LIMIT)


def test_the_cost_model_and_the_switch_choose_the_direct_kernel():
    def uses_winograd(channels, side, backend=None):
        arrays = operands(8, channels, 64, (side, side), SAME)[:2]
        return any("winograd" in label for label in labels(planned(Convolution(SAME, 1), *arrays, backend=backend)[0]))

    switched_off = CpuBackend()
    switched_off.winograd = False
    assert uses_winograd(64, 16)
    assert not uses_winograd(64, 16, switched_off)
    assert not uses_winograd(1, 16)
    assert not uses_winograd(64, 1)
