"""Text files, which are Unicode unless the user names another encoding."""

import json
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from corundum.ir.errors import FormatError

_EXCERPT = 12


class EncodingError(FormatError):
    """A few names in a table do not show which code page it has, so none is guessed."""


@contextmanager
def open_text(
    path: Path, encoding: str | None = None, *, errors: str = "strict", name: str | None = None
) -> Iterator[TextIO]:
    """Every kind of line end reads as "\\n". A byte-order mark goes before `encoding`. Messages say `name`."""
    with path.open("rb") as start:
        marked = json.detect_encoding(start.read(4))
    encoding = encoding if encoding and marked == "utf-8" else marked
    try:
        with path.open(encoding=encoding, errors=errors) as file:
            yield file
    except UnicodeError as error:
        cause = str(error)
        if isinstance(error, UnicodeDecodeError):  # Its own text has a position in a buffer, and not in the file.
            cause = f"it has {error.object[max(0, error.start - _EXCERPT) : error.end + _EXCERPT]!r}"
        raise EncodingError(
            f"{name or path} is not text in {encoding}: {cause}. Save it as UTF-8. For a table or a "
            "training text, --encoding (encoding=) can name another, such as cp1252 (Western), cp1251, cp932 or gbk."
        ) from None


def require_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise FormatError(f"encoding must be one that Python knows, such as 'cp1252', not {encoding!r}.") from None


def composed(text: str) -> str:
    """macOS stores accents as characters of their own."""
    return unicodedata.normalize("NFC", text)
