"""Layers and losses against PyTorch's."""

import numpy as np
import pytest

from corundum import mxnet as mx
from corundum.mxnet import nd
from corundum.mxnet.gluon import loss, nn, rnn

torch = pytest.importorskip("torch")
T, F = torch.nn, torch.nn.functional


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours.asnumpy(), theirs.detach().numpy(), rtol=1e-4, atol=1e-5)


def copy_weights(block, module):
    """Both list their parameters in one order."""
    states = [x for x in module.state_dict().values() if x.ndim]
    for parameter, x in zip(block.collect_params().values(), states, strict=True):
        assert parameter.shape == x.shape
        x.copy_(torch.tensor(np.abs(normal(*x.shape)) if "var" in parameter.name else normal(*x.shape) / 2))
        parameter.set_data(nd.array(x.numpy()))


LAYERS = [
    (nn.Dense(3, "tanh"), T.Sequential(T.Flatten(), T.Linear(20, 3), T.Tanh()), 1),
    (nn.Dense(3, flatten=False, use_bias=False), T.Linear(5, 3, bias=False), 1),
    (nn.Conv1D(2, 2, dilation=2), T.Conv1d(4, 2, 2, dilation=2), 1),
    (nn.Conv2D(6, (3, 2), 2, 1, groups=2), T.Conv2d(4, 6, (3, 2), 2, 1, groups=2), 2),
    (nn.Conv3D(2, 2), T.Conv3d(4, 2, 2), 3),
    (nn.Conv2DTranspose(6, 3, 2, 1, 1, groups=2), T.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), 2),
    (nn.MaxPool2D(2, None, 0, "NCHW", True), T.MaxPool2d(2, ceil_mode=True), 2),
    (nn.AvgPool2D(3, 2, 1, False, "NCHW", False), T.AvgPool2d(3, 2, 1, count_include_pad=False), 2),
    (nn.GlobalAvgPool3D(), T.AdaptiveAvgPool3d(1), 3),
    (nn.GlobalMaxPool1D(), T.AdaptiveMaxPool1d(1), 1),
    (nn.ReflectionPad2D(2), T.ReflectionPad2d(2), 2),
    (nn.BatchNorm(), T.BatchNorm2d(4).eval(), 2),
    (nn.InstanceNorm(), T.InstanceNorm2d(4, affine=True), 2),
    (nn.LayerNorm(), T.LayerNorm(5), 1),
    (nn.GroupNorm(4), T.GroupNorm(4, 4), 2),
    (nn.PReLU(in_channels=4), T.PReLU(4), 1),
    (nn.LeakyReLU(0.1), T.LeakyReLU(0.1), 1),
    (nn.ELU(), T.ELU(), 1),
    (nn.SELU(), T.SELU(), 1),
    (nn.GELU(), T.GELU(), 1),
    (nn.Swish(), T.SiLU(), 1),
    (nn.Dropout(0.5), T.Identity(), 1),
]


@pytest.mark.parametrize(("block", "module", "axes"), LAYERS, ids=[type(each[0]).__name__ for each in LAYERS])
def test_a_layer_infers_its_shapes_and_agrees(block, module, axes):
    x = normal(2, 4, *[5] * axes)
    block.initialize()
    block(nd.array(x))
    copy_weights(block, module)
    assert_close(block(nd.array(x)), module(torch.tensor(x)))


@pytest.mark.parametrize("hybridized", [False, True])
def test_batch_norm_moves_its_statistics_in_training(hybridized):
    block, x = nn.BatchNorm(), normal(6, 3)
    block.initialize()
    block.hybridize(hybridized)
    with mx.autograd.record():
        out = block(nd.array(x))
    out.backward()
    assert_close(out, F.batch_norm(torch.tensor(x), None, None, training=True))
    assert_close(block.running_var.data(), torch.tensor(0.9 + 0.1 * x.var(0)))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers_agree_and_load_from_files_of_any_version(kind, tmp_path):
    block, twin = (getattr(rnn, kind)(3, 2, layout="NTC", bidirectional=True) for _ in range(2))
    relu = {"nonlinearity": "relu"} if kind == "RNN" else {}
    module, x = getattr(T, kind)(5, 3, 2, batch_first=True, bidirectional=True, **relu), normal(2, 4, 5)
    block.initialize()
    block(nd.array(x))
    copy_weights(block, module)
    expected, last = module(torch.tensor(x))
    assert_close(block(nd.array(x), block.begin_state(2))[1][-1], last[1] if kind == "LSTM" else last)
    block.save_parameters(tmp_path / "unfused")
    assert "_unfused.1.r_cell.h2h_bias" in nd.load(tmp_path / "unfused")
    block.save_params(tmp_path / "fused")
    for name in "unfused", "fused":
        twin.initialize(force_reinit=True)
        twin.load_parameters(tmp_path / name)
        assert_close(twin(nd.array(x)), expected)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_cells_unroll_to_each_samples_length(kind):
    cell, x, lengths = getattr(rnn, f"{kind}Cell"), normal(2, 4, 5), [4, 2]
    stack, module = rnn.SequentialRNNCell(), getattr(T, kind)(5, 3, batch_first=True, bidirectional=True)
    stack.add(rnn.DropoutCell(0.5), rnn.BidirectionalCell(cell(3, input_size=5), cell(3, input_size=5)))
    copy_weights(stack, module)
    packed, last = module(T.utils.rnn.pack_padded_sequence(torch.tensor(x), lengths, batch_first=True))
    outputs, states = stack.unroll(4, nd.array(x), valid_length=nd.array(lengths))
    assert_close(outputs, T.utils.rnn.pad_packed_sequence(packed, batch_first=True)[0])
    assert_close(states[-1], (last[1] if kind == "LSTM" else last)[1])


def test_cells_unroll_symbols():
    stack = rnn.HybridSequentialRNNCell()
    stack.add(rnn.ResidualCell(rnn.GRUCell(5)), rnn.LSTMCell(4, prefix="top_"))
    outputs, _ = stack.unroll(2, mx.sym.var("data"))
    assert mx.sym.Group(outputs).list_outputs() == ["top_t0_out_output", "top_t1_out_output"]
    assert outputs[1].infer_shape(data=(3, 2, 5))[1] == [(3, 4)]


P, Q, SIGNS = normal(4, 3), normal(8, 3)[4:], np.sign(normal(3, 4)).T
SHARES, CLASSES, EACH = np.exp(Q) / np.exp(Q).sum(1, keepdims=True), np.array([0, 2, 1, 2]), {"reduction": "none"}
LOSSES = [
    (loss.L2Loss(3), [Q, SHARES], lambda p, q, w: (1.5 * w * (p - q) ** 2).mean(1)),
    (loss.L1Loss(batch_axis=1), [Q], lambda p, q: F.l1_loss(p, q, **EACH).mean(0)),
    (loss.HuberLoss(0.7), [Q], lambda p, q: F.smooth_l1_loss(p, q, beta=0.7, **EACH).mean(1)),
    (loss.SquaredHingeLoss(2), [SIGNS], lambda p, y: ((2 - p * y).relu() ** 2).mean(1)),
    (loss.LogisticLoss(), [SIGNS], lambda p, y: F.soft_margin_loss(p, y, **EACH).mean(1)),
    (
        loss.SigmoidBCELoss(),
        [SHARES, SHARES[:, :1], SHARES[:1]],
        lambda p, y, w, k: F.binary_cross_entropy_with_logits(p, y, w, pos_weight=k, **EACH).mean(1),
    ),
    (loss.SoftmaxCELoss(), [CLASSES], lambda p, y: F.cross_entropy(p, y, **EACH)),
    (loss.SoftmaxCELoss(sparse_label=False), [SHARES], lambda p, y: F.cross_entropy(p, y, **EACH)),
    (loss.KLDivLoss(False), [SHARES], lambda p, y: F.kl_div(p.log_softmax(1), y, **EACH).sum(1)),
    (loss.TripletLoss(), [Q, SIGNS], lambda p, a, b: (((p - a) ** 2 - (p - b) ** 2).sum(1) + 1).relu()),
    (loss.PoissonNLLLoss(compute_full=True), [Q.clip(0) * 3], lambda p, y: F.poisson_nll_loss(p, y, full=True)[None]),
    (loss.CosineEmbeddingLoss(), [Q, SIGNS[:, 0]], lambda *x: F.cosine_embedding_loss(*x, **EACH)[:, None]),
]


@pytest.mark.parametrize(("block", "others", "reference"), LOSSES, ids=[type(each[0]).__name__ for each in LOSSES])
def test_a_loss_agrees(block, others, reference):
    assert_close(block(*map(nd.array, [P, *others])), reference(*map(torch.tensor, [P, *others])))


def test_ctc_has_its_blank_last():
    scores, labels = normal(2, 6, 4), [[0, 1, -1], [2, 2, 1]]
    logs = torch.tensor(scores).log_softmax(2).transpose(0, 1)
    expected = F.ctc_loss(logs, torch.tensor(labels).relu(), [6, 6], [2, 3], blank=3, **EACH)
    assert_close(loss.CTCLoss()(nd.array(scores), nd.array(labels)), expected)
