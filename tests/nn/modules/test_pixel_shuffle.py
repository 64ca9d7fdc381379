import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_follows, draw


def shuffled(x):
    out = np.empty((*x.shape[:-3], x.shape[-3] // 4, x.shape[-2] * 2, x.shape[-1] * 2))
    for row, column in np.ndindex(2, 2):
        out[..., row::2, column::2] = x[..., row * 2 + column :: 4, :, :]
    return out


@pytest.mark.parametrize(("batch", "compiled"), [((), False), ((2,), True), ((2, 3), False)])
def test_there_and_back(batch, compiled):
    x = draw(*batch, 8, 3, 5)
    assert_follows(nn.PixelShuffle(2), shuffled, x, compiled=compiled)
    np.testing.assert_array_equal(nn.PixelUnshuffle(2)(cr.asarray(shuffled(x))).numpy(), x)


@pytest.mark.parametrize("function", [F.pixel_shuffle, F.pixel_unshuffle])
def test_mistakes(function):
    with pytest.raises(cr.ShapeError, match="multiple"):
        function(cr.ones((6, 2, 3)), 2)
    with pytest.raises(cr.ShapeError, match="channels, height, width"):
        function(cr.ones((4, 4)), 2)
    with pytest.raises(ValueError, match="at least 1"):
        function(cr.ones((4, 4, 4)), 0)
