"""The array functions, layers, losses and random draws keep lengths symbolic, and numbers that change."""

from functools import partial

import numpy as np
import pytest

import corundum as cr
from corundum import linalg, nn, random, signal, vision
from corundum.nn import functional as F
from symbolic import assert_symbolic

# The lengths `n` and `m` come in both orders and equal. `p` is a Python float.
SIZES = [
    dict(zip("bnmp", each, strict=True))
    for each in [(3, 11, 13, 0.3), (7, 14, 10, 0.2), (2, 9, 9, 0.6), (4, 10, 15, 0.15), (5, 12, 11, 0.4)]
]
MATRIX, ROWS, SEQUENCE, PAIR = "n,m", "b,n", "b,n,8", "b,n,8 b,m,8"


def written(x, rows):
    y = x * 2
    y[:, 1:] += x[:, :-1]
    y[-1] = 0
    y[:, : y.shape[1] // 2].copy_(x[:, -(y.shape[1] // 2) :])
    y.reshape(-1)[::3] *= 3
    y[rows[:1], 2:] = 5
    y[y > 1] = len(y)
    return y


def in_place_without_a_tape(x):
    y = cr.zeros((2, *x.shape))
    y[1][:, 1:] = x.detach()[:, 1:]
    y[0, :, x.shape[1] - 2] = 1
    return y


ARRAYS = {
    "roll": (lambda x: [cr.roll(x, 3, axis=1), cr.roll(x, x.shape[1] // 2, axis=1), cr.roll(x, -2)], MATRIX),
    "flip, tile and repeat": (lambda x: [cr.flip(x), cr.tile(x, (2, len(x))), cr.repeat(x, len(x), axis=1)], MATRIX),
    "join": (lambda x, y: [cr.stack([x, x], axis=1), cr.concat([x, y], axis=1), *cr.unstack(x, axis=2)[:2]], PAIR),
    "halves": (lambda x: [x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :], x[:, -8:], x[:, ::-2]], MATRIX),
    "broadcast": (lambda x, y: [*cr.broadcast_arrays(x[:, None], y), *cr.meshgrid(x, y)], "n m"),
    "take": (lambda x, i: [cr.take(x, i[0], axis=0), cr.take_along_axis(x, i, axis=0), x[i, i[:1] % 2]], "n,m b,m<n"),
    "add at": (lambda x, i: [cr.add_at(x, i, 2.0), cr.one_hot(i, len(x)), *cr.unravel_index(i, x.shape)], "n,m b<n"),
    "einsum": (lambda x, y: [cr.einsum("bnd,bmd,bme->bne", x, y, y), cr.einsum("...nd->d...", x)], PAIR),
    "products": (
        lambda x, y: [cr.tensordot(x, y, axes=([0, 2], [0, 2])), cr.vecdot(x, x, axis=1), x[0] @ y[0, 0]],
        PAIR,
    ),
    "triangles": (lambda x: [cr.tril(x), cr.triu(x, k=x.shape[1] - len(x)), cr.eye(*x.shape, k=1)], MATRIX),
    "ranges": (
        lambda x: [cr.linspace(0, len(x), x.shape[1]), cr.arange(1, len(x), 0.5), cr.arange(len(x), 0, -2)],
        MATRIX,
    ),
    "lists of sizes": (lambda x, p: [cr.asarray(x.shape), cr.asarray([[1, 2], [p, len(x)]]), cr.asarray([p])], "n,m p"),
    "order": (
        lambda x: [*cr.top_k(x, x.shape[1] // 2), cr.sort(x, axis=0), cr.argsort(x), x.argmax(), x.argmin(0)],
        MATRIX,
    ),
    "search": (
        lambda x, y: [cr.searchsorted(cr.sort(x), y), cr.isin(x.round(), y.round()), *cr.histogram(x, 3)],
        "n m",
    ),
    "moments": (lambda x: [x.var(0, correction=1), cr.std(x), x.mean(1), cr.logsumexp(x, axis=0), x.max(1)], MATRIX),
    "running": (
        lambda x: [x.cumsum(0), cr.cumulative_prod(x, axis=1, include_initial=True), cr.diff(x), x.prod(0)],
        MATRIX,
    ),
    "writes": (written, "n,m b<n"),
    "writes without a tape": (in_place_without_a_tape, MATRIX),
    "norms": (lambda x: [linalg.vector_norm(x, ord=3), linalg.matrix_norm(x), linalg.trace(x, offset=1)], MATRIX),
    "diagonals": (lambda x, y: [cr.einsum("bii->bi", x), linalg.diag_embed(y, offset=-1)], "b,n,n b,m"),
    "solve": (lambda x: linalg.solve(x @ x.T + cr.eye(len(x)), x), "n,2"),
    "factorizations": (lambda x: [linalg.svdvals(x), abs(linalg.qr(x)[0]), linalg.pinv(x)], "n,2"),
    "numbers": (lambda x, p: [x.clip(-p, p), abs(x) ** p, p**x, cr.full_like(x, p), cr.where(x > p, p, x)], "n,m p"),
    "draws": (
        lambda x, p: [random.normal(x, p), random.uniform(-p, p, x.shape), random.bernoulli(p, x.shape)],
        "n,m p",
    ),
    "integer draws": (lambda x: [random.integers(len(x), size=x.shape), random.integers(-len(x), 3, 5)], MATRIX),
    "choices": (lambda x: [random.permutation(len(x)), random.permutation(x), random.categorical(abs(x))], MATRIX),
    "rejection": (lambda x, p: [random.gamma(p, size=x.shape), random.poisson(abs(x))], "n,m p"),
}


def causal_mask(x):
    return cr.triu(cr.ones((x.shape[1],) * 2, dtype=cr.bool), k=1)


def ctc(scores, labels):
    steps, batch, longest = *scores.shape[:2], labels.shape[1]
    return F.ctc_loss(F.log_softmax(scores, 2), labels + 1, cr.full(batch, steps), cr.arange(batch) % (longest // 2))


def batch_norm(x, p):
    mean, variance = cr.zeros(x.shape[1]), cr.ones(x.shape[1])
    return F.batch_norm(x, mean, variance, training=True, momentum=p), mean, variance


def bags(ids, table):
    offsets = cr.arange(0, len(ids), 3)
    return [F.embedding_bag(ids, table, offsets, mode=mode) for mode in ("mean", "max")]


cr.manual_seed(0)
ATTENTION = nn.MultiheadAttention(8, 2, dropout=0.2, add_bias_kv=True, batch_first=True)
DECODER = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True)
LSTM, GRU = nn.LSTM(8, 4, 2, batch_first=True, dropout=0.3, bidirectional=True), nn.GRU(8, 4)
NORMALIZED = nn.GRU(8, 4, batch_norm=True)
attend = F.scaled_dot_product_attention

LAYERS = {
    "attention": (lambda x, y, p: attend(x, y, y, is_causal=True, scale=p, causal_offset=len(x)), f"{PAIR} p"),
    "grouped attention": (lambda x, y: attend(x, y, y, y[:, :1, None, :, 0] > 0, enable_gqa=True), "b,4,n,8 b,2,m,8"),
    "heads": (lambda x, y, mask: ATTENTION(x, y, y, y[..., 0] > 1, attn_mask=mask, is_causal=True), f"{PAIR} n,m"),
    "a mask for each head": (lambda x, mask: ATTENTION(x, x, x, attn_mask=mask.flatten(0, 1)), f"{SEQUENCE} b,2,n,n"),
    "decoder": (lambda x, y: DECODER(x, y, causal_mask(x), memory_key_padding_mask=y[..., 0] > 1), PAIR),
    "lstm": (lambda x, lengths: LSTM(x, lengths=lengths), f"{SEQUENCE} b<n"),
    "gru": (lambda x, state: GRU(x, state), "n,b,8 1,b,4"),
    "gru with batch norm": (lambda x: NORMALIZED(x), "n,3,8"),
    "sequences": (
        lambda x, lengths: [f(x, lengths) for f in (F.sequence_mask, F.sequence_last, F.sequence_reverse)],
        "n,b,8 b<n",
    ),
    "embedding": (lambda ids, table: [F.embedding(ids, table, 1), F.embedding_bag(ids, table)], "b,n<6 6,8"),
    "bags": (bags, "n<6 6,8"),
    "cross entropy": (lambda x, y, p: [F.cross_entropy(x, y, label_smoothing=p), F.nll_loss(x, y)], "b,m,n b,n<m p"),
    "soft targets": (lambda x: [F.cross_entropy(x, abs(x)), F.kl_div(x, abs(x), reduction="batchmean")], ROWS),
    "regression": (
        lambda x, y, p: [F.mse_loss(x, y), F.huber_loss(x, y, delta=p), F.smooth_l1_loss(x, y, beta=p), F.cost(x, y)],
        "b,n b,n p",
    ),
    "binary": (
        lambda x, y, p: [
            F.binary_cross_entropy(F.sigmoid(x), y.astype(cr.float32)),
            F.binary_cross_entropy_with_logits(x, y.astype(cr.float32), pos_weight=abs(x[0].detach())),
            F.bce_loss(F.sigmoid(x), y.astype(cr.float32), alpha=p),
        ],
        "b,n b,n<2 p",
    ),
    "ctc": (ctc, "n,b,6 b,m<5"),
    "dropout": (lambda x, p: [F.dropout(x, p), F.dropout1d(x, p), F.gaussian_dropout(x, p)], f"{SEQUENCE} p"),
    "batch norm": (batch_norm, "b,8,n p"),
    "other norms": (
        lambda x: [F.instance_norm(x), F.group_norm(x, 2), F.layer_norm(x, x.shape[1:]), F.rms_norm(x, x.shape[2])],
        "b,8,n",
    ),
    "distances": (lambda x, y: [F.cosine_similarity(x[:, :, None], y[:, None], -1), F.normalize(x)], PAIR),
    "activations": (
        lambda x, p: [F.leaky_relu(x, p), F.hardtanh(x, -p, p), F.elu(x, p), F.softplus(x, p), F.softmax(x / p, 1)],
        "b,n p",
    ),
    "fill value": (lambda x, p: F.pad(x, (1, 2), value=p), "b,n p"),
    "boxes": (lambda x, y: [vision.box_iou(x, y), vision.decode_boxes(x, x)], "n,4 m,4"),
    "anchors": (lambda x: vision.grid_anchors(x.shape, [(0.1, 0.2), (0.3, 0.3)]), MATRIX),
    "flow": (lambda x: vision.correlation(x, x * x), "b,2,n,m"),
}
PLANNED_FOR_EACH_SHAPE = {
    "filtering": (lambda x, kernel: [signal.conv2d(x, kernel), signal.xcorr2d(x, kernel, mode="full")], "n,m b,2"),
    "suppression": (lambda x: vision.suppress(x.cumsum(1), x[:, 0], 0.3, top_k=10), "n,4"),
    "regions": (lambda x, boxes: vision.roi_align(x, F.pad(abs(boxes).cumsum(1), (1, 0)), 2), "1,2,n,m b,4"),
}
CASES = ARRAYS | LAYERS | PLANNED_FOR_EACH_SHAPE


@pytest.mark.parametrize("name", CASES)
def test_one_trace_serves_every_size(name):
    assert_symbolic(*CASES[name], SIZES, planned=name not in PLANNED_FOR_EACH_SHAPE)


def test_a_list_of_changing_floats_is_float32():
    listed = cr.compile(lambda p: cr.asarray([p, 1]))
    assert [listed(p).dtype for p in (0.5, 0.25, 2.0)] == [cr.float32] * 3


def test_draws_that_kernels_compute():
    assert_symbolic(partial(F.dropout, p=0.5), MATRIX, SIZES, compiled=True)


def test_a_cache_takes_any_number_of_tokens():
    caches = [nn.KVCache(2, 2, 40, 8) for _ in range(2)]
    step = cr.compile(caches[0], dynamic_axes={name: {2: "tokens"} for name in ("query", "key", "value")})
    for tokens in (9, 14, 11):
        operands = [random.normal(size=(2, heads, tokens, 8)) for heads in (4, 2, 2)]
        np.testing.assert_allclose(step(*operands), caches[1](*operands), atol=1e-5)
    assert (step.retraces, caches[0].lengths.tolist()) == ([], [34, 34])
    with pytest.raises(ValueError, match="these tokens would exceed"):
        step(*operands)
