"""Text for a model that predicts the next character."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from corundum.data import memory
from corundum.data.decoding import composed, open_text
from corundum.data.preprocessing import UNKNOWN_CHARACTER, Characters, Classes, Preprocessing, code_points
from corundum.data.sources.splits import Examples, Options, Splits
from corundum.ir.dtypes import Array, uint32
from corundum.ir.errors import FormatError

_CONTEXT = 128
_PIECE = 1 << 20


@dataclass(frozen=True)
class _Windows:
    points: Array
    characters: Characters

    def __call__(self, starts: Array) -> tuple[Array, Array]:
        windows = self.characters.positions(self.points[starts[:, None] + np.arange(self.characters.context + 1)])
        return windows[:, :-1], windows[:, 1:]


def open_characters(path: Path, options: Options) -> Splits:
    """The end of the text is held out, as neighbouring windows say much about each other."""
    options.allow(("context", "encoding"), path, "text")
    context = options.context or _CONTEXT
    with open_text(path, options.reading.encoding) as file:
        # A piece ends with its line, so that no accent is parted from its letter.
        pieces = iter(lambda: file.read(_PIECE) + file.readline(_PIECE), "")
        points = memory.collect((code_points(composed(piece)) for piece in pieces), uint32)
    if not len(points):
        raise FormatError(f"{path} is empty.")
    starts = np.arange(0, len(points) - context, context)
    held = max(1, round(options.validation * len(starts))) if options.validation else 0
    if len(starts) <= held:
        raise FormatError(
            f"{path} has {len(points):,} characters, too few for windows of {context}. Lower the context."
        )
    splits = np.split(starts, [len(starts) - held])

    seen = np.zeros(sys.maxunicode + 1, bool)
    for part in memory.in_parts(points[: splits[0][-1] + context + 1], ()):
        seen[part] = True
    seen[ord(UNKNOWN_CHARACTER)] = False
    characters = Characters(UNKNOWN_CHARACTER + "".join(map(chr, np.flatnonzero(seen))), context)
    training, validation = (
        Examples(_Windows(points, characters), rows, isinstance(points, np.memmap)) for rows in splits
    )
    target = Classes("next character", tuple(characters.vocabulary))
    return Splits(str(path), training, validation, Preprocessing(characters, target))
