"""A table with a target column."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from corundum.data import memory
from corundum.data.preprocessing import Classes, Preprocessing
from corundum.data.sources.splits import Examples, Options, Pairs, Splits
from corundum.data.sources.targets import USUAL_TARGETS, Targets, as_classes, learn_targets
from corundum.data.statistics import moments
from corundum.data.tables.cells import read_cells
from corundum.data.tables.columns import Column, Columns, Encoder
from corundum.data.tables.dates import Dates, cycles_of
from corundum.data.tables.identifiers import are_names, is_named_id, numbers_rows
from corundum.data.tables.layout import is_position
from corundum.data.tables.numbers import failures
from corundum.data.tables.reader import ColumnReader, Kind
from corundum.data.tables.sheet import Sheet, open_sheet
from corundum.data.tables.spelling import category_of, has_figures, usual_spellings
from corundum.ir.dtypes import Array, float64, int64
from corundum.ir.errors import FormatError
from corundum.wording import listed

_log = logging.getLogger(__name__)

_OPTIONS = ("target", "task", "categorical", "numeric", "ignore", "decimal", "date_order", "sheet", "encoding")
_MOST_CATEGORIES = 256
"""Of one column. Those that are rarer count as empty."""
_FEW_CATEGORIES = 20
_BY_POSITION = "If the table has no header, give the target's position, such as -1 for the last column."


@dataclass(frozen=True)
class _Table:
    """The rows that have a target. That is the last column, and the others are in the order of their names."""

    sheet: Sheet
    readers: list[ColumnReader]
    matrix: Array
    insisted: set[int]
    """The positions in the file of the columns whose kind the user gave."""
    naming: list[int]
    """Those of the columns that could name the rows."""

    def name(self, place: int) -> str:
        return self.sheet.names[self.readers[place].position]


def open_table(path: Path, options: Options) -> Splits:
    options.allow(_OPTIONS, path, "a table")
    table = _read(path, options)
    targets = _learn_targets(table, options)
    learned = _without_counters(table, dict(_learn_columns(table, targets.training)), targets)
    if not learned:
        raise FormatError(
            f"{path} has no column to learn {table.name(-1)!r} from."
            + "".join(f" Left out {note}." for note in table.sheet.omissions)
            + " If its rows label images, give the folder that holds it and them." * bool(table.naming)
        )
    columns = Columns(tuple(learned.values()), _identifier(table, learned), _layout(table))
    encoder = Encoder(columns.columns, [table.readers[place].spellings for place in learned])
    read = Pairs(table.matrix, targets.values, _Chosen(np.array(list(learned)), encoder))
    slow = isinstance(table.matrix, np.memmap)
    training, validation = (Examples(read, rows, slow) for rows in (targets.training, targets.validation))
    return Splits(
        str(path), training, validation, Preprocessing(columns, targets.meaning), left_out=tuple(table.sheet.omissions)
    )


@dataclass(frozen=True)
class _Chosen:
    places: Array
    encoder: Encoder

    def __call__(self, matrix: Array) -> Array:
        return self.encoder(matrix[:, self.places])


def _read(path: Path, options: Options) -> _Table:
    wanted = [*(USUAL_TARGETS if options.target is None else [options.target])]
    wanted += [*options.categorical, *options.numeric, *options.ignore]
    with open_sheet(path, wanted, options.reading, None if is_position(options.target or "") else True) as sheet:
        readers, insisted = _readers(sheet, options)
        target, aimless, naming = readers[-1], list[int](), list[int]()

        def with_targets() -> Iterator[Array]:
            for number, (block, matrix) in enumerate(read_cells(sheet, readers)):
                if not number:
                    naming.extend(place for place, cells in enumerate(block.columns) if are_names(cells))
                missing = lacks_target(matrix[:, -1], target)
                aimless.extend(np.compress(missing, block.numbers).tolist())
                yield matrix[~missing]

        matrix = memory.collect(with_targets(), float64).reshape(-1, len(readers))
    name = sheet.names[target.position]
    if len(matrix) < 2:
        raise FormatError(f"{path} has fewer than two rows with a value in the column {name!r}.")
    if aimless:
        sheet.omit_rows(aimless, f"{name!r} is missing there")
    return _Table(sheet, readers, matrix, insisted, [place for place in naming if place != target.position])


def _readers(sheet: Sheet, options: Options) -> tuple[list[ColumnReader], set[int]]:
    target = find_target(sheet, options.target)
    ignored, categorical, numeric = (
        sheet.find(names, positions=True) for names in (options.ignore, options.categorical, options.numeric)
    )
    if both := set(categorical).intersection(numeric):
        raise FormatError(f"{sheet.path}: {listed(sheet.names[each] for each in both)} is categorical and numeric.")
    kinds: dict[int, Kind] = dict.fromkeys(categorical, "text")
    kinds |= dict.fromkeys([*numeric, target] if options.task == "regression" else numeric, "numbers")
    for place, name in enumerate(sheet.names):
        if place != target and (place in ignored or not name):
            sheet.omissions.add(f"the column {name or place!r}", "it is to be ignored" if name else "it has no name")
    names = [name for place, name in enumerate(sheet.names) if name and place != target and place not in ignored]
    places = [*sheet.find(sorted(names, key=lambda name: (name.casefold(), name))), target]
    return [ColumnReader(sheet, place, kinds.get(place), is_target=place == target) for place in places], set(kinds)


def find_target(sheet: Sheet, name: str | None) -> int:
    """The position of the column that is so named or placed, or else of the only one with a target's usual name."""
    if name is None:
        usual = [name for name in sheet.names if name.casefold() in USUAL_TARGETS]
        # In a file with no header, a first row with numbers may well have a "y" for yes.
        if len(usual) != 1 or (usual[0].casefold() == "y" and has_figures(sheet.names)):
            raise FormatError(
                f"{sheet.path}: name the target, the column to predict, with --target (target=): "
                f"{listed(filter(None, sheet.names))}." + f" {_BY_POSITION}" * sheet.may_lack_header
            )
        _log.info("The target is the column %r.", name := usual[0])
    [place] = sheet.find([name], positions=True)
    recurs = any(row[place : place + 1] == [sheet.names[place]] for row in sheet.head)
    if sheet.has_header and recurs and sheet.may_lack_header:
        raise FormatError(f"{sheet.path}: {name!r} is a value in a row of data, and no name. {_BY_POSITION}")
    sheet.names[place] = sheet.names[place] or str(place)
    return place


def lacks_target(values: Array, reader: ColumnReader) -> Array:
    """For each row, whether its cell is empty or holds a spreadsheet's error."""
    failed = [reader.spellings[text] for text in failures(reader.spellings)]
    return np.asarray(np.isnan(values) | np.isin(values, failed))


def _learn_targets(table: _Table, options: Options) -> Targets:
    values, spellings = np.array(table.matrix[:, -1]), list(table.readers[-1].spellings)
    name, source = table.name(-1), str(table.sheet.path)
    if not spellings:
        if table.readers[-1].unit and not options.task:  # Classes have no currency.
            options = replace(options, task="regression")
        return learn_targets(values, name, source, options, inputs=table.matrix[:, :-1])
    labels, classes = as_classes(values.astype(int64), spellings, f"{source}, column {name!r}")
    return learn_targets(labels, name, source, options, names=classes)


def _learn_columns(table: _Table, training: Array) -> Iterator[tuple[int, Column]]:
    """Each column that is of use, with its place in the matrix."""
    readers = table.readers[:-1]
    tallies = {place: np.zeros(len(each.spellings), int64) for place, each in enumerate(readers) if each.spellings}

    def parts() -> Iterator[Array]:
        for rows in memory.in_parts(training, table.matrix.shape[1:]):
            part = table.matrix[rows]
            for place, tally in tallies.items():
                tally += np.bincount(part[~np.isnan(part[:, place]), place].astype(int64), minlength=len(tally))
            yield part

    present, mean, std = moments(parts())
    for place, reader in enumerate(readers):
        name = table.name(place)
        counts = _count_categories(list(reader.spellings), tallies[place].tolist() if place in tallies else [])
        if not present[place] or (reader.spellings and not counts):
            table.sheet.omissions.add(f"the column {name!r}", "it is empty")
        elif reader.position not in table.insisted and len(counts) > max(_FEW_CATEGORIES, counts.total() / 2):
            table.sheet.omissions.add(f"the column {name!r}", "its texts hardly repeat")
        elif counts:
            if (rare := len(counts) - _MOST_CATEGORIES) > 0:
                table.sheet.omissions.add(f"{rare:,} categories of {name!r}", f"{_MOST_CATEGORIES} others are commoner")
            yield place, Column(name, tuple(sorted(text for text, _ in counts.most_common(_MOST_CATEGORIES))))
        else:
            column = Column(name, (), mean[place], std[place], bool(present[place] < len(training)), reader.unit or "")
            if reader.kind == "dates":
                days = table.matrix[training, place]
                column = replace(column, dates=Dates(cycles_of(days[~np.isnan(days)]), reader.order))
            yield place, column


def _count_categories(spellings: Sequence[str], tally: Sequence[int]) -> Counter[str]:
    failed = failures(spellings)
    seen = {spelling: count for spelling, count in zip(spellings, tally, strict=True) if spelling not in failed}
    usual, counts = usual_spellings(seen), Counter[str]()
    for spelling, count in seen.items():
        counts[category_of(usual[spelling])] += count
    return +counts


def _without_counters(table: _Table, learned: dict[int, Column], targets: Targets) -> dict[int, Column]:
    """The only column beside a quantity is the axis of a series, unless its name says that it is not."""
    kept, are_classes = dict(learned), isinstance(targets.meaning, Classes)
    for place, column in learned.items():
        if column.kind != "numbers" or column.unit or table.readers[place].position in table.insisted:
            continue
        if len(table.sheet.names) == 2 and not (are_classes or is_named_id(column.name)):
            continue
        verdict = numbers_rows(column.name, np.array(table.matrix[:, place]), targets.values.ravel(), are_classes)
        if verdict == "perhaps":
            raise FormatError(
                f"{table.sheet.path}: {column.name!r} may only number the rows, and the target follows it. "
                "Name it with --ignore (ignore=) if it is an id, or with --numeric (numeric=) if it is not."
            )
        if verdict:
            table.sheet.omissions.add(f"the column {column.name!r}", "it numbers the rows (--numeric keeps it)")
            del kept[place]
    return kept


def _identifier(table: _Table, learned: dict[int, Column]) -> str:
    inputs = {table.readers[place].position for place in learned}
    names = [table.sheet.names[place] for place in table.naming if place not in inputs]
    return max(filter(None, names), key=is_named_id, default="")


def _layout(table: _Table) -> tuple[str, ...]:
    target = table.readers[-1].position
    names = ("" if place == target else name for place, name in enumerate(table.sheet.names))
    return () if table.sheet.has_header else tuple(names)
