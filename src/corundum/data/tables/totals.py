"""Telling the rows that sum up others by their numbers, as their label may be any word in any language."""

import math
import re
from collections import deque
from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from corundum.data.tables.numbers import is_gap
from corundum.data.tables.spelling import has_figures
from corundum.ir.dtypes import Array

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_LAST = 6
"""Rows, in which a total may be followed by a mean, a count and the like."""
_ROUNDING, _LITTLE_ROUNDING = 0.005, 0.0002
"""The numbers that were added up had more digits than the file shows. A row without a label gets less leeway."""
_SOME, _MANY = 5, 12
"""A sum of so many numbers is unlikely to be met by chance: in several columns, or in a single one."""


class Sums:
    """Of each column of some rows, in which NaN stands for what is no number."""

    def __init__(self, values: Array, earlier: "Sums | None" = None) -> None:
        present = np.isfinite(values)
        known = _summable(values)
        self._sums: Array = np.array([x.sum(0) for x in (present, known != 0, known, known**2)])
        self._extremes: Array = np.array([x.max(0, initial=-np.inf, where=present) for x in (-known, known)])
        if earlier:
            self._sums, self._extremes = self._sums + earlier._sums, np.maximum(self._extremes, earlier._extremes)
        self.largest: Array = self._extremes.max(0, initial=0)

    def statistics(self) -> dict[str, Array]:
        count, _, total, squares = self._sums
        mean = total / np.maximum(count, 1)
        variance = np.maximum(squares / np.maximum(count, 1) - mean**2, 0)
        unbiased = variance * count / np.maximum(count - 1, 1)
        return {
            "count": count,
            "sum": total,
            "mean": mean,
            "minimum": -self._extremes[0],
            "maximum": self._extremes[1],
            "variance": variance,
            "deviation": variance**0.5,
            "sample variance": unbiased,
            "sample deviation": unbiased**0.5,
        }

    def matches(self, row: Array, is_labelled: bool) -> bool:
        """Whether `row` holds these sums, or in some columns the means."""
        count, terms, total, _ = self._sums
        mean, spread = itemgetter("mean", "deviation")(self.statistics())
        is_sum = (abs(row - total) < (_ROUNDING if is_labelled else _LITTLE_ROUNDING) * abs(total)) & (terms > 1)
        is_mean = (abs(row - mean) < 0.02 * spread) & (count >= _SOME)
        stands_out = is_sum & (abs(total) >= 2 * self.largest)
        filled, is_sure = np.isfinite(row).sum(), is_sum & (terms >= _SOME)
        # Among many columns, one may stand out by chance.
        if _MANY * (stands_out & (terms >= _MANY)).sum() > (abs(row) > 0).sum():
            return True
        if not is_sum.any():
            return bool(is_labelled and is_mean.sum() == filled > 1)
        is_likely = is_labelled and (is_sum.sum() > 2 or (is_sure & (abs(total) > self.largest)).any())
        return bool(
            2 * (is_sum | is_mean).sum() >= filled and (is_likely or is_sure.sum() > 1 or (is_sure & stands_out).any())
        )


def _summable(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0).clip(-1e100, 1e100)


def find_totals(values: Array, cells: Sequence[Sequence[str]], earlier: Sums | None) -> list[int]:
    """The places of such rows in a table's last block, whose columns are `cells` and whose numbers are `values`."""
    is_labelled = partial(_is_labelled, cells)
    subtotals = [] if earlier else _subtotals(values, cells) or _subtotals_above(values, cells)
    rows = np.delete(np.arange(len(values)), subtotals)
    foot = list(map(int, rows[_start_of_foot(values[rows], [is_labelled(row) for row in rows[-_LAST:]], earlier) :]))
    if not foot and len(rows) > 1 and _says_total(values[rows], [column[rows[-1]] for column in cells]):
        foot = [int(rows[-1])]
    if earlier:
        return foot
    body = rows[: len(rows) - len(foot)]
    is_on_top = len(body) > 1 and Sums(values[body[1:]]).matches(values[body[0]], is_labelled(body[0]))
    others = body[:1] if is_on_top else body[_among_the_rows(values[body])]
    return sorted({*map(int, others), *subtotals, *foot})


def _among_the_rows(values: Array) -> list[int]:
    """Sorting puts "Total" between Togo and Tunisia. Any row may be it, so most of its numbers must be the sums."""
    known = _summable(values)
    is_half = np.isclose(2 * known, known.sum(0), rtol=_LITTLE_ROUNDING / 2, atol=0) & (known != 0)
    is_half &= (np.count_nonzero(known, axis=0) > _MANY) & ((known >= 0).all(0) | (known <= 0).all(0))
    rows = np.flatnonzero(2 * is_half.sum(1) >= np.isfinite(values).sum(1).clip(1))
    return [
        row for row in map(int, rows[:2]) if Sums(np.delete(values, row, 0)).matches(values[row], is_labelled=False)
    ]


def _start_of_foot(values: Array, labelled: list[bool], earlier: Sums | None) -> int:
    first = len(values) - len(labelled)
    sums = [Sums(values[:first], earlier)]
    for row, is_labelled in enumerate(labelled, first):
        # A count or a mean may stand between the data and its total.
        for start in reversed(range(len(sums))[-3:]):
            is_at_end = len(values) - (first + start) <= 2
            if (is_labelled or is_at_end) and sums[start].matches(values[row], is_labelled):
                return first + start
        sums.append(Sums(values[row : row + 1], sums[-1]))
    return len(values)


def _says_total(values: Array, cells: list[str]) -> bool:
    """A total does not add up if rows were filtered or deleted. It still has gaps, or is the largest by far."""
    texts = [cell.strip() for cell in cells]
    stands_out = len(values) > _SOME and (abs(values[-1]) > 2 * Sums(values[:-1]).largest).any()
    return bool(_TOTAL.fullmatch(next(filter(None, texts), "")) and ("" in texts or stands_out))


def _is_labelled(cells: Sequence[Sequence[str]], row: int) -> bool:
    """Whether the row has a word of its own in a column of numbers, dates or texts that repeat."""
    for column in cells:
        if not (word := column[row])[:1].isdecimal() and is_word(word) and column.count(word) == 1:
            others = set(column[:1000]) - {word}
            if _TOTAL.fullmatch(word.strip()) or 2 * len(others) < len(column[:1000]) or has_figures(column[:2]):
                return True
    return False


def is_word(cell: str) -> bool:
    return not has_figures([cell]) and not is_gap(cell)


def _subtotals(values: Array, cells: Sequence[Sequence[str]]) -> list[int]:
    """The rows that cut a column into groups, from its top to its foot, and that each hold the sum of their group."""
    known = _summable(values)
    has_first = (np.isclose(known.cumsum(0), 2 * known, rtol=1e-4, atol=0) & (known != 0)).any(0)
    for column in known.T[has_first & (known >= 0).all(0)]:
        rows = _group_ends(column.tolist())
        long = (np.diff([0, *np.cumsum(column != 0)[rows]]) > 2).sum()
        # Counts that go round, as 1, 2, 3 do, add up too, but always to the same.
        varied = len(set(column[rows].tolist())) > min(len(rows) / 2, _MANY)
        is_whole = long > max(1, len(rows) / 2) and varied and rows[-1] >= len(column) - 2
        if is_whole and (long >= _MANY or any(_sets_apart(texts, set(rows)) for texts in cells)):
            return rows
    return []


def _subtotals_above(values: Array, cells: Sequence[Sequence[str]]) -> list[int]:
    """As a pivot table has them, which may end in a grand total."""
    for last in range(len(values))[:-3:-1]:
        if rows := _subtotals(values[last::-1], [column[last::-1] for column in cells]):
            return [last - row for row in rows]
    return []


def _sets_apart(column: Sequence[str], rows: set[int]) -> bool:
    """Whether these rows have words that no others above have, or nothing where those have something."""
    theirs = {column[row] for row in rows}
    others = (cell for row, cell in enumerate(column[: max(rows)]) if row not in rows)
    return not has_figures(theirs) and theirs.isdisjoint(others)


def _group_ends(column: list[float]) -> list[int]:
    """A value may equal the sum before it by chance, so the few latest ends are all tried as the start of a group."""
    starts, previous, running = deque([(-1, 0.0)], maxlen=4), dict[int, int](), 0.0
    for row, value in enumerate(column):
        for end, base in starts if value else ():
            if math.isclose(value, running - base, rel_tol=1e-4):
                previous[row] = end
                starts.append((row, running + value))
                break
        running += value
    rows = [starts[-1][0]]
    while rows[-1] >= 0:
        rows.append(previous[rows[-1]])
    return rows[-2::-1]
