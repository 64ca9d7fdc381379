from itertools import pairwise

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_close, assert_follows, draw

INDICES = np.array([1, 4, 4, 2, 0, 6, 1, 3, 5, 2, 3, 0])
EDGES = [0, 0, 3, 4, 4, 11, 12]


def pooled(table, edges, mode, absent=None):
    bags = [[index for index in INDICES[start:end] if index != absent] for start, end in pairwise(edges)]
    return np.stack([getattr(np, mode)(table[bag], 0) if bag else np.zeros(table.shape[1]) for bag in bags])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_any_length_skip_the_padding(mode, compiled):
    indices, offsets = cr.asarray(INDICES), cr.asarray(EDGES[:-1])

    def bag(table):
        return F.embedding_bag(indices, table, offsets, mode=mode, padding_idx=-5)

    assert_follows(bag, lambda table: pooled(table, EDGES, mode, absent=2), draw(7, 3), compiled=compiled)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_rows_are_bags_and_a_last_offset_ends_them(mode):
    layer = nn.EmbeddingBag.from_pretrained(cr.asarray(table := draw(7, 3)), mode=mode, include_last_offset=True)
    assert_close(layer(cr.asarray(INDICES.reshape(3, 4))), pooled(table, [0, 4, 8, 12], mode))
    assert_close(layer(cr.asarray(INDICES), cr.asarray([0, 2, 9])), pooled(table, [0, 2, 9], mode))


def test_each_index_may_have_a_weight():
    def bag(table, weights):
        return F.embedding_bag(cr.asarray(INDICES), table, cr.asarray([0, 5]), mode="sum", per_sample_weights=weights)

    assert_follows(bag, lambda table, w: np.add.reduceat(table[INDICES] * w[:, None], [0, 5]), draw(7, 3), draw(12))


@pytest.mark.parametrize("offsets", [[1, 2, 3], [0, 5, 4], [0, 5, 10**9], [0, -(10**9), 3]])
def test_bad_offsets_raise(offsets):
    layer = nn.EmbeddingBag(7, 3)
    for run in (layer, cr.compile(layer)):
        with pytest.raises(ValueError, match="offsets must begin at 0"):
            run(cr.asarray(INDICES), cr.asarray(offsets))
