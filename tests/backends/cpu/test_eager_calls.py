from unittest import mock

import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional
from corundum.primitives.elementwise.arithmetic import Add
from corundum.primitives.elementwise.gelu import Gelu
from corundum.primitives.nn.pooling import MaxPool
from corundum.primitives.nn.recurrence import Recurrence
from graphs import normal


@pytest.mark.parametrize(
    ("primitive", "function", "rows", "in_numpy"),
    [
        (Add, lambda x: x + x, 64, True),
        (Add, lambda x: x + x, 1024, False),
        (Gelu, functional.gelu, 2, True),
        (Gelu, functional.gelu, 64, False),
        (MaxPool, lambda x: functional.max_pool2d(x, 2), 64, False),
        (Recurrence, lambda x: nn.GRU(4, 4)(x.reshape(-1, 1, 4)), 8, False),
    ],
    ids=["small sum", "large sum", "tiny gelu", "small gelu", "small pooling", "long narrow recurrence"],
)
def test_the_slower_a_reference_is_the_sooner_a_kernel_takes_over(primitive, function, rows, in_numpy):
    with mock.patch.object(primitive, "reference", autospec=True, side_effect=primitive.reference) as reference:
        function(cr.asarray(normal(rows, 4, 4, 4)))
    assert reference.called == in_numpy
