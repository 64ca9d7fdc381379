"""The innermost loops of every product, compiled once for each shape of tile and shared by all kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, NamedTuple

from corundum.backends.codegen.kernel import Kernel, Variable
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.target import CACHE_LINE, Target
from corundum.backends.codegen.value import Index, Register
from corundum.backends.common.buffer_views import axes_of, ceil_divide, restride, round_up
from corundum.backends.cpu.kernels.fusion.elementwise import copy
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue, grant, turns_to_grant
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import DType, int64
from corundum.ir.spec import Spec

TABLE_ROWS = 144
"""The distance between two taps in a table of row addresses."""

BUSY_TOTALS = 8
"""Two multiply-adds start in each cycle, and each takes four."""

NARROW_BYTES = 2 * CACHE_LINE
"""Of a panel's row. Less of a wider panel's depth fits the first cache, and there are fewer panels to share out."""

_MOST_ROWS = 8  # Each has its address in a general register.
UNROLL = 4


class MicrokernelArguments(NamedTuple):
    """The arguments of `Microkernel`: `out (+)= a @ b`, for any number of rows and one panel of columns.

    The depth is `taps` runs of `depth` elements. In tap `t`, row `r` of `a` starts `shift` elements after the address
    `table[t * TABLE_ROWS + r]`, and its elements lie `step` apart. `b` is a packed panel.
    """

    rows: Index
    table: Any
    b: Any
    out: Any
    out_stride: Index
    depth: Index
    ahead: Any
    """The panel that comes next, which is fetched into the cache meanwhile; or `b`, if there is none to fetch."""
    accumulate: Index = 0
    taps: Index = 1
    shift: Index = 0
    step: Index = 1


def multiply_block(k: Kernel, given: KernelArguments, wishes: PrefetchQueue, block: MicrokernelArguments) -> None:
    """Call the launch's `tile`, which fetches what is wished for as it goes."""
    wishes.next.value = k.call(given.tile, *block, wishes.next.value, wishes.end.value)


@dataclass(frozen=True)
class Microkernel:
    dtype: DType
    rows: int
    vectors: int
    lanes: int
    chains: int = 1
    """The independent totals to keep going. Where too few rows are left for that, they interleave over the depth."""

    @classmethod
    def for_columns(cls, target: Target, dtype: DType, columns: int) -> "Microkernel":
        """The tile that fills the registers and wastes the least on a matrix of this width."""
        tiles = []
        for vectors in range(1, 5):
            # The totals, one row of b and one broadcast of a must all stay in registers.
            rows = min((target.vector_registers - vectors - 1) // vectors, _MOST_ROWS)
            tiles.append(cls(dtype, rows, vectors, target.lanes(dtype)))
        return min(tiles, key=lambda tile: tile.cost * round_up(columns, tile.columns))

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def cost(self) -> float:
        """The time of one multiply-add, relative to the peak: loads compete with them, and too few cannot overlap."""
        totals = self.rows * self.vectors
        wide = self.columns * self.dtype.itemsize > NARROW_BYTES
        return max(1, 10 / totals) + 0.1 * (self.rows + 2 * self.vectors) / totals + 0.03 * wide

    def emit(self, k: Kernel) -> None:
        *fields, wish, last_wish = k.parameters(len(MicrokernelArguments._fields) + 2)
        block = MicrokernelArguments(*fields)
        rows, ahead, position = k.index(block.rows), k.variable(block.ahead), k.variable(wish)

        # The turns that have something to fetch. Others would only be slowed, by a tenth on a core that is shared.
        panel_turns = (block.ahead == block.b).select(k.index(0), block.depth * block.taps)
        fetching = k.variable(panel_turns.maximum(turns_to_grant(wish, last_wish)))

        def fetch() -> None:
            for _ in range(ceil_divide(self.columns * self.dtype.itemsize, CACHE_LINE)):
                Pointer.at(ahead.value, int64).prefetch()
                ahead.value += CACHE_LINE
            position.value = grant(k, position.value, last_wish)

        done, enough = k.variable(0), self.rows + ceil_divide(BUSY_TOTALS, self.vectors)
        with k.repeat() as loop:
            first = done.value
            left = rows - first
            loop.until(left <= 0)
            # A short last tile could not keep the multipliers busy, so the last two share their rows.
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
        totals = {cell: k.variable(k.constant(0, self.dtype, self.lanes)) for cell in cells}
        with k.when(k.index(block.accumulate) != 0):
            for (i, j), total in totals.items():
                total.value = out.load(k.index(block.out_stride) * i + j, self.lanes)
        b, depth = k.variable(block.b), k.index(block.depth)
        others = range(1, min(self.chains // len(cells), UNROLL))
        ways = [totals, *({cell: k.variable(k.constant(0, self.dtype, self.lanes)) for cell in cells} for _ in others)]
        with k.loop(block.taps) as tap:
            table = Pointer.at(block.table, int64) + (tap * TABLE_ROWS + first)
            a = [Pointer.at(table.load(i), self.dtype) for i in range(height)]
            offset = k.variable(block.shift)

            def advance(count: int) -> None:
                panel = Pointer.at(b.value, self.dtype)
                for number in range(count):
                    self.add_outer_product(k, ways[number % len(ways)], a, offset.value, panel + number * self.columns)
                    offset.value = k.opaque(offset.value + block.step)
                b.value = (panel + count * self.columns).address

            left = depth
            if len(ways) == 1:  # Otherwise it is bound by its own loads.
                turns = (depth // UNROLL).minimum(fetching.value)
                fetching.value, left = fetching.value - turns, depth - turns * UNROLL
                with k.loop(turns):
                    advance(UNROLL)
                    fetch()
            with k.loop(left // UNROLL):
                advance(UNROLL)
            with k.loop(left % UNROLL):
                advance(1)
        for (i, j), total in totals.items():
            out.store(k.index(block.out_stride) * i + j, sum((way[i, j].value for way in ways[1:]), total.value))

    def add_outer_product(
        self, k: Kernel, totals: dict[tuple[int, int], Variable], a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        """One step of the depth: an element of each row of `a`, times a row of a panel."""
        row = {j: b.load(j, self.lanes) for i, j in totals if not i}
        for i, start in enumerate(a):
            factor = start.load(offset)
            for j, vector in row.items():
                totals[i, j].value = k.in_order(vector.multiply_add(factor, totals[i, j].value))

    def pack(self, steps: InstructionList, b: BufferView, stacked: int = 0) -> BufferView:
        """`b`, which is `[*stack, *depth, columns]`, as `[*stack, panels, *depth, self.columns]` in this tile's dtype.

        The last panel's spare columns hold anything: nothing reads what is computed from them.
        """
        *outer, (columns, step) = axes_of(b)
        stack, depth = outer[:stacked], outer[stacked:]
        shape = (*b.shape[:stacked], ceil_divide(columns, self.columns), *b.shape[stacked:-1], self.columns)
        packed = BufferView.new(Spec(shape, self.dtype))
        whole, spare = divmod(columns, self.columns)
        for first, panels, width in ((0, whole, self.columns), (whole, 1, spare)):
            source = restride(
                b, *stack, (panels, self.columns * step), *depth, (width, step), offset=first * self.columns * step
            )
            offset = first * prod(shape[stacked + 1 :])
            copy(
                steps, source, restride(packed, *zip(source.shape, packed.strides, strict=True), offset=offset), "pack"
            )
        return packed
