"""The gradient of a convolution's weights: the 36 products sum over tiles, and are transformed back once."""

from dataclasses import dataclass
from math import gcd, lcm, prod

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.convolution.winograd.costs import Problem, gradient_scheme
from corundum.backends.cpu.kernels.convolution.winograd.tiles import Tiles, spread_plane, transform_all
from corundum.backends.cpu.kernels.convolution.winograd.transforms import (
    PLANES,
    POINTS,
    Squares,
    Transform,
    list_planes,
)
from corundum.backends.cpu.kernels.fusion.elementwise import in_parts, sweep_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel, MicrokernelArguments, multiply_block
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
    """A chunk has a part of the blocks of tiles: one block that it transforms itself, or else one strip of several."""

    tile: Microkernel
    taps: int
    x: Tiles
    y: Tiles
    own_tiles: bool
    formula: Epilogue

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        tile, scratch, height = self.tile, Scratch(given), self.x.width
        part, strip, column_block = unravel(given.chunk, given.blocks)
        first, last = part * given.tile_blocks // given.parts, (part + 1) * given.tile_blocks // given.parts
        x_plane, y_plane = self.x.plane(given.block), self.y.plane(given.block)
        x_size, y_size = self.x.block_size(given.block), self.y.block_size(given.block)
        if self.own_tiles:
            x, y = scratch.floats(x_size), scratch.floats(y_size)
            tiles = first * given.block, (last * given.block).minimum(given.count)
            self.x.transform(k, given.x, scratch, tiles, x, x_plane)
            self.y.transform(k, given.y, scratch, tiles, y, y_plane)
        else:
            x, y = given.x + first * x_size, given.y + first * y_size

        sums_plane, left = spread_plane(height * tile.columns), column_block * given.width
        sums, taps = scratch.floats(PLANES * sums_plane), scratch.floats(given.width * (self.taps * height))
        rows, planes = scratch.addresses(height), scratch.addresses(PLANES)
        list_planes(k, rows, x, 1, height)
        list_planes(k, planes, sums, sums_plane)
        right = (left + given.width).minimum(self.y.channels)
        wishes = PrefetchQueue(k, given)
        with k.loop(strip, self.x.strips if self.own_tiles else strip + 1) as strip:
            count = (self.x.channels - strip * height).minimum(height)
            first_row = part * self.taps * self.x.channels + strip * height
            wishes.clear()
            with k.loop(self.taps) as tap:
                self.formula.wish(given, wishes, first_row + tap * self.x.channels, count, (left, right))
            if self.own_tiles:
                with k.when(strip == 0):
                    following = tiles[1], (tiles[1] + given.block).minimum(given.count)
                    self.x.wish(k, given.x, wishes, following)
                    self.y.wish(k, given.y, wishes, following)
            with k.loop(left, right, tile.columns) as column:
                with k.loop(last - first) as block, k.loop(PLANES) as number:
                    depth = (given.count - (first + block) * given.block).minimum(given.block)
                    shift = block * x_size + (strip * PLANES + number) * x_plane
                    b, out = (
                        y + (block * y_size + (column // tile.columns * PLANES + number) * y_plane),
                        sums + number * sums_plane,
                    )
                    work = MicrokernelArguments(count, rows, b, out, tile.columns, depth, b + y_plane)
                    multiply_block(k, given, wishes, work._replace(accumulate=block, shift=shift, step=height))
                with k.loop(0, (right - column).minimum(tile.columns), tile.lanes) as lane:
                    out = (taps + (column - left + lane)).address
                    squares = Squares(planes.address, lane, tile.columns, out, given.width * height, given.width, count)
                    k.call(given.transform_sums, *squares)
            with k.loop(self.taps) as tap, k.loop(count) as channel:
                row = first_row + tap * self.x.channels + channel
                self.formula.row(
                    k, given, row, (left, right), taps + ((tap * height + channel) * given.width - left), strip
                )


def winograd_gradient(steps: InstructionList, chain: CpuFusedOps, x: BufferView, y: BufferView, before: Shape) -> bool:
    """Add the gradient and return True, if this method is the faster."""
    filters, channels, size, _ = chain.shape
    tile = Microkernel.for_columns(steps.target, float32, filters)
    problem = Problem(tile, size, x.shape[0], y.shape[2:], channels, filters)
    count, unit = problem.tiles, lcm(tile.rows, tile.lanes)
    height = max(_STRIP // unit, 1) * unit
    scheme = gradient_scheme(problem, height)
    if scheme is None:
        return False
    tiles = {
        "x": (x, Tiles.of(x, POINTS, before, problem, height)),
        "y": (y, Tiles.of(y, problem.outputs, (0, 0), problem, tile.columns)),
    }
    blocks = [1 if scheme.own_tiles else ceil_divide(channels, height), ceil_divide(filters, scheme.columns)]
    with in_parts(steps, chain, [2, 3, 1], 0, scheme.parts) as (chain, rows, column):
        lanes = gcd(sweep_lanes(steps.target), tile.columns)
        formula, arguments = chain.bind(rows, [column], lanes, filters, ceil_divide(channels, height))
        for name, (image, each) in tiles.items():
            arguments[name] = (
                each.argument(image) if scheme.own_tiles else transform_all(steps, each, image, count, scheme.block)
            )
        arguments |= {
            "tile": tile,
            "transform_sums": Transform("weight gradient", size, tile.lanes),
            "count": count,
            "block": scheme.block,
            "tile_blocks": ceil_divide(count, scheme.block),
            "parts": scheme.parts,
            "blocks": blocks,
            "width": scheme.columns,
        }
        kernel = WinogradGradient(tile, size**2, tiles["x"][1], tiles["y"][1], scheme.own_tiles, formula)
        chunks = scheme.parts * prod(blocks)
        steps.launch(f"winograd {chain.label}", kernel, arguments, chunks, chain.written, flops=chain.flops)
    return True
