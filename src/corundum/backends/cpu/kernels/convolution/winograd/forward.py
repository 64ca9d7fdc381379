"""A convolution of stride one, which is also the gradient of its input."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd
from typing import Any

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.value import Index, Register
from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.convolution.winograd.costs import Problem, forward_scheme
from corundum.backends.cpu.kernels.convolution.winograd.tiles import Tiles, spread_plane, transform_all
from corundum.backends.cpu.kernels.convolution.winograd.transforms import (
    PLANES,
    POINTS,
    Squares,
    Transform,
    list_planes,
)
from corundum.backends.cpu.kernels.fusion.elementwise import sweep_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, multiply_block
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import float32
from corundum.ir.spec import Shape, Spec

_STRIP = 64  # The channels of the weights that a chunk transforms at a time. With fewer, each product is too shallow.


@dataclass(frozen=True)
class Weights:
    """Transforms packed weights, `[panels, taps, channels, columns]`, into `[panels, 36, channels, columns]`."""

    tile: Microkernel
    taps: int
    channels: int

    @property
    def plane(self) -> int:
        return int(spread_plane(self.channels * self.tile.columns))

    def transform(
        self,
        k: Kernel,
        given: KernelArguments,
        table: Pointer,
        panel: Register,
        start: Index,
        count: Index,
        out: Pointer,
        plane: int,
    ) -> None:
        tile, tap = self.tile, self.channels * self.tile.columns
        list_planes(k, table, given.weights + panel * (self.taps * tap), tap, self.taps)
        squares = Squares(
            table.address, start * tile.columns, tile.lanes, out.address, plane, tile.lanes, count * tile.vectors
        )
        k.call(given.transform_weights, *squares)

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        out = given.out + given.chunk * (PLANES * self.plane)
        self.transform(k, given, Scratch(given).addresses(self.taps), given.chunk, 0, self.channels, out, self.plane)


@dataclass(frozen=True)
class Winograd:
    """A chunk is a block of tiles and some panels of filters."""

    tiles: Tiles
    weights: Weights
    positions: Shape
    own_tiles: bool
    own_weights: bool
    formula: Epilogue

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        tile, scratch, filters = self.weights.tile, Scratch(given), self.formula.columns or 0
        if self.own_weights:  # Each thread takes a run of chunks, and so a share of the larger operand.
            strip, block = unravel(given.chunk, [given.blocks])
        else:
            block, strip = unravel(given.chunk, [given.strips])
        side = self.tiles.outputs
        first, left = block * given.block, strip * given.width
        count, right = (given.count - first).minimum(given.block), (left + given.width).minimum(filters)
        plane = self.tiles.plane(given.block)
        if self.own_tiles:
            image = scratch.floats(self.tiles.block_size(given.block))
            self.tiles.transform(k, given.image, scratch, (first, first + count), image, plane)
        else:
            image = given.image + block * self.tiles.block_size(given.block)

        wishes = PrefetchQueue(k, given)
        for row, _, pixels_wide in self._lines(k, first, count):
            self.formula.wish(given, wishes, row, pixels_wide, (left, right))
        if self.own_tiles:
            self.tiles.wish(k, given.image, wishes, (first + count, (first + 2 * count).minimum(given.count)))

        sums_plane = spread_plane(given.block * tile.columns)
        sums, pixels = scratch.floats(sums_plane * PLANES), scratch.floats(given.block * given.width * side**2)
        rows, planes = scratch.addresses(given.block), scratch.addresses(PLANES)
        list_planes(k, rows, image, self.tiles.width, count)
        list_planes(k, planes, sums, sums_plane)
        with k.loop(left, right, tile.columns) as column:
            for start, depth, weights, weights_plane, ahead in self._strips(k, given, scratch, column // tile.columns):
                with k.loop(PLANES) as number:
                    b, out = weights + number * weights_plane, sums + number * sums_plane
                    work = MicrokernelArguments(count, rows, b, out, tile.columns, depth, ahead(number))
                    multiply_block(k, given, wishes, work._replace(accumulate=start, shift=number * plane + start))
            with k.loop(0, (right - column).minimum(tile.columns), tile.lanes) as lane:
                out, step = (pixels + (column - left + lane)).address, given.width * side**2
                k.call(
                    given.transform_sums, *Squares(planes.address, lane, tile.columns, out, given.width, step, count)
                )

        for row, number, pixels_wide in self._lines(k, first, count):
            with k.loop(pixels_wide) as j:
                self.formula.row(k, given, row + j, (left, right), pixels + ((number + j) * given.width - left), block)

    def _lines(self, k: Kernel, first: Register, count: Register) -> Iterator[tuple[Register, Register, Register]]:
        """Each line of a block's tiles: its first pixel's row in the result and number in the block, and its length."""
        side = self.tiles.outputs
        with k.loop(count) as number:
            batch, down, across = unravel(first + number, self.tiles.taps.positions)
            (height, width), top, left = self.positions, down * side, across * side
            with k.loop((height - top).minimum(side)) as i:
                yield (
                    (batch * height + top + i) * width + left,
                    (number * side + i) * side,
                    (width - left).minimum(side),
                )

    def _strips(self, k: Kernel, given: KernelArguments, scratch: Scratch, panel: Register) -> Iterator[Any]:
        """The transformed weights of a panel, by strips of channels, with what to fetch during each plane."""
        tile, channels, plane = self.weights.tile, self.weights.channels, self.weights.plane
        if not self.own_weights:
            weights = given.weights + panel * (PLANES * plane)
            yield 0, channels, weights, plane, lambda number: weights + (number + 1) * plane
            return
        size = ceil_divide(channels, ceil_divide(channels, _STRIP))
        plane, taps, tap = spread_plane(size * tile.columns), self.weights.taps, channels * tile.columns
        weights, table = scratch.floats(PLANES * plane), scratch.addresses(taps)
        with k.loop(0, channels, size) as start:
            depth = (channels - start).minimum(size)
            self.weights.transform(k, given, table, panel, start, depth, weights, plane)
            following: Pointer = given.weights + (start + size < channels).select(
                panel * (taps * tap) + (start + size) * tile.columns, (panel + 1) * (taps * tap)
            )
            share = PLANES // taps  # The planes during which one tap is fetched.

            def ahead(number: Register) -> Pointer:
                tap_start = (number // share).minimum(taps - 1) * tap
                return following + (tap_start + number % share * (size * tile.columns // share))

            yield start, depth, weights, plane, ahead


def forward_problem(steps: InstructionList, x: BufferView, matrices: BufferView, positions: Shape) -> Problem:
    *_, size, channels, filters = matrices.shape
    return Problem(
        Microkernel.for_columns(steps.target, float32, filters), size, x.shape[0], positions, channels, filters
    )


def winograd(steps: InstructionList, chain: CpuFusedOps, x: BufferView, matrices: BufferView, before: Shape) -> bool:
    """Add the convolution with `[size, size, channels, filters]` and return True, if this method is the faster."""
    problem = forward_problem(steps, x, matrices, chain.shape[2:])
    if (scheme := forward_scheme(problem)) is None:
        return False
    (tile, size, _, positions, channels, filters), count = problem, problem.tiles
    tiles = Tiles.of(x, POINTS, before, problem, round_up(channels, tile.lanes))
    weights, transform = Weights(tile, size**2, channels), {"transform_weights": Transform("weight", size, tile.lanes)}
    packed = tile.pack(steps, matrices)
    if not scheme.own_weights:
        out = BufferView.new(Spec((packed.shape[0], PLANES, weights.plane), float32))
        steps.launch("winograd weights", weights, {"weights": packed, "out": out, **transform}, out.shape[0], [out])
        packed = out
    blocks, strips = ceil_divide(count, scheme.block), ceil_divide(filters, scheme.columns)
    formula, arguments = chain.bind([0, 2, 3], [1], gcd(sweep_lanes(steps.target), tile.columns), filters, blocks)
    arguments |= transform | {
        "image": tiles.argument(x) if scheme.own_tiles else transform_all(steps, tiles, x, count, scheme.block),
        "weights": packed,
        "tile": tile,
        "transform_sums": Transform("output", problem.outputs, tile.lanes),
        "count": count,
        "block": scheme.block,
        "blocks": blocks,
        "width": scheme.columns,
        "strips": strips,
    }
    kernel = Winograd(tiles, weights, positions, scheme.own_tiles, scheme.own_weights, formula)
    steps.launch(f"winograd {chain.label}", kernel, arguments, blocks * strips, chain.written, flops=chain.flops)
    return True
