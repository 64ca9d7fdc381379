"""The list of steps that a group of nodes is lowered into."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from corundum.backends.cpu.dsl.target import Target
from corundum.backends.cpu.runtime.launch import Arguments, Chunked, Launch
from corundum.compiler.plan import Buffer, Place, Role, Step
from corundum.ir.dtypes import DType, Number
from corundum.ir.spec import Shape, Spec, dense_strides

CHUNKS = 64
"""What a large kernel is cut into, however many threads there are, so that its sums are always the same."""
CHUNK_ELEMENTS = 8192
"""The least that is worth handing to another thread, for a kernel that is bound by memory."""
CHUNK_FLOPS = 600_000
"""The same, for one that is bound by arithmetic."""


def ceil_divide(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    return ceil_divide(amount, unit) * unit


def chunks_for(work: int, least: int = CHUNK_ELEMENTS) -> int:
    return min(max(work // least, 1), CHUNKS)


def cut(length: int, pieces: int, unit: int = 1) -> tuple[int, int]:
    """A piece's length in whole units, and the count of pieces: at least as many as asked for, if there are units."""
    piece = max(ceil_divide(length, unit) // pieces, 1) * unit
    count = ceil_divide(length, piece)
    return round_up(ceil_divide(length, count), unit), count


def filled(number: Number, dtype: DType, shape: Shape = ()) -> Place:
    array = np.full(shape, number, dtype)
    return Place(Buffer(array.nbytes, Role.CONSTANT, constant=array), Spec(shape, dtype), dense_strides(shape))


def restride(place: Place, *axes: tuple[int, int], offset: int = 0) -> Place:
    """The same memory under other axes, each a length and a stride."""
    shape, strides = tuple(length for length, _ in axes), tuple(step if length > 1 else 0 for length, step in axes)
    return Place(place.buffer, place.spec.with_shape(shape), strides, place.offset + offset)


def axes_of(place: Place) -> list[tuple[int, int]]:
    return list(zip(place.shape, place.strides, strict=True))


class Steps(list[Step]):
    def __init__(self, target: Target, winograd: bool) -> None:
        super().__init__()
        self.target, self.winograd = target, winograd

    def launch(
        self,
        label: str,
        kernel: Chunked,
        arguments: Arguments,
        chunks: int,
        writes: Iterable[Place],
        rounds: int = 1,
        **details: Any,
    ) -> None:
        """Every place among the arguments is read, unless it is in `writes`."""
        launch, written = Launch(kernel, arguments, rounds), tuple(writes)
        reads = tuple(place for place in launch.flat() if isinstance(place, Place) and place not in written)
        self.append(Step(label, reads, written, launch, chunks=chunks, **details))
