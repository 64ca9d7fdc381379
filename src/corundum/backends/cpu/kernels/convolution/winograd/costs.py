"""How to cut Winograd's method into chunks, and whether it beats the direct one. Costs are a core's cycles."""

from collections.abc import Iterator
from functools import lru_cache
from math import log2, prod
from typing import NamedTuple

from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.cpu.kernels.convolution.winograd.transforms import PLANES, outputs_for
from corundum.backends.cpu.kernels.gemm.microkernel import BUSY_TOTALS, Microkernel
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, chunks_for, cut
from corundum.ir.spec import Shape

# For one vector's square.
_IMAGE, _OUTPUT, _WEIGHT = 100, 75, 55
_CALL = 25  # For each tile of registers, to begin and to end.
_SECOND_CACHE, _THIRD_CACHE = 400 << 10, 8 << 20
_MOST_SCRATCH = 4 << 20
_FEW_CHUNKS = 0.1  # What each halving of the chunks is taken to cost, as fewer cannot keep many cores busy.


class Problem(NamedTuple):
    tile: Microkernel
    size: int
    """Of the window."""
    batch: int
    positions: Shape
    channels: int
    filters: int

    @property
    def outputs(self) -> int:
        return outputs_for(self.size)

    @property
    def grid(self) -> Shape:
        return tuple(ceil_divide(length, self.outputs) for length in self.positions)

    @property
    def tiles(self) -> int:
        return self.batch * prod(self.grid)

    @property
    def panels(self) -> int:
        return ceil_divide(self.filters, self.tile.columns)

    def products(self, rows: int, depth: int) -> float:
        """One call of the tile on every panel."""
        cycles = max(rows * self.tile.vectors, BUSY_TOTALS) / 2
        return self.panels * (cycles * depth + ceil_divide(rows, self.tile.rows) * _CALL)

    @property
    def direct(self) -> float:
        depth = self.size**2 * self.channels
        return self.products(self.batch * prod(self.positions), depth) + _traffic(depth * self.filters * 4)

    def vectors(self, channels: int) -> int:
        return ceil_divide(channels, self.tile.lanes)

    def parallel(self, cycles: float, chunks: int) -> float:
        wanted = chunks_for(PLANES * 2 * self.tiles * self.channels * self.filters, CHUNK_FLOPS)
        return cycles * (1 + _FEW_CHUNKS * max(log2(wanted / chunks), 0))


def _traffic(nbytes: int) -> float:
    """One pass over data that was made too long ago to be in the first cache."""
    return nbytes / (64 if nbytes < _SECOND_CACHE else 16 if nbytes < _THIRD_CACHE else 6)


class Scheme(NamedTuple):
    cycles: float
    block: int
    """The tiles in a block."""
    columns: int
    """The filters of a chunk."""
    own_tiles: bool
    """Whether each chunk transforms the tiles that it needs, instead of reading them."""
    own_weights: bool = False
    parts: int = 1


def _blocks(problem: Problem, most: int) -> set[int]:
    sizes = (size for size in (12, 18, 24, 32, 48, 64, 96, 128) if size <= most)
    return {ceil_divide(problem.tiles, ceil_divide(problem.tiles, size)) for size in sizes}


def _forward_schemes(problem: Problem) -> Iterator[Scheme]:
    tile, tiles, channels, filters = problem.tile, problem.tiles, problem.channels, problem.filters
    padded = problem.panels * tile.columns
    weights, image = PLANES * channels * padded * 4, PLANES * tiles * channels * 4
    of_weights, of_image = _WEIGHT * channels * problem.vectors(padded), _IMAGE * tiles * problem.vectors(channels)
    for block in {min(round_up(block, tile.rows), tiles) for block in _blocks(problem, 64)} | _blocks(problem, 64):
        blocks = ceil_divide(tiles, block)
        common = blocks * PLANES * problem.products(block, channels) + _OUTPUT * tiles * problem.vectors(padded)
        block_bytes = image // blocks
        common += 0.3 * blocks * problem.panels * _traffic(block_bytes)  # Mostly hidden behind the products.
        for columns, strips in {cut(filters, count, tile.columns) for count in (1, 2, 4, 8, 16, 32, 64)}:
            for own_tiles in (True, False):
                for own_weights in (True, False):
                    if block * (PLANES * channels * own_tiles + problem.outputs**2 * columns) * 4 > _MOST_SCRATCH:
                        continue
                    cycles = common + (strips * of_image if own_tiles else of_image + 1.5 * _traffic(image))
                    if own_weights:
                        cycles += blocks * (of_weights + _traffic(weights * problem.size**2 // PLANES))
                    else:
                        cycles += of_weights + (1 + 0.3 * blocks) * _traffic(weights)
                    yield Scheme(problem.parallel(cycles, blocks * strips), block, columns, own_tiles, own_weights)


def _gradient_schemes(problem: Problem, strip: int) -> Iterator[Scheme]:
    tile, tiles, channels, filters = problem.tile, problem.tiles, problem.channels, problem.filters
    padded, strips = problem.panels * tile.columns, ceil_divide(channels, strip)
    transformed, result = PLANES * tiles * (strips * strip + padded) * 4, problem.size**2 * channels * filters * 4
    transforms = tiles * (_IMAGE * problem.vectors(channels) + _OUTPUT * problem.vectors(filters))
    for block in _blocks(problem, 128):
        blocks = ceil_divide(tiles, block)
        common = transforms + blocks * PLANES * problem.products(channels, block)
        inverse = _OUTPUT * channels * problem.vectors(padded)
        if transformed // blocks < _MOST_SCRATCH and blocks * result < transformed:
            cycles = common + blocks * (inverse + _traffic(transformed // blocks)) + 2 * _traffic(blocks * result)
            yield Scheme(problem.parallel(cycles, blocks), block, padded, own_tiles=True, parts=blocks)
        for columns, count in {cut(filters, max(n, filters // 256), tile.columns) for n in (1, 2, 4, 8, 16, 32)}:
            for parts in {min(parts, blocks) for parts in (1, 2, 4, 8, 16, 32, 64)}:
                cycles = common + parts * inverse + (1.5 + 0.1 * (count + strips)) * _traffic(transformed)
                cycles += 2 * _traffic(parts * result) if parts > 1 else 0
                yield Scheme(
                    problem.parallel(cycles, strips * count * parts), block, columns, own_tiles=False, parts=parts
                )


def _best(problem: Problem, schemes: Iterator[Scheme]) -> Scheme | None:
    return min((scheme for scheme in schemes if scheme.cycles < problem.direct), default=None)


@lru_cache(1024)
def forward_scheme(problem: Problem) -> Scheme | None:
    """The cheapest scheme, or None if the direct kernel is cheaper still."""
    return _best(problem, _forward_schemes(problem))


@lru_cache(1024)
def gradient_scheme(problem: Problem, strip: int) -> Scheme | None:
    return _best(problem, _gradient_schemes(problem, strip))
