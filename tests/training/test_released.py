"""Files that the first release wrote."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import corundum as cr
from corundum.training import plots

FOLDER = Path(__file__).with_name("released")
make = SimpleNamespace(**runpy.run_path(str(FOLDER / "make.py")))
SCORES = [[-0.1883341670036316, -1.2454876899719238]]  # What make.py printed.


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "available", lambda: False)


def test_a_tensor_file():
    loaded = cr.load(FOLDER / "nested.safetensors")
    assert (loaded["x"].tolist(), loaded["x"].dtype, loaded[3]) == ([[1, 2]], cr.bfloat16, (None, 0.5))
    assert cr.load_metadata(FOLDER / "nested.safetensors") == {"a": "b"}


def test_a_trained_model():
    model = cr.load_model(FOLDER / "model.safetensors", cr.nn.Linear(2, 2))
    np.testing.assert_allclose(model(cr.asarray([[0.5, -1.0]])).tolist(), SCORES, rtol=1e-6)
    assert model.classes == ("high", "low")


def test_a_checkpoint_resumes_to_the_weights_and_the_metrics_of_that_release(tmp_path, caplog):
    shutil.copy(FOLDER / "checkpoint.safetensors", tmp_path)
    with caplog.at_level("INFO"):
        result = make.train(tmp_path)
    assert "Resuming after batch 2 of epoch 2" in caplog.text
    for name, expected in cr.load(FOLDER / "weights.safetensors").items():
        np.testing.assert_allclose(result.model.state_dict()[name].numpy(), expected.numpy(), atol=1e-5)
    released = map(json.loads, (FOLDER / "metrics.jsonl").read_text().splitlines())
    for ours, theirs in zip(result.history, released, strict=True):
        assert (ours.keys(), ours["validation"].keys()) == (theirs.keys(), theirs["validation"].keys())
        assert (ours["version"], ours["loss"]) == (theirs["version"], pytest.approx(theirs["loss"], rel=1e-5))
    with pytest.raises(cr.CorundumError, match="layer 2 was ReLU, and is now Tanh"):  # From now on it is recorded.
        make.train(tmp_path, model=make.network(cr.nn.Tanh))


def test_a_checkpoint_of_a_run_on_a_file_resumes(tmp_path):
    shutil.copy(FOLDER / "table_checkpoint.safetensors", tmp_path / "checkpoint.safetensors")
    model = make.train_on_table(tmp_path, epochs=1).model
    np.testing.assert_allclose(model(cr.asarray([[0.5, -1.0]])).tolist(), SCORES, rtol=1e-6)
    assert make.train_on_table(tmp_path, epochs=2).epoch == 2


def test_a_checkpoint_is_still_checked_as_it_was(tmp_path):
    content = (FOLDER / "checkpoint.safetensors").read_bytes()
    (tmp_path / "checkpoint.safetensors").write_bytes(content)
    with pytest.raises(cr.CorundumError, match="the samples, or their augmentation, are not the same"):
        make.train(tmp_path, data=(make.X, make.Y[::-1]))
    (tmp_path / "checkpoint.safetensors").write_bytes(content[:-900] + bytes([content[-900] ^ 1]) + content[-899:])
    with pytest.raises(cr.FormatError, match="does not match its checksum"):
        make.train(tmp_path)
