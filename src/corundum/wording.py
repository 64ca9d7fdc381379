"""Internal: phrases that the messages of several layers share."""

import re
from collections.abc import Callable, Iterable

installer: Callable[[str], str] = 'pip install ".[{}]"'.format
"""The command that installs an extra. `run.py`, whose environment is not the shell's, puts its own here."""


def quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some_of(names: Iterable[str], most: int = 8) -> str:
    """The first few names, and a count of the others."""
    shown = list(names)
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def listed(names: Iterable[object], most: int = 12) -> str:
    """`some_of` in quotation marks, for names from a user's file."""
    return some_of(map(repr, names), most)


def install(extra: str) -> str:
    """The sentence that says how to get an optional dependency."""
    return f"Install it with: {installer(extra)}"


def extra_named_in(message: str) -> str | None:
    """The extra that a message says to `install`, if any."""
    found = re.search(re.escape(install("EXTRA")).replace("EXTRA", r"([\w-]+)"), message)
    return found[1] if found else None
