"""Arrays of inputs and of targets, whichever files they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from corundum.data import memory
from corundum.data.pixels import Pixels, reframe
from corundum.data.preprocessing import Features, Preprocessing
from corundum.data.sources.splits import IMAGE_OPTIONS, Examples, Options, Pairs, Splits
from corundum.data.sources.targets import learn_targets, task_of_image_labels
from corundum.data.statistics import moments
from corundum.ir.dtypes import Array, float32, uint8
from corundum.ir.errors import FormatError


class Arrays(NamedTuple):
    inputs: Array
    """`[count, features]`, or `[count, channels, height, width]`."""
    targets: Array
    called: str = "label"
    """The name of the targets in their file."""


def as_images(array: Array) -> Array:
    """A view with four axes, of which the second is the channels."""
    if array.ndim < 4:
        return np.expand_dims(array, tuple(range(1, 5 - array.ndim)))
    # Files do not say which axis holds the channels. It is the shorter of the two that can.
    return array if array.shape[1] < array.shape[3] else array.transpose(0, 3, 1, 2)


def require_numbers(array: Array, what: str, *, gaps: bool = False) -> None:
    """Finite ones that float32 holds, but for NaN where there may be `gaps`."""
    for rows in memory.in_parts(np.arange(len(array)), array.shape[1:]) if array.dtype.kind == "f" else ():
        with np.errstate(over="ignore", invalid="ignore"):
            part = array[rows].astype(float32)
        if (wrong := np.isinf(part) if gaps else ~np.isfinite(part)).any():
            index = np.unravel_index(wrong.argmax(), part.shape)
            raise FormatError(f"{what} {rows[index[0]]} contains {array[rows][index]}.")


def open_arrays(
    name: str, training: Arrays, validation: Arrays | None, options: Options, classes: Sequence[str] | None = None
) -> Splits:
    """Targets are numbers, text, or positions in `classes`."""
    parts = [training] if validation is None else [training, validation]
    values = np.concatenate([part.targets for part in parts])
    if values.dtype.kind in "SU":
        texts, values = np.unique(values, return_inverse=True)
        classes = [text.decode(errors="replace") if isinstance(text, bytes) else text for text in texts.tolist()]
    are_images = training.inputs.ndim == 4
    if are_images and values.ndim == 1 and values.dtype.kind in "iu" and classes is None:
        options = replace(options, task=options.task or task_of_image_labels(values, training.called, name))
    count = None if validation is None else len(training.inputs)
    targets = learn_targets(
        values,
        options.target or "label",
        name,
        options,
        names=classes,
        training_count=count,
        inputs=None if are_images else training.inputs,
        called=training.called,
    )

    inputs: Pixels | Features
    if are_images:
        options.allow(("target", "task", *IMAGE_OPTIONS), name, "images")
        inputs, encode = _learn_pixels(name, training.inputs, targets.training, options)
    else:
        options.allow(("target", "task"), name, "rows of numbers")
        learned = moments(
            training.inputs[rows] for rows in memory.in_parts(targets.training, training.inputs.shape[1:])
        )
        inputs = Features(learned.mean, learned.std)
        encode = inputs.encode

    def examples(part: Arrays, rows: Array, first: int, augment: Sequence[str]) -> Examples:
        read = Pairs(part.inputs, targets.values[first:], encode)
        slow = isinstance(part.inputs, np.memmap) or isinstance(encode, _Reframed)
        return Examples(read, rows - first, slow, inputs if isinstance(inputs, Pixels) else None, augment)

    return Splits(
        name,
        examples(training, targets.training, 0, options.augment),
        examples(parts[-1], targets.validation, count or 0, ()),
        Preprocessing(inputs, targets.meaning),
    )


@dataclass(frozen=True)
class _Reframed:
    span: tuple[float, ...]
    frame: tuple[int, int, int]

    def __call__(self, images: Array) -> Array:
        return np.array([reframe(image, self.span, self.frame) for image in images])


def _learn_pixels(name: str, images: Array, rows: Array, options: Options) -> tuple[Pixels, Callable[[Array], Array]]:
    """With the function that makes its frames of a batch of `images`."""
    shape: Any = images.shape[1:]
    white, darkest, span = 255.0, 0.0, tuple[float, ...]()
    if images.dtype != uint8:
        limits = np.array([(each.min(), each.max()) for each in map(images.__getitem__, memory.in_parts(rows, shape))])
        darkest, brightest = float(limits.min()), float(limits.max())
        white = 1.0 if brightest <= 1 else max(brightest, white)
        if darkest < brightest and (white > 255 or darkest < 0 or brightest - darkest < white / 2):
            span = darkest if darkest < 0 or brightest - darkest < white / 2 else 0.0, brightest
    encode: Callable[[Array], Array] = partial(np.asarray, dtype=uint8 if images.dtype == uint8 else float32)
    if options.pixels or options.size:
        frame = options.pixels.frame if options.pixels else (shape[0], *(options.size or ()))
        if frame != shape or images.dtype != uint8:
            if {shape[0], frame[0]} - {1, 3} or darkest < 0:
                raise FormatError(f"{name}: only images of 1 or 3 channels, with levels from 0 up, can be resized.")
            encode, shape, white = _Reframed(span or (0, white), frame), frame, 255.0
    if options.pixels:
        return replace(options.pixels, span=span or options.pixels.span), encode
    # Arrays that stay as they are need a span only for the files that the model is later given.
    span = span if white > 255 or isinstance(encode, _Reframed) else ()
    return replace(measure_pixels(lambda part: encode(images[part]), rows, shape, white), span=span), encode


def measure_pixels(read: Callable[[Array], Array], rows: Array, shape: tuple[int, int, int], white: float) -> Pixels:
    """With the mean and the deviation of each channel in the frames that `read` gives for `rows`."""
    parts = (np.moveaxis(read(part), 1, 0).reshape(shape[0], -1).T for part in memory.in_parts(rows, shape))
    _, mean, std = moments(parts)
    return Pixels(shape, mean, std, white=white)
