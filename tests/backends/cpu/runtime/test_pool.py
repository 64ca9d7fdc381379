import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from corundum.backends.cpu import get_num_threads, set_num_threads
from corundum.backends.cpu.runtime import pool, workers
from corundum.primitives.linalg.matmul import MatMul
from graphs import assert_close, normal, planned, referenced, widened


def sums(a, b):
    product = MatMul()(a, b)
    return product, product.sum(0), (a * a).sum()


ARRAYS = normal(70, 3000), normal(3000, 40)


def results(blueprint, inputs):
    return [storage.numpy().tobytes() for storage in blueprint.run(inputs)]


@pytest.fixture
def threads():
    before = get_num_threads()
    yield set_num_threads
    set_num_threads(before)


def test_results_depend_on_neither_threads_nor_timing(threads):
    blueprint, inputs = planned(sums, *ARRAYS)
    for actual, expected in zip(blueprint.run(inputs), referenced(sums, *widened(ARRAYS)), strict=True):
        assert_close(actual.numpy(), expected)
    first = results(blueprint, inputs)
    for count in (1, 3, 7, 2):
        threads(count)
        for pause in [0] * 20 + [0.01] * 2:  # Long enough for the workers to fall asleep.
            time.sleep(pause)
            assert results(blueprint, inputs) == first


def test_idle_workers_sleep(threads):
    threads(3)
    results(*planned(sums, *ARRAYS))
    time.sleep(0.3)
    start = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - start < 0.1


@pytest.mark.parametrize("count", [0, -1, 10**6])
def test_an_impossible_count_is_refused(count):
    with pytest.raises(ValueError, match="number of threads"):
        set_num_threads(count)


def test_python_threads_may_run_blueprints_at_once():
    jobs = [planned(sums, ARRAYS[0] * scale, ARRAYS[1]) for scale in range(1, 5)]
    expected = [results(*job) for job in jobs]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(lambda job: results(*job), jobs * 20)) == expected * 20


def test_a_caller_keeps_its_core_between_two_requests_and_no_longer(threads, monkeypatch):
    threads(2)
    pool.finish_deferred()
    monkeypatch.setattr(pool, "_pool", pool.ThreadPool())
    job, words = planned(lambda x: x * 2, np.ones(1 << 18)), pool.shared_pool()._words

    def wakes_the_worker():
        before = words[workers.GENERATION]
        results(*job)
        return words[workers.GENERATION] > before

    assert wakes_the_worker()
    words[workers.CALLERS] += 1
    assert not any(wakes_the_worker() for _ in range(200))
    words[workers.CALLERS] -= 1
    afterwards = [wakes_the_worker() for _ in range(200)]
    assert afterwards == sorted(afterwards)
    assert (afterwards[0], afterwards[-1]) == (False, True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_that_was_forked_during_a_run_keeps_working(threads):
    threads(2)
    job = planned(sums, *ARRAYS)
    expected = results(*job)
    with ThreadPoolExecutor(1) as executor:
        busy = executor.submit(lambda: [results(*job) for _ in range(100)])
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                fresh = planned(lambda x: x * 3 - 1, np.ones(99_999))
                os._exit(int(results(*job) != expected or results(*fresh) != [np.full(99_999, 2.0).tobytes()]))
            finally:
                os._exit(2)
        assert busy.result() == [expected] * 100
    assert os.waitpid(child, 0)[1] == 0


def test_subnormals_are_kept_in_every_thread():
    tiny = np.full(200_000, 1e-30, np.float32)
    blueprint, inputs = planned(lambda x: x * 1e-10, tiny)
    np.testing.assert_array_equal(blueprint.run(inputs)[0].numpy(), tiny * np.float32(1e-10))
