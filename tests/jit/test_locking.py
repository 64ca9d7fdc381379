"""Calls from several threads. Each test holds one thread at a known point, so none depends on timing."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.jit.cache import TraceCache
from corundum.jit.trace import Trace
from graphs import normal

PATIENCE = 60


class Gate:
    """Stops the first thread that passes, until it is opened."""

    def __init__(self):
        self._reached, self._open = threading.Event(), threading.Event()

    def __call__(self):
        if not self._reached.is_set():
            self._reached.set()
            assert self._open.wait(PATIENCE)

    @contextmanager
    def holding(self, function, *arguments):
        """Runs `function` up to the gate in another thread. Gives a way to run more in further threads."""
        with ThreadPoolExecutor(4) as executor:
            held = executor.submit(function, *arguments)
            held.add_done_callback(lambda _: self._reached.set())
            try:
                assert self._reached.wait(PATIENCE)
                assert not held.done(), f"It never came to the gate, and gave {held.result()}."
                yield executor.submit
            finally:
                self._open.set()
            self.result = held.result(PATIENCE)


@contextmanager
def gate_before(kind, method):
    gate, original = Gate(), getattr(kind, method)
    with mock.patch.object(kind, method, lambda *args: (gate(), original(*args))[1]):
        yield gate


class Counters:
    """Two tensors that every step raises together, one in place and one by rebinding."""

    def __init__(self):
        self.first, self.second = cr.zeros(50_000), cr.zeros(())
        self.step, self.read = cr.compile(self._step), cr.compile(self._read)

    def _step(self):
        self.first += 1
        self.second = self.second + 1

    def _read(self):
        return cr.stack([self.first.min(), self.first.max(), self.second])


def warm_counters():
    counters = Counters()
    counters.step()
    counters.read()
    return counters


def test_a_ready_shape_answers_while_another_is_being_traced():
    compiled = cr.compile(nn.Linear(4, 4).requires_grad_(False))
    expected = compiled(cr.ones((2, 4))).tolist()
    with gate_before(Trace, "apply") as gate, gate.holding(compiled, cr.ones((3, 4))) as submit:
        assert submit(compiled, cr.ones((2, 4))).result(PATIENCE).tolist() == expected


def test_a_call_never_sees_what_a_trace_has_changed_for_the_time_being():
    model = nn.Dropout(1.0)
    compiled = cr.compile(model)
    for mode in (False, True):
        model.train(mode)
        compiled(cr.ones(4))

    def evaluate(x):
        out = model.eval()(x * 2)
        model.train()
        return out

    with gate_before(Trace, "apply") as gate, gate.holding(cr.compile(evaluate), cr.ones(4)) as submit:
        assert not model.training
        training = submit(compiled, cr.ones(4))
        assert not wait([training], 0.05).done
    assert (training.result().tolist(), gate.result.tolist()) == ([0] * 4, [2] * 4)


def test_compiling_a_training_step_holds_up_neither_readers_nor_other_writers():
    counters, other = warm_counters(), warm_counters()
    with gate_before(CpuBackend, "load") as gate, gate.holding(cr.compile(counters._step)) as submit:
        assert submit(counters.read).result(PATIENCE).tolist() == [1, 1, 1]
        submit(counters.step).result(PATIENCE)
        submit(other.step).result(PATIENCE)
    assert counters.read().tolist() == [3, 3, 3]


def test_threads_that_need_the_same_trace_compile_it_once():
    compiled = cr.compile(lambda x: x * 2)
    with mock.patch.object(CpuBackend, "load", autospec=True, side_effect=CpuBackend.load) as load:
        with ThreadPoolExecutor(6) as executor:
            results = list(executor.map(lambda _: compiled(cr.ones(3)).tolist(), range(6)))
        assert (results, load.call_count, compiled.retraces) == ([[2, 2, 2]] * 6, 1, [])


def test_a_function_without_state_is_traced_by_one_thread_at_a_time():
    compiled = cr.compile(lambda x: x * 2)
    with gate_before(TraceCache, "_trace") as gate, gate.holding(lambda: compiled(cr.ones(3))) as submit:
        second = submit(lambda: compiled(cr.ones(3)))
        assert not wait([second], 0.2).done
    assert second.result(PATIENCE).tolist() == [2, 2, 2]
    assert len(compiled._cache._recent) == 1


def test_a_running_step_holds_up_only_the_calls_that_share_its_tensors():
    counters, other = warm_counters(), warm_counters()
    with gate_before(CpuExecutable, "_launch") as gate, gate.holding(counters.step) as submit:
        submit(other.step).result(PATIENCE)
        assert submit(other.read).result(PATIENCE).tolist() == [2, 2, 2]
        reading, eager = submit(counters.read), submit(lambda: counters.first.copy()[:3].tolist())
        assert not wait([reading, eager], 0.05).done
    assert (reading.result().tolist(), eager.result()) == ([2, 2, 2], [2, 2, 2])


def test_a_running_reader_holds_up_nobody_and_keeps_its_inputs():
    counters = warm_counters()
    with gate_before(CpuExecutable, "_launch") as gate, gate.holding(counters.read) as submit:
        submit(counters.step).result(PATIENCE)
        assert submit(counters.read).result(PATIENCE).tolist() == [2, 2, 2]
    assert gate.result.tolist() == [1, 1, 1]


def test_no_step_is_lost_or_seen_in_part():
    counters = warm_counters()
    with ThreadPoolExecutor(5) as executor:
        trainers = [executor.submit(lambda: [counters.step() for _ in range(300)]) for _ in range(2)]
        readers = [executor.submit(lambda: [counters.read().tolist() for _ in range(300)]) for _ in range(3)]
    assert all(len(set(seen)) == 1 for reader in readers for seen in reader.result())
    assert [len(trainer.result()) for trainer in trainers] == [300, 300]
    assert counters.read().tolist() == [601] * 3


def test_overlapping_calls_give_the_bits_of_a_lone_one():
    cr.manual_seed(0)
    model = nn.Sequential(nn.Linear(300, 400), nn.GELU(), nn.LayerNorm(400), nn.Linear(400, 50)).requires_grad_(False)
    compiled, batches = cr.compile(model), [normal(rows, 300) for rows in (1, 40, 333)]
    with ThreadPoolExecutor(5) as executor:  # Cold, so tracing, compiling and packing overlap too.
        found = list(executor.map(lambda x: compiled(x).numpy().tobytes(), batches * 40))
    assert found == [compiled(x).numpy().tobytes() for x in batches] * 40


def training_step():
    cr.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 600), nn.BatchNorm1d(600))
    optimizer = optim.Adam(model.parameters())
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.9)

    @cr.compile
    def step():
        optimizer.zero_grad()
        (model(x) ** 3).mean().backward()
        optimizer.step()
        scheduler.step()

    def counts():
        steps = optimizer.state_dict()["state"][0]["step"].item()
        return steps, model.state_dict()["1.num_batches_tracked"].item(), scheduler.last_epoch

    x = cr.asarray(normal(8, 64))
    step()
    return model, step, counts


def test_a_state_dict_from_another_thread_is_of_one_step():
    model, step, _ = training_step()
    with gate_before(CpuExecutable, "_launch") as gate, gate.holding(step) as submit:
        taking = submit(model.state_dict)
        assert not wait([taking], 0.05).done
    expected = {name: value.numpy().copy() for name, value in model.state_dict().items()}
    step()
    for name, value in taking.result().items():
        np.testing.assert_array_equal(value, expected[name])


@pytest.mark.parametrize("where", [(CpuExecutable, "_launch"), (optim.lr_scheduler.StepLR, "get_lr")])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_until_a_call_has_made_all_its_writes(where, number):
    _, step, counts = training_step()
    original, before = getattr(*where), signal.signal(number, signal.default_int_handler)
    try:
        signalling = mock.patch.object(*where, lambda *args: (original(*args), signal.raise_signal(number))[0])
        with signalling, pytest.raises(KeyboardInterrupt):
            step()
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, before)
    assert counts() == (2, 2, 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_that_is_forked_during_training_has_whole_steps_and_goes_on():
    counters = warm_counters()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(lambda: [counters.step() for _ in range(2000)])
        for _ in range(5):
            if not (child := os.fork()):
                signal.alarm(PATIENCE)
                try:
                    counters.step()
                    os._exit(len(set(counters.read().tolist())) - 1)
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
