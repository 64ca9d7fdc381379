import math
from itertools import groupby, product

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_close, assert_follows, draw

both_modes = pytest.mark.parametrize("wrap", [lambda function: function, cr.compile], ids=["eager", "compiled"])
TARGETS, STEPS, LENGTHS = [[0, 0], [2, 0], [2], []], [5, 4, 3, 2], [2, 2, 1, 0]
PADDED = [[*target, -1, 99][:2] for target in TARGETS]


def over_every_path(log_probs, target, blank):
    paths = product(range(log_probs.shape[1]), repeat=len(log_probs))
    spelling = [path for path in paths if [label for label, _ in groupby(path) if label != blank] == target]
    return -np.log(sum(np.exp(log_probs[range(len(path)), path].sum()) for path in spelling))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("targets", "reduction", "reduce"),
    [
        (PADDED, "none", lambda losses: losses),
        (PADDED, "sum", np.sum),
        ([0, 0, 2, 0, 2], "mean", lambda losses: np.mean(losses / np.maximum(LENGTHS, 1))),
    ],
)
def test_the_loss_sums_over_every_path(targets, reduction, reduce, compiled):
    assert_follows(
        lambda x: nn.CTCLoss(1, reduction)(x, cr.asarray(targets, dtype=cr.int32), STEPS, cr.asarray(LENGTHS)),
        lambda x: reduce(np.array([over_every_path(x[: STEPS[n], n], TARGETS[n], 1) for n in range(4)])),
        draw(5, 4, 3),
        compiled=compiled,
    )


def test_without_a_batch():
    x = draw(4, 3)
    assert_close(
        F.ctc_loss(cr.asarray(x), cr.asarray([2, 1, 0]), 4, 2, reduction="none"), over_every_path(x, [2, 1], 0)
    )


@both_modes
def test_impossible_and_empty_targets(wrap):
    @wrap
    def run(logits, targets, lengths, zero_infinity):
        logits = cr.Tensor(logits, requires_grad=True)
        loss = F.ctc_loss(F.log_softmax(logits, 2), targets, [2], lengths, zero_infinity=zero_infinity)
        loss.backward()
        return loss.detach(), logits.grad

    logits, twice = cr.zeros((2, 1, 6)), cr.asarray([[1, 1]])
    assert float(run(logits, twice, cr.asarray([2]), False)[0]) == math.inf
    loss, grad = run(logits, twice, cr.asarray([2]), True)
    assert float(loss) == 0
    assert not grad.numpy().any()
    for targets in (twice, twice[:, :0], cr.asarray([])):
        assert float(run(logits, targets, cr.asarray([0]), False)[0]) == pytest.approx(2 * math.log(6))


def test_a_compiled_step_is_native_and_a_bad_label_leaves_the_weights_alone():
    model = nn.Linear(4, 5)
    optimizer = cr.optim.SGD(model.parameters(), lr=0.1)

    @cr.compile
    def step(x, targets, lengths):
        optimizer.zero_grad()
        loss = F.ctc_loss(F.log_softmax(model(x), 2), targets, [7, 6], lengths)
        loss.backward()
        optimizer.step()
        return loss

    inputs = cr.asarray(draw(7, 2, 4), dtype=cr.float32), cr.asarray([[1, 2], [4, 5]]), cr.asarray([2, 1])
    assert float(step(*inputs)) > float(step(*inputs))
    assert step.blueprint(*inputs).host_steps == ()
    before = model.weight.tolist()
    with pytest.raises(IndexError, match="label 5 of target 1 is out of range for 5 classes"):
        step(*inputs[:2], cr.asarray([2, 2]))
    assert model.weight.tolist() == before


@pytest.mark.parametrize(
    ("change", "error", "problem"),
    [
        ({"log_probs": cr.zeros(5)}, cr.ShapeError, "steps, batch, classes"),
        ({"targets": cr.ones((2, 2))}, cr.DTypeError, "targets must be integers"),
        ({"targets": cr.asarray([[1, 1]])}, cr.ShapeError, r"\[2, longest\]"),
        ({"input_lengths": [5]}, cr.ShapeError, "input_lengths needs one length for each of 2"),
        ({"input_lengths": [5, 6]}, ValueError, r"input_lengths\[1\] is 6, not between 0 and 5"),
        ({"target_lengths": [1.0, 1.0]}, cr.DTypeError, "target_lengths must be integers"),
        ({"blank": 3}, ValueError, "the blank, 3, is out of range"),
        ({"blank": 1}, ValueError, "holds the blank"),
        ({"reduction": "max"}, ValueError, "reduction"),
    ],
)
def test_mistakes_are_named(change, error, problem):
    good = {
        "log_probs": cr.zeros((5, 2, 3)),
        "targets": cr.asarray([1, 2]),
        "input_lengths": [5, 5],
        "target_lengths": [1, 1],
    }
    with pytest.raises(error, match=problem):
        F.ctc_loss(**good | change)
