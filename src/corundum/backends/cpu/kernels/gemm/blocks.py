"""Blocks of an operand's rows in a thread's scratch memory, in the three forms that a product may want them in."""

from collections.abc import Callable
from typing import NamedTuple

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.target import CACHE_LINE
from corundum.backends.codegen.value import Index, Register, transpose
from corundum.backends.common.buffer_views import round_up
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, multiply_block
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments


class Matrix(NamedTuple):
    """Elements of a row lie `step` apart, and rows `stride` apart."""

    start: Pointer
    stride: Index
    step: int = 1

    def at(self, row: Index, column: Index = 0) -> "Matrix":
        return self._replace(start=self.start + (row * self.stride + column * self.step))

    def load(self, row: Index, column: Index, lanes: int = 1) -> Register:
        return self.at(row, column).start.load(0, lanes, self.step).broadcast(lanes)

    def store(self, row: Index, column: Index, values: Register) -> None:
        self.at(row, column).start.store(0, values)


class Left(NamedTuple):
    """The first factor of a product: a table of its rows' addresses, and the step along each."""

    table: Pointer
    step: Index


class Panels(NamedTuple):
    """The second factor of a product: `width` columns, as panels one tile wide and at most `depth` deep."""

    start: Pointer
    depth: int
    width: int


class Blocks:
    """Makes, fills and multiplies blocks. They hold the tile's dtype, whichever the operands have."""

    def __init__(self, k: Kernel, given: KernelArguments, tile: Microkernel) -> None:
        self.k, self.given, self.tile = k, given, tile
        self.scratch, self.wishes = Scratch(given, tile.dtype), PrefetchQueue(k, given)

    def matrix(self, rows: int, width: int) -> Matrix:
        stride = round_up(width, self.tile.columns)
        return Matrix(self.scratch.floats(rows * stride), stride)

    def panels(self, depth: int, width: int) -> Panels:
        return Panels(self.scratch.floats(depth * round_up(width, self.tile.columns)), depth, width)

    def panel(self, panels: Panels, column: Index) -> Matrix:
        """The panel that starts at this column."""
        return Matrix(panels.start + column * panels.depth, self.tile.columns)

    def left(self, matrix: Matrix, rows: int, *, transposed: bool = False) -> Left:
        """The first rows of `matrix`, or of its transpose, as a factor."""
        table = self.scratch.addresses(rows)
        with self.k.loop(rows) as row:
            table.store(row, (matrix.at(0, row) if transposed else matrix.at(row)).start.address)
        return Left(table, matrix.stride if transposed else 1)

    def wish(self, source: Matrix, rows: Register, width: int) -> None:
        """Have the next products fetch these rows: a head's lie too far apart for the processor to guess them."""
        with self.k.loop(0, width * source.step, CACHE_LINE // source.start.dtype.itemsize) as column:
            self.wishes.add_column(source.start + column, rows, source.stride)

    def _each(
        self, rows: Index, width: int, out: Matrix, values: Callable[[Register, Register, int], Register]
    ) -> None:
        """Store what `values` gives for a row, a column and a number of lanes."""
        with self.k.loop(rows) as row:
            for column, lanes in self.k.vectors(0, width, 2 * self.tile.lanes, width):
                out.store(row, column, values(row, column, lanes))

    def copy(self, rows: Index, width: int, source: Matrix, out: Matrix) -> None:
        self._each(rows, width, out, source.load)

    def scale(self, rows: Index, width: int, source: Matrix, factors: Pointer, out: Matrix) -> None:
        """Multiply each row by a factor of its own."""
        self._each(rows, width, out, lambda row, *rest: source.load(row, *rest) * factors.load(row))

    def clear(self, rows: Index, width: int, out: Matrix) -> None:
        self._each(rows, width, out, lambda row, column, lanes: self.k.constant(0, self.tile.dtype, lanes))

    def add(self, rows: Index, width: int, source: Matrix, out: Matrix) -> None:
        self._each(rows, width, out, lambda *place: out.load(*place) + source.load(*place))

    def pack(self, source: Matrix, rows: Index, out: Panels) -> None:
        with self.k.loop(rows) as row:
            for column, lanes in self.k.vectors(0, out.width, self.tile.columns, out.width):
                self.panel(out, column).store(row, 0, source.load(row, column, lanes))

    def transpose(
        self,
        source: Matrix,
        rows: Register,
        width: Index,
        out: Matrix,
        convert: Callable[[Register], Register] | None = None,
    ) -> None:
        """Make the first rows of `source` the columns of the panel `out`. The last also fills any spare ones."""
        k, size = self.k, self.tile.lanes
        with k.loop(0, self.tile.columns, size) as first:
            starts = [source.at((first + number).minimum(rows - 1)) for number in range(size)]
            for column, lanes in k.vectors(0, width, size, width if isinstance(width, int) else None):
                square = [start.load(0, column, lanes) for start in starts]
                for number, values in enumerate(transpose(list(map(convert, square)) if convert else square, size)):
                    out.store(column + number, first, values)

    def pack_transposed(
        self, source: Matrix, rows: Register, out: Panels, convert: Callable[[Register], Register] | None = None
    ) -> None:
        with self.k.loop(0, rows, self.tile.columns) as first:
            self.transpose(source.at(first), rows - first, out.depth, self.panel(out, first), convert)

    def product(self, a: Left, rows: Index, depth: Index, panel: Matrix, out: Matrix, accumulate: Index = 0) -> None:
        block = MicrokernelArguments(
            rows, a.table, panel.start, out.start, out.stride, depth, panel.start, accumulate, step=a.step
        )
        multiply_block(self.k, self.given, self.wishes, block)

    def accumulate(self, a: Left, rows: Index, depth: Index, b: Panels, out: Matrix, first: Index = 0) -> None:
        """`out += a @ b[first : first + depth]`."""
        with self.k.loop(0, b.width, self.tile.columns) as column:
            self.product(a, rows, depth, self.panel(b, column).at(first), out.at(0, column), 1)
