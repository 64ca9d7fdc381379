import numpy as np
import pytest

import corundum as cr
from corundum.nn import functional as F
from symbolic import assert_symbolic
from twins import assert_like_pytorch

RNG = np.random.default_rng(0)
ARRAYS = {"x": RNG.normal(size=(3, 6, 4)), "signs": np.array([1, -1, -1, 1, -1, 1]), "labels": RNG.integers(0, 4, 6)}


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    "code",
    [
        "nn.SoftMarginLoss({})(x[0, :, 0], signs + 0 * x[1, :, 0].detach())",
        "nn.MarginRankingLoss(0.3, {})(x[0, :, 0], x[1, :, 0], signs)",
        "nn.HingeEmbeddingLoss({})(x[0, :, 0], signs)",
        "nn.CosineEmbeddingLoss(-0.1, {})(x[0], x[1], signs), F.cosine_embedding_loss(x[0, 0], x[1, 0], signs[0])",
        "nn.TripletMarginLoss(0.5, 1, swap=True, {})(*x), F.triplet_margin_loss(*x), nn.PairwiseDistance()(*x[:2])",
        "nn.MultiMarginLoss(2, 0.7, abs(x[1, 0].detach()), {})(x[0], labels), F.multi_margin_loss(x[0, 0], labels[0])",
    ],
)
def test_results_and_gradients_are_pytorchs(code, reduction):
    assert_like_pytorch(code.format(f"reduction={reduction!r}"), **ARRAYS)


def test_one_trace_serves_many_sizes():
    def step(x, y, labels):
        signs = labels * 2 - 1
        pairs = F.cosine_embedding_loss(x, y, signs), F.margin_ranking_loss(x[:, 0], y[:, 0], signs)
        singles = F.hinge_embedding_loss(x[:, 0], signs), F.soft_margin_loss(x[:, 0], signs)
        return pairs, singles, F.triplet_margin_loss(x, y, -x), F.multi_margin_loss(x, labels)

    assert_symbolic(step, "b,4 b,4 b<2", [{"b": 5}, {"b": 7}])


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        (lambda x: F.margin_ranking_loss(x, x, x[0]), cr.ShapeError, "same number of axes"),
        (lambda x: F.cosine_embedding_loss(x, x, x), cr.ShapeError, "a target for each row"),
        (lambda x: F.soft_margin_loss(x[0], x), cr.ShapeError, "does not broadcast"),
        (lambda x: F.triplet_margin_loss(x, x, x, margin=0), ValueError, "margin must be positive"),
        (lambda x: F.multi_margin_loss(x, cr.asarray([0, 3])), IndexError, "3 classes"),
        (lambda x: F.multi_margin_loss(x, cr.asarray([0, 1]), p=3), ValueError, "1 or 2"),
        (lambda x: F.hinge_embedding_loss(x, x, reduction="max"), ValueError, "reduction"),
    ],
)
def test_bad_input_is_refused(code, error, message):
    with pytest.raises(error, match=message):
        code(cr.ones((2, 3)))
