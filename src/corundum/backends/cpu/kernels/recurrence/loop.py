"""What the kernels of a recurrence share: the rounds, a chunk's share of each, and where its values lie.

A round is one stage of one time step. A chunk has some samples and some *groups* of units, each as wide as a panel of
the packed weights. For a group it multiplies by the panel of each gate, then runs the cell on those products.

Rounds talk through the *carry*, `[2, batch, slots, pitch]` in the working dtype: each reads one half and writes the
other. Its slots start on cache lines, so no two chunks write to the same line.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.target import CACHE_LINE
from corundum.backends.codegen.value import Index, Register
from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, multiply_block
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.ir.primitive import Primitive
from corundum.primitives.nn.cells import Cell

_SEGMENT_BYTES = 24 << 10  # Of a panel, which stays in the first cache while the rows pass.


def formula(primitive: Primitive, *operands: Any) -> Any:
    return primitive.formula(*operands)


@dataclass(frozen=True)
class Loop:
    """The steps, the batch, the direction and the order of those axes are arguments, so they cost no new code."""

    cell: Cell
    units: int
    tile: Microkernel
    masked: bool
    epsilon: float | None
    notes: int
    """The values per unit in the record, or zero if none is kept."""

    @property
    def slots(self) -> int:
        return self.cell.carried

    @property
    def weight_bytes(self) -> int:
        return self.cell.gates * self.units**2 * self.tile.dtype.itemsize

    @property
    def line(self) -> int:
        return CACHE_LINE // self.tile.dtype.itemsize

    @property
    def pitch(self) -> int:
        return round_up(round_up(self.units, self.tile.columns), self.line)

    @property
    def stride(self) -> int:
        """From one sample's carry to the next: an odd count of lines, which spreads over the cache."""
        return (ceil_divide(self.slots * self.pitch, self.line) | 1) * self.line


class Share:
    """One chunk's samples and units."""

    def __init__(self, k: Kernel, given: KernelArguments, loop: Loop) -> None:
        self.k, self.given, self.loop = k, given, loop
        (outer, inner), rows_outside = unravel(given.chunk, [given.inner_blocks]), given.rows_outside != 0
        row_block, column_block = rows_outside.select(outer, inner), rows_outside.select(inner, outer)
        self.top, self.left = row_block * given.pieces[0], column_block * given.pieces[1]
        self.rows = (given.batch - self.top).minimum(given.pieces[0])
        self.right = (self.left + given.pieces[1]).minimum(loop.units)
        self.scratch, self.wishes = Scratch(given, loop.tile.dtype), PrefetchQueue(k, given)
        self.table = self.scratch.addresses(self.rows)
        with k.loop(self.rows) as row:
            self.table.store(row, self.carry(k.index(0), row).address)

    def rounds(self) -> Any:
        """The loop over the rounds in one launch: all of them if the chunk has all the units, or else one."""
        first = self.given.round * self.given.rounds_each
        return self.k.loop(first, first + self.given.rounds_each)

    def widths(self, column: Register) -> Iterator[int]:
        """The caller's loop body is emitted for a whole group, and for the last one if that is narrower."""
        whole, rest = divmod(self.loop.units, self.loop.tile.columns)
        if whole:
            with self.k.when(column < whole * self.loop.tile.columns):
                yield self.loop.tile.columns
        if rest:
            with self.k.when(column == whole * self.loop.tile.columns):
                yield rest

    def step(self, round_: Register) -> Any:
        return self.given.first_step + round_ // len(self.loop.cell.stages) * self.given.direction

    def active(self, step: Register, row: Register) -> Any:
        return step < self.given.lengths.load(self.top + row) if self.loop.masked else None

    def carry(self, round_: Register, row: Index) -> Any:
        """The carry of one of the chunk's samples, as that round finds it."""
        return self.given.carry + (round_ % 2 * self.given.batch + self.top + row) * self.loop.stride

    def at(self, sequence: Pointer, parts: int, step: Register, row: Index) -> Any:
        """One step of one of the chunk's samples, in a sequence that is `parts` times as wide as the state."""
        position = step * self.given.strides[0] + (self.top + row) * self.given.strides[1]
        return sequence + position * (parts * self.loop.units)

    def wish(self, sequence: Pointer, parts: int, wanted: Sequence[int], step: Register, column: Register) -> None:
        """Have a group's piece of the `wanted` parts of a sequence fetched during its products."""
        start, stride = self.at(sequence, parts, step, 0) + column, self.given.strides[1] * (parts * self.loop.units)
        lines = range(0, self.loop.tile.columns, CACHE_LINE // sequence.dtype.itemsize)
        with self.k.loop(wanted[0], wanted[-1] + 1) as part:
            for line in (start + (part * self.loop.units + offset) for offset in lines):
                with self.k.when(self.rows > 1):
                    self.wishes.add_column(line, self.rows, stride)
                with self.k.when(self.rows == 1):  # So short a tile grants no wishes.
                    line.prefetch()

    def multiply(
        self,
        round_: Register,
        slot: Index,
        gates: range,
        gate: Register,
        column: Register,
        out: Pointer,
        stride: int,
        add: bool,
    ) -> None:
        """`out (+)= carry[slot] @ weight[gate]` for one group. The weight is `[gates, groups, units, columns]`."""
        k, given, units, width = self.k, self.given, self.loop.units, self.loop.tile.columns
        matrix = round_up(units, width) * units
        first = given.weight + (gate * matrix + column * units)
        following = (given.weight + (gates[0] * matrix + (column + width) * units)).unless(
            gate < gates[-1], first + matrix
        )
        most = _SEGMENT_BYTES // (width * self.loop.tile.dtype.itemsize)
        segment = round_up(ceil_divide(units, ceil_divide(units, most)), self.loop.line)
        once = self.rows <= self.loop.tile.rows  # One tile reads its panel once, in order.
        length = once.select(k.index(units), segment)
        shift = round_ % 2 * given.batch * self.loop.stride + slot * self.loop.pitch
        with k.loop(0, units, length) as start:
            b = first + start * width
            ahead = following.unless(start + length < units, b + length * width)
            ahead = ahead.unless(once, b)
            depth = (units - start).minimum(length)
            block = MicrokernelArguments(
                self.rows, self.table, b, out, stride, depth, ahead, start + int(add), shift=shift + start
            )
            multiply_block(k, given, self.wishes, block)
