"""The line between data that is kept in memory and data that streams."""

import tempfile
from collections.abc import Iterable, Iterator
from io import BytesIO
from math import prod
from typing import IO

import numpy as np

from corundum.ir.dtypes import Array, DType

BUDGET = 1 << 30
"""The most bytes that one array of a dataset, or one dataset's decoded images, may take in memory."""
_PART_ELEMENTS = 1 << 18


def collect(parts: Iterable[Array], dtype: DType) -> Array:
    """All their elements in one flat array, which is mapped from a temporary file if it outgrows the budget."""
    store: IO[bytes] = BytesIO()
    for part in parts:
        store.write(np.ascontiguousarray(part, dtype).data)
        if isinstance(store, BytesIO) and store.tell() > BUDGET:
            content, store = store.getbuffer(), tempfile.TemporaryFile()  # noqa: SIM115
            store.write(content)
            del content
    if isinstance(store, BytesIO):
        return np.frombuffer(store.getbuffer(), dtype)
    with store:  # The map outlives the file.
        return np.memmap(store, dtype, "r")


def in_parts(rows: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Runs of `rows`, whose samples have this shape, that are small enough to compute with in float64."""
    length = max(1, _PART_ELEMENTS // max(1, prod(shape)))
    return (rows[start : start + length] for start in range(0, len(rows), length))
