import numpy as np
import pytest

import corundum as cr
from corundum.ir.dtypes import float32, float64
from corundum.primitives.nn.binary_losses import BinaryScores, CheckProbabilities
from corundum.primitives.nn.ctc import CheckAlignment, CtcGradient, CtcLoss
from graphs import TARGETS, assert_matches_float64, compiled, labels, normal, on_host, planned


def loss_and_gradient(*inputs):
    return CtcLoss(2)(*inputs[:-1]), CtcGradient(2)(*inputs)


@pytest.mark.parametrize(
    ("target", "dtype", "padded"),
    list(zip(TARGETS, [float32, float32, float64, float64], [True, False] * 2, strict=True)),
)
def test_ctc_with_every_kind_of_sample(target, dtype, padded):
    steps, lengths = np.array([70, 0, 0, 5, 3, 41, 70, 1]), np.array([20, 0, 2, 0, 9, 16, 7, 1])
    targets = np.random.default_rng(0).choice([0, 1, 3], (8, 20))
    log_probs = normal(70, 8, 4, dtype=dtype, order=(2, 1, 0)) - 2
    log_probs[3, :, 1] = -np.inf
    targets = targets if padded else targets[np.arange(20) < lengths[:, None]]
    assert_matches_float64(
        loss_and_gradient, log_probs, targets, steps, lengths, normal(8, dtype=dtype), target=on_host(target)
    )


def test_ctc_stays_accurate_over_thousands_of_steps():
    targets = np.random.default_rng(0).integers(3, 30, (1, 100))
    inputs = normal(2000, 1, 30) - 4, targets, np.array([2000]), np.array([100]), np.ones(1, float32)
    assert_matches_float64(loss_and_gradient, *inputs, tolerance=2e-5)


def test_ctc_propagates_nan():
    log_probs = normal(6, 2, 4)
    log_probs[2, 0, 1] = np.nan
    (losses,) = compiled(CtcLoss(0), log_probs, np.array([[1, 2], [1, 2]]), np.array([6, 6]), np.array([2, 2]))
    assert np.isnan(losses).tolist() == [True, False]


@pytest.mark.parametrize(
    ("targets", "steps", "lengths", "problem"),
    [
        ([[1, 2], [3, 9]], [6, 6], [2, 2], "label 9 of target 1"),
        ([[-1, 2], [3, 1]], [6, 6], [2, 2], "label -1 of target 0"),
        ([[1, 2], [0, 1]], [6, 6], [2, 2], "target 1 holds the blank"),
        ([[1, 2], [3, 1]], [6, 7], [2, 2], r"input_lengths\[1\] is 7"),
        ([[1, 2], [3, 1]], [-1, 6], [2, 2], r"input_lengths\[0\] is -1"),
        ([[1, 2], [3, 1]], [6, 6], [2, 3], r"target_lengths\[1\] is 3"),
        ([1, 2, 3], [6, 6], [2**62, 1], r"target_lengths\[0\]"),
        ([1, 2, 3], [6, 6], [2, 2], "add up to 4"),
        ([1, 2, 3], [6, 6], [1, 1], "add up to 2"),
    ],
)
def test_the_alignment_check_finds(targets, steps, lengths, problem):
    with pytest.raises((IndexError, ValueError), match=problem):
        compiled(CheckAlignment(6, 4, 0), *map(np.array, (targets, steps, lengths)))


@pytest.mark.parametrize(("position", "value"), [(0, -1e-30), (20_011, 1.001), (40_002, np.inf)])
def test_the_probability_check_finds(position, value):
    p = np.linspace(0, 1, 40_003, dtype=float32)
    p[5] = np.nan
    assert compiled(CheckProbabilities("p"), p)[0]
    p[position] = value
    with pytest.raises(ValueError, match="p must hold probabilities"):
        compiled(CheckProbabilities("p"), p)


def test_loss_and_error_read_their_operands_once():
    p = np.full((300, 400), 0.5, float32)
    blueprint, _ = planned(BinaryScores(loss=True, error=True).outputs, p, p)
    assert blueprint.bytes_moved < 2.1 * p.nbytes, labels(blueprint)


@pytest.mark.parametrize(("target", "dtype"), list(zip(TARGETS, [float32, float64] * 2, strict=True)))
def test_scores_of_blocks_with_and_without_special_cases(target, dtype):
    p, y = np.random.default_rng(0).uniform(0, 1, (2, 70, 303)).astype(dtype)
    p[5, 7], p[9, 300], p[30, 100], p[31, 2], p[69, 299] = 0, 1, -0.0, 1e-60, 1
    scores = BinaryScores(loss=True, error=True).outputs
    tolerance = 2e-7 if dtype == float32 else 1e-14
    assert_matches_float64(scores, p[:, :301], y[::-1, 2:], target=on_host(target), tolerance=tolerance)
    for bad in (-1e-3, 1.001, np.inf, np.nan):
        p[40, 40] = bad
        assert np.isnan(compiled(scores, p[:, :301], y[::-1, 2:], target=on_host(target))[0])


@pytest.mark.parametrize("stray", [-1e-30, 1.0000001, np.inf])
@pytest.mark.parametrize("side", [0, 1])
def test_the_fused_loss_finds_one_stray_among_many(side, stray):
    operands = np.full((2, 100_000), 0.25, np.float32)
    operands[1, :2] = -0.0, 1
    loss = cr.compile(cr.nn.functional.binary_cross_entropy)
    assert np.isfinite(loss(*operands).item())
    operands[side, 77_777] = stray
    with pytest.raises(ValueError, match=f"the {('input', 'target')[side]} must hold probabilities"):
        loss(*operands)
