"""Finding the separator, the header and the rows of a CSV or TSV file."""

import csv
import logging
import re
import unicodedata
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import length_hint
from pathlib import Path
from typing import NamedTuple

from corundum.data.decoding import open_text
from corundum.ir.errors import FormatError
from corundum.wording import listed

_log = logging.getLogger(__name__)

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100
"""Lines, among which the header is looked for."""
_BLOCK_CELLS = 1 << 19
_FIGURES = re.compile(r"\W*\d[\d\W]*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def tidy(text: str) -> str:
    """Without padding, and with one spelling of accents and of full-width characters."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())


def has_figures(cells: Iterable[str]) -> bool:
    """Whether any is a number, a date or a time."""
    return any(map(_FIGURES.fullmatch, cells))


class RowBlock(NamedTuple):
    """A run of rows."""

    numbers: list[int]
    """Of each row, as a spreadsheet shows them."""
    columns: list[tuple[str, ...]]


class Sheet:
    """A table in a file. Its header is the first row of about full width, or a later one with more names `wanted`."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        self._file = open_text(path)
        try:
            head = list(islice(self._file, _HEADER_WITHIN))
            headers = [header for each in _SEPARATORS if (header := _find_header(head, each, wanted))]
            if not headers:
                raise FormatError(f"{path} is empty, or starts with no row of column names.")
        except BaseException:
            self._file.close()
            raise
        header = max(headers, key=lambda header: header.merit)
        self.names, self.separator, self.header_row = header.names, header.separator, header.row
        self._lines = chain(head[header.lines :], self._file)

    def close(self) -> None:
        self._file.close()

    def find(self, names: Sequence[str]) -> list[int]:
        """The position of each name. Case counts only where two columns differ in nothing else."""
        exact, folded = dict[str, list[int]](), dict[str, list[int]]()
        for position, name in enumerate(self.names):
            exact.setdefault(name, []).append(position)
            folded.setdefault(name.casefold(), []).append(position)
        found = {name: exact.get(tidy(name)) or folded.get(tidy(name).casefold()) or [] for name in names}
        where = f"{self.path}, row {self.header_row}"
        if missing := [name for name in names if not found[name]]:
            present = listed(filter(None, self.names))
            raise FormatError(f"{where}: the header has no column {listed(missing)}. It has {present}.")
        if repeated := [name for name in found if len(found[name]) > 1]:
            raise FormatError(f"{where}: several columns are called {listed(repeated)}. Give each a name of its own.")
        return [found[name][0] for name in names]

    def blocks(self) -> Generator[RowBlock, None, None]:
        """The rows below the header that are not blank, a few at a time. They can be read once."""
        rows = self._rows()
        while block := list(islice(rows, max(1000, _BLOCK_CELLS // len(self.names)))):
            numbers, cells = zip(*block, strict=True)
            yield RowBlock(list(numbers), list(zip(*cells, strict=True)))

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each is held back until the next is seen, as the last may be a total."""
        width, number, held = len(self.names), self.header_row, None
        try:
            for number, cells in enumerate(_reader(self._lines, self.separator, strict=True), self.header_row + 1):
                if any(map(str.strip, cells)) and not self._repeats_header(cells):
                    if held:
                        yield held
                    held = number, cells if len(cells) == width else self._fitted(cells, number)
        except csv.Error as error:
            raise FormatError(f"{self.path}, row {number + 1}: {error}. Look for a stray quotation mark.") from None
        if held is None:
            raise FormatError(f"{self.path} has no rows below its header in row {self.header_row}.")
        if _TOTAL.fullmatch(next(filter(None, map(str.strip, held[1])))) and "" in map(str.strip, held[1]):
            _log.warning("%s, row %d: left out, as it holds totals.", self.path, held[0])
        else:
            yield held

    def _repeats_header(self, cells: list[str]) -> bool:
        """As it does where files were joined. Under names such as 0 and 1, or x and y, that row might be data."""
        names = self.names
        return (
            cells[0].lstrip("\ufeff").strip() == names[0]
            and list(map(tidy, cells[1 : len(names)])) == names[1:]
            and any(len(name) > 1 and not has_figures([name]) for name in names)
        )

    def _fitted(self, cells: list[str], number: int) -> list[str]:
        width = len(self.names)
        if len(cells) < width or any(map(str.strip, cells[width:])):
            advice = f" Put quotes around a cell that contains {self.separator!r}." * (len(cells) > width)
            raise FormatError(
                f"{self.path}, row {number}: the header in row {self.header_row} has {width} columns, "
                f"but this row has {len(cells)}: {self.separator.join(cells)!r:.60}.{advice}"
            )
        return cells[:width]


class _Header(NamedTuple):
    names: list[str]
    """Empty for a column that has none."""
    separator: str
    row: int
    lines: int
    """Those that it and the rows above it take."""
    merit: tuple[int, bool, int]
    """How many of the wanted names it has, whether none of its names is a number, and how many names it has."""

    @property
    def width(self) -> int:
        return self.merit[2]


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(lines: list[str], separator: str, wanted: Sequence[str]) -> _Header | None:
    folded, candidates, unread = {tidy(name).casefold() for name in wanted}, [], iter(lines)
    with suppress(csv.Error):  # The rows before it are enough to go by.
        for row, cells in enumerate(_reader(unread, separator, strict=False), 1):
            names = list(map(tidy, cells))
            while names and not names[-1]:
                names.pop()
            found = len(folded.intersection(map(str.casefold, names)))
            merit = found, not has_figures(names), sum(map(bool, names))
            candidates.append(_Header(names, separator, row, len(lines) - length_hint(unread), merit))
    # Titles and notes are narrower than the table below them.
    widths = sorted(header.width for header in candidates if header.names)
    full = [header for header in candidates if header.names and 2 * header.width > widths[len(widths) * 3 // 4]]
    eligible = full[:1] + [header for header in full[1:] if header.merit[0] and not _is_data(header.names, full)]
    return max(eligible, key=lambda header: header.merit[0], default=None)


def _is_data(cells: list[str], rows: Sequence[_Header]) -> bool:
    """A cell may read like a wanted name, as "y" does. But a row of data has numbers, or what other rows have too."""
    pairs = (pair for row in rows if row.names != cells for pair in zip(cells, row.names, strict=False))
    return has_figures(cells) or any(cell and cell == other for cell, other in pairs)
