"""A call that is written for PyTorch, by position or by keyword, means the same here or is refused."""

from inspect import Parameter, signature

import pytest

import corundum as cr
from corundum import data, nn


def test_layers_take_their_input_by_name():
    x = cr.random.normal(size=(2, 3, 4))
    for layer in (nn.Linear(4, 2), nn.ReLU(), nn.LayerNorm(4), nn.Conv1d(3, 2, 1), nn.Sequential(nn.Tanh())):
        assert layer(input=x).tolist() == layer(x).tolist()


def positional(function):
    """The names, or None where the signature is hidden in C or behind `*args`."""
    try:
        parameters = [each for each in signature(function).parameters.values() if each.name != "self"]
    except ValueError:
        return None
    if parameters and parameters[0].kind is Parameter.VAR_POSITIONAL:
        return None
    return [each.name for each in parameters if each.kind is Parameter.POSITIONAL_OR_KEYWORD]


def pairs(torch):
    modules = {nn: torch.nn, nn.functional: torch.nn.functional, nn.init: torch.nn.init, nn.utils: torch.nn.utils}
    for module, twin in (modules | {data: torch.utils.data}).items():
        for name in set(module.__all__) & set(dir(twin)):
            ours, theirs = getattr(module, name), getattr(twin, name)
            if callable(ours):
                yield name, ours, theirs
            if hasattr(ours, "forward"):
                yield f"{name}.forward", ours.forward, theirs.forward


def test_arguments_have_pytorchs_names_in_pytorchs_order():
    compared, different = 0, {}
    for name, *functions in pairs(pytest.importorskip("torch")):
        ours, theirs = map(positional, functions)
        if ours is not None and theirs is not None:
            compared += 1
            if any(one != other for one, other in zip(ours, theirs, strict=False)):
                different[name] = ours, theirs
    assert compared > 200
    assert different == {}
