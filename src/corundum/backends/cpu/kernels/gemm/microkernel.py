"""The GEMM microkernel: the register-blocked inner loops, compiled once for each shape and shared by all kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from corundum.backends.common.buffer_views import axes_of, ceil_divide, filled, restride, round_up
from corundum.backends.cpu.kernels.fusion.elementwise import copy
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue, issue_prefetches, issues_left, prefetch_lines
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel, Variable
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import CACHE_LINE, Target
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import DType, int64
from corundum.ir.spec import Spec
from corundum.ir.symbolic import upper_bound

INDIRECTION_ROWS = 144
"""The stride from one tap to the next in an indirection buffer, and so the most rows in one."""

SATURATING_ACCUMULATORS = 8
"""The accumulators that saturate the FMA units: two FMAs start in each cycle, and each takes four."""

PANEL_ROW_BYTES = 2 * CACHE_LINE
"""The preferred width of a panel. Less of a wider one's K fits L1, and there are fewer panels to share out."""

_MOST_ROWS = 8  # Each has its address in a general register.
UNROLL = 4
_STREAMING_ROWS, _STREAM_AHEAD = 2, 4096
"""With so few rows, the wait is for narrow weights to come from memory. They are prefetched so many bytes ahead."""

Accumulators: TypeAlias = dict[tuple[int, int], Variable]
"""By their row and their first column."""


class MicrokernelArguments(NamedTuple):
    """The arguments of `Microkernel`: `out (+)= a @ b`, for any number of rows and one panel of columns.

    K is `taps` runs of `k_size` elements. In tap `t`, row `r` of `a` starts `shift` elements after the address
    `indirection[t * INDIRECTION_ROWS + r]`, and its elements lie `step` apart. `b` is a packed panel.
    """

    rows: Index
    indirection: Any
    b: Any
    out: Any
    out_stride: Index
    k_size: Index
    ahead: Any
    """The next panel, which is prefetched meanwhile; or `b`, if there is none."""
    accumulate: Index = 0
    taps: Index = 1
    shift: Index = 0
    step: Index = 1


def call_microkernel(k: Kernel, args: KernelArguments, prefetches: PrefetchQueue, block: MicrokernelArguments) -> None:
    """Call the launch's microkernel, which issues the queued prefetches as it goes."""
    prefetches.next.value = k.call(args.microkernel, *block, prefetches.next.value, prefetches.end.value)


@dataclass(frozen=True)
class Microkernel:
    """With FMAs. A subclass for other operands says what they are, and what one step along K does with them."""

    dtype: DType
    """Of the accumulators."""
    rows: int
    vectors: int
    lanes: int
    in_flight: int = 1
    """The independent accumulators to keep in flight. With too few rows for that, sets of them interleave over K."""
    depth: ClassVar[int] = 1
    """The elements of K in one step."""
    run: ClassVar[int] = 1
    """How many of them are neighbours in a panel."""
    unroll: ClassVar[int] = UNROLL

    @property
    def a(self) -> DType:
        return self.dtype

    @property
    def b(self) -> DType:
        return self.dtype

    @property
    def is_plain(self) -> bool:
        """Whether its panels have the accumulators' dtype."""
        return self.b == self.dtype

    @staticmethod
    def spare_registers(vectors: int) -> int:
        """Those that a step needs besides the accumulators: here one row of b, and one broadcast of a."""
        return vectors + 1

    def panel_size(self, k_size: Any) -> Any:
        """The elements in so many rows of a panel."""
        return k_size * self.columns

    def interleaved(self, cells: dict[tuple[int, int], Register]) -> dict[tuple[int, int], Register]:
        """From vectors along the rows of the result to the accumulators' own order, or back."""
        return cells

    @classmethod
    def for_columns(cls, target: Target, dtype: DType, columns: int) -> Self:
        """The shape that fills the registers and wastes the least on a matrix of this width."""
        shapes = []
        for vectors in range(1, 5):
            rows = min((target.vector_registers - cls.spare_registers(vectors)) // vectors, _MOST_ROWS)
            shapes.append(cls(dtype, rows, vectors, target.lanes(dtype)))
        return min(
            shapes, key=lambda microkernel: microkernel.cost * round_up(upper_bound(columns), microkernel.columns)
        )

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def cost(self) -> float:
        """The time of one FMA, relative to the peak: loads compete with FMAs, and too few cannot hide their latency."""
        accumulators = self.rows * self.vectors
        wide = self.columns * self.dtype.itemsize > PANEL_ROW_BYTES
        return max(1, 10 / accumulators) + 0.1 * (self.rows + 2 * self.vectors) / accumulators + 0.03 * wide

    @property
    def _lines_ahead(self) -> int:
        """The cache lines of the next panel that an iteration prefetches."""
        return ceil_divide(self.columns * self.dtype.itemsize, CACHE_LINE)

    def emit(self, k: Kernel) -> None:
        *fields, queue, queue_end = k.parameters(len(MicrokernelArguments._fields) + 2)
        block = MicrokernelArguments(*fields)
        rows, ahead, position = k.index(block.rows), k.variable(block.ahead), k.variable(queue)

        # The iterations that have something to prefetch. The others would only be slowed by the instructions.
        lines = self.panel_size(block.k_size * block.taps) * self.b.itemsize // (self._lines_ahead * CACHE_LINE)
        panel_iterations = (block.ahead == block.b).select(k.index(0), lines)
        fetching = k.variable(panel_iterations.maximum(issues_left(queue, queue_end)))

        def fetch() -> None:
            for _ in range(self._lines_ahead):
                Pointer.at(ahead.value, int64).prefetch()
                ahead.value += CACHE_LINE
            position.value = issue_prefetches(k, position.value, queue_end)

        done, enough = k.variable(0), self.rows + ceil_divide(SATURATING_ACCUMULATORS, self.vectors)
        with k.repeat() as loop:
            first = done.value
            left = rows - first
            loop.until(left <= 0)
            # A short last register tile could not keep the FMA units busy, so the last two share their rows evenly.
            height = (left <= self.rows).select(left, (left < enough).select((left + 1) // 2, self.rows))
            for candidate in range(self.rows, 0, -1):
                with k.when(height == candidate):
                    self._multiply(k, block, first, candidate, fetch, fetching)
            done.value = first + height
        k.leave(position.value)

    def _multiply(
        self,
        k: Kernel,
        block: MicrokernelArguments,
        first: Register,
        height: int,
        fetch: Callable[[], None],
        fetching: Variable,
    ) -> None:
        cells = list(product(range(height), range(0, self.columns, self.lanes)))
        out = Pointer.at(block.out, self.dtype) + first * block.out_stride
        accumulators = {cell: k.variable(k.constant(0, self.dtype, self.lanes)) for cell in cells}
        with k.when(k.index(block.accumulate) != 0):
            before = {(i, j): out.load(k.index(block.out_stride) * i + j, self.lanes) for i, j in cells}
            for cell, value in self.interleaved(before).items():
                accumulators[cell].value = value
        b, steps = k.variable(block.b), k.index(block.k_size) // self.depth
        others = range(1, min(self.in_flight // len(cells), self.unroll))
        sets = [
            accumulators,
            *({cell: k.variable(k.constant(0, self.dtype, self.lanes)) for cell in cells} for _ in others),
        ]
        with k.loop(block.taps) as tap:
            indirection = Pointer.at(block.indirection, int64) + (tap * INDIRECTION_ROWS + first)
            a = [Pointer.at(indirection.load(i), self.a) for i in range(height)]
            offset, size = k.variable(block.shift), self.panel_size(self.depth)

            def advance(count: int) -> None:
                panel = Pointer.at(b.value, self.b)
                for number in range(count):
                    self.add_outer_product(k, sets[number % len(sets)], a, offset.value, panel + number * size)
                    offset.value = k.opaque(offset.value + block.step * self.depth)
                b.value = (panel + count * size).address
                if height <= _STREAMING_ROWS and not self.is_plain:
                    prefetch_lines(panel + _STREAM_AHEAD // self.b.itemsize, count * size)

            if len(sets) == 1:  # Otherwise it is bound by its own loads.
                iterations = (steps // self.unroll).minimum(fetching.value)
                fetching.value, steps = fetching.value - iterations, steps - iterations * self.unroll
                with k.loop(iterations):
                    advance(self.unroll)
                    fetch()
            with k.loop(steps // self.unroll):
                advance(self.unroll)
            with k.loop(steps % self.unroll):
                advance(1)
        totals = {cell: sum((each[cell].value for each in sets[1:]), accumulators[cell].value) for cell in cells}
        for (i, j), total in self.interleaved(totals).items():
            out.store(k.index(block.out_stride) * i + j, total)

    def add_outer_product(
        self, k: Kernel, accumulators: Accumulators, a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        """One step along K, a rank-1 update: an element of each row of `a`, times a row of a panel."""
        row = {j: b.load(j, self.lanes).astype(self.dtype) for i, j in accumulators if not i}
        for i, start in enumerate(a):
            factor = start.load(offset)
            for j, vector in row.items():
                accumulators[i, j].value = k.in_order(vector.multiply_add(factor, accumulators[i, j].value))

    def pack(self, instructions: InstructionList, b: BufferView, batch_axes: int = 0) -> BufferView:
        """Pack `b`, `[*batch, *K, columns]`, as `[*batch, panels, *K, self.columns]`, or with runs as its bytes are.

        The last panel's spare columns hold anything, as nothing reads what is computed from them, or with runs zeros.
        """
        *outer, (columns, step) = axes_of(b)
        shape = (*b.shape[:batch_axes], ceil_divide(columns, self.columns), *b.shape[batch_axes:-1], self.columns)
        packed = BufferView.new(Spec(shape, self.b))
        strides = [*packed.strides[:batch_axes], *packed.strides[batch_axes + 1 : -1]]
        axes = [(*axis, stride) for axis, stride in zip(outer, strides, strict=True)]
        if self.run > 1:
            length, down, _ = axes.pop()
            axes += [(length // self.run, down * self.run, self.columns * self.run), (self.run, down, 1)]
            if columns % self.columns:
                copy(instructions, filled(0, self.b), packed, "pack")
        panel = prod(shape[batch_axes + 1 :])
        copy_to_panels(instructions, b, packed, axes, (columns, step, self.run), self.columns, panel)
        return packed


def copy_to_panels(
    instructions: InstructionList,
    source: BufferView,
    packed: BufferView,
    axes: Sequence[tuple[int, int, int]],
    columns: tuple[int, int, int],
    width: int,
    panel_size: int,
) -> None:
    """Each axis is a length, its stride in `source` and its stride in `packed`. `columns` is cut into panels."""
    (whole, spare), (_, read, written) = divmod(columns[0], width), columns
    for first, panels, count in ((0, whole, width), (whole, 1, spare)):
        every = [(panels, width * read, panel_size), *axes, (count, read, written)]
        copy(
            instructions,
            restride(source, *(axis[:2] for axis in every), offset=first * width * read),
            restride(packed, *(axis[::2] for axis in every), offset=first * panel_size),
            "pack",
        )
