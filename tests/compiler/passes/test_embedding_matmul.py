import numpy as np
import pytest

import corundum as cr
from graphs import assert_close, normal

ROWS, WIDTH, COLUMNS = 11, 32, 48


def positions(*shape):
    """The last row is never picked."""
    return np.random.default_rng(0).integers(ROWS - 1, size=shape)


def run(table, weight, picks, transposed):
    def step(table, weight, picks, slope):
        out = table[picks] @ weight if not transposed else cr.nn.functional.linear(table[picks], weight)
        return out, *cr.grad((out * slope).sum(), [table, weight])

    slope = normal(*picks.shape, COLUMNS, dtype=table.dtype)
    leaves = [cr.asarray(x, requires_grad=True) for x in (table, weight.T.copy() if transposed else weight)]
    compiled = cr.compile(step)
    out, of_table, of_weight = (np.asarray(x.detach()) for x in compiled(*leaves, picks, slope))
    return (out, of_table, of_weight.T if transposed else of_weight), slope, compiled.blueprint()


def expected(table, weight, picks, slope):
    table, weight, slope = (x.astype(np.float64) for x in (table, weight, slope))
    of_table = np.zeros_like(table)
    np.add.at(of_table, picks, slope @ weight.T)
    return table[picks] @ weight, of_table, table[picks.ravel()].T @ slope.reshape(-1, COLUMNS)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("shape", "dtype"), [((400,), np.float32), ((20, 20), np.float64)])
def test_the_table_is_multiplied_in_place_of_its_picks(shape, dtype, transposed):
    arrays = normal(ROWS, WIDTH, dtype=dtype), normal(WIDTH, COLUMNS, dtype=dtype), positions(*shape)
    results, slope, blueprint = run(*arrays, transposed)
    for actual, wanted in zip(results, expected(*arrays, slope), strict=True):
        assert_close(actual, wanted)
    assert blueprint.flops < 2 * 400 * WIDTH * COLUMNS / 4  # Of one of the three plain products.


def test_a_row_that_is_picked_very_often_is_summed_accurately():
    @cr.compile
    def step(table, weight, picks, slope):
        return cr.grad((table[picks] @ weight * slope).sum(), [table, weight])

    picks, slope = np.arange(100_001) % 2, np.full((100_001, COLUMNS), 0.1, np.float32)
    arrays = normal(ROWS, WIDTH), normal(WIDTH, COLUMNS)
    results = step(*(cr.asarray(x, requires_grad=True) for x in arrays), picks, slope)
    for actual, wanted in zip(results, expected(*arrays, picks, slope)[1:], strict=True):
        assert np.abs(np.asarray(actual) - wanted).max() < 5e-5 * np.abs(wanted).max()


def test_few_picks_are_multiplied_as_they_are():
    blueprint = run(normal(10 * ROWS, WIDTH), normal(WIDTH, COLUMNS), positions(4), transposed=False)[2]
    assert blueprint.flops < 2 * 10 * ROWS * WIDTH * COLUMNS / 4


def test_a_wide_table_needs_only_a_few_more_picks_than_rows():
    arrays = normal(300, 128), normal(128, COLUMNS), positions(400)
    results, slope, blueprint = run(*arrays, transposed=False)
    for actual, wanted in zip(results, expected(*arrays, slope), strict=True):
        assert_close(actual, wanted)
    assert blueprint.flops < 0.85 * 3 * 2 * 400 * 128 * COLUMNS


def test_a_row_that_is_never_picked_spoils_nothing():
    arrays = normal(ROWS, WIDTH), normal(WIDTH, COLUMNS), positions(400)
    arrays[0][-1] = np.nan
    results, slope, _ = run(*arrays, transposed=True)
    for actual, wanted in zip(results, expected(*arrays, slope), strict=True):
        assert_close(actual, wanted)


def test_an_infinite_weight_does_not_reach_a_row_that_is_never_picked():
    table, weight = normal(ROWS, WIDTH), normal(WIDTH, COLUMNS)
    weight[3, 5] = np.inf
    of_table = run(table, weight, positions(400), transposed=False)[0][1]
    assert not of_table[-1].any()
    assert not np.isfinite(of_table[:-1, 3]).any()
