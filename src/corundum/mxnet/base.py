"""MXNet's error, the kind of it that a damaged file raises, and what helps to raise them."""

import os
from collections.abc import Sequence
from typing import TypeAlias

from corundum.ir.errors import CorundumError, FormatError

__all__ = ["MXNetError"]

PathLike: TypeAlias = str | os.PathLike[str]


class MXNetError(CorundumError, RuntimeError):
    """An operator, an array or a graph was used wrongly."""


class MXNetFormatError(MXNetError, FormatError):
    """A file is damaged, or is not what it should be."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise MXNetError(problem)


def some_of(names: Sequence[str], most: int = 8) -> str:
    """For a message: the first few names, and a count of the others."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
