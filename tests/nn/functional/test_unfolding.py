import numpy as np
import pytest

import corundum as cr
from corundum.nn import functional as F
from nn.checks import assert_close, assert_follows, draw

SETTINGS = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 0), "stride": (1, 2)}


def patches(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, :, ::2, ::2]
    return windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), 18, -1)


@pytest.mark.parametrize("compiled", [False, True])
def test_unfold(compiled):
    assert_follows(lambda x: F.unfold(x, **SETTINGS), patches, draw(2, 3, 4, 8), compiled=compiled)


@pytest.mark.parametrize("compiled", [False, True])
def test_fold_is_the_adjoint(compiled):
    matrix = patches(np.eye(96).reshape(96, 3, 4, 8))

    def reference(y):
        return np.einsum("bkl,pkl->bp", y, matrix).reshape(2, 3, 4, 8)

    assert_follows(lambda y: F.fold(y, (4, 8), **SETTINGS), reference, draw(2, 18, 12), compiled=compiled)


@pytest.mark.parametrize("image", [(6,), (4, 6), (2, 4, 6)])
def test_patches_that_just_touch_fold_back_into_an_image_without_a_batch_axis(image):
    x, kernel = draw(3, *image), (2,) * len(image)
    assert_close(F.fold(F.unfold(cr.asarray(x), kernel, stride=2), image, kernel, stride=2), x)


def test_bad_input():
    with pytest.raises(cr.ShapeError, match="larger than the padded image"):
        F.unfold(cr.ones((1, 1, 2, 2)), 3)
    with pytest.raises(cr.ShapeError, match=r"channels \* 4, 9\]"):
        F.fold(cr.ones((1, 4, 8)), 4, 2)
