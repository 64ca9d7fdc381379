"""What `corundum predict` does with a model of a table: it writes a CSV file, with a row for each of the table's."""

import csv
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corundum.cli.terminal import CommandError, shown_by
from corundum.data import Columns, Features, Quantities
from corundum.ir.dtypes import Array, float64
from corundum.jit import compile
from corundum.models.predictor import Predictor
from corundum.primitives.nn.softmax import Softmax
from corundum.tensor import asarray, no_grad

_BATCH = 256
_FORMULA_STARTS = ("=", "+", "-", "@")


def predict_tables(
    model: Predictor, paths: Sequence[Path], decimal: str | None, top: int | None, as_json: bool, device: str
) -> None:
    """Rows are written as they come, so a table may be larger than memory."""
    if top and not model.classes:
        raise CommandError("--top is for classes, and this model predicts a quantity.")
    records = (
        ({"file": str(path)} if len(paths) > 1 else {}) | record
        for path in paths
        for record in _records(model, path, decimal, top or 1, device)
    )
    if as_json:
        opening = "["
        for record in records:
            print(opening, json.dumps(record), sep="", end="")
            opening = ", "
        print("[]" if opening == "[" else "]")
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for number, record in enumerate(records):
        if not number:
            writer.writerow(record)
        writer.writerow(map(_cell, record.values()))


def _records(model: Predictor, path: Path, decimal: str | None, top: int, device: str) -> Iterator[dict[str, Any]]:
    run, target = compile(model), model.preprocessing.target
    for numbers, inputs in _batches(model, path, decimal):
        with no_grad():
            outputs = np.asarray(run(asarray(inputs, device=device))).astype(float64)
        if len(unusable := np.flatnonzero(~np.isfinite(outputs).all(axis=1))):
            raise CommandError(f"{path}, row {numbers[unusable[0]]}: the model's result is not finite.")
        if isinstance(target, Quantities):
            rows = [_ranked("prediction", [float(f"{x:.7g}") for x in row]) for row in target.restore(outputs).tolist()]
        else:
            rows = [_best_classes(scores, model.classes, top) for scores in Softmax(1).reference(outputs)]
        yield from ({"row": int(number)} | row for number, row in zip(numbers, rows, strict=True))


def _batches(model: Predictor, path: Path, decimal: str | None) -> Iterator[tuple[Sequence[int], Array]]:
    reader = model.preprocessing.inputs
    pieces: Any
    if isinstance(reader, Columns):
        pieces = ((rows.numbers, rows.inputs) for rows in reader.read(path, decimal=decimal))
    else:
        assert isinstance(reader, Features)
        inputs = reader.read(path)
        pieces = [(range(len(inputs)), inputs)]
    for numbers, inputs in pieces:
        for start in range(0, len(inputs), _BATCH):
            yield numbers[start : start + _BATCH], inputs[start : start + _BATCH]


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
