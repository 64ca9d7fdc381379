import copy
import pickle

import numpy as np

import corundum as cr
from corundum import nn
from corundum.nn.parameter import without_values
from corundum.nn.parametrization import mix_in, own_class, parametrize
from graphs import normal


class Doubled(nn.Module):
    def __init__(self, half):
        super().__init__()
        self.half_of_it = nn.Parameter(half)

    def forward(self):
        return 2 * self.half_of_it


class Negating:
    def forward(self, x):
        return -super().forward(x)


def doubled_layer():
    parametrize(layer := nn.Linear(3, 2, bias=False), "weight", Doubled(normal(2, 3)))
    return layer


def test_a_read_computes_the_tensor_in_one_module_alone():
    layer, x = doubled_layer(), normal(4, 3)
    layer(cr.asarray(x)).sum().backward()
    ((name, half),) = layer.named_parameters()
    assert name == "weight.half_of_it"
    np.testing.assert_allclose(half.grad.numpy(), 2 * x.sum(0)[None].repeat(2, 0), rtol=1e-6)
    assert (type(layer).__name__, own_class(layer)) == ("Linear", nn.Linear)
    assert "weight" not in vars(nn.Linear)


def test_a_compiled_step_follows_the_source_and_its_replacement():
    layer, x = doubled_layer(), normal(4, 3)
    step = cr.compile(layer)
    for factor in (2, 4):
        np.testing.assert_allclose(step(x).detach().numpy(), factor * x @ normal(2, 3).T, atol=1e-5)
        layer.get_submodule("weight").half_of_it.data *= 2
    layer.weight = nn.Parameter(normal(2, 3))
    np.testing.assert_allclose(step(x).detach().numpy(), x @ normal(2, 3).T, atol=1e-5)


def test_copies_keep_sources_and_mixins():
    mix_in(layer := doubled_layer(), Negating)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):  # noqa: S301
        assert type(twin) is type(layer)
        assert next(twin.parameters()) is not next(layer.parameters())
        np.testing.assert_allclose(twin(cr.eye(3)).detach().numpy(), -2 * normal(2, 3).T)


def test_containers_keep_a_computed_entry_in_its_place():
    entries = [cr.full((1,), float(n)) for n in (1, 2, 3)]
    listed, keyed = nn.ParameterList(entries), nn.ParameterDict(zip("abc", entries, strict=True))
    parametrize(listed, "1", Doubled([10.0]))
    parametrize(keyed, "b", Doubled([10.0]))
    assert [x.item() for x in listed] == [x.item() for x in keyed.values()] == [1, 20, 3]
    assert (len(listed), listed[1].item(), listed[2].item(), keyed["b"].item()) == (3, 20, 3, 20)


def test_layers_that_are_built_for_a_loader_draw_nothing_and_keep_their_layouts():
    state = cr.random.get_state()
    with without_values():
        hollow = nn.Conv2d(3, 4, 2)
    np.testing.assert_array_equal(cr.random.get_state(), state)
    usual = nn.Conv2d(3, 4, 2)
    assert usual.weight.detach().numpy().any()
    assert not hollow.weight.detach().numpy().any()
    hollow.load_state_dict(usual.state_dict())
    np.testing.assert_array_equal(hollow.weight.detach().numpy(), usual.weight.detach().numpy())
    assert hollow.weight.detach().numpy().strides == usual.weight.detach().numpy().strides
