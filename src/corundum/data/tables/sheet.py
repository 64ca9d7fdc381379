"""A table in a file: the names of its columns, and its rows of data."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from corundum.data.decoding import require_encoding
from corundum.data.omissions import Omissions
from corundum.data.tables.dates import ORDERS
from corundum.data.tables.files import open_grids
from corundum.data.tables.layout import Layout, find_layout, is_header, is_position
from corundum.data.tables.numbers import MARKS, is_gap, is_number
from corundum.data.tables.spelling import has_figures, tidy
from corundum.ir.errors import FormatError
from corundum.wording import listed

_BLOCK_CELLS = 1 << 19
_FOOT = 50
"""The last rows, among which notes and totals are looked for."""
_PROSE = re.compile(r"[*#(\[©†].*|[^\d:]+:.*|(\S+ ){3}.*")

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Reading:
    """What the user says of a table's file, where the file itself may not."""

    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        require_encoding(self.encoding)
        for name, choices in (("decimal", MARKS), ("date_order", ORDERS)):
            if (given := getattr(self, name)) not in (None, *choices):
                raise FormatError(f"{name} must be {' or '.join(map(repr, choices))}, not {given!r}.")


class RowBlock(NamedTuple):
    """A run of rows."""

    numbers: list[int]
    """Of each row, as a spreadsheet shows them."""
    columns: list[tuple[str, ...]]
    is_last: bool

    def without(self, rows: Sequence[int]) -> "RowBlock":
        kept = sorted(set(range(len(self.numbers))).difference(rows))
        columns = [tuple(map(column.__getitem__, kept)) for column in self.columns]
        return RowBlock([self.numbers[row] for row in kept], columns, self.is_last)


@contextmanager
def open_sheet(path: Path, wanted: Sequence[str], reading: Reading, header: bool | None = True) -> Iterator["Sheet"]:
    """The table with most of the names `wanted`. `header` says whether it has one, or None that its rows show it."""
    with open_grids(path, reading.encoding) as grids:
        sheets = [grid.sheet for grid in grids if grid.sheet is not None]
        if reading.sheet is not None:
            grids = [grid for grid in grids if grid.sheet and grid.sheet.casefold() == reading.sheet.casefold()]
            if not grids:
                raise FormatError(f"{path} has no sheet {reading.sheet!r}. It has {listed(sheets) or 'no sheets'}.")
        if not (layouts := [layout for grid in grids if (layout := find_layout(grid, wanted, header))]):
            raise FormatError(f"{path} is empty, or starts with no row of column names.")
        best = max(layouts, key=lambda layout: layout.merit)
        rivals = [each.grid.sheet for each in layouts if each.merit[:2] == best.merit[:2]]
        if sheets and len(rivals) > 1:
            raise FormatError(f"{path} has a table in each of {listed(rivals)}. Choose one with --sheet (sheet=).")
        sheet = Sheet(path, best, reading)
        if sheets and (others := [each.grid.sheet for each in layouts if each is not best]):
            sheet.omissions.add(f"the sheets {listed(others)}", f"the table is in {best.grid.sheet!r}")
        yield sheet


class Sheet:
    def __init__(self, path: Path, layout: Layout, reading: Reading) -> None:
        self.path, self.reading, self.omissions = path, reading, Omissions(path)
        self.names, self.has_header, self._layout = list(layout.names), layout.has_header, layout
        self.separator, self.is_exact = layout.grid.separator, layout.grid.is_exact
        above = layout.grid.head[: layout.start - layout.has_header]
        if titles := [number for number, cells in enumerate(above, 1) if any(map(str.strip, cells))]:
            self.omit_rows(titles, "the table begins below")

    @property
    def head(self) -> list[list[str]]:
        """The first rows of data."""
        return self._layout.below

    @property
    def may_lack_header(self) -> bool:
        """Whether the names read like a row of data."""
        rows = [list(map(tidy, row)) for row in self.head]
        return not self.is_exact and has_figures(self.names) and not is_header(self.names, rows)

    def omit_rows(self, numbers: Sequence[int], why: str) -> None:
        self.omissions.add(f"row{'s' * (len(numbers) > 1)} {listed(numbers)}", why)

    def find(self, names: Sequence[str], *, positions: bool = False) -> list[int]:
        """The position of each name. Case counts only where two columns differ in nothing else.

        With `positions`, a number that is no name counts the columns from 0, or from -1 at the end.
        """
        exact, folded, width = dict[str, list[int]](), dict[str, list[int]](), len(self.names)
        for position, name in enumerate(self.names):
            exact.setdefault(name, []).append(position)
            folded.setdefault(name.casefold(), []).append(position)
        found = {name: exact.get(tidy(name)) or folded.get(tidy(name).casefold()) or [] for name in names}
        for name in filter(is_position, names if positions else ()):
            if not found[name] and -width <= int(name) < width:
                found[name] = [int(name) % width]
        where = f"{self.path}, row {self._layout.start}"
        if missing := [name for name in names if not found[name]]:
            if not self.has_header:
                raise FormatError(f"{self.path} has no header, so its columns are 0 to {width - 1}: {listed(missing)}?")
            advice = " If that is a row of data, give a column's position, such as -1 for the last."
            raise FormatError(
                f"{where}: the header has no column {listed(missing)}. It has {listed(filter(None, self.names))}."
                + advice * (positions and self.may_lack_header)
            )
        if repeated := [name for name in found if len(found[name]) > 1]:
            raise FormatError(f"{where}: several columns are called {listed(repeated)}. Give each a name of its own.")
        return [found[name][0] for name in names]

    def blocks(self) -> Iterator[RowBlock]:
        """The rows of data, a few thousand at a time. The last block has the whole foot of the table."""
        size = max(1000, _BLOCK_CELLS // len(self.names))
        rows = (
            (number, cells)
            for number, cells in enumerate(self._layout.grid.rows_from(self._layout.start), self._layout.start + 1)
            if any(map(str.strip, cells)) and not self._repeats_header(cells)
        )
        held = list(islice(rows, size + _FOOT))
        while more := list(islice(rows, size)):
            yield self._block(held[:size], is_last=False)
            held = held[size:] + more
        if notes := self._notes(held):
            self.omit_rows(notes, "notes below the table are no data")
        if not (held := held[: len(held) - len(notes)]):
            raise FormatError(f"{self.path} has no rows below its header in row {self._layout.start}.")
        yield self._block(held, is_last=True)

    def _block(self, rows: list[_Row], is_last: bool) -> RowBlock:
        width = len(self.names)
        fitted = (cells if len(cells) == width else self._fitted(cells, number) for number, cells in rows)
        return RowBlock([number for number, _ in rows], list(zip(*fitted, strict=True)), is_last)

    def _notes(self, rows: list[_Row]) -> list[int]:
        """The last rows, from one that is set apart or reads like a remark, if none has what the table's rows have."""
        width, sample = len(self.names), [cells for _, cells in rows[:_FOOT] if len(cells) >= len(self.names)]
        if self.is_exact or width == 1 or not sample:
            return []
        numeric = [place for place in range(width) if 2 * sum(is_number(row[place]) for row in sample) > len(sample)]
        middle = len(sample) // 2
        is_spaced = middle > 1 and all(rows[each][0] > rows[each - 1][0] + 1 for each in range(1, middle))
        is_wordy, start = any(_PROSE.fullmatch(tidy(row[0])) for row in sample[:middle]), len(rows)
        for place in reversed(range(max(1, len(rows) - _FOOT), len(rows))):
            number, cells = rows[place]
            filled = [tidy(cell) for cell in cells if cell.strip()]
            is_wide = len(cells) >= width and not any(map(str.strip, cells[width:]))
            measures = [cells[each] for each in numeric if is_wide and not is_gap(cells[each])]
            is_row = 2 * sum(map(is_number, measures)) > len(measures) if measures else is_wide and len(filled) > 1
            if is_row or (is_number(filled[0]) and self.separator != " "):
                break
            is_alone = len(filled) == 1 and (not is_wide or bool(measures))
            is_apart = number > rows[place - 1][0] + 1 and not is_spaced
            if is_alone or is_apart or (_PROSE.fullmatch(filled[0]) and not (is_wordy and is_wide)):
                start = place
        return [number for number, _ in rows[start:]]

    def _repeats_header(self, cells: list[str]) -> bool:
        """As it does where files were joined. Under names such as 0 and 1, or x and y, that row might be data."""
        names = self.names
        return (
            cells[0].lstrip("\ufeff").strip() == names[0]
            and list(map(tidy, cells[1 : len(names)])) == names[1:]
            and any(len(name) > 1 and not has_figures([name]) for name in names)
        )

    def _fitted(self, cells: list[str], number: int) -> list[str]:
        width, separator = len(self.names), self.separator or ","
        if len(cells) < width or any(map(str.strip, cells[width:])):
            advice = f" Put quotes around a cell that contains {separator!r}."
            top = f"the header in row {self._layout.start}" if self.has_header else "the table"
            raise FormatError(
                f"{self.path}, row {number}: {top} has {width} columns, but this row has {len(cells)}: "
                f"{separator.join(cells)!r:.60}.{advice * (len(cells) > width and bool(self.separator))}"
            )
        return cells[:width]
