"""The command line gives on a GPU what it gives on the CPU."""

import json

import pytest

import corundum as cr
from commands import write_classifier, write_noise
from corundum.cli import main
from idx_files import stripes, write_all


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        assert not stop.value.code
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def test_train(gpu, command, tmp_path):
    data = write_all(tmp_path / "data", [*stripes(24), *stripes(12, seed=1)])
    train = "train", "--model", "mlp", "--epochs", "1", "--batch-size", "12", "--json", "--data", data
    there, here = (json.loads(command(*train, *more)) for more in (("--device", gpu, "--out", "run"), ()))
    assert there["loss"] == pytest.approx(here["loss"], rel=1e-2)


def test_info(gpu, command):
    assert cr.cuda.get_device_name() in command("info")


def test_predict(gpu, command):
    write_classifier("model.safetensors")
    write_noise("a.png", 4, 6, 3)
    predict = "predict", "model.safetensors", "a.png"
    cr.cuda.reset_peak_memory_stats()
    before = cr.cuda.max_memory_allocated()
    assert command(*predict, "--device", gpu) == command(*predict)
    assert cr.cuda.max_memory_allocated() > before
