"""Internal: the line of the user's code that an error points to."""

import linecache
import sys
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from corundum.libraries import is_library


class SourceLocation(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"  {Path(self.file).name}:{self.number}    {linecache.getline(self.file, self.number).strip()}"


def user_location() -> SourceLocation | None:
    """The innermost line of the call stack that is neither ours nor a library's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return None if frame is None else SourceLocation(frame.f_code.co_filename, frame.f_lineno)
