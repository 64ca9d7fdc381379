"""Where sums over ranks stand in a plan, and the memory that they work in."""

import numpy as np
import pytest

from corundum.primitives.collectives import AllReduce
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.indexing import CheckIndices, Concat
from corundum.primitives.shape.views import Slice
from graphs import assert_close, labels, normal, planned


class Triplets:
    """Three ranks with equal values. A vector is spoilt while it travels, and must come back untouched."""

    def __init__(self):
        self.travelling, self.calls = [], []

    def begin_sum(self, label, vector):
        assert vector.flags.c_contiguous
        self.calls.append(label)
        self.travelling.append((vector, vector.copy()))
        vector[:] = np.nan

    def finish(self):
        self.calls.append("finish")
        for vector, own in self.travelling:
            assert np.isnan(vector).all()
            vector[:] = 3 * own
        self.travelling.clear()

    def abandon(self, error):
        self.calls.append(type(error))


@pytest.fixture
def ranks():
    return Triplets()


def total(ranks, x, label="sum"):
    return AllReduce(ranks, label)(x.reshape((-1,))).reshape(x.shape)


def run(function, *arrays):
    blueprint, inputs = planned(function, *arrays)
    results = [storage.numpy() for storage in blueprint.run(inputs)]
    for storage, array in zip(inputs, arrays, strict=True):
        np.testing.assert_array_equal(storage.numpy(), array)
    return [label for label in labels(blueprint) if label != "pack"], results


def test_a_sum_begins_when_its_operand_is_there_and_copies_nothing(ranks):
    def layers(x, w):
        hidden = MatMul()(x, w)
        first, second = MatMul()(hidden, x), MatMul()(MatMul()(hidden, w), w)
        return total(ranks, first) + 1, total(ranks, second)

    x, w = normal(8, 8), normal(8, 8, seed=1)
    steps, (first, second) = run(layers, x, w)
    assert steps == ["mat_mul", "mat_mul", "begin sum", "mat_mul", "mat_mul", "begin sum", "finish sums", "add"]
    assert_close(first, 3 * (x @ w @ x) + 1)
    assert_close(second, 3 * (x @ w @ w @ w))


def test_a_bucket_is_filled_as_soon_as_it_can_be(ranks):
    def layers(x):
        early = MatMul()(x, x)
        parts, late = (early + 1, x * 2), MatMul()(early, x)
        return total(ranks, Concat(0)(*parts)), late

    steps, _ = run(layers, normal(8, 8))
    assert steps[-3:] == ["begin sum", "mat_mul", "finish sums"]


def test_sums_keep_the_order_of_the_code_whichever_is_ready_first(ranks):
    def layers(x):
        early = MatMul()(x, x)
        return total(ranks, MatMul()(early, x), "late"), total(ranks, early, "early")

    run(layers, normal(8, 8))
    assert ranks.calls == ["late", "early", "finish"]


def test_a_sum_of_a_sum_waits_for_it(ranks):
    _, (result,) = run(lambda x: total(ranks, total(ranks, x + 1)), np.ones(9))
    assert (ranks.calls, result.tolist()) == (["sum", "finish"] * 2, [18] * 9)


@pytest.mark.parametrize(
    ("operand", "expected"),
    [
        pytest.param(lambda x, y: x, lambda x: x, id="input"),
        pytest.param(lambda x, y: y, lambda x: x + 1, id="result"),
        pytest.param(lambda x, y: Copy((0,))(y), lambda x: x + 1, id="needless-copy"),
        pytest.param(lambda x, y: Slice((range(2, 7),))(y * 2), lambda x: 2 * x[2:7] + 2, id="part"),
        pytest.param(lambda x, y: Slice((range(8, -1, -1),))(y * 2), lambda x: 2 * x[::-1] + 2, id="reversed"),
        pytest.param(lambda x, y: x._constant(5, x.dtype), lambda x: np.array(5.0), id="constant"),
    ],
)
def test_what_is_not_a_sums_own_is_copied_first(ranks, operand, expected):
    def function(x):
        y = x + 1
        return total(ranks, operand(x, y)), total(ranks, operand(x, y)), y

    x = np.arange(9.0)
    _, (first, second, y) = run(function, x)
    assert (first.tolist(), second.tolist(), y.tolist()) == (*[(3 * expected(x)).tolist()] * 2, (x + 1).tolist())


def training(ranks, label):
    def step(weight, x, classes):
        return weight - total(ranks, weight * x), CheckIndices(3, labels=True)(classes)

    return planned(step, np.ones(9), np.ones(9), np.array([label]), replaces=[0])


def test_phases_run_in_order_whatever_the_order_of_the_code(ranks):
    blueprint, inputs = training(ranks, 2)
    assert labels(blueprint) == ["check_indices", "multiply", "begin sum", "finish sums", "subtract"]
    new, _ = blueprint.run(inputs, donated=[0])
    assert new is inputs[0]
    assert new.numpy().tolist() == [-2] * 9


def test_a_failed_check_leaves_state_whole_and_is_told_to_the_others(ranks):
    blueprint, inputs = training(ranks, 3)
    with pytest.raises(IndexError, match="Class label 3"):
        blueprint.run(inputs, donated=[0])
    assert (inputs[0].numpy().tolist(), ranks.calls) == ([1] * 9, [IndexError])


def test_a_profile_needs_no_other_rank(ranks):
    training(ranks, 2)[0].profile(1)
    assert not ranks.calls
