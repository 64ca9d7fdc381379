import numpy as np
import pytest

import corundum as cr
from corundum.nn.utils.rnn import pad_sequence
from symbolic import assert_symbolic
from twins import assert_like_pytorch


@pytest.mark.parametrize("options", ["", "True, -1.0", "padding_side='left'"])
def test_padding_is_pytorchs(options):
    code = f"[nn.utils.rnn.pad_sequence([s[:2], s, s[:0]], {options}) for s in (x, ids)]"
    assert_like_pytorch(code, x=np.random.default_rng(0).normal(size=(4, 3)), ids=np.arange(3))


def test_lengths_may_be_symbolic():
    assert_symbolic(lambda x, y: pad_sequence([x, y]), "m,2 n,2", [{"m": 3, "n": 5}, {"m": 4, "n": 7}])


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="at least one"):
        pad_sequence([])
    with pytest.raises(cr.ShapeError, match="differ only there"):
        pad_sequence([cr.ones((1, 2)), cr.ones((1, 3))])
