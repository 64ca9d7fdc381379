import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn.functional import scaled_dot_product_attention as attention
from nn.checks import assert_close, assert_follows, draw, randomised


def weights_of(query, key, mask=0.0, scale=None):
    powers = np.exp(query @ key.mT * (scale or query.shape[-1] ** -0.5) + mask)
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)


def hiding(hidden):
    return np.where(hidden, -np.inf, 0)


def future(queries, keys):
    return np.arange(keys) > np.arange(queries)[:, None]


def sequences(*shapes):
    return [draw(*shape, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("compiled", [False, True])
def test_values_and_gradients_with_a_learned_mask(compiled):
    assert_follows(
        lambda q, k, v, mask: attention(q, k, v, mask, is_causal=True, scale=0.7),
        lambda q, k, v, mask: weights_of(q, k, mask + hiding(future(5, 7)), 0.7) @ v,
        *sequences((2, 3, 5, 4), (3, 7, 4), (2, 1, 7, 6), (3, 1, 7)),
        compiled=compiled,
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_a_wholly_masked_row_gives_zeros_and_finite_gradients(compiled):
    seen = draw(5, 7) > 0
    seen[2] = False
    mask, arrays = cr.asarray(seen), sequences((5, 4), (7, 4), (7, 6))
    assert not np.asarray(attention(*map(cr.asarray, arrays), mask))[2].any()
    assert_follows(
        lambda *x: attention(*x, mask), lambda q, k, v: weights_of(q, k, hiding(~seen)) @ v, *arrays, compiled=compiled
    )


@pytest.mark.parametrize(("key_heads", "value_heads", "mask_heads"), [(2, 2, 12), (1, 1, 1), (2, 3, 1), (12, 4, 12)])
def test_groups_of_queries_share_keys_and_values(key_heads, value_heads, mask_heads):
    assert_follows(
        lambda *x: attention(*x, enable_gqa=True),
        lambda q, k, v, mask: weights_of(q, k.repeat(12 // key_heads, 1), mask) @ v.repeat(12 // value_heads, 1),
        *sequences((2, 12, 5, 4), (2, key_heads, 7, 4), (2, value_heads, 7, 3), (mask_heads, 5, 7)),
    )


def test_dropout_spares_independent_weights_and_is_the_same_compiled():
    query, identity = cr.zeros((2, 300, 4)), cr.eye(300)

    def weights():
        return attention(query, query, identity, dropout_p=0.25)

    cr.manual_seed(0)
    first, second = np.asarray(weights()), np.asarray(weights())
    assert_close(first[first != 0], np.full(np.count_nonzero(first), 1 / 300 / 0.75), 1e-7)
    spared = first != 0
    assert spared.mean() == pytest.approx(0.75, abs=0.005)
    for other in (second != 0, *(np.roll(spared, 1, axis) for axis in range(3))):
        assert (spared & other).mean() == pytest.approx(0.75**2, abs=0.007)
    cr.manual_seed(0)
    step = cr.compile(weights)
    assert_close(step(), first, 1e-7)
    assert_close(step(), second, 1e-7)
    assert not np.asarray(attention(query[:, :3], query[:, :3], identity[:3], dropout_p=1)).any()


def test_gradients_follow_the_weights_that_dropout_spared():
    arrays = sequences((2, 5, 4), (2, 7, 4), (2, 7, 3), (5, 7))

    def dropping(*operands):
        cr.manual_seed(0)
        return attention(*operands, dropout_p=0.5)

    spared = np.asarray(dropping(*map(cr.asarray, (*arrays[:2], np.eye(7))))) != 0
    assert_follows(dropping, lambda q, k, v, mask: 2 * spared * weights_of(q, k, mask) @ v, *arrays)


@pytest.mark.parametrize(
    ("batch", "queries", "keys", "width"), [(0, 3, 4, 2), (2, 0, 4, 2), (2, 3, 0, 2), (2, 3, 4, 0)]
)
def test_empty_axes(batch, queries, keys, width):
    arrays = sequences((batch, queries, width), (batch, keys, width), (batch, keys, 5))
    assert_follows(attention, lambda q, k, v: weights_of(q, k, scale=1) @ v, *arrays, compiled=True)


def test_a_training_step_copies_no_heads_and_its_memory_is_linear():
    layer = nn.MultiheadAttention(16, 2, dropout=0.1, batch_first=True)

    def blueprint(length):
        @cr.compile
        def step(x, padding):
            layer.zero_grad()
            layer(x, x, x, padding, is_causal=True)[0].backward(x)

        step(cr.ones((2, length, 16)), cr.zeros((2, length), dtype=bool))
        return step.blueprint()

    short, long = blueprint(512), blueprint(2048)
    assert not long.host_steps
    assert long.arena_bytes < 4.2 * short.arena_bytes < 2 * 2048 * 2048
    assert not [
        step for step in long._plan.listing if step.label == "copy" and step.writes[0].spec.size >= 2 * 2048 * 16
    ]


def test_half_precision_and_autocast():
    arrays = sequences((2, 5, 4), (2, 7, 4), (2, 7, 3))
    query, key, value = (cr.Tensor(array.astype(np.float32), requires_grad=True) for array in arrays)
    with cr.autocast(dtype=cr.float16):
        out = attention(query, key.astype(cr.float16), value)
    out.sum().backward()
    assert (out.dtype, query.grad.dtype) == (cr.float16, cr.float32)
    assert_close(out.detach(), weights_of(*arrays[:2]) @ arrays[2], 3e-3)


@pytest.mark.parametrize(
    ("shapes", "options", "error", "message"),
    [
        ([(4,), (3, 4), (3, 4)], {}, cr.ShapeError, "sequence, width"),
        ([(2, 4), (3, 5), (3, 4)], {}, cr.ShapeError, "equally wide"),
        ([(2, 4), (3, 4), (5, 4)], {}, cr.ShapeError, "each key needs one value"),
        ([(4, 2, 4), (2, 3, 4), (2, 3, 4)], {}, cr.ShapeError, "leading axes do not broadcast"),
        ([(4, 2, 4), (3, 3, 4), (3, 3, 4)], {"enable_gqa": True}, cr.ShapeError, "must divide"),
        ([(2, 4), (3, 4), (3, 4), (3, 2)], {}, cr.ShapeError, "does not broadcast to the scores"),
        ([(2, 4), (3, 4), (3, 4), (5, 2, 3)], {}, cr.ShapeError, "does not broadcast to the scores"),
        ([(2, 4)] * 3, {"dropout_p": 1.5}, ValueError, "dropout_p must be between"),
        ([(2, 4)] * 3, {"attn_mask": cr.ones((2, 2), dtype=int)}, cr.DTypeError, "holds bools, or floats"),
        ([(2, 4)] * 3, {"scale": cr.ones(())}, TypeError, "scale must be a number"),
    ],
)
def test_mistakes_are_named(shapes, options, error, message):
    with pytest.raises(error, match=message):
        attention(*map(cr.ones, shapes), **options)


def heads_by_hand(layer, query, key, value, mask):
    """The result and each head's weights, for `[batch, length, width]`."""
    state = {name: np.asarray(x) for name, x in layer.state_dict().items()}
    matrices = (
        np.split(state["in_proj_weight"], 3)
        if "in_proj_weight" in state
        else [state[f"{x}_proj_weight"] for x in "qkv"]
    )
    biases = np.split(state.get("in_proj_bias", np.zeros(3)), 3)
    q, k, v = (x @ matrix.T + bias for x, matrix, bias in zip((query, key, value), matrices, biases, strict=True))
    extras = [(state["bias_k"], state["bias_v"])] if "bias_k" in state else []
    for pair in extras + [np.zeros((2, 1, 1, 6))] * layer.add_zero_attn:
        k, v = (np.concatenate([x, row.repeat(len(x), 0)], 1) for x, row in zip((k, v), pair, strict=True))
        mask = np.concatenate([mask, np.zeros((*mask.shape[:-1], 1))], -1)
    q, k, v = (x.reshape(*x.shape[:2], 2, 3).swapaxes(1, 2) for x in (q, k, v))
    weights = weights_of(q, k, mask)
    merged = (weights @ v).swapaxes(1, 2).reshape(query.shape)
    return merged @ state["out_proj.weight"].T + state.get("out_proj.bias", 0), weights


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_first": True, "bias": False}, {"kdim": 4, "vdim": 5}, {"add_bias_kv": True, "add_zero_attn": True}],
)
@pytest.mark.parametrize("part", [0, 1], ids=["result", "weights"])
def test_the_layer_with_all_its_masks(options, part):
    layer = randomised(nn.MultiheadAttention(6, 2, **options))
    padding = draw(3, 7) > 0.5
    padding[1] = True

    def ordered(x):
        return x if layer.batch_first else x.swapaxes(0, 1)

    def function(query, key, value, mask):
        out, weights = layer(*map(ordered, (query, key, value)), cr.asarray(padding), True, mask, False, True)
        return weights if part else ordered(out)

    def reference(query, key, value, mask):
        mask = mask.reshape(3, 2, 5, 7) + hiding(padding[:, None, None] | future(5, 7))
        return heads_by_hand(layer, query, key, value, mask)[part]

    query, key, value, mask = (x / 4 for x in sequences((3, 5, 6), (3, 7, layer.kdim), (3, 7, layer.vdim), (6, 5, 7)))
    if part:
        assert_follows(
            lambda q, k, m: function(q, k, cr.asarray(value), m),
            lambda q, k, m: reference(q, k, value, m),
            query,
            key,
            mask,
        )
    else:
        assert_follows(function, reference, query, key, value, mask)


@pytest.mark.parametrize("batch_first", [False, True])
def test_the_layer_without_a_batch(batch_first):
    layer, x = randomised(nn.MultiheadAttention(6, 2, dropout=0.5, batch_first=batch_first)).eval(), draw(5, 6) / 4
    padding, given = np.arange(5) == 3, [cr.asarray(x)] * 3
    out, weights = layer(*given, cr.asarray(padding), attn_mask=cr.asarray(future(5, 5)))
    expected, each = heads_by_hand(layer, *[x[None]] * 3, hiding(future(5, 5) | padding))
    assert_close(out.detach(), expected[0])
    assert_close(weights.detach(), each[0].mean(0))
    assert layer(*given, need_weights=False)[1] is None


def test_the_layer_returns_the_weights_that_dropout_left():
    cr.manual_seed(0)
    layer, x = nn.MultiheadAttention(4, 1, dropout=0.5, bias=False, dtype=cr.float64), cr.asarray(draw(9, 4))
    out, weights = layer(x, x, x)
    assert 20 < np.count_nonzero(weights.detach()) < 60
    assert_close(out.detach(), layer.out_proj(weights @ x @ layer.in_proj_weight[8:].mT).detach())


def test_the_layers_keys_are_pytorchs():
    ending = ["in_proj_bias", "out_proj.weight", "out_proj.bias"]
    assert list(nn.MultiheadAttention(6, 2).state_dict()) == ["in_proj_weight", *ending]
    assert list(nn.MultiheadAttention(6, 2, kdim=3).state_dict()) == [*(f"{x}_proj_weight" for x in "qkv"), *ending]


def test_the_layer_names_mistakes():
    layer, x = nn.MultiheadAttention(6, 2), cr.ones((5, 3, 6))
    with pytest.raises(ValueError, match="multiple of num_heads"):
        nn.MultiheadAttention(6, 4)
    with pytest.raises(cr.ShapeError, match="6, 6 and 6 wide"):
        layer(x, x[..., :4], x)
    with pytest.raises(cr.ShapeError, match="one batch size"):
        layer(x, x[:, :1], x[:, :1])
    with pytest.raises(cr.ShapeError, match=r"key_padding_mask must have the shape \[3, 5\]"):
        layer(x, x, x, cr.ones((5, 3), dtype=bool))
    with pytest.raises(cr.DTypeError, match="attn_mask holds bools"):
        layer(x, x, x, attn_mask=cr.ones((5, 5), dtype=int))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("offset", [2, [-1, 3]], ids=str)
def test_a_causal_offset_with_grouped_heads_and_a_learned_mask(offset, compiled):
    hidden = np.arange(7) > np.arange(3)[:, None] + np.reshape(offset, (-1, 1, 1, 1))
    given = offset if isinstance(offset, int) else cr.asarray(offset, dtype=cr.int32)
    assert_follows(
        lambda q, k, v, mask: attention(q, k, v, mask, is_causal=True, enable_gqa=True, causal_offset=given),
        lambda q, k, v, mask: weights_of(q, k.repeat(2, 1), mask + hiding(hidden)) @ v.repeat(2, 1),
        *sequences((2, 4, 3, 5), (2, 2, 7, 5), (2, 2, 7, 4), (3, 7)),
        compiled=compiled,
    )


@pytest.mark.parametrize(
    ("offset", "causal", "error", "problem"),
    [
        (1, False, ValueError, "needs is_causal"),
        (1.0, True, cr.DTypeError, "takes integers"),
        ([[1]], True, cr.ShapeError, "one for each entry"),
        ([1, 2, 3], True, cr.ShapeError, "does not broadcast"),
    ],
)
def test_bad_causal_offsets(offset, causal, error, problem):
    x = cr.zeros((2, 4, 3, 5))
    with pytest.raises(error, match=problem):
        attention(x, x, x, is_causal=causal, causal_offset=offset)
