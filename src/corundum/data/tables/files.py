"""The rows of a table's file, whether that is text, a workbook or Parquet, and whether or not it is compressed."""

import csv
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from corundum.data.decoding import open_text
from corundum.data.tables.archives import SUFFIXES, ZIP, first_bytes, most_unpacked, open_packed, unpack
from corundum.data.tables.delimited import split_lines, text_rows
from corundum.ir.errors import FormatError
from corundum.wording import install

SEPARATORS = ",;\t| "
HEAD = 100
"""Rows, among which the header is looked for."""

_COMPRESSIONS = (".gz", ".bz2", ".xz")
_OLD_WORKBOOK, _PARQUET = b"\xd0\xcf\x11\xe0", b"PAR1\x15"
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
def open_grids(path: Path, encoding: str | None) -> Iterator[list[Grid]]:
    """A file's first bytes say what it is, as a download or an export is often misnamed."""
    name = str(path)
    with ExitStack() as stack:
        with _refusing(name, "an archive or a workbook"), open_packed(path) as packed:
            if packed:
                limit, path = most_unpacked(path), Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
                unpack(packed, path, limit)
        start = first_bytes(path)
        if start.startswith((ZIP, _OLD_WORKBOOK)):
            yield _sheets(path, name)
        elif start.startswith(_PARQUET):
            rows = partial(_parquet_rows, path, name)
            yield [Grid(list(islice(rows(0), 1)), rows, is_exact=True)]
        else:
            yield _text_grids(path, name, encoding)


@contextmanager
def _refusing(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (FormatError, FileNotFoundError, PermissionError, IsADirectoryError, MemoryError):
        raise
    except Exception as error:  # Each library answers damage with errors of its own.
        raise FormatError(f"{name} cannot be read as {kind}: {str(error).rstrip('.'):.200}.") from error


def _text_grids(path: Path, name: str, encoding: str | None) -> list[Grid]:
    opened = partial(open_text, path, encoding, name=name)
    with opened() as file:
        lines = list(islice(file, HEAD))

    def rows_from(separator: str, start: int) -> Iterator[list[str]]:
        with opened() as file:
            yield from text_rows(file, separator, start, name)

    grids = [Grid([], partial(rows_from, separator), separator) for separator in SEPARATORS]
    for grid in grids:
        with suppress(csv.Error):  # The rows before it are enough to go by.
            grid.head.extend(split_lines(lines, grid.separator, strict=False))
    return grids


def _sheets(path: Path, name: str) -> list[Grid]:
    """The visible ones."""
    calamine = import_module("python_calamine")

    def rows_from(sheet: Any, start: int) -> Iterator[list[str]]:
        return (list(map(_spelled, row)) for row in islice(sheet.iter_rows(), start, None))

    with _refusing(name, "a workbook"), path.open("rb") as file:
        if first_bytes(path).startswith(ZIP):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > most_unpacked(path):
                    raise ValueError(f"it unpacks to more than {most_unpacked(path):,} bytes")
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
