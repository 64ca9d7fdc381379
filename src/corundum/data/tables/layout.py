"""Finding the separator and the header of a table among its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from corundum.data.tables.files import Grid
from corundum.data.tables.numbers import is_gap, is_number
from corundum.data.tables.spelling import has_figures, tidy

_POSITION = re.compile(r"-?\d{1,9}")
_SAMPLED_ROWS, _SAMPLED_CELLS = 20, 50


class Layout(NamedTuple):
    grid: Grid
    names: list[str]
    """Empty for a column that has none. Without a header, they are the positions from 0."""
    start: int
    """How many rows lie above the data."""
    has_header: bool
    found: int
    """How many of the wanted names it has."""

    @property
    def below(self) -> list[list[str]]:
        """The first rows of data."""
        return [row for row in self.grid.head[self.start :] if any(map(str.strip, row))]

    @property
    def merit(self) -> tuple[int, bool, float, float]:
        """The right separator gives the wanted names, rows of one width, and cells that are numbers."""
        width, rows = len(self.names), self.below
        regular = sum(len(row) >= width >= len(_trimmed(row)) for row in rows) / len(rows) if rows else 1
        cells = [cell for row in rows[:_SAMPLED_ROWS] for cell in row[:_SAMPLED_CELLS]]
        clean = sum(is_number(cell) - any(mark in cell for mark in ";\t|") for cell in cells) / max(1, len(cells))
        return self.found, width > 1, round(regular, 1), clean


def is_position(name: str) -> bool:
    return bool(_POSITION.fullmatch(name))


def find_layout(grid: Grid, wanted: Sequence[str], header: bool | None) -> Layout | None:
    """The header is the first row of about full width, or a later one with more of the names `wanted`.

    `header` says whether there is one. With None the rows show that, and what is wanted may be positions.
    """
    folded = {tidy(name).casefold() for name in wanted if header or not is_position(name)}
    rows = [_trimmed(list(map(tidy, cells))) for cells in grid.head]
    found = [len(folded.intersection(map(str.casefold, row))) for row in rows]
    if not (widths := sorted(_filled(row) for row in rows if row)):
        return None
    if grid.is_exact:
        return Layout(grid, list(map(tidy, grid.head[0])), 1, True, found[0])
    # Titles and notes are narrower than the table below them.
    full = [place for place, row in enumerate(rows) if 2 * _filled(row) > widths[len(widths) * 3 // 4]]
    [(usual, _)] = Counter(len(grid.head[place]) for place in full).most_common(1)
    others = [rows[place] for place in full]
    eligible = full[:1] + [place for place in full[1:] if found[place] and not _is_data(rows[place], others)]
    first = max(eligible, key=lambda place: (found[place], len(grid.head[place]) == usual))
    names, below = rows[first], [row for row in rows[first + 1 :] if row]
    if grid.separator == " " and any(name[-1:] in (",", ";", "|") for name in names):
        return None
    if header is None and not found[first]:
        is_no_position = any(name in names and abs(int(name)) > len(names) for name in filter(is_position, wanted))
        header = is_no_position or is_header(names, below)
    if header is False:
        while first and len(grid.head[first - 1]) == usual and _is_sparse_data(rows[first - 1]):
            first -= 1
        width = min(usual, max(map(len, rows[first:])))
        return Layout(grid, list(map(str, range(width))), first, False, 0)
    if names[0] == "#" and len(names) == usual + 1:  # NumPy writes a header as a comment.
        names = names[1:]
    elif len(grid.head[first]) == usual - 1 and _have_row_names(below, usual, grid.separator):
        names = ["", *names]
    return Layout(grid, names, first + 1, True, found[first])


def is_header(row: list[str], below: Sequence[list[str]]) -> bool:
    """Names are words above numbers, or count up as 0, 1, 2 or years do. Where all is text, they do not recur below."""
    columns = [[cells[place] for cells in below if place < len(cells)] for place in range(len(row))]
    pairs = [(cell, column) for cell, column in zip(row, columns, strict=True) if not is_gap(cell)]
    if any(not _has_digits(cell) and _are_numbers(column) for cell, column in pairs):
        return True
    numbers = [cell for cell in row if is_number(cell) or has_figures([cell])]
    recurs = any(cell in column for cell, column in pairs if cell not in numbers)
    counts_up = all(map(is_position, numbers)) and all(int(b) - int(a) == 1 for a, b in pairwise(numbers))
    are_enough = len(numbers) > 2 or row == ["0", "1"] or (len(numbers) == 2 and len(numbers[0]) == len("1999"))
    return not recurs and (not numbers or (counts_up and are_enough))


def _has_digits(cell: str) -> bool:
    """At its start, as a number with a unit has, and a name such as x1 has not."""
    return is_number(cell) or cell[:1].isdecimal()


def _are_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells[:_SAMPLED_ROWS] if not is_gap(cell)]
    return 2 * sum(map(_has_digits, present)) > len(present)


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_sparse_data(cells: list[str]) -> bool:
    return has_figures(cells) or any(cells[1:])


def _is_data(cells: list[str], rows: Sequence[list[str]]) -> bool:
    """A cell may read like a wanted name, as "y" does. But a row of data has numbers, or what other rows have too."""
    pairs = (pair for row in rows if row != cells for pair in zip(cells, row, strict=False))
    return has_figures(cells) or any(cell and cell == other for cell, other in pairs)


def _have_row_names(rows: Sequence[list[str]], width: int, separator: str) -> bool:
    """R writes no name above them. With commas, a first cell that is any number may be the half of one."""
    names = [row[0] for row in rows if row[0]]
    if len(set(names)) < len(rows) or not any(len(row) == width for row in rows):
        return False
    numbers = [int(name) for name in names if is_position(name)]
    return separator != "," or not numbers or max(numbers) - min(numbers) < 2 * len(rows) or numbers == sorted(numbers)
