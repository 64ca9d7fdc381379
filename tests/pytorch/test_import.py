"""`from_torch` against eager PyTorch."""

import collections
import copy
import dataclasses
import inspect
import numbers
import pickle
import random

import numpy as np
import pytest

import corundum as cr

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
Unsupported = cr.pytorch.UnsupportedModelError


def same(ours, theirs):
    np.testing.assert_allclose(np.asarray(ours.detach()), theirs.detach().numpy(), atol=2e-5, rtol=1e-4, strict=True)


class Lambda(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def convnet():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4, 2))


def restored(module):
    """It has no PyTorch code to go back to."""
    return pickle.loads(pickle.dumps(module))  # noqa: S301


def test_state_dict_tied_weights_and_the_way_back():
    model = Lambda(
        lambda m, ids: m.head(m.table(ids) * m.scale + m.shift), table=nn.Embedding(7, 4), head=nn.Linear(4, 7)
    )
    model.head.weight, model.again, model.shift = model.table.weight, model.head, torch.ones(4)
    model.register_buffer("scale", torch.full((4,), 2.0), persistent=False)
    model.head.bias.requires_grad_(False)
    ours, ids = cr.from_torch(model, torch.tensor([[1, 2]])), torch.tensor([[1, 2, 6], [0, 0, 3]])
    assert list(ours.state_dict()) == list(model.state_dict())
    assert [(k, x.requires_grad) for k, x in ours.named_parameters()] == [
        (k, x.requires_grad) for k, x in model.named_parameters()
    ]
    assert ours.head.weight is ours.table.weight
    cr.square(ours(ids)).sum().backward()
    model(ids).square().sum().backward()
    same(ours.table.weight.grad, model.table.weight.grad)
    before = model.table.weight.detach().clone()
    cr.optim.SGD(ours.parameters(), lr=0.01).step()
    assert torch.equal(model.table.weight, before)
    model.load_state_dict({key: torch.from_dlpack(x) for key, x in ours.state_dict().items()})
    same(ours(ids), model(ids))
    ours.head.weight = cr.nn.Parameter(ours.table.weight.copy())
    with pytest.raises(Unsupported, match="tied"):
        ours(ids)


def test_both_modes_and_every_size_without_pytorch():
    model = convnet().eval()
    ours = restored(cr.from_torch(model, torch.randn(1, 3, 8, 8)))
    assert not ours.training
    assert not model.training
    for training, shape in [(True, (4, 3, 6, 9)), (False, (1, 3, 5, 5)), (False, (20, 3, 7, 4))]:
        x = torch.randn(shape)
        same(ours.train(training)(x.numpy()), model.train(training)(x))
    for key, value in model.state_dict().items():
        same(ours.state_dict()[key], value)
    with pytest.raises(cr.ShapeError):
        ours(cr.ones((1, 2, 8, 8)))
    ours.train()[1].eval()
    with pytest.raises(Unsupported, match="mixture of modules"):
        ours(x)


def test_one_fused_step_trains_as_pytorch_does():
    model = convnet()
    ours = cr.from_torch(model, torch.randn(1, 3, 8, 8))
    optimizer, theirs = cr.optim.SGD(ours.parameters(), lr=0.1), torch.optim.SGD(model.parameters(), lr=0.1)

    @cr.compile
    def step(x, labels):
        optimizer.zero_grad()
        loss = cr.nn.functional.cross_entropy(ours(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    for batch, training in ((3, True), (3, True), (3, False)):
        ours.train(training)
        x, labels = torch.randn(batch, 3, 6, 6), torch.arange(batch) % 2
        theirs.zero_grad()
        (loss := F.cross_entropy(model.train(training)(x), labels)).backward()
        theirs.step()
        same(step(x.numpy(), labels.numpy()), loss)
    assert not step.blueprint().host_steps
    for key, x in model.state_dict().items():
        same(ours.state_dict()[key], x)


def test_fit_and_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    ours = cr.from_torch(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 2)), torch.ones(1, 4))
    x = np.random.default_rng(0).standard_normal((128, 4), np.float32)
    result = cr.fit(ours, (x, (x[:, 0] > 0).astype(np.int64)), epochs=8, batch_size=32, lr=0.05, progress=False)
    assert result.history[-1]["accuracy"] > 0.85
    cr.onnx.export(ours, x[:1], tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x})
    same(ours(x), torch.from_numpy(found))


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Scores:
    best: Pair
    rest: dict


class Keywords(nn.Module):
    def forward(self, x, extras=None, *, scale=2, negate=False, **others):
        y = (-x if negate else x) * scale + (extras["shifts"][0] if extras else 0) + others.get("more", 0)
        return Scores(Pair(*y.max(1)), {"all": [y, None], "count": x.shape[0] * 2, "name": "scores"})


def test_the_signature_and_the_structure_of_the_result():
    model, x = Keywords(), torch.randn(3, 4)
    ours = cr.from_torch(model, (x[:1],), {"extras": {"shifts": [x[0]]}, "scale": 3})
    assert inspect.signature(ours.forward) == inspect.signature(model.forward)
    saved, extras = restored(ours), {"shifts": [x[1]]}
    result = cr.compile(saved)(x.numpy(), {"shifts": [x[1].numpy()]}, negate=False, scale=3)
    expected = model(x, extras, scale=3)
    assert type(result).__name__ == "Scores"
    same(result.best.second, expected.best.second)
    same(result.rest["all"][0], expected.rest["all"][0])
    assert (result.rest["all"][1], result.rest["count"], result.rest["name"]) == (None, 6, "scores")
    with pytest.raises(
        Unsupported, match=r"imported with the arguments \(x, extras, scale=3\), and is called with \(x\)"
    ):
        saved(x)
    with pytest.raises(TypeError, match="missing a required argument: 'x'"):
        ours(scale=3)
    # Where PyTorch is at hand, any other call is traced when it comes, in a compiled function too.
    same(
        cr.compile(ours)(x.numpy(), negate=True, more=x.numpy()).rest["all"][0],
        model(x, negate=True, more=x).rest["all"][0],
    )
    same(restored(ours)(x, negate=True, more=x).best.first, model(x, negate=True, more=x).best.first)


def test_a_branch_on_a_size_is_never_taken_wrongly():
    model = Lambda(lambda _, x: x.squeeze() * 2 if x.shape[1] % 2 else x[:, :4] / torch.tensor(x.shape[0]))
    ours = cr.from_torch(model, torch.ones(1, 3))
    saved, run = restored(ours), cr.compile(ours)
    for shape in [(1, 3), (4, 5)]:
        same(saved(x := torch.randn(shape)), model(x))
    with pytest.raises(Unsupported, match=r"needs .*inputs\[0\].shape\[1\].*\[\[4, 6\]\]"):
        saved(torch.ones(4, 6))
    for shape in [(2, 3), (3, 5), (3, 6), (4, 7), (2, 2)]:
        same(run((x := torch.randn(shape)).numpy()), model(x))


def test_other_dtypes_and_mixed_modes_are_traced_when_they_come():
    model, x = convnet(), torch.randn(2, 3, 5, 5, dtype=torch.float64)
    ours = copy.deepcopy(cr.from_torch(model, x.float())).double()
    ours[1].eval()
    model.double()[1].eval()
    same(ours(x), model(x))


def test_writes_to_arguments_and_assignments_to_buffers():
    def count(m, x):
        m.calls = m.calls + 1
        x[0] *= m.calls
        return x.sum()

    model = Lambda(count)
    model.register_buffer("calls", torch.tensor(1.0))
    ours, x = cr.from_torch(model, torch.ones(2, 2)), cr.ones((3, 2))
    assert model.calls == 1
    assert [float(run(x)) for run in (ours, cr.compile(ours))] == [8, 16]
    assert float(ours.calls) == 3


def test_a_custom_gradient_and_no_grad():
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(context, x, factor):
            context.save_for_backward(x)
            context.factor = factor / x.shape[0]
            return x.round()

        @staticmethod
        def backward(context, grad):
            return grad * context.saved_tensors[0] * context.factor, None

    def function(m, x):
        with torch.no_grad():
            target = m.layer(x)
        return Scaled.apply(m.layer(x), 3.0) * target

    model, x = Lambda(function, layer=nn.Linear(4, 4)), torch.randn(5, 4)
    ours = cr.from_torch(model, x[:2])
    for each in (ours, model):
        each(x).sum().backward()
    same(ours.layer.weight.grad, model.layer.weight.grad)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_takes_any_length(kind):
    model, x = kind(4, 6, 2, batch_first=True, bidirectional=True), torch.randn(3, 9, 4)
    same(restored(cr.from_torch(model, torch.ones(1, 2, 4)))(x)[0], model(x)[0])


def test_pytorchs_own_transformer():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    x, padding = torch.randn(3, 6, 8), torch.arange(6) > torch.tensor([[2], [5], [3]])
    ours = restored(cr.from_torch(model, x[:2, :4], {"src_key_padding_mask": padding[:2, :4]}))
    same(ours(x, src_key_padding_mask=padding), model(x, src_key_padding_mask=padding))


@pytest.mark.parametrize(
    ("function", "operator"),
    [
        (lambda _, x: torch.fft.rfft(x).abs(), "fft_rfft"),
        (lambda _, x: x[x > 0], "index.Tensor"),
        (lambda _, x: x.nonzero(), "nonzero"),
        (lambda _, x: x if x.sum() > 0 else -x, "item"),
        (lambda _, x: x * x.sum().item(), "item"),
    ],
)
def test_an_error_names_the_operator_and_the_line(function, operator):
    line = function.__code__.co_firstlineno
    with pytest.raises(
        Unsupported, match=rf"Lambda cannot be imported.* {operator}.* At test_import.py:{line}  \(lambda"
    ):
        cr.from_torch(Lambda(function), torch.ones(4))


def test_a_mode_that_cannot_be_imported_raises_when_it_is_used():
    model = Lambda(lambda m, x: x[x > 0] if m.training else x + 1).eval()
    ours = cr.from_torch(model, torch.ones(2))
    assert ours(cr.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(Unsupported, match="in training mode. index.Tensor"):
        ours.train()(cr.ones(3))


def test_what_a_graph_cannot_follow_is_refused():
    with pytest.raises(TypeError, match="takes a torch.nn.Module"):
        cr.from_torch(torch.relu, torch.ones(2))
    ours = cr.from_torch(nn.Sequential(nn.Linear(2, 2)), torch.ones(1, 2))
    with pytest.raises(Unsupported, match="import it by itself"):
        ours[0](cr.ones((1, 2)))
    setattr(ours, "0", cr.nn.Linear(2, 2))
    with pytest.raises(Unsupported, match="replaced"):
        ours(cr.ones((1, 2)))


def carries(m, x):
    m.state = x.mean() + (0 if m.state is None else m.state)
    return x + m.state


def counts(m, x):
    m.count += 1
    return x * (m.count > 100)


def remembers(m, x):
    return x + m.table.setdefault("first", x.sum())


def assigns_data(m, x):
    m.layer.bias.data = x[0]
    return m.layer(x)


def reverses(m, x):
    if (y := m.layer(x)).requires_grad:
        y.register_hook(torch.neg)
    return y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (carries, "self.state: it carries"),
        (counts, "self.count: it carries"),
        (remembers, "self.table.first: it carries"),
        (lambda _, x: x if random.random() < 2 else -x, "Python's or NumPy's generator"),
        (lambda m, x: x * m.generator.random(), "Python's or NumPy's generator"),
        (lambda m, x: x * m.layer.bias.tolist()[0], "tolist: its Python code needs the values"),
        (lambda _, x: torch.from_numpy(np.sin(x.numpy())), "numpy: its Python code needs the values"),
        (assigns_data, "An assignment to data"),
        (reverses, "register_hook"),
        (lambda m, x: m.layer.requires_grad_(False)(x), "requires_grad_"),
        (lambda m, x: torch.autograd.grad(m.layer(x).sum(), m.layer.bias), "autograd.grad"),
    ],
)
def test_what_a_graph_would_lose_is_refused_and_the_model_is_unharmed(function, message):
    model = Lambda(function, layer=nn.Linear(2, 2), state=None, count=0, table={}, generator=np.random.default_rng(0))
    bias = model.layer.bias.detach().clone()
    with pytest.raises(Unsupported, match=message):
        cr.from_torch(model, torch.ones(3, 2))
    assert (model.state, model.count, model.table, model.layer.bias.requires_grad) == (None, 0, {}, True)
    assert torch.equal(model.layer.bias, bias)


def test_a_tensor_made_of_the_models_tensors_follows_them():
    model = Lambda(lambda m, x: x * torch.tensor([m.scale, 1.0]))
    model.register_buffer("scale", torch.tensor(2.0))
    ours = cr.from_torch(model, torch.ones(2))
    ours.load_state_dict({"scale": np.float32(3)})
    assert ours(cr.ones(2)).tolist() == ours(cr.ones((1, 2)))[0].tolist() == [3, 1]


def test_caches_and_records_in_python_are_allowed():
    def function(m, x):
        if m.shape != x.shape:
            m.shape, m.grid = x.shape, torch.arange(x.shape[0])[:, None] * 1.0
        m.last = m.norm(x) + m.grid
        m.log.append(m.last)
        return m.last

    model = Lambda(function, norm=nn.BatchNorm1d(2), shape=None, grid=torch.empty(0), last=None, log=[])
    ours = restored(cr.from_torch(model, torch.ones(3, 2)))
    assert not model.log
    for x in (torch.randn(3, 2), torch.randn(5, 2)):
        same(ours(x), model(x))
    same(ours.norm.running_mean, model.norm.running_mean)


def test_hooks_on_gradients_and_weights_tied_through_their_memory_are_refused():
    for change, message in [
        (lambda m: m[1].register_full_backward_hook(print), "its '1': it has a hook"),
        (lambda m: m[1].bias.register_hook(print), "its 'bias': it has a hook"),
        (lambda m: setattr(m[1].weight, "data", m[0].weight.data.T), "shares memory with '1.weight'"),
    ]:
        change(model := nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)))
        with pytest.raises(Unsupported, match=message):
            cr.from_torch(model, torch.ones(1, 2))


def test_a_models_own_train_keeps_its_batch_norm_frozen(tmp_path):
    class Backbone(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)[0].eval()
            return self

    model, x = nn.Sequential(Backbone(nn.BatchNorm1d(2)), nn.BatchNorm1d(2)).eval(), torch.randn(4, 2)
    cr.from_torch(model, x).save(tmp_path / "model.safetensors")
    ours = cr.load_model(tmp_path / "model.safetensors").train()
    assert [part.training for part in ours.modules()] == [True, True, False, True]
    same(cr.compile(ours)(x.numpy()), model.train()(x))
    with pytest.raises(Unsupported, match="'momentum' would have no effect"):
        ours[1].momentum = 0.5


def test_a_write_reaches_an_array_and_equal_numbers_of_two_types_differ():
    ours = cr.from_torch(
        Lambda(lambda _, x, y, factor: (x.add_(1) + y) * factor), (torch.arange(2), torch.arange(2), 2)
    )
    array, tensor = np.arange(2), torch.arange(2)
    assert [ours(x, np.arange(2), n).dtype for x, n in ((array, 2), (tensor, np.float32(2)))] == [cr.int64, cr.float32]
    assert array.tolist() == tensor.tolist() == [1, 2]
    with pytest.raises(Unsupported, match="given twice"):
        ours(x := cr.arange(2), x, 2)


def test_sizes_that_pytorch_would_fix_stay_symbolic():
    def function(_, x):
        with torch.profiler.record_function("pools"):
            pooled = F.max_pool1d(x, 3, 2, 1), F.max_pool1d(x, x.size(2)), F.avg_pool2d(x[None], x.shape[1:])
        density = torch.distributions.Normal(x, x.exp()).log_prob(torch.linspace(0, 1, x.shape[2]))
        attended = F.scaled_dot_product_attention(x, x, x, is_causal=x.shape[1] > 1)
        return *pooled, density, attended, x.take_along_dim(x.argsort(2), 2)

    model, x = Lambda(function), torch.randn(4, 5, 9)
    for ours, theirs in zip(restored(cr.from_torch(model, torch.ones(2, 3, 6)))(x), model(x), strict=True):
        same(ours, theirs)


def test_a_size_is_an_int_to_isinstance():
    def function(_, x):
        n = x.shape[0]
        answers = isinstance(n, int), isinstance(n, numbers.Integral), isinstance(n / 2, float), isinstance(n, tuple)
        return x.new_ones(n) * sum(answer << place for place, answer in enumerate(answers))

    model, x = Lambda(function), torch.ones(5, 2)
    same(restored(cr.from_torch(model, torch.ones(3, 2)))(x), model(x))


@pytest.mark.parametrize(
    "use", [torch.Tensor.gather, torch.Tensor.index_select, lambda x, dim, index: x.scatter(dim, index, 1.0)]
)
def test_a_negative_index_raises_where_it_does_in_pytorch(use):
    ours = cr.from_torch(Lambda(lambda _, x, index: use(x, 0, index)), (torch.ones(4), torch.arange(2)))
    with pytest.raises(IndexError, match="-1 is out of range"):
        cr.compile(ours)(np.ones(4, np.float32), np.array([0, -1]))
