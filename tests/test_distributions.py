import math

import numpy as np
import pytest

import corundum as cr
from corundum.distributions import Bernoulli, Categorical, Normal, kl_divergence

RNG = np.random.default_rng(0)
SCORES, SHARES = RNG.normal(size=(2, 3, 4)), RNG.uniform(0.1, 0.9, (2, 3, 4))
MASKED = np.where(np.arange(4) == 2, -np.inf, SCORES)
CLASSES, BITS = RNG.integers(0, 2, (5, 3)), RNG.integers(0, 2, (5, 1, 4)).astype(float)
CASES = [
    ("Categorical", {"logits": SCORES}, CLASSES, "probs logits mode"),
    ("Categorical", {"logits": MASKED}, CLASSES[0].astype(float), "probs mode"),
    ("Categorical", {"probs": SHARES * [1, 1, 0, 1]}, CLASSES[0, 0], "probs logits mode"),
    ("Bernoulli", {"logits": SCORES}, BITS, "probs logits mean variance stddev mode"),
    ("Bernoulli", {"probs": SHARES}, BITS, "probs logits"),
    ("Normal", {"loc": SCORES, "scale": SHARES[:, 0]}, SCORES[:, :1], "loc scale mean mode variance stddev"),
]


@pytest.mark.parametrize(("kind", "parameters", "value", "properties"), CASES)
def test_results_and_gradients_are_pytorchs(kind, parameters, value, properties):
    torch = pytest.importorskip("torch")

    def results(library, tensor, grad):
        given = {name: tensor(each[0]).requires_grad_() for name, each in parameters.items()}
        p = getattr(library.distributions, kind)(**given)
        q = getattr(library.distributions, kind)(**{name: tensor(each[1]) for name, each in parameters.items()})
        scores = [p.log_prob(tensor(value)), p.entropy()]
        grads = grad(scores[0].sum() + 2 * scores[1].sum(), list(given.values()))
        more = [p.cdf(tensor(value)), p.icdf(tensor(SHARES))] if kind == "Normal" else []
        more += [library.distributions.kl_divergence(p, q), *(getattr(p, name) for name in properties.split())]
        return [each.detach().numpy() for each in (*scores, *grads, *more)]

    expected = results(torch, torch.tensor, torch.autograd.grad)
    for ours, theirs in zip(results(cr, cr.asarray, cr.grad), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, strict=True)


def test_samples_have_their_distributions():
    cr.manual_seed(0)
    weights = cr.asarray([[1.0, 0, 3, 0], [0, 2, 1, 1]], requires_grad=True)
    for each in (Categorical(weights), Categorical(logits=cr.log(weights))):
        drawn = each.sample((40, 100))
        assert (drawn.shape, drawn.dtype, each.sample().shape) == ((40, 100, 2), cr.int64, (2,))
        shares = cr.one_hot(drawn, 4).mean((0, 1)).numpy()
        np.testing.assert_allclose(shares, weights.detach().numpy() / 4, rtol=0.1)
    singles = Categorical(cr.tile(weights[0], (4000, 1))).sample()
    np.testing.assert_allclose(cr.one_hot(singles, 4).mean(0), [0.25, 0, 0.75, 0], rtol=0.1)
    np.testing.assert_allclose(Bernoulli([0, 0.3, 1]).sample([4000]).mean(0), [0, 0.3, 1], rtol=0.1)
    normal = Normal(weights, 2)
    drawn = normal.sample([4000])
    assert not drawn.requires_grad
    np.testing.assert_allclose(drawn.mean(0), weights.detach(), atol=0.12)
    np.testing.assert_allclose(drawn.std(0), 2, rtol=0.05)
    np.testing.assert_array_equal(cr.grad(normal.rsample([3]).sum(), [weights])[0], 3)


def test_a_compiled_policy_gives_the_eager_results_at_any_batch_size():
    def policy(x):
        results = []
        for each in (Categorical(logits=x), Bernoulli(logits=x), Normal(x, cr.exp(x))):
            action = each.sample()
            results += [action, *cr.grad((each.log_prob(action) + each.entropy()).sum(), [x])]
        return results

    compiled = cr.compile(policy, dynamic_axes={"x": {0: "batch"}})
    for batch in (5, 7):
        x = cr.asarray(RNG.normal(size=(batch, 3)), dtype=cr.float32, requires_grad=True)
        cr.manual_seed(batch)
        expected = policy(x)
        cr.manual_seed(batch)
        for ours, eager in zip(compiled(x), expected, strict=True):
            np.testing.assert_allclose(ours, eager, rtol=1e-4, atol=1e-5)
    with pytest.raises(ValueError, match="NaN"):
        compiled(cr.full((7, 3), math.nan, requires_grad=True))


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        (Categorical, ValueError, "either probs or logits"),
        (lambda: Bernoulli(0.5, 0.0), ValueError, "either probs or logits"),
        (lambda: Categorical(1.0), cr.ShapeError, "last axis"),
        (lambda: Categorical([0.0, 0.0]), ValueError, "sum is positive"),
        (lambda: Categorical([2.0, -1.0]), ValueError, "at least zero"),
        (lambda: Categorical(logits=[-math.inf] * 2), ValueError, "finite logit"),
        (lambda: Categorical([1, 1]).log_prob(-1), IndexError, "out of range for 2 classes"),
        (lambda: Categorical([1, 1]).log_prob(0.5), ValueError, "whole numbers"),
        (lambda: Categorical(cr.ones((2, 3))).log_prob([0, 1, 2]), cr.ShapeError, "batch shape"),
        (lambda: Categorical([1, 1]).rsample(), NotImplementedError, "no rsample"),
        (lambda: Bernoulli(1.5), ValueError, "between 0 and 1"),
        (lambda: Bernoulli(0.5).log_prob(0.5), ValueError, "only 0 and 1"),
        (lambda: Normal(0, 0), ValueError, "above zero"),
        (lambda: Normal(0, 1).log_prob(math.nan), ValueError, "not NaN"),
        (lambda: Normal(cr.ones(2), cr.ones(3)), cr.ShapeError, "do not broadcast"),
        (lambda: kl_divergence(Normal(0, 1), Bernoulli(0.5)), TypeError, "one kind"),
    ],
)
def test_bad_input_is_refused(code, error, message):
    with pytest.raises(error, match=message):
        code()


def test_checks_can_be_turned_off():
    assert Bernoulli(0.5, validate_args=False).log_prob(0.5).item() == pytest.approx(math.log(0.5))
