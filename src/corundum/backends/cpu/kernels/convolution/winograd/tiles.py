"""Cutting an image into tiles, and transforming them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide, filled
from corundum.backends.common.strided_index import Taps, unravel
from corundum.backends.cpu.kernels.convolution.winograd.costs import Problem
from corundum.backends.cpu.kernels.convolution.winograd.transforms import PLANES, POINTS, Transform, TransformArguments
from corundum.backends.cpu.kernels.instructions import CHUNKS, InstructionList, cut
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import float32
from corundum.ir.spec import Shape, Spec
from corundum.ir.symbolic import upper_bound
from corundum.primitives.nn.window import Window

_BATCH = 8  # Tiles whose addresses are listed at once.


def plane_stride(elements: Any) -> Any:
    """The stride of a plane: an odd count of cache lines, so that the 36 do not conflict in the cache."""
    return (elements + 15) // 32 * 32 + 16


@dataclass(frozen=True)
class Tiles:
    """An image's tiles in blocks, each `[strips, 36, tiles, width]`: a strip is `width` of the channels.

    Its argument is a list of the image, zeros for its padding, and the transforms of whole vectors and of the last.
    """

    taps: Taps
    channels: int
    width: int
    lanes: int

    @classmethod
    def of(cls, x: BufferView, size: int, before: Shape, problem: Problem, width: int) -> "Tiles":
        window = Window((size, size), (problem.outputs,) * 2, (1, 1), before, (0, 0))
        return cls(Taps.over(x, window, problem.grid), x.shape[1], width, problem.microkernel.lanes)

    @property
    def size(self) -> int:
        return self.taps.window.size[0]

    @property
    def outputs(self) -> int:
        return self.taps.window.stride[0]

    def argument(self, x: BufferView) -> list[Any]:
        rule, dtype = "image" if self.size == POINTS else "output gradient", x.spec.dtype
        widths = self.lanes, self.channels % self.lanes or self.lanes
        return [x, filled(0, dtype, (self.channels,)), *(Transform(rule, self.size, lanes, dtype) for lanes in widths)]

    @property
    def strips(self) -> int:
        return ceil_divide(self.channels, self.width)

    def plane(self, block: Any) -> Any:
        return plane_stride(block * self.width)

    def block_size(self, block: Any) -> Any:
        return self.plane(block) * (self.strips * PLANES)

    def pixel(self, argument: list[Any], tile: Register, i: Index, j: Index) -> Pointer:
        """The channels of one pixel of a tile, or zeros if that is padding."""
        return self.taps.address(argument[0], argument[1], self.taps.corner(tile), (i, j))

    def cells(self, k: Kernel, argument: list[Any], tile: Register) -> Iterator[tuple[Register, Pointer]]:
        """A loop over a tile's pixels: the number of each, and its channels."""
        with k.loop(self.size) as i, k.loop(self.size) as j:
            yield i * self.size + j, self.pixel(argument, tile, i, j)

    def enqueue_prefetches(
        self, k: Kernel, argument: list[Any], prefetches: PrefetchQueue, tiles: tuple[Register, Register]
    ) -> None:
        """Enqueue the pixels of each of these tiles that the tile before it does not cover."""
        with k.loop(*tiles) as tile, k.loop(self.size) as i:
            offset, inside = self.taps.tap(self.taps.corner(tile), (i, (self.size - self.outputs) // 2))
            with k.when(inside):
                prefetches.enqueue(argument[0] + offset, (self.outputs - 1) * self.taps.strides[-1] + self.channels)

    def transform(
        self,
        k: Kernel,
        argument: list[Any],
        scratch: Scratch,
        tiles: tuple[Register, Register],
        out: Pointer,
        plane: Register,
    ) -> None:
        """Put a range of tiles at the start of each plane of `out`."""
        (x, zeros, whole, last), cells = argument, self.taps.window.taps
        table = scratch.addresses(_BATCH * cells)
        with k.loop(*tiles, _BATCH) as first:
            count = (tiles[1] - first).minimum(_BATCH)
            with k.loop(count) as tile:
                corner, size = self.taps.corner(first + tile), self.size
                with k.loop(size) as i:
                    for j in range(size):
                        table.store(tile * cells + i * size + j, self.taps.address(x, zeros, corner, (i, j)).address)
            with k.loop(self.strips) as strip, k.loop(count) as tile:
                start, row = strip * self.width, out + (strip * PLANES * plane + (first - tiles[0] + tile) * self.width)
                channels = (self.channels - start).minimum(self.width)
                vectors = channels // self.lanes
                squares = TransformArguments(
                    (table + tile * cells).address, start, self.lanes, row.address, plane, self.lanes, vectors
                )
                k.call(whole, *squares)
                with k.when(channels % self.lanes != 0):
                    done = vectors * self.lanes
                    k.call(last, *squares._replace(shift=start + done, out=(row + done).address, squares=1))


@dataclass(frozen=True)
class TileTransform:
    """Transforms a whole image, for when each block is needed by several chunks."""

    tiles: Tiles

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        block, piece = unravel(args.chunk, [args.pieces])
        first = block * args.block + piece * args.piece
        last = (first + args.piece).minimum((block + 1) * args.block).minimum(args.count)
        out = args.out + (block * self.tiles.block_size(args.block) + piece * args.piece * self.tiles.width)
        self.tiles.transform(k, args.image, Scratch(args), (first, last), out, self.tiles.plane(args.block))


def transform_all(instructions: InstructionList, tiles: Tiles, x: BufferView, count: int, block: int) -> BufferView:
    blocks = ceil_divide(count, block)
    out = BufferView.new(Spec((blocks * tiles.block_size(block),), float32))
    piece, pieces = cut(block, ceil_divide(CHUNKS, upper_bound(blocks)))
    arguments = {
        "image": tiles.argument(x),
        "out": out,
        "count": count,
        "block": block,
        "piece": piece,
        "pieces": pieces,
    }
    instructions.launch("winograd tiles", TileTransform(tiles), arguments, blocks * pieces, [out])
    return out
