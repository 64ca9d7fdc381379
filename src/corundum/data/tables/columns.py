"""A table's columns as a network's inputs."""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corundum.data.tables.cells import read_cells
from corundum.data.tables.dates import CYCLES, Dates, place_in
from corundum.data.tables.identifiers import is_named_id
from corundum.data.tables.numbers import is_failure
from corundum.data.tables.reader import ColumnReader, Kind
from corundum.data.tables.sheet import Reading, Sheet, open_sheet
from corundum.data.tables.spelling import category_of, code_of
from corundum.ir.dtypes import Array, float32, int64
from corundum.ir.errors import FormatError
from corundum.wording import listed

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Column:
    """Text gives a 1 for its place among `categories`. Without those, a column is a number to standardise."""

    name: str
    categories: tuple[str, ...] = ()
    mean: float = 0.0
    std: float = 1.0
    gaps: bool = False
    """Whether numbers were missing in training. A second input then tells the missing from the average."""
    unit: str | None = None
    """What stood beside its numbers, if that is known."""
    dates: Dates | None = None
    """If its numbers are the days since 1970."""

    def __post_init__(self) -> None:
        if self.std <= 0:
            raise ValueError(f"The column {self.name!r} needs a positive std.")

    @property
    def kind(self) -> Kind:
        return "text" if self.categories else "dates" if self.dates else "numbers"

    @property
    def width(self) -> int:
        return len(self.categories) or 1 + self.gaps + sum(map(CYCLES.__getitem__, self.cycles))

    @property
    def cycles(self) -> tuple[str, ...]:
        return self.dates.cycles if self.dates else ()

    @property
    def date_order(self) -> str | None:
        return self.dates.order if self.dates else None

    def offsets(self, spellings: Iterable[str]) -> list[int | None]:
        """The place of each among the categories. One that is not there may be a code that a program respelled."""
        exact = {category: offset for offset, category in enumerate(self.categories)}
        counts = Counter(codes := list(map(code_of, self.categories)))
        respelled = {code: offset for offset, code in enumerate(codes) if counts[code] == 1}
        return [exact[each] if each in exact else respelled.get(code_of(each)) for each in map(category_of, spellings)]


class Rows(NamedTuple):
    inputs: Array
    """float32 `[count, features]`."""
    numbers: list[int]
    """Of each row in the file, as a spreadsheet shows them."""


@dataclass(frozen=True)
class Columns:
    """The columns that a network takes, in the order of its inputs.

    `identifier` is the column that named the training rows, or "" if none did. If that table had no header, `layout`
    has the name of each of its columns, which is the position, and "" for the target.
    """

    columns: tuple[Column, ...]
    identifier: str | None = None
    layout: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int]:
        """That of one sample."""
        return (sum(column.width for column in self.columns),)

    def read(
        self,
        path: str | os.PathLike[str],
        *,
        decimal: str | None = None,
        date_order: str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
    ) -> Iterator[Rows]:
        """The rows of a table that has these columns, in any order and among any others, a few thousand at a time."""
        return (rows for rows, _ in read_rows(self, Path(path), Reading(decimal, date_order, sheet, encoding), ()))


def read_rows(
    learned: Columns, path: Path, reading: Reading, ids: Sequence[str] | None
) -> Iterator[tuple[Rows, dict[str, Sequence[str]]]]:
    """Each block comes with its cells in the columns `ids`, or for None in the column that names the rows."""
    columns, names = learned.columns, [column.name for column in learned.columns]
    with open_sheet(path, names, reading, header=not learned.layout) as sheet:
        if learned.layout:
            sheet.names = _laid_out(sheet, learned.layout)
        readers = [
            ColumnReader(sheet, place, each.kind, each.unit, each.date_order, math.hypot(each.mean, each.std))
            for place, each in zip(sheet.find(names), columns, strict=True)
        ]
        carried = _identifiers(sheet, learned) if ids is None else sheet.find(ids, positions=True)
        for block, matrix in read_cells(sheet, readers):
            rows = Rows(Encoder(columns, [reader.spellings for reader in readers])(matrix), block.numbers)
            yield rows, {sheet.names[place] or "id": block.columns[place] for place in carried}
    for reader, column in zip(readers, columns, strict=True):
        pairs = zip(reader.spellings, column.offsets(reader.spellings), strict=True)
        if unseen := [text for text, offset in pairs if offset is None and not is_failure(text)]:
            _log.warning("%s, column %r: %s not learned, and taken as empty.", path, column.name, listed(unseen, 5))


def _laid_out(sheet: Sheet, layout: Sequence[str]) -> list[str]:
    """The names for a table without a header, which may or may not have the target's column."""
    for width in (len(sheet.head[0]) if sheet.head else 0, len(sheet.names)):
        if width in (len(layout), len(layout) - 1):
            return [name for name in layout if name or width == len(layout)]
    raise FormatError(
        f"{sheet.path} has {len(sheet.names)} columns. The model was trained on a table without a header, so it "
        f"takes the same {len(layout)}, or those without the target."
    )


def _identifiers(sheet: Sheet, learned: Columns) -> list[int]:
    """That of the training table, or else one that is named so, or else unnamed and first, as R's row names are."""
    if learned.identifier is None:  # A model of the first release, whose results have no such column.
        return []
    names, inputs = sheet.names, {column.name.casefold() for column in learned.columns}
    places = [place for place, name in enumerate(names) if name and name.casefold() == learned.identifier.casefold()]
    places += [place for place, name in enumerate(names) if is_named_id(name) and name.casefold() not in inputs]
    places += [place for place, name in enumerate(names) if name.casefold() == "id"]
    return places[:1] or [0] * (sheet.has_header and not names[0])


class Encoder:
    """Makes inputs of a matrix that `read_cells` gave, in which the codes of each column number its `spellings`."""

    def __init__(self, columns: Sequence[Column], spellings: Sequence[Iterable[str]]) -> None:
        starts = np.cumsum([0, *(column.width for column in columns)])
        numeric = [(place, column) for place, column in enumerate(columns) if not column.categories]
        self._width = int(starts[-1])
        self._numbers = np.array([place for place, _ in numeric], int64)
        self._gaps = np.array([place for place, column in numeric if column.gaps], int64)
        self._mean, self._std = np.array([(column.mean, column.std) for _, column in numeric]).reshape(-1, 2).T
        self._starts = starts
        self._targets = {}
        """For a column of text, the input that each code sets. What is unknown or empty sets a spare one, the last."""
        self._cycles = list[tuple[int, str, int]]()
        """The place of a column of dates, one of its cycles, and the first of that cycle's inputs."""
        for place, column in enumerate(columns):
            if column.categories:
                offsets = [*column.offsets(spellings[place]), None]
                self._targets[place] = np.array([-1 if each is None else starts[place] + each for each in offsets])
            start = starts[place] + 1 + column.gaps
            for cycle in column.cycles:
                self._cycles.append((place, cycle, start))
                start += CYCLES[cycle]

    def __call__(self, matrix: Array) -> Array:
        inputs, empty = np.zeros((len(matrix), self._width + 1), float32), np.isnan(matrix)
        standardised = (matrix[:, self._numbers] - self._mean) / self._std
        inputs[:, self._starts[self._numbers]] = np.where(empty[:, self._numbers], 0, standardised)
        inputs[:, self._starts[self._gaps] + 1] = empty[:, self._gaps]
        rows = np.arange(len(matrix))
        for place, targets in self._targets.items():
            inputs[rows, targets[np.where(empty[:, place], -1, matrix[:, place]).astype(int64)]] = 1
        for place, cycle, start in self._cycles:
            dated = ~empty[:, place]
            inputs[dated, start + place_in(cycle, matrix[dated, place])] = 1
        return np.ascontiguousarray(inputs[:, :-1])
