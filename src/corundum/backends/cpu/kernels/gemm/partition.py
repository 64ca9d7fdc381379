"""Partitions a GEMM into chunks along M, N and K (split-K), and K into segments that fit the cache."""

from itertools import product
from typing import Any, NamedTuple

from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.cpu.kernels.gemm.microkernel import INDIRECTION_ROWS, Microkernel
from corundum.backends.cpu.kernels.instructions import (
    CHUNK_FLOPS,
    chunks_for,
    cut,
    cut_evenly,
    makespan,
    outnumber_chunks,
)
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Register
from corundum.ir.symbolic import upper_bound

_COUNTS = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 64)
_CHUNK_WEIGHTS = 48 << 10
SHARED_BY = 4
"""If so many chunks need the same block of an operand, it is copied once for all of them."""

# Cycles for each element.
_SPLIT_COST = 0.6  # A split's partial result is written and read again.
_COPY_COST = 0.4
_READ_COST = 0.04  # Reading an operand again is mostly hidden behind the FMAs.
_SHARING_COST = 0.1  # Less so, where many cores read at once.
_CHUNK_COST = 1000  # For each chunk.


class Partition(NamedTuple):
    """For the rows and the columns, the length of a piece and the count of pieces; and the split-K factor."""

    rows: tuple[int, int]
    columns: tuple[int, int]
    splits: int


def partition(
    microkernel: Microkernel,
    groups: int,
    rows: int,
    columns: int,
    k_size: int,
    most_splits: int,
    copied: tuple[int, int] | None = None,
    packs: bool = False,
) -> Partition:
    """Enough chunks with the least traffic.

    If the operands are `copied`, that bounds a chunk's rows and columns. If a chunk `packs` its own panels, each block
    of rows pays for that. Symbolic sizes count as their upper bounds.
    """
    lengths = rows, columns
    groups, rows, columns, k_size = map(upper_bound, (groups, *lengths, k_size))
    wanted = ceil_divide(chunks_for(2 * groups * max(rows, microkernel.rows) * columns * k_size, CHUNK_FLOPS), groups)
    if not microkernel.is_plain:  # With few rows, the time goes into reading the weights.
        wanted = max(wanted, chunks_for(columns * k_size, _CHUNK_WEIGHTS))
    most_rows, most_columns = copied or (rows, columns)
    row_cuts = {cut(rows, max(count, ceil_divide(rows, most_rows)), microkernel.rows) for count in _COUNTS}
    column_cuts = {
        cut(columns, max(count, ceil_divide(columns, most_columns)), microkernel.columns) for count in _COUNTS
    }

    def reading(times: int) -> float:
        return times * _READ_COST + (min(times, SHARED_BY - 1) * _COPY_COST if copied else 0)

    def option(row_cut: tuple[int, int], column_cut: tuple[int, int]) -> tuple[int, int, int, float, Partition]:
        blocks = row_cut[1] * column_cut[1]
        splits = min(ceil_divide(wanted, blocks), max(most_splits, 1))
        cycles = k_size * (rows * reading(column_cut[1]) + columns * reading(row_cut[1]))
        cycles += _SPLIT_COST * splits * rows * columns if splits > 1 else 0
        # A quarter of the chunks are better than packing every panel once more.
        missing = max(wanted - blocks * splits, 0)
        packings = max(row_cut[1], ceil_divide(rows, INDIRECTION_ROWS)) if packs else 0
        return max(missing - wanted * 3 // 4, 0), packings, missing, cycles, Partition(row_cut, column_cut, splits)

    (row_piece, _), (column_piece, _), splits = min(option(*cuts) for cuts in product(row_cuts, column_cuts))[-1]
    return Partition(
        cut_evenly(lengths[0], row_piece, microkernel.rows),
        cut_evenly(lengths[1], column_piece, microkernel.columns),
        splits,
    )


def refined(
    plan: Partition,
    microkernel: Microkernel,
    groups: int,
    rows: int,
    columns: int,
    k_size: int,
    threads: int,
    keeps_rows: bool = False,
    copies: bool = False,
) -> Partition:
    """`plan` with smaller blocks of the result, if many threads finish sooner so. Its splits of K stay.

    With `copies`, a chunk first copies its part of an operand.
    """
    if not outnumber_chunks(threads):
        return plan
    others, depth = upper_bound(groups * plan.splits), upper_bound(k_size) / upper_bound(plan.splits)

    def pieces(length: int, longest: int, unit: int) -> set[int]:
        least = ceil_divide(length, longest)
        counts = range(least, max(least, 4 * threads) + 1)
        return {round_up(ceil_divide(length, count), unit) for count in counts}

    def cycles(pair: tuple[int, int]) -> float:
        height, width = pair
        step = height * width / (2 * microkernel.lanes) + (height + width) * (_COPY_COST if copies else _SHARING_COST)
        chunks = others * ceil_divide(upper_bound(rows), height) * ceil_divide(upper_bound(columns), width)
        return makespan(chunks, depth * step + _CHUNK_COST, threads)

    tallest, widest = upper_bound(plan.rows[0]), upper_bound(plan.columns[0])
    heights = {tallest} if keeps_rows else pieces(upper_bound(rows), tallest, microkernel.rows)
    height, width = min(sorted(product(heights, pieces(upper_bound(columns), widest, microkernel.columns))), key=cycles)
    cut_rows = plan.rows if keeps_rows else cut_evenly(rows, height, microkernel.rows)
    return Partition(cut_rows, cut_evenly(columns, width, microkernel.columns), plan.splits)


def segment_bytes(target: Target) -> int:
    """Of one K segment of a panel, which stays in L1 while the rows pass."""
    return target.l1_bytes * 3 // 4


class Segments(NamedTuple):
    """Segments of K, which is `taps` runs of `length` elements. Each is several whole runs, or a part of one."""

    taps: int
    length: int
    taps_each: Any
    length_each: Any
    """Numbers, or values if the cut is chosen at run time."""

    @classmethod
    def of(cls, taps: int, length: int, most: int, unit: int) -> "Segments":
        """`length` may be symbolic if there is one tap."""
        longest, most = upper_bound(length), upper_bound(most)
        if longest <= most:
            return cls(taps, length, ceil_divide(taps, ceil_divide(taps, most // longest)), longest)
        return cls(taps, length, 1, round_up(ceil_divide(longest, ceil_divide(longest, most)), unit))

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
