"""F(4x4, 3x3) on uint8 and int8, for x86 without VNNI, where the direct kernel is no faster than Winograd in floats.

It is exact. With `G` scaled to integers, the transformed tiles and weights fit int16, and the result is 576 times too
large, modulo 2**32. Its odd part has an inverse there, which leaves 26 bits: enough for `_MOST_CHANNELS` at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from math import gcd
from operator import add
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.common.strided_index import StridedIndex, Taps, unravel
from corundum.backends.cpu.kernels.convolution.winograd.transforms import PLANES, POINTS, list_planes
from corundum.backends.cpu.kernels.fusion.elementwise import copy, elementwise_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.microkernel import (
    Accumulators,
    Microkernel,
    MicrokernelArguments,
    call_microkernel,
)
from corundum.backends.cpu.kernels.gemm.zero_points import ZeroPoints
from corundum.backends.cpu.kernels.instructions import CHUNKS, InstructionList, chunks_for, cut, cut_evenly
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.dot_products import pmaddwd
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import DType, int16, int32
from corundum.ir.spec import Shape, Spec
from corundum.ir.symbolic import upper_bound
from corundum.primitives.nn.window import Window

_SIDE, _TAPS, _CENTRE = 4, 9, 128
_MOST_CHANNELS = 224  # Of at most 2**25 / (9 * 128 * 128).
_NINTH = pow(9, -1, 2**32)
_LEAST_CHANNELS = 16
_LEAST_TILES = 24  # The transformed weights are 8 times as large, and fewer tiles would wait for them.
_MOST_BLOCK, _MOST_COLUMNS = 24, 256


def _of_weights(a: Register, b: Register, c: Register) -> list[Register]:
    """24 G, with its last row halved to fit."""
    return [a * 6, (a + c + b) * -4, (a + c - b) * -4, a + c * 4 + b * 2, a + c * 4 - b * 2, c * 12]


def _of_pixels(a: Register, b: Register, c: Register, d: Register, e: Register, f: Register) -> list[Register]:
    near, far = (e - c * 4, d - b * 4), (e - c, (d - b) * 2)
    return [(a - c) * 4 + far[0], add(*near), near[0] - near[1], add(*far), far[0] - far[1], f - d - far[1] * 2]


def _of_sums(a: Register, b: Register, c: Register, d: Register, e: Register, f: Register) -> list[Register]:
    even, odd = (b + c, d + e), (b - c, d - e)
    return [a + even[0] + even[1], odd[0] + odd[1] * 2, even[0] + even[1] * 4, odd[0] + odd[1] * 8 + f * 2]


def _both_ways(rule: Callable[..., list[Register]], cells: Sequence[Register], size: int) -> list[Register]:
    """Along the rows and the columns of a square, which is listed row by row."""
    rows = [rule(*cells[first : first + size]) for first in range(0, size * size, size)]
    return list(chain(*zip(*(rule(*column) for column in zip(*rows, strict=True)), strict=True)))


@dataclass(frozen=True)
class Int16Microkernel(Microkernel):
    depth = run = 2

    @property
    def a(self) -> DType:
        return int16

    b = a

    @staticmethod
    def spare_registers(vectors: int) -> int:
        return vectors + 2

    def add_outer_product(
        self, k: Kernel, accumulators: Accumulators, a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        row = {j: b.cast(int32).load(j, self.lanes) for i, j in accumulators if not i}
        for i, start in enumerate(a):
            factor = (start + offset).cast(int32).load().broadcast(self.lanes)
            for j, vector in row.items():
                accumulators[i, j].value = k.in_order(accumulators[i, j].value + pmaddwd(factor, vector))


@dataclass(frozen=True)
class IntegerWeights:
    """A chunk turns a panel of 9 taps into one of 36 planes, and sums its columns."""

    microkernel: Int16Microkernel

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        lanes, columns = self.microkernel.lanes, self.microkernel.columns
        taps, planes = args.packed + args.chunk * args.size * _TAPS, args.out + args.chunk * args.size * PLANES
        with k.loop(0, columns, lanes) as column:
            total = k.variable(k.constant(0, int32, lanes))
            with k.loop(2 * column, args.size, 2 * columns) as place:
                cells = [taps.load(place + args.size * tap, 2 * lanes) for tap in range(_TAPS)]
                total.value += pmaddwd(reduce(add, cells), 1)
                for number, values in enumerate(_both_ways(_of_weights, cells, 3)):
                    planes.store(place + args.size * number, values)
            args.sums.store(args.chunk * columns + column, total.value)


@dataclass(frozen=True)
class IntegerTiles:
    """Transforms the image, less `_CENTRE`, into `[blocks, 36, tiles, channels]`."""

    taps: Taps
    channels: int

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first, table = args.chunk * args.piece, Scratch(args).addresses(PLANES)
        with k.loop(first, (first + args.piece).minimum(args.count)) as tile:
            corner, (block, number) = self.taps.corner(tile), unravel(tile, [args.block])
            with k.loop(POINTS) as i:
                for j in range(POINTS):
                    table.store(i * POINTS + j, self.taps.address(args.x, args.zeros, corner, (i, j)).address)
            out = args.out + (block * args.plane * PLANES + number * self.channels)
            for channel, lanes in k.vectors(0, self.channels, k.target.lanes(int16), self.channels):
                pixels = (Pointer.at(table.load(cell), args.x.dtype).load(channel, lanes) for cell in range(PLANES))
                cells = _both_ways(_of_pixels, [pixel.astype(int16) for pixel in pixels], POINTS)
                cells[POINTS + 1] -= _CENTRE * PLANES  # A constant image shows in no other plane.
                place = k.variable((out + channel).address)
                for values in cells:
                    Pointer.at(place.value, int16).store(0, values)
                    place.value = k.opaque(place.value + args.plane * int16.itemsize)


@dataclass(frozen=True)
class IntegerWinograd:
    """A chunk is a block of tiles and some panels of filters."""

    microkernel: Int16Microkernel
    grid: Shape
    positions: Shape
    channels: int
    epilogue: Epilogue

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        width, filters = self.microkernel.columns, self.epilogue.columns or 0
        block, strip = unravel(args.chunk, [args.strips])
        first, left = block * args.block, strip * args.width
        count, right = (args.count - first).minimum(args.block), (left + args.width).minimum(filters)
        scratch, prefetches = Scratch(args, int32), PrefetchQueue(k, args)
        rows, plane = scratch.addresses(_MOST_BLOCK), (_MOST_BLOCK + 1) * width
        sums, pixels = scratch.floats(PLANES * plane), scratch.floats(_MOST_BLOCK * _SIDE**2 * args.width) + -left
        list_planes(k, rows, args.tiles + block * args.plane * PLANES, self.channels, count)
        longest = round_up(ceil_divide(self.channels, ceil_divide(self.channels, _MOST_CHANNELS)), 8)
        with k.loop(left, right, width) as column, k.loop(0, self.channels, longest) as start:
            with k.loop(PLANES) as number:
                b = args.weights + ((column * PLANES + number * width) * self.channels + start * width)
                k_size, ahead = (self.channels - start).minimum(longest), b + width * self.channels
                work = MicrokernelArguments(count, rows, b, sums + number * plane, width, k_size, ahead)
                call_microkernel(k, args, prefetches, work._replace(shift=number * args.plane + start))
            with k.loop(count) as tile, k.loop(0, width, lanes := self.microkernel.lanes) as lane:
                cells = [sums.load(tile * width + lane + number * plane, lanes) for number in range(PLANES)]
                for pixel, scaled in enumerate(_both_ways(_of_sums, cells, POINTS)):
                    place, result = (tile * _SIDE**2 + pixel) * args.width + column + lane, scaled * _NINTH >> 6
                    if longest < self.channels:
                        result += (start > 0).select(pixels.load(place, lanes), 0)
                    pixels.store(place, result)
        zero_points, (height, length) = ZeroPoints(StridedIndex((), (0,)), _CENTRE), self.positions
        with k.loop(count) as tile:
            batch, down, across = unravel(first + tile, self.grid)
            top, side = down * _SIDE, across * _SIDE
            with k.loop((height - top).minimum(_SIDE)) as i, k.loop((length - side).minimum(_SIDE)) as j:
                row, results = (batch * height + top + i) * length + side + j, (tile * _SIDE + i) * _SIDE + j
                centred = zero_points.centred(args, row, pixels + results * args.width, 0)
                self.epilogue.row(k, args, row, (left, right), centred, block)


def integer_winograd(
    instructions: InstructionList,
    fused: CpuFusedOps,
    x: BufferView,
    zero: BufferView,
    matrices: BufferView,
    before: Shape,
) -> bool:
    """Add the convolution with `[3, 3, channels, filters]` and return True, if this method is the faster."""
    (batch, filters, *positions), channels = fused.shape, x.shape[1]
    grid = tuple(ceil_divide(length, _SIDE) for length in positions)
    count, pixels = batch * grid[0] * grid[1], upper_bound(batch * positions[0] * positions[1])
    if channels % 2 or channels < _LEAST_CHANNELS or not _LEAST_TILES <= upper_bound(count) <= pixels // 8:
        return False
    microkernel = Int16Microkernel.for_columns(instructions.target, int32, filters)
    packed = microkernel.pack(instructions, matrices)
    panels, size = packed.shape[0], microkernel.panel_size(channels)
    weights, sums = (
        BufferView.new(Spec((panels, PLANES, size), int16)),
        BufferView.new(Spec((panels, microkernel.columns), int32)),
    )
    arguments: dict[str, Any] = {"packed": packed, "out": weights, "sums": sums, "size": size}
    instructions.launch("winograd weights", IntegerWeights(microkernel), arguments, panels, [weights, sums])

    cached = instructions.target.l2_bytes // (2 * PLANES * channels * int16.itemsize)
    most = min(max(cached, 3 * microkernel.rows), _MOST_BLOCK)
    block, blocks = cut_evenly(count, most)
    plane = (most * channels // 32 + 1 | 1) * 32  # An odd count of cache lines, so that the planes do not conflict.
    tiles, padding = (
        BufferView.new(Spec((blocks, PLANES, plane), int16)),
        BufferView.new(zero.spec.with_shape((channels,))),
    )
    copy(instructions, zero, padding, "pad")
    taps = Taps.over(x, Window((POINTS,) * 2, (_SIDE,) * 2, (1, 1), before, (0, 0)), grid)
    sizes = {"count": count, "block": block, "plane": plane}
    piece, chunks = cut(count, chunks_for(count * PLANES * channels, threads=instructions.threads))
    arguments = {"x": x, "zeros": padding, "out": tiles, "piece": piece}
    instructions.launch("winograd tiles", IntegerTiles(taps, channels), arguments | sizes, chunks, [tiles])

    wanted = max(min(ceil_divide(CHUNKS, upper_bound(blocks)), panels // 2), ceil_divide(filters, _MOST_COLUMNS))
    width, strips = cut(filters, wanted, microkernel.columns)
    lanes = gcd(elementwise_lanes(instructions.target), microkernel.columns)
    epilogue, arguments = fused.bind([0, 2, 3], [1], lanes, filters, blocks)
    arguments |= sizes | {"tiles": tiles, "weights": weights, "sums": sums, "zero": zero, "microkernel": microkernel}
    kernel = IntegerWinograd(microkernel, grid, tuple(positions), channels, epilogue)
    arguments |= {"width": width, "strips": strips}
    instructions.launch(f"winograd {fused.label}", kernel, arguments, blocks * strips, fused.written, flops=fused.flops)
    return True
