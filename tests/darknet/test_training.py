import math

import numpy as np
import pytest

import corundum as cr
from corundum import darknet
from corundum.darknet.cfg import read_sections
from corundum.darknet.schedule import read_schedule
from darknet_files import assert_close, recorded, written

RATES = {
    "": {1: 2, 99: 2},
    "burn_in=4 power=2": {1: 2 / 16, 4: 2},
    "policy=step step=3 scale=.5": {2: 2, 3: 1, 7: 0.5},
    "policy=steps steps=2,5 scales=10,.5": {1: 2, 2: 20, 5: 10},
    "policy=exp gamma=.5": {3: 0.25},
    "policy=sigmoid gamma=2 step=3": {4: 2 / (1 + math.exp(2)), 9999: 0},
    "policy=poly max_batches=4": {2: 2 / 16, 4: 0},
    "policy=sgdr sgdr_cycle=2 learning_rate_min=1": {1: 1.5, 2: 1, 4: 1.5, 6: 1},
}


@pytest.mark.parametrize("words", RATES)
def test_schedules(tmp_path, words):
    schedule = read_schedule(read_sections(written(tmp_path, f"[net] learning_rate=2 {words} [cost]"))[0])
    assert {update: schedule(update) for update in RATES[words]} == pytest.approx(RATES[words])


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


DELTAS = {
    "[softmax] temperature=2": lambda out, truth: truth - softmax(out / 2),
    "[softmax] [cost] scale=.5": lambda out, truth: 1.5 * (truth - softmax(out)),
    "[cost] type=L1": lambda out, truth: np.sign(truth - out),
    "[cost] type=smooth": lambda out, truth: (truth - out).clip(-1, 1),
}


@pytest.mark.parametrize("ending", DELTAS)
def test_updates_follow_darknets_rule(tmp_path, ending):
    cr.manual_seed(0)
    net = "[net] inputs=5 batch=4 subdivisions=2 learning_rate=.4 momentum=.8 decay=.1 burn_in=3 power=1"
    network = darknet.load(written(tmp_path, f"{net} [connected] output=3 activation=linear learning_rate=.5 {ending}"))
    trainer, layer, rng = darknet.Trainer(network), network.layers[0].product, np.random.default_rng(0)
    weight, bias, of_weight, of_bias = np.array(layer.weight), np.array(layer.bias), 0, 0
    for update in (1, 2, 3):
        x, labels = rng.normal(size=(4, 5)), rng.integers(0, 3, 4)
        trainer.step(x, labels)
        delta, rate = DELTAS[ending](x @ weight.T + bias, np.eye(3)[labels]), 0.4 * 0.5 * update / 3
        of_weight, of_bias = 0.8 * of_weight + delta.T @ x - 0.1 * 4 * weight, 0.8 * of_bias + delta.sum(0)
        weight, bias = weight + rate / 4 * of_weight, bias + rate / 4 * of_bias
    assert_close(np.asarray(layer.weight), weight)
    assert_close(np.asarray(layer.bias), bias)
    assert (network.seen, darknet.Trainer(network).updates) == (12, 3)


@pytest.mark.parametrize("kind", ["gru", "lstm", "rnn"])
def test_a_recurrent_network_learns_to_remember(tmp_path, kind):
    cr.manual_seed(0)
    layers = f"[{kind}] output=16 batch_normalize=1 activation=tanh [connected] output=2 activation=linear [softmax]"
    network = darknet.load(written(tmp_path, f"[net] inputs=2 batch=16 time_steps=2 adam=1 learning_rate=.03 {layers}"))
    trainer, bits = darknet.Trainer(network), np.random.default_rng(0).integers(0, 2, (301, 16))
    # Half of the answers lie in the call before.
    losses = [
        trainer.step(np.eye(2)[bits[start + 1 : start + 3]], bits[start : start + 2]) for start in range(0, 300, 2)
    ]
    assert np.mean(losses[-10:]) < math.log(2) / 4
    assert len(trainer._learn.retraces) <= 2


def test_stopbackward_freezes_the_layers_up_to_it(tmp_path):
    network = darknet.load(written(tmp_path, "[net] inputs=2 [conn] output=2 stopbackward=1 [conn] output=2 [softmax]"))
    before = network.state_dict()
    darknet.Trainer(network).step(np.ones((1, 2)), [1])
    changed = {
        key.split(".")[1] for key, value in network.state_dict().items() if not np.array_equal(value, before[key])
    }
    assert changed == {"1"}


def test_wrong_targets_change_nothing(tmp_path):
    trainer = darknet.Trainer(darknet.load(written(tmp_path, "[net] inputs=2 [conn] output=3 [softmax]")))
    with pytest.raises(IndexError, match="label 3"):
        trainer.step(np.ones((2, 2)), [0, 3])
    with pytest.raises(cr.ShapeError, match=r"labels \[2\] or floats \[2, 3\]"):
        trainer.step(np.ones((2, 2)), [0.0, 1.0])
    assert trainer.updates == trainer.network.seen == 0


def test_what_cannot_be_trained_is_refused(tmp_path):
    with pytest.raises(cr.FormatError, match=r"\[yolo\] cannot be trained"):
        darknet.Trainer(recorded("pj_yolov3_style")[0])
    with pytest.raises(cr.FormatError, match="no loss"):
        darknet.Trainer(darknet.load(written(tmp_path, "[net] inputs=2 [conn]")))
    with pytest.raises(cr.FormatError, match="no layer that has weights"):
        darknet.Trainer(darknet.load(written(tmp_path, "[net] inputs=2 [softmax]")))
    with pytest.raises(cr.FormatError, match="line 4: .*B2=1: it must be less than 1"):
        darknet.Trainer(darknet.load(written(tmp_path, "[net] inputs=2 adam=1 B2=1 [conn] [softmax]")))
