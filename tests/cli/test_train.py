"""`corundum train` on each kind of data, and `corundum predict` with what it saves."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import corundum as cr
from commands import DARKNET, MXNET, assert_fails
from corundum import models
from corundum.data import Labelled, write_image
from corundum.training import plots
from idx_files import stripes
from runs import assert_same_run

MODEL = "run/model.safetensors"
ODD = ("=1+1", "\x1b[31m[bold]red", "-3")


@pytest.fixture(autouse=True)
def no_images(monkeypatch):
    monkeypatch.setattr(plots, "available", lambda: False)


@pytest.fixture
def train(corundum, folder):
    def run(*arguments):
        result = corundum("train", "--out", "run", "--json", *arguments)
        assert result.code == 0, result.err
        assert "\x1b" not in result.err
        return json.loads(result.out) | {"log": result.err}

    return run


@pytest.fixture
def photos(folder):
    for number, (image, label) in enumerate(zip(*stripes(60), strict=True)):
        Path("photos", "abc"[label]).mkdir(parents=True, exist_ok=True)
        write_image(Path("photos", "abc"[label], f"{number}.png"), np.repeat(image[..., None], 3, axis=2))
    return "photos"


def write_table(name, rows, **format):
    with Path(name).open("w", newline="") as file:
        csv.writer(file, **format).writerows(rows)


def predictions(corundum, photos):
    reports = json.loads(corundum("predict", MODEL, photos, "--json").out)
    return [(Path(each["image"]).parent.name, each["classes"][0]["label"]) for each in reports]


def test_a_folder_of_images(corundum, train, photos):
    Path("photos/a/broken\x1b.png" if os.name == "posix" else "photos/a/broken.png").write_bytes(b"no image")
    report = train("--data", photos, "--augment", "flip", "--image-size", "8x8")
    assert report["accuracy"] == 1
    assert "broken" in report["log"]
    assert "Skipped 1 unreadable image" in report["log"]
    assert all(true == found for true, found in predictions(corundum, "photos/b"))


def test_a_run_s_folder_stands_for_its_model_and_its_checkpoint_does_not(corundum, photos):
    assert not corundum("train", "--data", photos, "--model", "mlp", "--epochs", 1, "--out", "run").code
    assert corundum("inspect", "run").out == corundum("inspect", Path("run", "model.safetensors")).out != ""
    assert_fails(corundum("inspect", Path("run", "checkpoint.safetensors")), "is for train --resume")


def test_images_are_predicted_as_they_were_judged(corundum, train, folder):
    images, labels = stripes(40)
    np.savez("data.npz", x=images / np.float32(255), y=labels * 10.5)
    assert train("--data", "data.npz", "--task", "regression", "--model", "mlp")["mean_absolute_error"] < 4
    write_image("one.png", images[0][..., None])
    model = cr.load_model(MODEL)
    (value,) = model.preprocessing.target.restore(model(cr.asarray(images[:1, None] / np.float32(255))).numpy())[0]
    (report,) = json.loads(corundum("predict", MODEL, "one.png", "--json").out)
    assert report["values"] == pytest.approx({"label": value}, abs=1e-3)


def test_a_record_file(train):
    with Path("train.rec").open("wb") as file:
        for number, (image, label) in enumerate(zip(*stripes(60), strict=True)):
            content = cr.data.images.encode_image(image[..., None], ".png")
            cr.data.write_record(file, Labelled(float(label), content, number).packed())
    assert train("--data", "train.rec", "--model", "mlp")["accuracy"] == 1


def test_a_table_of_classes_whose_names_stay_text(corundum, train):
    sizes = np.random.default_rng(0).normal(size=90).round(2)
    rows = [(size, "xyz"[number % 3], ODD[number % 3]) for number, size in enumerate(sizes)]
    write_table("data.csv", [("size", "letter", "kind"), *rows])
    assert train("--data", "data.csv", "--target", "kind", "--epochs", 10)["accuracy"] == 1

    write_table("new.csv", [("Letter ", "size"), ("z", "0,5"), ("x", ""), ("y", "-1,25")], delimiter=";")
    header, *found = csv.reader(io.StringIO(corundum("predict", MODEL, "new.csv").out))
    assert header == ["row", "prediction", "probability"]
    assert [row[:2] for row in found] == [["2", "-3"], ["3", "'=1+1"], ["4", r"\x1b[31m[bold]red"]]
    exact = json.loads(corundum("predict", MODEL, "new.csv", "--json", "--top", 2).out)
    assert [each["prediction"] for each in exact] == [ODD[2], ODD[0], ODD[1]]
    assert all(each["probability"] > each["probability_2"] for each in exact)
    assert_fails(corundum("predict", MODEL, "new.csv", "--bgr"), "it is for images, and this model takes tables")
    assert_fails(corundum("train", "--data", "data.csv", "--target", "kind", "--model", "cnn"), "Use mlp")


@pytest.mark.parametrize("kind", ["tsv", "npz"])
def test_a_quantity_is_predicted_in_its_own_units(corundum, train, kind):
    x = np.random.default_rng(0).normal(10, 2, size=(200, 2))
    y = 1000 * x[:, 0] - 300 * x[:, 1]
    write_table("data.tsv", [("a", "b", "y"), *np.column_stack([x, y]).tolist()], delimiter="\t")
    np.savez("data.npz", x=x, y=y)
    np.save("new.npy", x)
    report = train("--data", f"data.{kind}", "--target", "y", "--epochs", 15)
    assert 1 < report["mean_absolute_error"] <= report["root_mean_squared_error"] < 100
    found = json.loads(corundum("predict", MODEL, "data.tsv" if kind == "tsv" else "new.npy", "--json").out)
    assert abs(np.array([each["prediction"] for each in found]) - y).mean() < 100


def test_what_was_understood_is_shown_and_results_carry_the_id(corundum, train):
    rows = [(f"P{n:03}", n, f"{n % 4 + 1}.5 kg", f"2024-01-{n + 1:02}", "xy"[n % 2], "ab"[n < 9]) for n in range(30)]
    write_table("data.csv", [("patient", "X", "dose", "day", "arm", "y"), *rows, ("Source: a trial",)])
    log = train("--data", "data.csv", "--epochs", 1)["log"]
    assert log.count("'patient'") == 1
    assert log[log.index("Classes") :].splitlines()[:10] == [
        "Classes of y, with their samples:",
        "  a (21), b (9)",
        "Columns:",
        "  arm: 2 categories ('x', 'y')",
        "  day: dates (time, weekday)",
        "  dose: numbers in kg",
        "Left out:",
        "  row 32, as notes below the table are no data",
        "  the column 'patient', as its texts hardly repeat",
        "  the column 'X', as it numbers the rows (--numeric keeps it)",
    ]
    write_table("new.csv", [("row", "dose", "day", "arm", "Patient"), ("r", "2.5", "1/2/2024", "x", "007")])
    assert_fails(corundum("predict", MODEL, "new.csv"), "--date-order")
    command = "predict", MODEL, "new.csv", "--date-order", "mdy"
    assert [line.split(",")[-1] for line in corundum(*command).out.splitlines()] == ["Patient", "007"]
    [result] = json.loads(corundum(*command, "--id", "row", "--id", "arm", "--json").out)
    assert (result["row"], result["input_row"], result["arm"]) == (2, "r", "x")


def test_deep_images_are_predicted_with_the_range_of_their_training(corundum, train, folder):
    for number, (image, label) in enumerate(zip(*stripes(60), strict=True)):
        Path("heat", "abc"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(np.uint16) + 7700).save(Path("heat", "abc"[label], f"{number}.png"))
    assert "Deep grey levels run from 77" in train("--data", "heat", "--model", "mlp")["log"]
    assert all(true == found for true, found in predictions(corundum, "heat"))


def test_a_text_is_continued(corundum, train):
    Path("data.txt").write_text("one \x1b[two\n" * 300)
    assert train("--data", "data.txt", "--context", 12, "--epochs", 4)["accuracy"] > 0.9
    command = ("predict", MODEL, "one", "--length", 19, "--temperature", 0)
    assert corundum(*command).out == "one \\x1b[two\none \\x1b[two\non\n"
    assert json.loads(corundum(*command, "--json").out) == [
        {"text": "one", "continuation": " \x1b[two\none \x1b[two\non"}
    ]
    assert_fails(corundum("predict", MODEL, ""), "needs a text")
    assert "LSTM" in corundum("inspect", MODEL).out


@pytest.fixture(params=["corundum", "mxnet", "darknet"])
def trained(request, train, photos):
    """The options that name a classifier, and its weights."""
    if request.param == "mxnet":
        return ["--model", MXNET / "resnet_v2-symbol.json", "--image-size", 16], cr.mxnet.load(MXNET / "resnet_v2")
    if request.param == "darknet":
        cfg = DARKNET / "pj_classifier.cfg"
        return ["--model", cfg], cr.darknet.load(cfg, cfg.with_suffix(".weights"))
    np.savez("other.npz", **dict(zip("xy", stripes(40, classes=5), strict=True)))
    train("--data", "other.npz", "--epochs", 1)
    Path("run").rename("first")
    return ["--model", "first/model.safetensors"], cr.load_model("first/model.safetensors").network


def changed(old):
    new = cr.load(MODEL)
    return [name for name, x in old.state_dict().items() if not np.array_equal(x.numpy(), new[name].numpy())]


def test_fine_tuning(corundum, train, photos, trained):
    options, old = trained
    train("--data", photos, *options, "--freeze", "--epochs", 1)
    assert 1 <= len(changed(old)) <= 2, "only the last layer's weight and bias"

    report = train("--data", photos, *options, "--force", "--lr", 0.01, "--epochs", 20, "--validation", 0.5)
    assert len(changed(old)) > 4
    model, held_out = cr.load_model(MODEL), []
    for x, label in cr.data.open_data(photos, pixels=model.preprocessing.inputs, validation=0.5).validation:
        held_out.append(float(cr.nn.functional.cross_entropy(model(x[None]), label[None]).detach()))
    assert np.mean(held_out) == pytest.approx(report["loss"], rel=1e-3, abs=1e-5)
    assert np.mean([true == found for true, found in predictions(corundum, photos)]) > 0.6


def test_published_weights_keep_all_but_their_last_layer(train, photos, monkeypatch):
    published = models.resnet18()
    cr.save(published.state_dict(), "published.safetensors")
    monkeypatch.setattr("corundum.cli.model_sources.download", {"timm/resnet18.a1_in1k": "published.safetensors"}.get)
    train("--data", photos, "--model", "resnet18", "--pretrained", "--freeze", "--epochs", 1)
    assert changed(published) == ["fc.weight", "fc.bias"]
    pixels = cr.load_model(MODEL).preprocessing.inputs
    assert pixels.shape == (3, 64, 64)
    assert pixels.mean == pytest.approx(np.array([0.485, 0.456, 0.406]) * 255)


@pytest.mark.parametrize(
    "model", [DARKNET / "pj_yolov3_style.cfg", MXNET / "ssd-symbol.json"], ids=["darknet", "mxnet"]
)
def test_a_detector_cannot_be_fine_tuned(corundum, photos, model):
    assert_fails(corundum("train", "--data", photos, "--model", model, "--image-size", 32), "classifier")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_saves_and_the_run_resumes_with_its_augmentation(corundum, photos):
    options = ["train", "--data", photos, "--model", "mlp", "--augment", "flip,crop", "--schedule", "constant"]
    command = [sys.executable, "-m", "corundum", *options, "--batch-size", "8", "--epochs", "1000000", "--out", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("epoch") and "held-out" in line for line in process.stdout)
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 130
    assert err.startswith("Saved run/checkpoint.safetensors after ")
    assert err.endswith("\nInterrupted.\n")

    options += ["--batch-size", 8, "--epochs", len(Path("run/metrics.jsonl").read_text().splitlines()) + 2, "--json"]
    assert_fails(corundum(*options, "--out", "run", "--resume", "--augment", "flip"), "augmentation")
    assert corundum(*options, "--out", "run", "--resume").code == corundum(*options, "--out", "whole").code == 0
    assert_same_run(Path("run"), Path("whole"))
