"""Convolutions and their gradients through cuDNN, against the primitives' references in float64."""

import numpy as np
import pytest

import corundum as cr
from corundum.ir.dtypes import FLOATING, HALF_PRECISION, float32, float64
from corundum.ir.spec import channels_last
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.nn.window import Window, window
from emulation import cudnn
from graphs import assert_close, normal, referenced, widened

# Image, weight and window.
GEOMETRIES = {
    "plain": ((2, 3, 7, 8), (5, 3, 3, 3), window((3, 3), before=1, after=1)),
    "all axes differ": ((2, 6, 9, 8), (4, 3, 3, 2), Window((3, 2), (2, 1), (1, 3), (1, 0), (2, 1))),
    "depthwise": ((2, 5, 6, 7), (10, 1, 3, 3), window((3, 3), stride=2, before=1, after=1)),
    "pixels left over": ((3, 5, 6, 8), (4, 5, 1, 1), window((1, 1), stride=3)),
    "more padding than window": ((1, 2, 3, 3), (3, 2, 2, 2), window((2, 2), before=3, after=4)),
    "all ones": ((1, 1, 1, 1), (1, 1, 1, 1), window((1, 1))),
    "sequence": ((2, 4, 17), (6, 2, 4), window((4,), stride=3, dilation=2, before=2, after=1)),
    "volume": ((2, 4, 4, 5, 6), (6, 2, 2, 3, 2), Window((2, 3, 2), (1, 2, 1), (2, 1, 1), (1, 0, 2), (0, 1, 1))),
}
LABELS = ["cuDNN convolution", "cuDNN convolution_weight_gradient", "cuDNN transposed_convolution"]


def three_passes(name, dtype=float32, order=channels_last):
    """A function of the image, the weight and the output's gradient, and those."""
    image, weight, geometry = GEOMETRIES[name]
    groups = image[1] // weight[1]

    def passes(x, w, y):
        return (
            Convolution(geometry, groups)(x, w),
            TransposedConvolution(geometry, groups, image[2:])(y, w),
            ConvolutionWeightGradient(geometry, groups)(x, y),
        )

    shapes = image, weight, (image[0], weight[0], *geometry.positions(image[2:]))
    return passes, *(normal(*shape, seed=i, dtype=dtype, order=order(len(shape))) for i, shape in enumerate(shapes))


def run(gpu, function, *arrays):
    compiled = cr.compile(function)
    results = compiled(*(cr.asarray(array, device=gpu) for array in arrays))
    return [np.asarray(x.to("cpu")) for x in results], sorted(step.label for step in compiled.blueprint()._plan.listing)


def check(gpu, function, *arrays, tolerance=None):
    """The labels of the instructions, sorted."""
    results, labels = run(gpu, function, *arrays)
    for actual, expected in zip(results, referenced(function, *widened(arrays)), strict=True):
        assert actual.dtype == arrays[0].dtype
        assert_close(actual, expected, tolerance)
    return labels


@pytest.mark.parametrize("dtype", FLOATING, ids=str)
@pytest.mark.parametrize("name", GEOMETRIES)
def test_channels_last_operands_go_straight_to_cudnn(gpu, name, dtype):
    assert check(gpu, *three_passes(name, dtype)) == LABELS


def test_other_layouts_are_copied_once_for_all_passes(gpu):
    assert len(check(gpu, *three_passes("plain", order=lambda _: None))) == 3 + 3


@pytest.mark.parametrize("dtype", HALF_PRECISION, ids=str)
def test_a_float32_weight_is_cast_and_laid_out_by_one_copy(gpu, dtype):
    _, x, weight, _ = three_passes("plain")
    convolve = Convolution(GEOMETRIES["plain"][2], 1)
    assert len(check(gpu, lambda x, w: [convolve(x, w)], x.astype(dtype), weight.copy(order="C"))) == 2


@pytest.mark.parametrize(("first", "copies"), [(1, 1), (4, 0)])
def test_a_misaligned_slice_is_copied(gpu, first, copies):
    x, weight = normal(6, 3, 3, 3, order=channels_last(4)), normal(4, 3, 2, 2, order=channels_last(4))
    convolve = Convolution(window((2, 2)), 1)
    (actual,), labels = run(gpu, lambda x, w: [convolve(x[first:], w)], x, weight)
    assert_close(actual, convolve.reference(x[first:].astype(float64), weight))
    assert len(labels) == 1 + copies


def test_results_are_the_same_in_every_run(gpu):
    first, second = (run(gpu, *three_passes("plain"))[0] for _ in range(2))
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one, other)


def test_tf32_is_used_when_allowed(emulated, request):
    request.addfinalizer(lambda: cr.cuda.set_tf32(False))
    cr.cuda.set_tf32(True)
    check("cuda:0", *three_passes("plain"), tolerance=2e-3)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check("cuda:0", *three_passes("plain"))


def test_a_captured_step_follows_its_inputs(gpu):
    def chain(x, weight):
        for _ in range(12):
            x = Convolution(window((3, 3), before=1, after=1), 1)(x, weight)
        return x

    compiled = cr.compile(chain)
    for seed in range(4):
        arrays = [normal(*shape, seed=seed, dtype=float64) for shape in ((1, 2, 4, 4), (2, 2, 3, 3))]
        actual = compiled(*(cr.asarray(array, device=gpu) for array in arrays))
        assert_close(np.asarray(actual.to("cpu")), referenced(chain, *arrays)[0])


def test_each_device_has_its_own_handle(emulated):
    for device in ("cuda:0", "cuda:1", "cuda:0"):
        check(device, *three_passes("plain"))


def test_a_convolution_without_an_engine_says_so(emulated, monkeypatch):
    monkeypatch.setattr(cudnn, "ENGINES", cudnn.ENGINES[:1])
    x, weight = cr.ones((1, 13, 3, 3), device="cuda:0"), cr.ones((17, 13, 1, 1), device="cuda:0")
    with pytest.raises(cr.DeviceError, match=r"cuDNN cannot compute conv_fprop of float32\[1, 13, 3, 3\]"):
        cr.nn.functional.conv2d(x, weight)
