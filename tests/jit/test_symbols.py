"""Sizes and Python numbers that change between calls. The reference is the same function, run eagerly."""

import builtins
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.backends.dsl import llvm
from corundum.compiler import blueprint
from corundum.jit.pytree import flatten
from graphs import assert_close, normal


def tensor(*shape):
    return cr.asarray(normal(*shape))


def assert_like_eager(function, calls, retraces=1, **options):
    step = cr.compile(function, **options)
    for arguments in calls:
        actual, expected = [], []
        assert flatten(step(*arguments), actual) == flatten(function(*arguments), expected)
        for one, other in zip(actual, expected, strict=True):
            assert type(one) is type(other)
            assert_close(one.numpy(), other.numpy()) if isinstance(one, cr.Tensor) else np.testing.assert_equal(
                one, other
            )
    assert len(step.retraces) == retraces, step.retraces
    return step


def at_lengths(*lengths):
    return [(tensor(length, 3),) for length in lengths]


@pytest.fixture
def plans(monkeypatch):
    made, make = [], blueprint.make_plan
    monkeypatch.setattr(blueprint, "make_plan", lambda *arguments: (made.append(1), make(*arguments))[1])
    return made


def test_a_size_is_symbolic_once_it_has_changed_and_is_a_number_too():
    def function(x):
        scaled = x.reshape(len(x), -1) / x.shape[0] ** 0.5 + cr.arange(len(x))[:, None] * x.shape[0]
        return scaled[1:-1], x.shape, len(x) / 2, isinstance(x.shape[0], int)

    assert_like_eager(function, at_lengths(5, 6, 7, 8, 30, 5, 6))
    assert builtins.len.__name__ == "len"


def test_lengths_of_zero_and_one_have_traces_of_their_own():
    assert_like_eager(lambda x: (x - x.sum(0)).squeeze(), at_lengths(4, 3, 1, 0, 2, 1), retraces=3)


def test_a_branch_on_a_size_is_guarded():
    step = assert_like_eager(lambda x: x * 2 if len(x) % 2 else x[:4] + 1, at_lengths(3, 5, 7, 6, 8, 9, 2), retraces=2)
    assert "tensor0.shape[0] is 6, and the trace needs" in step.retraces[1]
    assert "test_symbols.py" in step.retraces[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(row for row in x),
        lambda x: x * {5: 2.0, 7: 3.0}.get(len(x), 1.0),
        lambda x: x * np.sqrt(len(x)),
        lambda x: (x + 1, f"{x.shape[0]} rows"),
        lambda x: (x + 1, json.dumps(x.shape)),
        lambda x: x * cr.asarray(len(x)).item(),
        lambda x: (x + 1, slice(len(x))),
    ],
)
def test_code_that_needs_a_plain_number_is_traced_for_each(function):
    assert_like_eager(function, at_lengths(4, 6, 5, 7, 6), retraces=3)


def test_an_object_in_the_result_holds_this_calls_size():
    step = cr.compile(lambda x: SimpleNamespace(rows=len(x)))
    assert [step(cr.ones(n)).rows for n in (3, 4, 5)] == [3, 4, 5]


def test_an_error_shows_plain_shapes_and_spoils_nothing():
    table = tensor(8, 3)
    step = assert_like_eager(lambda x: x + table[: len(x)], at_lengths(4, 6, 8))
    with pytest.raises(cr.ShapeError, match=r"float32\[9, 3\] and float32\[8, 3\]"):
        step(tensor(9, 3))
    assert step(tensor(7, 3)).shape == (7, 3)


def test_axes_that_were_equal_may_part():
    calls = [(tensor(a, 3), tensor(b, 3)) for a, b in ((5, 5), (6, 6), (7, 5), (6, 8), (6, 6))]
    assert_like_eager(lambda x, y: x @ y.T, calls, retraces=2)


def test_views_with_gaps_share_a_trace():
    calls = [(tokens[:, :-1], tokens[:, 1:]) for tokens in map(tensor, (3, 3, 3, 3), (6, 7, 8, 9))]
    assert_like_eager(lambda x, y: (x * y).reshape(-1), calls)


def test_a_result_that_is_a_view_writes_through_at_each_size():
    step = cr.compile(lambda x: x[1:])
    for length in (4, 5, 6):
        x = cr.zeros(length)
        step(x)[-1] = 1
        assert x.tolist() == [0] * (length - 1) + [1]


def test_carried_state_may_grow():
    state = SimpleNamespace(seen=cr.zeros((2, 3)))

    @cr.compile
    def append(row):
        state.seen = cr.concat([state.seen, row])
        return state.seen.mean(0)

    means = [append(cr.ones((1, 3)))[0].item() for _ in range(6)]
    np.testing.assert_allclose(means, [n / (n + 2) for n in range(1, 7)], rtol=1e-6)
    assert len(append.retraces) == 1


def test_a_failed_check_names_this_calls_size_and_changes_nothing():
    cache = cr.zeros((4, 3))

    @cr.compile
    def step(x, position, index):
        cache[position] = x.sum(0)
        return x[(cache.sum() * 0).astype(cr.int64) + index]

    for length in (5, 6):
        step(cr.zeros((length, 3)), cr.asarray(1), cr.asarray(4))
    with pytest.raises(IndexError, match="axis of length 7"):
        step(cr.ones((7, 3)), cr.asarray(1), cr.asarray(7))
    assert not cache.any()


@pytest.mark.parametrize("whole_step", [True, False])
def test_training_on_varying_batches_and_lengths(whole_step):
    def train(compile):
        cr.manual_seed(0)
        model = nn.GRU(3, 8, batch_first=True)
        optimizer, forward = optim.SGD(model.parameters(), 0.1), model if whole_step else compile(model)

        def step(x):
            optimizer.zero_grad()
            (forward(x)[0] ** 2).mean().backward()
            optimizer.step()

        run = compile(step) if whole_step else step
        for shape in (3, 9), (4, 10), (3, 16), (4, 11):
            run(tensor(*shape, 3))
        return model.weight_hh_l0.numpy(), run if whole_step else forward

    (actual, compiled), (expected, _) = train(cr.compile), train(lambda function: function)
    assert_close(actual, expected)
    assert len(compiled.retraces) == 1


def test_forward_passes_of_several_sizes_before_one_backward():
    weight = cr.asarray(normal(3, 3), requires_grad=True)

    def gradient(function):
        outputs = [function(x) for (x,) in at_lengths(5, 6, 7, 8)]
        return cr.grad(
            sum(first.sum() + (second.mT[0] ** 2).sum() for first, second in outputs[1:]) + outputs[2][0].sum(), weight
        )

    def function(x):
        return cr.tanh(x @ weight).mean(0), x @ weight / len(x)

    assert_close(*(np.asarray(gradient(each)) for each in (cr.compile(function), function)))


def test_a_changing_argument_is_a_run_time_scalar(plans):
    def function(x, step, rate):
        return x * rate * (1 - 0.9**step) + step + (1 if step % 4 else 0), step + 1, rate / 2

    x = tensor(4, 3)
    assert_like_eager(function, [(x, step, 1 / step) for step in range(1, 30)], retraces=2)
    assert len(plans) == 3


def test_a_scalar_that_the_backward_pass_reads():
    step = cr.compile(lambda x, factor: x * x * factor)
    x = cr.ones(3, requires_grad=True)
    outputs = [step(x, factor).sum() for factor in (1.0, 2.0, 3.0)]
    assert [np.asarray(cr.grad(out, x)).ravel()[0] for out in outputs] == [2, 4, 6]


def test_a_number_keeps_pythons_errors_and_types():
    step = assert_like_eager(
        lambda x, n: x + 6 // n, [(cr.ones(2, dtype=cr.int8), n) for n in (1, 2, -3, 4)], retraces=2
    )
    with pytest.raises(ZeroDivisionError):
        step(cr.ones(2, dtype=cr.int8), 0)
    assert step(cr.ones(2, dtype=cr.int8), 4.0).dtype == cr.float32
    add = assert_like_eager(lambda x, n: x + n, [(cr.ones(2, dtype=cr.int8), n) for n in (1, 2)])
    with pytest.raises(OverflowError):
        add(cr.ones(2, dtype=cr.int8), 300)


def test_an_expression_of_sizes_may_outgrow_int64():
    assert_like_eager(lambda x: x * (len(x) * 2**59), at_lengths(2, 3, 40, 41), retraces=2)
    step = assert_like_eager(lambda x: x.astype(cr.int64) * 0 + len(x) * 2**59, at_lengths(2, 3))
    with pytest.raises(OverflowError):
        step(tensor(40, 3))


def test_a_counter_in_an_attribute_or_a_closure_is_one_too():
    class Trainer:
        steps, samples = 0, 0

        def step(self, x):
            self.steps += 1
            self.samples += len(x)
            return x * min(self.steps / 1000, 1) * temperature

    trainer = Trainer()
    step = cr.compile(trainer.step)
    for number in range(1, 20):
        temperature = 1 / number
        assert step(cr.ones(2 + number))[0].item() == pytest.approx(1e-3)
    assert [(type(x), x) for x in (trainer.steps, trainer.samples)] == [(int, 19), (int, 19 * 12)]
    assert len(step.retraces) <= 3
    temperature = "hot"
    with pytest.raises(TypeError):
        step(cr.ones(3))
    assert (type(trainer.steps), trainer.steps) == (int, 19)


def test_a_python_position_writes_one_row_of_a_cache(plans):
    cache = cr.zeros((2, 40, 3))

    @cr.compile
    def append(position, row):
        cache[:, position] = row
        return cache[:, position - 1]

    for position in range(2, 30):
        assert append(position, cr.full((2, 3), position))[0, 0].item() == (position - 1 if position > 2 else 0)
    assert (len(append.retraces), len(plans)) == (1, 2)


def test_named_axes_are_symbolic_from_the_first_call_and_no_others_are():
    function, axes = (lambda batch: batch["x"] + batch["y"][:, None]), {"batch": {0: "rows"}}
    calls = [({"x": tensor(rows, width), "y": tensor(rows)},) for rows, width in ((5, 3), (6, 3), (7, 4), (8, 5))]
    step = assert_like_eager(function, calls, retraces=2, dynamic_axes=axes)
    with pytest.raises(cr.ShapeError, match="named 'rows' differ"):
        step({"x": tensor(4, 3), "y": tensor(1)})
    assert_like_eager(cr.tanh, at_lengths(4, 5, 6), retraces=2, dynamic_axes={})


def test_named_axes_are_checked_and_survive_pickling():
    with pytest.raises(ValueError, match=r"names 'x', but the parameters are \['input'\]"):
        cr.compile(nn.Linear(3, 2), dynamic_axes={"x": {0: "batch"}})
    with pytest.raises(TypeError, match="names each axis"):
        cr.compile(nn.Linear(3, 2), dynamic_axes={"input": [0]})
    layer = pickle.loads(pickle.dumps(cr.compile(nn.Linear(3, 2), dynamic_axes={"input": {-2: "batch"}})))  # noqa: S301
    assert [layer(x).shape for (x,) in at_lengths(4, 5)] == [(4, 2), (5, 2)]
    assert not layer.retraces


def test_a_warmed_range_traces_plans_and_compiles_nothing(plans, monkeypatch):
    layer = nn.Linear(3, 4).requires_grad_(False)

    def function(x):
        return layer(x).sum(1) if x.shape[1] % 3 else layer(x[:, 0])

    step = cr.compile(function, dynamic_axes={"x": {0: "batch", 1: "length"}})
    step.warm({"batch": [1, 3, 4], "length": range(5, 13)}, cr.ones((1, 1, 3)))
    before = len(step.retraces), len(plans)
    monkeypatch.setattr(llvm, "load", None)
    for x in (tensor(batch, length, 3) for batch in (1, 3, 4) for length in range(5, 13)):
        assert_close(step(x).numpy(), function(x).numpy())
    assert (len(step.retraces), len(plans)) == before


def test_warming_runs_nothing_and_refuses_what_it_cannot_do():
    total = cr.zeros(())
    step = cr.compile(lambda x: total.copy_(x.sum()), dynamic_axes={0: {0: "batch"}})
    step.warm({"batch": range(3, 5)}, cr.ones(2))
    assert total.item() == 0
    with pytest.raises(ValueError, match=r"are \['batch'\], not \['length'\]"):
        step.warm({"length": [2]}, cr.ones(2))
    with pytest.raises(ValueError, match="at most 16,777,216 shapes"):
        step.warm({"batch": range(10**12)}, cr.ones(2))


def test_threads_call_one_trace_at_different_sizes():
    layer = nn.Linear(3, 4).requires_grad_(False)
    step, start = cr.compile(layer, dynamic_axes={0: {0: "batch"}}), threading.Barrier(4)

    def serve(first):
        start.wait()
        for (x,) in at_lengths(*range(first, 120, 4)):
            assert_close(step(x).numpy(), x.numpy() @ layer.weight.numpy().T + layer.bias.numpy())

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(serve, range(33, 37)))
    assert not step.retraces
