import math

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import assert_close, assert_follows, draw

P, Y = np.random.default_rng(0).uniform(0.05, 0.95, (2, 4, 19))
WEIGHT, POSITIVE = np.abs(draw(4, 1)), np.abs(draw(19))
REDUCTIONS = {"none": lambda x: x, "sum": np.sum, "mean": np.mean}
both_modes = pytest.mark.parametrize("wrap", [lambda function: function, cr.compile], ids=["eager", "compiled"])
both_dtypes = pytest.mark.parametrize("dtype", [cr.float32, cr.float64])


def entropy(p, y, positive=1):
    return -(positive * y * np.log(p) + (1 - y) * np.log1p(-p))


def with_slope(loss, wrap, *arrays, dtype):
    def run(x, y):
        x = cr.Tensor(x, requires_grad=True)
        out = loss(x, y, reduction="none")
        out.sum().backward()
        return out.detach(), x.grad

    return [x.tolist() for x in wrap(run)(*(cr.asarray(array, dtype=dtype) for array in arrays))]


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_scaled_sums(compiled):
    assert_follows(
        lambda p, y: cr.stack([*F.bce_loss_and_error(p, y), F.bce_loss(p, y, alpha=2), F.bce_error(p, y, alpha=3)]),
        lambda p, y: np.array(
            [entropy(p, y).mean(), abs(y - p).mean(), -2 * entropy(p, y).sum(), 3 * abs(y - p).sum()]
        ),
        P,
        Y,
        compiled=compiled,
    )


def test_either_score_alone_has_its_gradient():
    assert_follows(lambda p, y: F.bce_loss_and_error(p, y, alpha=0.5)[0], lambda p, y: -entropy(p, y).sum() / 2, P, Y)
    assert_follows(lambda p, y: F.bce_loss_and_error(p, y, beta=-2)[1], lambda p, y: -2 * abs(y - p).sum(), P, Y)


@pytest.mark.parametrize(("dtype", "limit"), [(cr.float32, 2e-7), (cr.float64, 1e-14)])
def test_large_strided_operands_keep_their_precision(dtype, limit):
    flat = np.random.default_rng(0).uniform(0, 1e-6, 300_000).astype(dtype)
    p, y = flat[:200_000:2], flat[::3]
    scores = F.bce_loss_and_error(cr.from_dlpack(p), cr.from_dlpack(y))
    assert [score.dtype for score in scores] == [dtype, dtype]
    p, y = p.astype(float), y.astype(float)
    np.testing.assert_allclose(list(map(float, scores)), [entropy(p, y).mean(), abs(y - p).mean()], rtol=limit)


def test_a_float32_loss_over_a_hundred_million_elements():
    p, y = np.random.default_rng(0).uniform(0.01, 0.99, (2, 10_000)).astype(np.float32)
    loss = F.bce_loss(*(cr.broadcast_to(cr.asarray(row), (10_000, 10_000)) for row in (p, y)))
    assert float(loss) == pytest.approx(entropy(p.astype(float), y.astype(float)).mean(), rel=1e-6)


def test_half_precision_is_summed_wide():
    loss = F.bce_loss(cr.full((200_000,), 0.5, dtype=cr.float16), cr.ones(200_000, dtype=cr.bool))
    assert (loss.dtype, float(loss)) == (cr.float16, np.float16(math.log(2)))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_modules_with_weights(reduction):
    weight, positive, reduce = cr.asarray(WEIGHT), cr.asarray(POSITIVE), REDUCTIONS[reduction]
    assert_follows(nn.BCELoss(reduction=reduction), lambda p, y: reduce(entropy(p, y)), P, Y)
    assert_follows(nn.BCELoss(weight, reduction=reduction), lambda p, y: reduce(WEIGHT * entropy(p, y)), P, Y)
    module = nn.BCEWithLogitsLoss(weight, reduction=reduction, pos_weight=positive)
    assert list(module.state_dict()) == ["weight", "pos_weight"]
    assert_follows(module, lambda x, y: reduce(WEIGHT * entropy(1 / (1 + np.exp(-x)), y, POSITIVE)), 3 * draw(4, 19), Y)


@both_modes
@pytest.mark.parametrize("dtype", [cr.float32, cr.float64, cr.float16])
def test_certain_probabilities(wrap, dtype):
    losses, slopes = with_slope(F.binary_cross_entropy, wrap, [0, 1, 0, 1], [0, 1, 1, 0], dtype=dtype)
    assert losses == [0, 0, 100, 100]
    assert np.isfinite(slopes).all()
    assert np.sign(slopes).tolist() == [0, 0, -1, 1]


@both_modes
@both_dtypes
def test_extreme_logits(wrap, dtype):
    logits, labels = [0, -100, np.inf, -np.inf, np.inf, -1e4, np.nan], [0, 0, 1, 0, 0, 1, 0]
    losses, slopes = with_slope(F.binary_cross_entropy_with_logits, wrap, logits, labels, dtype=dtype)
    np.testing.assert_allclose(losses, [math.log(2), 0, 0, 0, np.inf, 1e4, np.nan], rtol=2e-7)
    np.testing.assert_array_equal(slopes, [0.5, 0, 0, 0, 1, -1, np.nan])


@both_modes
def test_what_is_no_probability(wrap):
    good, bad = cr.asarray([0.5, 0.5]), cr.asarray([0.5, 1.5])
    with pytest.raises(ValueError, match="the input must hold probabilities.* 1.5"):
        wrap(F.binary_cross_entropy)(bad, good)
    with pytest.raises(ValueError, match="the target must hold probabilities"):
        wrap(F.binary_cross_entropy)(good, bad)
    assert_close(wrap(F.bce_loss)(bad, good), np.nan)


@pytest.mark.parametrize(
    ("call", "error", "problem"),
    [
        (lambda p: F.bce_loss(p, p[:, :1]), cr.ShapeError, "the target must have the shape"),
        (lambda p: F.bce_error(p.astype(cr.int64), p), cr.DTypeError, "floating"),
        (lambda p: F.bce_loss(p, None), cr.DTypeError, "takes a tensor"),
        (lambda p: F.bce_loss_and_error(p, p, beta="1"), TypeError, "scale"),
        (lambda p: F.binary_cross_entropy(p, p, cr.ones(4)), cr.ShapeError, "weight .* does not broadcast"),
        (lambda p: F.binary_cross_entropy(p, p, reduction="max"), ValueError, "reduction"),
        (lambda p: F.binary_cross_entropy_with_logits(p, p, pos_weight=p[None]), cr.ShapeError, "pos_weight"),
    ],
)
def test_mistakes_are_named(call, error, problem):
    with pytest.raises(error, match=problem):
        call(cr.asarray(P))
