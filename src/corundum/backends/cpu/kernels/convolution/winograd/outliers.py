"""Keeps an outlier, such as a fill value or a NaN, out of the results whose windows do not cover it.

The transforms mix a whole tile, and what a result should not see cancels only up to rounding. So every result of a
tile has an error in proportion to the tile's *magnitude*: its largest value in the Winograd domain. A result that is
far below that magnitude is mostly error, and is computed again directly. Results are judged by their largest filter,
since one filter alone is often near zero by chance.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from corundum.backends.cpu.kernels.convolution.winograd.transforms import POINTS
from corundum.backends.cpu.kernels.gemm.blocks import Matrix
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.ir.dtypes import bool_, float32, int32

LEAST_RATIO = 2.0**-10
"""Of a result to its tile's magnitude. Bytes, from 1 to 255, stay above it."""
_NEAR_OVERFLOW = 2.0**115  # From here on, a transform may overflow where the result does not.

# A pixel that can spread reaches all four inner points of some axis, so on the edges one of those stands for the rest.
# Inside, the whole diagonal is probed, as any one value may be small by chance.
_EDGES = (0, 1), (POINTS - 1, 1), (1, 0), (1, POINTS - 1)
_PROBED_PLANES = [i * POINTS + j for i, j in (*_EDGES, *((i, i) for i in range(1, POINTS - 1)))]


class Magnitudes:
    """The magnitudes of `count` tiles, over all the filters of a chunk. NaN and near overflow count as infinite."""

    def __init__(self, k: Kernel, scratch: Scratch, count: Index, lanes: int) -> None:
        self.k, self.lanes = k, lanes
        # The bits of absolute values sort as those do, with NaN on top.
        self._bits = Matrix(scratch.floats(count * lanes).cast(int32), lanes)

    def clear(self, count: Index) -> None:
        with self.k.loop(count) as tile:
            self._bits.store(tile, 0, self.k.constant(0, int32, self.lanes))

    def include(
        self, count: Index, lanes: int, sums: Matrix, plane: Index, out: Matrix, side: int, cell: Index
    ) -> None:
        """One vector of filters. Each tile has a row of `sums` for each plane, and of `out` for each result."""
        with self.k.loop(count) as tile:
            # Every plane adds to some corner of the result, which so shows an overflow in any of them.
            corners = [i * side + j for i in (0, side - 1) for j in (0, side - 1)]
            probes = [sums.load(tile, plane * number, lanes) for number in _PROBED_PLANES]
            probes += [out.load(tile, cell * number, lanes) for number in corners]
            bits = [abs(probe).bits_as(int32) for probe in probes]
            self._bits.store(tile, 0, reduce(Register.maximum, bits, self._bits.load(tile, 0, lanes)))

    def of(self, tile: Index) -> Any:
        bits = self._bits.load(tile, 0, self.lanes)
        while half := bits.lanes // 2:
            bits = bits.shuffle(range(half)).maximum(bits.shuffle(range(half, 2 * half)))
        magnitude = bits.bits_as(float32)
        return (magnitude < _NEAR_OVERFLOW).select(magnitude, math.inf)


def any_in_row(
    k: Kernel, row: Pointer, columns: tuple[Index, Index], length: int, test: Callable[[Register], Register]
) -> Register:
    """Whether `test` holds somewhere in a range of a row of this `length`. It stops at the first vector that passes."""
    found, column, lanes = k.variable(k.constant(False, bool_)), k.variable(columns[0]), k.target.lanes(float32)
    with k.repeat() as search:
        search.until(found.value | (column.value + lanes > columns[1]))
        found.value = test(row.load(column.value, lanes)).any()
        column.value += lanes
    if length % lanes:
        with k.when(~found.value & (column.value < columns[1])):
            found.value = test(row.load(column.value, length % lanes)).any()
    return found.value


def is_accurate(k: Kernel, row: Pointer, columns: tuple[Index, Index], length: int, magnitude: Register) -> Register:
    """Whether a row of results stands clear of the rounding errors of a tile with this magnitude."""
    return any_in_row(k, row, columns, length, lambda results: abs(results) > magnitude * LEAST_RATIO)


def is_suspect(
    k: Kernel, results: Matrix, rows: int, columns: tuple[Register, Register], length: int, magnitude: Register
) -> Register:
    """A quick test of a whole tile: nearly always, one of the first filters is accurate in all the rows."""
    cleared, lanes = k.variable(magnitude == 0), k.target.lanes(float32)
    for column, count in k.vectors(columns[0], (columns[0] + lanes).minimum(columns[1]), lanes, length):
        least = reduce(Register.minimum, (abs(results.load(row, column, count)) for row in range(rows)))
        cleared.value |= (least > magnitude * LEAST_RATIO).any()
    return ~cleared.value


def is_zero(k: Kernel, row: Pointer, columns: tuple[Index, Index], length: int) -> Register:
    return ~any_in_row(k, row, columns, length, lambda values: values != 0)
