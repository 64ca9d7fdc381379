"""Text files, in the encodings that editors and spreadsheets save."""

import logging
import unicodedata
from importlib import import_module
from itertools import filterfalse
from pathlib import Path
from typing import TextIO

from corundum.ir.errors import FormatError

_log = logging.getLogger(__name__)

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
"""Among all that it knows, chardet takes a few accents in a table for those of another alphabet."""
_SAMPLE = 1 << 20


def open_text(path: Path) -> TextIO:
    """Every kind of line end reads as "\\n"."""
    return path.open(encoding=encoding_of(path, str(path)), errors="replace")


def encoding_of(path: Path, name: str) -> str:
    """Of the file that messages call `name`. ASCII reads alike in most, so the first other bytes decide."""
    with path.open("rb") as file:
        has_nul = b"\0" in file.read(4)
        file.seek(0)
        sample = next(filterfalse(bytes.isascii, iter(lambda: file.read(_SAMPLE), b"")), None)
    found = import_module("chardet").detect(sample or b"", max_bytes=_SAMPLE, include_encodings=_ENCODINGS)
    if not (encoding := found["encoding"]) or (has_nul and not sample):
        raise FormatError(f"{name} is binary, or UTF-16 without a byte-order mark. Save it as text in UTF-8.")
    if encoding == "Windows-1252":
        _log.warning("%s is not UTF-8, so it is read as Windows-1252.", name)
    return str(encoding)


def composed(text: str) -> str:
    """macOS stores accents as characters of their own."""
    return unicodedata.normalize("NFC", text)
