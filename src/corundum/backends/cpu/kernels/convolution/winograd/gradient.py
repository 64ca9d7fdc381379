"""The gradient of a convolution's weights: the 36 GEMMs sum over tiles, and are transformed back once."""

from dataclasses import dataclass
from math import gcd, lcm, prod

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.convolution.winograd.costs import Problem, gradient_scheme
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
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, call_microkernel
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import float32
from corundum.ir.spec import Shape

_STRIP = 48  # Channels, about.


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
        if self.own_tiles:
            x, y = scratch.floats(x_size), scratch.floats(y_size)
            tiles = first * args.block, (last * args.block).minimum(args.count)
            self.x.transform(k, args.x, scratch, tiles, x, x_plane)
            self.y.transform(k, args.y, scratch, tiles, y, y_plane)
        else:
            x, y = args.x + first * x_size, args.y + first * y_size

        sums_plane, left = plane_stride(height * microkernel.columns), column_block * args.width
        sums, taps = scratch.floats(PLANES * sums_plane), scratch.floats(args.width * (self.taps * height))
        rows, planes = scratch.addresses(height), scratch.addresses(PLANES)
        list_planes(k, rows, x, 1, height)
        list_planes(k, planes, sums, sums_plane)
        right = (left + args.width).minimum(self.y.channels)
        prefetches = PrefetchQueue(k, args)
        with k.loop(strip, self.x.strips if self.own_tiles else strip + 1) as strip:
            count = (self.x.channels - strip * height).minimum(height)
            first_row = split * self.taps * self.x.channels + strip * height
            prefetches.clear()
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
                with k.loop(0, (right - column).minimum(microkernel.columns), microkernel.lanes) as lane:
                    out = (taps + (column - left + lane)).address
                    squares = TransformArguments(
                        planes.address, lane, microkernel.columns, out, args.width * height, args.width, count
                    )
                    k.call(args.transform_sums, *squares)
            with k.loop(self.taps) as tap, k.loop(count) as channel:
                row = first_row + tap * self.x.channels + channel
                self.epilogue.row(
                    k, args, row, (left, right), taps + ((tap * height + channel) * args.width - left), strip
                )


def winograd_gradient(
    instructions: InstructionList, fused: CpuFusedOps, x: BufferView, y: BufferView, before: Shape
) -> bool:
    """Add the gradient and return True, if this method is the faster."""
    filters, channels, size, _ = fused.shape
    microkernel = Microkernel.for_columns(instructions.target, float32, filters)
    problem = Problem(microkernel, size, x.shape[0], y.shape[2:], channels, filters)
    count, unit = problem.tiles, lcm(microkernel.rows, microkernel.lanes)
    height = max(_STRIP // unit, 1) * unit
    scheme = gradient_scheme(problem, height)
    if scheme is None:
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
            arguments[name] = (
                each.argument(image)
                if scheme.own_tiles
                else transform_all(instructions, each, image, count, scheme.block)
            )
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
