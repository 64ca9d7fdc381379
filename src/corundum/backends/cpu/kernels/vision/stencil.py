"""The microkernel of single-channel filtering, compiled once for each shape of block and for any filter size."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.dsl.kernel import Kernel, Variable
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Index, Register, join
from corundum.ir.dtypes import DType, int32, uint8

_CACHE_LINE = 64
_AHEAD = 2 * _CACHE_LINE  # Of the stores, which may follow at once.
_MOST_HEIGHT = 8

LONG_BYTES, SHORT_BYTES = 1024, 256
"""The widths of a patch's totals and of its weights. The long one is the one that vectors run along."""
PITCH_BYTES = LONG_BYTES + SHORT_BYTES + _CACHE_LINE
"""From row to row: an odd number of cache lines, so that rows do not evict each other as those of an image may."""


class StencilArguments(NamedTuple):
    """The arguments of `Stencil`: `totals[i, j] += sum(image[i + u, j + v] * weights[u, v])`.

    All three lie `PITCH_BYTES` from row to row. Whole blocks are computed, so `image` and `totals` need room to spare.
    """

    image: Pointer
    weights: Pointer
    totals: Pointer
    rows: Index
    columns: Index
    weight_rows: Index
    weight_columns: Index
    destination: Pointer
    destination_stride: Index
    upcoming: Pointer
    upcoming_stride: Index
    """Two areas of the totals' size, to fetch into the cache meanwhile. Their strides count bytes."""
    final: Index
    """Whether to store the sums in `destination`, which must then be whole blocks, and leave `totals` alone."""


@dataclass(frozen=True)
class Stencil:
    """A block of `rows` by `columns` registers of totals, which meets up to `height` rows of weights at a time.

    One load from the image so serves `height` FMAs. The lanes are neighbouring totals; or, if `dotted`,
    neighbouring terms of one total, which suits a few totals of many terms.
    """

    dtype: DType
    lanes: int
    dotted: bool
    rows: int
    columns: int
    height: int

    @classmethod
    def for_totals(cls, target: Target, dtype: DType, dotted: bool, rows: int, columns: int) -> "Stencil":
        """The block that fills the registers and wastes the least on totals of this shape."""
        lanes, registers = target.lanes(dtype), target.vector_registers * 5 // 8
        # The totals, a column of weights and one vector of the image must all stay in registers.
        height = min(target.vector_registers - registers - 1, _MOST_HEIGHT)
        rows = _even_piece(rows, registers)
        most_columns = min(registers // rows, LONG_BYTES // target.vector_bytes)
        columns = _even_piece(ceil_divide(columns, 1 if dotted else lanes), most_columns)
        return cls(dtype, lanes, dotted, rows, columns, height)

    @property
    def pitch(self) -> int:
        return PITCH_BYTES // self.dtype.itemsize

    @property
    def width(self) -> int:
        """Of a block, in totals."""
        return self.columns * (1 if self.dotted else self.lanes)

    def emit(self, k: Kernel) -> None:
        parameters = k.parameters(len(StencilArguments._fields))
        image, weights, totals = (Pointer.at(address, self.dtype) for address in parameters[:3])
        rows, columns, weight_rows, weight_columns = parameters[3:7]
        destination, destination_stride, *upcoming, final = parameters[7:]
        strips = (weight_rows + (self.height - 1)) // self.height
        height = (weight_rows + strips - 1) // strips  # Even strips, as a thin one is bound by its loads.
        cells = list(product(range(self.rows), range(0, self.width, self.width // self.columns)))
        with k.loop(0, rows, self.rows) as top, k.loop(0, columns, self.width) as left:
            corner = top * self.pitch + left
            if not self.dotted:
                self._prefetch(
                    k, [[destination + _AHEAD, destination_stride], upcoming], top, left * self.dtype.itemsize
                )
            sums = {cell: k.variable(k.constant(0, self.dtype, self.lanes)) for cell in cells}
            with k.loop(0, weight_rows, height) as first:
                down = first * self.pitch
                for count in range(1, self.height + 1):
                    with k.when((weight_rows - first).minimum(height) == count):
                        self._strip(k, sums, image + (corner + down), weights + down, count, weight_columns)
            values = {cell: _across(total.value) if self.dotted else total.value for cell, total in sums.items()}
            with k.when(final == 0):
                for (i, j), value in values.items():
                    address = totals + corner + (i * self.pitch + j)
                    address.store(0, address.load(0, value.lanes) + value)
            with k.when(final != 0):
                line = destination + top * destination_stride
                for (i, j), value in values.items():
                    line = k.opaque(line + destination_stride) if i and not j else line
                    Pointer.at(line, self.dtype).store(left + j, value)

    def _prefetch(self, k: Kernel, areas: list[list[Register]], top: Register, left: Register) -> None:
        """The cache lines that lie under a block, which starts `left` bytes into its rows."""
        width = self.width * self.dtype.itemsize
        with k.when(left % _CACHE_LINE < width):
            for address, stride in areas:
                line = address + top * stride + left
                for _ in range(self.rows):
                    for offset in range(0, width, _CACHE_LINE):
                        Pointer.at(line, uint8).prefetch(offset)
                    line = k.opaque(line + stride)

    def _strip(
        self,
        k: Kernel,
        sums: dict[tuple[int, int], Variable],
        image: Pointer,
        weights: Pointer,
        height: int,
        width: Register,
    ) -> None:
        step = self.lanes if self.dotted else 1

        def advance(column: Register, inside: Register | None = None) -> None:
            def load(start: Pointer, offset: int, lanes: int) -> Register:
                values = start.load(offset, lanes).broadcast(self.lanes)
                return values if inside is None else inside.select(values, 0)

            pixels, taps = image + k.opaque(column), weights + k.opaque(column)
            factors = [load(taps, u * self.pitch, step) for u in range(height)]
            for row, j in product(range(self.rows + height - 1), sorted({j for _, j in sums})):
                values = load(pixels, row * self.pitch + j, self.lanes)
                for u, factor in enumerate(factors):
                    if total := sums.get((row - u, j)):
                        total.value = values.multiply_add(factor, total.value)

        whole = width - width % step
        with k.loop(0, whole, step) as column:
            advance(column)
        if self.dotted:
            with k.when(whole < width):  # Both factors are masked, as either could hold an infinity out there.
                lane = join([k.constant(number, int32) for number in range(self.lanes)])
                advance(whole, lane < (width - whole).astype(int32))


def _even_piece(length: int, most: int) -> int:
    """All of a short length, or an even share of a middling one. The end of a long one hardly matters."""
    return most if length > 4 * most else ceil_divide(length, ceil_divide(length, most))


def _across(vector: Register) -> Register:
    while half := vector.lanes // 2:
        vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
    return vector
