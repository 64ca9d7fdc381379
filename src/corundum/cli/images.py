"""Finding the images and the labels that `corundum predict` is given, and places for the images that it draws."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple, NoReturn

from corundum.cli.terminal import CommandError, refuse_existing
from corundum.data.decoding import open_text
from corundum.data.sources.image_files import scan
from corundum.ir.errors import FormatError


class ImageFile(NamedTuple):
    path: Path
    name: Path
    """Within the folder that was given."""


def find_images(paths: Sequence[Path], drawings: Path | None) -> list[ImageFile]:
    """Each file as it is, and for each folder the images anywhere in it, except those in `drawings`."""
    sources = []
    for path in paths:
        found = sorted(map(Path, scan(path, _fail, drawings).all_images())) if path.is_dir() else [path]
        if not found:
            raise CommandError(f"{path} holds no images.")
        sources += [ImageFile(file, file.relative_to(path) if path.is_dir() else Path(file.name)) for file in found]
    return sources


def _fail(error: OSError) -> NoReturn:
    raise error


def place_drawings(sources: Sequence[ImageFile], folder: Path, force: bool) -> list[Path]:
    """A path for each source's drawing, which differs from all the others, also where case does not count."""
    originals, taken, places = {source.path.resolve() for source in sources}, set[str](), []
    for _, name in sources:
        suffix = name.suffix if name.suffix.lower() in (".jpg", ".jpeg") else ".png"
        choices = (folder / name.parent / f"{name.stem}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        place = next(choice for choice in choices if str(choice).casefold() not in taken)
        if place.resolve() in originals:
            raise CommandError(f"--draw would replace the image {place} itself. Choose another folder.")
        refuse_existing(place, force)
        taken.add(str(place).casefold())
        places.append(place)
    if folder.exists() and not folder.is_dir():
        raise CommandError(f"{folder} is not a folder.")
    return places


def read_labels(path: Path) -> list[str]:
    """A name on each line that is not blank."""
    with open_text(path) as file:
        text = file.read()
    labels = [line.strip() for line in text.splitlines() if line.strip()]
    if not labels or "\0" in text:
        raise FormatError(f"{path} holds no labels. It should be text, with the name of a class on each line.")
    return labels
