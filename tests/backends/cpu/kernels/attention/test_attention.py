import numpy as np
import pytest

import corundum as cr
from corundum.backends.cpu.backend import CpuBackend
from corundum.ir.dtypes import bfloat16, float16, float32, float64, uint32
from corundum.primitives.nn.attention import Attention
from graphs import TARGETS, assert_close, assert_matches_float64, compiled, labels, normal, on_host, planned, referenced

HEADS_INSIDE = (0, 2, 1, 3)


def both_passes(primitive):
    def function(grad, *operands):
        outs = primitive.outputs(*operands)
        return [outs[0], *primitive.gradient((grad, None, None), outs, *operands)[:3]]

    return function


def operands(stack, queries, keys, width=20, value_width=9, **options):
    """The result's gradient, the query, the key and the value."""
    shapes = (queries, value_width), (queries, width), (keys, width), (keys, value_width)
    return [normal(*stack, *shape, seed=seed, **options) for seed, shape in enumerate(shapes)]


def seeds(*shape):
    return np.random.default_rng(0).integers(2**32, size=(*shape, 1), dtype=uint32)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_every_option_on_each_targets_microkernel(target):
    arrays = [*operands((2, 2), 150, 141, 32, order=HEADS_INSIDE), normal(2, 1, 150, 141) > -0.5, seeds(2, 2, 150)]
    assert_matches_float64(both_passes(Attention(0.3, True, True, 0.25)), *arrays, target=on_host(target))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("heads", "queries", "keys"), [(3, 17, 1), (1, 33, 400), (1, 400, 33), (1, 530, 515), (40, 130, 260), (2, 1, 140)]
)
def test_lengths_around_the_blocks_and_the_groups(heads, queries, keys, causal):
    grad, query, key, value = operands((heads,), queries, keys)
    if keys == 1 or (causal and queries == 1):  # A lone key has the weight one, and the scores only rounding errors.
        assert_matches_float64(lambda *x: both_passes(Attention(0.3, causal))(*x)[::3], grad, query, key, value)
    else:
        assert_matches_float64(both_passes(Attention(0.3, causal)), grad, query, key, value)


@pytest.mark.parametrize("dtype", [float64, float16, bfloat16])
def test_dtypes(dtype):
    assert_matches_float64(both_passes(Attention(0.3, True)), *operands((1,), 300, 300, dtype=dtype))


def test_operands_that_broadcast_or_need_a_copy():
    grad, query, key, value = operands((2, 3), 21, 35)
    grad = np.broadcast_to(grad[..., :1].copy(), grad.shape)
    assert_matches_float64(both_passes(Attention(0.3)), grad, query[:, :, ::-1], key[:1].mT.copy().mT, value[:, :1])


@pytest.mark.parametrize("shape", [(1, 40, 150), (3, 1, 150), (3, 40, 1)])
def test_additive_masks_that_hide_whole_blocks_and_rows(shape):
    mask = normal(*shape)
    mask[..., : shape[-1] - 9], mask[-1, -1] = -np.inf, -np.inf
    function, arrays = both_passes(Attention(0.3, masked=True)), [*operands((3,), 40, 150), mask]
    assert_matches_float64(function, *arrays)
    out, *grads = compiled(function, *arrays)
    assert not out[-1, -1].any()
    assert all(np.isfinite(grad).all() for grad in grads)


def test_a_row_under_a_huge_finite_mask_has_even_weights_in_both_passes():
    grad, query, key, value = operands((3,), 40, 150)
    mask = np.full((1, 40, 150), np.finfo(float32).min)
    out, _, _, of_value = compiled(both_passes(Attention(0.3, masked=True)), grad, query, key, value, mask)
    np.testing.assert_allclose(out, np.broadcast_to(value.mean(1, keepdims=True), out.shape), atol=1e-6)
    np.testing.assert_allclose(of_value, np.broadcast_to(grad.sum(1, keepdims=True) / 150, value.shape), atol=1e-6)


def test_nan_in_a_key_reaches_just_the_queries_that_see_it():
    _, query, key, value = operands((1,), 200, 200)
    key[0, 150, 3] = np.nan
    (out,) = compiled(Attention(0.3, True), query, key, value)
    assert np.isfinite(out[0, :150]).all()
    assert np.isnan(out[0, 150:]).all()


def test_results_do_not_depend_on_the_thread_count():
    before, results = cr.get_num_threads(), []
    try:
        for threads in (1, 3):
            cr.set_num_threads(threads)
            results.append(compiled(both_passes(Attention(0.3, True)), *operands((1,), 530, 515)))
    finally:
        cr.set_num_threads(before)
    np.testing.assert_equal(*results)


def launches(batch, length):
    arrays = operands((batch, 2), length, length, order=HEADS_INSIDE)
    blueprint, _ = planned(both_passes(Attention(0.3, True)), *arrays, backend=CpuBackend())
    assert "copy" not in labels(blueprint)
    return [step for step in blueprint._plan.listing if step.label.startswith("attention")]


def test_new_lengths_need_no_new_code_and_few_heads_make_many_chunks():
    short, long = launches(3, 50), launches(1, 8192)
    assert {step.launch.entry for step in short} == {step.launch.entry for step in long}
    assert min(step.chunks for step in long) >= 64


def written_out(query, key, value, offsets, scale=0.3):
    """One query at a time over just the keys that it sees, with an offset for each entry of the first axis."""
    out = np.zeros(query.shape[:-1] + value.shape[-1:])
    key, value = (np.broadcast_to(x, query.shape[:-2] + x.shape[-2:]).astype(float64) for x in (key, value))
    for *head, row in np.ndindex(query.shape[:-1]):
        if (seen := int(offsets[head[0]]) + row + 1) > 0:
            weights = np.exp(scale * key[*head][:seen] @ query[*head, row].astype(float64))
            out[*head, row] = weights / weights.sum() @ value[*head][:seen]
    return out


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("queries", [1, 3, 40])
def test_an_offset_leaves_the_unfilled_part_unread(queries, target):
    offsets = np.array([0, 63, 64, 130, 200 - queries, 199, -2, 2**63 - 1, -(2**63)])
    query, key, value = normal(9, 2, 3, queries, 37), normal(9, 2, 1, 200, 37), normal(9, 2, 1, 200, 70)
    for entry, offset in enumerate(offsets.tolist()):
        key[entry, ..., max(offset + queries, 0) :, :] = value[entry, ..., max(offset + queries, 0) :, :] = np.nan
    primitive = Attention(0.3, causal=True, shifted=True)
    arrays = query, key, value, offsets.reshape(9, 1, 1, 1, 1)
    expected = written_out(query, key, value, offsets)
    assert_close(compiled(primitive, *arrays, target=on_host(target))[0], expected)
    if target is TARGETS[0]:
        assert_close(referenced(primitive, *arrays)[0], expected)
        assert_close(referenced(primitive.decompose, *arrays)[0], expected)
        grad = normal(*expected.shape)
        assert all(np.isfinite(x).all() for x in compiled(both_passes(primitive), grad, *arrays))
        assert_matches_float64(both_passes(primitive), grad, *arrays)


@pytest.mark.parametrize("dtype", [float32, float64, float16, bfloat16])
@pytest.mark.parametrize(("width", "value_width"), [(1, 1), (17, 65), (64, 64), (200, 130)])
def test_few_queries_of_any_width(width, value_width, dtype):
    _, *arrays = operands((2, 3), 2, 133, width, value_width, dtype=dtype, order=HEADS_INSIDE)
    assert_matches_float64(Attention(width**-0.5).outputs, *arrays)


@pytest.mark.parametrize("shape", [(1, 2, 150), (3, 1, 150), (3, 2, 1)])
@pytest.mark.parametrize("boolean", [False, True])
def test_few_queries_under_masks_that_hide_whole_pieces_and_rows(shape, boolean):
    mask = normal(*shape)
    mask[..., : shape[-1] - 9], mask[-1, -1] = -np.inf, -np.inf
    _, *arrays = operands((3,), 2, 150)
    assert_matches_float64(Attention(0.3, masked=True).outputs, *arrays, mask > -9 if boolean else mask)


def test_nan_in_a_key_reaches_one_query():
    _, query, key, value = operands((2,), 1, 200)
    key[0, 150, 3] = np.nan
    (out,) = compiled(Attention(0.3), query, key, value)
    assert np.isnan(out[0]).all()
    assert np.isfinite(out[1]).all()


@pytest.mark.parametrize("queries", [1, 40])
def test_a_result_does_not_depend_on_the_capacity(queries):
    (_, query, key, value), offset = operands((3,), queries, 3000), np.full((1, 1, 1), 150)
    primitive = Attention(0.3, causal=True, shifted=True)
    np.testing.assert_equal(*(compiled(primitive, query, key[:, :n], value[:, :n], offset) for n in (200, 3000)))
