import json
import subprocess
import sys

import numpy as np
import pytest

import corundum as cr
from batches import everything
from commands import assert_fails
from corundum.backends.cpu import describe
from corundum.data import fashion_mnist
from idx_files import NAMES, stripes, write_all

ARRAYS = (*stripes(96), *stripes(32, seed=1))
QUICK = ("--model", "mlp", "--epochs", 2, "--batch-size", 32)


@pytest.fixture
def data(tmp_path):
    return write_all(tmp_path / "[red]stripes", ARRAYS)  # The brackets must not be taken for markup.


def test_the_defaults_learn_the_sample(corundum, tmp_path):
    result = corundum("train", "--json", "--out", tmp_path)
    assert result.code == 0
    report = json.loads(result.out)
    assert report.keys() == {"accuracy", "loss", "seconds", "samples_per_second"}
    assert report["accuracy"] >= 0.8
    assert report["samples_per_second"] * report["seconds"] >= 3 * 3400

    classifier = cr.load_model(tmp_path / "model.safetensors")
    images, labels = everything(fashion_mnist.sample().validation)
    assert (classifier.architecture, classifier.classes) == ("cnn", fashion_mnist.CLASSES)
    with cr.no_grad():
        logits = np.asarray(classifier(cr.asarray(images)), np.float64)
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(1000), labels]
    assert losses.mean() == pytest.approx(report["loss"], rel=1e-3)
    assert np.mean(logits.argmax(1) == labels) == pytest.approx(report["accuracy"], abs=0.002)


@pytest.mark.parametrize(("model", "epochs"), [("mlp", 2), ("cnn", 5), ("resnet18", 10)])
def test_each_model_learns_from_a_folder(corundum, data, model, epochs):
    result = corundum("train", "--data", data, "--model", model, "--epochs", epochs, "--batch-size", 32, "--json")
    assert json.loads(result.out)["accuracy"] > 0.9


def test_a_pipe_gets_plain_lines(corundum, data):
    result = corundum("train", "--data", data, *QUICK)
    lines = result.out.splitlines()
    assert lines[0].endswith(str(data))
    assert lines[1] == "96 images of 1 x 8 x 10 in 3 classes, and 32 held out"
    assert lines[2] == "Classes of label, with their samples:"
    assert [line[:9] for line in lines[4:]] == ["epoch 1/2", "epoch 2/2", "Held-out "]
    assert all(line.isprintable() for line in lines)
    assert not result.err


def test_the_seed_decides_the_weights(corundum, data, tmp_path):
    def weights(seed):
        corundum("train", "--data", data, *QUICK, "--seed", seed, "--out", tmp_path / "new" / "run", "--force")
        return np.asarray(cr.load(tmp_path / "new" / "run" / "model.safetensors")["0.weight"])

    first = weights(1)
    assert np.array_equal(first, weights(1))
    assert not np.array_equal(first, weights(2))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--epochs", 0),
        ("--epochs", "many"),
        ("--batch-size", -1),
        ("--lr", 0),
        ("--lr", "nan"),
        ("--lr", "inf"),
        ("--seed", -1),
        ("--model", "vgg"),
        ("--data", "no-such-folder"),
        ("--data", ""),
        ("--speed", 2),
        ("--validation", 1),
        ("--augment", "flip,melt"),
        ("--image-size", "0x4"),
        ("--precision", "int8"),
        ("--freeze", "--json"),
        ("--resume", "--json"),
        ("--mean", 3),
        ("--pretrained", "--model=cnn"),
    ],
)
def test_a_bad_option_is_named(corundum, option, value):
    assert_fails(corundum("train", option, value), option)


def test_damaged_data_is_named(corundum, data):
    (data / NAMES[0]).write_bytes((data / NAMES[0]).read_bytes()[:100])
    assert_fails(corundum("train", "--data", data), f"{data / NAMES[0]} is cut short")


def test_images_too_small_for_the_model(corundum, tmp_path):
    assert_fails(
        corundum("train", "--model", "cnn", "--data", write_all(tmp_path, stripes(20, (4, 4)))), "at least 6 x 6"
    )


@pytest.mark.parametrize("out", ["file", "file/below", "taken"])
def test_an_unusable_out_fails_before_training(corundum, data, tmp_path, out):
    (tmp_path / "file").touch()
    (tmp_path / "taken" / "model.safetensors").mkdir(parents=True)
    result = corundum("train", "--data", data, "--out", tmp_path / out, "--json")
    assert_fails(result, "cannot write to")
    assert "epoch 1" not in result.err


def test_a_run_is_replaced_only_when_asked_and_only_by_a_finished_one(corundum, data, tmp_path):
    (tmp_path / "model.safetensors").write_text("old")
    command = ("train", "--data", data, *QUICK, "--out", tmp_path, "--json")
    assert_fails(corundum(*command), "--force")
    assert_fails(corundum(*command, "--resume"), "no checkpoint to resume")
    assert_fails(corundum(*command, "--force", "--lr", 1e30), "learning rate")
    assert (tmp_path / "model.safetensors").read_text() == "old"
    assert corundum(*command, "--force").code == 0
    assert cr.load_model(tmp_path / "model.safetensors").architecture == "mlp"


def test_info_shows_the_back_end(corundum):
    result = corundum("info")
    assert result.code == 0
    assert describe()["target"] in result.out
    assert all(name in result.out for name in ("threads", "cache"))


def test_importing_the_library_leaves_heavy_modules_alone():
    code = "import sys, corundum; corundum.save, corundum.models; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "corundum.storage" in loaded
    assert not {"rich", "typer", "urllib.request", "huggingface_hub"} & set(loaded)
