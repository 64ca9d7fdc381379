"""What a compiled function is besides its results: its errors, its cache, its blueprint, and what it wraps."""

import copy
import gc
import math
import os
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.backends.cpu import BACKEND
from corundum.ir.spec import Spec
from corundum.jit import cache, plan
from corundum.tensor import is_tracing


def test_branching_on_a_traced_value_names_both_lines():
    @cr.compile
    def step(x):
        loss = x.sum()
        if loss:
            return x
        return -x

    lines = r"test_cache.py:\d+ +if loss:\n.*test_cache.py:\d+ +loss = x.sum\(\) +<- the tensor was made here"
    with pytest.raises(cr.TraceError, match=rf"float32\[\] tensor, but step is being traced.*\n.*{lines}"):
        step(cr.ones(2))
    assert not is_tracing()


@pytest.mark.parametrize("look", [float, np.asarray, cr.Tensor.item, cr.Tensor.tolist, cr.nonzero, cr.unique_values])
def test_a_traced_tensor_has_no_values(look):
    with pytest.raises(cr.TraceError, match="no values yet"):
        cr.compile(lambda x: look(x))(cr.ones(1))


def test_a_tensor_that_escapes_says_where_it_was_made():
    class Box:
        def __init__(self, x):
            self.x = x

    leaked = cr.compile(lambda x: Box(x * 2))(cr.ones(2)).x
    for use in cr.exp, np.asarray, cr.compile(cr.exp), lambda x: cr.compile(lambda: x + 1)():
        with pytest.raises(cr.TraceError, match=r"Box\(x \* 2\).*made here"):
            use(leaked)


def test_a_change_that_cannot_be_replayed_raises_and_is_undone():
    losses, seen, array, total = [], set(), np.zeros(2), cr.zeros(2)
    generator, state = np.random.default_rng(0), random.getstate()
    for change, problem in [
        (lambda: losses.append(1), "changed losses"),
        (lambda: seen.add(1), "changed seen"),
        (lambda: array.fill(1), "changed array"),
        (lambda: generator.random(), "advances the random state of generator"),
        (lambda: random.random(), "draws from Python's `random`"),
        (lambda: np.random.rand(), "advances the random state of `np.random`"),  # noqa: NPY002
    ]:
        with pytest.raises(cr.TraceError, match=problem):
            cr.compile(lambda change: (total.__iadd__(1), change()))(change)
    assert (losses, seen, array.tolist(), total.tolist()) == ([], set(), [0, 0], [0, 0])
    assert generator.random() == np.random.default_rng(0).random()
    assert random.getstate() == state


def test_changes_to_arguments_that_cannot_be_replayed_raise():
    with pytest.raises(cr.TraceError, match="changed an argument"):
        cr.compile(lambda log, x: log.append(x))([], cr.ones(1))
    with pytest.raises(cr.TraceError, match="NumPy array"):
        cr.compile(lambda x: x.zero_())(np.ones(1))
    with pytest.raises(cr.TraceError, match="iterator"):
        cr.compile(lambda batches: next(batches))(iter([cr.ones(1)]))


def test_backward_inside_cannot_reach_a_tape_outside():
    with pytest.raises(cr.TraceError, match="computed outside"):
        cr.compile(lambda x: x.sum().backward())(cr.ones(2, requires_grad=True) * 2)


def test_a_failed_step_changes_nothing():
    model = nn.Linear(2, 2)
    model.last = before = model.weight.detach()

    @cr.compile
    def step(rows, fail):
        model.weight.data += 1
        model.last = cr.random.uniform(size=2)[rows]
        if fail:
            raise KeyError

    state = cr.random.get_state()
    with pytest.raises(KeyError):
        step(cr.asarray([0]), True)
    with pytest.raises(IndexError):
        step(cr.asarray([2]), False)
    assert model.last is before
    assert model.weight.tolist() == before.tolist()
    assert cr.random.get_state() == state


def test_a_retrace_says_why():
    model = nn.Dropout()
    step = cr.compile(lambda x, scale: model(x) * scale)
    step(cr.ones(2), 1)
    step(cr.ones(3), 1)
    step(cr.ones(3), 2)
    model.p = 0.25
    step(cr.ones(3), 2)
    assert step.retraces == [
        "an argument changed from float32[2] to float32[3]",
        "argument 1 changed from 1 to 2",
        "model.p changed from 0.5 to 0.25",
    ]


def test_many_retraces_warn():
    step = cr.compile(lambda x, turn: x + math.fabs(turn))
    with pytest.warns(cr.RetraceWarning, match=r"argument 1 is 16, and the trace needs argument 1 == 15 at test_cache"):
        assert [step(cr.zeros(()), turn).item() for turn in range(20)] == list(range(20))


def test_the_cache_drops_what_was_used_longest_ago():
    @cr.compile(cache_size=2)
    def step(x, turn):
        return x + len(turn)

    counts = [(step(cr.zeros(()), turn), len(step.retraces))[1] for turn in "abacab"]
    assert counts == [0, 1, 1, 2, 2, 3]


def test_the_cache_is_bounded_in_bytes_too(monkeypatch):
    monkeypatch.setattr(cache, "BYTES_KEPT", 0)
    step = cr.compile(lambda x: x + cr.asarray(np.arange(x.size, dtype=np.float32)))
    for size in *range(2, 3 + cache.GUARDS_KEPT), 3, 2:
        step.blueprint(cr.ones(size))
    assert len(step.retraces) == cache.GUARDS_KEPT + 1


def test_neither_arenas_nor_shared_weights_count_toward_that_bound(monkeypatch):
    monkeypatch.setattr(cache, "BYTES_KEPT", 100_000)
    first, second = cr.ones((256, 256)), cr.ones((256, 256))
    step = cr.compile(lambda x: x @ first @ second, dynamic_axes={})
    sizes = range(200, 210)
    for size in *sizes, *sizes:
        step(cr.ones((size, 256)))
    assert step.blueprint().arena_bytes > cache.BYTES_KEPT
    assert len(step.retraces) == len(sizes) - 1


def test_the_back_ends_settings_are_guarded(monkeypatch):
    monkeypatch.setattr(BACKEND, "winograd", True)
    step = cr.compile(cr.exp)
    step(cr.ones(1))
    cr.set_winograd(False)
    step(cr.ones(1))
    assert step.retraces == ["the back end's settings changed"]


def test_a_step_keeps_no_argument_alive_and_updates_in_place():
    total, x = cr.zeros(64), cr.ones(64)
    step = cr.compile(lambda x: total.__iadd__(x))
    assert step(x) is total
    address, argument = np.asarray(total).ctypes.data, weakref.ref(x)
    del x
    gc.collect()
    assert argument() is None
    step(cr.ones(64))
    assert (np.asarray(total).ctypes.data, total.max().item()) == (address, 2)


def test_a_blueprint_is_planned_without_running():
    model = nn.Linear(4, 2)
    optimizer, before = optim.SGD(model.parameters(), lr=1), model.weight.tolist()

    @cr.compile
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    with pytest.raises(cr.TraceError, match="no blueprint yet"):
        step.blueprint()
    planned = step.blueprint(cr.ones((3, 4)))
    assert (model.weight.tolist(), model.weight.grad) == (before, None)
    step(cr.ones((3, 4)))
    assert step.blueprint() is planned
    assert plan(lambda x: x @ x, [Spec((5, 5), cr.float32)]).flops == 250


def test_methods_compile():
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        @cr.compile
        def apply(self, x):
            """Scale it."""
            return x * self.factor

    two, three = Scale(2), Scale(3)
    assert [each.apply(cr.ones(())).item() for each in (two, three, two)] == [2, 3, 2]
    assert two.apply.blueprint(cr.ones(())) is two.apply.blueprint()
    assert (Scale.apply.__name__, Scale.apply.__doc__) == ("apply", "Scale it.")


def test_a_compiled_module_is_still_the_module():
    layer = nn.Linear(2, 2)
    compiled = cr.compile(layer)
    assert compiled.eval() is compiled
    assert not layer.training
    compiled.bias = None
    assert list(nn.Sequential(compiled).state_dict()) == ["0.weight"]
    twin = copy.deepcopy(compiled)
    twin.weight.data.zero_()
    assert twin(cr.ones(2)).tolist() == [0, 0] != compiled(cr.ones(2)).tolist()


def test_compile_refuses_bad_arguments():
    with pytest.raises(TypeError, match="int"):
        cr.compile(3)
    with pytest.raises(ValueError, match="cache_size"):
        cr.compile(cache_size=0)


def test_threads_lose_no_update():
    total = cr.zeros(())

    @cr.compile
    def step(x):
        total.__iadd__(1)
        return x * 2

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: step(cr.full(2, float(n))).max().item(), range(200)))
    assert (results, total.item()) == (list(range(0, 400, 2)), 200)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_working():
    step = cr.compile(lambda x: x * 2)
    step(cr.ones(2))
    if (child := os.fork()) == 0:
        status = 1
        try:
            with ThreadPoolExecutor(1) as pool:
                status = pool.submit(step, cr.ones(3)).result(timeout=30).tolist() != [2, 2, 2]
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_first_call_walks_what_the_function_reaches_once(monkeypatch):
    walks, builder = [], cache.GuardBuilder
    monkeypatch.setattr(cache, "GuardBuilder", lambda *args, **kwargs: walks.append(1) or builder(*args, **kwargs))
    assert cr.compile(nn.ReLU())(cr.asarray([-1.0, 2.0])).tolist() == [0, 2]
    assert len(walks) == 1
