"""The cost model that blocks a Winograd convolution, or prefers the direct one. Costs are a core's cycles."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from math import log2, prod
from typing import NamedTuple

from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.cpu.kernels.convolution.winograd.transforms import PLANES, outputs_for
from corundum.backends.cpu.kernels.gemm.microkernel import SATURATING_ACCUMULATORS, Microkernel
from corundum.backends.cpu.kernels.instructions import (
    CHUNK_FLOPS,
    chunks_for,
    cut,
    cut_evenly,
    makespan,
    outnumber_chunks,
)
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic, map_symbolic, minimum, upper_bound

# To transform one tile of vectors.
_IMAGE, _OUTPUT, _WEIGHT = 100, 75, 55
_CALL = 25  # The overhead of each register tile.
_L2_SHARE, _NEAR_BYTES = 0.4, 400 << 10  # Blocks that are smaller than this lose more than a small L2 gains.
_L3_BYTES = 8 << 20  # A core can count on no more of it.
_LEAST_BLOCK = 4  # Fewer tiles leave the FMA units waiting.
_MOST_SCRATCH = 4 << 20
_FEW_CHUNKS = 0.1  # What each halving of the chunks is taken to cost, as fewer cannot keep many cores busy.


class Problem(NamedTuple):
    microkernel: Microkernel
    size: int
    """Of the window."""
    batch: int
    positions: Shape
    channels: int
    filters: int
    l2_bytes: int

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
        return ceil_divide(self.filters, self.microkernel.columns)

    def gemm_cycles(self, rows: int, k_size: int) -> float:
        """The cycles of one microkernel call on every panel."""
        cycles = max(rows * self.microkernel.vectors, SATURATING_ACCUMULATORS) / 2
        return self.panels * (cycles * k_size + ceil_divide(rows, self.microkernel.rows) * _CALL)

    @property
    def direct(self) -> float:
        k_size = self.size**2 * self.channels
        return self.gemm_cycles(self.batch * prod(self.positions), k_size) + self.traffic(k_size * self.filters * 4)

    def vectors(self, channels: int) -> int:
        return ceil_divide(channels, self.microkernel.lanes)

    def parallel(self, cycles: float, chunks: int) -> float:
        wanted = chunks_for(PLANES * 2 * self.tiles * self.channels * self.filters, CHUNK_FLOPS)
        return cycles * (1 + _FEW_CHUNKS * max(log2(wanted / chunks), 0))

    def traffic(self, nbytes: int) -> float:
        """One pass over data that was made too long ago to be in L1."""
        near = max(_L2_SHARE * self.l2_bytes, _NEAR_BYTES)
        return nbytes / (64 if nbytes < near else 16 if nbytes < _L3_BYTES else 6)


class Scheme(NamedTuple):
    cycles: float
    block: int
    """The tiles in a block."""
    columns: int
    """The filters of a chunk."""
    own_tiles: bool
    """Whether each chunk transforms the tiles that it needs, instead of reading them."""
    own_weights: bool = False
    splits: int = 1


def _blocks(problem: Problem, most: int) -> set[int]:
    sizes = (size for size in (12, 18, 24, 32, 48, 64, 96, 128) if size <= most)
    return {ceil_divide(problem.tiles, ceil_divide(problem.tiles, size)) for size in sizes}


def _forward_schemes(problem: Problem) -> Iterator[Scheme]:
    microkernel, tiles, channels, filters = problem.microkernel, problem.tiles, problem.channels, problem.filters
    padded = problem.panels * microkernel.columns
    weights, image = PLANES * channels * padded * 4, PLANES * tiles * channels * 4
    of_weights, of_image = _WEIGHT * channels * problem.vectors(padded), _IMAGE * tiles * problem.vectors(channels)
    for block in {min(round_up(block, microkernel.rows), tiles) for block in _blocks(problem, 64)} | _blocks(
        problem, 64
    ):
        blocks = ceil_divide(tiles, block)
        common = blocks * PLANES * problem.gemm_cycles(block, channels) + _OUTPUT * tiles * problem.vectors(padded)
        block_bytes = image // blocks
        common += 0.3 * blocks * problem.panels * problem.traffic(block_bytes)  # Mostly hidden behind the GEMMs.
        for columns, strips in {cut(filters, count, microkernel.columns) for count in (1, 2, 4, 8, 16, 32, 64)}:
            for own_tiles in (True, False):
                for own_weights in (True, False):
                    held = block * own_tiles + 1  # The one is for computing a tile directly.
                    if (held * PLANES * channels + block * problem.outputs**2 * columns) * 4 > _MOST_SCRATCH:
                        continue
                    cycles = common + (strips * of_image if own_tiles else of_image + 1.5 * problem.traffic(image))
                    if own_weights:
                        cycles += blocks * (of_weights + problem.traffic(weights * problem.size**2 // PLANES))
                    else:
                        cycles += of_weights + (1 + 0.3 * blocks) * problem.traffic(weights)
                    yield Scheme(problem.parallel(cycles, blocks * strips), block, columns, own_tiles, own_weights)


def _gradient_schemes(problem: Problem, strip: int) -> Iterator[Scheme]:
    microkernel, tiles, channels, filters = problem.microkernel, problem.tiles, problem.channels, problem.filters
    padded, strips = problem.panels * microkernel.columns, ceil_divide(channels, strip)
    transformed, result = PLANES * tiles * (strips * strip + padded) * 4, problem.size**2 * channels * filters * 4
    transforms = tiles * (_IMAGE * problem.vectors(channels) + _OUTPUT * problem.vectors(filters))
    for block in _blocks(problem, 128):
        blocks = ceil_divide(tiles, block)
        common = transforms + blocks * PLANES * problem.gemm_cycles(channels, block)
        inverse = _OUTPUT * channels * problem.vectors(padded)
        if transformed // blocks < _MOST_SCRATCH and blocks * result < transformed:
            cycles = (
                common
                + blocks * (inverse + problem.traffic(transformed // blocks))
                + 2 * problem.traffic(blocks * result)
            )
            yield Scheme(problem.parallel(cycles, blocks), block, padded, own_tiles=True, splits=blocks)
        for columns, count in {cut(filters, max(n, filters // 256), microkernel.columns) for n in (1, 2, 4, 8, 16, 32)}:
            for splits in {min(splits, blocks) for splits in (1, 2, 4, 8, 16, 32, 64)}:
                cycles = common + splits * inverse + (1.5 + 0.1 * (count + strips)) * problem.traffic(transformed)
                cycles += 2 * problem.traffic(splits * result) if splits > 1 else 0
                yield Scheme(
                    problem.parallel(cycles, strips * count * splits), block, columns, own_tiles=False, splits=splits
                )


@lru_cache(1024)
def _best(schemes: Callable[..., Iterator[Scheme]], problem: Problem, *settings: int) -> Scheme | None:
    return min((scheme for scheme in schemes(problem, *settings) if scheme.cycles < problem.direct), default=None)


def _fitted(schemes: Callable[..., Iterator[Scheme]], problem: Problem, *settings: int) -> Scheme | None:
    """A symbolic problem gets the scheme of its upper bound, with as many blocks as its own tiles need."""
    scheme = _best(schemes, map_symbolic(problem, upper_bound), *settings)
    if scheme is None or not is_symbolic(problem):
        return scheme
    block, blocks = cut_evenly(problem.tiles, scheme.block)
    return scheme._replace(block=block, splits=minimum(scheme.splits, blocks))


def forward_scheme(problem: Problem) -> Scheme | None:
    """The cheapest scheme, or None if the direct kernel is cheaper still."""
    return _fitted(_forward_schemes, problem)


def with_smaller_blocks(scheme: Scheme, problem: Problem, threads: int) -> Scheme:
    """For many threads. The strips of filters stay, as outliers are found within each."""
    if not outnumber_chunks(threads):
        return scheme
    tiles, strips = upper_bound(problem.tiles), ceil_divide(problem.filters, scheme.columns)
    weights = 1 + 2 * _WEIGHT / PLANES * scheme.own_weights  # What each block spends on them, counted in tiles.

    def time(block: int) -> float:
        return makespan(strips * ceil_divide(tiles, block), max(block, _LEAST_BLOCK) + weights, threads)

    return scheme._replace(block=cut_evenly(problem.tiles, min(range(upper_bound(scheme.block), 0, -1), key=time))[0])


def gradient_scheme(problem: Problem, strip: int) -> Scheme | None:
    return _fitted(_gradient_schemes, problem, strip)
