"""Whole models learn on a GPU what they learn on the CPU."""

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.nn.functional import cross_entropy
from graphs import assert_close, normal
from graphs import labels as kernel_labels


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.gru = nn.Embedding(9, 8), nn.GRU(8, 8, batch_first=True)
        self.attend, self.norm = nn.MultiheadAttention(8, 2, dropout=0.2, batch_first=True), nn.LayerNorm(8)

    def forward(self, tokens):
        x = self.gru(self.embed(tokens))[0]
        return self.norm(x + self.attend(x, x, x, need_weights=False)[0])[:, -1]


def images():
    layers = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(72, 8))


def dense():
    return nn.Linear(6, 8)


def stepper(model, optimizer):
    def step(x, labels):
        optimizer.zero_grad()
        loss = cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def on(device, x):
    return cr.asarray(x, device=device), cr.asarray(np.arange(len(x)), device=device)


@pytest.mark.parametrize(
    ("make", "x"),
    [(images, normal(4, 3, 6, 6)), (Sequences, np.arange(12).reshape(4, 3) % 9)],
    ids=["images", "sequences"],
)
def test_compiled_training_equals_the_cpus(gpu, make, x):
    found = []
    for device in (gpu, "cpu"):
        cr.manual_seed(1)
        model = make().to(device)
        step = stepper(model, optim.SGD(model.parameters(), lr=0.05))
        step = cr.compile(step) if device == gpu else step  # Small eager calls on the CPU run the references.
        losses = [step(*on(device, x)) for _ in range(5)]
        assert device == "cpu" or (step.blueprint().host_steps, step.retraces) == ((), [])
        found.append([*losses, cr.random.get_state(), *model.state_dict().values()])
    for actual, expected in zip(*found, strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)


def test_half_precision_attention_trains_through_cudnn_in_a_captured_step(gpu):
    found = []
    for device in (gpu, "cpu"):
        x = cr.asarray(normal(2, 5, 2, 8), dtype=cr.float16, device=device).requires_grad_()

        def step(x=x):
            heads = x.swapaxes(1, 2)
            (gradient,) = cr.grad(nn.functional.scaled_dot_product_attention(heads, heads, heads).sum(), [x])
            x.data.copy_(x.detach() - gradient / 16)

        step = cr.compile(step) if device == gpu else step
        for _ in range(5):
            step()
        assert device == "cpu" or "cuDNN attention_gradient" in kernel_labels(step.blueprint())
        found.append(x.detach().numpy())
    assert_close(*found, 5e-3)


@pytest.mark.parametrize("wrap", [lambda f: f, cr.compile], ids=["eager", "compiled"])
def test_the_optimizers_state_follows_the_model(gpu, wrap):
    found = []
    for route in (("cpu", gpu, gpu, "cpu"), ("cpu",) * 4):
        cr.manual_seed(1)
        model = dense()
        optimizer = optim.AdamW(model.parameters(), lr=0.1)
        step = wrap(stepper(model, optimizer))
        for device in route:
            model.to(device)
            step(*on(device, normal(4, 6)))
            assert {x.device for x in optimizer.state[model.weight].values()} == {device}
        found.append(model.weight.numpy())
    assert_close(*found, 1e-5)


@pytest.mark.parametrize("home", ["cuda", "cpu"])
def test_loss_scaling_skips_an_overflow_inside_the_graph(gpu, home):
    model = dense().to(gpu)
    optimizer, scaler = optim.SGD(model.parameters(), lr=0.1), cr.GradScaler(home, 2.0**22, min_scale=2.0**12)

    @cr.compile
    def step(x, labels):
        optimizer.zero_grad()
        with cr.autocast("cuda", cr.float16):
            loss = cross_entropy(model(x), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    losses = [step(*on(gpu, normal(4, 6))).item() for _ in range(12)]
    skipped = scaler.skipped_steps
    assert 3 < skipped < 10
    assert len(set(losses[: skipped + 1])) == 1
    assert losses[-1] < losses[0]
    assert scaler.get_scale() == 2.0 ** (22 - skipped)
    weight = model.weight.tolist()
    with pytest.raises(FloatingPointError, match="floor"):  # noqa: PT012
        for _ in range(12):
            step(*on(gpu, normal(4, 6) * np.nan))
    assert model.weight.tolist() == weight


def test_a_rule_may_skip_its_update_by_a_rate_that_is_on_the_cpu(gpu):
    x = cr.ones(3, device=gpu, requires_grad=True)
    x.grad, optimizer = cr.ones(3, device=gpu), optim.FTRL([x], lr=0.0)
    optimizer.step()
    assert x.tolist() == [1, 1, 1]


def test_a_gradient_whose_squares_overflow_is_clipped(gpu):
    x = cr.ones(2, device=gpu, requires_grad=True)
    x.grad = cr.asarray([3e30, 4e30], device=gpu)
    assert nn.utils.clip_grad_norm_(x, 1.0).item() == pytest.approx(5e30)
    assert x.grad.tolist() == pytest.approx([0.6, 0.8])


def test_the_tf32_switch_traces_again(gpu):
    function, x = cr.compile(lambda x: x @ x), cr.asarray(normal(8, 8), device=gpu)
    exact = function(x).numpy()
    cr.cuda.set_tf32(True)
    assert_close(function(x).numpy(), exact, 2e-3)
    assert function.retraces == ["the back end's settings changed"]
