from functools import partial

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim

modes = pytest.mark.parametrize("mode", [lambda function: function, cr.compile], ids=["eager", "compiled"])

FINE, OVERFLOWING = np.float32([3, 4]), np.float32([3, 3e38])


def trainer(scaler, kind=optim.Adam, between=lambda optimizer: None):
    """Parameters, their optimizer, and a step in which the first parameter's gradient is the argument."""
    first, second = nn.Parameter([1.0, 2.0]), nn.Parameter([5.0])
    optimizer = kind([first, second], lr=0.5)

    def step(grad):
        optimizer.zero_grad()
        scaler.scale((first * grad).sum() + second.sum()).backward()
        between(optimizer)
        scaler.step(optimizer)
        scaler.update()

    return (first, second), optimizer, step


def contents(parameters, optimizer):
    return [(x.tolist(), {name: value.tolist() for name, value in optimizer.state[x].items()}) for x in parameters]


@modes
@pytest.mark.parametrize("kind", [optim.Adam, partial(optim.SGD, momentum=0.9, dampening=0.5), optim.LAMB, optim.FTML])
def test_an_overflowed_step_changes_nothing_but_the_scale(kind, mode):
    scaler = cr.GradScaler(init_scale=64)
    *scaled, step = trainer(scaler, kind)
    *plain, plain_step = trainer(cr.GradScaler(enabled=False), kind)
    step = mode(step)
    for grad, scale in [(OVERFLOWING, 32), (FINE, 32), (FINE * np.nan, 16), (-FINE, 16), (OVERFLOWING, 8)]:
        step(grad)
        assert scaler.get_scale() == scale
    plain_step(FINE), plain_step(-FINE)
    assert contents(*scaled) == contents(*plain)
    assert (scaler.skipped_steps, getattr(step, "retraces", [])) == (3, [])


@modes
def test_the_scale_grows_after_unbroken_steps_and_resumes(mode):
    scaler, resumed = cr.GradScaler(init_scale=4, growth_factor=4, growth_interval=2), cr.GradScaler()
    step, scales = mode(trainer(scaler)[2]), []
    for grad in (FINE, OVERFLOWING, FINE, FINE, FINE):
        step(grad)
        scales.append(scaler.get_scale())
    assert scales == [4, 2, 2, 8, 8]
    resumed.load_state_dict(scaler.state_dict())
    mode(trainer(resumed)[2])(FINE)
    assert resumed.get_scale() == 32


def test_the_scale_never_becomes_infinite():
    scaler = cr.GradScaler(init_scale=2.0**127, growth_interval=1)
    trainer(scaler)[2](FINE * 0)
    assert scaler.get_scale() == 2.0**127


@modes
def test_an_overflow_at_the_floor_is_reported_and_training_can_go_on(mode):
    scaler = cr.GradScaler(init_scale=3, min_scale=2)
    parameters, _, step = trainer(scaler, optim.SGD)
    step = mode(step)
    step(OVERFLOWING)
    with pytest.raises(FloatingPointError, match="loss scale at its floor of 2"):
        step(OVERFLOWING)
    step(FINE)
    assert (parameters[0].tolist(), scaler.get_scale()) == ([-0.5, 0], 2)


@modes
def test_a_static_scale_stays_and_still_skips(mode):
    scaler = cr.GradScaler(init_scale=8, growth_interval=1, dynamic=False)
    parameters, _, step = trainer(scaler, optim.SGD)
    step = mode(step)
    step(OVERFLOWING), step(FINE)
    assert (parameters[0].tolist(), scaler.get_scale(), scaler.skipped_steps) == ([-0.5, 0], 8, 1)


@modes
def test_gradients_are_clipped_after_unscaling(mode):
    scaler = cr.GradScaler()

    def clip(optimizer):
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"][0], 2.5)

    parameters, _, step = trainer(scaler, optim.SGD, clip)
    step = mode(step)
    step(OVERFLOWING), step(FINE)
    np.testing.assert_allclose(parameters[0], [0.25, 1], rtol=1e-5)


@modes
def test_each_optimizer_skips_alone_and_update_may_stay_outside(mode):
    scaler, parameters = cr.GradScaler(init_scale=8), [nn.Parameter([1.0, 2.0]) for _ in range(2)]
    optimizers = [optim.SGD([parameter], lr=1) for parameter in parameters]

    @mode
    def step(*grads):
        for parameter, optimizer, grad in zip(parameters, optimizers, grads, strict=True):
            optimizer.zero_grad()
            scaler.scale((parameter * grad).sum()).backward()
            scaler.step(optimizer)

    for _ in range(2):
        step(FINE, OVERFLOWING)
        scaler.update()
    assert ([parameter.tolist() for parameter in parameters], scaler.get_scale()) == ([[-5, -6], [1, 2]], 2)


@modes
def test_scaling_saves_a_gradient_that_float16_would_lose(mode):
    def gradient(scaler):
        layer = nn.Linear(1, 1, bias=False)
        optimizer = optim.SGD(layer.parameters())

        def step():
            with cr.autocast(dtype=cr.float16):
                loss = layer(cr.ones((1, 1))).sum() * 2.0**-28
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

        mode(step)()
        return layer.weight.grad.item()

    assert (gradient(cr.GradScaler(enabled=False)), gradient(cr.GradScaler())) == (0, 2.0**-28)


def test_a_users_optimizer_is_skipped_too_unless_it_rebinds_its_state():
    class Plain(optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.data -= parameter.grad

    class Rebinding(Plain):
        def step(self):
            self.latest = self.param_groups[0]["params"][0].grad

    parameters, _, step = trainer(cr.GradScaler(), Plain)
    step = cr.compile(step)
    step(OVERFLOWING), step(FINE)
    assert parameters[0].tolist() == [-2, -2]
    with pytest.raises(cr.TraceError, match="sets .*latest"):
        cr.compile(trainer(cr.GradScaler(), Rebinding)[2])(FINE)


def test_calls_out_of_order_and_bad_settings_raise():
    scaler, optimizer = cr.GradScaler(), optim.SGD([nn.Parameter([1.0])])
    with pytest.raises(RuntimeError, match="no step"):
        scaler.update()
    scaler.step(optimizer)
    for again in (scaler.step, scaler.unscale_):
        with pytest.raises(RuntimeError, match="already"):
            again(optimizer)
    scaler.update(4)
    assert scaler.get_scale() == 4
    for name, value in {"init_scale": 0, "growth_factor": 1, "backoff_factor": 1, "growth_interval": 0}.items():
        with pytest.raises(ValueError, match=name):
            cr.GradScaler(**{name: value})
    with pytest.raises(ValueError, match="it lacks"):
        scaler.load_state_dict({})
