"""What the forward and backward kernels of a recurrence share: the time loop, its partition and its buffers.

A *round* is one stage of one time step: the work between two barriers. A chunk has some samples and some *groups* of
units, each as wide as a panel of the packed weights. For a group it runs a GEMM for each gate, then the cell.

The *carry*, `[2, batch, slots, pitch]` in the compute dtype, is double-buffered: each round reads one half and writes
the other. Its slots start on cache lines, so there is no false sharing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, call_microkernel
from corundum.backends.cpu.kernels.gemm.partition import segment_bytes
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import CACHE_LINE
from corundum.backends.dsl.value import Index, Register
from corundum.ir.primitive import Primitive
from corundum.primitives.nn.cells import Cell


def apply_formula(primitive: Primitive, *operands: Any) -> Any:
    return primitive.formula(*operands)


@dataclass(frozen=True)
class TimeLoop:
    """The steps, the batch, the direction and the order of those axes are arguments, so they cost no new code."""

    cell: Cell
    units: int
    microkernel: Microkernel
    masked: bool
    epsilon: float | None
    saved_count: int
    """The values per unit that each step saves for the backward pass, or zero."""

    @property
    def slots(self) -> int:
        return self.cell.carried

    @property
    def weight_bytes(self) -> int:
        return self.cell.gates * self.units**2 * self.microkernel.dtype.itemsize

    @property
    def line(self) -> int:
        return CACHE_LINE // self.microkernel.dtype.itemsize

    @property
    def pitch(self) -> int:
        return round_up(round_up(self.units, self.microkernel.columns), self.line)

    @property
    def stride(self) -> int:
        """From one sample's carry to the next: an odd count of cache lines, which avoids set conflicts."""
        return (ceil_divide(self.slots * self.pitch, self.line) | 1) * self.line


class RecurrenceChunk:
    """One chunk's samples and units."""

    def __init__(self, k: Kernel, args: KernelArguments, loop: TimeLoop) -> None:
        self.k, self.args, self.loop = k, args, loop
        (outer, inner), rows_outside = unravel(args.chunk, [args.inner_blocks]), args.rows_outside != 0
        row_block, column_block = rows_outside.select(outer, inner), rows_outside.select(inner, outer)
        self.top, self.left = row_block * args.pieces[0], column_block * args.pieces[1]
        self.rows = (args.batch - self.top).minimum(args.pieces[0])
        self.right = (self.left + args.pieces[1]).minimum(loop.units)
        self.scratch, self.prefetches = Scratch(args, loop.microkernel.dtype), PrefetchQueue(k, args)
        self.table = self.scratch.addresses(self.rows)
        with k.loop(self.rows) as row:
            self.table.store(row, self.carry(k.index(0), row).address)

    def rounds(self) -> Any:
        """The loop over the rounds in one launch: all of them if the chunk has all the units, or else one."""
        first = self.args.round * self.args.rounds_each
        return self.k.loop(first, first + self.args.rounds_each)

    def widths(self, column: Register) -> Iterator[int]:
        """The caller's loop body is emitted for a whole group, and for the last one if that is narrower."""
        whole, rest = divmod(self.loop.units, self.loop.microkernel.columns)
        if whole:
            with self.k.when(column < whole * self.loop.microkernel.columns):
                yield self.loop.microkernel.columns
        if rest:
            with self.k.when(column == whole * self.loop.microkernel.columns):
                yield rest

    def step(self, round_: Register) -> Any:
        return self.args.first_step + round_ // len(self.loop.cell.stages) * self.args.direction

    def active(self, step: Register, row: Register) -> Any:
        return step < self.args.lengths.load(self.top + row) if self.loop.masked else None

    def carry(self, round_: Register, row: Index) -> Any:
        """The carry of one of the chunk's samples, as that round finds it."""
        return self.args.carry + (round_ % 2 * self.args.batch + self.top + row) * self.loop.stride

    def at(self, sequence: Pointer, fields: int, step: Register, row: Index) -> Any:
        """One step of one of the chunk's samples, in a sequence that is `fields` times as wide as the state."""
        position = step * self.args.strides[0] + (self.top + row) * self.args.strides[1]
        return sequence + position * (fields * self.loop.units)

    def enqueue_prefetches(
        self, sequence: Pointer, fields: int, wanted: Sequence[int], step: Register, column: Register
    ) -> None:
        """Prefetch a group's piece of the `wanted` fields of a sequence during its GEMMs."""
        start, stride = self.at(sequence, fields, step, 0) + column, self.args.strides[1] * (fields * self.loop.units)
        lines = range(0, self.loop.microkernel.columns, CACHE_LINE // sequence.dtype.itemsize)
        with self.k.loop(wanted[0], wanted[-1] + 1) as field:
            for line in (start + (field * self.loop.units + offset) for offset in lines):
                with self.k.when(self.rows > 1):
                    self.prefetches.enqueue_column(line, self.rows, stride)
                with self.k.when(self.rows == 1):  # On one row, the microkernel issues no prefetches.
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
        k, args, units, width = self.k, self.args, self.loop.units, self.loop.microkernel.columns
        matrix = round_up(units, width) * units
        first = args.weight + (gate * matrix + column * units)
        following = (args.weight + (gates[0] * matrix + (column + width) * units)).unless(
            gate < gates[-1], first + matrix
        )
        most = segment_bytes(self.k.target) // (width * self.loop.microkernel.dtype.itemsize)
        segment = round_up(ceil_divide(units, ceil_divide(units, most)), self.loop.line)
        once = self.rows <= self.loop.microkernel.rows  # One register tile reads its panel once, in order.
        length = once.select(k.index(units), segment)
        shift = round_ % 2 * args.batch * self.loop.stride + slot * self.loop.pitch
        with k.loop(0, units, length) as start:
            b = first + start * width
            ahead = following.unless(start + length < units, b + length * width)
            ahead = ahead.unless(once, b)
            k_size = (units - start).minimum(length)
            block = MicrokernelArguments(
                self.rows, self.table, b, out, stride, k_size, ahead, start + int(add), shift=shift + start
            )
            call_microkernel(k, args, self.prefetches, block)
