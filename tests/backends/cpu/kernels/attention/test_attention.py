import numpy as np
import pytest

import corundum as cr
from corundum.backends.cpu.backend import CpuBackend
from corundum.ir.dtypes import bfloat16, float16, float32, float64, uint32
from corundum.primitives.nn.attention import Attention
from graphs import TARGETS, assert_matches_float64, compiled, labels, normal, on_host, planned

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
