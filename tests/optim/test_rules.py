"""The rules beyond SGD and Adam, each against its published formula in NumPy."""

from functools import partial

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from optim.descent import START, descend, gradients


def adamw(weight_decay=0.01):
    p, m, v = START, 0, 0
    for t, (lr, g) in enumerate(gradients(), 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        p = p * (1 - lr * weight_decay) - lr * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return p


def rmsprop(alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False, maximize=False):
    p, m, v, b = START, 0, 0, 0
    for lr, g in gradients():
        g = (-g if maximize else g) + weight_decay * p
        m, v = alpha * m + (1 - alpha) * g, alpha * v + (1 - alpha) * g**2
        b = momentum * b + g / (np.sqrt(v - centered * m**2) + eps)
        p = p - lr * b
    return p


def ftml(betas=(0.6, 0.999), eps=1e-8, weight_decay=0):
    p, d, v, z, (beta1, beta2) = START, 0, 0, 0, betas
    for t, (lr, g) in enumerate(gradients(), 1):
        g = g + weight_decay * p
        v = beta2 * v + (1 - beta2) * g**2
        earlier, d = d, (1 - beta1**t) / lr * (np.sqrt(v / (1 - beta2**t)) + eps)
        z = beta1 * z + (1 - beta1) * g - (d - beta1 * earlier) * p
        p = -z / d
    return p


def ftrl(l1=0.01, beta=1, weight_decay=0):
    p, z, n = START, 0, 0
    for lr, g in gradients():
        z, n = z + g - (np.sqrt(n + g**2) - np.sqrt(n)) * p / lr, n + g**2
        p = -np.sign(z) * np.maximum(abs(z) - l1, 0) / ((beta + np.sqrt(n)) / lr + weight_decay)
    return p


def lamb(weight_decay=0, lower_bound=0, upper_bound=np.inf, bias_correction=True):
    p, m, v = START, 0, 0
    for t, (lr, g) in enumerate(gradients(), 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        first, second = (1 - 0.9**t, 1 - 0.999**t) if bias_correction else (1, 1)
        u = m / first / (np.sqrt(v / second) + 1e-6) + weight_decay * p
        p = p - lr * np.clip(np.linalg.norm(p), lower_bound, upper_bound) / np.linalg.norm(u) * u
    return p


def signum(momentum=0.9, weight_decay=0, decoupled_decay=0):
    p, m = START, 0
    for lr, g in gradients():
        m = momentum * m - (1 - momentum) * (g + weight_decay * p)
        p = (1 - lr * decoupled_decay) * p + lr * np.sign(m)
    return p


def darknet(momentum=0.9, weight_decay=1e-4, batch=1, loss_scale=1):
    p, u = START, 0
    for lr, g in gradients():
        u = u - g / loss_scale - weight_decay * batch * p
        p, u = p + lr / batch * u, momentum * u
    return p


CASES = [
    (optim.AdamW, adamw, {}),
    (optim.AdamW, adamw, {"weight_decay": 0}),
    (optim.RMSprop, rmsprop, {}),
    (optim.RMSprop, rmsprop, {"alpha": 0.7, "eps": 0.1, "centered": True}),
    (optim.RMSprop, rmsprop, {"momentum": 0.8, "weight_decay": 0.2, "maximize": True}),
    (optim.FTML, ftml, {}),
    (optim.FTML, ftml, {"betas": (0.3, 0.8), "eps": 0.1, "weight_decay": 0.2}),
    (optim.FTRL, ftrl, {}),
    (optim.FTRL, ftrl, {"l1": 2, "beta": 0.5, "weight_decay": 0.3}),
    (optim.LAMB, lamb, {}),
    (optim.LAMB, lamb, {"weight_decay": 0.2, "upper_bound": 1, "bias_correction": False}),
    (optim.LAMB, lamb, {"lower_bound": 10}),
    (optim.Signum, signum, {}),
    (optim.Signum, signum, {"momentum": 0.5, "weight_decay": 0.4, "decoupled_decay": 0.2}),
    (optim.SignSGD, lambda weight_decay: signum(0, 0, weight_decay), {"weight_decay": 0.3}),
    (optim.DarknetSGD, darknet, {}),
    (optim.DarknetSGD, darknet, {"momentum": 0.5, "weight_decay": 0.1, "batch": 8, "loss_scale": 4}),
]
KINDS = list(dict.fromkeys(kind for kind, _, _ in CASES))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("kind", "formula", "settings"), CASES)
def test_steps_follow_the_formula(kind, formula, settings, compiled):
    np.testing.assert_allclose(descend(kind, settings, compiled), formula(**settings), rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_is_one_pass_in_place(kind):
    parameter = nn.Parameter(cr.ones(100_000))
    parameter.grad = cr.ones(100_000)
    optimizer = kind([parameter])
    blueprint = cr.compile(optimizer.step).blueprint()
    written = 1 + sum(x.shape == parameter.shape for x in optimizer.state[parameter].values())
    read = (written + 1) * (2 if kind is optim.LAMB else 1)  # Its norms come first.
    assert blueprint.bytes_moved == pytest.approx((read + written) * 400_000, rel=0.01)
    assert blueprint.arena_bytes < 10_000
    assert len(blueprint.aliases) >= written


@pytest.mark.parametrize("kind", KINDS)
def test_a_narrow_parameter_survives_zeros_and_resumes_from_float32_state(kind):
    def stepped(parameter, optimizer, lr):
        parameter.grad = cr.asarray([0, 1e-4, 3], dtype=cr.float16)
        optimizer.param_groups[0]["lr"] = lr
        optimizer.step()
        return parameter.tolist()

    parameter = nn.Parameter(cr.ones(3, dtype=cr.float16))
    optimizer = kind([parameter])
    assert stepped(parameter, optimizer, 0.0) == [1, 1, 1]
    assert np.isfinite(stepped(parameter, optimizer, 0.01)).all()
    assert {x.dtype for x in optimizer.state[parameter].values()} <= {cr.float32, cr.int64}
    twin = nn.Parameter(parameter.copy())
    resumed = kind([twin])
    resumed.load_state_dict(optimizer.state_dict())
    assert stepped(twin, resumed, 0.01) == stepped(parameter, optimizer, 0.01)


def test_darknet_decays_only_matrices():
    matrix, vector = nn.Parameter([[2.0]]), nn.Parameter([2.0])
    matrix.grad, vector.grad = cr.zeros((1, 1)), cr.zeros(1)
    optimizer = optim.DarknetSGD([matrix, vector], lr=0.5, momentum=0.5, weight_decay=0.25, batch=4)
    optimizer.step()
    assert (matrix.item(), vector.item(), optimizer.state[matrix]["updates"].item()) == (1.75, 2, -1)


def test_lamb_moves_a_parameter_of_zeros_and_keeps_one_whose_gradient_is():
    zeros, idle = nn.Parameter([0.0]), nn.Parameter([2.0])
    zeros.grad, idle.grad = cr.ones(1), cr.zeros(1)
    optim.LAMB([zeros, idle], lr=0.5).step()
    assert (zeros.item(), idle.item()) == (pytest.approx(-0.5, rel=1e-5), 2)


def test_centred_rmsprop_survives_a_steady_gradient():
    parameter = nn.Parameter(cr.zeros(64))
    parameter.grad = cr.linspace(0.1, 3, 64)
    optimizer = optim.RMSprop([parameter], alpha=0.3, centered=True)
    for _ in range(40):
        optimizer.step()
    assert np.isfinite(parameter).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(optim.RMSprop, alpha=1), "RMSprop: alpha .* less than 1"),
        (partial(optim.FTML, betas=(0.5,)), "FTML: betas must be two"),
        (partial(optim.FTRL, l1=-1), "FTRL: l1"),
        (partial(optim.LAMB, lower_bound=2, upper_bound=1), "upper_bound must be"),
        (partial(optim.Signum, momentum=1), "Signum: momentum"),
        (partial(optim.DarknetSGD, batch=0), "batch must be above 0"),
        (lambda x: optim.Adam(x).load_state_dict(optim.AdamW(x).state_dict()), "use AdamW"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make([nn.Parameter([1.0])])
