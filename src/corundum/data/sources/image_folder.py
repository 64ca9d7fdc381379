"""A folder of images, which its subfolders or a table in it label."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corundum.data.omissions import Omissions
from corundum.data.sources.encoded_images import Catalogue, ImagePaths, open_images
from corundum.data.sources.image_files import ImageTree, scan
from corundum.data.sources.image_labels import find_listings, listed_catalogue
from corundum.data.sources.splits import IMAGE_OPTIONS, SPLIT_NAMES, Options, Splits, role_of, words_of
from corundum.ir.errors import FormatError
from corundum.wording import listed, quantity, some_of

_log = logging.getLogger(__name__)

_CHOICE = "Set --folders (folders=) to classes or to splits."
_MOST_SPLITS = 3
_IMAGES = re.compile(r"(image|img)s?")
_MASKS = re.compile(r"(mask|label|annotation|segmentation|trimap|truth|groundtruth|gt)s?")


class _Parts(NamedTuple):
    """Each is a folder of classes."""

    training: ImageTree
    validation: ImageTree | None = None


def image_tree(folder: Path) -> ImageTree:
    return scan(folder, lambda error: _log.warning("Skipping %r: %s.", error.filename, error.strerror))


def open_image_folder(tree: ImageTree, options: Options) -> Splits:
    folder, omissions = tree.path, Omissions(tree.path)
    tree = _without_masks(tree, folder, omissions)
    listings = [] if options.folders else find_listings(tree, options)
    parts = None if listings and options.target else _find_parts(tree, options.folders, must=not listings)
    if parts and listings and not any(listing.agrees_with(_folders_of(parts)) for listing in listings):
        raise FormatError(
            f"{folder}: both its subfolders and {listings[0].path.name} label the images, and not alike. Name the "
            "table's column with --target (target=), or set --folders (folders=) to classes."
        )
    if parts:
        options.allow(("task", "folders", "encoding", *IMAGE_OPTIONS), folder, "images in a folder for each class")
        if options.folders != "classes":
            _require_classes(parts.training)
        catalogue = _catalogue(parts)
        if parts.validation:
            _log.info("%s is for training, and %s for validation.", parts.training.path, parts.validation.path)
        _note_the_rest(tree, parts, omissions)
    else:
        names = ("target", "task", "decimal", "sheet", "encoding", *IMAGE_OPTIONS)
        options.allow(names, folder, "images that a table labels")
        catalogue = listed_catalogue(tree, listings, options, omissions)
    return replace(open_images(str(folder), catalogue, options), left_out=tuple(omissions))


def _without_masks(tree: ImageTree, root: Path, omissions: Omissions) -> ImageTree:
    """Beside a folder of "images", one of "masks" annotates them. Beside "no_masks" it is a class."""

    def is_called(folder: ImageTree, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, words_of(folder.name)[-1:]))

    has_images = any(is_called(each, _IMAGES) and len(words_of(each.name)) == 1 for each in tree.children)
    masks = [each for each in tree.children if has_images and is_called(each, _MASKS)]
    for each in masks:
        where = str(each.path.relative_to(root))
        omissions.add(f"{quantity(each.count, 'image')} in {where!r}", "masks are no samples")
    return replace(tree, subfolders=[_without_masks(x, root, omissions) for x in tree.subfolders if x not in masks])


def _find_parts(tree: ImageTree, folders: str | None, must: bool) -> _Parts | None:
    """None if the subfolders hold no classes, unless they `must`."""
    tree = _unwrapped(tree)
    if folders != "classes" and (parts := _as_splits(tree, insisted=folders == "splits")):
        return parts
    names = [each.name for each in tree.children]
    if len(names) < 2:
        problem = "needs a subfolder of images for each of at least two classes"
    elif folders == "splits" or (not folders and _are_split_names(names)):
        problem = f"is split into {some_of(names)}, but each needs a subfolder for each class"
    else:
        return _Parts(tree)
    if must:
        raise FormatError(f"{tree.path} {problem}, or else a table that names and labels the images.")
    return None


def _require_classes(tree: ImageTree) -> None:
    """An archive may hold a second copy of its set among the classes, or several sets side by side."""
    classes = _class_names(tree)
    for folder in tree.children:
        inner = _unwrapped(folder)
        is_copy = len((classes - {folder.name.casefold()}) & _class_names(inner)) > max(1, len(inner.children) / 2)
        if is_copy or any(role_of(each.name) == "training" and _holds_classes(each) for each in inner.children):
            raise FormatError(
                f"{folder.path} holds {some_of(each.name for each in inner.children)}, like a whole set and not like "
                "a class. Give its path, or move it away, or give its parent's with --folders (folders=) classes."
            )


def _are_split_names(names: Sequence[str]) -> bool:
    """A class may be called "train" too, or "toy train", but then others are called otherwise."""
    roles = list(map(role_of, names))
    return all(roles) or (set(roles) >= set(SPLIT_NAMES) and len(names) <= _MOST_SPLITS + 1)


def _unwrapped(tree: ImageTree) -> ImageTree:
    """An archive often unpacks to a folder within a folder."""
    while len(tree.children) == 1 and tree.children[0].children:
        tree = tree.children[0]
    return tree


def _class_names(tree: ImageTree) -> set[str]:
    return {each.name.casefold() for each in tree.children}


def _as_splits(tree: ImageTree, insisted: bool) -> _Parts | None:
    """Splits are siblings with the same subfolders. So are some classes, so a name or the user must say."""
    nested = [each for each in tree.children if _holds_classes(_unwrapped(each))]
    if not (nested := [each for each in nested if role_of(each.name) != "validation"]):
        return None
    training = max(nested, key=lambda each: (_is_called(each, "training"), bool(role_of(each.name)), each.count))
    classes, others = _class_names(_unwrapped(training)), [each for each in tree.children if each is not training]
    alike = {other: level for other in others if (level := _level_with(classes, other))}
    is_named, has_test = role_of(training.name), any(role_of(each.name) == "validation" for each in others)
    if not (insisted or alike or has_test):
        # Images to predict may lie beside the classes' folder, and "train" may be a class with kinds of its own.
        is_alone = len(nested) == 1 and 0 < len(others) < _MOST_SPLITS
        if len(nested) > 2 if _is_called(training, "training") else is_alone:
            inner = listed(sorted(classes), 3)
            raise FormatError(f"{training.path} may be a class, or hold the classes {inner}. {_CHOICE}")
    if not (insisted or alike or _is_called(training, "training") or (is_named and has_test)):
        return None
    if not (insisted or is_named or has_test):
        names = listed(each.name for each in (training, *alike))
        raise FormatError(f"{tree.path}: {names} have the same subfolders, {listed(sorted(classes), 3)}. {_CHOICE}")
    held = [each for each in alike if role_of(each.name) != "training"]
    if len(held) < len(alike) and not _is_called(training, "training"):
        names = listed(each.name for each in (training, *alike) if each not in held)
        raise FormatError(f"{tree.path}: any of {names} may be for training. Join them, or give the path of one.")
    return _Parts(_unwrapped(training), alike[min(held, key=_rank)] if held else None)


def _holds_classes(tree: ImageTree) -> bool:
    """Rather than the parts of one class, as in cats/train and cats/test."""
    return len(tree.children) > 1 and not all(role_of(each.name) for each in tree.children)


def _level_with(classes: set[str], tree: ImageTree) -> ImageTree | None:
    """The folder, or one that it only wraps, that has mostly these classes. Its name may vouch for fewer."""
    shared = len(classes & _class_names(tree))
    if shared > (0 if role_of(tree.name) else max(1, len(tree.children) / 2)):
        return tree
    return _level_with(classes, tree.children[0]) if len(tree.children) == 1 else None


def _is_called(tree: ImageTree, role: str) -> bool:
    return tree.name.casefold() in SPLIT_NAMES[role]


def _rank(tree: ImageTree) -> int:
    """A part for validation goes before one for testing."""
    words = SPLIT_NAMES["validation"]
    name = tree.name.casefold()
    return words.index(name) if name in words else next((n for n, word in enumerate(words) if word in name), len(words))


def _folders_of(parts: _Parts) -> dict[str, str]:
    """The class of each image."""
    folders = (folder for part in parts if part for folder in part.children)
    return {image: folder.name.casefold() for folder in folders for image in folder.all_images()}


def _catalogue(parts: _Parts) -> Catalogue:
    known = {each.name for each in parts.training.children}
    spelled = {name.casefold(): name for name in known}
    groups = [
        group
        for part in filter(None, parts)
        for group in sorted(
            (each.name if each.name in known else spelled.get(each.name.casefold(), each.name), each.all_images())
            for each in part.children
        )
    ]
    classes = sorted({name for name, _ in groups})
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.repeat([numbers[name] for name, _ in groups], [len(paths) for _, paths in groups])
    training_count = sum(each.count for each in parts.training.children) if parts.validation else None
    return Catalogue(ImagePaths([path for _, paths in groups for path in paths]), labels, classes, training_count)


def _note_the_rest(tree: ImageTree, parts: _Parts, omissions: Omissions) -> None:
    def visit(folder: ImageTree) -> None:
        where = repr(str(folder.path.relative_to(tree.path)))
        if not any(part and part.path.is_relative_to(folder.path) for part in parts):
            omissions.add(
                f"{quantity(folder.count, 'image')} in {where}", "other folders are for training and validation"
            )
            return
        if folder.images:
            omissions.add(f"{quantity(len(folder.images), 'image')} in {where}", "no class's folder holds them")
        for each in folder.subfolders:
            if folder not in parts and each.count:
                visit(each)
            elif folder in parts and not each.count and not (each.path / "metrics.jsonl").exists():
                omissions.add(f"the folder {str(each.path.relative_to(tree.path))!r}", "it holds no images")

    visit(tree)
    classes = (each for part in parts if part for each in part.children)
    others = sum((folder.others for each in classes for folder in each.walk()), Counter[str]())
    for suffix, count in others.most_common():
        kind = f"ending in {suffix!r}" if suffix else "without a suffix"
        omissions.add(f"{quantity(count, 'file')} {kind}", "only images are read, and each once")
