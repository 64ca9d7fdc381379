"""A CSV or TSV file with a target column."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from corundum.data import memory
from corundum.data.preprocessing import Preprocessing
from corundum.data.sources.splits import Examples, Options, Pairs, Splits
from corundum.data.sources.targets import Targets, learn_targets
from corundum.data.statistics import moments
from corundum.data.tables.cells import Cells, Kind
from corundum.data.tables.columns import Column, Columns, Encoder, category_of
from corundum.data.tables.sheet import Sheet, has_figures, tidy
from corundum.ir.dtypes import Array, float64, int64
from corundum.ir.errors import FormatError
from corundum.wording import listed

_log = logging.getLogger(__name__)

_USUAL_TARGETS = ("target", "label", "class", "y")
_IDENTIFIER = re.compile(r"(.*[\W_])?id|id[\W_].*", re.IGNORECASE)
_COUNTER = re.compile(r".*id|#|index|unnamed: 0|row ?(number)?|(.*[\W_])?(no|nr|number)\.?", re.IGNORECASE)
"""These may be measurements too, as "paid" and "index" are."""
_UNKNOWN = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?")
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/. ])(\d\d?|[a-z]{3,9})\3(\d\d|\d{4}))([t ]\d\d?:.*)?")
_MOST_CATEGORIES = 256
"""Of one column. Those that are rarer count as empty."""
_FEW_CATEGORIES = 20


@dataclass(frozen=True)
class _Table:
    """The rows that have a target. That is the last column, and the others are in the order of their names."""

    path: Path
    names: list[str]
    matrix: Array
    spellings: list[list[str]]
    """For each column of text, what its codes stand for."""


def open_table(path: Path, options: Options) -> Splits:
    options.allow(("target", "task", "categorical", "ignore", "decimal"), path, "a table")
    table = _read(path, options)
    targets = _learn_targets(table, options)
    learned = dict(_learn_columns(table, targets.training, options))
    if not learned:
        raise FormatError(f"{path} has no column to learn {table.names[-1]!r} from.")
    columns = Columns(tuple(learned.values()))
    encode = _Chosen(np.array(list(learned)), Encoder(columns.columns, [table.spellings[place] for place in learned]))
    read, slow = Pairs(table.matrix, targets.values, encode), isinstance(table.matrix, np.memmap)
    training, validation = (Examples(read, rows, slow) for rows in (targets.training, targets.validation))
    return Splits(str(path), training, validation, Preprocessing(columns, targets.meaning))


@dataclass(frozen=True)
class _Chosen:
    places: Array
    encoder: Encoder

    def __call__(self, matrix: Array) -> Array:
        return self.encoder(matrix[:, self.places])


def _read(path: Path, options: Options) -> _Table:
    wanted = _USUAL_TARGETS if options.target is None else [options.target]
    with closing(Sheet(path, [*wanted, *options.categorical, *options.ignore])) as sheet:
        [target] = sheet.find([_usual_target(sheet) if options.target is None else options.target])
        left_out, categorical = {target, *sheet.find(options.ignore)}, sheet.find(options.categorical)
        names = [name for place, name in enumerate(sheet.names) if name and place not in left_out]
        places = [*sheet.find(sorted(names, key=lambda name: (name.casefold(), name))), target]
        kinds: dict[int, Kind | None] = {place: "text" if place in categorical else None for place in places}
        if options.task == "regression":
            kinds[target] = "numbers"
        cells, aimless = Cells(sheet, kinds, options.decimal), list[int]()

        def with_targets() -> Iterator[Array]:
            for numbers, block in cells:
                missing = np.isnan(block[:, -1])
                aimless.extend(np.compress(missing, numbers).tolist())
                yield block[~missing]

        matrix = memory.collect(with_targets(), float64).reshape(-1, len(places))
    if len(matrix) < 2:
        raise FormatError(f"{path} has fewer than two rows with a value in the column {sheet.names[target]!r}.")
    if aimless:
        _log.warning("%s: left out the rows with no %r: %s.", path, sheet.names[target], listed(aimless))
    return _Table(path, [sheet.names[each] for each in places], matrix, [[*cells.spellings[each]] for each in places])


def _usual_target(sheet: Sheet) -> str:
    usual = [name for name in sheet.names if name.casefold() in _USUAL_TARGETS]
    # In a file with no header, a first row with numbers may well have a "y" for yes.
    if len(usual) != 1 or (usual[0].casefold() == "y" and has_figures(sheet.names)):
        names = listed(filter(None, sheet.names))
        raise FormatError(f"{sheet.path}: name the target, the column to predict, with --target (target=): {names}.")
    _log.info("The target is the column %r.", usual[0])
    return usual[0]


def _learn_targets(table: _Table, options: Options) -> Targets:
    values, spellings, name = np.array(table.matrix[:, -1]), table.spellings[-1], table.names[-1]
    if not spellings:
        return learn_targets(values, name, str(table.path), options)
    codes = values.astype(int64)
    counts = Counter(dict(zip(spellings, np.bincount(codes).tolist(), strict=True)))
    usual: dict[str, str] = {}
    for spelling, _ in counts.most_common():
        if (first := usual.setdefault(category_of(spelling), spelling)) != spelling:
            _log.warning("%s, column %r: %r is taken for %r.", table.path, name, spelling, first)
    if doubtful := [spelling for category, spelling in usual.items() if category.casefold() in _UNKNOWN]:
        message = "%s, column %r: %s is learned as a class. If it means unknown, empty those cells."
        _log.warning(message, table.path, name, listed(doubtful))
    classes, labels = np.unique([usual[category_of(spelling)] for spelling in spellings], return_inverse=True)
    return learn_targets(labels[codes], name, str(table.path), options, names=classes.tolist())


def _learn_columns(table: _Table, training: Array, options: Options) -> Iterator[tuple[int, Column]]:
    """Each column that is of use, with its place in the matrix."""
    tallies = {place: np.zeros(len(spellings), int64) for place, spellings in enumerate(table.spellings) if spellings}

    def parts() -> Iterator[Array]:
        for rows in memory.in_parts(training, table.matrix.shape[1:]):
            part = table.matrix[rows]
            for place, tally in tallies.items():
                tally += np.bincount(part[~np.isnan(part[:, place]), place].astype(int64), minlength=len(tally))
            yield part

    present, mean, std = moments(parts())
    insisted = {tidy(name).casefold() for name in options.categorical}
    for place, name in enumerate(table.names[:-1]):
        counts = _count_categories(table.spellings[place], tallies[place].tolist() if place in tallies else [])
        flaw = "it is empty" if not present[place] else None
        if counts and name.casefold() not in insisted:
            flaw = _flaw_of_text(counts)
        elif not counts and _numbers_rows(name, table.matrix[:, place]):
            flaw = "it numbers the rows"
        if flaw:
            _log.warning("%s: left out the column %r, as %s.", table.path, name, flaw)
        elif counts:
            yield place, Column(name, tuple(sorted(text for text, _ in counts.most_common(_MOST_CATEGORIES))))
        else:
            yield place, Column(name, (), mean[place], std[place], bool(present[place] < len(training)))


def _numbers_rows(name: str, values: Array) -> bool:
    """An id is whole numbers that never repeat. Under a less certain name they must also rise, or leave few gaps."""
    certain = _IDENTIFIER.fullmatch(name)
    if not (certain or _COUNTER.fullmatch(name)) or (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    return bool(certain or (np.diff(values) > 0).all() or np.ptp(values) < 2 * len(values))


def _flaw_of_text(counts: Counter[str]) -> str | None:
    if 2 * sum(map(bool, map(_DATE.fullmatch, counts))) > len(counts):
        return "it holds dates"
    return "its texts hardly repeat" if len(counts) > max(_FEW_CATEGORIES, counts.total() / 2) else None


def _count_categories(spellings: Sequence[str], tally: Sequence[int]) -> Counter[str]:
    counts = Counter[str]()
    for spelling, count in zip(spellings, tally, strict=True):
        counts[category_of(spelling)] += count
    return +counts
