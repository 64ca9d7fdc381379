import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_follows, draw


@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 5), (2, 3, 2, 4, 5)])
@pytest.mark.parametrize(
    ("mode", "numpy_mode"),
    [("constant", "constant"), ("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")],
)
def test_modes(shape, mode, numpy_mode):
    widths = [(0, 0)] * (len(shape) - 2) + [(3, 0), (1, 2)]
    assert_follows(lambda x: F.pad(x, (1, 2, 3, 0), mode), lambda x: np.pad(x, widths, numpy_mode), draw(*shape))


def test_negative_widths_cut():
    x = cr.asarray([1, 2, 3, 4])
    assert F.pad(x, (-1, 2), value=9).tolist() == [2, 3, 4, 9, 9]
    assert F.pad(x, (-2, 2), "reflect").tolist() == [3, 4, 3, 2]
    assert F.pad(x, (-1, 2), "circular").tolist() == [2, 3, 4, 2, 3]
    assert F.pad(x, (-1, -1)).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((1, 1, 1),), "two numbers for each"),
        (((-3, -2),), "cuts off more"),
        (((4, 0), "reflect"), "needs an axis of at least 5"),
        (((1, 1), "reflect", 2), "takes no value"),
        (((1, 1), "edge"), "mode must be one of"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        F.pad(cr.ones((2, 4)), *arguments)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(
    ("kind", "mode"), [("Zero", "constant"), ("Reflection", "reflect"), ("Replication", "edge"), ("Circular", "wrap")]
)
def test_each_layer_pads_its_axes_in_its_mode(kind, mode, axes):
    layer, x = getattr(nn, f"{kind}Pad{axes}d"), draw(2, 3, 4, 3)
    widths = [(0, 0)] * (4 - axes) + [(2, 0), (0, 1), (1, 2)][-axes:]
    np.testing.assert_array_equal(layer((1, 2, 0, 1, 2, 0)[: 2 * axes])(cr.asarray(x)), np.pad(x, widths, mode))
    with pytest.raises(ValueError, match=f"one number or {2 * axes}"):
        layer((1, 2, 3))


def test_a_constant_layer_has_a_value():
    assert nn.ConstantPad1d(1, 7)(cr.asarray([1, 2])).tolist() == [7, 1, 2, 7]
