"""A run resumes only with the model, the loss, the optimizer and the data that it had."""

import random

import numpy as np
import pytest
from PIL import Image

import corundum as cr
from corundum import nn, optim
from corundum.data import DataLoader, TensorDataset, memory
from corundum.nn import functional as F
from corundum.primitives.elementwise.arithmetic import Add
from corundum.training import data_fingerprint, model_fingerprint, plots

X = np.random.default_rng(0).normal(size=(640, 4)).astype(np.float32)
Y = X[:, :3].argmax(axis=1)
TABLE = np.sin(np.arange(3, dtype=np.float32) + 1)


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "available", lambda: False)


@pytest.fixture
def fit(tmp_path):
    def fit(model=None, data=(X, Y), epochs=1, out="run", **options):
        model = model or layers()
        return cr.fit(model, data, epochs=epochs, out=tmp_path / out, resume=True, progress=False, **options)

    return fit


def refused(message):
    return pytest.raises(cr.CorundumError, match=f"is from another run: .*{message}")


def layers(activation=nn.ReLU, p=0.25, momentum=0.1):
    cr.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 3), activation(), nn.Dropout(p), nn.BatchNorm1d(3, momentum=momentum))


class Own(nn.Module):
    def __init__(self, function=lambda self, y: y):
        super().__init__()
        self.linear, self.function = nn.Linear(4, 3), function

    def forward(self, x):
        return self.function(self, self.linear(x))


def own(function):
    return lambda: Own(function)


MODELS = {
    "layer": (layers, lambda: layers(nn.Sigmoid), "layer 1 was ReLU, and is now Sigmoid"),
    "dropout": (layers, lambda: layers(p=0.26), "the p of layer 2 was 0.25, and is now 0.26"),
    "statistics": (layers, lambda: layers(momentum=0.2), "the momentum of layer 3 was 0.1"),
    "function": (own(lambda _, y: cr.tanh(y)), own(lambda _, y: cr.sin(y)), "fewer of tanh; it has more of sin"),
    "number": (own(lambda _, y: y * 2), own(lambda _, y: y * 2.001), "other constants"),
    "operands": (own(lambda _, y: y - cr.sin(y)), own(lambda _, y: cr.sin(y) - y), "or operands"),
    "axis": (own(lambda _, y: cr.flip(y, axis=0)), own(lambda _, y: cr.flip(y, axis=1)), "settings"),
    "array": (own(lambda _, y: y + TABLE), own(lambda _, y: y + TABLE[::-1]), "other constants"),
    "detached": (own(lambda _, y: y * y), own(lambda _, y: y * y.detach()), "the gradients are computed in another"),
    "evaluation": (Own, own(lambda self, y: y if self.training else -y), "in evaluation mode"),
}


@pytest.mark.parametrize("case", MODELS)
def test_another_model_is_refused_and_left_as_it_was(fit, case):
    first, second, message = MODELS[case]
    fit(first())
    other = second().eval()
    before, state = other.state_dict(), cr.random.get_state()
    with refused(message):
        fit(other)
    assert all(np.array_equal(x, before[name]) for name, x in other.state_dict().items())
    assert (other.training, cr.random.get_state().item()) == (False, state.item())
    assert fit(first(), epochs=2).epoch == 2


def test_last_bits_dead_code_and_the_number_of_threads_do_not_count(fit):
    fit(Own(lambda _, y: y + TABLE))
    threads = cr.get_num_threads()
    cr.set_num_threads(1)
    try:
        assert fit(Own(lambda _, y: (cr.exp(y), y.copy() + np.nextafter(TABLE, 2))[1]), epochs=2).epoch == 2
    finally:
        cr.set_num_threads(threads)


def test_another_loss_of_the_same_name_is_refused(fit):
    def weighted(*weights):
        return nn.CrossEntropyLoss(weight=cr.asarray(weights))

    fit(loss=weighted(1.0, 2.0, 3.0))
    with refused("the loss computes something else"):
        fit(loss=weighted(1.0, 3.0, 2.0))
    assert fit(loss=weighted(1.0, 2.0, 3.0), epochs=2).epoch == 2


def test_other_groups_and_another_schedule_are_refused(fit):
    def train(decay=0.1, gamma=0.5, order=1):
        model = Own()
        first, second = list(model.parameters())[::order]
        optimizer = optim.SGD([{"params": [first], "weight_decay": decay}, {"params": [second]}], lr=0.1)
        return fit(model, optimizer=optimizer, schedule=optim.lr_scheduler.StepLR(optimizer, 2, gamma))

    train()
    with refused("the weight_decay of the optimizer's group 0 was 0.1, and is now 0.2"):
        train(decay=0.2)
    with refused("the gamma of the scheduler was 0.5, and is now 0.9"):
        train(gamma=0.9)
    with refused("parameter 0 of the optimizer's group 0 was linear.weight, and is now linear.bias"):
        train(order=-1)
    assert train().epoch == 1


def test_a_parameter_of_the_loss_resumes(fit):
    def train(out, **options):
        model, scale = layers(), nn.Parameter(cr.asarray(1.0))
        optimizer = optim.SGD([*model.parameters(), scale], lr=0.1)
        fit(model, epochs=2, out=out, optimizer=optimizer, loss=lambda y, t: F.cross_entropy(y * scale, t), **options)
        return scale.item()

    assert train("parts", callbacks=[lambda _: True]) != train("parts") == train("whole")


def test_a_model_that_a_callback_changed_resumes_and_so_does_a_new_one(fit):
    model = layers()
    callbacks = [lambda _: setattr(model[2], "p", model[2].p / 2)]
    fit(model, callbacks=callbacks)
    assert fit(model, epochs=2, callbacks=callbacks).epoch == 2
    assert fit(layers(), epochs=3).epoch == 3


def test_a_model_that_cannot_be_traced_is_compared_by_its_layers(fit):
    def model(activation):
        return nn.Sequential(Own(lambda _, y: y if y.sum() > 0 else -y), activation())

    with cr.debug.eager():
        fit(model(nn.ReLU))
        with refused("layer 1 was ReLU, and is now Tanh"):
            fit(model(nn.Tanh))
        assert fit(model(nn.ReLU), epochs=2).epoch == 2


def test_a_release_that_traces_otherwise_goes_by_the_layers(fit, monkeypatch, caplog):
    def model(activation=nn.ReLU):
        return nn.Sequential(Own(lambda _, y: y + y), activation())

    fit(model())
    monkeypatch.setattr(model_fingerprint, "__version__", "99")
    monkeypatch.setattr(Add, "name", "plus")
    with refused("layer 1 was ReLU, and is now Tanh"):
        fit(model(nn.Tanh))
    assert fit(model(), epochs=2).epoch == 2
    assert "Another release of corundum wrote the checkpoint" in caplog.text
    with refused("the model computes something else"):  # The new checkpoint is of this release.
        fit(nn.Sequential(Own(lambda _, y: y * y), nn.ReLU()), epochs=2)


class Rows:
    def __init__(self, x, y, noise=lambda: 0):
        self.x, self.y, self.noise, self.reads = x, y, noise, 0

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        self.reads += 1
        return self.x[index] + np.float32(self.noise()), int(self.y[index])


def changed(array, index=321):
    array = array.copy()
    array[index] = (array[index] + 1) % 3
    return array


KINDS = {
    "arrays": lambda *pair: pair,
    "tensors": lambda *pair: TensorDataset(*map(cr.asarray, pair)),
    "own": Rows,
    "list": lambda *pair: list(zip(*pair, strict=True)),
    "loader": lambda *pair: DataLoader(Rows(*pair), 64, shuffle=True),
    "global noise": lambda *pair: Rows(*pair, noise=random.random),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_one_other_sample_is_refused(fit, kind):
    fit(data=kind(X, Y), validation=kind(X, Y))
    with refused("the training inputs are not the same"):
        fit(data=kind(changed(X), Y), validation=kind(X, Y))
    with refused("the held-out targets are not the same"):
        fit(data=kind(X, Y), validation=kind(X, changed(Y)))
    assert fit(data=kind(X, Y), validation=kind(X, Y), epochs=2).epoch == 2


def test_of_a_dataset_with_its_own_generator_only_the_targets_count(fit):
    fit(data=Rows(X, Y, np.random.default_rng(1).random))
    with refused("the training targets are not the same"):
        fit(data=Rows(X, changed(Y), np.random.default_rng(2).random))
    assert fit(data=Rows(X, Y, np.random.default_rng(2).random), epochs=2).epoch == 2


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
@pytest.mark.parametrize("hold", [lambda rng: rng.random, lambda rng: lambda: rng.random()], ids=["method", "closure"])
def test_reading_a_dataset_does_not_advance_its_generator(fit, make, hold):
    unsaved = cr.fit(layers(), Rows(X, Y, hold(make(1))), epochs=1, progress=False).model[0].weight.tolist()
    assert fit(data=Rows(X, Y, hold(make(1)))).model[0].weight.tolist() == unsaved


def test_a_slow_dataset_is_compared_by_as_many_samples_as_there_was_time_for(fit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(data_fingerprint, "READ_SECONDS", -1)
        fit(data=Rows(X, Y))
    fit(data=(same := Rows(X, Y)))
    assert same.reads == 2 * 64
    with refused("the training targets"):
        fit(data=Rows(X, (Y + 1) % 3))


def test_every_label_of_a_memory_map_is_compared_without_time_for_its_inputs(fit, monkeypatch, tmp_path):
    monkeypatch.setattr(data_fingerprint, "READ_SECONDS", -1)
    monkeypatch.setattr(data_fingerprint, "CHUNK_BYTES", 64)
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    fit(data=(mapped, Y))
    for index in range(0, 640, 129):
        with refused("the training targets"):
            fit(data=(mapped, changed(Y, index)))


@pytest.mark.parametrize("budget", [memory.BUDGET, 0], ids=["in memory", "streamed"])
def test_one_other_image_is_refused(fit, monkeypatch, tmp_path, budget):
    monkeypatch.setattr(memory, "BUDGET", budget)
    images = np.random.default_rng(0).integers(256, size=(200, 2, 2), dtype=np.uint8)
    for number, image in enumerate(images):
        (folder := tmp_path / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")

    def train():
        return fit(nn.Sequential(nn.Flatten(), nn.Linear(4, 2)), tmp_path / "images")

    assert train().history == train().history
    Image.fromarray(images[77].T).save(folder / "77.png")  # The statistics stay the same.
    with refused("inputs are not the same"):
        train()
