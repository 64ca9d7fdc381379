"""The rows of a table's file, whether that is text, a workbook or Parquet, and whether or not it is compressed."""

import bz2
import csv
import gzip
import lzma
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from corundum.data.decoding import encoding_of
from corundum.data.tables.spelling import has_figures
from corundum.ir.errors import FormatError
from corundum.wording import install, listed, quantity

SEPARATORS = ",;\t| "
SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
HEAD = 100
"""Rows, among which the header is looked for."""

_COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_STARTS = {b"\x1f\x8b": gzip, b"BZh9": bz2, b"\xfd7zXZ": lzma}
_ZIP, _OLD_WORKBOOK, _PARQUET = b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1\x15"
_WORKBOOK_MEMBERS = ("[Content_Types].xml", "content.xml")
_SLACK, _GROWTH = 256 << 20, 256
"""A file may unpack to so many bytes, and so many more for each of its own."""
_BATCH_CELLS = 1 << 19


class Grid(NamedTuple):
    """One way to see a file as rows of cells: with one of the separators, or one of a workbook's sheets."""

    head: list[list[str]]
    rows_from: Callable[[int], Iterator[list[str]]]
    separator: str = ""
    sheet: str | None = None
    is_exact: bool = False
    """Whether the format says that the first row is the header, and that all others are data."""


def is_table_file(path: Path) -> bool:
    """By its name, as in a.csv or a.csv.gz. A zip archive may hold one, whatever it is called."""
    suffix = path.suffix.lower()
    return (Path(path.stem).suffix.lower() if suffix in _COMPRESSIONS else suffix) in (*SUFFIXES, ".zip")


@contextmanager
def open_grids(path: Path) -> Iterator[list[Grid]]:
    """A file's first bytes say what it is, as a download or an export is often misnamed."""
    name = str(path)
    with ExitStack() as stack:
        with _refusing(name, "an archive or a workbook"), _packed(path) as packed:
            if packed:
                limit, path = _limit(path), Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
                _unpack(packed, path, limit)
        start = _start(path)
        if start.startswith((_ZIP, _OLD_WORKBOOK)):
            yield _sheets(path, name)
        elif start.startswith(_PARQUET):
            rows = partial(_parquet_rows, path, name)
            yield [Grid(list(islice(rows(0), 1)), rows, is_exact=True)]
        else:
            yield _text_grids(path, name)


@contextmanager
def _refusing(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (FormatError, FileNotFoundError, PermissionError, IsADirectoryError, MemoryError):
        raise
    except Exception as error:  # Each library answers damage with errors of its own.
        raise FormatError(f"{name} cannot be read as {kind}: {str(error).rstrip('.'):.200}.") from error


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _limit(path: Path) -> int:
    return _SLACK + _GROWTH * path.stat().st_size


@contextmanager
def _packed(path: Path) -> Iterator[IO[bytes] | None]:
    """The table's bytes, if they are compressed."""
    start = _start(path)
    if compression := next((module for mark, module in _STARTS.items() if start.startswith(mark)), None):
        with compression.open(path) as file:
            yield file
    elif start.startswith(_ZIP):
        with zipfile.ZipFile(path) as archive:
            if set(_WORKBOOK_MEMBERS).isdisjoint(archive.namelist()):
                with archive.open(_only_table(archive, path)) as file:
                    yield file
            else:
                yield None
    else:
        yield None


def _only_table(archive: zipfile.ZipFile, path: Path) -> str:
    files = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    tables = [name for name in files if name.lower().endswith(SUFFIXES)] or files
    if len(tables) != 1:
        raise FormatError(f"{path} holds {listed(tables, 5) or 'nothing'}, and not one table. Unpack it first.")
    return tables[0]


def _unpack(packed: IO[bytes], path: Path, limit: int) -> None:
    with path.open("wb") as file:
        while piece := packed.read(1 << 20):
            file.write(piece)
            if file.tell() > limit:
                raise ValueError(f"it unpacks to more than {limit:,} bytes")


def _text_grids(path: Path, name: str) -> list[Grid]:
    opened = partial(path.open, encoding=encoding_of(path, name), errors="replace")
    with opened() as file:
        lines = list(islice(file, HEAD))

    def rows_from(separator: str, start: int) -> Iterator[list[str]]:
        with opened() as file:
            yield from _text_rows(file, separator, start, name)

    grids = [Grid([], partial(rows_from, separator), separator) for separator in SEPARATORS]
    for grid in grids:
        with suppress(csv.Error):  # The rows before it are enough to go by.
            grid.head.extend(_reader(lines, grid.separator, strict=False))
    return grids


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _text_rows(lines: Iterator[str], separator: str, start: int, name: str) -> Iterator[list[str]]:
    number, line = start, 0
    try:
        list(islice(_reader(lines, separator, strict=False), start))  # A title need not keep the rules of quoting.
        reader = _reader(lines, separator, strict=True)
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


def _sheets(path: Path, name: str) -> list[Grid]:
    """The visible ones."""
    calamine = import_module("python_calamine")

    def rows_from(sheet: Any, start: int) -> Iterator[list[str]]:
        return (list(map(_spelled, row)) for row in islice(sheet.iter_rows(), start, None))

    with _refusing(name, "a workbook"), path.open("rb") as file:
        if _start(path).startswith(_ZIP):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _limit(path):
                    raise ValueError(f"it unpacks to more than {_limit(path):,} bytes")
        book = calamine.CalamineWorkbook.from_filelike(file)
        sheets = [
            book.get_sheet_by_name(each.name, load_merged_cells=False)
            for each in book.sheets_metadata
            if each.visible == calamine.SheetVisibleEnum.Visible and each.typ == calamine.SheetTypeEnum.WorkSheet
        ]
    return [Grid(list(islice(rows_from(each, 0), HEAD)), partial(rows_from, each), sheet=each.name) for each in sheets]


def _spelled(value: object) -> str:
    """A workbook has no integers, so the code 7 comes as 7.0."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _parquet_rows(path: Path, name: str, start: int) -> Iterator[list[str]]:
    try:
        parquet, types = import_module("pyarrow.parquet"), import_module("pyarrow.types")
    except ImportError:
        raise FormatError(f"{name} is Parquet, which needs the package pyarrow. {install('parquet')}") from None

    def texts(column: Any) -> list[str]:
        """Lists and raw bytes are no cells, and count as empty."""
        if types.is_nested(column.type) or "binary" in str(column.type):
            return [""] * len(column)
        return list(column.cast("large_string").fill_null("").to_pylist())

    def rows() -> Iterator[list[str]]:
        with _refusing(name, "Parquet"), parquet.ParquetFile(path) as file:
            names = file.schema_arrow.names
            yield ["" if name.startswith("__index_level_") else name for name in names]  # pandas's unnamed index.
            for batch in file.iter_batches(max(1, _BATCH_CELLS // len(names))):
                yield from map(list, zip(*map(texts, batch.columns), strict=True))

    return islice(rows(), start, None)
