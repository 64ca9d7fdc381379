"""Tables that name the images in a folder and label them, such as a labels.csv."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from corundum.data.decoding import EncodingError, composed
from corundum.data.omissions import Omissions
from corundum.data.sources.encoded_images import Catalogue, ImagePaths
from corundum.data.sources.image_files import ImageTree
from corundum.data.sources.splits import Options, role_of
from corundum.data.sources.table import find_target, lacks_target
from corundum.data.sources.targets import USUAL_TARGETS, as_classes
from corundum.data.tables.archives import SUFFIXES
from corundum.data.tables.cells import read_cells
from corundum.data.tables.reader import ColumnReader
from corundum.data.tables.sheet import Sheet, open_sheet
from corundum.data.tables.spelling import code_of
from corundum.ir.dtypes import Array, int64
from corundum.ir.errors import FormatError
from corundum.wording import listed, quantity

_DEEPEST = 2
"""How many levels below the folder a table may lie."""


class _Index:
    """Finds an image by the end of its path, with or without its suffix, as written on any system."""

    def __init__(self, tree: ImageTree) -> None:
        self._root, self._by_name = tree.path, dict[str, list[str]]()
        self.suffixes = tuple({Path(image).suffix.lower() for each in tree.walk() for image in each.images[:10]} - {""})
        for image in tree.all_images():
            name = composed(image.rpartition(os.sep)[2]).casefold()
            for key in {name, code_of(name.rpartition(".")[0] or name)}:
                self._by_name.setdefault(key, []).append(image)

    def find(self, cell: str, table: Path) -> list[str]:
        """Several, if neither the cell's folders, nor the table's place, nor its name tell them apart."""
        *folders, name = composed(cell).strip().casefold().replace("\\", "/").split("/")
        found = self._by_name.get(name) or self._by_name.get(code_of(name), [])
        if len(found) < 2:
            return found

        def merit(image: str) -> tuple[int, bool, bool]:
            parts = [composed(part).casefold() for part in Path(image).relative_to(self._root).parts[:-1]]
            same = [ours == theirs for ours, theirs in zip(parts[::-1], folders[::-1], strict=False)]
            has_role = (role_of(table.stem) or "training") in map(role_of, parts)
            return [*same, False].index(False), Path(image).is_relative_to(table.parent), has_role

        best = max(map(merit, found))
        return [image for image in found if merit(image) == best]


@dataclass(frozen=True)
class Listing:
    """A table whose column at `position` names images."""

    path: Path
    position: int
    has_header: bool
    index: _Index
    options: Options

    @property
    def role(self) -> str | None:
        return role_of(self.path.stem) or role_of(self.path.parent.name)

    def agrees_with(self, folders: Mapping[str, str]) -> bool:
        """Whether it says nothing against the classes that `folders` gives the images: a column has just those."""
        with open_sheet(self.path, (), self.options.reading, self.has_header) as sheet:
            pairs = [set[tuple[str, str]]() for _ in sheet.names]
            count = 0
            for block in sheet.blocks():
                for row in zip(*block.columns, strict=True):
                    found = self.index.find(row[self.position], self.path)
                    if len(found) == 1 and found[0] in folders:
                        count += 1
                        for cell, seen in zip(row, pairs, strict=True):
                            seen.add((cell.strip().casefold(), folders[found[0]]))
        agree = (len(seen) == len(dict(seen)) == len({name for _, name in seen}) for seen in pairs)
        return 2 * count < len(folders) or any(agree)


def find_listings(tree: ImageTree, options: Options) -> list[Listing]:
    def tables(folder: ImageTree, depth: int) -> Iterator[Path]:
        if not folder.others.keys().isdisjoint(SUFFIXES):
            files = (path for path in folder.path.iterdir() if not path.name.startswith("."))
            yield from sorted(path for path in files if path.suffix.lower() in SUFFIXES and path.is_file())
        for subfolder in folder.subfolders if depth < _DEEPEST else ():
            yield from tables(subfolder, depth + 1)

    listings, index = [], None
    for path in tables(tree, 0):
        index = index or _Index(tree)
        try:
            with open_sheet(path, _wanted(options), options.reading) as sheet:
                places = _naming_columns(sheet, index, options)
        except EncodingError:  # It may be the one with the labels.
            raise
        except FormatError:
            continue
        if len(places) > 1:
            raise FormatError(
                f"{path}: each of {listed(sheet.names[place] for place in places)} may name the images. Write their "
                "names with the suffix, or give --target (target=) if it is one of these, or set --folders (folders=)."
            )
        listings += [Listing(path, each, not index.find(sheet.names[each], path), index, options) for each in places]
    return listings


def _naming_columns(sheet: Sheet, index: _Index, options: Options) -> list[int]:
    """Several, if they name different images and nothing decides. Any numbers may name 1.jpg and 2.jpg by chance."""
    if len(sheet.names) < 2:
        return []
    columns = list(zip_longest(*sheet.head, fillvalue=""))[: len(sheet.names)]
    named = [tuple(next(iter(index.find(cell, sheet.path)), "") for cell in cells) for cells in columns]
    counts = [len(set(images) - {""}) for images in named]
    # Whole names are no chance, so they count even where the folder has only a few of the table's images.
    whole = [place for place, cells in enumerate(columns) if cells[0].strip().lower().endswith(index.suffixes)]
    for place in sorted(whole, key=lambda place: -counts[place]):
        everywhere = (cell for block in sheet.blocks() for cell in block.columns[place])
        if counts[place] or any(index.find(cell, sheet.path) for cell in everywhere):
            return [place]
    places = [place for place, count in enumerate(counts) if 2 * count > len(sheet.head) and count > 0.9 * max(counts)]
    targets = [name.casefold() for name in _wanted(options)]
    places = [place for place in places if sheet.names[place].casefold() not in ("", *targets)] or places
    return list({named[place]: place for place in reversed(places)}.values())[::-1]


def _wanted(options: Options) -> Sequence[str]:
    return USUAL_TARGETS if options.target is None else [options.target]


def listed_catalogue(tree: ImageTree, listings: Sequence[Listing], options: Options, omissions: Omissions) -> Catalogue:
    """Of the table for training, and of one for validation if its name says so."""
    training = [each for each in listings if each.role == "training"] or [each for each in listings if not each.role]
    if len(training) > 1:  # A competition's sample of answers has the same one for every image.
        training = [each for each in training if _has_labels(each)] or training
    if len(training := training or list(listings)) > 1:
        names = listed(str(each.path.relative_to(tree.path)) for each in training)
        raise FormatError(f"{tree.path}: each of {names} labels images. Keep one, or have train in its name.")
    held = [each for each in listings if each.role == "validation" and each not in training and _has_labels(each)]
    spellings: dict[str, int] = {}
    parts = [_read(each, spellings, omissions) for each in (*training, *sorted(held, key=_is_test)[:1])]
    name, images = parts[0][0], [image for _, labels in parts for image in labels]
    if len(set(images)) < len(images):
        raise FormatError(f"{tree.path}: {training[0].path.name} and the table for validation name the same images.")
    if rest := sorted(set(tree.all_images()).difference(images)):
        some = listed((str(Path(image).relative_to(tree.path)) for image in rest[:3]), 3)
        omissions.add(f"{quantity(len(rest), 'image')} such as {some}", "no row labels them")
    values: Array = np.array([value for _, labels in parts for value in labels.values()])
    classes = None
    if spellings:
        values, classes = as_classes(values.astype(int64), list(spellings), f"{training[0].path}, column {name!r}")
    return Catalogue(ImagePaths(images), values, classes, len(parts[0][1]) if len(parts) > 1 else None, name)


def _is_test(listing: Listing) -> bool:
    return "test" in f"{listing.path.parent.name} {listing.path.name}".casefold()


def _has_labels(listing: Listing) -> bool:
    try:
        with open_sheet(listing.path, _wanted(listing.options), listing.options.reading, listing.has_header) as sheet:
            place = _target(sheet, listing)
            first = next(sheet.blocks()).columns[place]
    except EncodingError:
        raise
    except FormatError:
        return False
    return len(set(first)) > 1


def _target(sheet: Sheet, listing: Listing) -> int:
    others = [place for place, name in enumerate(sheet.names) if name and place != listing.position]
    return others[0] if len(others) == 1 and not listing.options.target else find_target(sheet, listing.options.target)


def _read(listing: Listing, spellings: dict[str, int], omissions: Omissions) -> tuple[str, dict[str, float]]:
    """The target's name, and its value for each image. That of a text is its code in `spellings`."""
    path, options, labels = listing.path, listing.options, dict[str, float]()
    with open_sheet(path, _wanted(options), options.reading, listing.has_header) as sheet:
        reader = ColumnReader(sheet, _target(sheet, listing), is_target=True, spellings=spellings)
        reader.kind = "text" if spellings else "numbers" if options.task == "regression" else None
        name, absent, aimless = sheet.names[reader.position], list[int](), list[int]()
        for block, matrix in read_cells(sheet, [reader]):
            values, lacks = matrix[:, 0].tolist(), lacks_target(matrix[:, 0], reader)
            for number, cell, value, lack in zip(
                block.numbers, block.columns[listing.position], values, lacks, strict=True
            ):
                found = listing.index.find(cell, path)
                if len(found) > 1:
                    raise FormatError(f"{path}, row {number}: {cell!r} may be any of {listed(found, 3)}.")
                if lack or not found:
                    (aimless if lack else absent).append(number)
                elif labels.setdefault(found[0], value) != value:
                    raise FormatError(f"{path}, row {number}: {cell!r} has another {name!r} in an earlier row.")
    if not labels:
        raise FormatError(f"{path} gives no image a value in the column {name!r}.")
    omissions.extend(sheet.omissions)
    for rows, why in ((absent, "there is no such image"), (aimless, f"{name!r} is missing there")):
        if rows:
            omissions.add(f"row{'s' * (len(rows) > 1)} {listed(rows)} of {path.name}", why)
    return name, labels
