"""Cutting a product into chunks, and its depth into pieces that fit the cache."""

from itertools import product
from typing import Any, NamedTuple

from corundum.backends.codegen.value import Register
from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.cpu.kernels.gemm.microkernel import TABLE_ROWS, Microkernel
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, chunks_for, cut

_COUNTS = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 64)
SHARED_BY = 4
"""If so many chunks need the same block of an operand, it is copied once for all of them."""

# Cycles for each element.
_PART_COST = 0.6  # A part's result is written and read again.
_COPY_COST = 0.4
_READ_COST = 0.04  # Reading an operand again is mostly hidden behind the products.


class Partition(NamedTuple):
    """Each is the length of a piece and the count of pieces; the depth has only the count."""

    rows: tuple[int, int]
    columns: tuple[int, int]
    parts: int


def partition(
    tile: Microkernel,
    groups: int,
    rows: int,
    columns: int,
    depth: int,
    most_parts: int,
    copied: tuple[int, int] | None = None,
    packs: bool = False,
) -> Partition:
    """Enough chunks with the least traffic.

    If the operands are `copied`, that bounds a chunk's rows and columns. If a chunk `packs` its own panels, each block
    of rows pays for that.
    """
    wanted = ceil_divide(chunks_for(2 * groups * max(rows, tile.rows) * columns * depth, CHUNK_FLOPS), groups)
    most_rows, most_columns = copied or (rows, columns)
    row_cuts = {cut(rows, max(count, ceil_divide(rows, most_rows)), tile.rows) for count in _COUNTS}
    column_cuts = {cut(columns, max(count, ceil_divide(columns, most_columns)), tile.columns) for count in _COUNTS}

    def reading(times: int) -> float:
        return times * _READ_COST + (min(times, SHARED_BY - 1) * _COPY_COST if copied else 0)

    def option(row_cut: tuple[int, int], column_cut: tuple[int, int]) -> tuple[int, int, int, float, Partition]:
        blocks = row_cut[1] * column_cut[1]
        parts = min(ceil_divide(wanted, blocks), max(most_parts, 1))
        cycles = depth * (rows * reading(column_cut[1]) + columns * reading(row_cut[1]))
        cycles += _PART_COST * parts * rows * columns if parts > 1 else 0
        # A quarter of the chunks are better than packing every panel once more.
        missing = max(wanted - blocks * parts, 0)
        packings = max(row_cut[1], ceil_divide(rows, TABLE_ROWS)) if packs else 0
        return max(missing - wanted * 3 // 4, 0), packings, missing, cycles, Partition(row_cut, column_cut, parts)

    return min(option(*cuts) for cuts in product(row_cuts, column_cuts))[-1]


class Segments(NamedTuple):
    """Pieces of `taps` runs of `length` elements: each is several whole runs, or a part of one."""

    taps: int
    length: int
    taps_each: Any
    length_each: Any
    """Numbers, or values if the cut is chosen at run time."""

    @classmethod
    def of(cls, taps: int, length: int, most: int, unit: int) -> "Segments":
        if length <= most:
            return cls(taps, length, ceil_divide(taps, ceil_divide(taps, most // length)), length)
        return cls(taps, length, 1, round_up(ceil_divide(length, ceil_divide(length, most)), unit))

    @property
    def per_tap(self) -> Any:
        return (self.length_each + (self.length - 1)) // self.length_each

    @property
    def total(self) -> Any:
        return (self.taps_each + (self.taps - 1)) // self.taps_each * self.per_tap

    def piece(self, number: Register) -> tuple[Register, Register, Register, Register]:
        """The first tap, the count of taps, the first element in each and the count of elements."""
        tap, start = number // self.per_tap * self.taps_each, number % self.per_tap * self.length_each
        return tap, (self.taps - tap).minimum(self.taps_each), start, (self.length - start).minimum(self.length_each)
