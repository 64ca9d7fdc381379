import random

import pytest

from corundum.compiler.passes.memory import _OffsetAllocator


def best_fit(blocks, nbytes):
    ends, starts = [0, *sorted(start + size for start, size in blocks)], sorted(start for start, _ in blocks)
    gaps = [(start - end, end) for end, start in zip(ends, starts, strict=False) if start - end >= nbytes]
    return min(gaps)[1] if gaps else ends[-1]


@pytest.mark.parametrize("seed", range(5))
def test_the_allocator_takes_the_smallest_gap_that_fits(seed):
    rng, arena, blocks, peak = random.Random(seed), _OffsetAllocator(), [], 0
    for _ in range(1000):
        if blocks and rng.random() < 0.48:
            arena.free(*blocks.pop(rng.randrange(len(blocks))))
        elif nbytes := rng.randrange(9):
            blocks.append((best_fit(blocks, nbytes), nbytes))
            assert arena.allocate(nbytes) == blocks[-1][0]
            peak = max(peak, sum(blocks[-1]))
        else:
            arena.free(arena.allocate(0), 0)
    assert arena.size == peak
