from dataclasses import replace

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.data.dataset import Dataset, Examples
from corundum.training import loop
from idx_files import stripes

SETTINGS = loop.Settings(epochs=2, batch_size=16, learning_rate=0.01, seed=3)


class Recorder:
    def __init__(self):
        self.steps, self.epochs = [], []

    def step_done(self, examples, mean_loss):
        self.steps.append(examples)

    def epoch_done(self, epoch):
        self.epochs.append(epoch)


def examples(count, seed):
    images, labels = stripes(count, seed=seed)
    return Examples(images[:, None] / np.float32(255), labels.astype(np.int64))


DATASET = Dataset("stripes", examples(40, 0), examples(21, 1), ("a", "b", "c"))


def softmax_regression():
    cr.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(80, 3))


def weights(model):
    """One matrix, whose last column is the bias."""
    return np.column_stack([np.asarray(tensor) for tensor in model.state_dict().values()]).astype(np.float64)


def features(part):
    return np.column_stack([part.images.reshape(len(part), -1), np.ones(len(part))])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def test_training_matches_adam_written_in_numpy():
    model, recorder = softmax_regression(), Recorder()
    w, first, second, step, seen = weights(model), 0, 0, 0, 0
    shuffler = np.random.default_rng(SETTINGS.seed)
    for _ in range(2):
        for chosen in np.split(shuffler.permutation(40), [16, 32]):
            x, y = features(DATASET.training[chosen]), DATASET.training.labels[chosen]
            gradient = (softmax(x @ w.T) - np.eye(3)[y]).T @ x / len(x)
            first, second, step = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2, step + 1
            w -= 0.01 * (1 - seen / 80) * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
            seen += len(x)
    probabilities, labels = softmax(features(DATASET.held_out) @ w.T), DATASET.held_out.labels

    history = loop.train(model, DATASET, SETTINGS, recorder)

    np.testing.assert_allclose(weights(model), w, atol=1e-5)
    assert history[-1].held_out.loss == pytest.approx(-np.log(probabilities[np.arange(21), labels]).mean(), rel=1e-4)
    assert history[-1].held_out.accuracy == np.mean(probabilities.argmax(1) == labels)
    assert recorder.steps == [16, 32, 40] * 2
    assert recorder.epochs == history


def test_held_out_data_does_not_move_running_statistics():
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Flatten(), nn.Linear(80, 3))
    loop.train(model, DATASET, SETTINGS, Recorder())
    assert int(model.state_dict()["0.num_batches_tracked"]) == 6
    assert not model.training


def test_a_loss_that_is_not_finite_stops_training():
    recorder = Recorder()
    with pytest.raises(loop.DivergenceError, match=r"in epoch 1.*lower than 1e\+38"):
        loop.train(softmax_regression(), DATASET, replace(SETTINGS, learning_rate=1e38), recorder)
    assert not recorder.epochs


@pytest.mark.parametrize(
    ("count", "size", "lengths"),
    [(8, 4, [4, 4]), (10, 4, [4, 4, 2]), (9, 4, [4, 5]), (3, 100, [3]), (1, 4, [1]), (3, 1, [1, 1, 1])],
)
def test_batches_drop_nothing_and_leave_no_example_alone(count, size, lengths):
    batches = loop.batches(np.arange(count), size)
    assert [len(batch) for batch in batches] == lengths
    assert np.concatenate(batches).tolist() == list(range(count))


def test_a_constant_channel_is_not_divided_by_zero():
    opaque = Examples(np.full((4, 1, 2, 2), 255, np.uint8), np.arange(4) % 2)
    classifier = loop.new_classifier("mlp", Dataset("opaque", opaque, opaque, ("a", "b")), seed=0)
    assert np.isfinite(loop.evaluate(classifier, opaque, 4).loss)
