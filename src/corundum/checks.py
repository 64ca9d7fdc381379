"""Internal: checks of the numbers and strings that users pass. `who` is the function or class that was given them."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def count(who: str, name: str, value: Any, least: int = 1) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{who}: {name} must be an integer, not {value!r}.")
    number: int = value + 0 if isinstance(value, int) else int(value)  # A symbolic size stays one during its trace.
    if number < least:
        raise ValueError(f"{who}: {name} must be at least {least}, not {value}.")
    return number


def between(who: str, name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """A number that is neither of the bounds, so by default a positive and finite one."""
    if not isinstance(value, Real) or not low < float(value) < high:
        wanted = "a finite number" if high == math.inf else f"a number below {high:g} and"
        raise ValueError(f"{who}: {name} must be {wanted} above {low:g}, not {value!r:.60}.")
    return float(value)


def require_choice(who: str, name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{who}: {name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_fraction(who: str, name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{who}: {name} must be between 0 and 1, not {value}.")


def require_not_negative(who: str, name: str, value: float) -> None:
    if not value >= 0:
        raise ValueError(f"{who}: {name} must not be negative, and is {value}.")
