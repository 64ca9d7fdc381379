"""Attention in blocks and in cuDNN, against its reference in float64."""

import numpy as np
import pytest

from corundum.backends.cuda.kernels import attention
from corundum.backends.cuda.libraries import cudnn
from corundum.ir.dtypes import bfloat16, compute_dtype, float16, float32, uint32
from corundum.primitives.nn.attention import Attention, AttentionGradient
from emulation.checks import planned_on, run_on
from graphs import assert_close, labels, normal, referenced, widened

SPLIT = (0, 2, 1, 3)


def both_passes(**options):
    """Gives the result, each row's log-sum-exp in its two parts, and the gradients."""

    def function(grad, *operands):
        out, *statistics = Attention(**options).outputs(*operands)
        wide = compute_dtype(out.dtype)
        delta = (grad.astype(wide) * out.astype(wide)).sum(out.ndim - 1, keepdims=True)
        return out, *statistics, *AttentionGradient(**options).outputs(grad, *operands, *statistics, delta)

    return function


def check(gpu, arrays, **options):
    """Gives the labels of the instructions."""
    function = both_passes(**options)
    results, references = run_on(gpu, function, *arrays), referenced(function, *widened(arrays))
    for found in results, references:
        found[1:3] = [found[1] - np.log(found[2] + (found[2] == 0))]
    for actual, expected in zip(results, references, strict=True):
        assert_close(actual, expected)
    blueprint = planned_on(gpu, function, *arrays)[0]
    assert blueprint.host_steps == ()
    return labels(blueprint)


def operands(queries, keys, batch=(2, 3), key_batch=None, widths=(8, 16), **layout):
    shapes = (queries, widths[1]), (queries, widths[0]), (keys, widths[0]), (keys, widths[1])
    batches = batch, batch, key_batch or batch, key_batch or batch
    return [
        normal(*each, *shape, seed=i, **layout) for i, (each, shape) in enumerate(zip(batches, shapes, strict=True))
    ]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(attention, "SCORES", 1)
    monkeypatch.setattr(attention, "TILE", 4)


@pytest.mark.parametrize(("queries", "keys"), [(9, 8), (4, 6)])
def test_causal_blocks(gpu, small_blocks, queries, keys):
    found = check(gpu, operands(queries, keys, order=SPLIT), scale=0.4, causal=True)
    assert found.count("attention softmax") == -(-queries // 4)


def test_blocks_with_shared_keys_dropout_and_a_mask_that_hides_a_row(gpu, small_blocks):
    mask, seeds = normal(2, 1, 8, 7) > 0, np.random.default_rng(0).integers(2**32, size=(2, 3, 8, 1), dtype=uint32)
    mask[0, 0, 5] = False
    check(gpu, [*operands(8, 7, key_batch=(2, 1)), mask, seeds], scale=0.4, masked=True, dropout=0.3)


def test_blocks_over_a_cache_that_is_partly_filled(gpu, small_blocks):
    arrays, offset = operands(8, 15, batch=(2,)), np.array([2, 6]).reshape(2, 1, 1)
    for cache in arrays[2:]:
        cache[0, 10:], cache[1, 14:] = np.nan, np.inf
    check(gpu, [*arrays, normal(1, 1, 15), offset], scale=0.4, causal=True, masked=True, shifted=True)


def test_one_key(gpu):
    arrays = operands(3, 1, batch=())
    assert_close(run_on(gpu, Attention(0.4).outputs, *arrays[1:])[0], arrays[3].repeat(3, 0))


def test_memory_is_linear_in_the_length(gpu, monkeypatch):
    def arena(length):
        arrays = [np.zeros((1, 4, length, 8), float32)] * 4
        return planned_on(gpu, both_passes(scale=0.4, causal=True), *arrays)[0].arena_bytes

    monkeypatch.setattr(attention, "SCORES", 1 << 20)
    assert arena(4096) <= 2.1 * arena(2048)


@pytest.mark.parametrize(
    ("arrays", "causal", "copies"),
    [
        pytest.param(operands(9, 9, dtype=float16, order=SPLIT), True, 0, id="split heads"),
        pytest.param(operands(5, 12, dtype=bfloat16), False, 0, id="row-major"),
        pytest.param(operands(12, 5, batch=(), dtype=float16), True, 0, id="one head"),
        pytest.param(operands(9, 9, batch=(1, 2, 3), key_batch=(1, 2, 1), dtype=float16), True, 4, id="shared keys"),
        pytest.param(operands(9, 9, batch=(2, 2, 2), dtype=float16, order=(0, 2, 3, 1, 4)), False, 11, id="apart"),
        pytest.param([x[..., :8] for x in operands(9, 9, widths=(12, 12), dtype=float16)], False, 7, id="unaligned"),
    ],
)
def test_half_precision_goes_to_cudnn(gpu, arrays, causal, copies):
    found = check(gpu, arrays, scale=0.4, causal=causal)
    assert (found.count("cuDNN attention_gradient"), found.count("cuBLASLt product")) == (1, 0)
    assert found.count("copy") == copies


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        pytest.param(operands(9, 9, dtype=float32), {}, id="float32"),
        pytest.param(operands(9, 9, dtype=float16, widths=(8, 12)), {}, id="width"),
        pytest.param(operands(1, 9, dtype=float16), {}, id="one query"),
        pytest.param(operands(9, 9, dtype=float16), {"scale": -1.0}, id="scale"),
        pytest.param([*operands(9, 9, dtype=float16), np.ones((1, 1, 9, 9), bool)], {"masked": True}, id="mask"),
    ],
)
def test_what_cudnn_is_not_asked(gpu, arrays, options):
    found = labels(planned_on(gpu, both_passes(**{"scale": 0.4} | options), *arrays)[0])
    assert not any("cuDNN" in label for label in found)


def test_a_gradient_whose_workspace_would_be_quadratic_runs_in_blocks(emulated, monkeypatch):
    monkeypatch.setattr(cudnn, "LEAST_WORKSPACE_LIMIT", 0)
    found = check("cuda:0", operands(300, 300, batch=(1,), widths=(8, 8), dtype=float16), scale=0.4, causal=True)
    assert [label for label in found if "cuDNN" in label] == ["cuDNN attention"]
