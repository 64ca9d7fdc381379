import math

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from nn.checks import assert_close, assert_follows, draw

CASES = [((7,), (3,)), ((10,), (4,)), ((5, 4), (1, 1)), ((6, 4), (3, 2)), ((5, 7), (3, None)), ((2, 1, 7), (3, 2, 4))]


def binned(x, combine, sizes):
    for axis, size in enumerate(sizes, 2):
        length = x.shape[axis]
        size = size or length
        bins = [range(i * length // size, math.ceil((i + 1) * length / size)) for i in range(size)]
        x = np.stack([combine(x.take(pixels, axis), axis) for pixels in bins], axis)
    return x


@pytest.mark.parametrize(("image", "sizes"), CASES)
@pytest.mark.parametrize(("kind", "combine"), [("Avg", np.mean), ("Max", np.max)])
def test_values_and_gradients(kind, combine, image, sizes):
    layer = getattr(nn, f"Adaptive{kind}Pool{len(image)}d")(sizes)
    assert_follows(layer, lambda x: binned(x, combine, sizes), draw(2, 3, *image), compiled=None in sizes)


@pytest.mark.parametrize(("image", "sizes"), CASES)
def test_indices_point_at_the_maxima(image, sizes):
    x = draw(3, *image)
    out, indices = getattr(nn, f"AdaptiveMaxPool{len(image)}d")(sizes, return_indices=True)(cr.asarray(x))
    assert_close(out.reshape(3, -1), np.take_along_axis(x.reshape(3, -1), np.asarray(indices).reshape(3, -1), 1))


def test_an_infinity_stays_in_its_bin():
    assert nn.AdaptiveAvgPool1d(3)(cr.asarray([[1, math.inf, 3, 5, 7]])).tolist() == [[math.inf, math.inf, 6]]


def test_averaging_to_the_same_size_is_free_and_gives_a_tensor_of_its_own():
    layer, x = nn.AdaptiveAvgPool2d((2, None)), draw(2, 3, 2, 4)
    assert nn.Sequential(layer, nn.ReLU()).blueprint(x.shape).kernels == 1
    assert_follows(layer, lambda x: x, x)
    given = cr.asarray(x)
    nn.ReLU(inplace=True)(layer(given))
    assert_close(given, x)


def test_bad_input():
    with pytest.raises(ValueError, match="AdaptiveAvgPool2d.*output_size must be at least 1"):
        nn.AdaptiveAvgPool2d(0)
    with pytest.raises(ValueError, match="AdaptiveAvgPool1d.*empty images"):
        nn.AdaptiveAvgPool1d(1)(cr.ones((1, 1, 0)))
