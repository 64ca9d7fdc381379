import numpy as np
import pytest

from corundum.ir.dtypes import bfloat16, int8, int64, uint64
from corundum.primitives.shape.indexing import CheckIndices, Concat, Scatter, Take
from graphs import assert_matches_float64, compiled, normal


@pytest.mark.parametrize(
    ("bad", "dtype"), [(7, int64), (-8, int8), (2**62, int64), (-(2**63), int64), (2**64 - 1, uint64)]
)
def test_a_bad_index_raises_before_anything_reads_it(bad, dtype):
    indices = np.zeros(50_000, dtype)
    indices[-3] = bad
    with pytest.raises(IndexError, match=f"Index {bad} is out of range for an axis of length 7"):
        compiled(lambda x, indices: Take()(x, CheckIndices(7)(indices)), normal(7, 5), indices)


def test_labels_do_not_count_from_the_end():
    check = CheckIndices(4, labels=True, ignore=-100)
    np.testing.assert_array_equal(compiled(check, np.array([3, -100, 0]))[0], [3, -100, 0])
    with pytest.raises(IndexError, match="Class label -1"):
        compiled(check, np.array([3, -1, 0]))


@pytest.mark.parametrize("add", [True, False])
def test_scatter_over_many_chunks(add):
    positions = np.random.default_rng(0).integers(90, size=3000)
    assert_matches_float64(Scatter(add), normal(90, 70), positions, normal(3000, 70, order=(1, 0)))


def test_scatter_sums_half_precision_in_float32():
    (out,) = compiled(Scatter(True), np.zeros((2, 3), bfloat16), np.ones(1024, int64), np.ones((1024, 3), bfloat16))
    np.testing.assert_array_equal(out.astype(float), [[0] * 3, [1024] * 3])


def test_concat_keeps_channels_last():
    parts = [normal(2, channels, 9, 9, order=(0, 2, 3, 1)) for channels in (5, 24)]
    (joined,) = compiled(Concat(1), *parts)
    assert joined.transpose(0, 2, 3, 1).flags.c_contiguous
    np.testing.assert_array_equal(joined, np.concatenate(parts, 1))
