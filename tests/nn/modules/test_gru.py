import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from nn.checks import assert_close, draw


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def by_the_book(layer, values, x, h, suffix="l0"):
    """Darknet's six sub-layers, step by step. In training it moves the running statistics among `values`."""

    def sub_layer(side, gate, v):
        own = {name.removesuffix(f"_{side}_{suffix}"): np.split(array, 3)[gate] for name, array in values.items()}
        product = v @ own["weight"].T
        if layer.batch_norm:
            mean, variance = own["running_mean"], own["running_var"]
            if layer.training:
                mean, variance = product.mean(0), product.var(0, ddof=1)
                own["running_mean"] += layer.momentum * (mean - own["running_mean"])
                own["running_var"] += layer.momentum * (variance - own["running_var"])
            product = own["scale"] * (product - mean) / np.sqrt(variance + layer.eps)
        return product + own["bias"]

    outputs = []
    for step in x:
        r, z = (sigmoid(sub_layer("ih", gate, step) + sub_layer("hh", gate, h)) for gate in (0, 1))
        recalled = r * sub_layer("hh", 2, h) if layer.reset_after else sub_layer("hh", 2, r * h)
        h = z * h + (1 - z) * (sigmoid if layer.candidate == "sigmoid" else np.tanh)(
            sub_layer("ih", 2, step) + recalled
        )
        outputs.append(h)
    return np.stack(outputs)


def randomised(layer):
    state = {name: draw(*x.shape, seed=seed) / 2 for seed, (name, x) in enumerate(layer.state_dict().items())}
    state |= {name: np.abs(array) + 0.5 for name, array in state.items() if name.startswith("running_var")}
    layer.to(cr.float64).load_state_dict(state)
    return layer, state


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("options", "training"),
    [
        ({"candidate": "tanh"}, True),
        ({"candidate": "sigmoid", "batch_norm": True}, True),
        ({"candidate": "sigmoid", "batch_norm": True}, False),
        ({"reset_after": True, "batch_norm": True}, True),
    ],
)
def test_values_statistics_and_gradients(options, training, compiled):
    layer, values = randomised(nn.GRU(6, 5, **{"reset_after": False, "eps": 0.01} | options).train(training))
    inputs, weights = {"x": draw(4, 3, 6), "h": draw(1, 3, 5, seed=1)}, draw(4, 3, 5, seed=2)
    x, h = (cr.asarray(array).requires_grad_() for array in inputs.values())

    def step(x, h):
        out, _ = layer(x, h)
        (out * cr.asarray(weights)).sum().backward()
        return out.detach()

    def reference(name=None, move=0):
        moved = {key: array + (move if key == name else 0) for key, array in (values | inputs).items()}
        sequence, state = moved.pop("x"), moved.pop("h")
        return by_the_book(layer, moved, sequence, state[0]), moved

    expected, rolled = reference()
    assert_close((cr.compile(step) if compiled else step)(x, h), expected)
    for name, tensor in layer.state_dict().items():
        assert_close(tensor, rolled[name])
    for name, tensor in (("x", x), ("h", h), *layer.named_parameters()):
        move = 1e-6 * draw(*tensor.shape, seed=3)
        slope = np.sum((reference(name, move)[0] - reference(name, -move)[0]) * weights) / 2e-6
        assert_close(np.sum(np.asarray(tensor.grad) * move) / 1e-6, slope, 1e-6)


def test_a_reverse_pass_rolls_its_statistics_in_its_own_order():
    layer, values = randomised(nn.GRU(6, 5, batch_first=True, bidirectional=True, reset_after=False, batch_norm=True))
    x, h = draw(4, 3, 6), draw(2, 3, 5)
    out, _ = layer(cr.asarray(x.swapaxes(0, 1)), cr.asarray(h))
    passes = by_the_book(layer, values, x, h[0]), by_the_book(layer, values, x[::-1], h[1], "l0_reverse")[::-1]
    assert_close(out.detach(), np.concatenate(passes, 2).swapaxes(0, 1))
    for name, tensor in layer.state_dict().items():
        assert_close(tensor, values[name])


def test_darknets_defaults():
    cr.manual_seed(0)
    layer = nn.GRU.darknet(8, 32, batch_norm=True)
    assert (layer.reset_after, layer.candidate, layer.momentum, layer.stateful) == (False, "sigmoid", 0.01, True)
    largest = {name: np.abs(np.asarray(values)).max() for name, values in layer.state_dict().items()}
    expected = dict.fromkeys(largest, 0) | {
        "weight_ih_l0": 0.5,
        "weight_hh_l0": 0.25,
        "scale_ih_l0": 1,
        "scale_hh_l0": 1,
    }
    assert largest == pytest.approx(expected, rel=0.01)


def test_it_trains_alike_eagerly_and_compiled():
    x = draw(5, 8, 6)
    target = cr.asarray(sigmoid(3 * np.roll(x, 1, axis=0)[..., :5]))

    def losses(wrap):
        cr.manual_seed(0)
        layer = nn.GRU.darknet(6, 5, batch_norm=True, dtype=cr.float64)
        optimizer = optim.SGD(layer.parameters(), lr=3.0, momentum=0.9)

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(layer(x)[0], target)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return np.array([step(cr.asarray(x)).item() for _ in range(40)])

    eager = losses(lambda step: step)
    assert eager[-1] < eager[0] / 2
    assert_close(losses(cr.compile), eager, 1e-7)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: nn.GRU(6, 5, batch_norm=True)(cr.zeros((4, 1, 6))), cr.ShapeError, "two samples or more"),
        (lambda: nn.GRU(6, 5, batch_norm=True)(cr.zeros((4, 2, 6)), lengths=[1, 2]), ValueError, "no lengths"),
        (lambda: nn.GRU(6, 5, candidate="relu"), ValueError, "candidate"),
        (lambda: nn.GRU(6, 5, momentum=2), ValueError, "momentum"),
        (lambda: nn.GRU(6, 5, eps=-1), ValueError, "eps"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
