"""The gradient of a convolution's weights: the 36 GEMMs sum over tiles, and are transformed back once."""

from dataclasses import dataclass
from math import gcd, inf, isqrt, lcm, prod

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.convolution.winograd.costs import Problem, gradient_scheme
from corundum.backends.cpu.kernels.convolution.winograd.outliers import Magnitudes, is_accurate, is_suspect, is_zero
from corundum.backends.cpu.kernels.convolution.winograd.tiles import Tiles, plane_stride, transform_all
from corundum.backends.cpu.kernels.convolution.winograd.transforms import (
    PLANES,
    POINTS,
    Transform,
    TransformArguments,
    list_planes,
)
from corundum.backends.cpu.kernels.fusion.elementwise import elementwise_lanes, split_k
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.blocks import Matrix
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, call_microkernel
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import bool_, float32
from corundum.ir.spec import Shape

_STRIP = 48  # Channels, about.
_DOMINANT = 1 / 4  # Of a strip's largest magnitude: the channels above it are searched for the traces of outliers.
_DIRECT_K = 32


@dataclass(frozen=True)
class WinogradGradient:
    """A chunk has one split of the blocks of tiles: one block that it transforms itself, or one strip of several."""

    microkernel: Microkernel
    taps: int
    x: Tiles
    y: Tiles
    own_tiles: bool
    epilogue: Epilogue

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        microkernel, scratch, height = self.microkernel, Scratch(args), self.x.width
        split, strip, column_block = unravel(args.chunk, args.blocks)
        first, last = split * args.tile_blocks // args.splits, (split + 1) * args.tile_blocks // args.splits
        x_plane, y_plane = self.x.plane(args.block), self.y.plane(args.block)
        x_size, y_size = self.x.block_size(args.block), self.y.block_size(args.block)
        tiles = first * args.block, (last * args.block).minimum(args.count)
        if self.own_tiles:
            x, y = scratch.floats(x_size), scratch.floats(y_size)
            self.x.transform(k, args.x, scratch, tiles, x, x_plane)
            self.y.transform(k, args.y, scratch, tiles, y, y_plane)
        else:
            x, y = args.transformed_x + first * x_size, args.transformed_y + first * y_size

        sums_plane, left = plane_stride(height * microkernel.columns), column_block * args.width
        sums, taps = scratch.floats(PLANES * sums_plane), scratch.floats(args.width * (self.taps * height))
        rows, planes = scratch.addresses(height), scratch.addresses(PLANES)
        list_planes(k, rows, x, 1, height)
        list_planes(k, planes, sums, sums_plane)
        right = (left + args.width).minimum(self.y.channels)
        prefetches, magnitudes = PrefetchQueue(k, args), Magnitudes(k, scratch, height, microkernel.lanes)
        size, results = isqrt(self.taps), Matrix(taps + -left, args.width)
        with k.loop(strip, self.x.strips if self.own_tiles else strip + 1) as strip:
            count = (self.x.channels - strip * height).minimum(height)
            first_row = split * self.taps * self.x.channels + strip * height
            prefetches.clear()
            magnitudes.clear(count)
            with k.loop(self.taps) as tap:
                self.epilogue.enqueue_prefetches(
                    args, prefetches, first_row + tap * self.x.channels, count, (left, right)
                )
            if self.own_tiles:
                with k.when(strip == 0):
                    following = tiles[1], (tiles[1] + args.block).minimum(args.count)
                    self.x.enqueue_prefetches(k, args.x, prefetches, following)
                    self.y.enqueue_prefetches(k, args.y, prefetches, following)
            with k.loop(left, right, microkernel.columns) as column:
                with k.loop(last - first) as block, k.loop(PLANES) as number:
                    k_size = (args.count - (first + block) * args.block).minimum(args.block)
                    shift = block * x_size + (strip * PLANES + number) * x_plane
                    b, out = (
                        y + (block * y_size + (column // microkernel.columns * PLANES + number) * y_plane),
                        sums + number * sums_plane,
                    )
                    work = MicrokernelArguments(count, rows, b, out, microkernel.columns, k_size, b + y_plane)
                    call_microkernel(k, args, prefetches, work._replace(accumulate=block, shift=shift, step=height))
                end = (column + microkernel.columns).minimum(right)
                for start, lanes in k.vectors(column, end, microkernel.lanes, self.y.channels):
                    lane, own, tap_stride = start - column, results.at(0, start), args.width * height
                    destination = own.start.address, tap_stride, args.width
                    k.call(
                        args.transform_sums,
                        *TransformArguments(planes.address, lane, microkernel.columns, *destination, count),
                    )
                    magnitudes.include(
                        count, lanes, Matrix(sums + lane, microkernel.columns), sums_plane, own, size, tap_stride
                    )
            spoiled, finite = self._judge(k, magnitudes, count, results, (left, right))
            with k.when(spoiled):
                channels = strip * height, strip * height + count
                self._sum_directly(k, args, scratch, prefetches, tiles, channels, (left, right), results, finite)
            with k.loop(self.taps) as tap, k.loop(count) as channel:
                row = first_row + tap * self.x.channels + channel
                self.epilogue.row(k, args, row, (left, right), results.at(tap * height + channel).start, strip)

    def _judge(
        self, k: Kernel, magnitudes: Magnitudes, count: Register, results: Matrix, columns: tuple[Register, Register]
    ) -> tuple[Register, Register]:
        """Whether an outlier has spoiled some tap of a strip of channels, and whether the strip is finite.

        An outlier makes its channel one of the largest. A small channel with a tap near zero is just seldom active.
        """
        largest, spoiled = k.variable(k.constant(0, float32)), k.variable(k.constant(False, bool_))
        with k.loop(count) as channel:
            largest.value = largest.value.maximum(magnitudes.of(channel))
        finite = largest.value < inf
        with k.loop(count) as channel:
            magnitude = magnitudes.of(channel)
            taps = Matrix(results.at(channel).start, results.stride * self.x.width)
            suspect = is_suspect(k, taps, self.taps, columns, self.y.channels, magnitude)
            with k.when(suspect & (magnitude > largest.value * _DOMINANT)), k.loop(self.taps) as tap:
                spoiled.value |= ~is_accurate(k, taps.at(tap).start, columns, self.y.channels, magnitude)
        return spoiled.value | ~finite, finite

    def _sum_directly(
        self,
        k: Kernel,
        args: KernelArguments,
        scratch: Scratch,
        prefetches: PrefetchQueue,
        tiles: tuple[Register, Register],
        channels: tuple[Register, Register],
        columns: tuple[Register, Register],
        results: Matrix,
        finite: Register,
    ) -> None:
        """By im2col and a GEMM over the tiles' pixels. If all is `finite`, those with no gradient are left out."""
        width, height, size, filters = self.microkernel.columns, self.x.width, isqrt(self.taps), self.y.channels
        rows, cells = self.taps * height, self.y.size**2
        a, b = (
            Matrix(scratch.floats(_DIRECT_K * rows), rows),
            scratch.floats(args.width * _DIRECT_K) + -columns[0] * _DIRECT_K,
        )
        indirection, packed, begun = scratch.addresses(rows), k.variable(0), k.variable(0)
        list_planes(k, indirection, a.start, 1, rows)
        with k.loop(tiles[0] * cells, tiles[1] * cells) as number:
            tile, i, j = unravel(number, [self.y.size] * 2)
            y, (_, inside) = self.y.pixel(args.y, tile, i, j), self.y.taps.tap(self.y.taps.corner(tile), (i, j))
            with k.when(inside), k.when(~(finite & is_zero(k, y, columns, filters))):
                for column, lanes in k.vectors(*columns, width, filters):
                    b.store(column * _DIRECT_K + packed.value * width, y.load(column, lanes))
                with k.loop(size) as u, k.loop(size) as v:
                    x, copy = self.x.pixel(args.x, tile, i + u, j + v), a.at(packed.value, (u * size + v) * height)
                    for channel, lanes in k.vectors(*channels, self.x.lanes, self.x.channels):
                        copy.store(0, channel - channels[0], x.load(channel, lanes))
                packed.value += 1
            with k.when((packed.value == _DIRECT_K) | (number + 1 == tiles[1] * cells)):
                with k.loop(*columns, width) as column:
                    panel, out = b + column * _DIRECT_K, results.start + column
                    work = MicrokernelArguments(rows, indirection, panel, out, results.stride, packed.value, panel)
                    call_microkernel(k, args, prefetches, work._replace(accumulate=begun.value, step=rows))
                packed.value, begun.value = k.index(0), k.index(1)


def winograd_gradient(
    instructions: InstructionList, fused: CpuFusedOps, x: BufferView, y: BufferView, before: Shape
) -> bool:
    """Add the gradient and return True, if this method is the faster."""
    filters, channels, size, _ = fused.shape
    microkernel = Microkernel.for_columns(instructions.target, float32, filters)
    problem = Problem(microkernel, size, x.shape[0], y.shape[2:], channels, filters, instructions.target.l2_bytes)
    count, unit = problem.tiles, lcm(microkernel.rows, microkernel.lanes)
    height = max(_STRIP // unit, 1) * unit
    scheme = gradient_scheme(problem, height)
    # A tap that meets only padding has a gradient of zero, which would pass for the trace of an outlier.
    axes = zip(before, x.shape[2:], y.shape[2:], strict=True)
    if scheme is None or any(pad >= positions or size - pad > length for pad, length, positions in axes):
        return False
    tiles = {
        "x": (x, Tiles.of(x, POINTS, before, problem, height)),
        "y": (y, Tiles.of(y, problem.outputs, (0, 0), problem, microkernel.columns)),
    }
    blocks = [1 if scheme.own_tiles else ceil_divide(channels, height), ceil_divide(filters, scheme.columns)]
    with split_k(instructions, fused, [2, 3, 1], 0, scheme.splits) as (fused, rows, column):
        lanes = gcd(elementwise_lanes(instructions.target), microkernel.columns)
        epilogue, arguments = fused.bind(rows, [column], lanes, filters, ceil_divide(channels, height))
        for name, (image, each) in tiles.items():
            arguments[name] = each.argument(image)
            if not scheme.own_tiles:
                arguments[f"transformed_{name}"] = transform_all(instructions, each, image, count, scheme.block)
        arguments |= {
            "microkernel": microkernel,
            "transform_sums": Transform("weight gradient", size, microkernel.lanes),
            "count": count,
            "block": scheme.block,
            "tile_blocks": ceil_divide(count, scheme.block),
            "splits": scheme.splits,
            "blocks": blocks,
            "width": scheme.columns,
        }
        kernel = WinogradGradient(microkernel, size**2, tiles["x"][1], tiles["y"][1], scheme.own_tiles, epilogue)
        chunks = scheme.splits * prod(blocks)
        instructions.launch(f"winograd {fused.label}", kernel, arguments, chunks, fused.written, flops=fused.flops)
    return True
