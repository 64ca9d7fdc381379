import io
import random

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.data import DataLoader, IterableDataset


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


class Noise(IterableDataset):
    def __iter__(self):
        for _ in range(8):
            x = np.float32([random.random(), random.random()])
            yield x, x[:1]


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"join_single": True}])
@pytest.mark.parametrize("count", [0, 1, 4, 5, 8, 9, 10])
def test_a_stream_gives_the_batches_of_a_list(count, options):
    def batches(dataset, **place):
        return [(x.data.tolist(), *x[1:]) for x in DataLoader(dataset, 4, **options).batches(0, **place)]

    for place in ({}, {"start": 1}, {"rank": 1, "ranks": 2}):
        assert batches(Stream(range(count)), **place) == batches(range(count), **place)


def test_a_seed_decides_a_random_stream_and_leaves_the_generators_alone():
    loader, state = DataLoader(Noise(), 2, seed=1), random.getstate()
    first, again, second = ([x.data[0].tolist() for x in loader.batches(epoch)] for epoch in (0, 0, 1))
    assert first == again != second
    assert first[0] != first[1]
    assert random.getstate() == state


def test_fit_trains_on_a_stream_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("corundum.training.plots.available", lambda: False)

    def fit(**options):
        cr.manual_seed(0)
        return cr.fit(nn.Linear(2, 1), Noise(), validation=Noise(), epochs=3, batch_size=4, lr=0.05, **options)

    whole = fit(progress=io.StringIO())
    assert [record["samples"] for record in whole.history] == [8, 8, 8]
    assert whole.metrics["loss"] < whole.history[0]["validation"]["loss"]
    fit(out=tmp_path, progress=False, callbacks=[lambda _: True])
    assert fit(out=tmp_path, progress=False, resume=True).model.weight.tolist() == whole.model.weight.tolist()
    with pytest.raises(ValueError, match="no batches in epoch 2"):
        cr.fit(nn.Linear(2, 1), Stream(iter(Noise())), batch_size=4, progress=False)


@pytest.mark.parametrize("option", [{"shuffle": True}, {"sampler": [0]}, {"num_workers": 1}])
def test_what_needs_numbered_samples_is_refused(option):
    with pytest.raises(ValueError, match=f"leave out {next(iter(option))}"):
        DataLoader(Noise(), **option)
