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
    with pytest.raises(IndexError, match="Index 1 .* 1 entries"):
        nn.Sequential(nn.ReLU())[1]
    with pytest.raises(NotImplementedError, match="ModuleList"):
        nn.ModuleList()(cr.ones(1))


def test_a_module_dict_is_a_dict_of_children():
    table = nn.ModuleDict({"b": nn.Linear(1, 1, bias=False), "a": nn.ReLU()})
    table.update([("c", nn.PReLU())])
    table["a"] = nn.Tanh()
    assert list(table.eval()) == ["b", "a", "c"]
    assert list(table.state_dict()) == ["b.weight", "c.weight"]
    assert isinstance(table.pop("a"), nn.Tanh)
    assert ("a" in table, "training" in table, len(table)) == (False, False, 2)
    with pytest.raises(KeyError):
        table["a"]
    with pytest.raises(ValueError, match="already has an attribute 'train'"):
        table["train"] = nn.ReLU()
    with pytest.raises(TypeError, match="holds modules"):
        table["d"] = abs


def test_a_compiled_step_sees_an_entry_change():
    table = nn.ModuleDict({"first": nn.ReLU()})
    step = cr.compile(lambda x: [layer(x) for layer in table.values()])
    assert [out.item() for out in step(cr.asarray(-2.0))] == [0]
    table.update({"first": nn.Identity(), "second": nn.Hardtanh()})
    assert [out.item() for out in step(cr.asarray(-2.0))] == [-2, -1]


def test_containers_of_parameters_train_plain_tensors_too():
    kept = nn.Parameter(cr.ones(2))
    model = nn.ModuleList([nn.ParameterList([kept, cr.zeros(3)]), nn.ParameterDict({"z": cr.ones(4), "a": cr.ones(1)})])
    model[0].append(cr.ones(5))
    del model[0][1]
    assert {name: x.size for name, x in model.named_parameters()} == {"0.0": 2, "0.1": 5, "1.a": 1, "1.z": 4}
    assert list(model[1]) == ["a", "z"]
    assert model[0][0] is kept
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert repr(model[0]) == "ParameterList(\n  (0): Parameter(float32[2])\n  (1): Parameter(float32[5])\n)"


def test_a_list_shows_alike_neighbours_once():
    layers = nn.ModuleList([nn.ReLU(), nn.ReLU(), nn.ReLU(), nn.Tanh()])
    assert repr(layers) == "ModuleList(\n  (0-2): 3 x ReLU()\n  (3): Tanh()\n)"
