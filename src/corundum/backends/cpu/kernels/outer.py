"""Sums of outer products, `a.T @ b`: the gradient of a linear layer's or a convolution's weights.

The depth is the batch, so it is long and known only at run time. Blocks of both operands are copied as they are needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod

from corundum.backends.cpu.dsl.kernel import Kernel
from corundum.backends.cpu.dsl.pointer import Pointer
from corundum.backends.cpu.dsl.value import Value
from corundum.backends.cpu.kernels.chain import Chain
from corundum.backends.cpu.kernels.formula import Access, Formula
from corundum.backends.cpu.kernels.partition import Segments, partition
from corundum.backends.cpu.kernels.product import Stack
from corundum.backends.cpu.kernels.steps import Steps, ceil_divide, filled
from corundum.backends.cpu.kernels.sweep import in_parts, sweep_lanes
from corundum.backends.cpu.kernels.tile import Block, Tile
from corundum.backends.cpu.kernels.walk import Taps, unravel
from corundum.backends.cpu.runtime.launch import Given
from corundum.compiler.plan import Place
from corundum.ir.dtypes import int64, working

_DEPTH = 128
_LARGEST = (288, 192)  # The rows and columns of a chunk, whose blocks then share the second cache.


@dataclass(frozen=True)
class OuterProducts:
    """The result's rows are the taps times the `length` of each, and a chunk has one segment of those."""

    tile: Tile
    taps: Taps
    length: int
    b: Access
    columns: int
    stack: Stack
    formula: Formula

    def emit(self, k: Kernel, given: Given) -> None:
        tile = self.tile
        member, part, row_block, column_block = unravel(given.chunk, [given.parts, *given.blocks])
        piece = Segments(self.taps.window.taps, self.length, *given.segment).piece(row_block)
        rows, left = piece[1] * piece[3], column_block * given.width
        right = (left + given.width).minimum(self.columns)

        panels = given.scratch.cast(tile.dtype)
        staged = panels + _DEPTH * given.width
        out = staged + _DEPTH * given.step
        table = (out + given.step * given.width).cast(int64)
        with k.loop(rows) as row:
            table.store(row, (staged + row).address)
        first, last = part * given.depth // given.parts, (part + 1) * given.depth // given.parts
        size = (last - first - 1) // ((last - first + (_DEPTH - 1)) // _DEPTH) + 1
        with k.loop(first, last, size) as start:
            count = (last - start).minimum(size)
            self._stage_a(k, given, given.a + self.stack.a.offset(member), start, count, piece, staged)
            with k.loop(count) as level:
                source = given.b + self.stack.b.offset(member) + self.b.rows.offset(start + level)
                for column, lanes in k.vectors(left, right, gcd(tile.columns, sweep_lanes(k.target)), self.columns):
                    inner = (column - left) % tile.columns
                    values = source.load(column * self.b.step, lanes, self.b.step).broadcast(lanes)
                    panels.store((column - left - inner) * count + level * tile.columns + inner, values)
            with k.loop(0, right - left, tile.columns) as column:
                panel = (panels + column * count).address
                block = Block(rows, table.address, panel, (out + column).address, given.width, count, panel)
                k.call(given.tile, *block._replace(accumulate=start - first, step=given.step))
        first_row, first_column = self.stack.origin(member, self.taps.window.taps * self.length, self.columns)
        first_row += part * given.part_rows + piece[0] * self.length + piece[2]
        with k.loop(rows) as row:
            sums = out + (row * given.width - left)
            self.formula.row(
                k,
                given,
                first_row + row,
                (left, right),
                sums,
                row_block if self.stack.in_columns else member * given.blocks[0] + row_block,
                first_column,
            )

    def _stage_a(
        self, k: Kernel, given: Given, a: Pointer, start: Value, count: Value, piece: Sequence[Value], staged: Pointer
    ) -> None:
        first_tap, taps, shift, length = piece
        with k.loop(count) as level:
            corner = self.taps.corner(start + level)
            with k.loop(taps) as number:
                position = unravel(first_tap + number, self.taps.window.size[1:])[: len(self.taps.image)]
                source = self.taps.address(a, given.zeros, corner, position) + shift
                destination = staged + (level * given.step + number * length)
                for element, lanes in k.vectors(0, length, sweep_lanes(k.target), self.length):
                    destination.store(element, source.load(element, lanes))


def sum_outer_products(
    steps: Steps, chain: Chain, rows: Sequence[int], column: int, a: Place, taps: Taps, b: Place, access: Access, depth: int, stack: Stack
) -> None:
    """Seed `chain` with the sum over `depth` rows of `a`, each with its taps, times the same row of `b`."""
    height, width = prod(chain.shape[axis] for axis in rows), chain.shape[column]
    part_rows, lanes = height, sweep_lanes(steps.target)
    height, width = (height, width // stack.size) if stack.in_columns else (height // stack.size, width)
    tile = Tile.for_columns(steps.target, working(a.spec.dtype), width)
    (row_piece, _), (column_piece, column_blocks), parts = partition(tile, stack.size, height, width, depth, depth, _LARGEST)
    segments = Segments.of(taps.window.taps, height // taps.window.taps, row_piece, lanes)
    totals = segments.total * (1 if stack.in_columns else stack.size)
    with in_parts(steps, chain, rows, column, parts) as (chain, rows, column):
        formula, arguments = chain.bind(rows, [column], gcd(lanes, tile.columns), width, totals)
        arguments |= {
            "a": a,
            "b": b,
            "zeros": filled(0, a.spec.dtype, (segments.length if taps.padded else 1,)),
            "tile": tile,
            "depth": depth,
            "parts": parts,
            "part_rows": part_rows,
            "blocks": [segments.total, column_blocks],
            "segment": [segments.taps_each, segments.length_each],
            "width": column_piece,
            # An odd count of cache lines, so that a walk down the staged rows uses every set of the cache.
            "step": (ceil_divide(segments.taps_each * segments.length_each, 16) | 1) * 16,
        }
        kernel = OuterProducts(tile, taps, segments.length, access, width, stack._replace(size=0), formula)
        chunks = stack.size * parts * segments.total * column_blocks
        steps.launch(chain.label, kernel, arguments, chunks, chain.written, flops=chain.flops)
