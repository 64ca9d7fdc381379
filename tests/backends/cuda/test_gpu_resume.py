"""A checkpoint's fingerprint does not depend on the device."""

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.training import plots
from graphs import normal


def images():
    layers = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(72, 4)), normal(4, 3, 6, 6)


def sequences():
    layers = nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(24, 4)), np.arange(12).reshape(4, 3) % 9


@pytest.mark.parametrize("make", [images, sequences])
def test_a_run_that_began_on_the_cpu_resumes_on_a_gpu(gpu, make, tmp_path, monkeypatch, caplog):
    def fit(device):
        model, x = make()
        return cr.fit(model.to(device), (x, np.arange(4)), epochs=1, out=tmp_path, resume=True, progress=False)

    monkeypatch.setattr(plots, "available", lambda: False)
    assert fit("cpu").history == fit(gpu).history
    assert "could not be traced" not in caplog.text
