"""Finding the image files in a folder."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from corundum.data.decoding import composed
from corundum.data.images import opened_image
from corundum.ir.errors import FormatError

_SUFFIXES = tuple(f".{x}" for x in "jpg jpeg jfif png bmp gif tif tiff webp avif heic jp2 tga pbm pgm ppm".split())  # noqa: SIM905
"""A phone's .heic cannot be decoded, but it is no stray file: the user must hear that it was skipped."""
_UNDECODABLE = (".heif", ".dcm", ".jxl", ".exr", ".psd")
_SYSTEM_NAMES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")
_PLOTS = ("curves.png", "confusion.png")


@dataclass(eq=False)
class ImageTree:
    """A folder. Paths are plain strings, as there may be millions."""

    path: Path
    images: list[str] = field(default_factory=list)
    others: Counter[str] = field(default_factory=Counter)
    """How many of its other files have each suffix."""
    subfolders: list["ImageTree"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return composed(self.path.name)

    @cached_property
    def count(self) -> int:
        """Of the images at any depth."""
        return len(self.images) + sum(each.count for each in self.subfolders)

    @property
    def children(self) -> list["ImageTree"]:
        """The subfolders that hold images."""
        return [each for each in self.subfolders if each.count]

    def walk(self) -> Iterator["ImageTree"]:
        yield self
        for subfolder in self.subfolders:
            yield from subfolder.walk()

    def all_images(self) -> list[str]:
        return sorted(image for folder in self.walk() for image in folder.images)


def scan(folder: Path, on_error: Callable[[OSError], None], without: Path | None = None) -> ImageTree:
    """Without hidden files, the subfolder `without`, and the plots of a run that was saved among its data."""
    skipped = without and without.resolve()

    def scanned(path: Path, above: frozenset[Path]) -> ImageTree:
        tree, files, above = ImageTree(path), list[str](), above | {path.resolve()}
        try:
            with os.scandir(path) as found:
                entries = [each for each in found if not each.name.startswith(".") and each.name not in _SYSTEM_NAMES]
        except OSError as error:
            on_error(error)
            return tree
        for entry in entries:
            if not entry.is_dir():
                files.append(entry.name)
            elif (real := Path(entry).resolve()) != skipped and not any(each.is_relative_to(real) for each in above):
                tree.subfolders.append(scanned(path / entry.name, above))  # A link may lead anywhere but up.
        tree.subfolders.sort(key=lambda each: each.path)
        _sort_files(tree, [name for name in files if name not in _PLOTS] if "metrics.jsonl" in files else files)
        return tree

    return scanned(folder, frozenset())


def _sort_files(tree: ImageTree, names: list[str]) -> None:
    """A file of another name is an image if it starts like one, unless it is the raw form or a copy of another."""
    images = [name for name in names if name.lower().endswith(_SUFFIXES)]
    if others := set(names).difference(images):
        taken = {*images, *(name.rpartition(".")[0] for name in images)}
        for name in sorted(others):
            path = tree.path / name
            if path.stem not in taken and _is_image(path):
                images.append(name)
            else:
                tree.others[path.suffix.lower()] += 1
    prefix = f"{tree.path}{os.sep}"
    tree.images = [prefix + name for name in images]


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in _UNDECODABLE:
        return True
    if path.is_file():
        with suppress(FormatError, OSError), opened_image(path) as image:
            return image.format != "TGA"  # That has no signature.
    return False
