import random

import numpy as np
import pytest

import corundum as cr
from corundum import mxnet as mx
from corundum.data import resize, write_image

IMAGE = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


@pytest.fixture
def image():
    return mx.nd.array(IMAGE, dtype="uint8")


def test_reading(tmp_path):
    write_image(tmp_path / "a.png", IMAGE)
    np.testing.assert_array_equal(mx.image.imread(tmp_path / "a.png").asnumpy(), IMAGE, strict=True)
    content = (tmp_path / "a.png").read_bytes()
    np.testing.assert_array_equal(mx.image.imdecode(content, to_rgb=False).asnumpy(), IMAGE[..., ::-1])
    assert mx.image.imdecode(bytearray(content), flag=0).shape == (6, 9, 1)
    with pytest.raises(mx.MXNetError, match="b.png"):
        mx.image.imread(tmp_path / "b.png")
    with pytest.raises(mx.MXNetError, match="cannot be read") as caught:
        mx.image.imdecode(content[:80])
    assert isinstance(caught.value, cr.FormatError)


@pytest.mark.parametrize(("size", "expected", "method"), [(4, (4, 6), "area"), (7, (7, 10), "bicubic")])
def test_interpolation_9_chooses_by_the_direction(image, size, expected, method):
    np.testing.assert_array_equal(mx.image.resize_short(image, size, 9).asnumpy(), resize(IMAGE, expected, method))


def test_crops_take_width_first_and_say_where_they_were(image):
    part, place = mx.image.center_crop(image, (4, 3))
    assert place == (2, 1, 4, 3)
    np.testing.assert_array_equal(part.asnumpy(), IMAGE[1:4, 2:6])
    part, place = mx.image.center_crop(image, (12, 12))
    assert (part.shape, place) == ((12, 12, 3), (1, 0, 6, 6))
    random.seed(0)
    for _ in range(5):
        part, (x, y, _, _) = mx.image.random_crop(image, (4, 3))
        np.testing.assert_array_equal(part.asnumpy(), IMAGE[y : y + 3, x : x + 4])
        part, (x, y, w, h) = mx.image.random_size_crop(image, (4, 3), 0.3, (0.75, 1.33))
        np.testing.assert_array_equal(part.asnumpy(), resize(IMAGE[y : y + h, x : x + w], (3, 4), "bicubic"))


def test_borders():
    row = mx.nd.array([[[1], [2], [3]]])
    rows = [mx.image.copyMakeBorder(row, 0, 0, 2, 0, kind, 9).asnumpy().ravel().tolist()[:2] for kind in range(5)]
    assert rows == [[9, 9], [1, 1], [2, 1], [2, 3], [3, 2]]


def test_color_normalize():
    out = mx.image.color_normalize(mx.nd.array(IMAGE), mx.nd.array([1, 2, 3]), mx.nd.array([2, 4, 8]))
    np.testing.assert_array_equal(out.asnumpy(), (IMAGE - [1, 2, 3]) / [2, 4, 8])


def test_bad_input(image):
    with pytest.raises(mx.MXNetError, match="interpolation must be"):
        mx.image.imresize(image, 3, 3, 7)
    with pytest.raises(mx.MXNetError, match="cannot be resized"):
        mx.image.imresize(image, 0, 3)
    with pytest.raises(ValueError, match="use imread"):
        mx.image.imdecode("a.png")
