"""Telling whether a column holds numbers, dates or text, and reading its cells as that."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from corundum.data.tables.dates import ORDERS, Written, parse_date, possible_orders
from corundum.data.tables.numbers import Number, is_gap, is_number, parse_number, same_unit
from corundum.data.tables.sheet import RowBlock, Sheet
from corundum.data.tables.spelling import TRUTHS, tidy
from corundum.ir.dtypes import Array, float64
from corundum.ir.errors import FormatError

_log = logging.getLogger(__name__)

Kind = Literal["numbers", "dates", "text"]

_MOST_SPELLINGS = 100_000
"""Of one column. Further ones count as empty, so that a column of free text cannot fill the memory."""
_MISTAKES = 0.02
"""Up to this share of text among numbers is a mistake to point out. More may make them categories, as in 1, 2, 3+."""
_FEW_CODES, _FEW_REMARKS, _FEW_MONTHS = 20, 5, 3
_EVIDENCE, _MOST_DATES = 200, 1 << 16
"""How many of a column's cells show whether it holds dates, and how many dates show their order."""
_ADVICE = " Correct or empty the cell, or name the column as categorical, or as one to ignore."


class Parsed(NamedTuple):
    """A block's cells in a column, as far as they are numbers."""

    values: Array
    numbers: Mapping[str, Number | None]
    """For each spelling. Empty if all are as Python writes them."""


@dataclass(eq=False)
class ColumnReader:
    """What it is not told of its column, it learns from the first cells that show it."""

    sheet: Sheet
    position: int
    kind: Kind | None = None
    unit: str | None = None
    order: str | None = None
    """Of day, month and year: that of the training table at first, and then that of this one."""
    typical: float | None = None
    """The size of a number in the training table, if this is another."""
    is_target: bool = False
    spellings: dict[str, int] = field(default_factory=dict)
    """The code of each text that has been seen."""

    def __post_init__(self) -> None:
        self.mark = self.sheet.reading.decimal if self.sheet.separator else None
        self._advice = "" if self.kind else _ADVICE
        self._order: str | None = None

    def where(self, block: RowBlock, cell: str) -> str:
        row = block.numbers[block.columns[self.position].index(cell)]
        return f"{self.sheet.path}, row {row}, column {self.sheet.names[self.position]!r}"

    def _refuse(self, block: RowBlock, cell: str, problem: str) -> NoReturn:
        raise FormatError(f"{self.where(block, cell)}: {cell!r:.60} {problem}")

    def parse(self, block: RowBlock) -> Parsed:
        """This refuses nothing and learns nothing, as a row may yet turn out to hold totals."""
        cells, mark = block.columns[self.position], self.mark or "."
        if self.kind in ("text", "dates"):
            return Parsed(np.full(len(cells), math.nan), {})
        if (values := _plain_numbers(cells, mark)) is not None:
            return Parsed(values, {})
        numbers = {cell: parse_number(cell, mark) for cell in dict.fromkeys(cells)}
        found = {cell: number.value if number else math.nan for cell, number in numbers.items()}
        return Parsed(np.array([found[cell] for cell in cells], float64), numbers)

    def read(self, block: RowBlock, parsed: Parsed) -> Array:
        cells = block.columns[self.position]
        self.kind = self.kind or self._tell_kind(block, parsed)
        if self.kind == "text":
            return self._codes(cells)
        return self._days(block) if self.kind == "dates" else self._numbers(block, parsed)

    def _tell_kind(self, block: RowBlock, parsed: Parsed) -> Kind | None:
        first = block.columns[self.position][np.isnan(parsed.values).argmin()]
        if not self.is_target and (parsed.numbers or _is_date(first)) and self._holds_dates(block):
            return "dates"
        if not parsed.numbers:
            return None if np.isnan(parsed.values).all() else "numbers"
        counts = Counter(block.columns[self.position])
        numbers = {cell: number for cell, number in parsed.numbers.items() if number and not math.isnan(number.value)}
        if not numbers:
            return "text" if None in parsed.numbers.values() else None
        if not self._have_units(numbers, counts):
            numbers = {cell: number for cell, number in numbers.items() if not number.has_word}
        if not (words := [cell for cell in counts if cell not in numbers and not is_gap(cell)]):
            return "numbers"
        wordy, values = sum(counts[cell] for cell in words), {number.value for number in numbers.values()}
        are_remarks = len(words) <= _FEW_REMARKS and _are_measured(values)
        are_most = sum(counts[cell] for cell in numbers) > wordy
        are_mistakes = wordy <= max(1, _MISTAKES * counts.total()) or _fractions(values) > _FEW_CODES
        if (are_remarks or are_mistakes) if are_most else (are_remarks and len(values) > _FEW_REMARKS):
            self._refuse(block, words[0], f"is not a number.{self._advice}")
        if are_most:
            message = "%s: %.60r is not a number, so the column holds categories."
            _log.warning(message, self.where(block, words[0]), words[0])
        return "text"

    def _have_units(self, numbers: Mapping[str, Number], counts: Counter[str]) -> bool:
        """Whether the words beside most numbers are units, as in 17 months, and no part of a code such as 4G."""
        units = {cell: number.unit for cell, number in numbers.items() if number.has_word}
        values = {number.value for number in numbers.values()}
        if 2 * sum(counts[cell] for cell in units) <= sum(counts[cell] for cell in numbers):
            return False
        if any(cell.lstrip()[0].isalpha() and "$" not in cell for cell in units) and not _fractions(values):
            return False
        if _are_measured(values):
            return len(set(units.values())) <= _FEW_REMARKS  # If they differ, that is refused later.
        if self.is_target or not all(cell in numbers or is_gap(cell) for cell in counts):
            return False
        first = next(iter(units.values()))
        are_same, are_apart = all(same_unit(x, first) for x in units.values()), all(" " in tidy(x) for x in units)
        if len(values) > _FEW_REMARKS:
            return are_same or (are_apart and len(set(units.values())) <= _FEW_REMARKS)
        return are_same and are_apart

    def _numbers(self, block: RowBlock, parsed: Parsed) -> Array:
        cells, values = block.columns[self.position], parsed.values
        words = [cell for cell, number in parsed.numbers.items() if not number and not is_gap(cell)]
        if words and self.typical is not None and self.typical <= 1 and all(map(_truth, words)):
            truths = {cell: float(_truth(cell) or 0) for cell in words}
            values = np.array([truths.get(cell, value) for cell, value in zip(cells, values, strict=True)])
        elif words:
            self._refuse(block, words[0], f"is not a number.{self._advice}")
        if (huge := abs(values) > 1e100).any():
            self._refuse(block, cells[huge.argmax()], "is too large. Empty the cell if unknown.")
        self._check_units(block, parsed)
        return values

    def _check_units(self, block: RowBlock, parsed: Parsed) -> None:
        """A number without its unit is taken to have that of the column, except that 50 may or may not be 50%."""
        cells, counted = block.columns[self.position], np.flatnonzero(abs(parsed.values) > 0)
        counted = counted if parsed.numbers else counted[:1]  # Plain numbers are all alike.
        if parsed.numbers:
            numbers = {cell: number for cell, number in parsed.numbers.items() if number and abs(number.value) > 0}
        else:
            numbers = {cells[row]: Number(parsed.values[row]) for row in counted}
        if self.unit is None and self.typical is None and numbers:
            [(self.unit, _)] = Counter(numbers[cells[row]].unit for row in counted.tolist()).most_common(1)
        for unit, cell in {number.unit: cell for cell, number in reversed(numbers.items())}.items():
            if self.unit is None:  # A model of the first release does not record it.
                fits = not numbers[cell].has_word
            elif "%" in (unit, self.unit):
                fits = unit == self.unit or (not self.unit and self._are_shares(numbers.values()))
            elif self.unit or not unit or numbers[cell].has_word:
                fits = not unit or same_unit(unit, self.unit)
            else:
                self.unit, fits = unit, True  # A currency's sign is often on a few cells only.
            if not fits:
                has, usual = (f"the unit {each!r}" if each else "no unit" for each in (unit, self.unit))
                others = "the column's other numbers have" if self.typical is None else "in training the column had"
                self._refuse(block, cell, f"has {has}, but {others} {usual}. Write them alike.{self._advice}")

    def _are_shares(self, numbers: Collection[Number]) -> bool:
        """Whether the bare numbers beside percentages are shares too, as 0.5 is, or far too small for per cent."""
        bare = [number.value for number in numbers if not number.unit]
        typical = math.hypot(*bare) / math.sqrt(len(bare) or 1) if self.typical is None else self.typical
        largest = max(100 * abs(number.value) for number in numbers if number.unit == "%")
        return typical <= 1 or largest > 10 * typical

    def _holds_dates(self, block: RowBlock) -> bool:
        """Where more than a few cells have a date's form and are none, as with the season 2012-13, they are text."""
        present = (cell for cell in dict.fromkeys(block.columns[self.position]) if not is_gap(cell))
        first = list(islice(present, _EVIDENCE))
        if 2 * sum(_is_date(cell) for cell in first) <= len(first):
            return False
        if any(map(is_number, first)):  # 20240131 and 06.2015 are dates only where no other number is.
            return all(map(_is_date, [*first, *present])) and not _are_fractions(first)
        cells = [*first, *islice(present, 10 * _EVIDENCE)]
        others = [cell for cell in cells if not _is_date(cell)]
        are_remarks = len(others) <= _FEW_REMARKS and not any(symbol.isdecimal() for symbol in "".join(others))
        return are_remarks or len(others) <= _MISTAKES * len(cells)

    def _days(self, block: RowBlock) -> Array:
        cells = block.columns[self.position]
        dates = {cell: parse_date(cell) for cell in dict.fromkeys(cells)}
        if not self._order and (doubtful := {cell: each for cell, each in dates.items() if each and not each.order}):
            self._order = self._find_order(block, doubtful)
        days = {cell: each and each.days(self._order or "ymd") for cell, each in dates.items()}
        if words := [cell for cell, day in days.items() if day is None and not is_gap(cell)]:
            self._refuse(block, words[0], f"is not a date, such as 2024-01-31.{self._advice}")
        return np.array([days[cell] for cell in cells], float64)

    def _find_order(self, block: RowBlock, doubtful: Mapping[str, Written]) -> str:
        if self.sheet.reading.date_order:
            self.order = self.sheet.reading.date_order
            return self.order
        dates = {each._replace(time=0) for each in doubtful.values()}
        if not block.is_last:  # In a table that is sorted by time, only a later day may pass the twelfth.
            for other in self.sheet.blocks():
                if len(dates) > _MOST_DATES or any(max(map(int, each.numbers[:2])) > 12 for each in dates):
                    break
                found = map(parse_date, set(other.columns[self.position]))
                dates |= {each._replace(time=0) for each in found if each and not each.order}
        orders = possible_orders(dates)
        exists = self.order and all(each.days(self.order) is not None for each in dates)
        if not exists and len(orders) == 1:
            self.order = orders[0]
        elif not exists and any(each.days("dmy") != each.days("mdy") for each in dates):
            cell = max(doubtful, key=lambda cell: doubtful[cell].days("dmy") != doubtful[cell].days("mdy"))
            self._refuse(
                block, cell, "may have the day or the month first. Set --date-order (date_order=) to dmy or mdy."
            )
        return self.order or orders[0]

    def _codes(self, cells: Sequence[str]) -> Array:
        spellings, codes = self.spellings, {}
        for cell in dict.fromkeys(cells):
            if (text := tidy(cell)) and len(spellings) < _MOST_SPELLINGS:
                spellings.setdefault(text, len(spellings))
            codes[cell] = spellings.get(text, math.nan)
        return np.array([codes[cell] for cell in cells], float64)


def _fractions(values: Collection[float]) -> int:
    return sum(value % 1 > 0 for value in values)


def _are_measured(values: Collection[float]) -> bool:
    """Rather than codes, which are few and whole."""
    return len(values) > _FEW_CODES or _fractions(values) > 0


def _truth(cell: str) -> str | None:
    return TRUTHS.get(tidy(cell).casefold())


def _is_date(cell: str) -> bool:
    written = parse_date(cell)
    return written is not None and any(written.days(order) is not None for order in ORDERS)


def _are_fractions(cells: Sequence[str]) -> bool:
    """Rather than months. The latitudes of one town may all be like 12.1985, and so may a few numbers by chance."""
    wholes, fractions = zip(*(cell.strip().partition(".")[::2] for cell in cells), strict=True)
    if not all(fractions) or any(whole.startswith("0") for whole in wholes):
        return False
    return len(set(min(wholes, fractions, key=lambda parts: len(parts[0])))) < _FEW_MONTHS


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
