"""Telling the rows that give statistics of the others, such as their minimum and maximum."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from corundum.data.tables.spelling import tidy
from corundum.data.tables.totals import Sums, is_word
from corundum.ir.dtypes import Array

_LABELS = {
    "minimum": r"m[ií]n(im\w+)?|lowest|мин(имум)?|最小\w?|최[소솟]값?",
    "maximum": r"m[aá](x|ks)(im\w+)?|highest|макс(имум)?|最大\w?|최[대댓]값?",
    "mean": r"mean|average|avg|mittel(wert)?|durchschnitt|moyenne|m[eé]dia|promedio|среднее|平均\w?|평균",
    "deviation": r"sd|st(d|andard)?\W*(dev(iation)?|abw(eichung)?)?",
    "variance": r"var(iance|ianz)?",
    "count": r"n|count|anzahl",
    "sum": r"sum|total",
    "median": r"m[eé]dian[ae]?|медиана",
}
_QUANTILE = re.compile(r"\d\d?%|q[123]|.*(quart|percent)ile.*")
"""Rows of data may be called so too, so these count only beside other statistics."""
_MOST_ROWS, _MANY = 10, 12


def find_summaries(values: Array, cells: Sequence[Sequence[str]], earlier: Sums | None) -> list[int]:
    """The places of such rows at either end of a table's last block, whose columns are `cells`."""
    rows = list(range(len(values)))
    foot = _at_end(values, cells, rows, earlier)
    return foot if earlier else [*_at_end(values, cells, rows[: len(rows) - len(foot)][::-1], None), *foot]


def _at_end(values: Array, cells: Sequence[Sequence[str]], rows: list[int], earlier: Sums | None) -> list[int]:
    """The longest run of the last `rows` in which each has a label, and one statistic of those before the run."""
    first = max(2, len(rows) - _MOST_ROWS)
    labels = {row: _labels(cells, row) for row in rows[first:]}
    for start in range(first, len(rows)):
        if all(labels[row] for row in rows[start:]):
            run = [(values[row], labels[row]) for row in rows[start:]]
            if _summarise(run, values[rows[:start]], earlier):
                return rows[start:]
    return []


def _labels(cells: Sequence[Sequence[str]], row: int) -> list[str]:
    """The row's words, if one of them is its own."""
    texts = [tidy(column[row]).casefold().rstrip(".:") for column in cells]
    are_words = [is_word(text) or bool(_QUANTILE.fullmatch(text)) for text in texts]
    is_own = any(column.count(column[row]) == 1 for column in compress(cells, are_words))
    return list(compress(texts, are_words)) if is_own else []


def _summarise(run: list[tuple[Array, list[str]]], body: Array, earlier: Sums | None) -> bool:
    """A row that is called after its statistic shows it. So do two statistics of measurements, under any labels."""
    statistics = Sums(body, earlier).statistics()
    is_named, unnamed = False, set[str]()
    for row, labels in run:
        if not (filled := np.isfinite(row)).any():
            return False
        found = _statistics_in(row[filled], {name: each[filled] for name, each in statistics.items()})
        called = {name for name in found for label in labels if re.fullmatch(_LABELS[name], label)}
        if called:
            is_named |= len(labels) == 1 or filled.sum() > 1  # Max may be a person, among words and one 0 or 1.
        elif exact := found - {"median"}:
            unnamed |= {min(exact)} if _measured(body[:, filled]) > 1 else set()
        elif not any(map(_QUANTILE.fullmatch, labels)):
            return False
    return is_named or len(unnamed) > 1


def _statistics_in(row: Array, statistics: dict[str, Array]) -> set[str]:
    spread = statistics["deviation"]

    def shows(value: Array) -> Array:
        rounded = (row == value.round(digits) for digits in range(5))
        return np.asarray(np.isclose(row, value, rtol=1e-4, atol=0.02 * spread) | np.any([*rounded], 0))

    found = {name.removeprefix("sample ") for name, value in statistics.items() if shows(value).all()}
    # Earlier blocks are gone, so the median is unknown. It lies within a deviation of the mean.
    return found | {"median"} if (abs(row - statistics["mean"]) <= 1.02 * spread).all() else found


def _measured(body: Array) -> int:
    """How many columns have too many values for a row to meet a statistic by chance."""
    return sum(len(np.unique(column[:1000])) > min(_MANY, len(body) - 1) for column in body.T)
