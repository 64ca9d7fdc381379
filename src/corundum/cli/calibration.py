"""`--quantize`, and the batches that `--calibration` makes of a user's files."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from typer import BadParameter

from corundum import data
from corundum.cli.arrays import SUFFIXES, read_inputs
from corundum.cli.images import find_images
from corundum.cli.models.model import Model
from corundum.cli.options import Levels
from corundum.cli.predictions import channels_of, scaling_of
from corundum.cli.terminal import CommandError
from corundum.data.decoding import open_text
from corundum.data.numpy_files import array_names
from corundum.ir.dtypes import Array
from corundum.ir.errors import CorundumError
from corundum.models.predictor import Predictor

BATCHES = 32
"""The most that are drawn from a set of samples."""
_MOST_SAMPLES, _MOST_VALUES = 32, 1 << 19
"""Of one batch. Calibration keeps all of its activations."""
_MOST_CHARACTERS, _MOST_PIECES = 1 << 24, 32
"""How far into a text or a table samples are drawn."""

Batch = tuple[Array, ...]


class Quantizing(NamedTuple):
    """What the options ask for."""

    scheme: str | None
    paths: Sequence[Path]
    max_error: float | None
    levels: Levels
    bgr: bool

    def check(self) -> None:
        if self.paths and not self.scheme:
            raise BadParameter("it is for --quantize.", param_hint="--calibration")
        if self.max_error is not None and not (self.paths and self.max_error >= 0):
            raise BadParameter("it is a share such as 0.05, and needs --calibration.", param_hint="--max-error")
        if (self.levels.given or self.bgr) and not any(_holds_images(x) or not x.exists() for x in self.paths):
            raise BadParameter("they are for images as --calibration.", param_hint="--scale, --mean, --std and --bgr")

    def apply(self, model: Model, fallback: Batch | None = None) -> str:
        """Quantise `model`, and return the summary. Without files, `fallback` calibrates it."""
        if model.quantization:
            raise CommandError(f"{model.path} is quantised already. Start from the original.")
        batches = [batch for path in self.paths for batch in self._batches(model, path)]
        batches += [fallback] if fallback and not self.paths else []
        try:
            model.quantize(str(self.scheme), batches if self.paths or fallback else None, self.max_error)
        except (CorundumError, ValueError, IndexError) as error:
            reasons = [str(error).removeprefix("quantize: "), *getattr(error, "__notes__", [])]
            raise CommandError(f"{model.path} cannot be quantised: {' '.join(reasons)}") from None
        assert model.quantization
        return model.quantization.summary()

    def _batches(self, model: Model, path: Path) -> Iterator[Batch]:
        trained = model.module.preprocessing if isinstance(model.module, Predictor) else None
        if trained and not isinstance(trained.inputs, data.Pixels):
            rows = _rows(trained, path)
            yield from _drawn(model, len(rows), rows.__getitem__)
        elif _holds_images(path):
            images, channels = find_images([path], None), channels_of(model)
            scaling = scaling_of(model, channels, self.levels, self.bgr)

            def prepared(number: int) -> Array:
                return model.prepare(model.read_image(images[number].path, channels == 1), scaling, None)

            yield from _drawn(model, len(images), lambda numbers: np.stack(list(map(prepared, numbers))))
        elif trained and isinstance(trained.inputs, data.Pixels) and not _holds_one_array(path):
            training = data.open_data(str(path), pixels=trained.inputs).training
            yield from _drawn(model, len(training), lambda numbers: training.gather(numbers)[0])
        else:
            path.stat()  # Raises if it is missing.
            files = sorted(x for x in path.iterdir() if x.suffix.lower() in SUFFIXES) if path.is_dir() else [path]
            if not files:
                raise CommandError(f"{path} holds no images, and no .npz or .npy files.")
            yield from (tuple(read_inputs(model, [file])) for file in files)


def _holds_images(path: Path) -> bool:
    suffixes = Image.registered_extensions()
    return any(file.suffix.lower() in suffixes for file in (path.rglob("*") if path.is_dir() else [path]))


def _holds_one_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy" or (path.suffix.lower() == ".npz" and len(array_names(path)) == 1)


def _rows(preprocessing: data.Preprocessing, path: Path) -> Array:
    """The inputs of a model of text, of a table, or of rows of numbers."""
    reader: Any = preprocessing.inputs
    if isinstance(reader, data.Characters):
        with open_text(path) as file:
            text = reader.encode(file.read(_MOST_CHARACTERS))
        length = max(min(len(text), reader.context), 1)
        return text[: len(text) - len(text) % length].reshape(-1, length)
    if isinstance(reader, data.Columns):
        pieces = [rows.inputs for rows in islice(reader.read(path), _MOST_PIECES)]
        return np.concatenate(pieces) if pieces else np.zeros(0)
    if not path.is_dir() and _holds_one_array(path):
        return reader.read(path)  # type: ignore[no-any-return]
    splits = data.open_data(path)  # It standardises them as in training.
    return splits.training.gather(np.arange(min(len(splits.training), BATCHES * _MOST_SAMPLES)))[0]


def _drawn(model: Model, count: int, read: Callable[[Array], Array]) -> Iterator[Batch]:
    """At random, as files come sorted by class. The last batch is filled up, so that one trace serves all."""
    (size, *sample), order = model.input_shapes[0], np.random.default_rng(0).permutation(count)
    if model.takes_any_batch:
        size = max(min(_MOST_VALUES // prod(sample), _MOST_SAMPLES, count), 1)
    for numbers in np.resize(order, (min(-(-count // size), BATCHES), size)):
        yield (read(numbers).astype(model.input_dtypes[0], copy=False),)
