"""Compiled equals eager: each scenario runs both ways, and everything that it shows must agree."""

import argparse
import collections
import dataclasses
import types
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import corundum as cr
from corundum import nn, optim

GAIN = 1.0
LAST = None


def batch():
    return cr.asarray(np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4))


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))


def train(model, optimizer, x):
    optimizer.zero_grad()
    loss = (model(x) ** 2).mean()
    loss.backward()
    optimizer.step()
    return loss


def compiled_equals_eager(retraces):
    """Make a test of a generator that takes `compile` and yields what it sees. It may be retraced so many times."""

    def decorate(scenario):
        def observe(compile):
            cr.manual_seed(0)
            return [None if seen is None else np.array(seen) for seen in scenario(compile)]

        def test():
            steps = []
            eager = observe(lambda function: function)
            compiled = observe(lambda function: steps.append(cr.compile(function)) or steps[-1])
            assert eager
            for position, (found, expected) in enumerate(zip(compiled, eager, strict=True)):
                assert (found is None) == (expected is None), position
                if expected is not None:
                    assert_allclose(found, expected, rtol=1e-4, atol=1e-6, strict=True, err_msg=f"yield {position}")
            reasons = [reason for step in steps for reason in step.retraces]
            assert len(reasons) == retraces, reasons

        return test

    return decorate


@compiled_equals_eager(retraces=0)
def test_training_with_a_schedule_and_new_weights(compile):
    model = network()
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    step, initial = compile(partial(train, model, optimizer)), model.state_dict()
    for turn in range(4):
        optimizer.param_groups[0]["lr"] *= 0.5
        if turn == 2:
            model.load_state_dict(initial)
            optimizer.load_state_dict(optimizer.state_dict())
        yield step(batch())
        yield from (each for p in model.parameters() for each in (p, p.grad))
    yield from initial.values()


@compiled_equals_eager(retraces=0)
def test_results_and_gradients_taken_earlier_keep_their_contents(compile):
    model = network()
    step = compile(partial(train, model, optim.SGD(model.parameters(), lr=0.1, momentum=0.9)))
    weight = model[0].weight
    yield from [each for _ in range(3) for each in (step(batch()), weight.grad, weight[0], np.asarray(weight))]


@compiled_equals_eager(retraces=1)
def test_training_and_evaluation_alternate(compile):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5))
    step = compile(cr.no_grad()(lambda x: model(x)))
    for turn in range(6):
        model.train(turn % 2 == 0)
        yield from (step(batch()), *model.buffers())
    yield cr.random.uniform()


@compiled_equals_eager(retraces=1)
def test_a_layer_is_frozen_and_thawed(compile):
    model = network()
    step = compile(partial(train, model, optim.SGD(model.parameters(), lr=0.1)))
    for frozen in False, True, False:
        model[0].requires_grad_(not frozen)
        yield from (step(batch()), model[0].weight, model[0].weight.grad)


@compiled_equals_eager(retraces=1)
def test_gradients_accumulate_across_separate_steps(compile):
    model = network()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    accumulate, update = compile(lambda x: model(x).sum().backward()), compile(optimizer.step)
    for turn in range(6):
        accumulate(batch() * turn)
        yield model[0].bias.grad
        if turn % 3 == 2:
            update()
            optimizer.zero_grad()
        yield model[0].bias


@compiled_equals_eager(retraces=1)
def test_weights_are_replaced_and_tied(compile):
    model = network()

    @compile
    def step(x):
        model.zero_grad()
        model(x).sum().backward()

    for weight in model[2].weight, nn.Parameter(cr.ones((4, 4))), model[0].weight, nn.Parameter(cr.eye(4)):
        model[2].weight = weight
        step(batch())
        yield from (weight.grad, model[0].weight.grad)


@compiled_equals_eager(retraces=1)
def test_inference_follows_its_weights(compile):
    model = network()
    step = compile(cr.no_grad()(lambda x: model(x)))
    yield step(batch())
    model[0].weight.data[0] = 1
    yield step(batch())
    train(model, optim.SGD(model.parameters(), lr=0.1), batch())
    yield step(batch())
    model[1] = nn.ReLU()
    yield step(batch())


@compiled_equals_eager(retraces=1)
def test_a_hidden_state_is_carried(compile):
    class Cell(nn.Module):
        state = None

        def forward(self, x):
            h, c = self.state or (x, x * 2)
            self.state = cr.tanh(h + x), c + h
            return self.state[0]

    cell = Cell()
    step = compile(cell)
    for turn in range(6):
        if turn == 4:
            cell.state = None
        yield from (step(batch()), cell.state[1])


@compiled_equals_eager(retraces=0)
def test_rebinding_is_replayed_wherever_it_happens(compile):
    global LAST

    class Slotted:
        __slots__ = ("x",)

    class Shared:
        x = cr.ones(2)

    variable, LAST, slotted, items, elements = cr.ones(2), cr.ones(2), Slotted(), {"x": cr.ones(2)}, [cr.ones(2)]
    slotted.x = cr.ones(2)

    @compile
    def step(given):
        global LAST
        nonlocal variable
        variable = variable + 1
        LAST = LAST + variable
        slotted.x = slotted.x + LAST
        items["x"] = items["x"] + slotted.x
        Shared.x = Shared.x + items["x"]
        elements[0] = elements[0] + Shared.x
        given["x"] = given["x"] + elements[0]

    given = {"x": cr.ones(2)}
    for _ in range(3):
        step(given)
        yield from (variable, LAST, slotted.x, items["x"], Shared.x, elements[0], given["x"])


def amplified(x):
    return x * GAIN


@compiled_equals_eager(retraces=7)
def test_scalars_are_guarded_wherever_they_are(compile):
    global GAIN

    class Settings:
        shift = 0

        @property
        def total(self):
            return self.shift + self.options.extra["a"][0]

    GAIN, scale, settings, table = 1.0, 1, Settings(), np.zeros(2)
    settings.options = argparse.Namespace(extra={"a": [0]})
    step = compile(lambda x, power=1: amplified(x) * scale * power + settings.total + float(table.sum()))
    yield step(batch())
    GAIN = 2.0
    yield step(batch())
    scale = 3
    yield step(batch())
    Settings.shift = 4
    yield step(batch())
    settings.shift = 5
    yield step(batch())
    settings.options.extra["a"][0] = 6
    yield step(batch())
    table[1] = 7
    yield step(batch())
    yield step(batch(), power=8)
    GAIN = float("2")  # Another object, but the same number.
    yield step(batch())


@compiled_equals_eager(retraces=2)
def test_equal_scalars_of_different_types_differ(compile):
    step = compile(lambda x, n: x * n)
    yield from (step(cr.asarray([True]), n) for n in (1, 1.0, True, 1))


@compiled_equals_eager(retraces=1)
def test_a_large_captured_array_is_guarded_by_its_contents(compile):
    table = np.zeros(300_000, np.float32)
    step = compile(lambda x: x + table[:4])
    yield from (step(batch()), step(batch()))
    table[0] = 1
    yield step(batch())


@compiled_equals_eager(retraces=1)
def test_reflection_reaches_every_attribute(compile):
    options = argparse.Namespace(scale_1=2)
    step = compile(lambda x: x * getattr(options, f"scale_{x.ndim - 1}"))
    yield step(batch())
    options.scale_1 = 3
    yield step(batch())


@compiled_equals_eager(retraces=0)
def test_a_log_that_is_kept_outside_is_no_concern(compile):
    @dataclasses.dataclass
    class Trainer:
        model: nn.Module
        losses: list

        def __post_init__(self):
            self.optimizer = optim.SGD(self.model.parameters(), lr=0.1)

        def learn(self, x):
            return train(self.model, self.optimizer, x)

    trainer = Trainer(network(), [])
    trainer.model.history = []
    step = compile(trainer.learn)
    for turn in range(3):
        trainer.losses.append(step(batch()))
        trainer.model.history.append(turn)
        trainer.model.turns_taken = trainer.step = trainer.lr = turn  # Names that the step uses otherwise.
    yield from trainer.losses


@compiled_equals_eager(retraces=2)
def test_arguments_are_written_in_place_and_may_be_aliased(compile):
    captured = cr.ones(2)

    @compile
    def step(a, b):
        a += 1
        return b + captured

    x, y = cr.zeros(2), cr.zeros(2)
    for a, b in (x, y), (x, x), (captured, y), (y, x), (x, x.detach()):
        yield from (step(a, b), x, y, captured)


@compiled_equals_eager(retraces=1)
def test_a_gradient_may_be_an_argument_too(compile):
    p = cr.ones(2, requires_grad=True)
    p.sum().backward()

    @compile
    def step(g):
        g *= 2
        return p.grad + 0

    yield from (step(g) for g in (p.grad, cr.ones(2), p.grad))


@compiled_equals_eager(retraces=0)
def test_data_writes_through_inside_and_into_a_step(compile):
    p, q = nn.Parameter(cr.ones(2)), nn.Parameter(cr.ones(2))

    @compile
    def step(data):
        p.data -= 0.25
        p.data[0] = p[1] * 3
        data *= 2

    for _ in range(2):
        step(q.data)
        yield from (p, q)


@compiled_equals_eager(retraces=1)
def test_flags_and_gradients_are_replayed(compile):
    weight = cr.ones(4)

    @compile
    def step(x):
        x = x.detach().requires_grad_()
        weight.requires_grad = True
        weight.grad = None
        (x * weight).sum().backward()
        return x

    for _ in range(3):
        x = step(batch())
        yield from (x.grad, x.requires_grad, x.is_leaf, weight.grad, weight.requires_grad)


@compiled_equals_eager(retraces=1)
def test_the_gradient_mode_is_guarded(compile):
    step = compile(network())
    yield step(batch()).requires_grad
    with cr.no_grad():
        yield step(batch()).requires_grad


@compiled_equals_eager(retraces=1)
def test_a_hyperparameter_that_is_read_directly_is_guarded(compile):
    optimizer = optim.SGD([nn.Parameter(cr.ones(1))], lr=1.0)
    step = compile(lambda x: x * {**optimizer.param_groups[0]}["lr"])
    for lr in 1.0, 2.0, 1.0:
        optimizer.param_groups[0]["lr"] = lr
        yield step(batch())


@compiled_equals_eager(retraces=2)
def test_a_schedule_inside_the_step_is_right_though_slow(compile):
    model = network()
    optimizer = optim.SGD(model.parameters(), lr=1.0)

    @compile
    def step(x):
        optimizer.param_groups[0]["lr"] *= 0.5
        return train(model, optimizer, x)

    for _ in range(3):
        yield from (step(batch()), optimizer.param_groups[0]["lr"], model[0].bias)


@compiled_equals_eager(retraces=1)
def test_models_and_optimizers_can_be_arguments(compile):
    step, pairs = compile(train), [(m, optim.Adam(m.parameters(), lr=0.1)) for m in (network(), network())]
    yield from (step(*pair, batch()) for pair in pairs * 2)


@compiled_equals_eager(retraces=0)
def test_nested_arguments_and_results(compile):
    pair = collections.namedtuple("pair", "a b")

    @dataclasses.dataclass(frozen=True)
    class Box:
        x: cr.Tensor

    inner = compile(lambda x: x * 2)

    @compile
    def step(items, *, box):
        total = inner(items["p"].a) + items["p"].b[0] + box.x
        return {"p": pair(total, [total, 3, None]), "box": Box(items["p"].a), "ones": cr.ones(2)}

    for turn in range(2):
        out = step({"p": pair(batch(), [np.full(4, turn, np.float32)])}, box=Box(batch() * turn))
        out["ones"] += 1
        yield from (out["p"].a, *out["p"].b, out["p"].a is out["p"].b[0], out["box"].x, out["ones"])


@compiled_equals_eager(retraces=0)
def test_backward_outside_a_compiled_model(compile):
    first, model = nn.Linear(4, 4), network()
    forward, optimizer = compile(model), optim.SGD([*first.parameters(), *model.parameters()], lr=0.1)
    for _ in range(2):
        yield train(lambda x: forward(forward(first(x))), optimizer, batch())
        yield from (p.grad for p in (*first.parameters(), *model.parameters()))


@compiled_equals_eager(retraces=0)
def test_backward_outside_from_some_results_after_a_write(compile):
    a, b = nn.Parameter(cr.ones(4)), nn.Parameter(cr.ones(4))
    step = compile(lambda x: (cr.exp(x * a) * a, cr.tanh(x * b), x.argmax(), +a))
    for used in (0,), (1, 3), (0, 1):
        a.grad = b.grad = None
        results = step(batch())
        a.data[0] += 1
        sum(results[i].sum() for i in used).backward()
        yield from (a.grad, b.grad)


@compiled_equals_eager(retraces=1)
def test_gradients_flow_through_a_state_carried_between_calls(compile):
    weight, state = nn.Parameter(cr.ones(4)), {"h": cr.ones(4)}

    @compile
    def step():
        state["h"] = cr.tanh(state["h"] * weight)

    for _ in range(3):
        step()
    state["h"].sum().backward()
    yield weight.grad


@compiled_equals_eager(retraces=0)
def test_a_spent_loss_and_a_live_result_leave_one_step(compile):
    weight = nn.Parameter(cr.ones(4))

    @compile
    def step(x):
        weight.grad = None
        loss, penalty = (x * weight).sum(), (weight * weight).sum()
        loss.backward()
        weight.data -= weight.grad
        return loss, penalty

    for _ in range(2):
        loss, penalty = step(batch())
        with pytest.raises(cr.GradientError, match="freed"):
            loss.backward()
        penalty.backward()
        yield from (loss.requires_grad, weight, weight.grad)


@compiled_equals_eager(retraces=0)
def test_a_bad_label_leaves_everything_as_it_was(compile):
    model = network()
    optimizer = optim.Adam(model.parameters(), lr=0.1)

    @compile
    def step(x, labels):
        loss = nn.functional.cross_entropy(model(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    for _ in range(2):
        step(batch(), cr.asarray([0, 1, 2]))
        with pytest.raises(IndexError, match="4"):
            step(batch(), cr.asarray([0, 4, 2]))
        yield from (each for p in model.parameters() for each in (p, p.grad, *optimizer.state[p].values()))


@compiled_equals_eager(retraces=0)
def test_results_with_separate_tapes_have_separate_backwards(compile):
    a, b = nn.Parameter(cr.ones(2)), nn.Parameter(cr.ones(2))

    @compile
    def step():
        square = a * a
        return square.sum(), square.max(), (b * 3).sum()

    first, entangled, separate = step()
    first.backward()
    with pytest.raises(cr.GradientError, match="freed"):
        entangled.backward()
    separate.backward()
    yield from (a.grad, b.grad)


@compiled_equals_eager(retraces=1)
def test_what_a_users_backward_reads_is_guarded(compile):
    class Reverse(cr.Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, grad: grad * -strength)

    x, step = cr.ones((), requires_grad=True), compile(Reverse.apply)
    for strength in 1, 2:  # noqa: B007
        step(x).backward()
        yield x.grad


@compiled_equals_eager(retraces=3)
def test_mappings_that_wrap_a_dict_are_seen_through(compile):
    user, chained, hidden = collections.UserDict(a=1), collections.ChainMap({"a": 1}), {"a": 1}
    proxy = types.MappingProxyType(hidden)
    step = compile(lambda x: x * user["a"] * chained["a"] * proxy["a"])
    for mapping in {}, user, chained, hidden:
        mapping["a"] = 2
        yield step(batch())


@compiled_equals_eager(retraces=1)
def test_a_hand_written_optimizer_makes_its_state_in_the_step(compile):
    p, state = nn.Parameter(cr.ones(2)), collections.defaultdict(dict)

    @compile
    def step():
        p.grad = None
        (p * p).sum().backward()
        state[p]["velocity"] = state[p].get("velocity", 0) * 0.9 + p.grad
        p.data -= 0.1 * state[p]["velocity"]

    for _ in range(4):
        step()
        yield p


@compiled_equals_eager(retraces=2)
def test_a_large_array_is_guarded_however_it_becomes_a_tensor(compile):
    table = np.ones((600, 600), np.float32)
    steps = compile(lambda: cr.from_dlpack(table)[0, :2] * 2), compile(lambda: cr.asarray([table[0, :2]]) * 2)
    for value in 1, 5:
        table[0] = value
        yield from (step() for step in steps)


@compiled_equals_eager(retraces=2)
def test_a_parameters_own_attributes_are_guarded(compile):
    p = nn.Parameter(batch())
    p.factor = 2.0
    captured, given = compile(lambda: p * p.factor), compile(lambda q: q * q.factor)
    for p.factor in 2.0, 3.0:
        yield captured()
        yield given(p)


@compiled_equals_eager(retraces=1)
def test_a_write_to_data_shows_in_the_same_step(compile):
    first, second = nn.Parameter(batch()), nn.Parameter(batch())

    @compile
    def step(data, p):
        data += 1
        return p * 2

    for p in first, second, first:
        yield step(p.data, p)
    yield step(batch(), first)
    yield from (first, second)


@compiled_equals_eager(retraces=0)
def test_data_that_leaves_a_step_still_writes_through(compile):
    p = nn.Parameter(batch())
    compile(lambda: p.data)()[0] = 7
    yield p


@compiled_equals_eager(retraces=2)
def test_a_container_under_two_names_is_one(compile):
    state, twice = {"h": batch()}, [batch()]

    @compile
    def captured(given):
        given["h"] = given["h"] + 1
        return state["h"] * 2

    @compile
    def repeated(one, other):
        one[0] = one[0] + 1
        return other[0] * 2

    for _ in range(3):
        yield captured(state)
        yield repeated(twice, twice)


@compiled_equals_eager(retraces=2)
def test_the_order_of_a_dict_is_guarded_and_replayed(compile):
    ordered = collections.OrderedDict(a=cr.asarray(1.0), b=cr.asarray(2.0))
    stacked, queue = compile(lambda: cr.stack(list(ordered.values()))), dict(ordered)

    @compile
    def rotate():
        key, _ = queue
        queue[key] = queue.pop(key)
        return queue[key] * 2

    for key in "aba":
        ordered.move_to_end(key)
        yield stacked()
        yield rotate()


@compiled_equals_eager(retraces=0)
def test_each_call_returns_its_own_array(compile):
    step = compile(lambda: np.zeros(2))
    step()[0] = 1
    yield step()
