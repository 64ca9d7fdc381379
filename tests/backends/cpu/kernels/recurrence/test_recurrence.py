import numpy as np
import pytest

from corundum.backends.cpu import get_num_threads, set_num_threads
from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.runtime import functions
from corundum.ir.dtypes import bfloat16, compute_dtype, float32, float64
from corundum.primitives.nn.cells import Elman, GruResetAfter, GruResetBefore, Lstm
from corundum.primitives.nn.recurrence import CheckLengths, Recurrence, RecurrenceGradient
from graphs import TARGETS, assert_matches_float64, compiled, normal, on_host, planned


def case(cell, steps, batch, units, extra=None, dtype=float32, **options):
    """A function that runs both loops, and its operands."""
    options["epsilon"] = 0.1 if extra == "scale" else None

    def both(of_hidden, of_final, projected, state, weight, bias, *extras):
        outs = Recurrence(cell, saves_gates=True, **options).outputs(projected, state, weight, bias, *extras)
        return *outs, *RecurrenceGradient(cell, **options).outputs(
            of_hidden, of_final, weight, outs[2], *extras, *outs[4:]
        )

    leading, rows = (batch, steps) if options.get("batch_first") else (steps, batch), cell.gates * units
    shapes = (*leading, units), (cell.states, batch, units), (*leading, rows), (cell.states, batch, units)
    arrays = [normal(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]
    arrays += [normal(rows, units, dtype=compute_dtype(dtype)) / units**0.5, normal(rows, dtype=compute_dtype(dtype))]
    extras = {
        "lengths": [np.arange(batch)[::-1] % (steps + 1)],
        "scale": [normal(rows, seed=1, dtype=compute_dtype(dtype)) / 2],
    }
    return both, *arrays, *extras.get(extra, [])


def loops(blueprint):
    return [step for step in blueprint._plan.listing if step.label.startswith("recurrence")]


@pytest.mark.parametrize(
    ("target", "function_and_arrays", "rounds"),
    [
        (0, case(GruResetAfter(), 4, 53, 300, "lengths", batch_first=True), 4),
        (0, case(Elman("relu"), 3, 2, 403, reverse=True), 3),
        (0, case(Lstm(), 3, 1, 200, dtype=float64), 3),
        (0, case(GruResetAfter(), 3, 1, 270, "lengths"), 3),
        (1, case(GruResetAfter(), 3, 2, 270, "lengths"), 3),
        (0, case(Lstm(), 3, 35, 203, "lengths", batch_first=True), 1),
        (3, case(Lstm(), 2, 33, 112), 1),
        (1, case(Lstm(), 5, 61, 37, "lengths", reverse=True), 1),
        (1, case(GruResetBefore("sigmoid"), 3, 21, 130, "scale"), 6),
        (2, case(GruResetBefore(), 3, 7, 190, "lengths", batch_first=True, reverse=True), 6),
        (2, case(Elman(), 2, 1, 1), 1),
        (3, case(GruResetAfter("sigmoid"), 4, 9, 11, "scale", batch_first=True), 1),
        (0, case(GruResetAfter(), 3, 5, 40, dtype=bfloat16), 1),
    ],
)
def test_both_loops_however_they_are_cut(target, function_and_arrays, rounds):
    blueprint, _ = planned(*function_and_arrays, backend=CpuBackend(TARGETS[target]))
    assert loops(blueprint)[0].launch.rounds == rounds
    assert_matches_float64(*function_and_arrays, target=on_host(TARGETS[target]))


@pytest.mark.parametrize(
    ("target", "function_and_arrays"),
    [
        (1, case(Lstm(), 3, 37, 200, "lengths", batch_first=True)),
        (1, case(GruResetBefore(), 3, 17, 190, reverse=True)),
        (0, case(GruResetAfter(), 3, 27, 210, "lengths")),
    ],
)
def test_a_middling_batch_with_cached_weights_is_cut_by_samples_and_then_by_units(target, function_and_arrays):
    blueprint, _ = planned(*function_and_arrays, backend=CpuBackend(TARGETS[target]))
    for step in loops(blueprint):
        assert step.launch.arguments["rows_outside"]
        assert step.chunks > step.launch.arguments["inner_blocks"] > 1
    assert_matches_float64(*function_and_arrays, target=on_host(TARGETS[target]))


def test_results_do_not_depend_on_the_threads():
    blueprint, inputs = planned(*case(GruResetAfter(), 40, 5, 150, "lengths"))
    assert all(step.launch.rounds >= 40 and step.chunks > 1 for step in loops(blueprint))
    before, found = get_num_threads(), set()
    try:
        for threads in (1, 2, 3, 7):
            set_num_threads(threads)
            found |= {b"".join(out.numpy().tobytes() for out in blueprint.run(inputs)) for _ in range(3)}
    finally:
        set_num_threads(before)
    assert len(found) == 1


def test_other_steps_batches_and_directions_need_no_new_code():
    compiled(*case(GruResetAfter(), 4, 13, 150, "lengths"))
    known = set(functions._loaded)
    compiled(*case(GruResetAfter(), 9, 2, 150, "lengths", batch_first=True))
    compiled(*case(GruResetAfter(), 1, 800, 150, "lengths", reverse=True))
    assert set(functions._loaded) <= known


@pytest.mark.parametrize("target", TARGETS, ids=[target.name for target in TARGETS])
@pytest.mark.parametrize(("batch", "units"), [(1, 2048), (64, 512), (4096, 64)])
def test_a_large_recurrence_has_chunks_for_64_cores(batch, units, target):
    shapes = (2, batch, 3 * units), (1, batch, units), (3 * units, units), (3 * units,)
    arrays = (np.zeros(shape, float32) for shape in shapes)
    blueprint, _ = planned(Recurrence(GruResetAfter()), *arrays, backend=CpuBackend(target))
    assert loops(blueprint)[0].chunks >= 55


@pytest.mark.parametrize("bad", [-1, 8, 2**40])
def test_a_bad_length_stops_the_run(bad):
    with pytest.raises(ValueError, match=f"Sample 2 has the length {bad}"):
        compiled(CheckLengths(7), np.array([0, 7, bad]))
