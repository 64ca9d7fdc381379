"""A convolution of stride one, which is also the gradient of its input."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from math import gcd, inf
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.convolution.winograd.costs import Problem, forward_scheme, with_smaller_blocks
from corundum.backends.cpu.kernels.convolution.winograd.outliers import Magnitudes, is_accurate, is_suspect, is_zero
from corundum.backends.cpu.kernels.convolution.winograd.tiles import Tiles, plane_stride, transform_all
from corundum.backends.cpu.kernels.convolution.winograd.transforms import (
    PLANES,
    POINTS,
    Transform,
    TransformArguments,
    list_planes,
)
from corundum.backends.cpu.kernels.fusion.elementwise import elementwise_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.blocks import Matrix
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, call_microkernel
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import float32, int64
from corundum.ir.spec import Shape, Spec

_STRIP = 64  # The channels of the weights that a chunk transforms at a time. With fewer, K is too small.


@dataclass(frozen=True)
class WeightTransform:
    """Transforms packed weights, `[panels, taps, channels, columns]`, into `[panels, 36, channels, columns]`."""

    microkernel: Microkernel
    taps: int
    channels: int

    @property
    def plane(self) -> int:
        return int(plane_stride(self.channels * self.microkernel.columns))

    def transform(
        self,
        k: Kernel,
        args: KernelArguments,
        table: Pointer,
        panel: Register,
        start: Index,
        count: Index,
        out: Pointer,
        plane: int,
    ) -> None:
        microkernel, tap = self.microkernel, self.channels * self.microkernel.columns
        list_planes(k, table, args.packed + panel * (self.taps * tap), tap, self.taps)
        squares = TransformArguments(
            table.address,
            start * microkernel.columns,
            microkernel.lanes,
            out.address,
            plane,
            microkernel.lanes,
            count * microkernel.vectors,
        )
        k.call(args.transform_weights, *squares)

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        panel, piece = unravel(args.chunk, [args.pieces])
        start = piece * args.piece
        out = args.out + (panel * (PLANES * self.plane) + start * self.microkernel.columns)
        count = (self.channels - start).minimum(args.piece)
        self.transform(k, args, Scratch(args).addresses(self.taps), panel, start, count, out, self.plane)


@dataclass(frozen=True)
class WinogradForward:
    """A chunk is a block of tiles and some panels of filters."""

    tiles: Tiles
    weights: WeightTransform
    positions: Shape
    own_tiles: bool
    own_weights: bool
    epilogue: Epilogue

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        microkernel, scratch, filters = self.weights.microkernel, Scratch(args), self.epilogue.columns or 0
        if self.own_weights:  # Each thread takes a run of chunks, and so a share of the larger operand.
            strip, block = unravel(args.chunk, [args.blocks])
        else:
            block, strip = unravel(args.chunk, [args.strips])
        side = self.tiles.outputs
        first, left = block * args.block, strip * args.width
        count, right = (args.count - first).minimum(args.block), (left + args.width).minimum(filters)
        plane = self.tiles.plane(args.block)
        if self.own_tiles:
            image = scratch.floats(self.tiles.block_size(args.block))
            self.tiles.transform(k, args.image, scratch, (first, first + count), image, plane)
        else:
            image = args.transformed + block * self.tiles.block_size(args.block)

        prefetches = PrefetchQueue(k, args)
        for row, _, pixels_wide in self._lines(k, first, count):
            self.epilogue.enqueue_prefetches(args, prefetches, row, pixels_wide, (left, right))
        if self.own_tiles:
            self.tiles.enqueue_prefetches(
                k, args.image, prefetches, (first + count, (first + 2 * count).minimum(args.count))
            )

        sums_plane = plane_stride(args.block * microkernel.columns)
        sums, pixels = scratch.floats(sums_plane * PLANES), scratch.floats(args.block * args.width * side**2)
        rows, planes = scratch.addresses(args.block), scratch.addresses(PLANES)
        list_planes(k, rows, image, self.tiles.width, count)
        list_planes(k, planes, sums, sums_plane)
        magnitudes = Magnitudes(k, scratch, args.block, microkernel.lanes)
        magnitudes.clear(count)
        with k.loop(left, right, microkernel.columns) as column:
            for start, k_size, weights, weights_plane, ahead in self._strips(
                k, args, copy(scratch), column // microkernel.columns
            ):
                with k.loop(PLANES) as number:
                    b, out = weights + number * weights_plane, sums + number * sums_plane
                    work = MicrokernelArguments(count, rows, b, out, microkernel.columns, k_size, ahead(number))
                    call_microkernel(k, args, prefetches, work._replace(accumulate=start, shift=number * plane + start))
            end = (column + microkernel.columns).minimum(right)
            for start, lanes in k.vectors(column, end, microkernel.lanes, filters):
                lane, results = start - column, Matrix(pixels + (start - left), args.width * side**2)
                destination = results.start.address, args.width, results.stride
                k.call(
                    args.transform_sums,
                    *TransformArguments(planes.address, lane, microkernel.columns, *destination, count),
                )
                source = Matrix(sums + lane, microkernel.columns)
                magnitudes.include(count, lanes, source, sums_plane, results, side, args.width)

        with k.loop(count) as number:
            results = Matrix(pixels + (number * side**2 * args.width - left), args.width)
            magnitude = magnitudes.of(number)
            with k.when(is_suspect(k, results, side**2, (left, right), filters, magnitude)):
                self._repair(k, args, scratch, prefetches, first + number, magnitude, results, (left, right))

        for row, number, pixels_wide in self._lines(k, first, count):
            with k.loop(pixels_wide) as j:
                self.epilogue.row(k, args, row + j, (left, right), pixels + ((number + j) * args.width - left), block)

    def _repair(
        self,
        k: Kernel,
        args: KernelArguments,
        scratch: Scratch,
        prefetches: PrefetchQueue,
        tile: Register,
        magnitude: Register,
        results: Matrix,
        columns: tuple[Register, Register],
    ) -> None:
        """Compute a tile again directly if some pixel of it is inaccurate, unless that pixel's window is all zeros."""
        side, filters, channels = self.tiles.outputs, self.epilogue.columns or 0, self.tiles.channels
        inaccurate, nonzero, direct = k.variable(0), k.variable(0), k.variable(magnitude == inf)
        _, height, width = self._extent(tile)
        with k.when(~direct.value), k.loop(height) as i, k.loop(i * side, i * side + width) as pixel:
            accurate = is_accurate(k, results.at(pixel).start, columns, filters, magnitude)
            inaccurate.value |= (~accurate).astype(int64) << pixel
        with k.when(inaccurate.value != 0):
            for cell, channel_row in self.tiles.cells(k, args.image, tile):
                nonzero.value |= (~is_zero(k, channel_row, (0, channels), channels)).astype(int64) << cell
            size = POINTS + 1 - side
            window = sum(1 << (i * POINTS + j) for i in range(size) for j in range(size))
            with k.loop(side**2) as pixel, k.when((inaccurate.value >> pixel) & 1 != 0):
                direct.value |= (nonzero.value >> (pixel // side * POINTS + pixel % side)) & window != 0
                for column, lanes in k.vectors(*columns, self.tiles.lanes, filters):
                    results.store(pixel, column, k.constant(0, float32, lanes))
        with k.when(direct.value):
            self._convolve_directly(k, args, scratch, prefetches, tile, results, columns)

    def _convolve_directly(
        self,
        k: Kernel,
        args: KernelArguments,
        scratch: Scratch,
        prefetches: PrefetchQueue,
        tile: Register,
        results: Matrix,
        columns: tuple[Register, Register],
    ) -> None:
        """From a float32 copy of the tile, in which each line of a window is one run of K."""
        side, channels, width = self.tiles.outputs, self.tiles.channels, self.weights.microkernel.columns
        size, patch = POINTS + 1 - side, Matrix(scratch.floats(PLANES * channels), channels)
        for cell, channel_row in self.tiles.cells(k, args.image, tile):
            for channel, lanes in k.vectors(0, channels, self.tiles.lanes, channels):
                patch.store(cell, channel, channel_row.load(channel, lanes))
        rows = scratch.addresses(side**2)
        with k.loop(side**2) as pixel:
            rows.store(pixel, patch.at(pixel // side * POINTS + pixel % side).start.address)
        with k.loop(*columns, width) as column, k.loop(size) as line:
            b = args.packed + (column * size + line * width) * (size * channels)
            work = MicrokernelArguments(side**2, rows, b, results.start + column, results.stride, size * channels, b)
            call_microkernel(k, args, prefetches, work._replace(accumulate=line, shift=line * (POINTS * channels)))

    def _lines(self, k: Kernel, first: Register, count: Register) -> Iterator[tuple[Register, Register, Register]]:
        """Each line of a block's tiles: its first pixel's row in the result and number in the block, and its length."""
        side = self.tiles.outputs
        with k.loop(count) as number:
            row, height, width = self._extent(first + number)
            with k.loop(height) as i:
                yield row + i * self.positions[1], (number * side + i) * side, width

    def _extent(self, tile: Register) -> tuple[Register, Register, Register]:
        """The row in the result of a tile's first pixel, and the height and width of its part within the result."""
        batch, down, across = unravel(tile, self.tiles.taps.positions)
        (height, width), side = self.positions, self.tiles.outputs
        top, left = down * side, across * side
        return (batch * height + top) * width + left, (height - top).minimum(side), (width - left).minimum(side)

    def _strips(self, k: Kernel, args: KernelArguments, scratch: Scratch, panel: Register) -> Iterator[Any]:
        """The transformed weights of a panel, by strips of channels, with what to fetch during each plane."""
        microkernel, channels, plane = self.weights.microkernel, self.weights.channels, self.weights.plane
        if not self.own_weights:
            weights = args.weights + panel * (PLANES * plane)
            yield 0, channels, weights, plane, lambda number: weights + (number + 1) * plane
            return
        size = ceil_divide(channels, ceil_divide(channels, _STRIP))
        plane, taps, tap = plane_stride(size * microkernel.columns), self.weights.taps, channels * microkernel.columns
        weights, table = scratch.floats(PLANES * plane), scratch.addresses(taps)
        with k.loop(0, channels, size) as start:
            k_size = (channels - start).minimum(size)
            self.weights.transform(k, args, table, panel, start, k_size, weights, plane)
            following: Pointer = args.packed + (start + size < channels).select(
                panel * (taps * tap) + (start + size) * microkernel.columns, (panel + 1) * (taps * tap)
            )
            share = PLANES // taps  # The planes during which one tap is fetched.

            def ahead(number: Register) -> Pointer:
                tap_start = (number // share).minimum(taps - 1) * tap
                return following + (tap_start + number % share * (size * microkernel.columns // share))

            yield start, k_size, weights, plane, ahead


def forward_problem(instructions: InstructionList, x: BufferView, matrices: BufferView, positions: Shape) -> Problem:
    *_, size, channels, filters = matrices.shape
    microkernel = Microkernel.for_columns(instructions.target, float32, filters)
    return Problem(microkernel, size, x.shape[0], positions, channels, filters, instructions.target.l2_bytes)


def winograd(
    instructions: InstructionList, fused: CpuFusedOps, x: BufferView, matrices: BufferView, before: Shape
) -> bool:
    """Add the convolution with `[size, size, channels, filters]` and return True, if this method is the faster."""
    problem = forward_problem(instructions, x, matrices, fused.shape[2:])
    if (scheme := forward_scheme(problem)) is None:
        return False
    (microkernel, size, _, positions, channels, filters, _), count = problem, problem.tiles
    tiles = Tiles.of(x, POINTS, before, problem, round_up(channels, microkernel.lanes))
    weights, packed = WeightTransform(microkernel, size**2, channels), microkernel.pack(instructions, matrices)
    shared = {"packed": packed, "transform_weights": Transform("weight", size, microkernel.lanes)}
    if not scheme.own_weights:
        out = BufferView.new(Spec((packed.shape[0], PLANES, weights.plane), float32))
        piece, pieces = cut(channels, ceil_divide(chunks_for(out.spec.size), out.shape[0]))
        own = {"out": out, "piece": piece, "pieces": pieces}
        instructions.launch("winograd weights", weights, own | shared, out.shape[0] * pieces, [out])
        shared["weights"] = out
    if not fused.reduces:
        scheme = with_smaller_blocks(scheme, problem, instructions.threads)
    blocks, strips = ceil_divide(count, scheme.block), ceil_divide(filters, scheme.columns)
    epilogue, arguments = fused.bind(
        [0, 2, 3], [1], gcd(elementwise_lanes(instructions.target), microkernel.columns), filters, blocks
    )
    arguments |= shared | {
        "image": tiles.argument(x),
        "microkernel": microkernel,
        "transform_sums": Transform("output", problem.outputs, microkernel.lanes),
        "count": count,
        "block": scheme.block,
        "blocks": blocks,
        "width": scheme.columns,
        "strips": strips,
    }
    if not scheme.own_tiles:
        arguments["transformed"] = transform_all(instructions, tiles, x, count, scheme.block)
    kernel = WinogradForward(tiles, weights, positions, scheme.own_tiles, scheme.own_weights, epilogue)
    instructions.launch(f"winograd {fused.label}", kernel, arguments, blocks * strips, fused.written, flops=fused.flops)
    return True
