import numpy as np
import pytest

from corundum.ir.spec import channels_last
from corundum.primitives.nn.pooling import MaxPool, MaxUnpool, SumPool, SumUnpool
from corundum.primitives.nn.window import Window, window
from graphs import TARGETS, assert_matches_float64, compiled, normal, on_host


@pytest.mark.parametrize("seed", range(12))
def test_any_geometry(seed):
    generator, axes = np.random.default_rng(seed), 1 + seed % 3
    geometry = Window(
        *(tuple(generator.integers(*ends, axes).tolist()) for ends in ((1, 5), (1, 4), (1, 3), (0, 2), (0, 3)))
    )
    image = tuple(span + int(generator.integers(6)) for span in geometry.span)

    def there_and_back(x):
        best, winner = MaxPool(geometry).outputs(x)
        total = SumPool(geometry)(x)
        return best, winner, total, MaxUnpool(geometry, image)(best, winner), SumUnpool(geometry, image)(total)

    x = normal(3, int(generator.integers(1, 40)), *image, order=channels_last(axes + 2) if seed % 2 else None)
    assert_matches_float64(there_and_back, x, target=on_host(TARGETS[seed % 4]))


def test_nan_wins_and_padding_never_does():
    x = np.array([[[-np.inf, -np.inf, 1, np.nan, 2, 2]]], np.float32)
    best, winner = compiled(MaxPool(window((2,), before=1)).outputs, x)
    np.testing.assert_array_equal(best.ravel(), [-np.inf, -np.inf, 1, np.nan, np.nan, 2])
    np.testing.assert_array_equal(winner.ravel(), [1, 0, 1, 1, 0, 0])
