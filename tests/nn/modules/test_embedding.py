import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_close, assert_follows, draw

INDICES = np.array([[1, 4, 4], [0, 6, 1]])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("indices", [INDICES, INDICES.T.astype(np.uint8), np.array(3), np.zeros((0, 2), int)])
def test_rows_and_their_summed_gradients(indices, compiled):
    given = cr.asarray(indices)
    assert_follows(
        lambda table: F.embedding(given, table), lambda table: table[indices], draw(7, 19), compiled=compiled
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_the_padding_row_starts_as_zeros_and_gets_no_gradient(compiled):
    layer = nn.Embedding(7, 5, padding_idx=-3)

    def step(indices):
        layer(indices).sum().backward()

    (cr.compile(step) if compiled else step)(cr.asarray(INDICES))
    assert layer.padding_idx == 4
    assert [bool(row.any()) for row in np.asarray(layer.weight)] == [row != 4 for row in range(7)]
    assert_close(layer.weight.grad, np.outer([1, 2, 0, 0, 0, 0, 1], np.ones(5)))


def test_pretrained_vectors_are_kept_as_they_are():
    table = draw(7, 5)
    layer = nn.Embedding.from_pretrained(cr.asarray(table), padding_idx=4)
    assert_close(layer(cr.asarray(INDICES)), table[INDICES])
    assert (layer.num_embeddings, layer.embedding_dim, list(layer.state_dict())) == (7, 5, ["weight"])
    assert not layer.weight.requires_grad
    assert nn.Embedding.from_pretrained(cr.asarray(table), freeze=False).weight.requires_grad


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("index", [7, -1])
def test_an_index_out_of_range_is_named(index, compiled):
    layer = nn.Embedding(7, 5)
    with pytest.raises(IndexError, match=f"Index {index} is out of range for a table of 7 embeddings"):
        (cr.compile(layer) if compiled else layer)(cr.asarray([2, index]))


def test_mistakes_are_named():
    with pytest.raises(cr.DTypeError, match="must be integers"):
        nn.Embedding(7, 5)(cr.ones(3))
    with pytest.raises(ValueError, match="padding_idx 7 is out of range"):
        nn.Embedding(7, 5, 7)
    with pytest.raises(cr.ShapeError, match="takes a table"):
        F.embedding(cr.asarray(INDICES), cr.ones(7))


def test_one_hot_counts_or_checks_its_classes():
    np.testing.assert_array_equal(F.one_hot(cr.asarray(INDICES)), np.eye(7, dtype=np.int64)[INDICES], strict=True)
    with pytest.raises(IndexError, match="Class label 6"):
        cr.compile(F.one_hot)(cr.asarray(INDICES), 5)
