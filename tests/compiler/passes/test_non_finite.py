import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from graphs import normal
from quantized_models import kernels, results

X, SIDE = normal(4, 16, 6, 6), normal(4, 16, 1, 1)
BETWEEN = {
    "relu": lambda x, side: F.relu(x),
    "leaky": lambda x, side: F.leaky_relu(F.max_pool2d(x, 2)),
    "mish": lambda x, side: F.mish(x) + x,
    "excited": lambda x, side: x * F.sigmoid(x.mean((2, 3), keepdims=True)),
    "transposed": lambda x, side: x.swapaxes(2, 3),
    "side": lambda x, side: x + side,
    "reversed": lambda x, side: x[::-1],
}


class Pair(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.first, self.between, self.last = nn.Conv2d(16, 16, 3), between, nn.Conv2d(16, 16, 3, padding=1)

    def forward(self, x, side):
        return self.last(self.between(self.first(x), side))


@pytest.mark.parametrize("name", BETWEEN)
def test_a_sample_that_is_not_finite_gives_nan_and_spares_the_others(name):
    cr.manual_seed(0)
    model = Pair(BETWEEN[name])
    quantized = cr.quantize(model, "int8", [(X, SIDE)])
    assert sum("quantized_convolution" in label for label in kernels(quantized, X, SIDE)) >= 2
    x, side = X.copy(), SIDE.copy()
    x[0, 3, 2, 2], x[1, 0, 5, 5], side[2, 7] = np.nan, np.inf, np.nan
    (clean,), (out,) = results(quantized, X, SIDE), results(quantized, x, side)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(results(model, x, side)[0]).all((1, 2, 3))
    assert np.isnan(out[~is_finite]).all()
    np.testing.assert_array_equal(out[is_finite], clean[is_finite])
    assert is_finite.sum() == (1 if name == "side" else 2)


def test_what_the_model_clears_first_stays_finite():
    model = nn.Sequential(nn.Hardtanh(), nn.Conv2d(16, 16, 3))
    quantized, x = cr.quantize(model, "int8", [X]), np.where(X > 1, np.inf, X)
    np.testing.assert_array_equal(results(quantized, x), results(quantized, X))
