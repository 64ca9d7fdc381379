"""Values and gradients against PyTorch's, on a seeded few of the samples that `scripts/aten_samples.py` runs."""

import itertools

import pytest

torch = pytest.importorskip("torch")

from aten_samples import check, op_db, sweep  # noqa: E402
from corundum import aten  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
ops = torch.ops.aten


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("dtype", "stride"), [("float32", 1), ("int64", 3), ("bfloat16", 5), ("bool", 5)])
def test_pytorchs_own_samples(dtype, stride):
    counts, examples = sweep(op_db[::stride], [dtype], most=2)
    assert examples["wrong"] == {}
    assert counts["passed"] > 20 * counts["refused"]
    assert counts["passed"] > 3 * counts["missing"]


@pytest.mark.parametrize("wrong", [lambda x: x + 0.01, lambda x: x.astype("float64"), lambda x: x.detach()])
def test_the_comparison_finds_a_wrong_value_dtype_or_gradient(monkeypatch, wrong):
    right = aten.OPERATORS["sin.default"]
    monkeypatch.setitem(aten.table._TABLE, "sin.default", lambda x: wrong(right(x)))
    with pytest.raises(AssertionError):
        check(ops.sin.default, (torch.randn(5),))


def test_promotion_of_every_pair_of_operands():
    dtypes = (
        torch.bool,
        torch.uint8,
        torch.int8,
        torch.int64,
        torch.float16,
        torch.bfloat16,
        torch.float32,
        torch.float64,
    )
    tensors = [torch.full(shape, 3).to(dtype) for dtype in dtypes for shape in ((), (2,))]
    for x, y in itertools.product(tensors, [*tensors, True, 2, 2.5]):
        for operator in (ops.mul.Tensor, ops.div.Tensor):
            check(operator, (x, y))


def normal(*shape):
    return torch.randn(shape)


def recurrent(name, gates, layers, bidirectional, batch_first, bias):
    directions, parameters = 1 + bidirectional, []
    for layer in range(layers * directions):
        inputs = 3 if layer < directions else 4 * directions
        parameters += [normal(4 * gates, inputs), normal(4 * gates, 4), normal(4 * gates), normal(4 * gates)][
            : 4 if bias else 2
        ]
    state = [normal(layers * directions, 5 if batch_first else 2, 4) for _ in range(2)]
    settings = bias, layers, 0.0, True, bidirectional, batch_first
    return getattr(ops, name).input, (normal(5, 2, 3), state if name == "lstm" else state[0], parameters, *settings)


def batch_norm(*settings):
    return normal(4, 3, 2), normal(3), normal(3), normal(3), torch.rand(3) + 0.5, *settings


def attention_weights():
    return normal(24, 8), normal(24), normal(8, 8), normal(8)


def encoder_layer(use_gelu, norm_first, *mask):
    weights = normal(8), normal(8), normal(8), normal(8), normal(6, 8), normal(6), normal(8, 6), normal(8)
    return normal(2, 3, 8), 8, 2, *attention_weights(), use_gelu, norm_first, 1e-5, *weights, *mask


PADDING = torch.tensor([[False, False, True], [False, False, False]])
ROWS = torch.tensor([True, False, True])
CALLS = {
    "lstm": lambda: recurrent("lstm", 4, 2, True, True, True),
    "lstm without bias": lambda: recurrent("lstm", 4, 1, False, False, False),
    "gru": lambda: recurrent("gru", 3, 2, True, False, True),
    "tanh": lambda: recurrent("rnn_tanh", 1, 2, False, True, True),
    "relu": lambda: recurrent("rnn_relu", 1, 1, True, True, False),
    "lstm cell": lambda: (
        ops.lstm_cell.default,
        (normal(2, 3), [normal(2, 4), normal(2, 4)], normal(16, 3), normal(16, 4), normal(16), normal(16)),
    ),
    "gru cell": lambda: (ops.gru_cell.default, (normal(2, 3), normal(2, 4), normal(12, 3), normal(12, 4))),
    "functional batch norm": lambda: (ops._native_batch_norm_legit_functional.default, batch_norm(True, 0.1, 1e-5)),
    "fixed batch norm": lambda: (ops._native_batch_norm_legit_no_training.default, batch_norm(0.1, 1e-5)),
    "batch norm with no update": lambda: (ops._batch_norm_no_update.default, batch_norm(0.1, 1e-5)),
    "batch norm with an update": lambda: (ops._batch_norm_with_update_functional.default, batch_norm(0.1, 1e-5)),
    "weight norm": lambda: (ops._weight_norm.default, (normal(3, 4, 5), normal(1, 1, 5), 2)),
    "weight norm and its norms": lambda: (ops._weight_norm_interface.default, (normal(3, 4), normal(3, 1), 0)),
    "attention layer": lambda: (
        ops._native_multi_head_attention.default,
        (normal(2, 3, 8), normal(2, 3, 8), normal(2, 3, 8), 8, 2, *attention_weights(), PADDING, True, True, 1),
    ),
    "encoder layer": lambda: (ops._transformer_encoder_layer_fwd.default, encoder_layer(True, False, PADDING, 1)),
    "encoder layer, norm first": lambda: (ops._transformer_encoder_layer_fwd.default, encoder_layer(False, True)),
    "one window": lambda: (ops.avg_pool2d.default, (normal(2, 3, 4, 5), [64, 64], [], [0, 0], True)),
    "endless slice": lambda: (ops.slice.Tensor, (normal(4, 5), 1, -3, 2**63 - 1, 2)),
    "index after None": lambda: (
        ops.index.Tensor,
        (normal(3, 4, 5), [None, torch.tensor([[1], [-1]]), torch.tensor([0, 4])]),
    ),
    "put after None": lambda: (ops.index_put.default, (normal(3, 4), [None, torch.tensor([1, 1])], normal(2), True)),
    "rows under a mask": lambda: (ops.index_put.default, (normal(3, 4), [ROWS], normal(2, 4))),
    "one row under a mask": lambda: (ops.index_put_.default, (normal(3, 4), [ROWS], normal(1, 4), True)),
    "copy": lambda: (ops.copy.default, (normal(3, 4), normal(4).double())),
    "copy in place": lambda: (ops.copy_.default, (normal(3, 4), torch.arange(4))),
    "ties of a maximum": lambda: (ops.max.dim, (torch.tensor([[1.0, 3, 3], [2, 2, 2]]), 1)),
    "integer that wraps": lambda: (ops.add.Tensor, (torch.tensor([200], dtype=torch.uint8), -1)),
    "tail of erfc": lambda: (ops.erfc.default, (torch.tensor([-3.0, 0.5, 6.0]),)),
    "convolution's gradient": lambda: (
        ops.convolution_backward.default,
        (
            normal(2, 4, 3, 3),
            normal(2, 2, 5, 5),
            normal(4, 1, 3, 3),
            [4],
            [2, 2],
            [1, 1],
            [1, 1],
            False,
            [0, 0],
            2,
            [True] * 3,
        ),
    ),
    "adaptive pooling's gradient": lambda: (
        ops._adaptive_avg_pool2d_backward.default,
        (normal(1, 2, 2, 3), normal(1, 2, 5, 7)),
    ),
    "average pooling's gradient": lambda: (
        ops.avg_pool2d_backward.default,
        (normal(1, 2, 3, 3), normal(1, 2, 5, 5), [3, 3], [2, 2], [1, 1], False, False, None),
    ),
    "embedding's gradient": lambda: (
        ops.embedding_dense_backward.default,
        (normal(4, 3), torch.tensor([1, 0, 1, 4]), 5, 0, False),
    ),
    "layer norm's gradient": lambda: (
        ops.native_layer_norm_backward.default,
        (normal(2, 3, 4), normal(2, 3, 4), [4], normal(2, 3, 1), torch.rand(2, 3, 1), normal(4), normal(4), [True] * 3),
    ),
    "group norm's gradient": lambda: (
        ops.native_group_norm_backward.default,
        (normal(2, 4, 3), normal(2, 4, 3), normal(2, 2), torch.rand(2, 2), normal(4), 2, 4, 3, 2, [True] * 3),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls_that_those_samples_lack(name):
    check(*CALLS[name]())
