"""Polynomials with integer coefficients, in variables that are known by their numbers."""

from collections import Counter
from collections.abc import Callable
from math import gcd
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""Its variables in descending order, each as often as its power. So tuples compare in lexicographic monomial order."""
Polynomial: TypeAlias = dict[Monomial, int]
"""No coefficient is zero."""
Interval: TypeAlias = tuple[int, int]
"""Both ends belong to it."""


def constant(number: int) -> Polynomial:
    return {(): int(number)} if number else {}


def add(p: Polynomial, q: Polynomial, factor: int = 1) -> Polynomial:
    """`p + factor * q`."""
    sums = {monomial: p.get(monomial, 0) + factor * q.get(monomial, 0) for monomial in (*p, *q)}
    return {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}


def multiply(p: Polynomial, q: Polynomial) -> Polynomial:
    product: Polynomial = {}
    for monomial, factor in p.items():
        product = add(product, {tuple(sorted(monomial + other, reverse=True)): c for other, c in q.items()}, factor)
    return product


def _without(monomial: Monomial, factors: Monomial) -> Monomial:
    return tuple((Counter(monomial) - Counter(factors)).elements())


def divide(p: Polynomial, q: Polynomial) -> Polynomial | None:
    """The quotient, if there is no remainder."""
    quotient, divisor = {}, max(q)
    while p:
        leading = max(p)
        rest = _without(leading, divisor)
        if p[leading] % q[divisor] or len(rest) + len(divisor) != len(leading):
            return None
        quotient[rest] = p[leading] // q[divisor]
        p = add(p, multiply({rest: quotient[rest]}, q), -1)
    return quotient


def cancel(p: Polynomial, may_cancel: Callable[[int], bool]) -> Polynomial:
    """Divide by the variables that all terms have, of those that `may_cancel`."""
    while common := tuple(x for x in max(p, default=()) if all(x in monomial for monomial in p) and may_cancel(x)):
        p = {_without(monomial, common[:1]): coefficient for monomial, coefficient in p.items()}
    return p


def primitive_part(p: Polynomial) -> tuple[int, Polynomial, int]:
    """`p` as `factor * part + offset`. Polynomials that differ only in those two numbers have the same part."""
    varying = {monomial: coefficient for monomial, coefficient in p.items() if monomial}
    factor = gcd(*varying.values()) * (1 if varying[max(varying)] > 0 else -1)
    return factor, {monomial: coefficient // factor for monomial, coefficient in varying.items()}, p.get((), 0)


def interval(p: Polynomial, interval_of: Callable[[int], Interval]) -> Interval:
    """By Horner's rule, which overestimates less than a sum over the terms does."""
    uses = Counter(x for monomial in p for x in set(monomial))
    if not uses:
        return (p.get((), 0),) * 2
    ((x, _),) = uses.most_common(1)
    factor = interval({_without(monomial, (x,)): c for monomial, c in p.items() if x in monomial}, interval_of)
    low, high = interval({monomial: c for monomial, c in p.items() if x not in monomial}, interval_of)
    products = [a * b for a in factor for b in interval_of(x)]
    return low + min(products), high + max(products)
