"""The text of a `.cfg` file: sections of keys and values, each of which knows its line."""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from corundum.data.decoding import open_text
from corundum.ir.errors import FormatError

_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "soft": "softmax",
}
_LARGEST = 2**31 - 1
"""Darknet reads whole numbers as C's `int`."""
_MOST_LAYERS = 2000
"""A layer takes a thousand times its section's bytes to build. The deepest published network has a fifth of these."""


class Setting(NamedTuple):
    text: str
    line: int


@dataclass(frozen=True)
class Section:
    """A key that is absent has its `default`. A value that is not what was asked for raises, and names its line."""

    kind: str
    file: str
    line: int
    entries: dict[str, Setting]

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def __str__(self) -> str:
        return "".join([f"[{self.kind}]\n", *(f"{key}={entry.text}\n" for key, entry in self.entries.items())])

    def with_value(self, key: str, value: int) -> "Section":
        return replace(self, entries=self.entries | {key: Setting(str(value), self.line)})

    def error(self, problem: str, key: str = "") -> FormatError:
        """At the line of `key`, or at the section's own if it has no such key."""
        if key not in self:
            return _error(self.file, self.line, f"[{self.kind}] {problem}")
        text, line = self.entries[key]
        return _error(self.file, line, f"[{self.kind}] {key}={text:.60}: {problem}")

    def text(self, key: str, default: str) -> str:
        return self.entries[key].text if key in self else default

    def choice(self, key: str, default: str, choices: Collection[str]) -> str:
        if (name := self.text(key, default)) not in choices:
            raise self.error(f"the {key} must be one of {', '.join(choices)}", key)
        return name

    def numbers(self, key: str) -> list[float]:
        found = []
        for part in self.entries[key].text.rstrip(",").split(",") if key in self else ():
            try:
                found.append(float(part))
            except ValueError:
                raise self.error(f"{part!r:.30} is not a number", key) from None
            if not math.isfinite(found[-1]):
                raise self.error(f"{part:.30} is not a finite number", key)
        return found

    def integers(self, key: str) -> list[int]:
        found = self.numbers(key)
        if not all(number.is_integer() for number in found):
            raise self.error("it takes whole numbers", key)
        if any(abs(number) > _LARGEST for number in found):
            raise self.error("that is too large", key)
        return [int(number) for number in found]

    def number(self, key: str, default: float, least: float = -math.inf) -> float:
        return self._only(key, self.numbers(key), least) if key in self else default

    def integer(self, key: str, default: int, least: float = 1) -> int:
        return int(self._only(key, self.integers(key), least)) if key in self else default

    def flag(self, key: str) -> bool:
        return bool(self.integer(key, 0, -math.inf))

    def _only(self, key: str, found: Sequence[float], least: float) -> float:
        if len(found) > 1:
            raise self.error("it takes one number, with a point before any decimals", key)
        if found[0] < least:
            raise self.error(f"it must be at least {least}", key)
        return found[0]

    def refuse(self, harmless: Mapping[str, float | str]) -> None:
        """Raise if any of these keys has another value than the one with which it changes nothing."""
        for key, value in harmless.items():
            if (self.text(key, value) if isinstance(value, str) else self.number(key, value)) != value:
                raise self.error("this would change the result, and is not supported", key)


def _error(file: str, line: int, problem: str) -> FormatError:
    return FormatError(f"{file}, line {line}: {problem}.")


def read_sections(path: Path) -> list[Section]:
    """`[net]`, and then a section for each layer."""
    sections: list[Section] = []
    with open_text(path, errors="replace") as file:  # Only comments have more than ASCII.
        for number, written in enumerate(file, 1):
            if "\0" in written:
                raise _error(str(path), number, "this is not text")
            line = "".join(written.partition("#")[0].partition(";")[0].split())
            if line.startswith("[") and line.endswith("]"):
                sections.append(Section(_ALIASES.get(line[1:-1], line[1:-1]), str(path), number, {}))
                if len(sections) > 1 + _MOST_LAYERS:
                    raise sections[-1].error(f"is one layer too many: the limit is {_MOST_LAYERS}")
            elif line and "=" not in line:
                raise _error(str(path), number, f"{written.strip()!r:.60} is neither a [section] nor a key=value")
            elif line and not sections:
                raise _error(str(path), number, f"{line!r:.60} comes before any section. A cfg begins with [net]")
            elif line:
                _enter(sections[-1], line, number)
    if not sections:
        raise FormatError(f"{path} has no sections. A cfg begins with [net].")
    if sections[0].kind != "net":
        raise sections[0].error("cannot come first. A cfg begins with [net]")
    if len(sections) == 1:
        raise sections[0].error("is followed by no layer")
    return sections


def _enter(section: Section, line: str, number: int) -> None:
    key, _, text = line.partition("=")
    if text and key in section:
        first = section.entries[key]
        problem = f"{key} is repeated. As in Darknet, {key}={first.text} of line {first.line} wins"
        warnings.warn(f"{section.file}, line {number}: {problem}.", stacklevel=4)
    elif text:
        section.entries[key] = Setting(text, number)
