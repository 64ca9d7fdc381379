"""A table's cells as a matrix of float64: numbers as they are, text as codes, and NaN where there is nothing."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Literal

import numpy as np

from corundum.data.tables.numbers import MARKS, decimal_mark, parse_number
from corundum.data.tables.sheet import RowBlock, Sheet, tidy
from corundum.ir.dtypes import Array, float64
from corundum.ir.errors import FormatError

_log = logging.getLogger(__name__)

Kind = Literal["numbers", "text"]

_MOST_SPELLINGS = 100_000
"""Of one column. Further ones count as empty, so that a column of free text cannot fill the memory."""
_MISTAKES = 0.02
"""Up to this share of text among numbers is a mistake to point out. More may make them categories, as in 1, 2, 3+."""
_FEW_CODES, _FEW_REMARKS = 20, 5
_EVIDENCE = 200
"""The cells of each column in a block that are searched for the decimal mark."""
_TEXT_ADVICE = " Correct or empty the cell, or name the column as categorical, or as one to ignore."


class Cells:
    """Reads the columns of `sheet` at the positions in `kinds`. One of no kind takes that of its first values."""

    def __init__(self, sheet: Sheet, kinds: Mapping[int, Kind | None], decimal: str | None) -> None:
        if decimal not in (None, *MARKS):
            raise FormatError(f"decimal must be '.' or ',', not {decimal!r}.")
        self._sheet, self.kinds = sheet, dict(kinds)
        self._marks = dict.fromkeys(kinds, decimal)
        self._advice = {position: "" if kind else _TEXT_ADVICE for position, kind in kinds.items()}
        self.spellings: dict[int, dict[str, int]] = {position: {} for position in kinds}
        """The code of each text that has been seen in a column."""

    def __iter__(self) -> Iterator[tuple[list[int], Array]]:
        """The numbers of some rows, and their cells."""
        for number, block in enumerate(self._sheet.blocks()):
            if not number and self._starts_with_units(block):
                _log.warning("%s, row %d: left out, as it holds units or notes.", self._sheet.path, block.numbers[0])
                block = RowBlock(block.numbers[1:], [column[1:] for column in block.columns])
            self._find_marks(block)
            yield block.numbers, np.column_stack([self._column(block, position) for position in self.kinds])

    def _starts_with_units(self, block: RowBlock) -> bool:
        """Such a row has no number. It has words above two columns of numbers, or above one and nothing else."""
        if any(_is_number(column[0]) for column in block.columns):
            return False
        worded = [column for column in block.columns if parse_number(column[0], ".") is None]
        above_numbers = sum(_are_numbers(column[1:_EVIDENCE]) for column in worded)
        return above_numbers > 1 or above_numbers == len(worded) == 1

    def _find_marks(self, block: RowBlock) -> None:
        """A column's own cells show its mark, or else the other columns do, or else the separator suggests it."""
        marked = {
            position: list(islice(filter(_has_marks, block.columns[position]), _EVIDENCE))
            for position, mark in self._marks.items()
            if not mark and self.kinds[position] != "text" and _has_marks("".join(block.columns[position]))
        }
        self._marks |= {position: decimal_mark(cells) for position, cells in marked.items()}
        shown = set(filter(None, self._marks.values()))
        for position, cells in marked.items():
            doubtful = next((cell for cell in cells if parse_number(cell, ".") and len(cell) > 1), None)
            if self._marks[position] is None and doubtful is not None:
                self._marks[position] = next(iter(shown)) if len(shown) == 1 else self._guess(block, position, doubtful)

    def _guess(self, block: RowBlock, position: int, cell: str) -> str:
        separator = self._sheet.separator
        mark = "," if "," in cell and separator != "," else "."
        if "," in cell or separator == ";":
            _log.warning(
                "%s: %r is read as %g. If that is wrong, set decimal to %r.",
                *(self._where(block, position, cell), cell, parse_number(cell, mark), ".,".replace(mark, "")),
            )
        return mark

    def _column(self, block: RowBlock, position: int) -> Array:
        cells, mark = block.columns[position], self._marks[position] or "."
        if self.kinds[position] == "text":
            return self._codes(cells, position)
        if (values := _plain_numbers(cells, mark)) is None:
            parsed = {cell: parse_number(cell, mark) for cell in dict.fromkeys(cells)}
            if words := [cell for cell in cells if parsed[cell] is None]:
                count = sum(math.isfinite(parsed[cell] or 0) for cell in cells) - len(words)
                if self.kinds[position] or (count > len(words) and _are_mistakes(words, parsed, len(cells))):
                    where = self._where(block, position, words[0])
                    raise FormatError(f"{where}: {words[0]!r:.60} is not a number.{self._advice[position]}")
                if count > len(words):
                    where = self._where(block, position, words[0])
                    _log.warning("%s: %.60r is not a number, so the column holds categories.", where, words[0])
                self.kinds[position] = "text"
                return self._codes(cells, position)
            values = np.array([parsed[cell] for cell in cells], float64)
        if (huge := abs(values) > 1e100).any():
            cell = cells[huge.argmax()]
            raise FormatError(
                f"{self._where(block, position, cell)}: {cell!r} is too large. Empty the cell if unknown."
            )
        if not np.isnan(values).all():
            self.kinds[position] = "numbers"
        return values

    def _codes(self, cells: Sequence[str], position: int) -> Array:
        spellings, codes = self.spellings[position], {}
        for cell in dict.fromkeys(cells):
            if (text := tidy(cell)) and len(spellings) < _MOST_SPELLINGS:
                spellings.setdefault(text, len(spellings))
            codes[cell] = spellings.get(text, math.nan)
        return np.array([codes[cell] for cell in cells], float64)

    def _where(self, block: RowBlock, position: int, cell: str) -> str:
        row = block.numbers[block.columns[position].index(cell)]
        return f"{self._sheet.path}, row {row}, column {self._sheet.names[position]!r}"


def _is_number(cell: str) -> bool:
    return any((value := parse_number(cell, mark)) is not None and not math.isnan(value) for mark in MARKS)


def _are_numbers(cells: Sequence[str]) -> bool:
    """Some are, and the others are missing."""
    return any(map(_is_number, cells)) and all(_is_number(x) or parse_number(x, ".") is not None for x in cells)


def _are_mistakes(words: Sequence[str], parsed: Mapping[str, float | None], rows: int) -> bool:
    """Text among numbers is, if it is rare, or if it is a remark such as "unknown" among measurements."""
    numbers = {value for value in parsed.values() if value is not None and math.isfinite(value)}
    measured = len(numbers) > _FEW_CODES or any(value % 1 for value in numbers)
    return len(words) <= max(1, _MISTAKES * rows) or (measured and len(set(words)) <= _FEW_REMARKS)


def _has_marks(text: str) -> bool:
    return "." in text or "," in text


def _plain_numbers(cells: Sequence[str], mark: str) -> Array | None:
    """The quick way, for a column that has nothing but numbers as Python writes them, and empty cells."""
    text = "\n".join(cells)
    if "_" in text or (mark == "," and "." in text):
        return None
    if mark == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    with suppress(ValueError):
        return np.array([cell or "nan" for cell in cells] if "" in cells else cells, float64)
    return None
