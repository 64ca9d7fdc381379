"""Pooling, indexing, ordering and recurrences, beyond what their samples reach."""

import numpy as np
import pytest

from corundum.ir.dtypes import bfloat16, float32, float64, int64
from corundum.primitives.elementwise.arithmetic import Relu
from corundum.primitives.nn.cells import Elman, GruResetAfter, GruResetBefore, Lstm
from corundum.primitives.nn.pooling import MaxPool, MaxUnpool, SumPool
from corundum.primitives.nn.recurrence import Recurrence, RecurrenceGradient
from corundum.primitives.nn.window import window
from corundum.primitives.ordering import CumulativeSum, Sort
from corundum.primitives.shape.indexing import Scatter, Take
from emulation.checks import check_on, planned_on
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
def test_sorting_is_stable_and_puts_nan_at_the_top(gpu, descending):
    x = normal(3, 300).round()
    x[0, ::7], x[1, ::5] = np.nan, -0.0
    check_on(gpu, Sort(descending).outputs, x)


@pytest.mark.parametrize("shape", [(300, 9), (3, 1001)], ids=str)
def test_scans(gpu, shape):
    check_on(gpu, CumulativeSum(), normal(*shape))


def test_a_window_too_large_to_unroll(gpu):
    check_on(gpu, SumPool(window((5, 5), before=2, after=2)), normal(2, 8, 9, 9, order=NHWC, dtype=bfloat16))


@pytest.mark.parametrize(
    "table", [normal(50, 64), normal(64, 50).T, normal(50, 66)[:, 2:]], ids=["plain", "transposed", "gaps"]
)
def test_taking_rows(gpu, table):
    check_on(gpu, lambda x, at: Take()(x, at) * 2, table, positions(70, 50))


@pytest.mark.parametrize(
    ("add", "count", "columns", "dtype"),
    [(True, 700, 64, float32), (False, 700, 64, float32), (True, 5000, 3, float32), (True, 5000, 1, int64)],
    ids=str,
)
def test_scattering_many_rows_to_few_places(gpu, add, count, columns, dtype):
    x, rows = ((normal(n, columns) * 9).astype(dtype) for n in (40, count))
    check_on(gpu, Scatter(add), x, positions(count, 35), rows)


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
