"""What `corundum predict` does with a model of a table: it writes a CSV file, with a row for each of the table's."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corundum.cli.terminal import CommandError, shown_by
from corundum.data import Columns, Features, Quantities
from corundum.data.tables.columns import read_rows
from corundum.data.tables.sheet import Reading
from corundum.ir.dtypes import Array, float64
from corundum.jit import compile
from corundum.models.predictor import Predictor
from corundum.primitives.nn.softmax import Softmax
from corundum.tensor import asarray, no_grad

_BATCH = 256
_FORMULA_STARTS = ("=", "+", "-", "@")

_Batch = tuple[Sequence[int], Array, dict[str, Sequence[str]]]
"""The numbers of some rows, their inputs, and their cells in the columns that are copied to the results."""


def predict_tables(
    model: Predictor,
    paths: Sequence[Path],
    reading: Reading,
    ids: Sequence[str] | None,
    top: int | None,
    as_json: bool,
    device: str,
) -> None:
    """Rows are written as they come, so a table may be larger than memory."""
    if top and not model.classes:
        raise CommandError("--top is for classes, and this model predicts a quantity.")
    records = (
        ({"file": str(path)} if len(paths) > 1 else {}) | record
        for path in paths
        for record in _records(model, path, _batches(model, path, reading, ids), top or 1, device)
    )
    if as_json:
        opening = "["
        for record in records:
            print(opening, json.dumps(record), sep="", end="")
            opening = ", "
        print("[]" if opening == "[" else "]")
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    names: list[str] = []
    for record in records:
        if not names:
            writer.writerow(map(_cell, names := list(record)))
        writer.writerow(_cell(record.get(name, "")) for name in names)


def _records(
    model: Predictor, path: Path, batches: Iterator[_Batch], top: int, device: str
) -> Iterator[dict[str, Any]]:
    run, target = compile(model), model.preprocessing.target
    for numbers, inputs, ids in batches:
        with no_grad():
            outputs = np.asarray(run(asarray(inputs, device=device))).astype(float64)
        if len(unusable := np.flatnonzero(~np.isfinite(outputs).all(axis=1))):
            raise CommandError(f"{path}, row {numbers[unusable[0]]}: the model's result is not finite.")
        if isinstance(target, Quantities):
            rows = [_ranked("prediction", [float(f"{x:.7g}") for x in row]) for row in target.restore(outputs).tolist()]
        else:
            rows = [_best_classes(scores, model.classes, top) for scores in Softmax(1).reference(outputs)]
        for place, row in enumerate(rows):
            own = {"row": int(numbers[place])} | row
            yield own | {f"input_{name}" if name in (*own, "file") else name: ids[name][place].strip() for name in ids}


def _batches(model: Predictor, path: Path, reading: Reading, ids: Sequence[str] | None) -> Iterator[_Batch]:
    reader = model.preprocessing.inputs
    pieces: Iterable[_Batch]
    if isinstance(reader, Columns):
        pieces = ((rows.numbers, rows.inputs, cells) for rows, cells in read_rows(reader, path, reading, ids))
    elif ids:
        raise CommandError("--id is for tables, and this model takes arrays.")
    else:
        assert isinstance(reader, Features)
        inputs = reader.read(path)
        pieces = [(range(len(inputs)), inputs, {})]
    for numbers, inputs, cells in pieces:
        for start in range(0, len(inputs), _BATCH):
            part = slice(start, start + _BATCH)
            yield numbers[part], inputs[part], {name: column[part] for name, column in cells.items()}


def _best_classes(scores: Array, names: Sequence[str], top: int) -> dict[str, Any]:
    best = np.argsort(-scores, kind="stable")[:top].tolist()
    labels = _ranked("prediction", [names[number] for number in best])
    chances = _ranked("probability", [round(float(scores[number]), 6) for number in best])
    return dict(entry for pair in zip(labels.items(), chances.items(), strict=True) for entry in pair)


def _ranked(name: str, values: Sequence[Any]) -> dict[str, Any]:
    return {f"{name}_{place}" if place > 1 else name: value for place, value in enumerate(values, 1)}


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe leads it. A number is harmless."""
    if not isinstance(value, str):
        return value
    text = shown_by(sys.stdout, value)
    is_number = text.isascii() and text.removeprefix("-").replace(".", "", 1).isdecimal()
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) and not is_number else text
