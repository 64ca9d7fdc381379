"""MXNet's error, the kind of it that a damaged file raises, what helps to raise them, and its folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np

from corundum.ir.errors import CorundumError, FormatError

__all__ = ["MXNetError"]

PathLike: TypeAlias = str | os.PathLike[str]

numeric_types = (float, int, np.generic)
"""Scripts import it for layers of their own."""


class MXNetError(CorundumError, RuntimeError):
    """An operator, an array or a graph was used wrongly."""


class MXNetFormatError(MXNetError, FormatError):
    """A file is damaged, or is not what it should be."""


def data_dir() -> str:
    """Where MXNet kept its downloads."""
    usual = Path(os.environ["APPDATA"], "mxnet") if os.name == "nt" else Path("~/.mxnet").expanduser()
    return os.environ.get("MXNET_HOME", str(usual))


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
