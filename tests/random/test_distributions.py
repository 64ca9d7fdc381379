import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import corundum as cr
from corundum import random

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    cr.manual_seed(0)


def splitmix(state, count):
    """The generator as Steele, Lea and Flood define it, in Python's integers."""
    for _ in range(count):
        x = state = (state + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        yield x ^ x >> 31


def test_draws_continue_one_splitmix_stream():
    expected = list(splitmix(random.get_state().item(), 7))
    found = [number for size in (3, 0, 4) for number in random.integers(2**64, size=size, dtype=cr.uint64).tolist()]
    assert found == expected


@pytest.mark.parametrize("start", [0, 12345, -3000 * 0x9E3779B97F4A7C15 % 2**64])
def test_the_stream_is_the_same_however_it_is_cut_into_draws(start):
    """Small draws are slices of cached blocks, and the last start is just before the state wraps to zero."""
    random.set_state(cr.asarray(start, dtype=cr.uint64))
    sizes = [1, 511, 512, 513, 0, 97] * 6 + [33] * 200
    bits = splitmix(start, 3 * sum(sizes))
    for size in sizes:
        assert random.integers(2**64, size=size, dtype=cr.uint64).tolist() == [next(bits) for _ in range(size)]
        for dtype, digits in (cr.float32, 24), (cr.float64, 53):
            drawn = random.uniform(size=size, dtype=dtype)
            assert drawn.tolist() == [(next(bits) >> 64 - digits) / 2**digits for _ in range(size)]


def test_normal_numbers_are_those_of_box_and_muller_on_every_call():
    bits = splitmix(random.get_state().item(), 300 * 6)
    for _ in range(300):
        u, v = np.reshape([(next(bits) >> 11) / 2**53 for _ in range(6)], (2, 3))
        expected = 1 + 2 * np.sqrt(-2 * np.log(1 - u)) * np.cos(math.tau * v)
        assert_allclose(random.normal(1.0, 2.0, 3, dtype=cr.float64), expected, rtol=1e-14, atol=1e-14)


def test_a_large_range_is_scaled_exactly():
    span, bits = 3 * 2**61 + 12345, list(splitmix(random.get_state().item(), 100))
    expected = [((upper << 64 | lower) * span >> 128) - 5 for upper, lower in zip(bits[:50], bits[50:], strict=True)]
    assert random.integers(-5, span - 5, 50).tolist() == expected


def test_a_seed_or_a_state_repeats_the_stream():
    state, first = random.get_state(), random.normal(size=4).tolist()
    assert random.normal(size=4).tolist() != first
    random.set_state(state)
    assert random.normal(size=4).tolist() == first
    for seed in 0, 1:
        cr.manual_seed(seed)
        assert (random.normal(size=4).tolist() == first) == (seed == 0)


@pytest.mark.parametrize(
    ("draw", "cumulative"),
    [
        (lambda: random.uniform(-1, 3, COUNT), lambda x: (x + 1) / 4),
        (lambda: random.uniform(size=COUNT, dtype=cr.float64), lambda x: x),
        (lambda: random.exponential(3, COUNT), lambda x: -math.expm1(-x / 3)),
        (lambda: random.normal(1, 2, COUNT), lambda x: (1 + math.erf((x - 1) / 2 / math.sqrt(2))) / 2),
    ],
)
def test_floats_follow_their_distribution(draw, cumulative):
    quantiles = np.array([cumulative(x) for x in sorted(draw().tolist())])
    assert np.abs(quantiles - np.arange(COUNT) / COUNT).max() < 1.95 / math.sqrt(COUNT)  # Kolmogorov's, at 0.1%.


def test_narrow_uniform_numbers_stay_below_one():
    numbers = random.uniform(size=COUNT, dtype=cr.bfloat16)
    assert (numbers.dtype, numbers.max().item()) == (cr.bfloat16, 1 - 2**-8)


def test_discrete_draws():
    values, counts = np.unique(random.integers(-2, 3, COUNT, dtype=cr.int8), return_counts=True)
    assert values.tolist() == [-2, -1, 0, 1, 2]
    assert_allclose(counts, COUNT / 5, rtol=0.06)
    assert_allclose(random.bernoulli(cr.asarray([0, 0.3, 1]), (5000, 3)).mean(0), [0, 0.3, 1], rtol=0.07)
    order = random.permutation(50).tolist()
    assert sorted(order) == list(range(50)) != order
    assert sorted(random.permutation(cr.eye(3)).tolist(), reverse=True) == cr.eye(3).tolist()


@pytest.mark.parametrize("run", [lambda function: function, cr.compile], ids=["eager", "compiled"])
def test_categories_come_as_often_as_their_weights(run):
    weights = np.array([[0, 1, 3, 0, 4], [5, 0, 0, 5, 0]])
    draw = run(lambda weights: random.categorical(weights, (2, COUNT)))
    picks = draw(cr.asarray(weights))
    assert (picks.shape, picks.dtype) == ((2, 2, COUNT), cr.int64)
    shares = [np.bincount(row, minlength=5) / row.size for row in picks.numpy().reshape(2, -1)]
    assert_allclose(shares, weights / weights.sum(1, keepdims=True), rtol=0.04)
    with pytest.raises(ValueError, match="weights of at least zero"):
        draw(cr.asarray(weights - 1))


def test_compiled_code_draws_the_same_stream():
    def draws():
        return cr.concat([random.uniform(size=5), random.normal(size=5), random.integers(9, size=5)])

    expected, step = [draws() for _ in range(3)], cr.compile(draws)
    cr.manual_seed(0)
    assert_allclose(np.stack([step(), draws(), step()]), np.stack(expected), rtol=1e-5, atol=1e-6)
    assert not step.retraces


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: random.uniform(dtype=cr.int32), cr.DTypeError),
        (lambda: random.uniform(size=-1), cr.ShapeError),
        (lambda: random.uniform(cr.zeros((2, 3)), size=3), cr.ShapeError),
        (lambda: random.normal(scale=-1), ValueError),
        (lambda: random.exponential([1, -1]), ValueError),
        (lambda: random.categorical([0, 0]), ValueError),
        (lambda: random.categorical([1, math.nan]), ValueError),
        (lambda: random.categorical(1), cr.ShapeError),
        (lambda: random.categorical(cr.ones(300), dtype=cr.uint8), cr.DTypeError),
        (lambda: random.gamma(-1), ValueError),
        (lambda: random.gamma(1, dtype=cr.int8), cr.DTypeError),
        (lambda: random.beta(1, 0), ValueError),
        (lambda: random.poisson([1, math.nan]), ValueError),
        (lambda: random.negative_binomial(3, 0), ValueError),
        (lambda: random.generalized_negative_binomial(1, -1), ValueError),
        (lambda: random.bernoulli(1.5), ValueError),
        (lambda: random.integers(3, 3), ValueError),
        (lambda: random.integers(300, dtype=cr.uint8), ValueError),
        (lambda: random.set_state(1.0), cr.DTypeError),
    ],
)
def test_mistakes_raise_and_leave_the_stream_alone(mistake, error):
    state = random.get_state()
    with pytest.raises(error):
        mistake()
    assert random.get_state() == state


def test_parameters_may_be_lists_but_a_tuple_is_a_misplaced_shape():
    assert random.bernoulli([0.0, 1.0]).tolist() == [False, True]
    assert random.normal([1.0, 2.0], [0.0, 0.0]).tolist() == [1, 2]
    assert cr.floor(random.uniform([1.0, 5.0], [1.5, 5.5])).tolist() == [1, 5]
    with pytest.raises(TypeError, match=r"size=\(2, 3\)"):
        random.normal((2, 3))
