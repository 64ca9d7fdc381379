"""What a reader leaves out of the user's data, and why."""

import logging
from collections.abc import Iterator
from pathlib import Path

log = logging.getLogger(__name__)


class Omissions:
    """Each is logged once, and kept for the summary of the data."""

    def __init__(self, source: str | Path) -> None:
        self._source, self._notes = source, dict[str, None]()

    def add(self, what: str, why: str) -> None:
        if (note := f"{what}, as {why}") not in self._notes:
            self._notes[note] = None
            log.warning("%s: left out %s.", self._source, note)

    def extend(self, others: "Omissions") -> None:
        self._notes |= others._notes

    def __iter__(self) -> Iterator[str]:
        return iter(self._notes)
