from contextlib import contextmanager
from itertools import product
from unittest import mock

import numpy as np
import pytest

from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.kernels.convolution.winograd import forward, gradient
from corundum.backends.cpu.kernels.convolution.winograd.costs import Scheme
from corundum.ir.dtypes import bfloat16
from corundum.ir.spec import channels_last, filters_last
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.nn.window import Window, window
from graphs import (
    TARGETS,
    assert_close,
    assert_matches_float64,
    compiled,
    labels,
    normal,
    on_host,
    planned,
    referenced,
    widened,
)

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


OUTLIER_LIMIT = 2e-3  # For an outlier that is just too small to be computed directly.
OUTLIERS = [1e6, -9999, 9.97e36, -3.4e38, np.inf, np.nan]


def assert_each_row_is_accurate(function, *arrays, **options):
    """Each pixel against its own largest channel, and each tap of a weight's gradient against its largest filter."""
    results = zip(compiled(function, *arrays, **options), referenced(function, *widened(arrays)), strict=True)
    for actual, expected in results:
        finite, axis = np.isfinite(expected), 0 if expected.shape == arrays[1].shape else 1
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
        expected = np.where(finite, expected, 0)
        errors = np.abs(np.where(finite, actual, 0) - expected)
        assert (errors <= OUTLIER_LIMIT * np.abs(expected).max(axis, keepdims=True)).all()


@contextmanager
def forced_scheme(own):
    """Winograd everywhere, with each chunk transforming its `own` operands or not."""

    def scheme(problem, *_):
        return Scheme(0, 5, problem.microkernel.columns * 2, own, own, -(-problem.tiles // 5) if own else 2)

    with mock.patch.object(forward, "forward_scheme", scheme), mock.patch.object(gradient, "gradient_scheme", scheme):
        yield


@pytest.mark.parametrize(
    ("size", "own", "target"), [(3, True, 0), (3, False, 1), (2, False, 2), (4, True, 3), (5, False, 0)]
)
def test_an_outlier_reaches_only_the_windows_that_cover_it(size, own, target):
    geometry, generator = window((size, size), before=1, after=2), np.random.default_rng(size)
    for value, operand in product(OUTLIERS, range(3)):
        if operand == 1 and not np.isfinite(value):
            continue
        x, weight, grad = (array / np.float32(8) for array in operands(2, 53, 37, (9, 11), geometry))
        spoiled = (x, weight, grad)[operand]
        spoiled[tuple(generator.integers(spoiled.shape))] = value
        with forced_scheme(own):
            assert_each_row_is_accurate(three_passes(geometry), x, weight, grad, target=on_host(TARGETS[target]))


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_weight_that_is_not_finite_gives_what_the_direct_kernel_does(value):
    x, weight, grad = operands(2, 53, 37, (9, 11), SAME)
    x[0], weight[3, 4, 0, 1] = 0, value
    with forced_scheme(own=True):
        results = [compiled(three_passes(SAME), x, weight, grad, winograd=on) for on in (True, False)]
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, LIMIT)


@pytest.mark.parametrize("value", OUTLIERS[:4])
@pytest.mark.parametrize("background", [0, 1])
def test_a_fill_value_at_every_position_of_a_tile_under_a_masked_window(value, background):
    x, weight, _ = operands(64, 20, 24, (8, 8), SAME)
    x, weight = x * background, weight / 32
    weight[:, :, 1, 1:] = weight[:, :, 2] = weight[:, 7] = 0  # So the tile's own results may not show the value.
    x[np.arange(64), 3:8, np.arange(64) // 8, np.arange(64) % 8] = value
    with forced_scheme(own=True):
        assert_each_row_is_accurate(Convolution(SAME, 1), x, weight)


@pytest.mark.parametrize("corner", [(0, 0), (5, 6)])
def test_a_fill_value_under_a_masked_loss_leaves_the_weight_gradient_alone(corner):
    x, weight, grad = operands(2, 53, 37, (9, 11), SAME)
    x[1, :, corner[0], corner[1]] = 9.97e36
    grad[1, :, max(corner[0] - 1, 0) : corner[0] + 2, max(corner[1] - 1, 0) : corner[1] + 2] = 0
    with forced_scheme(own=False):
        assert_each_row_is_accurate(three_passes(SAME), x, weight, grad)


@pytest.mark.parametrize(
    "geometry", [window((3, 3), dilation=2, before=2, after=2), window((4, 4), 2, before=1, after=1)]
)
def test_outliers_in_dilated_and_transposed_convolutions(geometry):
    x, weight, grad = operands(2, 64, 80, (24, 30), geometry)
    x[0, 1, 9, 9], x[1, 2, 3, 20], grad[0, 3, 5, 6], grad[1, 4, 9, 2] = 1e6, np.nan, 1e30, np.inf
    assert winograd_kernels(three_passes(geometry), (x, weight, grad)) >= 4
    assert_each_row_is_accurate(three_passes(geometry), x, weight, grad)


def test_outliers_in_half_precision():
    x, weight, grad = operands(2, 53, 37, (9, 11), SAME)
    x[0, 5, 4, 4], grad[1, 2, 3, 3] = np.nan, np.inf
    arrays = x.astype(bfloat16), weight, grad.astype(bfloat16)
    with forced_scheme(own=True):
        assert_matches_float64(three_passes(SAME), *arrays)


def ordinary(kind, array):
    draw = np.random.default_rng(0).random
    if kind == "rectified":
        return np.maximum(array - 1, 0)
    if kind == "bytes":
        return np.floor(256 * draw(array.shape) * (draw(array[:, :1].shape) < 0.5)).astype(array.dtype)
    return array * (draw(array[:, :1].shape) < 0.05)  # Most pixels are zero in every channel.


@pytest.mark.parametrize("kind", ["rectified", "bytes", "sparse"])
def test_ordinary_data_is_not_computed_directly(kind):
    geometry = window((3, 3), before=3, after=3)
    x, weight, grad = operands(8, 64, 64, (21, 22), geometry)
    arrays = (x if kind == "sparse" else ordinary(kind, x)), weight, ordinary(kind, grad)
    assert winograd_kernels(three_passes(geometry), arrays) == 3
    # The direct method rounds otherwise than the transforms, so it would show in the last bits.
    guarded = compiled(three_passes(geometry), *arrays)
    with (
        mock.patch.object(forward, "WinogradForward", Unguarded),
        mock.patch.object(gradient, "WinogradGradient", UnguardedGradient),
    ):
        for actual, plain in zip(guarded, compiled(three_passes(geometry), *arrays), strict=True):
            np.testing.assert_array_equal(actual, plain)


class Unguarded(forward.WinogradForward):
    def _convolve_directly(self, *_):
        pass


class UnguardedGradient(gradient.WinogradGradient):
    def _sum_directly(self, *_):
        pass
