"""A table's cells as a matrix of float64: numbers as they are, dates as days, text as codes, and NaN for nothing."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from corundum.data.tables.dates import parse_date
from corundum.data.tables.numbers import decimal_mark, is_gap, is_number, parse_number
from corundum.data.tables.reader import ColumnReader
from corundum.data.tables.sheet import RowBlock, Sheet
from corundum.data.tables.summaries import find_summaries
from corundum.data.tables.totals import Sums, find_totals
from corundum.ir.dtypes import Array
from corundum.ir.errors import FormatError

_EVIDENCE = 200
"""The cells of each column in a block that are searched for the decimal mark."""


def read_cells(sheet: Sheet, readers: Sequence[ColumnReader]) -> Iterator[tuple[RowBlock, Array]]:
    """Runs of rows, each with a matrix that has a column for each reader. Units and summaries are left out."""
    sums = below_top = top = None
    for block in sheet.blocks():
        if not top and not sheet.is_exact and _starts_with_units(block):
            sheet.omit_rows(block.numbers[:1], "it holds units or notes")
            block = block.without([0])
        _find_marks(sheet, block, readers)
        parsed = [reader.parse(block) for reader in readers]
        values = np.column_stack([each.values for each in parsed])
        for find, kind in ((find_summaries, "statistics"), (find_totals, "totals")) if block.is_last else ():
            if rows := find(values, block.columns, sums):
                sheet.omit_rows(sorted(block.numbers[row] for row in rows), f"{kind} are no samples")
                block, values = block.without(rows), np.delete(values, rows, 0)
                parsed = [reader.parse(block) for reader in readers]
        sums, below_top = Sums(values, sums), Sums(values if top else values[1:], below_top)
        if top and block.is_last and below_top.matches(top[1], is_labelled=False):
            raise FormatError(f"{sheet.path}, row {top[0]} holds the totals of the rows below it. Delete it.")
        top = top or (block.numbers[0], values[0].copy())
        yield block, np.column_stack([reader.read(block, each) for reader, each in zip(readers, parsed, strict=True)])


def _starts_with_units(block: RowBlock) -> bool:
    """Such a row has no number. It has words above two columns of numbers, or above one and nothing else."""
    if any(is_number(column[0]) for column in block.columns):
        return False
    worded = [column for column in block.columns if not is_gap(column[0])]
    above_numbers = sum(_are_numbers(column[1:_EVIDENCE]) for column in worded)
    return above_numbers > 1 or above_numbers == len(worded) == 1


def _are_numbers(cells: Sequence[str]) -> bool:
    """Some are, and the others are missing."""
    return any(map(is_number, cells)) and all(is_number(cell) or is_gap(cell) for cell in cells)


def _find_marks(sheet: Sheet, block: RowBlock, readers: Sequence[ColumnReader]) -> None:
    """A column's own cells show its mark, or else the other columns do, or else the separator suggests it."""
    marked = {
        reader: list(islice(filter(_has_marks, block.columns[reader.position]), _EVIDENCE))
        for reader in readers
        if not reader.mark and reader.kind in (None, "numbers") and _has_marks("".join(block.columns[reader.position]))
    }
    marked = {reader: cells for reader, cells in marked.items() if not all(map(parse_date, cells))}  # As 06.2015.
    for reader, cells in marked.items():
        reader.mark = (sheet.reading.decimal if "," in "".join(cells) else None) or decimal_mark(cells)
    # The numbers of a workbook or of Parquet come with a point, whatever mark their texts have.
    shown = {reader.mark for reader in readers if reader.mark} if sheet.separator else set()
    for reader, cells in marked.items():
        doubtful = next((cell for cell in cells if not is_gap(cell) and parse_number(cell, ".")), None)
        if reader.mark is None and doubtful is not None:
            where = reader.where(block, doubtful)
            reader.mark = next(iter(shown)) if len(shown) == 1 else _usual_mark(sheet, where, doubtful)


def _usual_mark(sheet: Sheet, where: str, cell: str) -> str:
    """Spreadsheets put commas between decimal points, and semicolons between decimal commas."""
    mark = "," if sheet.separator == ";" else "."
    if sheet.separator == "," or mark in cell:
        return mark
    raise FormatError(
        f"{where}: {cell!r} may have decimals or thousands. Set --decimal (decimal=) to the decimal mark, '.' or ','."
    )


def _has_marks(text: str) -> bool:
    return "." in text or "," in text
