import numpy as np
import pytest

from corundum.backends.cpu import BACKEND
from corundum.backends.cpu.runtime import memory
from corundum.primitives.elementwise.arithmetic import Add
from corundum.primitives.shape.views import BroadcastTo, Reshape, Slice, Transpose
from graphs import normal


def evaluate(primitive, *inputs):
    return BACKEND.evaluate(primitive, inputs, primitive.specs([storage.spec for storage in inputs]))[0]


@pytest.mark.parametrize("size", [3, 300])
def test_memory_is_exclusive_until_anything_else_sees_it(size):
    storage = BACKEND.from_numpy(normal(size, size))
    storage = evaluate(Add(), storage, storage)
    for look in (
        storage.numpy,
        lambda: evaluate(Transpose((1, 0)), storage),
        lambda: evaluate(BroadcastTo((2, size, size)), storage),
    ):
        assert storage.exclusive()
        view = look()
        assert not storage.exclusive()
        del view


def test_shared_memory_and_its_views_are_never_exclusive():
    view = evaluate(Transpose((1, 0)), BACKEND.from_numpy(normal(3, 4), share=True))
    assert view.shared
    assert not view.exclusive()


def test_a_kernel_finds_a_large_view_where_numpy_does():
    array = normal(8, 96, 256)
    storage = BACKEND.from_numpy(array, share=True)
    for view in (
        Slice((range(7, 0, -2), range(10, 90), range(256))),
        Reshape((4, 1, 80 * 256)),
        BroadcastTo((4, 2, 80 * 256)),
        Transpose((2, 0, 1)),
        Reshape((80 * 256 * 4, 2)),
    ):
        storage, array = evaluate(view, storage), view.reference(array)
        assert storage.shared == np.shares_memory(storage.numpy(), array)
        np.testing.assert_array_equal(evaluate(Add(), storage, storage).numpy(), array + array)
    assert not storage.shared


def test_a_copy_is_dense_native_and_keeps_the_order_of_axes():
    source = normal(6, 5, 4, order=(2, 0, 1)).astype(">f4")[::-2]
    copy = BACKEND.from_numpy(source)
    assert (copy.spec.dtype, copy.strided.strides) == (np.float32, (5, 1, 15))
    np.testing.assert_array_equal(copy.numpy(), source)


def test_unaligned_memory_is_not_shared():
    with pytest.raises(BufferError, match="unaligned"):
        BACKEND.from_numpy(np.zeros(41, np.uint8)[1:].view(np.float32), share=True)


def test_a_large_block_is_used_again_only_when_its_last_view_has_gone():
    recycler = memory._Recycler()
    block, address = recycler.take(1 << 20)
    view = block[5:].view(np.int8)
    del block
    _held, other_address = recycler.take(1 << 20)
    assert other_address != address
    del view
    assert recycler.take(1 << 20)[1] == address


def test_idle_blocks_do_not_pile_up():
    recycler = memory._Recycler()
    for step in range(100):
        recycler.take((1 << 20) + step * 4096)
    assert recycler.idle_bytes + recycler.used_bytes <= 1.25 * recycler.peak_bytes < 2 << 20


def test_blocks_of_a_size_that_is_no_longer_asked_for_are_freed(monkeypatch):
    now = 0
    monkeypatch.setattr(memory, "monotonic", lambda: now)
    recycler = memory._Recycler()
    held = [recycler.take(size) for size in (1 << 20, 1 << 20, 1 << 16, 1 << 16)]
    del held
    for _ in range(2):
        now += memory.IDLE_SECONDS + 1
        recycler.take(1 << 16)
    assert (recycler.idle_bytes, recycler.used_bytes) == (1 << 16, 1 << 16)


def test_a_block_too_large_to_keep_leaves_no_trace(monkeypatch):
    monkeypatch.setattr(memory, "IDLE_BYTES", 1 << 20)
    recycler = memory._Recycler()
    recycler.take(2 << 20)
    recycler.take(1 << 16)
    assert (recycler.idle_bytes, recycler.used_bytes, len(recycler.leased)) == (0, 1 << 16, 1)


@pytest.mark.parametrize("nbytes", [0, 100, 5 << 20])
def test_a_mapped_block_is_aligned_and_writable(nbytes):
    block, address = memory.mapped(nbytes)
    block[:] = 1
    assert (block.sum(), address % memory.ALIGNMENT) == (nbytes, 0)
    assert not nbytes or address == block.ctypes.data


def test_a_block_that_cannot_be_mapped_is_a_memory_error():
    with pytest.raises(MemoryError):
        memory.mapped(1 << 60)


def test_an_address_is_the_one_that_numpy_gives():
    whole = np.arange(24.0).reshape(4, 6)
    for array in (whole, whole[2:, ::-2], whole[1, 1, ...], np.broadcast_to(whole[3], (2, 6)), whole[:0]):
        assert memory.address_of(array) == array.ctypes.data
