import json
import math

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim
from corundum.data import DataLoader, TensorDataset

X = np.random.default_rng(0).normal(size=(61, 5))
LABELS = X[:, :3].argmax(axis=1)
TRAINING, HELD_OUT = (X[:40], LABELS[:40]), (X[40:], LABELS[40:])


def linear(outputs=3):
    cr.manual_seed(0)
    return nn.Linear(5, outputs)


def fit(model, data=TRAINING, **options):
    size = {} if isinstance(data, DataLoader) else {"batch_size": 16}
    return cr.fit(model, data, **{"epochs": 2, "progress": False} | size | options)


def weights(model):
    """One matrix, whose last column is the bias."""
    return np.column_stack([np.asarray(tensor) for tensor in model.state_dict().values()]).astype(np.float64)


def scores(w, x):
    return x @ w[:, :-1].T + w[:, -1]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def gradient(w, x, labels):
    return (softmax(scores(w, x)) - np.eye(3)[labels]).T @ np.column_stack([x, np.ones(len(x))]) / len(x)


def in_order():
    return DataLoader(TensorDataset(*TRAINING), 16), [slice(0, 16), slice(16, 32), slice(32, 40)]


def test_the_default_is_adam_with_a_falling_rate_and_no_batch_is_dropped():
    model, (loader, parts) = linear(), in_order()
    w, first, second, losses, hits = weights(model), 0, 0, [], []
    for step, part in enumerate(parts * 2):
        x, labels = X[part], LABELS[part]
        losses += list(-np.log(softmax(scores(w, x))[np.arange(len(x)), labels]))
        hits += list(scores(w, x).argmax(1) == labels)
        g = gradient(w, x, labels)
        first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
        size = 0.1 * (1 - step / 6) / (1 - 0.9 ** (step + 1))
        w -= size * first / (np.sqrt(second / (1 - 0.999 ** (step + 1))) + 1e-8)

    result = fit(model, loader, lr=0.1)

    np.testing.assert_allclose(weights(model), w, atol=1e-5)
    assert [each["loss"] for each in result.history] == pytest.approx(np.reshape(losses, (2, 40)).mean(1), rel=1e-5)
    assert [each["accuracy"] for each in result.history] == pytest.approx(np.reshape(hits, (2, 40)).mean(1))
    assert (result.model, result.epoch, result.metrics, model.training) == (model, 2, {}, False)


@pytest.mark.parametrize(
    ("schedule", "factor"),
    [
        pytest.param(lambda _: None, lambda step: 1, id="default"),
        pytest.param(lambda _: "cosine", lambda step: (1 + math.cos(math.pi * step / 6)) / 2, id="cosine"),
        pytest.param(lambda _: lambda done: 2 * done, lambda step: step / 3, id="function"),
        pytest.param(lambda own: optim.lr_scheduler.StepLR(own, 2, 0.5), lambda step: 0.5 ** (step // 2), id="object"),
    ],
)
def test_an_optimizer_follows_its_schedule_with_clipped_gradients(schedule, factor):
    model, (loader, parts) = linear(), in_order()
    w, optimizer = weights(model), optim.SGD(model.parameters(), lr=0.5)
    for step, part in enumerate(parts * 2):
        g = gradient(w, X[part], LABELS[part])
        w -= 0.5 * factor(step) * g * min(1, 0.3 / np.linalg.norm(g))
    fit(model, loader, optimizer=optimizer, schedule=schedule(optimizer), clip=0.3)
    np.testing.assert_allclose(weights(model), w, atol=1e-5)
    assert optimizer.param_groups[0]["lr"] > 0.06, "it must be fit for another run"


def test_the_metrics_of_classes():
    model = linear(4)  # The fourth class never occurs, and soon is never predicted.
    with cr.no_grad():
        model.bias[3] = -9
    metrics = fit(model, validation=HELD_OUT, lr=0.1).metrics
    chances, true = softmax(scores(weights(model), X[40:])), LABELS[40:]
    confusion = np.array([[np.sum((true == i) & (chances.argmax(1) == j)) for j in range(4)] for i in range(4)])
    right = confusion.diagonal()[:3]
    precision, recall = right / confusion.sum(0)[:3], right / confusion.sum(1)[:3]
    assert 0 < right.sum() < 21
    assert metrics["confusion"] == confusion.tolist()
    assert metrics["loss"] == pytest.approx(-np.log(chances[np.arange(21), true]).mean(), rel=1e-5)
    assert metrics["accuracy"] == right.sum() / 21
    for name, values in {"precision": precision, "recall": recall, "f1": 2 / (1 / precision + 1 / recall)}.items():
        assert [each[name] for each in metrics["classes"]] == pytest.approx([*values, 0])
        assert metrics[name] == pytest.approx(values.mean())
    assert [(each["name"], each["count"]) for each in metrics["classes"]] == [
        (str(number), count) for number, count in enumerate(confusion.sum(1))
    ]


def test_the_metrics_of_a_regression_do_not_broadcast():
    model, y = linear(1), X.sum(axis=1)
    metrics = fit(model, (X[:40], y[:40]), validation=(X[40:], y[40:])).metrics
    errors = scores(weights(model), X[40:])[:, 0] - y[40:]
    squared = np.mean(errors**2)
    expected = {"loss": squared, "mean_absolute_error": abs(errors).mean(), "root_mean_squared_error": squared**0.5}
    assert metrics == pytest.approx(expected, rel=1e-5)


def test_a_loss_of_ones_own_and_several_inputs():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = linear(1)

        def forward(self, left, right):
            return self.layer(left - right), left

    model, data = Pair(), [(x, x / 2, x.sum()) for x in X]
    result = fit(model, data, validation=data, loss=lambda out, y: abs(out[0][:, 0] - y).mean(), lr=0.2, epochs=20)
    errors = scores(weights(model), X / 2)[:, 0] - X.sum(1)
    assert result.metrics == pytest.approx({"loss": abs(errors).mean()}, abs=1e-5)
    assert result.metrics["loss"] < 0.1


def test_labels_for_each_pixel_may_be_ignored():
    cr.manual_seed(0)
    model, images = nn.Conv2d(2, 3, 1), X[:54].reshape(15, 2, 3, 3)
    labels = np.where(images[:, 0] > 1, -100, images.argmax(1))
    metrics = fit(model, (images, labels), validation=(images, labels)).metrics
    predicted = model(cr.asarray(images, dtype=cr.float32)).numpy().argmax(1)
    assert metrics["accuracy"] == np.mean((predicted == labels)[labels >= 0])


def test_held_out_data_moves_no_running_statistics_and_no_sample_is_left_alone():
    model = nn.Sequential(nn.BatchNorm1d(5), linear())
    result = fit(model, (X[:44], LABELS[:44]), validation=0.25)
    assert [each["samples"] for each in result.history] == [33, 33]
    assert int(model.state_dict()["0.num_batches_tracked"]) == 4


def test_the_steps_are_traced_once_for_each_size(capsys):
    def loss(outputs, labels):
        print(len(labels))
        return nn.functional.cross_entropy(outputs, labels)

    fit(linear(), validation=HELD_OUT, epochs=4, loss=loss)
    assert capsys.readouterr() == ("16\n8\n16\n5\n", "")


def test_early_stopping_keeps_the_best_weights():
    model, seen = linear(), []
    mistaken = X[40:], (LABELS[40:] + (np.arange(21) % 3 == 0)) % 3
    options = {"validation": mistaken, "lr": 0.1, "epochs": 50, "patience": 3}
    result = fit(model, **options, callbacks=[lambda _: seen.append(weights(model))])
    losses = [each["validation"]["loss"] for each in result.history]
    assert 1 < result.epoch == np.argmin(losses) + 1 == len(losses) - 3
    assert np.array_equal(weights(model), seen[result.epoch - 1])
    assert result.metrics["loss"] == min(losses)


def test_only_true_from_a_callback_stops_the_run():
    assert fit(linear(), epochs=9, callbacks=[len, lambda record: record["epoch"] == 3]).epoch == 3


def test_the_seed_decides_the_order():
    first, again, other = (weights(fit(linear(), seed=seed).model) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_is_near_to_single(precision):
    half, single = (weights(fit(linear(), lr=0.05, precision=each).model) for each in (precision, "float32"))
    assert 0 < abs(half - single).max() < 0.02


def test_a_table_is_evaluated_in_its_own_units_and_its_model_reopens(tmp_path):
    rows = "".join(f"{a},{b},{5000 + 1000 * a}\n" for a, b in X[:, :2])
    (tmp_path / "t.csv").write_text(f"a,b,price\n{rows}")
    cr.manual_seed(0)
    result = fit("mlp", tmp_path / "t.csv", target="price", epochs=5, out=tmp_path / "run")
    model, held_out = cr.load_model(tmp_path / "run" / "model.safetensors"), []
    for x, y in cr.data.open_data(tmp_path / "t.csv", target="price").validation:
        held_out.append(abs(float(model(x[None])[0, 0] - y[0])) * model.preprocessing.target.std[0])
    assert 1 < result.metrics["mean_absolute_error"] == pytest.approx(np.mean(held_out), rel=1e-3)
    assert list(map(json.loads, (tmp_path / "run" / "metrics.jsonl").read_text().splitlines())) == result.history


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs must be"),
        ({"lr": math.nan}, "lr must be a finite number above 0"),
        ({"schedule": "steep"}, "schedule must be one of"),
        ({"schedule": lambda done: -1}, "no factor"),
        ({"schedule": optim.lr_scheduler.StepLR(optim.SGD(nn.Linear(1, 1).parameters()), 1)}, "another optimizer"),
        ({"schedule": optim.lr_scheduler.ReduceLROnPlateau(optim.SGD(nn.Linear(1, 1).parameters()))}, "no metric"),
        ({"optimizer": optim.SGD(nn.Linear(1, 1).parameters())}, "none of this model's"),
        ({"optimizer": "adam"}, "optimizer is one such as"),
        ({"precision": "int8"}, "precision is"),
        ({"patience": 2}, "needs validation"),
        ({"validation": 1}, "below 1"),
        ({"resume": True}, "need out="),
        ({"target": "y"}, "must be a path"),
        ({"callbacks": print}, "list of functions"),
        ({"loss": lambda out, _: out}, "one number"),
        ({"data": X}, "not a numpy.ndarray"),
        ({"data": iter([])}, "pair of arrays"),
        ({"data": (X[:0], LABELS[:0])}, "no samples"),
        ({"data": (X, LABELS.astype(float))}, "cannot choose a loss"),
        ({"data": [1.0, 2.0]}, "a sample is"),
        ({"data": in_order()[0], "batch_size": 4}, "its own batch size"),
        ({"model": "mlp"}, "only to data from files"),
        ({"model": nn.ReLU()}, "nothing to train"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(**{"model": linear()} | options)
