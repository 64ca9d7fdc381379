import copy
from functools import partial

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim

RULES = [partial(optim.Adam, lr=0.1, amsgrad=True), partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.5)]


def vector():
    return nn.Parameter([1.0, 2.0])


def stepper(optimizer):
    def step():
        optimizer.zero_grad()
        sum((x * x).sum() for group in optimizer.param_groups for x in group["params"]).backward()
        optimizer.step()

    return step


@pytest.mark.parametrize("compiled", [False, True])
def test_replacing_a_group_by_a_plain_dict_raises_before_any_update(compiled):
    a, b = vector(), vector()
    optimizer = optim.SGD([{"params": [a]}, {"params": [b]}], lr=0.25)
    step = cr.compile(stepper(optimizer)) if compiled else stepper(optimizer)
    step()
    optimizer.param_groups[1] = {**optimizer.param_groups[1], "lr": 0.5}
    with pytest.raises(TypeError, match=r"param_groups\[1\].update"):
        step()
    assert a.tolist() == b.tolist() == [0.5, 1]


def test_groups_have_their_own_settings_and_may_be_added_later():
    a, b, c = vector(), vector(), vector()
    optimizer = optim.SGD([{"params": [a]}, {"params": b, "lr": 0.5, "name": "head"}], lr=0.25)
    step = cr.compile(stepper(optimizer))
    step()
    assert (a.tolist(), b.tolist()) == ([0.5, 1], [0, 0])
    optimizer.add_param_group({"params": [c], "maximize": True})
    step()
    assert (a.tolist(), c.tolist()) == ([0.25, 0.5], [1.5, 3])


@pytest.mark.parametrize("rule", RULES)
def test_a_step_is_traced_once_whatever_the_schedule(rule):
    optimizer = rule([vector()], weight_decay=0.1)
    step = cr.compile(stepper(optimizer))
    for rate in (0.1, 0.2, 0.3):
        optimizer.param_groups[0].update(lr=rate, weight_decay=rate)
        step()
    assert step.retraces == []


def test_a_compiled_step_follows_a_term_that_is_switched_on():
    parameter = vector()
    optimizer = optim.SGD([parameter], lr=0.25)
    step = cr.compile(stepper(optimizer))
    step()
    optimizer.param_groups[0]["weight_decay"] = 1.0
    step()
    assert parameter.tolist() == [0.125, 0.25]


def test_a_parameter_without_a_gradient_has_no_state_and_stays():
    trained, frozen = vector(), vector().requires_grad_(False)
    optimizer = optim.Adam([trained, frozen], weight_decay=0.1)
    cr.compile(stepper(optimizer))()
    assert frozen.tolist() == [1, 2]
    assert list(optimizer.state_dict()["state"]) == [0]


def test_zero_grad_and_closures():
    parameter = vector()
    optimizer = optim.SGD([parameter], lr=1)

    def closure():
        loss = parameter.sum()
        loss.backward()
        return loss

    with cr.no_grad():
        assert optimizer.step(closure).item() == 3
    assert parameter.tolist() == [0, 1]
    optimizer.zero_grad(set_to_none=False)
    assert parameter.grad.tolist() == [0, 0]
    optimizer.zero_grad()
    assert parameter.grad is None


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("steps_before", [0, 2])
def test_training_resumes_from_a_state_dict_even_in_a_step_that_is_already_compiled(rule, steps_before):
    parameter = vector()
    optimizer = rule([parameter])
    step = cr.compile(stepper(optimizer))
    for _ in range(steps_before):
        step()
    saved, weights = optimizer.state_dict(), parameter.detach()
    step(), step()
    expected = parameter.tolist()
    optimizer.param_groups[0]["lr"] = 5.0
    optimizer.load_state_dict(saved)
    parameter.data.copy_(weights)
    step(), step()
    assert parameter.tolist() == expected


def test_loaded_arrays_take_the_layout_of_their_parameter():
    layer = nn.Conv2d(2, 3, 2, bias=False)
    optimizer = optim.Adam(layer.parameters())
    values = np.arange(24.0).reshape(3, 2, 2, 2)
    state = {0: {"step": np.float32(7), "exp_avg": values, "exp_avg_sq": values}}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    entry = optimizer.state[layer.weight]
    assert (entry["step"].dtype, entry["step"].item(), entry["exp_avg"].tolist()) == (cr.int64, 7, values.tolist())
    assert np.asarray(entry["exp_avg"]).strides == np.asarray(layer.weight).strides


def test_a_failed_load_changes_nothing():
    optimizer = optim.Adam([vector()])
    stepper(optimizer)()
    other = optim.Adam([nn.Parameter(cr.ones(3))], lr=0.5)
    stepper(other)()
    for state, message in [
        (other.state_dict(), r"parameter 0 is float32\[2\], but its exp_avg is float32\[3\]"),
        (optim.Adam([vector(), vector()]).state_dict(), r"groups of \[1\] .* groups of \[2\]"),
        (optim.SGD([vector()]).state_dict(), "lacks amsgrad, betas, eps"),
        ({}, "'state' and 'param_groups'"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(state)
    assert optimizer.param_groups[0]["lr"] == 1e-3
    assert optimizer.state_dict()["state"][0]["exp_avg"].shape == (2,)


def test_a_deep_copy_goes_on_alone():
    parameter = vector()
    optimizer = optim.Adam([parameter], lr=0.1)
    stepper(optimizer)()
    twin, twins_optimizer = copy.deepcopy((parameter, optimizer))
    stepper(optimizer)()
    assert twin.tolist() != parameter.tolist()
    stepper(twins_optimizer)()
    assert twin.tolist() == parameter.tolist()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: optim.SGD(iter([])), ValueError, "SGD was given no parameters"),
        (lambda: optim.SGD(vector()), TypeError, "model.parameters"),
        (lambda: optim.SGD(nn.Linear(1, 1)), TypeError, "model.parameters"),
        (lambda: optim.SGD([np.ones(2)]), TypeError, "trains tensors"),
        (lambda: optim.SGD([vector() * 2]), RuntimeError, "was computed"),
        (lambda: optim.SGD([vector()] * 2), ValueError, "twice"),
        (lambda: optim.SGD([vector()], lr=-1), ValueError, "SGD: lr must be at least 0"),
        (lambda: optim.SGD([{"params": [vector()], "lr": float("nan")}]), ValueError, "SGD: lr"),
        (lambda: optim.SGD([vector()], nesterov=True), ValueError, "nesterov needs a momentum"),
        (lambda: optim.Adam([vector()], betas=(0.9, 1)), ValueError, "betas .* less than 1"),
        (lambda: optim.Adam([vector()], lr="1e-3"), TypeError, "lr must be a number"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_changing_sets_of_gradients_compile_only_each_shape():
    parameters = [vector() for _ in range(4)]
    optimizer, before = optim.SGD(parameters, lr=1), len(optim.optimizer._update.retraces)
    for count in (1, 2, 3):
        for parameter in parameters[:count]:
            parameter.grad = cr.ones(2)
        optimizer.step()
    assert [parameter[0].item() for parameter in parameters] == [-2, -1, 0, 1]
    assert len(optim.optimizer._update.retraces) <= before + 1
