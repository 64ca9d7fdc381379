"""A table's columns as a network's inputs."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corundum.data.tables.cells import Cells, Kind
from corundum.data.tables.sheet import Sheet
from corundum.ir.dtypes import Array, float32, int64
from corundum.wording import listed

_log = logging.getLogger(__name__)


def category_of(spelling: str) -> str:
    """Case and a final full stop do not count, except in what is as short as a letter or a symbol, such as a and A."""
    return spelling.casefold().removesuffix(".") if len(spelling) > 2 or spelling.casefold() == "no" else spelling


@dataclass(frozen=True)
class Column:
    """Text gives a 1 for its place among `categories`. Without those, a column is a number to standardise."""

    name: str
    categories: tuple[str, ...] = ()
    mean: float = 0.0
    std: float = 1.0
    gaps: bool = False
    """Whether numbers were missing in training. A second input then tells the missing from the average."""

    def __post_init__(self) -> None:
        if self.std <= 0:
            raise ValueError(f"The column {self.name!r} needs a positive std.")

    @property
    def width(self) -> int:
        return len(self.categories) or 1 + self.gaps


class Rows(NamedTuple):
    inputs: Array
    """float32 `[count, features]`."""
    numbers: list[int]
    """Of each row in the file, as a spreadsheet shows them."""


@dataclass(frozen=True)
class Columns:
    """The columns that a network takes, in the order of its inputs."""

    columns: tuple[Column, ...]

    @property
    def shape(self) -> tuple[int]:
        """That of one sample."""
        return (sum(column.width for column in self.columns),)

    def read(self, path: str | os.PathLike[str], *, decimal: str | None = None) -> Iterator[Rows]:
        """The rows of a table that has these columns, in any order and among any others, a few thousand at a time."""
        names = [column.name for column in self.columns]
        with closing(Sheet(Path(path), names)) as sheet:
            pairs = list(zip(sheet.find(names), self.columns, strict=True))
            kinds: dict[int, Kind] = {place: "text" if column.categories else "numbers" for place, column in pairs}
            cells = Cells(sheet, kinds, decimal)
            for numbers, matrix in cells:
                yield Rows(Encoder(self.columns, [cells.spellings[place] for place in kinds])(matrix), numbers)
        for place, column in pairs:
            known = set(column.categories)
            if unseen := [text for text in cells.spellings[place] if category_of(text) not in known]:
                _log.warning("%s, column %r: %s not learned, and taken as empty.", path, column.name, listed(unseen, 5))


class Encoder:
    """Makes inputs of a matrix that `Cells` gave, in which the codes of each column number its `spellings`."""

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
        for place, column in enumerate(columns):
            if column.categories:
                known = {category: starts[place] + offset for offset, category in enumerate(column.categories)}
                self._targets[place] = np.array([*(known.get(category_of(text), -1) for text in spellings[place]), -1])

    def __call__(self, matrix: Array) -> Array:
        inputs, empty = np.zeros((len(matrix), self._width + 1), float32), np.isnan(matrix)
        standardised = (matrix[:, self._numbers] - self._mean) / self._std
        inputs[:, self._starts[self._numbers]] = np.where(empty[:, self._numbers], 0, standardised)
        inputs[:, self._starts[self._gaps] + 1] = empty[:, self._gaps]
        rows = np.arange(len(matrix))
        for place, targets in self._targets.items():
            inputs[rows, targets[np.where(empty[:, place], -1, matrix[:, place]).astype(int64)]] = 1
        return np.ascontiguousarray(inputs[:, :-1])
