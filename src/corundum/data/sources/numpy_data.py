"""Inputs and targets in .npz and .npy files, under the names that people give them."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corundum.data.numpy_files import array_names, read_array
from corundum.data.sources.arrays import Arrays, as_images, open_arrays, require_numbers
from corundum.data.sources.splits import SPLIT_NAMES, Options, Splits
from corundum.ir.dtypes import Array
from corundum.ir.errors import FormatError
from corundum.wording import listed

_ROLES = {
    "inputs": r"xs?|inputs?|images?|imgs?|data|features?|arr0",
    "targets": r"ys?|targets?|labels?|class(es)?|outputs?|arr1",
}
_SPLITS = sorted((word for words in SPLIT_NAMES.values() for word in words), key=len, reverse=True)
_NAME = re.compile(rf"(?P<before>{'|'.join(_SPLITS)})?(?P<stem>.*?)(?P<after>{'|'.join(_SPLITS)})?")


class _Name(NamedTuple):
    split: str | None
    stem: str


def open_numpy(path: Path, options: Options) -> Splits:
    """`path` is a .npz file, or a folder of .npy files, or one of those."""
    readers: dict[str, Callable[[], Array]]
    if path.suffix.lower() == ".npz" and not path.is_dir():
        readers = {name: partial(read_array, path, name) for name in array_names(path)}
    else:
        files = sorted((path if path.is_dir() else path.parent).iterdir())
        readers = {file.stem: partial(read_array, file) for file in files if is_array_file(file)}
        if not path.is_dir() and (options.target or "").lstrip("-").isdecimal():
            return open_arrays(str(path), _cut_column(path, int(options.target or 0)), None, options)
        if not path.is_dir() and not re.fullmatch("|".join(_ROLES.values()), _parse(path.stem).stem):
            # Its name says nothing, so it must not be passed over for a neighbour whose name does.
            readers = {name: read for name, read in readers.items() if name in (path.stem, options.target)}

    def arrays(splits: tuple[str | None, ...]) -> Arrays | None:
        for split in splits:
            names = [name for name in readers if _parse(name).split == split]
            if pair := _choose(path, names, options.target):
                inputs, targets = (readers[name]() for name in pair)
                checked = _checked(inputs, targets, *(f"{path}, array {name!r}" for name in pair))
                is_one_hot = checked.targets.size < targets.size
                return checked if is_one_hot else checked._replace(called=_parse(pair[1]).stem)
        return None

    if not (training := arrays((*SPLIT_NAMES["training"], None))):
        raise FormatError(
            f"{path}: expected arrays named like x and y, x_train and y_train, or images and labels, not "
            f"{listed(readers) or 'none'}. Set target to the name of the targets' array, or to the number of their "
            "column in a .npy file."
        )
    validation = arrays(SPLIT_NAMES["validation"])
    for ours, theirs in zip(training[:2], (validation or training)[:2], strict=True):
        if ours.shape[1:] != theirs.shape[1:] or (ours.dtype.kind in "SU") != (theirs.dtype.kind in "SU"):
            kinds = [f"{each.dtype.name}{list(each.shape[1:])}" for each in (ours, theirs)]
            raise FormatError(f"{path}: samples for training are {kinds[0]}, but those for validation are {kinds[1]}.")
    return open_arrays(str(path), training, validation, options)


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() == ".npy" and not path.name.startswith(".")


def _parse(name: str) -> _Name:
    match = _NAME.fullmatch(re.sub(r"[\W_]", "", name.casefold()))
    assert match
    return _Name(match["before"] or match["after"], match["stem"])


def _choose(path: Path, names: list[str], target: str | None) -> tuple[str, str] | None:
    """The names of the inputs and of the targets, among those of one split."""
    pattern = _ROLES["targets"] if target is None else re.escape(_parse(target).stem)
    targets = [name for name in names if re.fullmatch(pattern, _parse(name).stem)]
    others = [name for name in names if name not in targets]
    inputs = [name for name in others if re.fullmatch(_ROLES["inputs"], _parse(name).stem)] or others
    if not targets or not inputs:
        return None
    for role, found in (("inputs", inputs), ("targets", targets)):
        if len(found) > 1:
            raise FormatError(f"{path}: any of {listed(found)} could be the {role}. Keep one, or set target.")
    return inputs[0], targets[0]


def _cut_column(path: Path, column: int) -> Arrays:
    table = read_array(path)
    if table.ndim != 2 or table.shape[1] < 2 or not -table.shape[1] <= column < table.shape[1]:
        raise FormatError(f"{path} has the shape {list(table.shape)}, so it is no table with a column {column}.")
    column %= table.shape[1]
    views = {0: table[:, 1:], table.shape[1] - 1: table[:, :-1]}  # These leave a memory map on its disk.
    inputs = views[column] if column in views else np.delete(table, column, 1)
    return _checked(inputs, table[:, column], str(path), f"{path}, column {column}")._replace(called="y")


def _checked(inputs: Array, targets: Array, inputs_name: str, targets_name: str) -> Arrays:
    if inputs.dtype.kind in "SU" or not 1 <= inputs.ndim <= 4 or not inputs.size:
        found = f"{inputs.dtype.name}{list(inputs.shape)}"
        raise FormatError(f"{inputs_name} is {found}, but inputs are rows of numbers, or images.")
    targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
    if (
        targets.shape[:1] != inputs.shape[:1]
        or targets.ndim > (1 if targets.dtype.kind in "SU" else 2)
        or not targets.size
    ):
        raise FormatError(f"{targets_name} has the shape {list(targets.shape)}, but there are {len(inputs):,} inputs.")
    require_numbers(inputs, f"{inputs_name}: sample", gaps=inputs.ndim <= 2)
    require_numbers(targets, f"{targets_name}: sample")
    if targets.ndim == 2 and np.isin(targets, (0, 1)).all() and (targets.sum(1) == 1).all():
        targets = targets.argmax(1)
    targets = targets.astype(int) if targets.dtype == bool else targets
    return Arrays(as_images(inputs) if inputs.ndim > 2 else inputs.reshape(len(inputs), -1), targets)
