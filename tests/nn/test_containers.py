import pytest

import corundum as cr
from corundum import nn


def times(factor):
    return nn.Activation("linear", factor, 1)


def test_sequential_applies_its_modules_in_order_even_if_one_repeats():
    double = times(2)
    assert nn.Sequential(double, times(3), double)(cr.asarray(1.0)).item() == ((1 * 2 + 1) * 3 + 1) * 2 + 1


def test_names_survive_slicing():
    named = nn.Sequential({"a": nn.Linear(1, 1), "b": nn.ReLU(), "c": nn.Linear(1, 1, bias=False)})
    assert list(named[1:].state_dict()) == ["c.weight"]
    assert named[-1] is named.c
    tail = nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.Sigmoid())
    assert [type(layer) for layer in tail] == [nn.Tanh, nn.Sigmoid]


def test_a_module_list_is_edited_like_a_list():
    a, b, c, d = (nn.Linear(1, 1, bias=False) for _ in range(4))
    layers = nn.ModuleList([a]).append(b).insert(0, c)
    layers += [d]
    assert list(layers) == [c, a, b, d]
    del layers[1]
    assert layers.pop() is d
    layers[0] = a
    assert dict(layers.named_children()) == {"0": a, "1": b}
    assert list(layers[1:].state_dict()) == ["0.weight"]


def test_bad_input():
    with pytest.raises(TypeError, match="Unpack"):
        nn.Sequential([nn.ReLU()])
    with pytest.raises(TypeError, match="holds modules"):
        nn.Sequential(nn.ReLU)
    with pytest.raises(IndexError, match="Index 1 .* 1 modules"):
        nn.Sequential(nn.ReLU())[1]
    with pytest.raises(NotImplementedError, match="ModuleList"):
        nn.ModuleList()(cr.ones(1))
