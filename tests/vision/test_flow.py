import numpy as np
import pytest

import corundum as cr
from corundum import vision
from nn.checks import assert_follows, draw


@pytest.mark.parametrize("difference", [False, True])
def test_correlation(difference):
    def reference(first, second):
        first, second = (np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]) for x in (first, second))
        out = np.zeros((2, 3, 3, 2, 3))
        for down, across, i, j in np.ndindex(out.shape[1:]):
            y, x = 3 + 2 * i, 3 + 2 * j
            patch = first[..., y : y + 3, x : x + 3]
            moved = np.roll(second, (2 - 2 * down, 2 - 2 * across), (2, 3))[..., y : y + 3, x : x + 3]
            out[:, down, across, i, j] = (abs(patch - moved) if difference else patch * moved).mean((1, 2, 3))
        return out.reshape(2, 9, 2, 3)

    def function(first, second):
        return vision.correlation(
            first,
            second,
            max_displacement=3,
            kernel_size=3,
            stride=2,
            displacement_stride=2,
            padding=1,
            difference=difference,
        )

    assert_follows(function, reference, draw(2, 3, 10, 11), draw(2, 3, 10, 11, seed=5))


def test_the_displacements_must_fit():
    with pytest.raises(cr.ShapeError, match="displacements of 2"):
        vision.correlation(cr.ones((1, 1, 4, 9)), cr.ones((1, 1, 4, 9)), max_displacement=2)
