"""Labelled images that must be decoded, whether they are files or records."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import prod
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from corundum.backends.cpu import get_num_threads
from corundum.data import memory, seeds
from corundum.data.exposure import exposure_of, learn_background, learn_span, require_contrast
from corundum.data.images import read_image
from corundum.data.pixels import Pixels
from corundum.data.preprocessing import Preprocessing
from corundum.data.sources.arrays import measure_pixels
from corundum.data.sources.splits import Examples, Options, Pairs, Splits, hold_out
from corundum.data.sources.targets import learn_targets
from corundum.data.workers import run_ahead
from corundum.ir.dtypes import Array, uint8
from corundum.ir.errors import FormatError
from corundum.wording import listed

_log = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_SIDE = 224
_LOOKED_AT, _MEASURED = 64, 1024
"""How many training images decide the size, and how many the means where not all are decoded."""
_EXPOSED = 256
"""How many of those, if they are deep or transparent, decide the span and the background."""
_THREADS_FROM = 64 * 64
"""Pixels. For smaller images, threads spend more time in passing the GIL around than they save."""


class EncodedImages(Protocol):
    """Numbered images, still encoded."""

    def content(self, number: int) -> Path | bytes: ...

    def name(self, number: int) -> str: ...


@dataclass(frozen=True)
class ImagePaths:
    paths: list[str]

    def content(self, number: int) -> Path:
        return Path(self.paths[number])

    def name(self, number: int) -> str:
        return self.paths[number]


class Catalogue(NamedTuple):
    encoded: EncodedImages
    labels: Array
    classes: Sequence[str] | None
    """The names that `labels` index, if they have any."""
    training_count: int | None
    """If the images come split, with those for training first."""
    target: str = "label"


class _Decoder:
    """Names each unreadable image, once."""

    def __init__(self, encoded: EncodedImages) -> None:
        self._encoded = encoded
        self.unreadable: set[str] = set()

    def __call__(self, number: int, decode: Callable[[Path | bytes], T]) -> T | None:
        if (name := self._encoded.name(number)) in self.unreadable:
            return None
        try:
            return decode(self._encoded.content(number))
        except (FormatError, FileNotFoundError, PermissionError) as error:  # Others, such as a timeout, may not recur.
            self.unreadable.add(name)
            cause = error.strerror if isinstance(error, OSError) else error.__cause__ or "it is in no readable format"
            _log.warning("Skipping %r: %s.", name, str(cause).rstrip("."))
            return None


@dataclass(frozen=True)
class _Streamed:
    """Decodes each image when it is wanted.

    The next readable one among `rows` takes the place of one that is not, so that a batch depends neither on what has
    been read before nor on which process reads it.
    """

    decoder: _Decoder
    pixels: Pixels
    targets: Array
    rows: Array

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        found, frames = zip(*map(self._readable, rows.tolist()), strict=True)
        return np.array(frames), self.targets[list(found)]

    def _readable(self, row: int) -> tuple[int, Array]:
        start = int(np.searchsorted(self.rows, row))
        for step in range(len(self.rows)):
            row = int(self.rows[(start + step) % len(self.rows)])
            if (frame := self.decoder(row, self.pixels.read_frame)) is not None:
                return row, frame
        raise FormatError(f"None of {len(self.rows):,} images can be read.")


def open_images(name: str, catalogue: Catalogue, options: Options) -> Splits:
    encoded, labels, classes, training_count, target = catalogue
    decoder = _Decoder(encoded)
    pixels = _learn_reading(name, decoder, catalogue, options)
    frame, cache = pixels.frame, None
    if len(labels) * prod(frame) <= memory.BUDGET:
        cache, kept = _decode_all(decoder, len(labels), pixels)
        training_count = training_count and int((kept < training_count).sum())
        if training_count == 0 or not len(kept):
            raise FormatError(f"{name}: none of the training images can be read.")
        if classes and len(lost := np.setdiff1d(labels, labels[kept])):
            raise FormatError(f"{name}: no image of the classes {listed(classes[each] for each in lost)} can be read.")
        labels = labels[kept]
    targets = learn_targets(labels, target, name, options, names=classes, training_count=training_count)

    def examples(rows: Array) -> Examples:
        if cache is None:
            return Examples(_Streamed(decoder, pixels, targets.values, rows), rows, slow=True)
        return Examples(Pairs(cache, targets.values), rows, slow=prod(frame[1:]) >= _THREADS_FROM)

    training, validation = examples(targets.training), examples(targets.validation)
    measured = training.rows if cache is not None else _some(training.rows, _MEASURED)
    _require_variety(name, training, measured)
    if not options.pixels:
        learned = measure_pixels(lambda rows: training.read(rows)[0], measured, frame, 255.0)
        pixels = replace(pixels, mean=learned.mean, std=learned.std)
    training, validation = replace(training, pixels=pixels, augment=options.augment), replace(validation, pixels=pixels)
    return Splits(name, training, validation, Preprocessing(pixels, targets.meaning), decoder.unreadable)


def _require_variety(name: str, examples: Examples, rows: Array) -> None:
    frames = (examples.read(rows[place : place + 1])[0] for place in range(len(rows)))
    first = next(frames)
    if len(rows) > 1 and all(np.array_equal(frame, first) for frame in frames):
        raise FormatError(f"{name}: all of its training images come out alike, so there is nothing to learn from them.")


def _some(rows: Array, count: int) -> Array:
    return rows[seeds.permutation(0, len(rows))[:count]]


def _learn_reading(name: str, decoder: _Decoder, catalogue: Catalogue, options: Options) -> Pixels:
    """All but the means, unless those are given."""
    count, labels = catalogue.training_count, catalogue.labels
    classes = labels if catalogue.classes or options.task == "classification" else None
    rows = np.arange(count) if count else hold_out(len(labels), classes, options)[0]
    exposures = list(islice(filter(None, (decoder(row, exposure_of) for row in _some(rows, _MEASURED))), _EXPOSED))
    require_contrast(name, exposures)
    background = learn_background(exposures)
    if not (pixels := options.pixels):
        shape = _usual_shape(name, decoder, rows, options, background)
        pixels = Pixels(shape, (0,) * shape[0], (1,) * shape[0])
    background = background if pixels.background == 255 else pixels.background
    return replace(pixels, span=pixels.span or learn_span(exposures), background=background)


def _usual_shape(
    name: str, decoder: _Decoder, rows: Array, options: Options, background: int | None
) -> tuple[int, int, int]:
    """Grey if the images looked at all are. Of their size if they share one, or else square. Never huge."""
    look = partial(_look, background=background)
    looks: Iterator[tuple[int, int, int] | None] = (decoder(row, look) for row in _some(rows, len(rows)))
    if not (shapes := list(islice(filter(None, looks), _LOOKED_AT))):
        raise FormatError(f"{name}: none of the training images can be read.")
    channels, sizes = max(shape[0] for shape in shapes), [shape[1:] for shape in shapes]
    height, width = sizes[0] if len(set(sizes)) == 1 else [int(np.median([min(size) for size in sizes]))] * 2
    scale = min(1, _LONGEST_SIDE / max(height, width))
    return channels, *(options.size or (max(1, round(height * scale)), max(1, round(width * scale))))


def _look(content: Path | bytes, background: int | None) -> tuple[int, int, int]:
    colours = read_image(content, background=background)
    return 1 if (colours[::4, ::4] == colours[::4, ::4, :1]).all() else 3, colours.shape[0], colours.shape[1]


def _decode_all(decoder: _Decoder, count: int, pixels: Pixels) -> tuple[Array, Array]:
    """The frames of the readable images, and their numbers."""
    frame = pixels.frame
    frames, kept = np.empty((count, *frame), uint8), list[int]()
    threads = get_num_threads() if prod(frame[1:]) >= _THREADS_FROM else 1

    def decode(numbers: Array) -> list[tuple[int, Array | None]]:
        return [(number, decoder(number, pixels.read_frame)) for number in numbers.tolist()]

    for decoded in run_ahead(decode, memory.in_parts(np.arange(count), frame), threads, 2 * threads):
        for number, image in decoded:
            if image is not None:
                frames[len(kept)] = image
                kept.append(number)
    return frames[: len(kept)], np.array(kept, int)
