"""`torch.compile(backend="corundum")` against eager PyTorch."""

import copy
import gc
import subprocess
import sys
import threading
import weakref
from importlib.metadata import entry_points

import pytest

import corundum as cr

torch = pytest.importorskip("torch")
nn, F, close = torch.nn, torch.nn.functional, torch.testing.assert_close


def fast(function, **settings):
    return torch.compile(function, backend=cr.pytorch.backend, **settings)


def same(ours, theirs):
    close(ours, theirs, atol=2e-5, rtol=1e-4, check_stride=True)


def mlp():
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))


def convnet():
    return nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True))


@pytest.fixture
def runs(monkeypatch):
    """The blueprints that have run."""
    from corundum.compiler.blueprint import Blueprint  # noqa: PLC0415

    found, run = [], Blueprint.run
    monkeypatch.setattr(Blueprint, "run", lambda self, *args: found.append(self) or run(self, *args))
    return found


def test_the_name_is_registered():
    (entry,) = entry_points(group="torch_dynamo_backends", name="corundum")
    assert entry.load() is cr.pytorch.backend
    model, x = mlp(), torch.randn(4, 8)
    with torch.no_grad():
        same(torch.compile(model, backend="corundum", mode="max-autotune")(x), model(x))


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="not 'frozen'"):
        fast(mlp(), options={"frozen": True})(torch.ones(4, 8))


def test_a_call_is_one_blueprint_whose_result_survives_the_next(runs):
    model, x = mlp(), torch.randn(4, 8)
    run = fast(model)
    with torch.no_grad():
        first = run(x)
        runs.clear()
        second = run(-x)
        assert len(runs) == 1
        same([first, second], [model(x), model(-x)])


def fused_step(model):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(model.parameters(), lr=0.1, fused=True).step()


def test_no_change_to_a_weight_is_missed():
    model, x = mlp(), torch.randn(4, 8)
    run = fast(model)
    changes = [
        fused_step,
        lambda m: m[0].weight.data.add_(0.1),
        lambda m: m[2].weight.detach().numpy().fill(0.3),
        lambda m: setattr(m[0].weight, "data", m[0].weight.data * 2),
        lambda m: setattr(m[2], "weight", nn.Parameter(torch.randn(8, 8))),
        lambda m: m.load_state_dict(mlp().state_dict()),
    ]
    with torch.no_grad():
        run(x)
        for change in changes:
            change(model)
            same(run(x), model(x))


def test_freezing_packs_and_folds_once_for_each_module(runs):
    models, x = [convnet().eval() for _ in range(2)], torch.randn(2, 3, 6, 6)
    plain, *frozen = fast(models[0]), *(fast(model, options={"freezing": True}) for model in models)
    with torch.no_grad():
        for model in models:
            model[1].running_var.uniform_(0.5, 2)
        plain(x)
        kernels = runs[-1].kernels
        for _ in range(2):
            same([run(x) for run in frozen], [model(x) for model in models])
        assert runs[-1].kernels < kernels
        models[0][0].weight.data.zero_()  # PyTorch cannot tell, so the packed weights stay.
        assert frozen[0](x).any()
        models[0].load_state_dict(models[1].state_dict())
        same(frozen[0](x), models[1](x))


@pytest.mark.parametrize("freezing", [False, True])
def test_a_deleted_model_is_freed(freezing):
    model = mlp()
    with torch.inference_mode():
        fast(model, options={"freezing": freezing})(torch.ones(4, 8))
    weight = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_training_follows_eager_pytorch(layout):
    models = [model := convnet().to(memory_format=layout), copy.deepcopy(model)]
    optimizers = [torch.optim.SGD(each.parameters(), 0.1, momentum=0.9, fused=True) for each in models]
    forwards = [fast(models[0]), models[1]]
    for _ in range(2):
        batches = [torch.randn(2, 3, 6, 6).to(memory_format=layout) for _ in range(2)]
        for forward, optimizer in zip(forwards, optimizers, strict=True):
            optimizer.zero_grad()
            one, other = map(forward, batches)  # Two forward passes before one backward.
            assert one.is_contiguous(memory_format=layout)
            (one * other).mean().backward()
            optimizer.step()
        same(*([x.grad for x in each.parameters()] for each in models))
        same(*(each.state_dict() for each in models))
    assert not models[0][1].running_mean.requires_grad


def test_gradients_of_inputs_and_tied_weights_share_no_memory():
    layer = nn.Linear(8, 8)

    def function(a, b, unused):
        return layer(layer(a + b)).sigmoid(), unused * 2, a > 0

    found = []
    for each in (fast(function), function):
        torch.manual_seed(1)
        a, b, unused = (torch.randn(4, 8, requires_grad=True) for _ in range(3))
        layer.zero_grad()
        result = each(a, b, unused)[0]
        result.sum().backward(retain_graph=True)
        result.sum().backward()
        with pytest.raises(RuntimeError, match="a second time"):
            result.sum().backward()
        assert unused.grad is None
        found.append([a.grad, b.grad, layer.weight.grad])
    same(*found)


def test_writing_to_a_result_or_an_input_does_not_spoil_the_gradient():
    x = torch.randn(8, requires_grad=True)
    data = torch.randn(8)
    (expected,) = torch.autograd.grad((x * data).sigmoid().mul(2).sum(), x)
    result = fast(lambda x, data: (x * data).sigmoid())(x, data).mul_(2)
    data.zero_()
    same(torch.autograd.grad(result.sum(), x)[0], expected)


def test_what_backward_cannot_do_raises():
    model, x = mlp(), torch.randn(4, 8)
    loss = fast(model)(x).sum()
    with torch.no_grad():
        model[2].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_gradients_of_gradients():
    model, x = mlp(), torch.randn(4, 8, requires_grad=True)

    def penalized(forward):
        (slope,) = torch.autograd.grad(forward(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [model[0].weight, model[2].weight])

    with pytest.warns(cr.pytorch.FallbackWarning, match="create_graph"):
        same(penalized(fast(model)), penalized(model))


def test_batched_and_forward_mode_gradients():
    run, x = fast(lambda x: x.sin() * 2), torch.randn(4)
    with pytest.warns(cr.pytorch.FallbackWarning, match="a batch of gradients"):
        close(torch.autograd.functional.jacobian(run, x, vectorize=True), torch.diag(x.cos() * 2))
    dual = torch.autograd.forward_ad
    with dual.dual_level(), pytest.warns(cr.pytorch.FallbackWarning, match="forward-mode"):
        same(dual.unpack_dual(run(dual.make_dual(x, torch.ones(4)))).tangent, x.cos() * 2)


def test_a_slice_that_is_whole_only_in_the_example():
    def function(x):
        return (F.pad(x, (0, (4 - x.shape[1] % 4) % 4)) + 1)[:, : x.shape[1]]

    run = fast(function, dynamic=True)
    for x in (torch.randn(3, 8), torch.randn(3, 6)):
        same(run(x), function(x))


def test_varying_sizes_and_floats_are_traced_twice():
    model, graphs = mlp(), []

    def function(x, scale):
        return model(x).reshape(x.shape[0] * x.shape[1], -1) * scale / x.shape[1], x.shape[1] + 1

    def counting(graph, inputs):
        graphs.append(graph)
        return cr.pytorch.backend(graph, inputs)

    run = torch.compile(function, backend=counting)
    for batch, length, scale in [(2, 3, 0.5), (3, 5, 0.25), (4, 6, 2.0), (3, 7, 3.0)]:
        x = torch.randn(batch, length, 8)
        (ours, count), (theirs, expected) = run(x, scale), function(x, scale)
        same(ours, theirs)
        same(*(torch.autograd.grad(y.square().sum(), model[0].weight) for y in (ours, theirs)))
        assert count == expected
    assert len(graphs) == 2


def test_results_have_the_strides_and_aliases_of_eager_code():
    def function(x):
        y = x * 2
        return (x + 1).T, (x + 2)[:, 1], (x + 3)[0].expand(3, 4), y, y[1:], x.T, y.clone(), y.clone(), x.clone()

    x = torch.randn(3, 4)
    copies = x.clone(), x.clone()
    ours, theirs = fast(function)(copies[0]), function(copies[1])
    same(ours, theirs)
    for results in (ours, theirs):
        for position in (4, 5, 6, 8):
            results[position].add_(position)
    same([*ours, copies[0]], [*theirs, copies[1]])


def writes(x, state):
    y = x * 2
    row, left, right = y[0], y[:, :2], y.narrow(1, 2, 2)
    y[:, 1] = 5
    y.T[2].mul_(x[:, 0])
    right.diagonal().add_(1)
    y.view(-1)[::5] += row[:3].sum()
    with torch.no_grad():
        left.clamp_(-1, 1)
    state[1:].add_(y.detach().sum())
    z = torch.zeros(4)
    torch.add(state[0], 1 + state[1:2].expand(4), out=z)
    return (row + z).unsqueeze_(0), left * right


def test_writes_reach_every_alias():
    found = []
    for function in (fast(writes), writes):
        torch.manual_seed(1)
        x, state = torch.randn(3, 4, requires_grad=True), torch.ones(3)
        results = function(x, state)
        found.append([*results, state, torch.autograd.grad(sum(y.sum() for y in results), x)[0].contiguous()])
        assert not state.requires_grad
    same(*found)


def test_arguments_that_overlap_a_written_one_go_to_pytorch():
    def function(a, b):
        a.add_(1)
        return a + b

    run, x = fast(function), torch.zeros(5)
    same(run(torch.zeros(4), torch.zeros(4)), torch.ones(4))
    with pytest.warns(cr.pytorch.FallbackWarning, match="shares memory"):
        same(run(x[:4], x[1:]), torch.tensor([2.0, 2, 2, 1]))
    memory = torch.zeros(5).numpy()  # Each view gets a storage of its own.
    same(run(torch.from_numpy(memory[:4]), torch.from_numpy(memory[1:])), torch.tensor([2.0, 2, 2, 1]))


def test_what_corundum_lacks_stays_in_pytorch_visibly(runs):
    model = mlp()

    def function(x):
        hidden = model(x)
        spectrum = torch.fft.rfft(hidden).abs()
        return spectrum.tanh() + hidden[:, :5]

    x, run = torch.randn(4, 8), fast(function)
    with pytest.warns(cr.pytorch.FallbackWarning, match=r"fft_rfft.*complex64.*test_backend.py:\d+  spectrum = "):
        ours = run(x)
    assert len(runs) == 2
    assert any("fft_rfft" in each.operator for each in cr.pytorch.fallbacks())
    same(ours, theirs := function(x))
    same(*(torch.autograd.grad(y.sum(), model[0].weight) for y in (ours, theirs)))


def test_a_custom_gradient_and_a_transform_are_kept():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, grad):
            return -grad

    x = torch.randn(8, requires_grad=True)
    with pytest.warns(cr.pytorch.FallbackWarning, match="autograd_function_apply"):
        fast(lambda x: Reversed.apply(x * 2).sum())(x).backward()
    same(x.grad, torch.full((8,), -2.0))
    with pytest.warns(cr.pytorch.FallbackWarning, match="the whole graph"):
        same(fast(torch.func.grad(lambda x: x.square().sum()))(x.detach()), 2 * x.detach())


def test_dropout_follows_the_seed_of_pytorch():
    run, x = fast(nn.Dropout(0.5)), torch.ones(1000, requires_grad=True)
    state = cr.random.get_state()
    torch.manual_seed(3)
    first, second = run(x), run(x)
    torch.manual_seed(3)
    assert torch.equal(run(x), first)
    assert not torch.equal(first, second)
    assert 400 < first.count_nonzero() < 600
    same(torch.autograd.grad(first.sum(), x)[0], first)
    assert cr.random.get_state() == state


def test_modes_inside_and_outside_a_graph():
    layer = nn.Linear(8, 8)

    def function(x):
        with torch.no_grad():
            target = layer(x)
        with torch.autocast("cpu", torch.bfloat16):
            half = layer(x)
        return target, half, layer(x) * target

    x = torch.randn(4, 8)
    ours, theirs = fast(function)(x), function(x)
    close(ours, theirs, atol=0.02, rtol=0.02)
    assert [y.requires_grad for y in ours] == [False, True, True]
    same(*(torch.autograd.grad(y[2].sum(), layer.weight) for y in (ours, theirs)))
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        close(fast(layer)(x), layer(x), atol=0.02, rtol=0.02)
    assert torch.is_grad_enabled()
    assert not torch.is_autocast_enabled("cpu")


def test_integers_bools_and_bad_indices():
    table = nn.Embedding(10, 4)

    def function(ids, mask):
        return table(ids).masked_fill(~mask[..., None], 0), (ids * mask).sum(1), ids.int()[:0]

    ids, run = torch.tensor([[1, 9, 3]]), fast(function)
    same(run(ids, ids > 2), function(ids, ids > 2))
    with pytest.raises(IndexError):
        run(ids + 1, ids > 2)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_is_one_kernel_where_dynamo_allows_it(kind, runs):
    layer, x = kind(8, 8, batch_first=True), torch.randn(2, 40, 8)
    with torch._dynamo.config.patch(allow_rnn=True):
        ours = fast(lambda x: layer(x)[0])(x)
    assert runs[-1].kernels < 20
    same(ours, theirs := layer(x)[0])
    same(*(torch.autograd.grad(y.sum(), layer.weight_hh_l0) for y in (ours, theirs)))


def test_pytorchs_own_transformer_layer():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 5, 8)
    with torch.no_grad():
        close(fast(layer)(x), layer(x), atol=2e-5, rtol=1e-4)


def test_threads_may_call_at_once_on_the_threads_of_pytorch():
    model, results = nn.Linear(256, 256).requires_grad_(False), {}
    run, inputs = fast(model), torch.randn(3, 128, 256)
    run(inputs[0])

    def work(number):
        torch.set_num_threads(3)
        results[number] = [run(inputs[number]) for _ in range(5)][-1]

    before, threads = torch.get_num_threads(), [threading.Thread(target=work, args=(i,)) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.set_num_threads(before)
    same(torch.stack([results[number] for number in range(3)]), model(inputs))


def test_gradients_flow_through_writes_into_new_and_detached_tensors():
    def function(x):
        filled, constant, hidden = torch.zeros(2, 4), torch.tensor([1.0, 2, 3, 4]), x * 3
        filled[0] = x
        constant *= x
        detached = hidden.detach()
        detached[1:] += x[1:].sin()  # The values reach `hidden`, and their gradient does not.
        return filled, constant, detached * 2, hidden + 1

    x = torch.randn(4, requires_grad=True)
    for ours, theirs in zip(fast(function)(x), function(x), strict=True):
        same(ours, theirs)
        same(*(torch.autograd.grad(y.sum(), x, retain_graph=True) for y in (ours, theirs)))


def test_a_hook_and_a_sparse_gradient_are_left_to_pytorch():
    table = nn.Embedding(5, 2, sparse=True)

    def function(ids):
        hidden = table(ids) * 2
        before = hidden.sin()
        hidden.register_hook(lambda grad: grad * 3)
        return (before + hidden).sum()

    ids = torch.tensor([1, 3])
    with pytest.warns(cr.pytorch.FallbackWarning, match="sparse gradients"):
        loss = fast(function)(ids)
    close(*(torch.autograd.grad(y, table.weight) for y in (loss, function(ids))))


def test_backward_and_the_optimizer_inside_a_compiled_function():
    models, x = [model := nn.Linear(8, 8), copy.deepcopy(model)], torch.randn(4, 8)

    def step(model, optimizer):
        model(x).square().mean().backward()
        optimizer.step()

    for model, run in zip(models, (fast(step), step), strict=True):
        run(model, torch.optim.Adam(model.parameters(), lr=0.1))
    same(*(model.state_dict() for model in models))


@pytest.mark.skipif(sys.platform != "linux", reason="It counts the threads in /proc.")
def test_corundum_starts_no_threads_beside_those_of_pytorch():
    script = """
import os, torch, corundum as cr
torch.set_num_threads(3), cr.set_num_threads(3)
torch.ones(1 << 20).sum()
x, count = cr.asarray(torch.ones(256, 256).numpy()), len(os.listdir("/proc/self/task"))
with cr.pytorch.shared_threads():
    print((x @ x).numpy().min(), len(os.listdir("/proc/self/task")) - count)
print((x @ x).numpy().min(), len(os.listdir("/proc/self/task")) - count)
"""
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert printed.split() == ["256.0", "0", "256.0", "2"]


def test_a_cache_is_updated_in_place(runs):
    def function(cache, strided, position, row):
        before = cache[0].clone()
        cache.index_copy_(0, position, row * 2)
        strided += 1
        return before

    run, row, found = fast(function), torch.randn(1, 64), []
    for each in (run, function):
        cache, wide = torch.zeros(4096, 64), torch.zeros(3, 4)
        results = [each(cache, wide.T[::2], torch.tensor([position]), row) for position in (0, 7)]
        found.append([cache, wide, *results, cache._version > 0])
    close(*found)
    assert runs[-1].aliases
    assert runs[-1].bytes_moved < cache.nbytes


def test_the_default_dtype_is_heeded():
    torch.set_default_dtype(torch.float64)
    try:
        same(fast(lambda x: x + torch.ones(3) / 3)(torch.zeros(3)), torch.ones(3) / 3)
    finally:
        torch.set_default_dtype(torch.float32)
