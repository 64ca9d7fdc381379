"""Dates and times as they are written in tables, and as a network's inputs. They are kept as days since 1970."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np

from corundum.data.tables.spelling import tidy
from corundum.ir.dtypes import Array, int64

ORDERS = ("dmy", "mdy", "ymd")
CYCLES = {"month": 12, "weekday": 7, "hour": 24}
"""Each has an input for each of its values."""

_EPOCH = date(1970, 1, 1).toordinal()
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: number for number, name in enumerate(_NAMES.split(), 1) for length in (3, 4, 9)}
_TIME = re.compile(
    r"(?:^|[t ,]+)(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|[a-z]{2,3}t)?(?:[-+]\d\d:?\d?\d?)?$"
)
_PARTS = {
    "Y": r"(?P<y>\d{4})",
    "C": r"(?P<y>(?:1[89]|2[01])\d\d)",  # A year of these centuries, where little else tells a date from a code.
    "Z": r"(?P<y>\d{4}|\d\d)",
    "M": r"(?P<m>\d\d?)",
    "N": rf"(?P<m>{'|'.join(_MONTHS)})",
    "D": r"(?P<d>\d\d?)(?:st|nd|rd|th)?",
    "Q": r"q(?P<q>[1-4])",
    "W": r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?",
}
_FORMS = [
    re.compile("".join(_PARTS.get(symbol, symbol) for symbol in form))
    for form in (
        r"Y[-/.年년] ?M[-/.月월] ?D[.日일]?",
        r"C(?P<m>\d\d)(?P<d>\d\d)",
        r"C[-/m年]M月?",
        r"M(?:[-/]|\. ?)C",
        r"C\.(?P<m>\d\d)",
        r"C[- ]?Q",
        r"Q[-/ ]?C",
        r"Y[-/ ]N(?:[-/ ]D)?",
        r"WD[-/. ]*N[-/., ]*Z",
        r"WN[-/. ]+D[-/, ]+Z",
        r"N[-/., ]*C",
        r"N(?:-| ?')Z",
    )
]
_OPEN = re.compile(r"(\d\d?)([-/]|\. ?)(\d\d?)\2(\d{4}|\d\d)")
"""The forms that do not say which number is the day."""
_NEVER = ("0000", "0001", "9999")
"""The years with which databases say that there is no date."""
_LONGEST = 60
_FEW_DATES = 12


class Written(NamedTuple):
    """A date's three numbers, as the cell has them."""

    numbers: tuple[str, str, str]
    order: str | None
    """None if the cell does not say."""
    time: float
    """As a share of a day."""
    dotted: bool = False

    def days(self, order: str) -> float | None:
        """None if there is no such date."""
        year, month, day = (self.numbers[(self.order or order).index(part)] for part in "ymd")
        if year in _NEVER:
            return math.nan
        century = 0 if len(year) > 2 else 2000 if int(year) < 50 else 1900
        with suppress(ValueError):
            return date(century + int(year), int(month), int(day)).toordinal() - _EPOCH + self.time
        return None


def parse_date(cell: str) -> Written | None:
    """A time zone is passed over, as it is the local hour that matters. A time alone is one of 1 January 1970."""
    if len(text := tidy(cell).lower()) > _LONGEST:
        return None
    time = 0.0
    if clock := ":" in text and _TIME.search(text):
        hours = int(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else int(clock[1])
        time = (hours * 3600 + int(clock[2]) * 60 + float((clock[3] or "0").replace(",", "."))) / 86400
        text = text[: clock.start()] or "1970-01-01"
    if match := _OPEN.fullmatch(text):
        dotted = "." in match[2]
        is_version = dotted and len(match[4]) == 2 and len(text) < len("01.02.03")
        return None if is_version else Written((match[1], match[3], match[4]), None, time, dotted)
    for form in _FORMS:
        if match := form.fullmatch(text):
            parts = match.groupdict()
            month = 3 * int(parts["q"]) - 2 if "q" in parts else _MONTHS.get(parts["m"], parts["m"])
            return Written((parts["y"], str(month), parts.get("d") or "1"), "ymd", time)
    return None


def possible_orders(dates: Collection[Written]) -> list[str]:
    """Those in which most of the dates exist. Of several, the one in which they come at even steps, if one is so."""
    days = {order: [each.days(order) for each in dates] for order in ORDERS}
    fewest = min(found.count(None) for found in days.values())
    possible = [order for order in ORDERS if days[order].count(None) == fewest]
    if len(possible) > 1 and len(even := [order for order in possible if _are_even(days[order])]) == 1:
        return even
    if possible[0] == "dmy" and all(each.dotted for each in dates):
        return ["dmy"]
    return [order for order in possible if order != "ymd"] or possible


def _are_even(days: list[float | None]) -> bool:
    """As the first days of months are, or working days."""
    steps = np.diff(np.unique([day // 1 for day in days if day is not None]))
    return bool(len(steps) >= _FEW_DATES and steps.max() <= 5 * steps.min())


@dataclass(frozen=True)
class Dates:
    """What a column of dates gives besides the time that has passed."""

    cycles: tuple[str, ...]
    order: str | None
    """That of day, month and year in the training table, if its dates did not say it themselves."""

    def __post_init__(self) -> None:
        if not set(self.cycles) <= set(CYCLES) or self.order not in (None, *ORDERS):
            raise ValueError(f"Dates have cycles among {', '.join(CYCLES)}, and an order among {', '.join(ORDERS)}.")


def place_in(cycle: str, days: Array) -> Array:
    """From 0: January, Monday, or the hour after midnight."""
    hours = np.rint(days * 86400).astype(int64) // 3600
    if cycle == "month":
        return np.asarray((hours // 24).astype("datetime64[D]").astype("datetime64[M]").astype(int64) % 12)
    return np.asarray((hours // 24 + 3) % 7 if cycle == "weekday" else hours % 24)


def cycles_of(days: Array) -> tuple[str, ...]:
    """Those that the dates go through often enough to learn from. The weekday of a month's first day means nothing."""
    span, steps = np.ptp(days), np.diff(np.unique(days // 1))
    goes_round = {"month": span >= 330, "weekday": span >= 13 and steps.min() < 28, "hour": span >= 0.9}
    return tuple(cycle for cycle in CYCLES if goes_round[cycle] and np.ptp(place_in(cycle, days)))
