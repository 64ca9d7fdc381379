"""Updates in place: they move only what they write, and neither a failed call nor a snapshot can tell."""

from functools import partial

import numpy as np
import pytest

import corundum as cr

SHAPE = (2, 3, 512, 16)
WHOLE = 4 * np.prod(SHAPE)
WRITES = {
    "an integer": lambda cache, at: (slice(None), slice(None), 5),
    "a slice": lambda cache, at: (..., slice(5, 7), slice(None)),
    "no axes": lambda cache, at: (slice(None), slice(None), at[0]),
    "a vector": lambda cache, at: (slice(None), slice(None), at),
    "twice the same": lambda cache, at: (slice(None), slice(None), at * 0 + 5),
    "one layer": lambda cache, at: (1, slice(None), at),
    "part of the batch": lambda cache, at: (slice(1), ..., at, slice(None)),
    "for each sequence": lambda cache, at: ([0, 1], slice(None), at),
    "rows": lambda cache, at: (at % 2, 0, 5),
}
writes = pytest.mark.parametrize("index", WRITES.values(), ids=WRITES)


def filled():
    array = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)
    return cr.asarray(array), array


def address(tensor):
    return tensor._data.address


@writes
@pytest.mark.parametrize("compiled", [False, True])
def test_a_write_stays_in_place_and_is_seen_in_the_same_step(index, compiled):
    cache, expected = filled()

    def step(at, row):
        before = cache[index(cache, at)].sum()
        cache[index(cache, at)] = row
        cache[0, 0, at + 1] += row
        return before, cache[:, :, 4:8].copy() * 1

    step, start = cr.compile(step) if compiled else step, address(cache)
    for seed in range(3):
        at, row = np.array([5 + seed, -9]), np.random.default_rng(seed).standard_normal(16).astype(np.float32)
        before, after = step(cr.asarray(at), cr.asarray(row))
        np.testing.assert_allclose(before, expected[index(expected, at)].sum(), atol=1e-4)
        expected[index(expected, at)] = row
        expected[0, 0, at + 1] += row
        np.testing.assert_array_equal(after, expected[:, :, 4:8])
        assert address(cache) == start
    np.testing.assert_array_equal(cache, expected)
    if compiled:
        assert step.blueprint().bytes_moved < WHOLE / 10


@writes
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("hold", [cr.Tensor.copy, cr.Tensor.detach, cr.Tensor.numpy, lambda x: x[:]])
def test_a_snapshot_keeps_its_values(index, compiled, hold):
    cache, expected = filled()

    def step(at):
        cache[index(cache, at)] = 7
        return cache.sum(2)

    snapshot, original, at = hold(cache), expected.copy(), np.array([5, 6])
    total = (cr.compile(step) if compiled else step)(cr.asarray(at))
    expected[index(expected, at)] = 7
    np.testing.assert_array_equal(snapshot, original)
    np.testing.assert_array_equal(cache, expected)
    np.testing.assert_allclose(total, expected.sum(2), atol=1e-3)


@writes
def test_a_check_that_fails_after_the_write_rolls_it_back(index):
    (cache, expected), (other, _), table = filled(), filled(), cr.arange(4.0)

    @cr.compile
    def step(at, value):
        cache[index(cache, at)] = value
        first = table[cache[index(cache, at)].max().astype(cr.int64) // 10]
        cache[:, 1:, at] = first + 1  # It overlaps the first write.
        other[:, :, at] = 2
        return table[(cache[:, 1:, at].max() * other[:, :, at].max()).astype(cr.int64)]

    at, start = np.array([5, 6]), address(cache)
    for value, bad in (50.0, 5), (20.0, 6):
        with pytest.raises(IndexError, match=f"Index {bad} is out of range"):
            step(cr.asarray(at), cr.asarray(value))
        np.testing.assert_array_equal(cache, expected)
        np.testing.assert_array_equal(other, expected)
    assert step(cr.asarray(at), cr.asarray(3.0)).item() == 2
    expected[index(expected, at)] = 3
    expected[:, 1:, at] = 1
    np.testing.assert_array_equal(cache, expected)
    assert address(cache) == start
    assert step.blueprint().bytes_moved < WHOLE / 10


def test_a_check_of_the_updated_tensor_names_the_new_value():
    indices, table = cr.zeros(300, dtype=cr.int64), cr.arange(4.0)

    @cr.compile
    def step(at, value):
        indices[at] = value
        return table[indices]

    with pytest.raises(IndexError, match="Index 9 "):
        step(cr.asarray(3), cr.asarray(9))
    assert not indices.any()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_position_out_of_range_changes_nothing(compiled):
    cache, expected = filled()

    def step(at):
        cache[:, :, at] = 1

    with pytest.raises(IndexError, match="Index 512 "):
        (cr.compile(step) if compiled else step)(cr.asarray([3, 512]))
    np.testing.assert_array_equal(cache, expected)


def test_a_host_step_that_fails_after_the_write_changes_nothing():
    matrices = cr.broadcast_to(cr.eye(3), (40, 3, 3)) * 2

    @cr.compile
    def step(at):
        matrices[at] = 0
        return cr.linalg.cholesky(matrices)

    with pytest.raises(cr.linalg.LinAlgError):
        step(cr.asarray(7))
    np.testing.assert_array_equal(matrices, np.broadcast_to(2 * np.eye(3), (40, 3, 3)))


def test_what_was_read_before_the_write_has_the_old_values():
    cache, expected = filled()

    @cr.compile
    def step(at):
        old = cache.copy()
        cache[:, :, at] = 1
        middle = cache.copy()
        cache[:, :, 1:4] = cache[:, :, :3]
        return cache - old, cache * middle

    old, at = expected.copy(), np.array([0, 2])
    expected[:, :, at] = 1
    middle = expected.copy()
    expected[:, :, 1:4] = middle[:, :, :3]
    for actual, wanted in zip(
        (*step(cr.asarray(at)), cache), (expected - old, expected * middle, expected), strict=True
    ):
        np.testing.assert_array_equal(actual, wanted)


def test_moving_rows_within_the_cache_is_in_place():
    cache, expected = filled()

    @cr.compile
    def step():
        cache[:, :, 1:4] = cache[:, :, :3]

    step()
    expected[:, :, 1:4] = expected[:, :, :3].copy()
    np.testing.assert_array_equal(cache, expected)
    assert step.blueprint().bytes_moved < WHOLE / 10


def test_what_follows_from_weights_alone_is_not_overwritten():
    weights, expected = filled()

    @cr.compile
    def step(x):
        doubled = weights * 2
        before = doubled + x
        doubled[0] = 1
        return before, doubled + x

    for _ in range(2):
        before, after = step(cr.asarray(1.0))
        np.testing.assert_array_equal(before, expected * 2 + 1)
        np.testing.assert_array_equal(after, np.stack([np.full(SHAPE[1:], 2), expected[1] * 2 + 1]))


@pytest.mark.parametrize("compiled", [False, True])
def test_writes_through_views_of_a_stacked_cache_are_in_place(compiled):
    array = np.random.default_rng(0).standard_normal((2, 2, 1, 3, 512, 16)).astype(np.float32)
    cache = cr.asarray(array)

    def step(cache, at):
        for layer in range(2):
            cache[layer][0][:, :, at] = layer
            cache[layer, 1][[0, 0], ::-2, at + 1] = cache[layer, 0, 0, 0, 5]
            cache[layer][:, :, 1:][1, None][..., 7, :3] = 4
        return cache[1][1][:, :, 4:9] * 1

    run, start = cr.compile(partial(step, cache)) if compiled else partial(step, cache), address(cache)
    for at in np.array([[5, 6], [7, 3]]):
        np.testing.assert_array_equal(run(cr.asarray(at)), step(array, at))
        np.testing.assert_array_equal(cache, array)
    assert address(cache) == start
    if compiled:
        assert run.blueprint().bytes_moved < WHOLE / 10


def test_views_that_are_held_during_a_step_see_their_own_writes():
    cache, expected = filled()

    def step(cache, at):
        keys, values = cache
        keys[:, at] = 1
        values[:, at] = keys[:, at + 1] + 2
        return (keys + values).max(1)

    run, at = cr.compile(partial(step, cache)), np.array([5, 6])
    np.testing.assert_array_equal(run(cr.asarray(at)), step(expected, at))
    np.testing.assert_array_equal(cache, expected)
    assert {cache.spec} == {run.blueprint().outputs[i] for i in run.blueprint()._plan.aliases.values()}


def test_random_writes_through_views_agree_with_numpy():
    generator = np.random.default_rng(0)

    def index_of(shape, arrays):
        items = []
        for length in shape:
            choices = [slice(None), slice(None), slice(None, None, -1), slice(1, None), slice(1)]
            choices += [length - 1, *[np.array([length - 1, 0])] * (2 * arrays)] if length else []
            items += [None] * (generator.random() < 0.1) + [choices[generator.integers(len(choices))]]
        return (*items, ...)

    def step(x, outer, middle, inner, values):
        x[outer][middle][inner] = values

    for _ in range(60):
        array = np.zeros(generator.choice([1, 2, 3], 4), np.int64)
        outer = index_of(array.shape, False)
        middle = index_of(array[outer].shape, False)
        inner = index_of(array[outer][middle].shape, True)
        shape, x = array[outer][middle][inner].shape, cr.asarray(array)
        values = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
        cr.compile(partial(step, x, outer, middle, inner))(cr.asarray(values))
        step(array, outer, middle, inner, values)
        np.testing.assert_array_equal(x, array)


def test_a_check_that_fails_late_in_a_loop_rolls_the_write_back():
    (cache, expected), table = filled(), cr.arange(4.0)

    def cell(index, _):
        index = (table[index] + cr.exp(cr.zeros((2, 3, 2, 16)) * index).mean()).astype(cr.int64)
        return index, None

    @cr.compile
    def step(at):
        cache[:, :, at] = 0
        return cr.scan(cell, cache[:, :, at].max().astype(cr.int64), cr.zeros(9))[0]

    with pytest.raises(IndexError, match="Index 4 "):
        step(cr.asarray([5, 6]))
    np.testing.assert_array_equal(cache, expected)


def test_a_view_of_an_earlier_state_keeps_its_values_through_several_updates():
    cache, expected = filled()

    @cr.compile
    def step():
        cache[0, 0] = 1
        kept = cache[1, 1]
        cache[0, 1] = 2
        cache[1, 1, 4] = 3
        return kept + cache[1, 1]

    before = expected[1, 1].copy()
    expected[0, 0], expected[0, 1], expected[1, 1, 4] = 1, 2, 3
    np.testing.assert_array_equal(step(), before + expected[1, 1])
    np.testing.assert_array_equal(cache, expected)
