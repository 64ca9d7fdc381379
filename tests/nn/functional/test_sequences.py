import numpy as np
import pytest

import corundum as cr
from corundum.nn import functional as F
from nn.checks import assert_follows, draw

LENGTHS = [2, 4, 0]
RULES = {
    "sequence_mask": lambda steps, n: np.concatenate([steps[:n], 0 * steps[n:]]),
    "sequence_reverse": lambda steps, n: np.concatenate([steps[:n][::-1], steps[n:]]),
    "sequence_last": lambda steps, n: steps[n - 1] if n else 0 * steps[0],
}


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_each_sequence_is_taken_to_its_own_length(name, batch_first):
    def reference(x):
        rows = [RULES[name](*pair) for pair in zip(x if batch_first else x.swapaxes(0, 1), LENGTHS, strict=True)]
        return np.stack(rows, 0 if batch_first or name == "sequence_last" else 1)

    def function(x):
        return getattr(F, name)(x, cr.asarray(LENGTHS), batch_first=batch_first)

    assert_follows(function, reference, draw(3, 4, 2) if batch_first else draw(4, 3, 2), compiled=batch_first)


def test_the_mask_hides_nan():
    assert F.sequence_mask(cr.asarray([[1], [np.nan]]), cr.asarray([1]), -5).tolist() == [[1], [-5]]


def test_bad_lengths():
    with pytest.raises(ValueError, match="Sample 1 has the length 4"):
        F.sequence_reverse(cr.ones((3, 3)), cr.asarray(LENGTHS))
    with pytest.raises(cr.ShapeError, match=r"lengths must have the shape \[2\]"):
        F.sequence_last(cr.ones((4, 2)), cr.asarray(LENGTHS))
