import weakref

import numpy as np

from corundum.backends.cpu.runtime import memory
from corundum.compiler.passes.memory import ALIGNMENT


def test_weights_lie_apart_and_aligned_over_several_slabs():
    sizes = np.random.default_rng(0).integers(1, memory.SLAB_BYTES // 3, 24).tolist()
    blocks = [memory.for_weights(size) for size in (*sizes, 0, 100, memory.RECYCLED_BYTES + 1)]
    for number, (block, address) in enumerate(blocks):
        assert address % ALIGNMENT == 0
        assert not block.size or address == block.ctypes.data
        block[:] = number
    assert [block.size for block, _ in blocks[: len(sizes)]] == sizes
    assert all((block == number).all() for number, (block, _) in enumerate(blocks))


def test_a_slab_is_freed_with_the_last_of_its_weights(monkeypatch):
    monkeypatch.setattr(memory, "_slabs", memory._Slabs())
    first, second = (memory.for_weights(1 << 20)[0] for _ in range(2))
    slab = weakref.ref(first.base)
    del first
    assert second.base is slab()
    del second
    assert slab() is None
