"""On a GPU one trace serves all sizes, each with a plan of its own, and those plans share what they make of weights."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.backends.common.weight_cache import Entry
from corundum.nn import functional as F
from graphs import assert_close, normal


def test_one_trace_trains_on_all_lengths_with_tied_weights(gpu):
    found = []
    for device in (gpu, "cpu"):
        cr.manual_seed(0)
        embed, head = nn.Embedding(9, 8), nn.Linear(8, 9, bias=False)
        head.weight = embed.weight
        model = nn.ModuleList([embed, head]).to(device)
        optimizer = optim.SGD(model.parameters(), lr=0.01)

        def step(tokens, scale, embed=embed, head=head, optimizer=optimizer):
            optimizer.zero_grad()
            loss = (head(embed(tokens[1:])) * scale).sum() / tokens.shape[0]
            loss.backward()
            optimizer.step()
            return loss.detach()

        step = cr.compile(step, dynamic_axes={"tokens": {0: "length"}}) if device == gpu else step
        losses = [step(cr.arange(n, device=device) * 2 % 9, n / 10) for n in (5, 7, 6)]
        traces = len(getattr(step, "retraces", ()))
        losses += [step(cr.arange(n, device=device) * 2 % 9, n / 10) for n in (8, 5)]
        assert len(getattr(step, "retraces", ())) == traces
        assert head.weight is embed.weight
        found.append([*losses, embed.weight])
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours.detach().numpy(), theirs.detach().numpy())


def test_all_shapes_and_threads_share_one_folded_weight_that_follows_its_source(gpu):
    cr.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval()
    moved = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval().to(gpu)
    compiled = cr.compile(moved, dynamic_axes={0: {0: "batch"}})
    with cr.no_grad():
        compiled.warm({"batch": [2, 3]}, cr.zeros((2, 3, 5, 5), device=gpu))

    @cr.no_grad
    def serve(batch):
        x = cr.asarray(normal(batch, 3, 5, 5))
        assert_close(compiled(x.to(gpu)).numpy(), model(x).numpy())
        return {owner for owner in compiled.blueprint(x.to(gpu)).retained() if isinstance(owner, Entry)}

    for variance in (4, 0.25):
        model[1].running_var.fill_(variance)
        moved.load_state_dict(model.state_dict())
        with ThreadPoolExecutor(3) as pool:
            first, *others = pool.map(serve, [2, 3, 4] * 4)
        assert first
        assert all(entries == first for entries in others)
    assert compiled.retraces == []


def test_a_cache_of_ones_own_is_written_at_any_position_and_survives_a_failed_check(gpu):
    keys, expected = cr.full((1, 6, 4), np.nan, device=gpu), cr.full((1, 6, 4), np.nan)

    def step(cache, token, position, choice):
        cache[:, position] = token[:, 0]
        return F.scaled_dot_product_attention(token, cache, cache, is_causal=True, causal_offset=position)[..., choice]

    compiled, choice = cr.compile(step), cr.asarray([0, 3])
    for position in range(5):
        token = cr.asarray(normal(1, 1, 4, seed=position))
        before = keys[:, :1].copy()
        assert_close(
            compiled(keys, token.to(gpu), position, choice.to(gpu)).numpy(),
            step(expected, token, position, choice).numpy(),
        )
        assert position or np.isnan(before.numpy()).all()
    with pytest.raises(IndexError, match="Index 4 is out of range"):
        compiled(keys, token.to(gpu), 5, choice.to(gpu) + 1)
    np.testing.assert_array_equal(keys.numpy(), expected.numpy())


def test_a_loop_over_a_symbolic_length_checks_its_indices(gpu):
    table = cr.asarray(normal(5, 3), device=gpu)
    totals = cr.compile(
        lambda ids: cr.scan(lambda h, i: (h + table[i],) * 2, table[0] * 0, ids)[1], dynamic_axes={0: {0: "n"}}
    )
    for ids in ([1, 4, 2], [0, 3, 3, 1]):
        assert_close(totals(cr.asarray(ids, device=gpu)).numpy(), table.numpy()[ids].cumsum(0))
    with pytest.raises(IndexError, match="Index 5 is out of range"):
        totals(cr.asarray([1, 5, 2], device=gpu))
    assert totals.retraces == []
