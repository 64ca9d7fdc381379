"""The test of one seed: compiled results may differ from the references' only as far as rounding moves those."""

import random
from enum import Enum

import numpy as np
from ml_dtypes import finfo

import corundum as cr
from compiler.random_graphs.guarded import Guarded
from compiler.random_graphs.reference import Perturbed, Reference
from compiler.random_graphs.script import observe
from corundum.ir.dtypes import float64, is_floating
from graphs import TARGETS, on_host

MOST_PERTURBED_RUNS = 32
MARGIN = 2
"""Times the furthest that a perturbed run has moved an element."""
SHARP = 0.02
"""An element counts as tested if its tolerance is below this share of its array's largest."""
NOT_FINITE_GAP = 1e300
"""Between NaN and the infinities. It is finite, so that an excuse for one of them is none for a finite result."""


class Outcome(Enum):
    EXACT = "equal to the references"
    CLOSE = "within rounding"
    SYMBOLIC = "equal or within rounding, in plans with symbolic sizes"
    VACUOUS = "vacuous: no kernel ran, or no finite result was held to a sharp tolerance"


@np.errstate(all="ignore")
def _distance(array, expected):
    same = (array == expected) | ((array != array) & (expected != expected))
    gap = np.abs(array.astype(float64) - expected.astype(float64))
    if is_floating(array.dtype):
        gap = np.where(np.isfinite(array) | np.isfinite(expected), gap, NOT_FINITE_GAP)
    # Large integers that differ may be one float64.
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap if is_floating(array.dtype) else np.maximum(gap, 1)))


def _allowance(perturbed, expected):
    """If rounding moves any element of an array, it may tip any other over to the next float."""
    moved = _distance(perturbed, expected)
    if not (is_floating(expected.dtype) and moved.any()):
        return MARGIN * moved
    sizes = np.nan_to_num(np.abs(expected.astype(float64)), posinf=0)
    return np.maximum(MARGIN * moved, sizes * float(finfo(expected.dtype).eps))


def _is_tested(expected, tolerance):
    sizes = np.abs(expected.astype(float64))
    finite = np.isfinite(sizes)
    return (finite & (tolerance <= SHARP * sizes[finite].max(initial=0))).any()


def _specs(arrays):
    return {name: array is not None and (array.shape, array.dtype) for name, array in arrays.items()}


def _describe(name, actual, expected, tolerance):
    wrong = np.argwhere(_distance(actual, expected) > tolerance)
    at = tuple(wrong[0].tolist())
    return (
        f"{name}, {actual.dtype}{list(actual.shape)}: {len(wrong)} of {actual.size} are wrong. "
        f"At {list(at)} is {actual[at]}, not {expected[at]} within {tolerance[at]:.3g}."
    )


def _eagerly(source, backend):
    with cr.debug.eager():
        return observe(source, backend)


def check(source, seed):
    """Raise an AssertionError if the compiled program is wrong. The seed chooses the target and the threads."""
    generator, expected = random.Random(f"machine {seed}"), _eagerly(source, Reference())
    target = on_host(generator.choice(TARGETS)) if generator.random() < 0.1 else None
    backend = Guarded(target, generator.random() < 0.6, generator.sample([1, 2, 3], 3), generator.choice([1, 4, 64]))
    actual = observe(source, backend)
    assert _specs(actual) == _specs(expected), f"the results are {_specs(actual)}, not {_specs(expected)}"

    errors = {name: _distance(array, expected[name]) for name, array in actual.items() if array is not None}
    tolerances = {name: np.zeros(error.shape) for name, error in errors.items()}
    runs = 0
    # Each further run can only widen a tolerance, so they stop as soon as the results fit.
    while wrong := [name for name, error in errors.items() if (error > tolerances[name]).any()]:
        assert runs < MOST_PERTURBED_RUNS, "\n".join(
            _describe(name, actual[name], expected[name], tolerances[name]) for name in wrong
        )
        perturbed = _eagerly(source, Perturbed(runs, backend.winograd))
        for name, tolerance in tolerances.items():
            np.maximum(tolerance, _allowance(perturbed[name], expected[name]), out=tolerance)
        runs += 1
    results = [name for name in tolerances if not name.startswith("state")]
    if not backend.kernels or not any(_is_tested(expected[name], tolerances[name]) for name in results):
        return Outcome.VACUOUS
    return Outcome.SYMBOLIC if backend.symbolic_plans else Outcome.CLOSE if runs else Outcome.EXACT
