"""The reference is Python's own arithmetic: wherever the guards hold, code on symbols has done what it does there."""

import copy
import json
import math
import operator
import random
from itertools import product
from numbers import Integral

import numpy as np
import pytest

from corundum.ir.symbolic import (
    Scope,
    describe,
    length_of,
    lower_bound,
    maximum,
    minimum,
    provably_equal,
    sliced,
    span,
    upper_bound,
)
from corundum.ir.symbolic.evaluation import Substitution, evaluator, failed_guard, source_of

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, minimum, maximum] * 3
ARITHMETIC += [lambda a, b: abs(a), lambda a, b: a**2, lambda a, b: math.ceil(a / b), lambda a, b: round(a * 0.3 + b)]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


def run_program(seed, numbers):
    generator, numbers = random.Random(seed), list(numbers)
    for _ in range(8):
        a, b = generator.choice(numbers), generator.choice([*numbers, *generator.sample(range(-4, 9), 3)])
        if generator.random() < 0.25:
            numbers.append(a + 1 if generator.choice(COMPARISONS)(a, b) else b)
        else:
            numbers.append(generator.choice(ARITHMETIC)(*generator.sample([a, b], 2)))
    return numbers


def outcome(seed, numbers):
    try:
        return run_program(seed, numbers)
    except ZeroDivisionError:
        return None


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_random_arithmetic_and_branches(first):
    compared = 0
    for seed in range(first, first + 100):
        scope, example = Scope(), random.Random(-seed).choices(range(1, 8), k=2)
        symbols = [scope.symbol("a", example[0], (1, 12)), scope.symbol("b", example[1], (-3, 8))]
        if (results := outcome(seed, symbols)) is None:
            continue
        evaluate = evaluator(source_of(scope, results))
        assert evaluate(tuple(example)) == run_program(seed, example)
        for values in product(range(14), range(-4, 10)):
            if (found := evaluate(values)) is not None:
                assert found == outcome(seed, values), (seed, values)
                assert all(lower_bound(x) <= y <= upper_bound(x) for x, y in zip(results, found, strict=True)), seed
                compared += 1
        assert Substitution(symbols, example)(results) == run_program(seed, example)
    assert compared > 3000


def sizes(*examples):
    scope = Scope()
    return scope, *(scope.symbol(name, example, (2, 1000)) for name, example in zip("abc", examples, strict=False))


def test_what_shapes_need_is_proved_without_a_guard():
    scope, a, b = sizes(5, 7)
    guards = len(scope.guards)
    assert (a * (b - 1) * 12) // (3 * (b - 1)) is 4 * a
    assert ((a + 1) // 2 + 1) // 2 is (a + 3) // 4
    assert a * b * 8 > b * 8 > 8
    assert 2 * ((a - 1) // 2) < a
    assert (upper_bound(a % 8), lower_bound(a % 8)) == (7, 0)
    assert not provably_equal(a + 2, b)
    assert len(scope.guards) == guards


def test_a_comparison_is_guarded_and_names_what_fails():
    scope, a, b = sizes(5, 7)
    assert a * b < 40
    assert failed_guard(scope, (3, 13)) is None
    assert str(failed_guard(scope, (4, 10))) == "a*b <= 39"
    assert describe((a + 1) // 2 - 3 * b) == "floordiv(a+1, 2)-3*b"


def test_an_equation_is_solved_for_a_symbol():
    _, a, b, c = sizes(5, 7, 34)
    assert c + 1 == a * b
    assert Substitution([a, b], [3, 4])(c) == 11


@pytest.mark.parametrize(
    "use",
    [
        range,
        int,
        float,
        str,
        hash,
        math.sqrt,
        np.sqrt,
        np.asarray,
        copy.copy,
        lambda n: f"{n}",
        lambda n: {4: "other"}.get(n),
        lambda n: [0] * n,
        lambda n: np.float32(2) * n,
        lambda n: n.bit_count(),
        lambda n: 1 << n,
        lambda n: 2**n,
        lambda n: json.dumps({"size": int(n)}),
    ],
)
def test_any_other_use_fixes_the_value(use):
    scope, a = sizes(5)
    found, expected = use(a), use(5)
    assert found == expected
    assert type(found) is type(expected)
    assert failed_guard(scope, (5,)) is None
    assert failed_guard(scope, (6,)) is not None


def test_a_bit_length_holds_between_two_powers_of_two():
    scope, a = sizes(5)
    assert a.bit_length() == 3
    assert [n for n in range(2, 20) if failed_guard(scope, (n,)) is None] == [4, 5, 6, 7]


def test_it_passes_for_pythons_number_and_is_one_after_its_trace():
    scope, a = sizes(5)
    assert isinstance(a, int)
    assert isinstance(a, Integral)
    assert isinstance(a / 2, float)
    assert not hasattr(a, "shape")
    scope.open = False
    assert [type(x) for x in (a + 1, a / 2, a > 1)] == [int, float, bool]
    assert {5: "found"}[a] == "found"


def test_floats_round_as_written_and_the_zeros_differ():
    scope = Scope()
    rate = scope.symbol("rate", 0.1)
    evaluate = evaluator(source_of(scope, [(rate + 1e16) - 1e16, 1 / rate, 0.9**rate]))
    assert evaluate((0.7,)) == [0.0, 1 / 0.7, 0.9**0.7]
    assert evaluate((0.0,)) is None
    scope = Scope()
    float(scope.symbol("rate", 0.0))
    assert failed_guard(scope, (-0.0,)) is not None


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_a_slice_clamps_with_no_guard(step):
    ends = [None, -9, -3, 0, 2, 9]
    for start, stop in product(ends, ends):
        scope, a = sizes(5)
        positions = sliced(a, slice(start, stop, step))
        evaluate = evaluator(source_of(scope, [positions.start, length_of(positions), length_of(span(1, a, 3))]))
        for length in range(2, 14):
            (first, count, thirds), expected = evaluate((length,)), range(length)[start:stop:step]
            assert (count, thirds) == (len(expected), len(range(1, length, 3)))
            assert not count or first == expected[0]
