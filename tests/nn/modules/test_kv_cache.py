from itertools import pairwise

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from graphs import normal


def causal(query, key, value):
    """Whole sequences at once, in float64."""
    key, value = (np.repeat(x.astype(float), query.shape[1] // x.shape[1], 1) for x in (key, value))
    weights = np.exp(query @ key.mT / query.shape[-1] ** 0.5) * np.tri(query.shape[2])
    return weights / weights.sum(-1, keepdims=True) @ value


def sequences(tokens):
    return normal(2, 6, tokens, 16), normal(2, 2, tokens, 16, seed=1), normal(2, 2, tokens, 16, seed=2)


def part(arrays, start, stop):
    return [cr.asarray(x[:, :, start:stop].copy()) for x in arrays]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("capacity", [80, 2000])
def test_blocks_and_single_tokens_give_the_whole_sequences_result(compiled, capacity):
    cache, arrays, ends = nn.KVCache(2, 2, capacity, 16), sequences(80), [0, 30, 60, 63, *range(64, 81)]
    cache.keys.fill_(np.nan), cache.values.fill_(np.nan)
    step = cr.compile(cache) if compiled else cache
    outs = [step(*part(arrays, start, stop)) for start, stop in pairwise(ends)]
    np.testing.assert_allclose(cr.concat(outs, axis=2), causal(*arrays), atol=2e-6)
    assert cache.lengths.tolist() == [80, 80]
    assert not cache.state_dict()


@pytest.mark.parametrize("compiled", [False, True])
def test_one_trace_serves_every_token_and_the_cache_never_moves(compiled):
    cache, arrays, calls = nn.KVCache(2, 2, 500, 16), sequences(20), []

    def step(*operands):
        return cr.random.categorical(cr.exp(cache(*operands)))  # Its checks follow the writes.

    step = cr.compile(step) if compiled else step
    for token in range(20):
        step(*part(arrays, token, token + 1))
        calls.append((cache.keys._data.address, cache.values._data.address))
        if compiled:
            calls[-1] += (step.blueprint(),)
    assert len(set(calls[1:])) == 1


def test_sequences_of_different_lengths():
    cache, arrays, lengths = nn.KVCache(2, 2, 12, 16), sequences(9), [3, 8]
    cache(*part(arrays, 0, 8))
    cache.truncate(cr.asarray(lengths))
    assert cache.positions(2).tolist() == [[3, 4], [8, 9]]
    out = cr.compile(cache)(*(cr.asarray(x[[0, 1], :, lengths][:, :, None]) for x in arrays))
    np.testing.assert_allclose(out[:, :, 0], causal(*arrays)[[0, 1], :, lengths], atol=2e-6)
    cache.truncate(6)
    assert cache.lengths.tolist() == [4, 6]
    cache.truncate()
    assert cache.lengths.tolist() == [0, 0]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_full_cache_raises_and_stays_as_it_was(compiled):
    first, second, arrays = nn.KVCache(2, 2, 9, 16), nn.KVCache(2, 2, 5, 16), sequences(6)

    def step(*operands):
        return second(first(*operands) if compiled else operands[0], *operands[1:])

    step = cr.compile(step) if compiled else step
    step(*part(arrays, 0, 3))
    before = [x.numpy().copy() for cache in (first, second) for x in cache.buffers()]
    with pytest.raises(ValueError, match="would exceed its capacity of 5 tokens"):
        step(*part(arrays, 3, 6))
    np.testing.assert_equal([x.numpy() for cache in (first, second) for x in cache.buffers()], before)


def test_a_cache_in_half_precision_serves_a_float32_model():
    arrays = sequences(7)
    out = nn.KVCache(2, 2, 9, 16, dtype=cr.float16)(*part(arrays, 0, 7))
    assert out.dtype == cr.float32
    np.testing.assert_allclose(out, causal(*arrays), atol=5e-3)


def test_mistakes_are_named():
    cache, (query, key, value) = nn.KVCache(2, 2, 9, 16), part(sequences(3), 0, 3)
    for operands in (
        (query[:, :5], key, value),
        (query, key[:1], value),
        (query[:, :, :1], key, value),
        (query[0], key, value),
    ):
        with pytest.raises(cr.ShapeError, match=r"\[2, 2, tokens, 16\]"):
            cache(*operands)
    with pytest.raises(ValueError, match="negative"):
        cache.truncate(-1)
    with pytest.raises(cr.DTypeError, match="integers"):
        cache.truncate(1.5)
    with pytest.raises(cr.ShapeError, match="one length, or 2"):
        cache.truncate(cr.asarray([1, 2, 3]))
    with pytest.raises(ValueError, match="capacity"):
        nn.KVCache(2, 2, 0, 16)
    with pytest.raises(cr.DTypeError, match="floating-point"):
        nn.KVCache(2, 2, 9, 16, dtype=cr.int32)
    assert cache.lengths.tolist() == [0, 0]
