import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_close, assert_follows, draw

WEIGHTS = np.array([0.5, 2, 1, 3])
REDUCTIONS = {"none": np.asarray, "sum": np.sum, "mean": np.mean}


def entropies(logits, probabilities, weights, smoothing):
    """The classes are along the last axis."""
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    return -np.sum((probabilities * (1 - smoothing) + smoothing / 4) * weights * logs, -1)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    ("weights", "ignored", "smoothing"), [(None, -100, 0), (WEIGHTS, 2, 0), (None, 1, 0.1), (WEIGHTS, 9, 0.2)]
)
def test_cross_entropy_of_labels(reduction, weights, ignored, smoothing):
    labels = np.array([[0, 3, ignored], [2, 1, 3]])
    factors = np.ones(4) if weights is None else weights
    counted, one_hot = labels != ignored, labels[..., None] == np.arange(4)

    def reference(logits):
        losses = entropies(logits.swapaxes(1, 2), one_hot, factors, smoothing) * counted
        return (
            losses.sum() / np.sum(one_hot @ factors * counted) if reduction == "mean" else REDUCTIONS[reduction](losses)
        )

    weight = None if weights is None else cr.asarray(weights)
    loss = nn.CrossEntropyLoss(weight, ignore_index=ignored, reduction=reduction, label_smoothing=smoothing)
    assert_follows(
        lambda logits: loss(logits, cr.asarray(labels)), reference, draw(2, 4, 3), compiled=reduction == "mean"
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(4,), (3, 4)])
def test_cross_entropy_of_probabilities(reduction, shape):
    loss = nn.CrossEntropyLoss(cr.asarray(WEIGHTS), reduction=reduction, label_smoothing=0.1)
    probabilities = np.random.default_rng(0).dirichlet(np.ones(4), shape[:-1])
    assert_follows(loss, lambda x, p: REDUCTIONS[reduction](entropies(x, p, WEIGHTS, 0.1)), draw(*shape), probabilities)


def test_cross_entropy_of_one_sample_with_extreme_logits():
    assert_close(F.cross_entropy(cr.asarray([1e4, -np.inf, 0]), cr.asarray(2, dtype=cr.uint8)), 1e4)


def test_a_half_precision_mean_does_not_overflow():
    logits = cr.asarray(np.tile([200, 0], (1000, 1)), dtype=cr.float16)
    loss = F.cross_entropy(logits, cr.ones(1000, dtype=cr.int64))
    assert (loss.dtype, loss.item()) == (cr.float16, 200)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(("kind", "distance"), [(nn.MSELoss, np.square), (nn.L1Loss, np.abs)])
def test_distances(kind, distance, reduction):
    assert_follows(
        kind(reduction=reduction), lambda a, y: REDUCTIONS[reduction](distance(a - y)), draw(3, 2), draw(3, 2, seed=9)
    )


def test_broadcasting_a_target_warns():
    with pytest.warns(UserWarning, match=r"\[3, 1\].*\[3\]"):
        F.mse_loss(cr.ones((3, 1)), cr.ones(3))


@pytest.mark.parametrize("label", [3, -1])
def test_a_bad_label_in_a_compiled_step_changes_nothing(label):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    optimizer = cr.optim.Adam(model.parameters())

    @cr.compile
    def step(x, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()

    x = cr.asarray(draw(2, 2), dtype=cr.float32)
    step(x, cr.asarray([0, 1]))
    before = {name: tensor.tolist() for name, tensor in model.state_dict().items()}
    with pytest.raises(IndexError, match=f"label {label} .* 3 classes"):
        step(x, cr.asarray([0, label]))
    assert {name: tensor.tolist() for name, tensor in model.state_dict().items()} == before
    assert optimizer.state[model[0].weight]["step"].item() == 1


def test_bad_input():
    logits = cr.ones((2, 3))
    with pytest.raises(ValueError, match=r"labels need the shape \[2\]"):
        F.cross_entropy(logits, cr.asarray([[0], [1]]))
    with pytest.raises(TypeError, match="labels must be integers"):
        F.cross_entropy(logits, cr.asarray([0.0, 1.0]))
    with pytest.raises(ValueError, match=r"class weights must have the shape \[3\]"):
        F.cross_entropy(logits, cr.asarray([0, 1]), cr.ones(2))
    with pytest.raises(ValueError, match="ignore_index"):
        F.cross_entropy(logits, logits, ignore_index=0)
    with pytest.raises(ValueError, match="MSELoss: reduction"):
        nn.MSELoss(reduction="average")


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_nll_weighs_the_labels_that_it_does_not_ignore(reduction, compiled):
    labels = np.array([[0, 3], [2, 1], [3, 3]])
    shares, target = WEIGHTS[labels] * (labels != 2), cr.asarray(labels)
    layer = nn.NLLLoss(cr.asarray(WEIGHTS), ignore_index=2, reduction=reduction)

    def reference(logs):
        losses = -np.take_along_axis(logs, labels[:, None], 1)[:, 0] * shares
        return losses.sum() / shares.sum() if reduction == "mean" else REDUCTIONS[reduction](losses)

    assert_follows(lambda logs: layer(logs, target), reference, draw(3, 4, 2), compiled=compiled)


def test_nll_reads_only_the_labelled_class_and_checks_it():
    logs = cr.asarray([[-np.inf, -1.0], [-3.0, np.nan], [np.nan, np.nan]])
    assert F.nll_loss(logs, cr.asarray([1, 0, -100])).item() == 2
    with pytest.raises(IndexError, match="Class label 2"):
        F.nll_loss(logs, cr.asarray([1, 0, 2]))


def huber(d, delta):
    return np.where(abs(d) < delta, d**2 / 2, delta * (abs(d) - delta / 2))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (nn.HuberLoss("none", 0.5), lambda x, y: huber(x - y, 0.5)),
        (nn.SmoothL1Loss(beta=2), lambda x, y: huber(x - y, 2).mean() / 2),
        (nn.SmoothL1Loss(beta=0, reduction="sum"), lambda x, y: abs(x - y).sum()),
        (nn.KLDivLoss(reduction="batchmean"), lambda x, y: (y * (np.log(y) - x)).sum() / 3),
        (nn.KLDivLoss(log_target=True), lambda x, y: (np.exp(y) * (y - x)).mean()),
    ],
)
def test_robust_losses_and_divergences(layer, formula, compiled):
    assert_follows(layer, formula, draw(3, 7), abs(draw(3, 7, seed=5)), compiled=compiled)


def test_an_impossible_class_adds_no_divergence():
    assert F.kl_div(cr.asarray([-1.0, -2.0]), cr.asarray([0.0, 1.0]), reduction="sum").item() == 2


@pytest.mark.parametrize(
    ("kind", "options"),
    [(nn.HuberLoss, {"delta": 0}), (nn.SmoothL1Loss, {"beta": -1}), (nn.NLLLoss, {"reduction": "batchmean"})],
)
def test_an_option_out_of_range_is_named(kind, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        kind(**options)
