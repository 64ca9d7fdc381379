"""Small matrices in a thread's scratch memory, and GEMMs on them: the building blocks of fused kernels."""

from collections.abc import Callable
from typing import NamedTuple

from corundum.backends.common.buffer_views import round_up
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, call_microkernel
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import CACHE_LINE
from corundum.backends.dsl.value import Index, Register, transpose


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


class IndirectRows(NamedTuple):
    """A GEMM's A operand: an indirection buffer of its rows' addresses, and the stride along K."""

    indirection: Pointer
    step: Index


class Panels(NamedTuple):
    """A GEMM's packed B operand: `width` columns, as panels with room for `k_size` rows."""

    start: Pointer
    k_size: int
    width: int


class ScratchBlocks:
    """Allocates, packs and multiplies blocks. They hold the microkernel's dtype, whichever the operands have."""

    def __init__(self, k: Kernel, args: KernelArguments, microkernel: Microkernel) -> None:
        self.k, self.args, self.microkernel = k, args, microkernel
        self.scratch, self.prefetches = Scratch(args, microkernel.dtype), PrefetchQueue(k, args)

    def matrix(self, rows: int, width: int) -> Matrix:
        stride = round_up(width, self.microkernel.columns)
        return Matrix(self.scratch.floats(rows * stride), stride)

    def panels(self, k_size: int, width: int) -> Panels:
        return Panels(self.scratch.floats(k_size * round_up(width, self.microkernel.columns)), k_size, width)

    def panel(self, panels: Panels, column: Index) -> Matrix:
        """The panel that starts at this column."""
        return Matrix(panels.start + column * panels.k_size, self.microkernel.columns)

    def as_a_operand(self, matrix: Matrix, rows: int, *, transposed: bool = False) -> IndirectRows:
        """The first rows of `matrix`, or of its transpose, as an A operand."""
        indirection = self.scratch.addresses(rows)
        with self.k.loop(rows) as row:
            indirection.store(row, (matrix.at(0, row) if transposed else matrix.at(row)).start.address)
        return IndirectRows(indirection, matrix.stride if transposed else 1)

    def enqueue_prefetches(self, source: Matrix, rows: Register, width: int) -> None:
        """Prefetch these rows during the next GEMMs. They lie too far apart for the hardware prefetcher."""
        with self.k.loop(0, width * source.step, CACHE_LINE // source.start.dtype.itemsize) as column:
            self.prefetches.enqueue_column(source.start + column, rows, source.stride)

    def _each(
        self, rows: Index, width: int, out: Matrix, values: Callable[[Register, Register, int], Register]
    ) -> None:
        """Store what `values` gives for a row, a column and a number of lanes."""
        with self.k.loop(rows) as row:
            for column, lanes in self.k.vectors(0, width, 2 * self.microkernel.lanes, width):
                out.store(row, column, values(row, column, lanes))

    def copy(self, rows: Index, width: int, source: Matrix, out: Matrix) -> None:
        self._each(rows, width, out, source.load)

    def scale(self, rows: Index, width: int, source: Matrix, factors: Pointer, out: Matrix) -> None:
        """Multiply each row by a factor of its own."""
        self._each(rows, width, out, lambda row, *rest: source.load(row, *rest) * factors.load(row))

    def clear(self, rows: Index, width: int, out: Matrix) -> None:
        self._each(rows, width, out, lambda row, column, lanes: self.k.constant(0, self.microkernel.dtype, lanes))

    def add(self, rows: Index, width: int, source: Matrix, out: Matrix) -> None:
        self._each(rows, width, out, lambda *at: out.load(*at) + source.load(*at))

    def pack(self, source: Matrix, rows: Index, out: Panels) -> None:
        with self.k.loop(rows) as row:
            for column, lanes in self.k.vectors(0, out.width, self.microkernel.columns, out.width):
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
        k, size = self.k, self.microkernel.lanes
        with k.loop(0, self.microkernel.columns, size) as first:
            starts = [source.at((first + number).minimum(rows - 1)) for number in range(size)]
            for column, lanes in k.vectors(0, width, size, width if isinstance(width, int) else None):
                square = [start.load(0, column, lanes) for start in starts]
                for number, values in enumerate(transpose(list(map(convert, square)) if convert else square, size)):
                    out.store(column + number, first, values)

    def pack_transposed(
        self, source: Matrix, rows: Register, out: Panels, convert: Callable[[Register], Register] | None = None
    ) -> None:
        with self.k.loop(0, rows, self.microkernel.columns) as first:
            self.transpose(source.at(first), rows - first, out.k_size, self.panel(out, first), convert)

    def gemm(
        self, a: IndirectRows, rows: Index, k_size: Index, panel: Matrix, out: Matrix, accumulate: Index = 0
    ) -> None:
        block = MicrokernelArguments(
            rows, a.indirection, panel.start, out.start, out.stride, k_size, panel.start, accumulate, step=a.step
        )
        call_microkernel(self.k, self.args, self.prefetches, block)

    def accumulate(self, a: IndirectRows, rows: Index, k_size: Index, b: Panels, out: Matrix, first: Index = 0) -> None:
        """`out += a @ b[first : first + k_size]`."""
        with self.k.loop(0, b.width, self.microkernel.columns) as column:
            self.gemm(a, rows, k_size, self.panel(b, column).at(first), out.at(0, column), 1)
