"""Labelled images in RecordIO files, as MXNet's im2rec writes them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from corundum.data.recordio import Labelled, RecordFile
from corundum.data.sources.arrays import require_numbers
from corundum.data.sources.encoded_images import Catalogue, open_images
from corundum.data.sources.splits import IMAGE_OPTIONS, SPLIT_NAMES, Options, Splits
from corundum.ir.dtypes import Array
from corundum.ir.errors import FormatError
from corundum.wording import listed

_TRAINING = re.compile("|".join(sorted(SPLIT_NAMES["training"], reverse=True)), re.IGNORECASE)


class _Records:
    """Those of the file for training, and then those of the file for validation, if there is one."""

    def __init__(self, paths: Sequence[Path], offsets: Sequence[Array]) -> None:
        self._files, self._offsets = list(map(RecordFile, paths)), offsets

    def __reduce__(self) -> tuple[Any, ...]:
        return _Records, ([file.path for file in self._files], self._offsets)

    def _place(self, number: int) -> tuple[RecordFile, int]:
        file, number = (0, number) if number < len(self._offsets[0]) else (1, number - len(self._offsets[0]))
        return self._files[file], int(self._offsets[file][number])

    def content(self, number: int) -> bytes:
        file, offset = self._place(number)
        return Labelled.unpack(file.read(offset)[0]).payload

    def name(self, number: int) -> str:
        file, offset = self._place(number)
        return f"{file.path}, record at offset {offset}"


def is_record_file(path: Path) -> bool:
    return path.suffix.lower() == ".rec" and not path.name.startswith(".")


def open_records(path: Path, options: Options) -> Splits:
    """`path` is the file for training, or its folder. The one for validation has val or test in place of train."""
    options.allow(("task", *IMAGE_OPTIONS), path, "records of images")
    files = _find_files(path)
    offsets, labels = zip(*map(_scan, files), strict=True)
    if len({len(label) for part in labels for label in part}) > 1:
        raise FormatError(f"{path}: the records differ in their number of labels, as those for detection do.")
    values = np.concatenate(labels)
    require_numbers(values, f"{path}: the label of record")
    if values.shape[1] == 1:
        values = values[:, 0]
        options = replace(options, task=options.task or ("regression" if (values % 1).any() else "classification"))
    training_count = len(offsets[0]) if len(files) > 1 else None
    return open_images(str(path), Catalogue(_Records(files, offsets), values, None, training_count), options)


def _find_files(path: Path) -> list[Path]:
    if path.is_dir():
        found = sorted(filter(is_record_file, path.iterdir()))
        if len(chosen := [file for file in found if _TRAINING.search(file.stem)] or found) > 1:
            raise FormatError(
                f"{path} holds {listed(file.name for file in chosen)}. Give the path of the one to learn."
            )
        path = chosen[0]
    others = (path.with_stem(_TRAINING.sub(word, path.stem)) for word in SPLIT_NAMES["validation"])
    return [path, *[other for other in others if other != path and other.is_file()][:1]]


def _scan(path: Path) -> tuple[Array, list[list[float]]]:
    """The offset and the labels of each record."""
    offsets, labels = [0], []
    with RecordFile(path) as file:
        while offsets[-1] < file.size:
            record, end = file.read(offsets[-1])
            try:
                labels.append(np.ravel(Labelled.unpack(record).label).tolist())
            except FormatError as error:
                raise FormatError(f"{path}, offset {offsets[-1]}: {error}") from None
            offsets.append(end)
    if not labels:
        raise FormatError(f"{path} is empty.")
    return np.array(offsets[:-1]), labels
