import numpy as np
import pytest

import corundum as cr
from corundum.data import crop, resize, resize_short

IMAGE = (np.arange(20).reshape(4, 5) ** 3 * 7 % 256).astype(np.uint8)
OPENCV = {
    "nearest": [[[0, 56], [107, 97], [88, 64]], [[0, 0, 7, 56, 56, 189, 192], [88, 88, 101, 64, 64, 19, 8]]],
    "bilinear": [[[38, 168], [149, 38], [31, 107]], [[54, 91, 107, 77, 89, 146, 216], [81, 63, 57, 76, 71, 72, 75]]],
    "bicubic": [[[33, 181], [189, 2], [19, 111]], [[49, 105, 126, 80, 71, 155, 249], [82, 52, 43, 72, 75, 63, 51]]],
    "area": [[[49, 151], [122, 69], [57, 97]], [[54, 93, 111, 77, 91, 143, 216], [81, 62, 55, 76, 71, 71, 75]]],
    "lanczos": [[[36, 185], [192, 0], [12, 110]], [[48, 104, 130, 81, 69, 166, 255], [78, 40, 28, 70, 87, 64, 42]]],
}
"""What `cv2.resize` makes of the image."""


@pytest.mark.parametrize("method", OPENCV)
def test_resizing_follows_opencv(method):
    for expected in map(np.array, OPENCV[method]):
        np.testing.assert_array_equal(resize(IMAGE, expected.shape, method), expected.astype(np.uint8), strict=True)
        planes = resize(np.dstack([IMAGE, 255 - IMAGE]).astype(np.float32), expected.shape, method)
        assert planes.dtype == np.float32
        np.testing.assert_allclose(planes.clip(0, 255), np.dstack([expected, 255 - expected]), atol=1)


def test_the_shorter_side():
    assert resize_short(IMAGE, 10).shape == (10, 12)
    assert resize_short(IMAGE.T, 10).shape == (12, 10)


def test_crops():
    np.testing.assert_array_equal(crop(IMAGE, (2, 2)), IMAGE[1:3, 1:3])
    generator = np.random.default_rng(0)
    assert {crop(IMAGE, (3, 4), generator)[0, 0] for _ in range(50)} == set(IMAGE[:2, :2].flat)


def test_bad_input():
    with pytest.raises(cr.ShapeError, match="cannot be cropped"):
        crop(IMAGE, (5, 5))
    with pytest.raises(cr.ShapeError, match="cannot be resized"):
        resize(IMAGE, (0, 5))
    with pytest.raises(ValueError, match="method must be one of"):
        resize(IMAGE, (5, 5), "cubic")
