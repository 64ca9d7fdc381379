"""Telling the columns that name or count the rows. In a sorted table they give the target away."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from corundum.data.tables.numbers import is_number
from corundum.ir.dtypes import Array

_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*)|.*[a-z]I[dD]")
_COUNTER = re.compile(r".*id|#|index|unnamed: 0|row ?(number)?|(.*[\W_])?(no|nr|number)\.?", re.IGNORECASE)
"""These may be measurements too, as "paid" and "index" are."""
_YEARS = 1700, 2100
_FEW_ROWS, _LONGEST_NAME = 5, 64
_MANY = 30
"""So many measurements do not fill a range of whole numbers without repeating."""


def is_named_id(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def are_names(cells: Sequence[str]) -> bool:
    """Whether each is short, differs from all others, and is no measurement."""
    if any("." in cell.removesuffix(".0") and is_number(cell) for cell in cells[:100]):
        return False
    return len(set(cells)) == len(cells) and max(map(len, cells)) <= _LONGEST_NAME


def numbers_rows(name: str, values: Array, targets: Array, are_classes: bool) -> bool | Literal["perhaps"]:
    """An id is whole numbers that hardly ever repeat. Its name shows it, or that it counts, or how the targets lie."""
    values, targets = values[known := ~np.isnan(values)], targets[known]
    if len(values) < 2 or (values % 1).any():
        return False
    steps, count, distinct = np.diff(values), len(values), np.unique(values)
    is_sorted, is_dense = _go_one_way(steps), np.ptp(values) < 2 * count
    are_years = _YEARS[0] <= distinct[0] and distinct[-1] <= _YEARS[1]
    if len(distinct) < 0.99 * count:  # Some rows may be there twice, or each patient may have several.
        may_name = are_classes and len(distinct) >= _MANY and (is_sorted or is_named_id(name)) and not are_years
        return "perhaps" if may_name and _gives_away(values, targets) else False
    if is_named_id(name) or (_COUNTER.fullmatch(name) and (is_sorted or is_dense)):
        return True
    if count < _FEW_ROWS:
        return False
    counts = (is_sorted or (is_dense and count >= _MANY)) and np.median(np.diff(distinct)) == 1
    from_the_start = bool(counts and distinct[0] in (0, 1))
    if not are_classes:  # Days, years and doses that count up are how a table shows a trend.
        if not counts or are_years:
            return False
        if count >= _MANY and _go_one_way(np.diff(targets[values.argsort()])):
            return True
        return from_the_start and ("perhaps" if _follow(targets, values) else True)
    if from_the_start:
        return True
    if not _gives_away(values, targets):
        return bool(counts and not are_years)
    repeats_by_chance = count**2 / (2 * np.ptp(values))  # So many pairs of measurements would be equal.
    if is_dense or repeats_by_chance > 5 or not np.ptp(steps):
        return True
    # Either the table is sorted by a measurement that decides the class, or these are ids with wide gaps.
    return "perhaps" if is_sorted else False


def _go_one_way(steps: Array) -> bool:
    return bool(max((steps >= 0).mean(), (steps <= 0).mean()) > 0.98)


def _follow(targets: Array, values: Array) -> bool:
    """Whether they rise or fall with the values, by more than chance would have it."""
    return bool(np.ptp(targets)) and abs(np.corrcoef(targets, values)[0, 1]) > max(
        0.6, min(0.8, 3 / len(values) ** 0.5)
    )


def _gives_away(values: Array, targets: Array) -> bool:
    """Whether the classes lie in a few runs, in the order of the values. Rows with equal values are in no order."""
    order = np.lexsort((np.random.default_rng(0).random(len(values)), values))
    changes, classes = np.count_nonzero(np.diff(targets[order])), len(np.unique(targets))
    return bool(len(values) >= _FEW_ROWS * classes and changes < min(3 * classes, len(values) / _FEW_ROWS))
