"""Writes through views. The reference is NumPy, whose views share memory, or the same formula without writes."""

import gc
import random
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import corundum as cr
from corundum import nn, optim
from corundum.nn import functional as F
from corundum.tensor.views import MOST_DEPTH


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    return cr.compile if request.param == "compiled" else lambda function: function


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float64).reshape(shape) - 3


def random_views(rng, shape):
    """Up to four functions, each of which takes a view of what the one before gave, of a tensor or of an array."""
    steps, x = [], np.zeros(shape)
    for _ in range(rng.randint(1, 4)):
        index = tuple(rng.choice([slice(None), slice(-1, None, -2), slice(n // 2, None), -1, 0]) for n in x.shape[:2])
        order, wider = tuple(rng.sample(range(x.ndim), x.ndim)), (1, *x.shape)
        choices = [
            lambda x, index=index: x[(*index, ...)],
            lambda x, order=order: x.transpose(order),
            lambda x, wider=wider: x.reshape(wider),
            lambda x: x.detach() if isinstance(x, cr.Tensor) else x,
        ]
        steps.append(rng.choice([*choices, lambda x: x.reshape(-1)]))
        x = steps[-1](x)
    return steps


def scale(x):
    x *= 3


def assign(x):
    x[..., None][..., 0] = 50


def assign_last(x):
    x[(-1,) * x.ndim] += 100


@pytest.mark.parametrize("seed", range(60))
def test_a_write_reaches_every_base_wherever_the_views_were_taken(mode, seed):
    rng = random.Random(seed)
    steps, write = random_views(rng, (3, 4, 2)), rng.choice([scale, assign, assign_last])
    outside, uses_base = rng.randint(0, len(steps)), rng.random() < 0.5
    kept = [rng.random() < 0.5 for _ in range(outside)]

    def inside(view, base):
        for step in steps[outside:]:
            view = step(view)
        write(view)
        write(view)
        return (view if base is None else base) + 0

    def run(x, inside):
        view, held = x, []
        for step, keep in zip(steps, kept, strict=False):
            view = step(view)
            held += [view] * keep
        return [inside(view, x if uses_base else None) for _ in range(2)] + [x, view, *held]

    for found, expected in zip(
        run(cr.asarray(numbers(3, 4, 2)), mode(inside)), run(numbers(3, 4, 2), inside), strict=True
    ):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("seed", range(20))
def test_a_view_that_a_compiled_call_returns_reaches_its_base(seed):
    steps = random_views(random.Random(seed), (3, 4, 2))

    def take(x):
        for step in steps:
            x = step(x)
        return x

    x, expected = cr.asarray(numbers(3, 4, 2)), numbers(3, 4, 2)
    scale(cr.compile(take)(x))
    scale(take(expected))
    assert_array_equal(x, expected)


def test_a_moving_average_through_the_state_dict(mode):
    model, average = (nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)) for _ in range(2))
    expected = {name: x.numpy() for name, x in average.state_dict().items()}
    snapshot = average.state_dict()

    @mode
    def update():
        news = model.state_dict()
        for name, value in average.state_dict().items():
            value *= 0.75
            value += 0.25 * news[name]

    update()
    update()
    for name, value in average.state_dict().items():
        assert_allclose(
            value, 0.5625 * expected[name] + 0.4375 * model.state_dict()[name].numpy(), rtol=1e-5, atol=1e-7
        )
        assert_array_equal(snapshot[name], expected[name])
    assert all(parameter.is_leaf and parameter.requires_grad for parameter in average.parameters())


def test_tied_entries_of_a_state_dict_are_written_once_for_each_name():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = nn.init.ones_(model[0].weight)
    for value in model.state_dict().values():
        value *= 2
    assert model[0].weight.tolist() == [[4, 4], [4, 4]]


def test_descent_through_a_detached_weight_that_the_step_captures(mode):
    weight = nn.Parameter(cr.asarray([1.0, -2.0]))
    values = weight.detach()

    @mode
    def step():
        (gradient,) = cr.grad((weight**2).sum(), weight)
        values.__isub__(0.25 * gradient)
        return weight.sum()

    assert [step().item() for _ in range(3)] == [-0.5, -0.25, -0.125]
    assert weight.tolist() == values.tolist() == [0.125, -0.25]


def test_reshaping_reaches_a_weight_whatever_its_layout(mode):
    layer = nn.Conv2d(2, 3, 2)
    expected, strides = layer.weight.numpy().copy(), layer.weight.numpy().strides
    expected.reshape(-1)[:9] = 0
    mode(lambda: layer.weight.data.reshape(-1).__setitem__(slice(9), 0))()
    assert_array_equal(layer.weight, expected)
    assert layer.weight.numpy().strides == strides


def test_rows_and_separate_slices_can_be_written_in_turn(mode):
    def write(x):
        first, second = x[:, :2], x[:, 2:]
        first *= 2
        second -= 1
        first += 1
        for position, row in enumerate(x):
            row += position
        top, bottom = x[:2]
        top[0], bottom[1] = 9, 8

    x, expected = cr.asarray(numbers(3, 4)), numbers(3, 4)
    mode(write)(x)
    write(expected)
    assert_array_equal(x, expected)


def test_a_long_loop_over_rows_writes_in_place():
    x, addresses = cr.zeros((700, 2)), set()
    for position, row in enumerate(x):
        row += position
        addresses.add(x._data.address)
    assert (x[:, 1].tolist(), len(addresses)) == (list(range(700)), 1)


def test_a_loop_reads_the_rows_that_it_began_with():
    x = cr.asarray([1, 2, 3])
    for position, element in enumerate(x):
        x[-1 - position] = element
    assert x.tolist() == [3, 2, 1]


def test_one_trace_serves_every_row():
    x, step = cr.zeros((5, 2)), cr.compile(lambda row: row.__iadd__(1) is None)
    for row in x:
        step(row)
    assert (x.tolist(), step.retraces) == ([[1, 1]] * 5, [])


CHANGES = {
    "operator": lambda x: x.__iadd__(1),
    "another part": lambda x: x.__setitem__(1, 5),
    "another view": lambda x: x.T.__iadd__(1),
    "an overlapping slice": lambda x: x[:, 0].zero_(),
    "data": lambda x: setattr(x, "data", cr.ones((2, 3), dtype=cr.float64)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("where", ["before", "inside"])
def test_a_write_to_a_view_whose_base_has_changed_raises_and_changes_nothing(mode, change, where):
    x = cr.asarray(numbers(2, 3))
    view = x[0][1:]
    if where == "before":
        mode(CHANGES[change])(x)
    with pytest.raises(ValueError, match=r"has changed since.*\.copy\(\)"):
        mode(lambda: (CHANGES[change](x) if where == "inside" else None, view.fill_(77)))()
    assert (view.tolist(), 77 in x, view.copy().fill_(1).tolist()) == ([-2, -1], False, [1, 1])


def test_a_view_goes_stale_in_a_compiled_call_as_it_does_eagerly(mode):
    x = cr.zeros(3)
    written = x[:2]
    returned = mode(lambda: (written.fill_(1), x[1:], x.__iadd__(1))[1])()
    for view in written, returned:
        with pytest.raises(ValueError, match="has changed since"):
            view.zero_()
    assert (x.tolist(), written.tolist(), returned.tolist()) == ([2, 2, 1], [1, 1], [1, 0])


def test_a_call_that_writes_two_overlapping_views_raises(mode):
    x = cr.zeros(3)
    with pytest.raises(ValueError, match=r"\.copy\(\)"):
        mode(lambda a, b: (a.fill_(1), b.fill_(2)))(x[:2], x[1:])


def test_training_makes_a_state_dict_stale_and_leaves_its_values(mode):
    layer = nn.Linear(2, 2)
    optimizer, state = optim.SGD(layer.parameters(), lr=1), layer.state_dict()
    before = state["bias"].tolist()
    mode(lambda: (layer(cr.ones(2)).sum().backward(), optimizer.step()))()
    with pytest.raises(ValueError, match="has changed since"):
        state["bias"] *= 2
    assert state["bias"].tolist() == before != layer.bias.tolist()


def test_a_gradient_can_be_written_until_backward_adds_to_it(mode):
    weight = nn.Parameter(cr.ones(2))
    backward = mode(lambda: weight.sum().backward())
    backward()
    gradient = weight.grad
    gradient[1:] *= 5
    backward()
    with pytest.raises(ValueError, match="has changed since"):
        gradient *= 0
    assert weight.grad.tolist() == [2, 6]


@pytest.mark.parametrize("taken", ["inside", "outside", "outside, and the base is not passed"])
def test_gradients_pass_through_a_written_view(mode, taken):
    x, factor = (
        cr.asarray(numbers(2, 3), requires_grad=True),
        cr.asarray([2.0, 3.0], dtype=cr.float64, requires_grad=True),
    )
    hidden = x * 2

    def write(view):
        F.relu(view, inplace=True)
        view *= factor

    if taken == "inside":
        mode(lambda hidden: write(hidden.T[1]))(hidden)
    else:
        mode(lambda view, _: write(view))(hidden.T[1], hidden if taken == "outside" else None)
    (hidden**2).sum().backward()
    assert hidden.tolist() == [[-6, 0, -2], [0, 6, 4]]
    assert (x.grad.tolist(), factor.grad.tolist()) == ([[-24, 0, -8], [0, 72, 16]], [0, 24])


def test_a_view_of_a_leaf_is_written_only_unseen_by_the_tape(mode):
    weight = nn.Parameter(cr.ones((2, 2)))
    with cr.no_grad():
        untaped = (weight * 1).requires_grad_()[0]
    for write in mode(lambda: weight[0].zero_()), lambda: mode(lambda x: x.zero_())(weight[0]), untaped.zero_:
        with pytest.raises(cr.GradientError, match="no_grad"):
            write()
    mode(cr.no_grad(lambda: weight[0].zero_()))()
    assert (weight.tolist(), weight.is_leaf) == ([[0, 0], [1, 1]], True)


def test_a_view_that_requires_gradients_is_a_leaf_of_its_own(mode):
    x = cr.ones(2)
    leaf = x.detach()
    mode(lambda: leaf.requires_grad_().data.fill_(5))()
    leaf.data += 1
    assert (x.tolist(), leaf.tolist()) == ([1, 1], [6, 6])


INDEPENDENT = {
    "copy": lambda x: x.copy(),
    "reshape": lambda x: cr.reshape(x, -1, copy=True),
    "astype": lambda x: x.astype(x.dtype),
    "positions": lambda x: x[[0]],
    "flip": cr.flip,
    "roll": lambda x: cr.roll(x, (), axis=()),
    "tile": lambda x: cr.tile(x, (1,)),
    "repeat": lambda x: cr.repeat(x, 1),
    "sum": lambda x: x.sum(()),
    "stack": lambda x: cr.stack([x]),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
    "pixel_unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "crop": lambda x: F.pad(x, (-1, 0)),
    "no padding": lambda x: F.pad(x, (0, 0)),
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, (2, 4)),
    "interpolate": lambda x: F.interpolate(x, scale_factor=1),
    "unfold": lambda x: F.unfold(x, 1),
    "box_convert": lambda x: cr.vision.box_convert(x, "xyxy", "xyxy"),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_other_functions_give_no_views_however_little_they_do(name):
    x = cr.asarray(numbers(1, 4, 2, 4))
    INDEPENDENT[name](x).fill_(99)
    assert_array_equal(x, numbers(1, 4, 2, 4))


def test_a_view_keeps_neither_its_base_nor_the_tape_alive():
    base = cr.ones(3, requires_grad=True) * 2
    reference, view = weakref.ref(base), base.detach()[1:]
    del base
    view += 1
    assert (reference(), view.tolist()) == (None, [3, 3])


def test_a_chain_of_views_does_not_grow_without_end():
    root = state = carried = cr.zeros(2)
    for _ in range(20 * MOST_DEPTH):
        state, carried = state[...], carried.detach()
    assert sum(type(each) is type(state._origin) for each in gc.get_objects()) < 10 * MOST_DEPTH
    with pytest.raises(ValueError, match="views between"):
        state += 1
    carried += 2
    assert root.tolist() == [2, 2]


@pytest.mark.parametrize("source", [lambda w: w, lambda w: w.data, lambda w: w.T, lambda w: w.detach()[:]])
def test_pytorchs_ways_to_tie_weights_are_refused_with_ours(source):
    a, b = nn.Linear(2, 2), nn.Linear(2, 2)
    before = b.weight.tolist()
    with pytest.raises(ValueError, match=r"`b.weight = a.weight`"):
        nn.Parameter(source(a.weight))
    with pytest.raises(ValueError, match=r"`b.weight = a.weight`"):
        b.weight.data = source(a.weight)
    assert b.weight.tolist() == before
    b.weight.data = source(a.weight).copy()
    a.weight.data = source(a.weight)
    assert b.weight.tolist() == a.weight.tolist() == nn.Parameter(a.weight.copy()).tolist()


def test_a_reshape_that_copies_in_numpy_gives_an_independent_tensor(mode):
    x = cr.asarray(numbers(3, 4))
    mode(lambda: (x[:, 1:].reshape(-1).zero_(), x.T.flatten().zero_()))()
    mode(lambda view: view.reshape(-1).zero_())(x.T)
    assert_array_equal(x, numbers(3, 4))


def test_assigning_to_the_data_of_a_view_leaves_its_base(mode):
    layer = nn.Linear(2, 2)
    before, shadow = layer.bias.tolist(), layer.state_dict()["bias"]
    mode(lambda: setattr(shadow, "data", cr.zeros(2)))()
    shadow += 1
    assert (layer.bias.tolist(), shadow.tolist()) == (before, [1, 1])


def test_a_view_of_a_gradient_that_backward_has_added_to_cannot_be_written(mode):
    weight = nn.Parameter(cr.ones((2, 2)))
    backward = mode(lambda: weight.sum().backward())
    backward()
    flat = weight.grad.reshape(-1)
    backward()
    with pytest.raises(ValueError, match="has changed since"):
        flat *= 0


def test_a_move_that_changes_nothing_gives_a_view(mode):
    x = cr.zeros(2)
    mode(lambda: (x.to(cr.float32)[:1].fill_(1), x.cpu()[1:].fill_(2), x.to(cr.float64).fill_(9)))()
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("view", [lambda x: x.data, lambda x: x[:30], lambda x: x.reshape(2, 20, 8)[1].T.T])
@pytest.mark.parametrize("held", [False, True])
def test_writing_rows_through_a_view_copies_nothing(view, held):
    x, expected = cr.asarray(numbers(40, 8)), numbers(40, 8)
    address, kept = x._data.address, view(x) if held else None
    reference = expected if view(x).shape == x.shape else view(expected)
    for row in range(5):
        for target in (kept if held else view(x)), reference:
            target[row] += 1
            target[row, 2] = row
        del target
        assert x._data.address == address
    assert_array_equal(x, expected)
    assert not held or np.array_equal(kept, reference)


def test_held_slices_can_be_written_in_turn_for_ever_with_one_copy():
    cache, addresses = cr.zeros((2, 300)), set()
    keys, values = cache
    for position in range(300):
        keys[position], values[position] = position, -position
        addresses.add((cache._data.address, keys._data.address, values._data.address))
    assert (cache[0].tolist(), cache.sum().item(), len(addresses)) == (list(range(300)), 0, 1)


def test_a_buffer_that_is_a_stale_view_can_be_loaded():
    module, table = nn.Module(), cr.zeros((2, 2))
    module.register_buffer("row", table[0])
    table += 1
    module.load_state_dict({"row": cr.full(2, 5.0)})
    assert (module.row.tolist(), table.tolist()) == ([5, 5], [[1, 1], [1, 1]])
