"""A dataset from a folder of IDX files, under the names and in the subfolders that people keep them in."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corundum.data.idx import read_idx
from corundum.data.sources.arrays import Arrays, as_images, open_arrays, require_numbers
from corundum.data.sources.splits import IMAGE_OPTIONS, Options, Splits
from corundum.ir.dtypes import Array
from corundum.ir.errors import FormatError

_NAME = re.compile(
    r"""
    (?!\.) (?P<family>.*?) [-_. ]*                      # emnist-digits-
    (?: (?P<train>train(ing)?) | (?P<test>t10k|test(ing)?) )? [-_. ]*
    (?P<kind>image|label)s?
    ([-_. ]idx\d?)? ([-_. ](u?byte|short|int|float|double))? (\.idx|\.bin)? (\.gz(ip)?)?
    """,
    re.VERBOSE,
)
_LEVELS = ("*", "*/*", "*/*/*")  # torchvision keeps its files in data/MNIST/raw.


class _Role(NamedTuple):
    """What a file's name says that it holds."""

    family: str
    split: str | None
    kind: str


def is_idx_file(path: Path, kind: str | None = None) -> bool:
    """Whether it is named like one, of the `kind` "image" or "label" if that matters."""
    return (role := _role(path)) is not None and kind in (None, role.kind)


def has_idx_files(folder: Path) -> bool:
    return bool(_find_files(folder))


def open_idx(path: Path, options: Options) -> Splits:
    """`path` is the folder, or where that holds several datasets, any file of the one that is wanted."""
    options.allow(("task", *IMAGE_OPTIONS), path, "IDX files")
    folder = path if path.is_dir() else path.parent
    files = _find_files(folder)
    images = _choose_training_images(path, files)
    training, validation = _read_examples(folder, files, images), None
    test = images._replace(split="test")
    if test in files or test._replace(kind="label") in files:
        validation = _read_examples(folder, files, test)
        if validation.inputs.shape[1:] != training.inputs.shape[1:]:
            raise FormatError(
                f"{files[test][0]} holds images of shape {list(validation.inputs.shape[1:])}, "
                f"but the training images have shape {list(training.inputs.shape[1:])}."
            )
    return open_arrays(str(path), training, validation, options)


def _role(path: Path) -> _Role | None:
    if not (match := _NAME.fullmatch(path.name.lower())):
        return None
    return _Role(match["family"], "train" if match["train"] else "test" if match["test"] else None, match["kind"])


def _find_files(folder: Path) -> dict[_Role, list[Path]]:
    """The files that are named like IDX files, from the first level of subfolders that has any."""

    def named_files(paths: Iterator[Path]) -> Iterator[tuple[_Role, Path]]:
        for path in sorted(paths):
            if role := _role(path):
                # Kaggle's archives wrap each file in a folder of the same name.
                inside = sorted(path.iterdir()) if path.is_dir() else [path]
                yield from ((role, file) for file in inside if _role(file) == role and not file.is_dir())

    files = defaultdict(list)
    for level in _LEVELS:
        for role, path in named_files(folder.glob(level)):
            files[role].append(path)
        if files:
            break
    return dict(files)


def _choose_training_images(path: Path, files: dict[_Role, list[Path]]) -> _Role:
    candidates = [role for role in files if role.kind == "image" and role.split != "test"]
    if not path.is_dir() and (named := _role(path)):
        candidates = [role for role in candidates if role.family == named.family]
    candidates = [role for role in candidates if role.split == "train"] or candidates
    if not candidates:
        raise FormatError(
            f"{path} holds no training images: expected IDX files named like train-images-idx3-ubyte "
            "and train-labels-idx1-ubyte, plain or gzipped."
        )
    if len(candidates) > 1:
        choices = ", ".join(str(files[role][0]) for role in candidates)
        raise FormatError(f"{path} holds several datasets. Choose one by giving the path of its images: {choices}.")
    return candidates[0]


def _read_examples(folder: Path, files: dict[_Role, list[Path]], role: _Role) -> Arrays:
    image_files, label_files = files.get(role), files.get(role._replace(kind="label"))
    if not image_files or not label_files:
        found, missing = (image_files, "labels") if image_files else (label_files, "images")
        assert found
        raise FormatError(f"{folder} has no file of {missing} to go with {found[0].name}.")
    images = _as_images(_read_copies(image_files), image_files[0])
    labels = _as_labels(_read_copies(label_files), label_files[0])
    if len(images) != len(labels):
        raise FormatError(
            f"{image_files[0]} holds {len(images):,} images, but {label_files[0].name} holds {len(labels):,} labels."
        )
    return Arrays(images, labels)


def _read_copies(paths: list[Path]) -> Array:
    """A file often lies beside its archive. Which one is read must not matter."""
    array = read_idx(paths[0])
    for other in paths[1:]:
        if not np.array_equal(array, read_idx(other), equal_nan=array.dtype.kind == "f"):
            raise FormatError(f"{paths[0]} and {other} differ, but their names say the same. Keep one in the folder.")
    return array


def _as_images(array: Array, path: Path) -> Array:
    if not 2 <= array.ndim <= 4 or not array.size:
        raise FormatError(f"{path} holds no images: its shape is {list(array.shape)}, not [count, height, width].")
    require_numbers(array, f"{path}: image")
    return as_images(array)


def _as_labels(array: Array, path: Path) -> Array:
    if not array.ndim or array.shape[1:] not in ((), (1,)):
        raise FormatError(f"{path} holds no labels: its shape is {list(array.shape)}, not [count].")
    array = array.ravel()
    with np.errstate(invalid="ignore"):
        labels = array.astype(np.int64)
    if (wrong := (labels != array) | (labels < 0)).any():
        index = wrong.argmax()
        raise FormatError(f"{path}: label {index} is {array[index]}, but labels are whole numbers from 0 up.")
    return labels
