import pickle
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import corundum as cr
from corundum import distributions, nn
from corundum.modes import is_tracing
from corundum.nn import functional as F
from corundum.tensor.replay import sites
from graphs import normal

HOT = 5 * sites.PERIOD
"""Calls after which a function has its replay, and so have its gradient rules."""
LABELS = [2, 0, 3]


@pytest.fixture(autouse=True)
def cold():
    sites.site_of.cache_clear()


def leaf(*shape, seed=0, dtype=cr.float32):
    return cr.asarray(normal(*shape, seed=seed, dtype=dtype), requires_grad=True)


def heat(function):
    for _ in range(HOT):
        function()


def dispatches(function):
    """How many primitives the call applies one by one. A replay applies none."""
    with mock.patch.object(cr.Tensor, "_apply", autospec=True, side_effect=cr.Tensor._apply) as spy:
        function()
    return spy.call_count


CALLS = {
    "broadcast sum": lambda x, w, i: x + w[:1, :4],
    "numbers": lambda x, w, i: (1 - x) / 3 * 0.5,
    "a tensor twice": lambda x, w, i: x * x,
    "promotion": lambda x, w, i: x * i.reshape(3, 1),
    "power": lambda x, w, i: x**3 + x**1,
    "where": lambda x, w, i: cr.where(x > 0, x, 0.0),
    "clip": lambda x, w, i: x.clip(-1, max=0.5),
    "reductions": lambda x, w, i: x.sum() + x.mean(1, keepdims=True) + x.std((0,)) + x.max(0),
    "product": lambda x, w, i: x @ w.T,
    "product with a vector": lambda x, w, i: w @ x[:1].reshape(-1),
    "slices": lambda x, w, i: x[::-1, None, 1:3],
    "array index": lambda x, w, i: w[i] + x[:, i].sum(),
    "stack": lambda x, w, i: cr.stack([x, w[2:]], axis=1),
    "linear": lambda x, w, i: F.linear(x, w, w[:, 0]),
    "softmax": lambda x, w, i: F.softmax(x, -1),
    "gelu": lambda x, w, i: F.gelu(x, approximate="tanh"),
    "layer norm": lambda x, w, i: F.layer_norm(x, (4,), w[0, :], w[1, :]),
    "cross entropy": lambda x, w, i: F.cross_entropy(x, i, label_smoothing=0.1, ignore_index=0),
    "embedding": lambda x, w, i: F.embedding(i, w, padding_idx=0),
    "creation": lambda x, w, i: x * cr.arange(4) + cr.eye(3, 4) + cr.ones((3, 1)) * cr.linspace(0, 1, 4),
    "a number first": lambda x, w, i: cr.maximum(0.5, x).sum() + cr.maximum(0.5, w),
    "convolution": lambda x, w, i: F.max_pool1d(F.conv1d(x[:1, None], w[:, None, :2], padding=1), 2),
    "categorical": lambda x, w, i: distributions.Categorical(logits=x).log_prob(i),
}


@pytest.mark.parametrize("dtype", [cr.float32, cr.float64, cr.bfloat16], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_a_replay_gives_every_bit_of_a_first_call_and_of_its_gradients(name, dtype):
    def run(seed):
        x, w = leaf(3, 4, seed=seed, dtype=dtype), leaf(5, 4, seed=seed + 1, dtype=dtype)
        out = CALLS[name](x, w, cr.asarray(np.roll(LABELS, seed)))
        out.backward(normal(*out.shape, seed=seed + 2, dtype=out.dtype))
        return [each if each is None else (each.spec, each.numpy().tobytes()) for each in (out, x.grad, w.grad)]

    first = run(1)
    heat(lambda: run(0))
    heat(lambda: run(0))  # Calls that share a site take turns to be sampled.
    assert run(1) == first


@pytest.mark.parametrize("name", CALLS)
def test_a_call_that_keeps_coming_is_replayed_with_its_backward_pass(name):
    x, w, labels = leaf(3, 4), leaf(5, 4), cr.asarray(LABELS)

    def run():
        CALLS[name](x, w, labels).sum().backward()

    assert dispatches(run) > 0
    for _ in range(5):
        heat(run)
    assert dispatches(run) == 0


def test_replayed_cross_entropy_and_its_gradient_are_the_textbooks():
    labels = cr.asarray(LABELS)
    heat(lambda: F.cross_entropy(leaf(3, 4, dtype=cr.float64), labels).backward())
    x, others = leaf(3, 4, seed=7, dtype=cr.float64), [1, -100, 0]
    (loss := F.cross_entropy(x, cr.asarray(others))).backward()
    shares = np.exp(x.numpy()) / np.exp(x.numpy()).sum(1, keepdims=True)
    assert_allclose(loss.item(), -np.log(shares[0, 1] * shares[2, 0]) / 2, rtol=1e-14)
    assert_allclose(x.grad, (shares - np.eye(4)[[1, 0, 0]]) * [[0.5], [0], [0.5]], atol=1e-15)


def test_equal_numbers_of_other_kinds_are_other_calls():
    x, whole = cr.asarray([1.0, -1.0]), cr.asarray([True, False])
    heat(lambda: (x / 0.0, whole * 1))
    assert (x / -0.0).tolist() == [-np.inf, np.inf]
    assert [(whole * one).dtype for one in (1, 1.0, True)] == [cr.int64, cr.float32, cr.bool]
    heat(lambda: x.sum(0))
    with pytest.raises(TypeError, match="An axis is an integer"):
        x.sum(False)


def test_every_argument_is_guarded():
    x = cr.asarray(array := normal(4, 4))
    heat(lambda: (x.sum(axis=0), x[1:3], x + x, cr.stack([x, x])))
    assert_array_equal(x[1:4], array[1:4])
    assert_array_equal(x[1:3:2], array[1:3:2])
    assert_array_equal(x + x[0], array + array[0])
    assert_array_equal(x + x.T, array + array.T)
    assert_array_equal(x + array, array + array)
    assert cr.stack([x, x, x]).shape == (3, 4, 4)
    assert_allclose(x.sum(axis=1), array.sum(1), atol=1e-6)
    assert x.sum(axis=0, keepdims=True).shape == (1, 4)
    assert x.sum(keepdims=0).shape == ()


def test_signatures_that_never_settle_stay_right_and_are_recorded_ever_more_rarely():
    x = cr.asarray([1.0, 2.0])
    with mock.patch.object(sites, "Recording", side_effect=sites.Recording) as recordings:
        for step in range(20_000):
            factor = step // 100
            assert (x * factor).tolist() == [factor, 2 * factor]
    assert 8 < recordings.call_count < 40


def test_bad_input_raises_as_at_first():
    x, labels = leaf(3, 4), cr.asarray(LABELS)
    heat(lambda: (F.cross_entropy(x, labels), x[:, labels], x + x))
    with pytest.raises(IndexError, match="Class label 4 is out of range for 4 classes"):
        F.cross_entropy(x, labels + 1)
    with pytest.raises(IndexError, match="Index -5 is out of range for an axis of length 4"):
        x[:, labels - 5]
    with pytest.raises(cr.ShapeError, match="do not broadcast"):
        x + x.T


@pytest.mark.filterwarnings("error")
def test_a_replay_ignores_floating_point_errors_whatever_numpy_is_told():
    x = cr.asarray([3e38, 3e38])
    with np.errstate(all="raise"):
        for _ in range(HOT):
            assert (x.sum().item(), (x * x).tolist()) == (np.inf, [np.inf] * 2)


def test_the_modes_are_guarded():
    x, w = leaf(3, 4), leaf(5, 4)
    heat(lambda: (F.linear(x, w), cr.sqrt(x)))
    with cr.no_grad():
        assert not F.linear(x, w).requires_grad
    assert not F.linear(x.detach(), w.detach()).requires_grad
    with cr.autocast():
        first = F.linear(x, w)
        heat(lambda: F.linear(x, w))
        assert first.dtype == cr.bfloat16
        assert_array_equal(F.linear(x, w), first, strict=True)
    assert F.linear(x, w).dtype == cr.float32
    with cr.debug.detect_nans(), pytest.raises(FloatingPointError, match="sqrt made a NaN"):
        cr.sqrt(x)


def test_a_trace_is_not_replayed_and_is_not_disturbed_by_replays():
    x = cr.asarray(normal(3, 4))
    step = cr.compile(lambda activation, x: activation(x + x))
    for _ in range(HOT):
        assert_allclose(step(F.tanh, x), F.tanh(x + x), atol=1e-6)
    assert step.retraces == []


def test_a_tensor_that_leaked_from_a_trace_is_refused():
    x = cr.asarray(normal(3, 4))
    heat(lambda: x + x)

    def leak(x):
        raise KeyError(x * 2)

    with pytest.raises(KeyError) as caught:
        cr.compile(leak)(x)
    with pytest.raises(cr.TraceError, match="has no values outside"):
        x + caught.value.args[0]


@pytest.mark.parametrize(
    "view", [lambda x: x.reshape(-1), lambda x: x.T, lambda x: x[:, 1:3], lambda x: x.reshape(3, 4)]
)
def test_a_replayed_view_is_linked_to_its_base(view):
    heat(lambda: view(cr.zeros((3, 4))))
    x, expected = cr.zeros((3, 4)), np.zeros((3, 4), np.float32)
    view(x)[...] = view(expected)[...] = 1
    assert_array_equal(x, expected)
    stale = view(x)
    x += 1
    with pytest.raises(ValueError, match="has changed since"):
        stale += 1


def test_a_replayed_reshape_that_copies_is_no_view():
    heat(lambda: cr.zeros((3, 4)).reshape(-1))
    x = cr.zeros((4, 3))
    flat = x.T.reshape(-1)
    flat += 1
    assert not x.any()


def test_writes_change_neither_what_the_tape_saved_nor_later_results():
    def square(x):
        return x * x

    heat(lambda: square(leaf(3) * 1))
    x = leaf(3)
    y = x * 1
    out = square(y)
    y[0] = 100
    out.sum().backward()
    assert_array_equal(x.grad, 2 * x.numpy())

    constant = sites.replayed(lambda x: x._constant(2, x.dtype) * 3)
    for _ in range(HOT):
        six = constant(x)
        assert six.item() == 6
        six[...] = 0


def test_each_new_tensor_has_memory_of_its_own():
    heat(lambda: cr.zeros((2, 3)))
    assert dispatches(lambda: cr.zeros((2, 3))) == 0
    assert not np.shares_memory(cr.zeros((2, 3)).numpy(), cr.zeros((2, 3)).numpy())


def test_the_tape_keeps_a_copy_of_memory_that_another_library_may_change():
    x = leaf(3)
    heat(lambda: x * cr.ones(3))
    array = np.ones(3, np.float32)
    out = x * cr.from_dlpack(array)
    array[:] = 5
    out.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_higher_derivatives_and_gradients_of_inner_values():
    def derivatives(x):
        inner = cr.sin(x)
        first, of_inner = cr.grad((inner**3).sum(), [x, inner], create_graph=True)
        return of_inner, first, *cr.grad(first.sum(), x)

    heat(lambda: derivatives(leaf(5, dtype=cr.float64)))
    x = leaf(5, seed=3, dtype=cr.float64)
    sin, cos = np.sin(x.numpy()), np.cos(x.numpy())
    assert_allclose(derivatives(x), [3 * sin**2, 3 * sin**2 * cos, 6 * sin * cos**2 - 3 * sin**3], atol=1e-14)


def test_a_gradient_of_another_shape_than_its_node_gave_is_not_replayed():
    def gradient(copies):
        y = cr.tanh(x := leaf(3))
        if copies > 1:
            y.data = cr.stack([y.data] * copies)
        y.sum().backward()
        return x.grad

    first = gradient(2)
    heat(lambda: gradient(1))
    assert_array_equal(gradient(2), first, strict=True)


def test_a_replayed_tape_is_freed_or_retained():
    x = leaf(3)
    heat(lambda: cr.tanh(x).sum().backward())
    loss = cr.tanh(x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(cr.GradientError, match="has freed"):
        loss.backward()


def test_replays_keep_no_tensor_alive():
    x = leaf(3)
    heat(lambda x=x: (x * x).sum().backward())
    tensor, storage = weakref.ref(x), weakref.ref(x._data)
    del x
    assert (tensor(), storage()) == (None, None)


def test_hooks_and_changed_weights_are_seen():
    layer, x = nn.Linear(4, 2), cr.ones((1, 4))
    heat(lambda: layer(x))
    with cr.no_grad():
        layer.weight.fill_(1)
        layer.bias.zero_()
    layer.register_forward_hook(lambda module, args, out: out + 1)
    assert layer(x).tolist() == [[5, 5]]


def test_a_replay_sees_what_a_compiled_step_has_written():
    x = cr.zeros(8)
    step = cr.compile(lambda: x.__iadd__(1).sum())
    for count in range(1, HOT):
        step()
        assert (x * 2).tolist() == [2 * count] * 8


def test_what_depends_on_more_than_the_signature_is_not_replayed():
    outside, x = cr.zeros(3), cr.zeros(3)
    reads, captures = sites.replayed(lambda x: x * x[0].item()), sites.replayed(lambda x: x + outside)
    queries = cr.ones((1, 8, 4))
    draws = set()
    for count in range(1, HOT):
        x += 1
        outside -= 2
        assert (reads(x).tolist(), captures(x).tolist()) == ([count**2] * 3, [-count] * 3)
        assert x[x > 1].shape == (3 * (count > 1),)
        written = cr.asarray([-1.0, 1.0])
        assert F.relu(written, inplace=True) is written
        assert written.tolist() == [0, 1]
        draws.add(F.scaled_dot_product_attention(queries, queries, queries, dropout_p=0.5).numpy().tobytes())
    assert len(draws) > HOT * 0.9


def test_a_signal_that_comes_while_a_call_is_recorded_is_handled_outside_the_recording():
    @sites.replayed
    def interrupted(x):
        if is_tracing():
            signal.raise_signal(signal.SIGINT)
        return x + 1

    def handler(*_):
        raise TimeoutError(x.tolist())

    x, earlier = cr.ones(1), signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(TimeoutError, match=r"\[1.0\]"):
            heat(lambda: interrupted(x))
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_large_tensors_are_left_to_the_kernels():
    x = cr.ones(1 << 15)
    heat(lambda: x + x)
    assert dispatches(lambda: x + x) == 1


def test_a_subclass_keeps_its_own_methods():
    class Loud(cr.Tensor):
        def _floating(self):
            calls.append(None)
            return self

    calls, x = [], Loud([1.0])
    heat(lambda: cr.exp(x))
    assert len(calls) == HOT


def test_threads_share_replays_and_keep_their_own_modes():
    def work(number):
        x = leaf(3, seed=number)
        with cr.no_grad() if number % 2 else nullcontext():
            outs = [x * float(number) for _ in range(10 * HOT)]
        return all(out.requires_grad != number % 2 and np.array_equal(out, x.numpy() * number) for out in outs)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_replayed_functions_can_be_pickled():
    assert pickle.loads(pickle.dumps([F.relu, cr.tanh, cr.stack])) == [F.relu, cr.tanh, cr.stack]  # noqa: S301
