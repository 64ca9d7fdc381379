"""Pooling, indexing, ordering and recurrences, beyond what their samples reach."""

import numpy as np
import pytest

from corundum.backends.cuda.kernels.indexing import FAN_IN
from corundum.backends.cuda.kernels.ordering import RUN
from corundum.ir.dtypes import bfloat16, bool_, float32, float64, int64, uint8
from corundum.primitives.elementwise.arithmetic import Relu
from corundum.primitives.nn.cells import Elman, GruResetAfter, GruResetBefore, Lstm
from corundum.primitives.nn.pooling import MaxPool, MaxUnpool, SumPool
from corundum.primitives.nn.recurrence import Recurrence, RecurrenceGradient
from corundum.primitives.nn.window import window
from corundum.primitives.ordering import CumulativeSum, Sort, TopK
from corundum.primitives.shape.indexing import Scatter, Take
from emulation.checks import check_on, planned_on, run_on
from graphs import normal, referenced

NHWC = (0, 2, 3, 1)


def positions(count, length):
    return np.random.default_rng(count).integers(length, size=count, dtype=int64)


def test_pooling_by_vectors_carries_an_epilogue_with_sums(gpu):
    overlapping = window((3, 3), stride=2, before=1, after=1)

    def function(x):
        best, winner = MaxPool(overlapping).outputs(x)
        spread = Relu()(MaxUnpool(overlapping, x.shape[2:])(best, winner))
        return best, spread, spread.sum((0, 2, 3), keepdims=True)

    x = normal(3, 16, 13, 12, order=NHWC)
    x[0, 0, :3, :3], x[1, 1, 4, 4] = -np.inf, np.nan
    check_on(gpu, function, x)
    assert planned_on(gpu, function, x)[0].kernels == 2


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("length", [RUN, RUN + 1, 2 * RUN, 5 * RUN + 3, 20_001])
def test_sorting_is_stable_and_puts_nan_at_the_top(gpu, descending, length):
    x = (normal(3, length) * 3).round()
    x[0, ::7], x[1, ::5], x[1, 1::9], x[2] = np.nan, -0.0, np.inf, np.arange(length) // 3
    check_on(gpu, Sort(descending).outputs, x)
    assert planned_on(gpu, Sort(descending).outputs, x)[0].host_steps == ()


@pytest.mark.parametrize("count", [1, 17, RUN + 1, 700])
def test_the_top_of_a_long_row(gpu, count):
    check_on(gpu, TopK(True, count).outputs, (normal(2, 1100) * 50).round())


@pytest.mark.parametrize("dtype", [bool_, uint8, bfloat16], ids=str)
def test_merging_other_dtypes(gpu, dtype):
    check_on(gpu, Sort(False).outputs, (abs(normal(2, 300)) * 3).round().astype(dtype))


@pytest.mark.parametrize("shape", [(300, 9), (3, 1001)], ids=str)
def test_scans(gpu, shape):
    check_on(gpu, CumulativeSum(), normal(*shape))


@pytest.mark.parametrize("length", [250, 200_000])
def test_running_sums_are_rounded_once(gpu, length):
    x = abs(normal(3, length))
    x[0], x[1, ::2], x[2, 100], x[2, 200] = 0.1, 0, np.inf, -np.inf
    (sums,) = run_on(gpu, CumulativeSum(), x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(sums, x.cumsum(1, float64), rtol=6.1e-8)
    np.testing.assert_array_equal(sums[1, 2::2], sums[1, 1:-1:2])


def test_pooling_bytes(gpu):
    x = (abs(normal(2, 8, 5, 5, order=NHWC)) * 60).astype(uint8)
    check_on(gpu, MaxPool(window((2, 2), before=1)).outputs, x)


def test_a_window_too_large_to_unroll(gpu):
    check_on(gpu, SumPool(window((5, 5), before=2, after=2)), normal(2, 8, 9, 9, order=NHWC, dtype=bfloat16))


@pytest.mark.parametrize(
    "table", [normal(50, 64), normal(64, 50).T, normal(50, 66)[:, 2:]], ids=["plain", "transposed", "gaps"]
)
def test_taking_rows(gpu, table):
    check_on(gpu, lambda x, at: Take()(x, at) * 2, table, positions(70, 50))


@pytest.mark.parametrize(
    ("add", "count", "columns", "dtype"),
    [
        (True, 700, 64, float32),
        (False, 700, 64, float32),
        (True, 700, 64, bfloat16),
        (True, 700, 1, bool_),
        (True, 5000, 3, float32),
        (True, 5000, 1, int64),
    ],
    ids=str,
)
def test_scattering_many_rows_to_few_places(gpu, add, count, columns, dtype):
    x, rows = ((normal(n, columns) * 9).astype(dtype) for n in (40, count))
    at = positions(2 * count, 35)[::2]
    at[::3] = 7
    check_on(gpu, Scatter(add), x, at, rows if dtype != bool_ else np.arange(count)[:, None] % 50 == 0)


def test_segments_that_end_anywhere_in_the_tree_get_their_own_rows(gpu):
    edges = [
        0,
        1,
        FAN_IN - 1,
        1,
        FAN_IN,
        FAN_IN + 1,
        0,
        2 * FAN_IN,
        FAN_IN**2 - 5 * FAN_IN - 2,
        FAN_IN**2,
        2 * FAN_IN**2 + 7,
    ]
    at = np.random.default_rng(0).permutation(np.repeat(np.arange(len(edges)), edges))
    rows = np.random.default_rng(1).integers(1 << 40, size=(len(at), 1))
    check_on(gpu, Scatter(True), np.ones((len(edges) + 1, 1), int64), at, rows)


def test_a_row_that_is_named_very_often_keeps_its_digits_in_every_run(gpu):
    arrays = np.zeros((2, 3), float32), np.ones(60_000, int64), np.full((60_000, 3), 0.1, float32)
    arrays[2][:, 1] = normal(60_000)
    np.testing.assert_array_equal(check_on(gpu, Scatter(True), *arrays), run_on(gpu, Scatter(True), *arrays))


@pytest.mark.parametrize(
    "call",
    [
        lambda n: (Sort(False).outputs, normal(n)),
        lambda n: (Scatter(True), normal(n, 4), positions(n, n // 9), normal(n, 4)),
    ],
    ids=["sort", "scatter"],
)
def test_memory_accesses_grow_as_n_log_n(emulated, call):
    def accesses(count):
        before = emulated.accesses
        run_on("cuda:0", *call(count))
        return emulated.accesses - before

    assert 8 * 2500 < accesses(20_000) < 8 * np.log(20_000) / np.log(2500) * accesses(2500)


@pytest.mark.parametrize(
    ("settings", "extra"),
    [
        pytest.param((Elman("tanh"), False, True, None), None, id="elman"),
        pytest.param((Lstm(), True, False, None), "lengths", id="lstm"),
        pytest.param((GruResetAfter(), True, True, None), "lengths", id="gru"),
        pytest.param((GruResetBefore(), False, False, None), "lengths", id="darknet"),
        pytest.param((GruResetBefore("sigmoid"), False, False, 1e-3), "scale", id="normalized"),
    ],
)
def test_both_directions_of_each_cell(gpu, settings, extra):
    cell, batch_first, steps, batch, units = *settings[:2], 3, 6, 4
    leading, rows = (batch, steps) if batch_first else (steps, batch), cell.gates * units

    def draw(*shape):
        return normal(*shape, dtype=float64) / 2

    extras = {None: [], "lengths": [np.array([0, 3, 1, 2, 3, 2])], "scale": [draw(rows) + 2]}[extra]
    state, weight = draw(cell.states, batch, units), draw(rows, units)
    forward, operands = (
        Recurrence(*settings, saves_gates=True).outputs,
        [draw(*leading, rows), state, weight, draw(rows)],
    )
    check_on(gpu, forward, *operands, *extras)
    _, _, record, *statistics = referenced(forward, *operands, *extras)
    check_on(
        gpu,
        RecurrenceGradient(*settings).outputs,
        draw(*leading, units),
        state,
        weight,
        record,
        *extras,
        *statistics[1:],
    )
