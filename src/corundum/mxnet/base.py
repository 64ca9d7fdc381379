"""MXNet's error, the kind of it that a damaged file raises, and what helps to raise them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def reading(where: str = "") -> Iterator[None]:
    """Raise what goes wrong with a file as MXNet would, after the words `where`."""
    try:
        yield
    except FormatError as error:
        raise MXNetFormatError(f"{where}{error}") from None
    except OSError as error:
        raise MXNetError(f"{where}{error}") from error
