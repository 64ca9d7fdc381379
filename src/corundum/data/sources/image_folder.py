"""A folder of images with a subfolder for each class."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from corundum.data.decoding import composed
from corundum.data.sources.encoded_images import Catalogue, open_images
from corundum.data.sources.splits import IMAGE_OPTIONS, SPLIT_NAMES, Options, Splits
from corundum.ir.errors import FormatError

_log = logging.getLogger(__name__)

_SUFFIXES = tuple(f".{x}" for x in "jpg jpeg jfif png bmp gif tif tiff webp avif heic jp2 tga pbm pgm ppm".split())  # noqa: SIM905
"""A phone's .heic cannot be decoded, but it is no stray file: the user must hear that it was skipped."""
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
_PLOTS = ("curves.png", "confusion.png")

_Classes = dict[str, list[str]]
"""The images' paths, by class. They are plain strings, as there may be millions."""


@dataclass(frozen=True)
class _Files:
    paths: list[str]

    def content(self, number: int) -> Path:
        return Path(self.paths[number])

    def name(self, number: int) -> str:
        return self.paths[number]


def has_images(folder: Path) -> bool:
    """In any of its subfolders."""
    return any(any(images_in(subfolder, _complain)) for subfolder in _subfolders(folder))


def open_image_folder(folder: Path, options: Options) -> Splits:
    options.allow(("task", *IMAGE_OPTIONS), folder, "images in a folder for each class")
    parts = _find_splits(folder)
    if len(parts[0]) < 2:
        raise FormatError(f"{folder} needs a subfolder of images for each of at least two classes.")
    classes = sorted({name for part in parts for name in part})
    numbers = {name: number for number, name in enumerate(classes)}
    groups = [(numbers[name], part[name]) for part in parts for name in sorted(part)]
    labels = np.repeat([number for number, _ in groups], [len(paths) for _, paths in groups])
    encoded = _Files([path for _, paths in groups for path in paths])
    training_count = sum(map(len, parts[0].values())) if len(parts) > 1 else None
    return open_images(str(folder), Catalogue(encoded, labels, classes, training_count), options)


def _find_splits(folder: Path) -> list[_Classes]:
    """The images for training, and those for validation if there are any."""
    subfolders = {subfolder.name.casefold(): subfolder for subfolder in _subfolders(folder)}

    def split(role: str) -> _Classes:
        found = (_classes_in(subfolders[name]) for name in SPLIT_NAMES[role] if name in subfolders)
        return next(filter(None, found), {})

    # A class may be called "train" too, but then it holds images itself, and not classes.
    if len(training := split("training")) > 1:
        return [training, validation] if (validation := split("validation")) else [training]
    classes = _classes_in(folder)
    if len(classes) == 1:  # An archive often unpacks to a folder within a folder.
        [inner] = (subfolder for subfolder in _subfolders(folder) if composed(subfolder.name) in classes)
        return _find_splits(inner)
    if classes and all(name.casefold() in sum(SPLIT_NAMES.values(), ()) for name in classes):
        raise FormatError(f"{folder} is split into {', '.join(classes)}, but each needs a subfolder for each class.")
    return [classes]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not _is_hidden(path.name) and path.is_dir())


def _classes_in(folder: Path) -> _Classes:
    found = ((composed(each.name), sorted(images_in(each, _complain))) for each in _subfolders(folder))
    return {name: paths for name, paths in found if paths}


def _complain(error: OSError) -> None:
    _log.warning("Skipping %r: %s.", error.filename, error.strerror)


def images_in(folder: Path, on_error: Callable[[OSError], None], without: Path | None = None) -> Iterator[str]:
    """At any depth, but not in the subfolder `without`, nor the plots of a run that was saved among its data."""
    skipped = without and without.resolve()
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = [name for name in folders if not _is_hidden(name) and Path(parent, name).resolve() != skipped]
        plots = _PLOTS if "metrics.jsonl" in names else ()
        images = (name for name in names if name.lower().endswith(_SUFFIXES) and not _is_hidden(name))
        yield from (f"{parent}{os.sep}{name}" for name in images if name not in plots)
