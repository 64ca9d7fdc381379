"""Splits lines of text into cells, and refuses a stray quotation mark that would swallow rows."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from corundum.data.tables.spelling import has_figures
from corundum.ir.errors import FormatError
from corundum.wording import quantity


def split_lines(lines: Iterable[str], separator: str, *, strict: bool) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def text_rows(lines: Iterator[str], separator: str, start: int, name: str) -> Iterator[list[str]]:
    number, line = start, 0
    try:
        list(islice(split_lines(lines, separator, strict=False), start))  # A title need not keep the rules of quoting.
        reader = split_lines(lines, separator, strict=True)
        for cells in reader:
            number, line = number + 1, line + 1
            if line < reader.line_num:
                if _holds_rows(cells, separator):
                    raise FormatError(
                        f"{name}, row {number}: a quotation mark opens a cell that runs over the next "
                        f"{quantity(reader.line_num - line, 'row')}. Remove the stray marks."
                    )
                line = reader.line_num
            yield cells
    except csv.Error as error:
        raise FormatError(f"{name}, row {number + 1}: {error}. Look for a stray quotation mark.") from None


def _holds_rows(cells: list[str], separator: str) -> bool:
    """Whether the lines of a row are rows themselves. Those of an address may be as wide, but lack its numbers."""
    lines = separator.join(cell if "\n" in cell else cell.replace(separator, "") for cell in cells).split("\n")
    rows = [line.split(None if separator == " " else separator) for line in lines if line.strip()]
    figures = [place for place, cell in enumerate(cells) if "\n" not in cell and has_figures([cell])]
    full = [row for row in rows if len(row) == len(cells) > 1]
    alike = sum(all(has_figures([row[place]]) for place in figures) for row in full)
    return alike > max(1 if figures else 2, 0.6 * len(rows)) or len(full) > max(5, 0.8 * len(rows))
