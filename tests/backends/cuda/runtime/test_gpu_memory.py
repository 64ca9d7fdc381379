import gc
import threading

import numpy as np
import pytest

import corundum as cr
from corundum.backends.cuda.runtime import device, memory


def test_freed_memory_is_used_again_and_can_be_given_back(gpu):
    gc.collect()
    cr.cuda.empty_cache()
    cr.cuda.reset_peak_memory_stats()
    before, array = cr.cuda.memory_allocated(), np.ones(1 << 18, np.float32)
    for _ in range(5):
        x = cr.asarray(array, device=gpu)
        assert cr.cuda.memory_allocated() == before + array.nbytes
        del x
    assert cr.cuda.memory_reserved() == cr.cuda.max_memory_allocated() == before + array.nbytes
    cr.cuda.empty_cache()
    assert cr.cuda.memory_reserved() == cr.cuda.memory_allocated() == before


def test_exhausted_memory_says_what_to_do_and_spoils_nothing(gpu):
    x = cr.ones(3, device=gpu)
    with pytest.raises(cr.cuda.OutOfMemoryError, match=r"cuda:0 is out of memory: .* MiB are needed.*smaller batches"):
        cr.ones((1 << 20, 1 << 20), device=gpu)
    assert (x + x).tolist() == [2, 2, 2]


def test_idle_blocks_are_released_before_giving_up(emulated, monkeypatch):
    gc.collect()
    cr.cuda.empty_cache()
    monkeypatch.setattr(emulated, "capacity", emulated.memory.used(1) + (3 << 20))
    for count in (1 << 19, 5 << 17, 1 << 19):
        assert cr.asarray(np.ones(count, np.float32), device="cuda")[-1].item() == 1


def test_idle_blocks_leave_room_for_what_the_driver_allocates_itself(emulated, monkeypatch):
    gc.collect()
    cr.cuda.empty_cache()
    monkeypatch.setattr(memory, "HEADROOM", 2 << 20)
    monkeypatch.setattr(emulated, "capacity", emulated.memory.used(1) + (13 << 19))
    for mebibytes in (1, 3, 2):
        x = cr.asarray(np.ones((mebibytes, 1 << 20), np.uint8), device="cuda")
        x = x if mebibytes == 2 else None
    assert (~x[:, :7:3]).tolist() == [[254] * 3] * 2  # A kernel that no other test has loaded.


def test_arrays_that_a_step_moves_to_the_cpu_leave_the_gpu(gpu):
    function, x = cr.compile(lambda x: (x + x).cpu()), cr.ones(300, device=gpu)
    results = [function(x)]
    before = cr.cuda.memory_allocated()
    results += [function(x) for _ in range(3)]
    assert cr.cuda.memory_allocated() <= before
    assert [result.tolist() for result in results] == [[2] * 300] * 4


def test_uploads_outlive_their_arrays_and_the_ring(gpu):
    array = np.empty(device.SLAB_BYTES * 3 // 8 + 5, np.int32)
    tensors = []
    for number in range(device.SLABS):
        array[:] = number
        array[-1] = -number
        tensors.append(cr.asarray(array, device=gpu))
    for number, tensor in enumerate(tensors):
        assert set(np.unique(tensor.numpy()[:-1])) == {number} == {-tensor.numpy()[-1]}


def test_threads_take_turns(gpu):
    totals = {}

    def work(number):
        x = cr.ones(3, device=gpu)
        for _ in range(20):
            x = x + x if number else x * x
        totals[number] = x.tolist()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {0: [1] * 3, 1: [2**20] * 3, 2: [2**20] * 3}
