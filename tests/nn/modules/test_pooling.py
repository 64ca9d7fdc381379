from functools import partial

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from nn.checks import assert_close, assert_follows, draw


def pool(x, combine, size, stride, padding, fill):
    """NaN stands for a cell that does not count."""
    x = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(x, size, range(2, x.ndim))
    return combine(windows[:, :, *(slice(None, None, s) for s in stride)], tuple(range(x.ndim, windows.ndim)))


@pytest.mark.parametrize(
    ("layer", "image", "reference"),
    [
        (nn.MaxPool1d(3), (10,), (np.nanmax, (3,), (3,), [(0, 0)], np.nan)),
        (nn.MaxPool2d(3, 2, [(0, 2), 1]), (6, 7), (np.nanmax, (3, 3), (2, 2), [(0, 2), (1, 1)], np.nan)),
        (
            nn.MaxPool3d(2, ceil_mode=True),
            (3, 4, 5),
            (np.nanmax, (2, 2, 2), (2, 2, 2), [(0, 1), (0, 0), (0, 1)], np.nan),
        ),
        (nn.MaxPool1d(2, 2, 1, ceil_mode=True), (5,), (np.nanmax, (2,), (2,), [(1, 1)], np.nan)),
        (nn.AvgPool2d((3, 2), 1, (1, 0)), (4, 5), (np.nanmean, (3, 2), (1, 1), [(1, 1), (0, 0)], 0)),
        (nn.AvgPool2d(3, 2, 1, count_include_pad=False), (5, 6), (np.nanmean, (3, 3), (2, 2), [(1, 1)] * 2, np.nan)),
        (nn.AvgPool1d(3, 2, ceil_mode=True), (6,), (np.nanmean, (3,), (2,), [(0, 1)], np.nan)),
        (nn.AvgPool3d(2, divisor_override=1), (2, 4, 5), (np.nansum, (2, 2, 2), (2, 2, 2), [(0, 0)] * 3, 0)),
    ],
)
def test_values_and_gradients(layer, image, reference):
    assert_follows(layer, lambda x: pool(x, *reference), draw(2, 3, *image) - 2)


def test_counted_padding_does_not_include_the_overhang():
    out = nn.AvgPool1d(3, 2, padding=1, ceil_mode=True)(cr.asarray([[3.0, 3, 3, 3]]))
    assert_close(out, [[6 / 3, 9 / 3, 3 / 2]], 1e-6)


def test_dilated_maxima_and_their_indices():
    x = draw(2, 3, 7, 6)
    out, indices = nn.MaxPool2d(2, 1, padding=1, dilation=2, return_indices=True)(cr.asarray(x))
    corners = partial(pool, x, lambda windows, axes: windows[..., ::2, ::2].max(axes))
    assert_close(out, corners((3, 3), (1, 1), [(1, 1)] * 2, -np.inf))
    assert_close(
        np.take_along_axis(x.reshape(2, 3, -1), np.asarray(indices).reshape(2, 3, -1), 2),
        np.asarray(out).reshape(2, 3, -1),
    )


def test_a_half_precision_average_does_not_overflow():
    out = nn.AvgPool2d(2)(cr.full((1, 2, 2), 60000, dtype=cr.float16))
    assert (out.dtype, out.tolist()) == (cr.float16, [[[60000]]])


def test_bad_input():
    with pytest.raises(ValueError, match=r"MaxPool2d.*\(3, 3\) is larger than the padded input \(2, 8\)"):
        nn.MaxPool2d(3)(cr.ones((1, 1, 2, 8)))
    with pytest.raises(ValueError, match=r"AvgPool1d.*\(4,\) is larger"):
        nn.AvgPool1d(4)(cr.ones((1, 1, 2)))
    with pytest.raises(ValueError, match="AvgPool2d: the padding 2 must be less than the window"):
        nn.AvgPool2d(2, padding=2)
    with pytest.raises(ValueError, match="MaxPool1d: stride must be at least 1"):
        nn.MaxPool1d(2, stride=0)
