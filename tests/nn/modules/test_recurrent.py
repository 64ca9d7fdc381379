from copy import copy

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.backends.cpu.runtime import functions
from nn.checks import assert_close, assert_follows, draw


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def one_step(layer, x, y, h, c):
    if isinstance(layer, nn.RNN):
        return np.tanh(x + y) if layer.nonlinearity == "tanh" else np.maximum(x + y, 0), c
    if isinstance(layer, nn.LSTM):
        i, f, g, o = np.split(x + y, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c
    (xr, xz, xn), (yr, yz, yn) = np.split(x, 3), np.split(y, 3)
    return (1 - sigmoid(xz + yz)) * np.tanh(xn + sigmoid(xr + yr) * yn) + sigmoid(xz + yz) * h, c


def by_the_book(layer, weights, x, h, c, lengths):
    """PyTorch's formulas, on each sample alone and cut to its length. Returns the output, h and c."""
    x, h, c = x if layer.batch_first else x.swapaxes(0, 1), h.copy(), c.copy()
    suffixes = ["", "_reverse"][: 1 + layer.bidirectional]
    for depth in range(layer.num_layers):
        out = np.zeros((*x.shape[:2], len(suffixes), layer.hidden_size))
        for side, suffix in enumerate(suffixes):
            names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
            w, u, b, d = (weights.get(f"{name}_l{depth}{suffix}", 0) for name in names)
            for sample, length in enumerate(lengths):
                at = depth * len(suffixes) + side, sample
                for step in range(length)[:: -1 if side else 1]:
                    h[at], c[at] = one_step(layer, w @ x[sample, step] + b, u @ h[at] + d, h[at], c[at])
                    out[sample, step, side] = h[at]
        x = out.reshape((*x.shape[:2], -1))
    return x if layer.batch_first else x.swapaxes(0, 1), h, c


def made(kind, *arguments, dtype=cr.float64, **options):
    cr.manual_seed(0)
    return kind(*arguments, dtype=dtype, **options)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("kind", "options", "lengths"),
    [
        (nn.GRU, {"num_layers": 2, "bidirectional": True, "batch_first": True}, [4, 0, 2]),
        (nn.GRU, {"bias": False}, None),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True}, [1, 4, 3]),
        (nn.RNN, {"nonlinearity": "relu", "batch_first": True}, None),
        (nn.RNN, {"num_layers": 2}, [3, 3, 4]),
    ],
)
def test_values_and_gradients(kind, options, lengths, compiled):
    layer, pair = made(kind, 6, 5, **options), kind is nn.LSTM
    weights = {name: np.asarray(parameter) for name, parameter in layer.named_parameters()}
    for name in weights:
        delattr(layer, name)  # So that plain tensors can take their place.

    def function(x, state, *parameters):
        own = copy(layer)
        vars(own).update(zip(weights, parameters, strict=True))
        out, final = own(x, (state[0], state[1]) if pair else state[0], lengths)
        return cr.concat([part.reshape(-1) for part in (out, *(final if pair else [final]))])

    def reference(x, state, *parameters):
        parts = by_the_book(layer, dict(zip(weights, parameters, strict=True)), x, *state, lengths or [4] * 3)
        return np.concatenate([part.ravel() for part in parts[: 2 + pair]])

    x, state = (
        draw(*((3, 4) if layer.batch_first else (4, 3)), 6),
        draw(2, layer.num_layers * (1 + layer.bidirectional), 3, 5),
    )
    assert_follows(function, reference, x, state, *weights.values(), compiled=compiled)


def test_keys_shapes_and_initial_values_are_pytorchs():
    state = made(nn.LSTM, 3, 25, 2, bidirectional=True).state_dict()
    names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
    assert list(state) == [f"{name}_{suffix}" for suffix in ("l0", "l0_reverse", "l1", "l1_reverse") for name in names]
    assert [state[f"{name}_l1"].shape for name in names] == [(100, 50), (100, 25), (100,), (100,)]
    assert all(0.18 < np.abs(np.asarray(values)).max() <= 0.2 for values in state.values())
    assert (
        repr(nn.GRU(3, 4, bias=False, batch_first=True))
        == "GRU(input_size=3, hidden_size=4, bias=False, batch_first=True)"
    )


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_sequence_without_a_batch_axis(batch_first):
    layer, x, state = made(nn.LSTM, 6, 5, 2, batch_first=batch_first), draw(4, 6), draw(2, 2, 5)
    out, (h, c) = layer(cr.asarray(x), tuple(map(cr.asarray, state)), lengths=3)
    weights = {name: np.asarray(values) for name, values in layer.state_dict().items()}
    expected = by_the_book(layer, weights, np.expand_dims(x, int(not batch_first)), *state[:, :, None], [3])
    for actual, wanted in zip((out, h, c), expected, strict=True):
        assert_close(actual, wanted.squeeze())


@pytest.mark.parametrize("shape", [(0, 3, 6), (4, 0, 6)])
def test_nothing_to_run_over(shape):
    layer, state = made(nn.GRU, 6, 5), cr.asarray(draw(1, shape[1], 5))
    for run in (layer, cr.compile(layer)):
        out, final = run(cr.zeros(shape, dtype=cr.float64), state)
        assert out.shape == (*shape[:2], 5)
        assert_close(final.detach(), np.asarray(state))


@pytest.mark.parametrize("compiled", [False, True])
def test_padding_may_hold_anything(compiled):
    layer, x = made(nn.GRU, 6, 5, bias=False), draw(4, 3, 6)

    def gradients(x):
        layer.zero_grad()
        layer(x, lengths=[4, 1, 2])[0].sum().backward()
        return [parameter.grad for parameter in layer.parameters()]

    expected = gradients(cr.asarray(x))
    x[1:, 1], x[2:, 2] = np.nan, np.inf
    for actual, wanted in zip((cr.compile(gradients) if compiled else gradients)(cr.asarray(x)), expected, strict=True):
        assert_close(actual, np.asarray(wanted))


def test_dropout_acts_between_layers_in_training():
    layer, x = made(nn.GRU, 6, 5, 2, dropout=1.0), cr.asarray(draw(4, 3, 6))
    (out, final), (other, other_final) = layer(x), layer(x * 2)
    assert cr.all(out == other)
    assert cr.all(out != 0)
    assert cr.all(final[0] != other_final[0])
    assert cr.all(layer.eval()(x)[0] != layer(x * 2)[0])
    with pytest.warns(UserWarning, match="between layers"):
        nn.GRU(6, 5, dropout=0.5)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_stateful_layer_goes_on_where_it_stopped(compiled):
    layer, x = made(nn.LSTM, 6, 5, 2, stateful=True), draw(6, 3, 6)
    whole = np.asarray(made(nn.LSTM, 6, 5, 2)(cr.asarray(x))[0].detach())
    run = cr.compile(layer) if compiled else layer
    for _ in range(2):
        for start in (0, 2, 4):
            out, _ = run(cr.asarray(x[start : start + 2]))
            assert_close(out.detach(), whole[start : start + 2])
            out.sum().backward()  # It would raise if it reached the call before.
        with pytest.raises(cr.ShapeError, match="carries the state of 3 samples"):
            run(cr.asarray(x[:2, :2]))
        assert "_carried" not in layer.state_dict()
        layer.reset_state()


def test_a_compiled_layer_sees_new_weights():
    layer, x = made(nn.GRU, 6, 5, bias=False), cr.asarray(draw(4, 3, 6))
    run = cr.compile(layer)
    with cr.no_grad():
        run(x)
        layer.weight_hh_l0.copy_(draw(15, 5))
        assert_close(run(x)[0], np.asarray(layer(x)[0]))
        layer.weight_hh_l0 = nn.Parameter(draw(15, 5, seed=1))
        assert_close(run(x)[0], np.asarray(layer(x)[0]))


@pytest.mark.parametrize(("dtype", "autocast"), [(cr.float16, False), (cr.bfloat16, True)])
def test_half_precision(dtype, autocast):
    exact, x = made(nn.GRU, 6, 5), draw(4, 3, 6)
    exact(cr.asarray(x))[0].sum().backward()
    layer = made(nn.GRU, 6, 5).to(cr.float32 if autocast else dtype)

    @cr.compile
    def step(x):
        with cr.autocast(dtype=dtype, enabled=autocast):
            out, _ = layer(x)
        out.sum().backward()
        return out.detach()

    out = step(cr.asarray(x).astype(layer.weight_hh_l0.dtype))
    assert out.dtype == dtype
    assert layer.weight_hh_l0.grad.dtype == layer.weight_hh_l0.dtype
    assert_close(out, np.asarray(exact(cr.asarray(x))[0].detach()), 2e-2)
    assert_close(layer.weight_hh_l0.grad, np.asarray(exact.weight_hh_l0.grad), 2e-2)


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_new_length_or_batch_needs_no_new_machine_code(batch_first):
    layer = made(nn.GRU, 16, 32, batch_first=batch_first, dtype=cr.float32)
    run = cr.no_grad()(cr.compile(layer, dynamic_axes={}))
    run(cr.ones((70, 70, 16)), lengths=cr.full((70,), 3))
    known = set(functions._loaded)
    run(cr.ones((81, 90, 16)), lengths=cr.full((81 if batch_first else 90,), 3))
    assert set(functions._loaded) <= known


@pytest.mark.parametrize("compiled", [False, True])
def test_a_bad_length_changes_nothing(compiled):
    layer, x = made(nn.GRU, 6, 5, bias=False, stateful=True), cr.asarray(draw(4, 3, 6))
    run = cr.compile(layer) if compiled else layer
    for bad in (5, -1):
        with pytest.raises(ValueError, match=f"Sample 1 has the length {bad}, .* the 4 steps"):
            run(x, lengths=cr.asarray([4, bad, 0]))
    assert_close(run(x)[0].detach(), np.asarray(made(nn.GRU, 6, 5, bias=False)(x)[0].detach()))


X, H = cr.zeros((4, 3, 6)), cr.zeros((1, 3, 5))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: nn.GRU(7, 5)(X), cr.ShapeError, r"\[steps, batch, 7\]"),
        (lambda: nn.GRU(6, 5)(X.astype(cr.int64)), cr.DTypeError, "floating-point"),
        (lambda: nn.GRU(6, 5, 2)(X, H), cr.ShapeError, r"h_0 must have the shape \[2, 3, 5\]"),
        (lambda: nn.GRU(6, 5)(X[:, 0], H), cr.ShapeError, r"h_0 must have the shape \[1, 5\]"),
        (lambda: nn.GRU(6, 5)(X, (H, H)), cr.DTypeError, "one tensor, not a tuple"),
        (lambda: nn.LSTM(6, 5)(X, H), cr.DTypeError, r"pair \(h_0, c_0\)"),
        (lambda: nn.LSTM(6, 5)(X, (H, None)), cr.DTypeError, "takes a tensor"),
        (lambda: nn.GRU(6, 5)(X, lengths=[1, 2]), cr.ShapeError, r"lengths must have the shape \[3\]"),
        (lambda: nn.GRU(6, 5)(X, lengths=[1.0, 2.0, 3.0]), cr.DTypeError, "must be integers"),
        (lambda: nn.GRU(6, 0), ValueError, "hidden_size"),
        (lambda: nn.GRU(6, 5, 2, dropout=1.5), ValueError, "dropout"),
        (lambda: nn.RNN(6, 5, nonlinearity="gelu"), ValueError, "nonlinearity"),
        (lambda: nn.LSTM(6, 5, bidirectional=True, stateful=True), ValueError, "both stateful and bidirectional"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
