"""Layers that are spelled out become one primitive, and keep PyTorch's values and gradients."""

import math
from collections import Counter

import numpy as np
import pytest

from symbolic import Interpreted

torch = pytest.importorskip("torch")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

import corundum as cr  # noqa: E402
from aten_samples import name_of, ours  # noqa: E402
from corundum.aten import OPERATORS  # noqa: E402
from corundum.compiler.rewrite import eliminate_dead_code  # noqa: E402
from corundum.ir.graph import Graph, Input, Output  # noqa: E402
from corundum.jit.trace import Trace  # noqa: E402
from corundum.modes import tracing  # noqa: E402

F, LOWEST = torch.nn.functional, torch.finfo(torch.float32).min


def translated(function, arguments):
    """`function` by way of the table. The graph becomes plain data first, as a trace may not call PyTorch."""
    nodes = list(make_fx(function, pre_dispatch=True)(*arguments).graph.nodes)
    places = {node: slice(place) for place, node in enumerate(nodes)}

    def plain(x):
        return (
            [plain(each) for each in x]
            if isinstance(x, list | tuple)
            else places[x]
            if isinstance(x, torch.fx.Node)
            else ours(x)
        )

    calls = [
        (OPERATORS[name_of(node.target)], plain(node.args), {name: plain(x) for name, x in node.kwargs.items()})
        for node in nodes[len(arguments) : -1]
    ]
    last = plain(nodes[-1].args[0]).stop

    def run(*inputs):
        values = list(inputs)

        def given(x):
            return [given(each) for each in x] if isinstance(x, list) else values[x.stop] if isinstance(x, slice) else x

        for operator, args, kwargs in calls:
            values.append(operator(*given(args), **kwargs))
        return values[last]

    return run


def compared(function, *arguments, compiled=False, tolerance=2e-5):
    """How often the traced step has each primitive, once its results are known to be PyTorch's."""
    taped = [x.clone().requires_grad_(x.is_floating_point()) for x in arguments]
    out = function(*taped)
    weights = torch.randn(out.shape).to(out.dtype)
    wanted = out, *torch.autograd.grad(out, [x for x in taped if x.requires_grad], weights, materialize_grads=True)
    graph, got = traced(translated(function, arguments), arguments, ours(weights), compiled)
    for result, reference in zip(got, wanted[:1] if out.isnan().any() else wanted, strict=False):
        assert result.dtype == ours(reference.dtype)
        np.testing.assert_allclose(result.numpy().astype(float), reference.detach().double(), tolerance, tolerance)
    return Counter(node.primitive.name for node in graph.nodes)


def traced(run, arguments, weights, compiled=False):
    """The live part of the graph of `run` and its gradients, and their values."""

    def step(*inputs):
        inputs = [x.detach().requires_grad_() if cr.isdtype(x.dtype, "real floating") else x for x in inputs]
        out, leaves = run(*inputs), [x for x in inputs if x.requires_grad]
        found = cr.grad(out, leaves, weights, allow_unused=True)
        return [out, *(cr.zeros_like(x) if grad is None else grad for x, grad in zip(leaves, found, strict=True))]

    inputs, trace = list(map(ours, arguments)), Trace("step")
    with tracing(trace):
        outputs = [Output(x._live()._data) for x in step(*inputs)]
    for proxy in trace.proxies.values():
        trace.graph.inputs.append(Input(proxy.value, proxy.strided.strides))
    graph = eliminate_dead_code(Graph(trace.graph.inputs, trace.graph.nodes, outputs))
    if compiled:
        return graph, cr.compile(step)(*inputs)
    storages = Interpreted(graph, None).run([proxy.real._data for proxy in trace.proxies.values()])
    return graph, [cr.asarray(each.numpy()) for each in storages]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def heads(*batch):
    return torch.randn(*batch, 5, 4), torch.randn(*batch, 6, 4), torch.randn(*batch, 6, 3)


def hidden(*shape):
    """Some keys of most rows, and all the keys of one."""
    mask = torch.rand(*shape, 5, 6) < 0.4
    mask[..., 0], mask[..., 2, :] = False, True
    return mask


def bert(q, k, v, mask):
    return F.dropout(F.softmax(q @ k.transpose(-1, -2) / math.sqrt(4) + mask, -1), 0.1, False) @ v


def gpt2(q, k, v, mask):
    scores = q @ k.transpose(-1, -2) / torch.full([], 4**0.5, dtype=q.dtype)
    return F.softmax(torch.where(~mask, scores, torch.full([], LOWEST)), -1).type(v.dtype) @ v


def llama(q, k, v, mask):
    return F.softmax(q @ k.mT * 0.5 + mask, -1, dtype=torch.float32).to(q.dtype) @ v


def t5(q, k, v, bias, mask):
    scores = q @ k.mT
    scores += bias + mask
    return F.softmax(scores.float(), -1).type_as(scores) @ v


def swin(q, k, v, bias, mask):
    scores = ((q * 0.5) @ k.mT + bias.unsqueeze(0)).view(2, 3, 2, 5, 6) + mask.unsqueeze(1).unsqueeze(0)
    return scores.view(-1, 2, 5, 6).softmax(-1) @ v


def bloom(q, k, v, alibi, mask):
    scores = alibi.baddbmm(q, k.mT, beta=1.0, alpha=0.5).view(2, 3, 5, 6) + mask
    return torch.bmm(scores.softmax(-1).view(6, 5, 6), v)


def with_einsum(q, k, v):
    weights = (torch.einsum("bihd,bjhd->bhij", q.transpose(1, 2), k.transpose(1, 2)) * 0.3).softmax(-1)
    return torch.einsum("bhij,bjhd->bihd", weights, v.transpose(1, 2))


def filled(value):
    return lambda q, k, v, mask: ((q @ k.mT).masked_fill(mask, value) * 0.5).softmax(-1) @ v


def with_fixed_masks(function):
    return lambda q, k, v, *masks: function(q, k, v, *(x.detach() for x in masks))


ATTENTION = {
    "bert": lambda: (bert, *heads(2, 3), hidden(2, 1) * LOWEST),
    "bert, infinite mask": lambda: (bert, *heads(2, 3), torch.zeros(2, 1, 5, 6).masked_fill(hidden(2, 1), -math.inf)),
    "gpt2": lambda: (gpt2, *heads(2, 3), hidden(1, 1)),
    "t5": lambda: (t5, *heads(2, 3), torch.randn(1, 3, 5, 6), hidden(2, 1) * LOWEST),
    "vit": lambda: (lambda q, k, v: (q @ k.mT * 0.5).softmax(-1) @ v, *heads(2, 3)),
    "swin": lambda: (swin, *heads(6, 2), torch.randn(2, 5, 6), hidden(3) * -10.0),
    "bloom": lambda: (bloom, *heads(6), torch.randn(6, 1, 6), hidden(2, 1) * LOWEST),
    "einsum": lambda: (with_einsum, *heads(2, 3)),
    "learnt scale": lambda: (lambda q, k, v, s: (q @ k.mT * s).softmax(-1) @ v, *heads(2, 3), torch.randn(3, 1, 1)),
    "finite fill": lambda: (filled(-1e9), *heads(3), hidden()),
    "infinite fill": lambda: (filled(-math.inf), *heads(3), hidden(3) & (torch.arange(6) > 0)),
    "shared keys": lambda: (lambda q, k, v: (q @ k[:, :1].mT).softmax(-1) @ v[:, :1], *heads(2, 3)),
    "detached key": lambda: (lambda q, k, v: (q @ k.detach().mT).softmax(-1) @ v, *heads(3)),
    "detached scores": lambda: (lambda q, k, v: (q @ k.mT).detach().softmax(-1) @ v, *heads(3)),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention(name):
    function, *arguments = ATTENTION[name]()
    found = compared(with_fixed_masks(function), *arguments)
    assert (found["attention"], found["attention_gradient"]) == (1, 1)


@pytest.mark.parametrize("name", ["bert", "bert, infinite mask", "gpt2"])
def test_rows_that_are_all_masked_in_the_kernels(name):
    function, *arguments = ATTENTION[name]()
    assert compared(with_fixed_masks(function), *arguments, compiled=True)["attention"] == 1


@pytest.mark.parametrize(("name", "count"), [("t5", 0), ("learnt scale", 1)])
def test_training_keeps_the_weights_only_for_a_learnt_bias(name, count):
    assert compared(*ATTENTION[name]())["attention"] == count


def test_attention_in_half_precision():
    arguments = (x.bfloat16() for x in (*heads(2, 3), hidden(2, 1) * -1e30))
    assert compared(with_fixed_masks(llama), *arguments, tolerance=0.05)["attention"] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v, mask: (q @ k.mT).softmax(-2) @ v,
        lambda q, k, v, mask: (q @ k.mT).tanh().softmax(-1) @ v,
        lambda q, k, v, mask: (q @ k.mT * mask).softmax(-1) @ v,
        lambda q, k, v, mask: (q @ k.mT).masked_fill(mask, -3).softmax(-1) @ v,
        lambda q, k, v, mask: ((q @ k.mT).masked_fill(mask, LOWEST) + mask.flip(-1) * LOWEST).softmax(-1) @ v,
        lambda q, k, v, mask: (q @ k.mT).softmax(-1).masked_fill(mask, 0) @ v,
        lambda q, k, v, mask: (q @ k.mT).reshape(3, 6, 5).softmax(-1).reshape(3, 5, 6) @ v,
    ],
)
def test_what_only_resembles_attention_stays(function):
    assert not compared(function, *heads(3), hidden())["attention"]


def test_dropout_goes_into_attention():
    """Equal scores and a value that is the identity show the weights after dropout."""
    arguments = torch.zeros(4, 50, 2), torch.zeros(4, 40, 2), torch.eye(40).expand(4, 40, 40)
    run = translated(lambda q, k, v: F.dropout((q @ k.mT).softmax(-1), 0.25) @ v, arguments)
    cr.manual_seed(0)
    graph, (weights, *_) = traced(run, arguments, cr.ones((4, 50, 40)))
    assert [node.primitive.dropout for node in graph.nodes if node.primitive.name == "attention"] == [0.25]
    assert np.unique(weights.numpy()) == pytest.approx([0, 1 / 30])
    assert (weights.numpy() == 0).mean() == pytest.approx(0.25, abs=0.02)


def test_a_custom_gradient_is_kept():
    class Reversed(cr.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return -grad

    def run(q, k, v):
        return OPERATORS["matmul.default"](cr.nn.functional.softmax(Reversed.apply(q @ k.mT), -1), v)

    graph, _ = traced(run, heads(3), cr.ones((3, 5, 3)))
    assert "attention" not in [node.primitive.name for node in graph.nodes]


def convnext(x):
    mean = x.mean(1, keepdim=True)
    return (x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-6)


def with_variance(unbiased):
    return lambda x: (x - x.mean(-1, keepdim=True)) * torch.rsqrt(x.var(-1, unbiased=unbiased, keepdim=True) + 1e-5)


def over_other_axes(x):
    return (x - x.mean(1, keepdim=True)) / (x.var(2, unbiased=False, keepdim=True) + 1e-5).sqrt()


def with_fixed_mean(x):
    centred = x - x.mean(1, keepdim=True).detach()
    return centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt()


@pytest.mark.parametrize(
    ("function", "count"),
    [(convnext, 1), (with_variance(False), 1), (with_variance(True), 0), (over_other_axes, 0), (with_fixed_mean, 0)],
)
def test_layer_norm(function, count):
    found = compared(lambda x, weight: function(x) * weight, torch.randn(2, 4, 4, 5), torch.randn(4, 1, 1))
    assert (found["normalize"], found["normalize_gradient"]) == (count, count)


def test_rms_norm_has_no_more_steps_than_the_operator():
    arguments = torch.randn(3, 8), torch.randn(8)
    spelled = compared(lambda x, w: w * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)), *arguments)
    assert spelled <= compared(lambda x, w: F.rms_norm(x, (8,), w, 1e-6), *arguments)


@pytest.mark.parametrize(
    ("function", "recognized"),
    [
        (lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))), True),
        (lambda x: x * (torch.erf(x / 1.41421) + 1) / 2, True),
        (lambda x: 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0)))), True),
        (lambda x: 0.5 * x * (1.0 + torch.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))), True),
        (lambda x: x * 0.5 * (1.0 + torch.erf(x / 1.414)), False),
        (lambda x: x * 0.5 * (1.0 + torch.erf(x.detach() / math.sqrt(2.0))), False),
        (lambda x: 0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x))), False),
    ],
)
def test_gelu(function, recognized):
    found = compared(function, torch.randn(50) * 3)
    assert (found["erf"] + found["tanh"] == 0) == recognized


def test_a_border_of_zeros_becomes_the_padding_of_a_convolution():
    arguments = torch.randn(2, 3, 6, 7), torch.randn(4, 3, 3, 3)
    assert not compared(lambda x, w: F.conv2d(F.pad(x, (0, 1, 2, 1)), w, None, 2, 1), *arguments)["update_slice"]
    assert not compared(lambda x, w: F.conv2d(F.pad(x, (0, 1, 2, 1)), w, None, 2, "valid"), *arguments)["update_slice"]
    assert compared(lambda x, w: F.conv2d(F.pad(x, (0, 1, 2, 1), value=1.0), w), *arguments)["update_slice"]


def test_repeated_heads_are_not_copied():
    def grouped(q, k, v):
        k, v = (x[:, :, None].expand(2, 2, 3, *x.shape[2:]).reshape(2, 6, *x.shape[2:]) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v)

    found = compared(grouped, heads(2, 6)[0], *heads(2, 2)[1:])
    assert (found["attention"], found["broadcast_to"]) == (1, 0)
