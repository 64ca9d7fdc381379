"""A model that keeps one token computes only that one, and keeps PyTorch's values and gradients."""

import numpy as np
import pytest

import corundum as cr
from symbolic import assert_symbolic

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
WIDTH = 16


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.norm = function, nn.LayerNorm(WIDTH)
        self.a, self.b, self.c = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        return self.function(self, x)


def encoder(m, x, causal=False):
    query, key = (layer(x).unflatten(2, (2, -1)).transpose(1, 2) for layer in (m.a, m.b))
    mask = None if causal else x[:, None, :, :1] * x[:, None, None, :, 1]
    mixed = F.scaled_dot_product_attention(query, key, key, mask, is_causal=causal)
    x = m.norm(x + mixed.transpose(1, 2).flatten(2))
    return x + F.gelu(m.c(x))


def merged(m, x):
    rows = m.a(x.view(-1, WIDTH))
    return (rows * (rows * rows).mean(-1, keepdim=True).rsqrt()).view(x.shape)


def both(m, x):
    y = m.a(x)
    return y[:, 0] + y.sum(1)


CASES = {  # With how many of its linear layers see every token.
    "first": (lambda m, x: encoder(m, x)[:, 0], 1),
    "last of causal": (lambda m, x: encoder(m, x, causal=True)[:, -1:], 2),
    "merged axes": (lambda m, x: merged(m, x)[:, -2, :], 0),
    "one sample": (lambda m, x: merged(m, x)[1], 0),
    "across tokens": (lambda m, x: m.b((y := m.a(x)) - y.mean(1, keepdim=True))[:, 2], 1),
    "mixed by a reshape": (lambda m, x: m.a(x).view(x.shape[0], WIDTH, -1)[:, :, 1], 1),
    "partly detached": (lambda m, x: m.b((y := m.a(x)) * y.detach())[:, 0], 0),
    "a feature": (lambda m, x: m.norm(m.a(x))[:, :, 0], 1),
    "also whole": (both, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_values_gradients_and_work(name):
    (function, whole_layers), x = CASES[name], torch.randn(3, 7, WIDTH)
    imported = cr.from_torch(model := Model(function), x)
    torch.testing.assert_close(torch.from_dlpack(imported(x.numpy()).detach()), model(x))
    sizes = {"b": 3, "n": 7}, {"b": 4, "n": 6}
    assert_symbolic(imported, f"b,n,{WIDTH}", sizes, planned=False)
    with cr.no_grad():
        flops = cr.compile(imported).blueprint(x.numpy()).flops
    assert flops // (2 * x.numel() * WIDTH) == whole_layers


def test_an_argument_that_was_computed_in_the_step_gets_its_gradient():
    imported, layer = cr.from_torch(Model(lambda m, x: m.a(x)[:, 0]), torch.ones(2, 5, WIDTH)), cr.nn.Linear(3, WIDTH)

    def gradient(x):
        hidden = layer(x)
        return cr.grad(imported(hidden).sum(), [hidden])[0]

    x = cr.random.normal(size=(2, 5, 3))
    np.testing.assert_allclose(cr.compile(gradient)(x).numpy(), gradient(x).numpy(), atol=1e-6)


def test_the_back_end_gives_the_token_with_eager_strides_and_zeros_between():
    torch.compiler.reset()
    model, x = Model(lambda m, x: m.a(x)[:, 1]), torch.randn(3, 5, WIDTH)
    ours, theirs = torch.compile(model, backend=cr.pytorch.backend)(x), model(x)
    torch.testing.assert_close(ours, theirs, check_stride=True)
    assert not ours.as_strided((4 * WIDTH,), (1,), WIDTH).any()
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), model.a.weight) for y in (ours, theirs)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_file_is_narrowed_too(tmp_path):
    model, x = Model(CASES["across tokens"][0]), torch.randn(3, 7, WIDTH)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=False)
    run = cr.compile(cr.onnx.load(tmp_path / "model.onnx"))
    with cr.no_grad():
        torch.testing.assert_close(torch.from_dlpack(run(x.numpy())), model(x))
    assert run.blueprint().flops // (2 * x.numel() * WIDTH) == 1
