"""The arrays in .npy and .npz files. Nothing is unpickled, and what is large is mapped, not read."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from corundum.data import memory
from corundum.ir.dtypes import Array, uint8
from corundum.ir.errors import FormatError

_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


def array_names(path: Path) -> list[str]:
    """Of the arrays in a .npz file."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def read_array(path: Path, name: str | None = None) -> Array:
    """The array in a .npy file, or the one called `name` in a .npz file."""
    with _reading(path):
        if name is None:
            with path.open("rb") as file:
                return _parse(file, str(path), path.stat().st_size > memory.BUDGET)
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
            return _parse(member, f"{path}, array {name!r},", False)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    path.open("rb").close()  # After this, an OSError is a seek to where damage points.
    try:
        yield
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # Each decompressor has an error class of its own, and Python keeps gaining them.
        raise FormatError(f"{path} cannot be read as NumPy's {path.suffix}: {str(error).rstrip('.'):.200}.") from None


def _parse(file: IO[bytes], name: str, mapped: bool) -> Array:
    """NumPy's own reader takes all the memory that a header claims, before it finds that the file is shorter."""
    if (version := npy.read_magic(file)) not in _HEADER_READERS:
        raise FormatError(f"{name} is in version {version[0]} of NumPy's format, which is not for plain arrays.")
    shape, fortran, dtype = _HEADER_READERS[version](file)
    if dtype.kind not in "biufSU":
        held = "Python objects, which are never unpickled" if dtype.hasobject else str(dtype)
        raise FormatError(f"{name} holds {held}. Save numbers or text, such as array.astype(float) or .astype(str).")
    if mapped:
        content: Array = np.memmap(file, uint8, "r", file.tell())
    else:
        content = memory.collect((np.frombuffer(part, uint8) for part in iter(lambda: file.read(1 << 22), b"")), uint8)
    if len(content) != (size := prod(shape) * dtype.itemsize):
        raise FormatError(f"{name} is damaged: {dtype.name}{list(shape)} is {size:,} bytes, not {len(content):,}.")
    return content.view(dtype).reshape(shape, order="F" if fortran else "C")
