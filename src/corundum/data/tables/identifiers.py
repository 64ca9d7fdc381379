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
    if len(values) < 2 or (values % 1).any() or len(np.unique(values)) < 0.99 * len(values):
        return False
    steps, count = np.diff(values), len(values)
    is_sorted, is_dense = max((steps >= 0).mean(), (steps <= 0).mean()) > 0.98, np.ptp(values) < 2 * count
    if is_named_id(name) or (_COUNTER.fullmatch(name) and (is_sorted or is_dense)):
        return True
    if count < _FEW_ROWS:
        return False
    counts = is_sorted and np.median(abs(steps)) == 1
    if counts and values.min() in (0, 1):
        return True
    changes = np.diff(targets[values.argsort()])
    are_years = _YEARS[0] <= values.min() and values.max() <= _YEARS[1]
    if not are_classes:  # Days and years that count up are how a table shows a trend.
        return bool(counts and not are_years and max((changes >= 0).mean(), (changes <= 0).mean()) > 0.98)
    classes = len(np.unique(targets))
    gives_away = count >= _FEW_ROWS * classes and np.count_nonzero(changes) < min(3 * classes, count / _FEW_ROWS)
    if not gives_away:
        return bool(counts and not are_years)
    repeats_by_chance = count**2 / (2 * np.ptp(values))  # So many pairs of measurements would be equal.
    if is_dense or repeats_by_chance > 5 or not np.ptp(steps):
        return True
    # Either the table is sorted by a measurement that decides the class, or these are ids with wide gaps.
    return "perhaps" if is_sorted else False
