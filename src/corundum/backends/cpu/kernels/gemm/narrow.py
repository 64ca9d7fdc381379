"""Weights that stay narrow in their panels, and become float32 only in registers or in the core's own cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.cpu.kernels.gemm.blocks import ScratchBlocks
from corundum.backends.cpu.kernels.gemm.microkernel import Accumulators, Microkernel, copy_to_panels
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import HALF_PRECISION, DType, float32, int32, uint8
from corundum.ir.spec import Spec, dense_strides
from corundum.ir.symbolic import upper_bound

_FEW_ROWS = 4
"""For no more, a weight is widened each time that it is used."""
_NIBBLES = 8  # In a word.
_CHAINS = 8


@dataclass(frozen=True)
class NarrowMicrokernel(Microkernel):
    """For panels of float16, bfloat16 or int8."""

    stored: DType = float32

    @property
    def b(self) -> DType:
        return self.stored

    def widen(self, k: Kernel, b: Pointer, out: Pointer) -> None:
        """One step of a panel."""
        out.store(0, b.load(0, self.columns).astype(self.dtype))


@dataclass(frozen=True)
class Int4Microkernel(NarrowMicrokernel):
    """A step is one group. Its panel holds a row of `stored` scales, then rows of words of 8 values along K."""

    group: int = 32
    unroll = 1

    @property
    def depth(self) -> int:  # type: ignore[override]
        return self.group

    @property
    def b(self) -> DType:
        return uint8

    def panel_size(self, k_size: Any) -> Any:
        return k_size // self.group * (self.columns * (self.stored.itemsize + self.group // 2))

    def _scales(self, b: Pointer) -> dict[int, Register]:
        return {
            j: b.cast(self.stored).load(j, self.lanes).astype(self.dtype) for j in range(0, self.columns, self.lanes)
        }

    def _values(self, k: Kernel, b: Pointer) -> Iterator[tuple[Index, int, int, Register]]:
        """Each vector of a group, after its word's position along K, its place in that word, and its column."""
        words = (b + self.columns * self.stored.itemsize).cast(int32)
        for (word,) in k.grid([self.group // _NIBBLES], unroll=4):
            row = {j: words.load(word * self.columns + j, self.lanes) for j in range(0, self.columns, self.lanes)}
            for nibble, (j, vector) in product(range(_NIBBLES), row.items()):
                yield word * _NIBBLES, nibble, j, (vector << (28 - 4 * nibble) >> 28).astype(self.dtype)

    def widen(self, k: Kernel, b: Pointer, out: Pointer) -> None:
        scales = self._scales(b)
        for first, nibble, j, values in self._values(k, b):
            out.store((first + nibble) * self.columns + j, values * scales[j])

    def add_outer_product(
        self, k: Kernel, accumulators: Accumulators, a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        chains, zeros = max(_CHAINS // len(accumulators), 1), k.constant(0, self.dtype, self.lanes)
        sums = {cell: [k.variable(zeros) for _ in range(chains)] for cell in accumulators}
        for first, nibble, j, values in self._values(k, b):
            for i, start in enumerate(a):
                total = sums[i, j][nibble % chains]
                total.value = values.multiply_add(start.load(offset + first + nibble), total.value)
        scales = self._scales(b)
        for (i, j), (first_sum, *others) in sums.items():
            whole = sum((each.value for each in others), first_sum.value)
            accumulators[i, j].value = whole.multiply_add(scales[j], accumulators[i, j].value)

    def pack_groups(self, instructions: InstructionList, values: BufferView, scales: BufferView) -> BufferView:
        """`values` and `scales` have a row for each column of the product."""
        (columns, groups), (across, down), words = scales.shape, values.strides, self.group // _NIBBLES
        shape = (ceil_divide(columns, self.columns), groups, self.panel_size(self.group))
        packed, size, (panel, step, _) = BufferView.new(Spec(shape, uint8)), self.stored.itemsize, dense_strides(shape)
        axes = [(groups, scales.strides[1], step // size)]
        as_scales = packed._replace(spec=packed.spec.with_dtype(self.stored))
        copy_to_panels(
            instructions, scales, as_scales, axes, (columns, scales.strides[0], 1), self.columns, panel // size
        )
        axes = [(groups, 4 * words * down, step), (words, 4 * down, 4 * self.columns), (4, down, 1)]
        as_words = packed._replace(offset=self.columns * size)
        copy_to_panels(instructions, values, as_words, axes, (columns, across, 4), self.columns, panel)
        return packed


@dataclass(frozen=True)
class Widening:
    """In the place of `FusedPacking`: it widens a segment of a narrow panel once, for all the rows of a block."""

    narrow: NarrowMicrokernel
    k_size: int

    def _start(self, b: Pointer, k_index: Register, column: Register) -> Pointer:
        size = self.narrow.panel_size
        offset: Register = column // self.narrow.columns * size(self.k_size) + size(k_index)
        return b + offset

    def pack(
        self, blocks: ScratchBlocks, b: Pointer, k_index: Register, k_size: Register, column: Register, panel: Pointer
    ) -> None:
        narrow, start = self.narrow, self._start(b, k_index, column)
        with blocks.k.loop(k_size // narrow.depth) as step:
            source = start + step * narrow.panel_size(narrow.depth)
            narrow.widen(blocks.k, source, panel + step * (narrow.depth * narrow.columns))

    def enqueue_prefetches(
        self, blocks: ScratchBlocks, b: Pointer, k_index: Register, k_size: Register, column: Register
    ) -> None:
        blocks.prefetches.enqueue(self._start(b, k_index, column), self.narrow.panel_size(k_size))


def for_rows(narrow: NarrowMicrokernel, rows: int, k_size: int) -> tuple[Microkernel, Widening | None]:
    """The microkernel for so many rows, and what is to widen its panels. Both ways read the same packed weights."""
    if upper_bound(rows) <= _FEW_ROWS:
        return replace(narrow, rows=min(narrow.rows, _FEW_ROWS), in_flight=_CHAINS), None
    return Microkernel(narrow.dtype, narrow.rows, narrow.vectors, narrow.lanes), Widening(narrow, k_size)


def packed_weights(
    instructions: InstructionList, b: BufferView, dtype: DType, rows: int, batch_axes: int
) -> tuple[BufferView, Microkernel, Widening | None]:
    """Pack `b` for a product in `dtype`. Half precision stays so if it is packed once, and kept."""
    if b.spec.dtype not in HALF_PRECISION or not b.buffer.frozen:
        plain = Microkernel.for_columns(instructions.target, dtype, b.shape[-1])
        return plain.pack(instructions, b, batch_axes), plain, None
    narrow = replace(NarrowMicrokernel.for_columns(instructions.target, dtype, b.shape[-1]), stored=b.spec.dtype)
    return narrow.pack(instructions, b, batch_axes), *for_rows(narrow, rows, prod(b.shape[batch_axes:-1]))
