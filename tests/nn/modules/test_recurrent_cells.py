import numpy as np
import pytest

import corundum as cr
from corundum import nn
from nn.checks import assert_close, draw


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"), [("RNN", {}), ("RNN", {"nonlinearity": "relu"}), ("GRU", {"bias": False}), ("LSTM", {})]
)
def test_a_loop_over_a_cell_is_the_layer(kind, options, compiled):
    cr.manual_seed(0)
    layer, cell = (getattr(nn, name)(3, 4, dtype=cr.float64, **options) for name in (kind, f"{kind}Cell"))
    cell.load_state_dict({name.removesuffix("_l0"): x for name, x in layer.state_dict().items()})

    def loop(sequence):
        state = None
        for x in sequence:
            state = cell(x, state)
        hidden = state[0] if kind == "LSTM" else state
        hidden.sum().backward()
        return hidden.detach()

    sequence = cr.asarray(draw(3, 2, 3))
    expected = layer(sequence)[0][-1]
    expected.sum().backward()
    assert_close((cr.compile(loop) if compiled else loop)(sequence), np.asarray(expected.detach()))
    for ours, theirs in zip(cell.parameters(), layer.parameters(), strict=True):
        assert_close(ours.grad, np.asarray(theirs.grad))


def test_the_state_must_fit_the_input():
    assert nn.GRUCell(3, 4)(cr.zeros(3), cr.zeros(4)).shape == (4,)
    with pytest.raises(cr.ShapeError, match=r"the state must have the shape \[2, 4\]"):
        nn.GRUCell(3, 4)(cr.zeros((2, 3)), cr.zeros((1, 4)))
    with pytest.raises(cr.DTypeError, match="a pair"):
        nn.LSTMCell(3, 4)(cr.zeros((2, 3)), cr.zeros((2, 4)))
