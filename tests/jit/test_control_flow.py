"""`scan`, `cond` and `while_loop`, eagerly and compiled, against Python's own loops and branches."""

import os
import signal
import threading
from collections import namedtuple

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.pool import ThreadPool
from corundum.backends.cpu.runtime.program import Program, compile_program
from corundum.jit.pytree import flatten, rebuild

both = pytest.mark.parametrize("mode", [lambda function: function, cr.compile], ids=["eager", "compiled"])


def leaves(tree):
    flatten(tree, found := [])
    return found


def mapped(function, *trees):
    parts = zip(*map(leaves, trees), strict=True)
    return rebuild(flatten(trees[0], []), (None if each[0] is None else function(*each) for each in parts))


class Python:
    @staticmethod
    def scan(f, carry, xs=None, length=None, reverse=False):
        steps, ys = range(length or len(leaves(xs)[0])), {}
        for i in reversed(steps) if reverse else steps:
            carry, ys[i] = f(carry, mapped(lambda x: x[i], xs))  # noqa: B023
        return carry, mapped(lambda *parts: cr.stack(parts), *(ys[i] for i in steps))

    @staticmethod
    def cond(pred, true_fun, false_fun, *operands):
        return (true_fun if pred else false_fun)(*operands)

    @staticmethod
    def while_loop(cond_fun, body_fun, value):
        while cond_fun(value):
            value = body_fun(value)
        return value


def draw(*shapes, grad=True):
    generator = np.random.default_rng(0)
    return [cr.asarray(generator.normal(size=shape) / 2).requires_grad_(grad) for shape in shapes]


def assert_same(actual, expected):
    assert flatten(actual, []) == flatten(expected, [])
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert ours.spec == theirs.spec
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-9, atol=1e-11)


def lstm(flow, xs, h, w, u, b):
    def cell(state, x):
        gates = x @ w + state[0] @ u + b
        i, f, g, o = (gates[:, 4 * n : 4 * n + 4] for n in range(4))
        c = nn.functional.sigmoid(f) * state[1] + nn.functional.sigmoid(i) * cr.tanh(g)
        h = nn.functional.sigmoid(o) * cr.tanh(c)
        return (h, c), h

    return flow.scan(cell, (h, cr.zeros_like(h)), xs)


def projected(flow, xs, h, w, v):
    def cell(h, x):
        new = cr.tanh(cr.concat([x, h], axis=1) @ (w * 2)[:7] + x @ w[7:].T.T)
        return new, {"old": h, "out": cr.tanh(new @ v), "x": x, "fixed": v.sum(), "none": None}

    return flow.scan(cell, h, xs, reverse=True)


def swapping(flow, a, b, c):
    return flow.scan(lambda s, _: ((s[1], s[0] * c, s[2], s[1]), (s[0], s[0])), (a, b, c, a.detach()), length=5)


def transposing(flow, a, xs):
    def step(carry, x):
        new = cr.sin(carry + x[0]) * x[1]
        return new.T, (new, new.reshape(-1), new[1:])

    return flow.scan(step, a.T, [xs.transpose((2, 0, 1)), xs[::-1, 0, 0]])


def one_step(flow, a, xs):
    return flow.scan(lambda carry, x: (cr.sin(carry) * x, carry), a, xs)


def looking_up(flow, table, w, h):
    ids = cr.asarray([[0, 4], [2, 2], [-1, 0]])
    return flow.scan(lambda h, i: (cr.tanh(table[i] @ w + h), h[cr.argmax(h[:, 0])]), h, ids)


def no_carry(flow, xs, w):
    return flow.scan(lambda _, x: (None, nn.functional.softmax(x @ w, -1)), None, xs)


def detaching(flow, a, xs):
    return flow.scan(lambda carry, x: (carry.detach() * x + cr.sin(carry), carry * a.detach()), a, xs)


class Doubled(cr.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(cr.cos(x))
        return cr.sin(x)

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]


def own_gradient(flow, a, xs):
    return flow.scan(lambda carry, x: (Doubled.apply(carry * x), None), a, xs)


def nested(flow, xs, h, w):
    def outer(h, rows):
        return flow.scan(lambda h, x: (cr.tanh(h @ w + x), h.sum()), h, rows, reverse=True)

    return flow.scan(outer, h, xs)


def branching_steps(flow, xs, h, w):
    def step(h, x):
        return flow.cond(x.sum() > 0, lambda h: cr.tanh(h @ w + x), lambda h: h - x, h), h

    return flow.scan(step, h, xs)


def branches(flow, a, b, w):
    def long(p, q):
        last = flow.scan(lambda h, _: (cr.sin(h @ w), None), p, length=3)[0]
        return {"x": last * q, "y": p, "z": p}

    def short(p, q):
        return {"x": p + a, "y": q, "z": p @ w}

    return [flow.cond(pred, long, short, a, b) for pred in (a.sum() > 0, a.sum() <= 0)], flow.cond(1, long, short, a, a)


def solving(flow, xs, a):
    return flow.scan(lambda h, x: (cr.linalg.solve(a + 3 * cr.eye(3, dtype=a.dtype), h + x), h), xs[0], xs)


def convolving(flow, xs, w):
    return flow.scan(lambda h, x: (cr.tanh(nn.functional.conv2d(h + x, w, padding=1)), h.mean()), xs[0], xs)


def empty_parts(flow, a, xs):
    return flow.scan(lambda s, x: ((s[0] * 2 + x.sum(), s[1] + 1), x), (a, a[:0]), xs)


PROGRAMS = {
    lstm: [(6, 2, 3), (2, 4), (3, 16), (4, 16), (16,)],
    projected: [(5, 2, 3), (2, 4), (10, 4), (4, 5)],
    swapping: [(3,), (3,), (3,)],
    transposing: [(3, 3), (3, 3, 3)],
    one_step: [(3,), (1, 3)],
    looking_up: [(5, 3), (3, 4), (2, 4)],
    no_carry: [(4, 3), (3, 5)],
    detaching: [(3,), (4, 3)],
    own_gradient: [(3,), (4, 3)],
    nested: [(3, 4, 2, 5), (2, 5), (5, 5)],
    branching_steps: [(7, 2, 3), (2, 3), (3, 3)],
    branches: [(2, 3), (2, 3), (3, 3)],
    solving: [(4, 3, 2), (3, 3)],
    convolving: [(3, 1, 2, 4, 4), (2, 2, 3, 3)],
    empty_parts: [(3,), (4, 0)],
}


def loss_of(results):
    return sum(cr.sin(x * (i + 1)).sum() for i, x in enumerate(leaves(results)) if x is not None)


@pytest.mark.parametrize("way", ["eager", "backward inside", "backward outside", "debugging"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients_are_those_of_python(program, way):
    def forward(*inputs):
        return program(cr, *inputs)

    def step(forward, *inputs):
        loss_of(results := forward(*inputs)).backward()
        return results

    ours, theirs = draw(*PROGRAMS[program]), draw(*PROGRAMS[program])
    expected = step(lambda *inputs: program(Python, *inputs), *theirs)
    with cr.debug.eager(way == "debugging"):
        if way == "backward inside":
            actual = cr.compile(step)(forward, *ours)
        else:
            actual = step(cr.compile(forward) if way == "backward outside" else forward, *ours)
    assert_same(actual, expected)
    assert_same([x.grad for x in ours], [x.grad for x in theirs])


@both
def test_an_unused_result_sends_no_gradient_back(mode):
    (x,) = draw((3, 2))
    last, _ = mode(lambda x: cr.scan(lambda c, x: (c + x, cr.sqrt(x * 0)), cr.zeros_like(x[0]), x))(x)
    last.sum().backward()
    assert x.grad.tolist() == [[1, 1]] * 3


@both
def test_only_what_depends_on_a_parameter_requires_gradients(mode):
    (w,) = draw((2,))
    (a, b, c), y = mode(lambda x: cr.scan(lambda s, _: ((s[1], s[1] * w, s[2] + 1), s[2]), (x, x, x), length=2))(
        w.detach()
    )
    assert [each.requires_grad for each in (a, b, c, y)] == [True, True, False, False]


@both
def test_a_step_may_take_gradients_of_its_own(mode):
    def descend(x, _):
        x = x.detach().requires_grad_()
        return (x - 0.25 * cr.grad((x * x).sum(), x)[0]).detach(), None

    assert mode(lambda x: cr.scan(descend, x, length=3)[0])(cr.asarray([8.0])).tolist() == [1]


@both
def test_numbers_take_the_dtypes_of_the_steps(mode):
    xs = cr.asarray([1.5, 2, 3], dtype=cr.float64)
    (total, count), ones = mode(lambda xs: cr.scan(lambda s, x: ((s[0] + x, s[1] + 1), 1), (0, 0), xs))(xs)
    assert (total.item(), total.dtype, count.item(), count.dtype, ones.tolist()) == (
        6.5,
        cr.float64,
        3,
        cr.int64,
        [1] * 3,
    )
    chosen = mode(lambda x: cr.cond(x > 2, lambda: x, lambda: 0))(xs[0])
    assert (chosen.item(), chosen.dtype) == (0, cr.float64)


@both
def test_containers_are_matched_by_their_keys(mode):
    Pair = namedtuple("Pair", "first second")

    def step(carry, x):
        return {"b": carry["b"] * 2, "a": Pair(carry["a"].first + x, None)}, None

    last, ys = mode(lambda xs: cr.scan(step, {"a": Pair(0, None), "b": 1}, xs))(np.arange(4))
    assert (last["a"].first.item(), last["a"].second, last["b"].item(), ys) == (6, None, 16, None)


@both
def test_no_steps(mode):
    h, xs = draw((2,), (0, 2))
    last, ys = mode(lambda h, xs: cr.scan(lambda h, x: (h * x, cr.stack([h, x])), h, xs))(h, xs)
    last.sum().backward()
    assert (last.tolist(), ys.shape, h.grad.tolist()) == (h.tolist(), (0, 2, 2), [1, 1])


def collatz(flow, n):
    def step(state):
        n, count = state
        return flow.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return flow.while_loop(lambda state: state[0] != 1, step, (n, cr.asarray(0)))[1]


@both
def test_while_loops_nest_with_the_others(mode):
    def longest(flow, limit):
        def step(state):
            counts = flow.scan(lambda _, n: (None, collatz(flow, n)), None, state[0] + cr.arange(3))[1]
            return state[0] + 3, cr.maximum(state[1], counts.max())

        return flow.while_loop(lambda state: state[0] < limit, step, (cr.asarray(1), cr.asarray(-1)))

    run = mode(lambda limit: longest(cr, limit))
    for limit in map(cr.asarray, (0, 2, 28)):
        assert_same(run(limit), longest(Python, limit))


@both
def test_a_long_while_loop_goes_on_after_looking_for_signals(mode):
    count = mode(lambda n: cr.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + s[0]), (0, 0))[1])
    assert count(cr.asarray(10**6)).item() == sum(range(10**6))


@both
def test_while_loop_refuses_gradients(mode):
    (x,) = draw((2,))
    result = mode(lambda x: cr.while_loop(lambda x: abs(x).sum() < 9, lambda x: x * 2, x))(x)
    with pytest.raises(cr.GradientError, match="while_loop has no gradient"):
        (result + x).sum().backward()


def test_second_derivatives_are_refused():
    (x,) = draw((2,))
    for y in (cr.scan(lambda c, _: (c * c, None), x, length=2)[0], cr.cond(True, cr.sin, cr.cos, x)):
        with pytest.raises(cr.GradientError, match="no second derivative"):
            cr.grad(y.sum(), x, create_graph=True)[0].sum().backward()


@both
def test_a_branch_that_is_not_taken_does_not_run(mode):
    table, singular = cr.arange(3.0), cr.zeros((2, 2))
    look_up = mode(lambda i: cr.cond(i < 3, lambda: table[i], lambda: -1))
    assert [look_up(cr.asarray(i)).item() for i in (2, 7)] == [2, -1]
    with pytest.raises(IndexError, match="Index -9 is out of range"):
        look_up(cr.asarray(-9))
    invert = mode(lambda taken: cr.cond(taken, cr.linalg.inv, cr.exp, singular))
    assert invert(cr.asarray(False)).tolist() == [[1, 1]] * 2


@both
@pytest.mark.parametrize("loop", ["scan", "unused scan", "while_loop"])
def test_a_failed_check_leaves_the_state_unchanged(mode, loop):
    table, total = cr.arange(3.0), cr.zeros(())

    def step(i):
        total.copy_(total + table[i])
        return i + 1

    def run(start):
        if loop == "while_loop":
            cr.while_loop(lambda i: i < start + 3, step, start)
        elif loop == "scan":
            cr.scan(lambda i, _: (step(i), None), start, length=3)
        else:
            cr.scan(lambda _, i: (None, table[i]), None, start + cr.arange(3))
            total.copy_(total + 3)

    run = mode(run)
    run(cr.asarray(0))
    with pytest.raises(IndexError, match="Index 3 is out of range"):
        run(cr.asarray(1))
    assert total.item() == 3


@both
def test_batch_norm_and_dropout_train_as_in_python(mode):
    def train(flow, mode):
        cr.manual_seed(0)
        block = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.5)).to(cr.float64)
        optimizer = cr.optim.SGD(block.parameters(), lr=0.1)

        def cell(h, x):
            return flow.cond(x.sum() > 0, lambda: block(h + x), lambda: h * x), cr.random.uniform(size=(2,))

        @mode
        def step(xs):
            optimizer.zero_grad()
            loss_of(results := flow.scan(cell, xs[0], xs)).backward()
            optimizer.step()
            return results

        return (
            [step(xs) for xs in draw((5, 4, 3), (5, 4, 3), grad=False)],
            dict(block.state_dict()),
            cr.random.get_state(),
        )

    assert_same(train(cr, mode), train(Python, lambda step: step))


@both
def test_writes_to_arguments_stay_inside(mode):
    def step(row, i):
        row[i] = i + 1
        return row, None

    row = cr.zeros(3)
    assert mode(lambda row: cr.scan(step, row, cr.arange(3))[0])(row).tolist() == [1, 2, 3]
    assert row.tolist() == [0, 0, 0]


def test_a_compiled_loop_follows_what_its_body_reads():
    weight, settings, array = cr.ones((2, 2)), {"scale": 1.0}, np.ones(2, np.float32)
    run = cr.compile(lambda h: cr.scan(lambda h, _: (h @ weight * settings["scale"] + array, None), h, length=2)[0])
    found = [run(cr.ones((1, 2)))[0, 0].item()]
    for change in (lambda: weight.fill_(2), lambda: settings.update(scale=0.5), lambda: array.fill(0)):
        change()
        found.append(run(cr.ones((1, 2)))[0, 0].item())
    assert found == [7, 21, 7, 4]


@both
@pytest.mark.parametrize(
    ("effect", "message"),
    [
        (lambda s, x: setattr(s, "last", x), "sets .*last"),
        (lambda s, x: s.log.append(x), "log"),
        (lambda s, x: s.total.copy_(x * s.weight), "other gradients"),
        (lambda s, x: s.weight.data.zero_(), "other gradients"),
        (lambda s, x: s.row.zero_(), "view from outside"),
        (lambda s, x: s.weight.sum().backward(), "gradient that would go on outside"),
        (lambda s, x: s.weight.grad, "uses the grad"),
        (lambda s, x: np.random.rand(), "np.random"),  # noqa: NPY002
        (lambda s, x: next(s.numbers), "advances .*numbers"),
        (lambda s, x: cr.debug.print(x), "debug.print"),
        (lambda s, x: bool(x[0] > 0), "corundum.cond"),
    ],
)
def test_other_side_effects_are_refused(mode, effect, message):
    state = nn.Module()
    state.last, state.log, state.total, state.weight = None, [], cr.zeros(2), nn.Parameter(cr.ones(2))
    whole, state.numbers = cr.ones((2, 2)), iter(range(9))
    state.row = whole[0]

    def body(x):
        effect(state, x)
        return x

    for flow in (
        lambda x: cr.scan(lambda x, _: (body(x), None), x, length=2),
        lambda x: cr.cond(x.sum() > 0, body, cr.sin, x),
        lambda x: cr.while_loop(lambda x: x.sum() < 0, body, x),
    ):
        with pytest.raises(cr.TraceError, match=message):
            mode(lambda x, _=whole, flow=flow: flow(x))(cr.ones(2))
    assert (state.last, state.log, state.total.tolist(), state.weight.tolist()) == (None, [], [0, 0], [1, 1])


@both
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cr.scan(lambda c, _: (c, c), x), ValueError, "or else a length"),
        (lambda x: cr.scan(lambda c, _: (c, c), x, x, length=2), cr.ShapeError, "give 2, 3"),
        (lambda x: cr.scan(lambda c, _: (c, c), x, length=-1), cr.ShapeError, "0 or more"),
        (lambda x: cr.scan(lambda c, _: (c, c), x, x[0]), cr.ShapeError, "no axes"),
        (lambda x: cr.scan(lambda c, _: c, x, x), TypeError, "must return a pair"),
        (lambda x: cr.scan(lambda c, _: (c[1:], c), x, x), cr.ShapeError, r"float32\[3\] where that has float32\[2\]"),
        (lambda x: cr.scan(lambda c, _: (c > 0, c), x, x), cr.DTypeError, "bool"),
        (lambda x: cr.scan(lambda c, _: ([c], c), x, x), TypeError, "nested alike"),
        (lambda x: cr.scan(lambda c, _: (c, "y"), x, x), TypeError, "not a str"),
        (lambda x: cr.cond(x > 0, cr.sin, cr.cos, x), cr.ShapeError, "one element"),
        (lambda x: cr.cond(True, cr.sin, cr.sum, x), cr.ShapeError, "must be the same"),
        (lambda x: cr.while_loop(lambda x: x > 0, cr.sin, x), cr.ShapeError, "one element"),
        (lambda x: cr.while_loop(lambda x: cr.random.uniform(size=()) > 0.5, cr.sin, x), cr.TraceError, "in body_fun"),
    ],
)
def test_mistakes_are_named(mode, call, error, message):
    with pytest.raises(error, match=message):
        mode(call)(cr.ones(3))


@pytest.mark.skipif(os.name == "nt", reason="os.kill ends the process there")
@pytest.mark.parametrize("host_step", [False, True])
@both
def test_ctrl_c_stops_an_endless_loop(mode, host_step):
    count = cr.zeros(())

    @mode
    def run(x):
        x = cr.while_loop(lambda x: x.sum() > 0, cr.linalg.inv if host_step else cr.sqrt, x)
        count.copy_(count + 1)
        return x

    run(-cr.eye(2))
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            run(cr.eye(2))
    finally:
        timer.join()
    assert count.item() == 1


def training_step(length):
    def step(*inputs):
        lstm(cr, *inputs)[1].sum().backward()

    return cr.compile(step), draw((length, 2, 3), (2, 4), (3, 16), (4, 16), (16,))


def test_a_loop_is_one_native_call_of_the_same_kernels_at_any_length(monkeypatch):
    (short, inputs), (long, others) = training_step(50), training_step(500)
    assert short.blueprint(*inputs).kernels == long.blueprint(*others).kernels
    assert long.blueprint().host_steps == ()
    assert long.blueprint().flops > 9 * short.blueprint().flops
    calls, run = [], ThreadPool.run
    monkeypatch.setattr(ThreadPool, "run", lambda *arguments: calls.append(None) or run(*arguments))
    long(*others)
    assert len(calls) == 1


def test_a_step_has_one_product_in_each_direction_and_packs_nothing():
    step, inputs = training_step(50)
    blueprint = step.blueprint(*inputs)
    repeated = [each.label for each in blueprint._plan.instructions if each.launch and each.repeats > 1]
    assert sum("mat_mul" in label for label in repeated) == 2
    assert not [label for label in repeated if "pack" in label or "update_slice" in label]
    assert "repeat 50 times" in blueprint.explain()
    assert len(blueprint.profile(1)) == blueprint.kernels


def test_a_program_with_loops_goes_to_bytes_and_back():
    start = cr.asarray([27, 6])
    blueprint = cr.compile(lambda ns: cr.scan(lambda _, n: (None, collatz(cr, n)), None, ns)[1]).blueprint(start)
    program = compile_program(blueprint._plan, blueprint._backend.target)
    (counts,) = CpuExecutable(Program.from_bytes(program.to_bytes())).run([start._data], {})
    assert counts.numpy().tolist() == [111, 8]


def test_a_check_that_fails_in_a_late_step_rolls_back_an_earlier_update():
    cache, table = cr.arange(64.0).reshape(8, 8).copy(), cr.arange(3.0)

    @cr.compile
    def run(row, taken):
        cache[row] = -1.0

        def updated():
            other = table.copy()
            other[row] = 0.0
            return other

        def step(state, _):
            found = chosen[state[0]] + state[1]
            return (state[0] + 1, cr.sin(cr.cos(found @ cache) @ cache).sum(0)[None] * cr.ones((8, 1))), None

        chosen = cr.cond(taken, updated, lambda: table)
        return cr.scan(step, (row, cache), length=3)[0]

    run(cr.asarray(0), cr.asarray(True))
    before = cache.tolist()
    with pytest.raises(IndexError, match="Index 3 is out of range"):
        run(cr.asarray(1), cr.asarray(False))
    assert cache.tolist() == before


@both
def test_what_a_step_makes_for_itself_may_not_be_changed_either(mode):
    def run(x):
        seen = []
        return cr.scan(lambda x, _: (x, seen.append(x)), x, length=2)

    def count(x):
        numbers = iter(range(9))
        return cr.scan(lambda x, _: (x + next(numbers), None), x, length=2)

    for step, name in ((run, "seen"), (count, "numbers")):
        with pytest.raises(cr.TraceError, match=name):
            mode(step)(cr.ones(2))


@both
def test_a_body_may_assume_an_answer_constant(mode, tmp_path):
    (path := tmp_path / "scale").write_text("3")

    def scaled(x):
        with cr.assume_constant():
            return x * int(path.read_text())

    assert mode(lambda x: cr.cond(x > 0, scaled, cr.sin, x))(cr.ones(())).item() == 3


def filling(flow, rows, weight, keeps_old):
    def step(state):
        i, rows, weight, total = state
        old = rows.copy()
        rows[i] = cr.tanh(rows[i - 1] @ weight)
        return i + 1, rows, weight, total + ((old * rows) if keeps_old else rows[i]).sum()

    return flow.while_loop(lambda state: state[0] < len(rows), step, (cr.asarray(1), rows.copy(), weight, rows[0, 0]))


@both
@pytest.mark.parametrize("keeps_old", [False, True])
def test_a_step_may_write_part_of_a_carry(mode, keeps_old):
    rows, weight = draw((9, 4), (4, 4), grad=False)
    before = rows.tolist()
    assert_same(
        mode(lambda *given: filling(cr, *given, keeps_old))(rows, weight), filling(Python, rows, weight, keeps_old)
    )
    assert rows.tolist() == before


def test_a_step_moves_only_the_part_of_a_carry_that_it_writes():
    rows, weight = draw((1000, 4), (4, 4), grad=False)
    instructions = cr.compile(lambda *given: filling(cr, *given, False)).blueprint(rows, weight)._plan.instructions
    labels = [each.label for each in instructions]
    step = instructions[labels.index("step") : labels.index("done")]
    assert not [each.label for each in step if "copy" in each.label or "pack" in each.label]
