import _thread
import copy
import operator
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import corundum as cr
from corundum.backends.cpu.runtime import pool
from corundum.backends.cpu.runtime.pool import ThreadPool, finish_deferred
from corundum.jit.locking import mutex

SIZE = 100_000


@pytest.fixture
def threads():
    before = cr.get_num_threads()
    cr.set_num_threads(2)
    yield cr.set_num_threads
    finish_deferred()
    cr.set_num_threads(before)


@pytest.fixture
def stalled(threads, monkeypatch):
    """A pool whose worker never starts, so that deferred launches run only when they are finished."""
    finish_deferred()
    idle = ThreadPool()
    idle._resize(1)
    idle._threads = 2
    monkeypatch.setattr(pool, "_pool", idle)
    yield
    finish_deferred()


@cr.compile
def add(state, change):
    total = change.sum()
    state += change
    return total


def pending():
    """A state and a change, of which the first is still to become 3."""
    state, change = cr.asarray(np.ones(SIZE, np.float32)), cr.asarray(np.full(SIZE, 2, np.float32))
    assert float(add(state, change)) == 2 * SIZE
    assert (state._data.memory == 1).all()
    return state, change


LOOKS = {
    "numpy": np.asarray,
    "dlpack": np.from_dlpack,
    "view": lambda x: x[-5:],
    "row": lambda x: next(iter(x.reshape(4, -1))),
    "small": lambda x: x[:5] + 0,
    "kernel": lambda x: x + 0,
    "compiled": cr.compile(lambda x: x * 1),
    "host step": cr.compile(lambda x: cr.linalg.cholesky((x[:1] * x[:1]).reshape(1, 1))),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),  # noqa: S301
    "copy": copy.deepcopy,
}


@pytest.mark.parametrize("look", LOOKS)
def test_any_look_sees_the_update(stalled, look):
    state, _change = pending()
    assert (np.asarray(LOOKS[look](state)) == 3).all()


def test_a_write_to_the_state_comes_after_the_update(stalled):
    state, _change = pending()
    state[:2] = 7
    assert np.asarray(state)[:3].tolist() == [7, 7, 3]


def test_a_write_to_what_it_reads_comes_after_the_update(stalled):
    state, change = pending()
    change[:] = 7
    assert (np.asarray(state) == 3).all()


def test_it_ends_before_its_memory_is_freed(stalled):
    state, change = pending()
    del change
    assert (state._data.memory == 3).all()


def test_a_ctrl_c_while_its_memory_is_freed_is_raised_and_the_launches_end(stalled):
    state, *changes = pending()
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.call, [_thread.interrupt_main, changes.clear]))  # No Python runs between the two.
    assert (state._data.memory == 3).all()


def test_freeing_its_memory_waits_for_no_lock(stalled):
    state, *changes = pending()
    with ThreadPoolExecutor(1) as executor, mutex:
        executor.submit(changes.clear).result(timeout=30)
    assert (state._data.memory == 3).all()


def test_another_thread_may_free_what_it_reads(threads):
    state = cr.zeros(SIZE)
    with ThreadPoolExecutor(1) as executor:
        for _ in range(300):
            changes = [cr.asarray(np.ones(SIZE, np.float32))]
            add(state, *changes)
            executor.submit(changes.clear)
    assert (np.asarray(state) == 300).all()


def test_the_next_step_still_updates_in_place(stalled):
    state, change = pending()
    address = state._data.address
    add(state, change)
    assert state._data.address == address
    assert (np.asarray(state) == 5).all()


def test_shared_memory_is_read_before_the_call_returns(stalled):
    state, source = cr.asarray(np.ones(SIZE, np.float32)), np.full(SIZE, 2, np.float32)
    change = cr.from_dlpack(source)
    add(state, change)
    source[:] = 100
    assert (np.asarray(state) == 3).all()


def test_a_failed_check_defers_nothing(stalled):
    @cr.compile
    def step(state, index):
        state += state[index].sum()

    state = cr.asarray(np.ones(SIZE, np.float32))
    with pytest.raises(IndexError):
        step(state, cr.asarray([SIZE]))
    assert (np.asarray(state) == 1).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_sees_the_update(stalled):
    state, _change = pending()
    if not (child := os.fork()):
        os._exit(int((state._data.memory != 3).any()))
    assert os.waitpid(child, 0)[1] == 0


def test_no_update_is_lost_whoever_drives_it(threads):
    state, change = cr.zeros(SIZE), cr.ones(SIZE)
    for turn in range(1500):
        if turn % 100 == 0:
            threads((2, 5, 1, 3)[turn // 100 % 4])
        add(state, change)
        if turn % 7 == 0:
            assert (np.asarray(state) == turn + 1).all()


def test_a_program_may_end_during_deferred_launches():
    program = (
        "import corundum as cr; cr.set_num_threads(2); x = cr.ones(4_000_000); y = x + x; "
        "step = cr.compile(lambda a, b: a.__iadd__(b) is None); step(x, y); step(x, y)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
