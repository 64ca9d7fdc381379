"""Text for a terminal, which may hold names from files."""

import sys
from pathlib import Path
from typing import TextIO

from corundum.ir.errors import CorundumError


class CommandError(CorundumError):
    """A command cannot do what it was asked with the files that it was given."""


def refuse_existing(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise CommandError(f"{path} exists. Give --force to replace it.")


def printable(text: object) -> str:
    """With escapes for what a terminal would obey instead of showing, and for the bytes of a name that are no text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def shown_by(stream: TextIO, text: str) -> str:
    """`printable`, and with escapes for what the stream's encoding lacks too."""
    encoding = stream.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def say(*lines: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    for line in lines:
        print(shown_by(stream, line), file=stream, flush=True)


def complain(kind: str, message: object) -> None:
    """An error or a warning, on standard error."""
    say(*f"{kind}: {message}".split("\n"), stream=sys.stderr)


def explained(error: Exception) -> str:
    return f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
