"""The commands on ONNX files, and on arrays."""

import json

import numpy as np
import onnx
import pytest

import corundum as cr
from commands import assert_fails, write_classifier, write_noise
from corundum.cli import bench
from corundum.data.images import write_image
from onnx_models import classifier, in_runtime, normal, proto

TEXT = """
(int64[batch, length] ids, float[batch, length] mask) => (float[batch, length] file, int64[batch, length] same) {
    found = Gather (table, ids)
    file = Mul (found, mask)
    same = Identity (ids)
}"""
IDS, MASK = np.array([[1, 4, 2], [0, 3, 3]]), np.array([[1.0, 1, 1], [1, 1, 0]])


@pytest.fixture(autouse=True)
def _files(folder):
    onnx.save(classifier(), "images.onnx")
    onnx.save(proto(TEXT, table=normal(5)), "text.onnx")
    np.savez("inputs.npz", mask=MASK, ids=IDS)
    np.save("ids.npy", IDS)
    np.save("mask.npy", MASK)


def test_inspect_shows_ports_operators_and_sizes(corundum):
    lines = [" ".join(line.split()) for line in corundum("inspect", "images.onnx").out.splitlines()]
    assert {"input image: float32[batch, 3, 4, 6]", "Conv 1", "all 7", "285 parameters"} < set(lines)
    assert lines[-1].startswith("Compiled for [1, 3, 4, 6]: ")
    assert corundum("inspect", "text.onnx").out.endswith("5 parameters\n")
    assert "GFLOP/s" in corundum("inspect", "text.onnx", *["--input-shape", "2,3"] * 2, "--profile").out


def test_predict_takes_arrays_and_writes_raw_outputs(corundum):
    assert corundum("predict", "text.onnx", "inputs.npz", "--out", "out.npz").code == 0
    with np.load("out.npz") as outputs:
        np.testing.assert_allclose(outputs["file"], normal(5)[IDS] * MASK)
    assert json.loads(corundum("predict", "text.onnx", "ids.npy", "mask.npy", "--json").out)["same"] == IDS.tolist()
    assert json.loads(corundum("predict", "text.onnx", "mask.npy", "ids.npy", "--json").out)["same"] == IDS.tolist()
    assert corundum("predict", "text.onnx", "inputs.npz").out.startswith("file: float32[2, 3]\n[[")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["text.onnx", "ids.npy"], "takes 'ids', 'mask'. Give one .npz"),
        (["images.onnx", "inputs.npz"], "takes 'image', and inputs.npz holds 'mask', 'ids'"),
        (["images.onnx", "mask.npy"], "and was given float32[2, 3]"),
        (["text.onnx", "mask.npy", "far.npy"], "mask.npy is in the place of the input 'ids'"),
        (["text.onnx", "half.npy", "mask.npy"], "cannot hold this array of float64"),
        (["text.onnx", "far.npy", "mask.npy"], "out of"),
        (["text.onnx", "inputs.npz", "--out", "out.npy"], "gives 2 outputs"),
        (["text.onnx", "inputs.npz", "--out", "out.txt"], "must end in .npy or .npz"),
        (["text.onnx", "inputs.npz", "--out", "ids.npy"], "exists. Give --force"),
        (["text.onnx", "inputs.npz", "--out", "inputs.npz", "--force"], "is an input"),
        (["text.onnx", "inputs.npz", "--top", "2"], "it is for images and tables"),
    ],
)
def test_predict_refuses_arrays_that_do_not_fit(corundum, arguments, message):
    np.save("half.npy", IDS / 2)
    np.save("far.npy", IDS + 5)
    assert_fails(corundum("predict", *arguments), message)


def test_predict_classifies_images(corundum):
    pixels = write_noise("a.png", 4, 6, 3).transpose(2, 0, 1)[None].astype(np.float32)
    (expected,) = in_runtime(classifier(), pixels)
    best = json.loads(corundum("predict", "images.onnx", "a.png", "--json").out)[0]["classes"][0]
    assert (best["class"], best["score"]) == (expected.argmax(), pytest.approx(expected.max(), abs=1e-5))
    corundum("predict", "images.onnx", "a.png", "a.png", "--out", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), expected.repeat(2, 0), atol=1e-5)


def test_convert_takes_the_weights_out_and_puts_others_in(corundum):
    assert corundum("convert", "text.onnx", "weights.safetensors").code == 0
    cr.save({"table": cr.load("weights.safetensors")["table"] * 2}, "twice.safetensors")
    shapes = ["--input-shape", "2,5"] * 2
    result = corundum("convert", "text.onnx", "new.onnx", "--weights", "twice.safetensors", *shapes)
    assert "takes ids [batch, length]" in result.out
    found = in_runtime(onnx.load("new.onnx"), IDS, MASK.astype(np.float32))[0]
    np.testing.assert_allclose(found, 2 * normal(5)[IDS] * MASK)


def test_train_tunes_a_classifier_whose_result_opens_by_itself(corundum, folder):
    for name, channel in ("red", 0), ("blue", 2):
        for number in range(8):
            image = write_noise(path := f"photos/{name}/{number}.png", 4, 6, 3) // 4
            image[..., channel] = 255 - 9 * number
            write_image(path, image)
    onnx.save(classifier(), "apart.onnx", save_as_external_data=True, location="apart.data", size_threshold=0)
    options = ["--epochs", "20", "--lr", "0.02", "--validation", "0", "--scale", "1/16", "--out", "run"]
    assert corundum("train", "--data", "photos", "--model", "apart.onnx", *options).code == 0
    for name in "apart.onnx", "apart.data":
        (folder / name).unlink()
    reports = json.loads(corundum("predict", "run", "photos", "--json").out)
    assert [each["classes"][0]["label"] for each in reports] == ["blue"] * 8 + ["red"] * 8
    tuned = cr.load("run/model.safetensors")["body.conv_weight"]
    assert not np.allclose(tuned, cr.onnx.load("images.onnx").conv_weight.detach())
    assert_fails(corundum("train", "--data", "photos", "--model", "text.onnx"), "only a classifier")


def test_bench_compares_with_onnx_runtime_in_processes_of_their_own(corundum):
    result = corundum("bench", "text.onnx", "--input", "inputs.npz", "--threads", "1", "--seconds", "0", "--json")
    report = json.loads(result.out)
    assert [(run["runtime"], run["calls"]) for run in report["runs"]] == [("corundum", 5), ("ONNX Runtime", 5)]
    assert all(0 < run["median"] <= run["percentile_99"] for run in report["runs"])
    assert report["difference"] == 0
    assert sum(kernel["share"] for kernel in report["kernels"]) == pytest.approx(1)


def test_bench_exports_other_models_for_onnx_runtime(corundum, monkeypatch):
    monkeypatch.setattr(bench, "in_subprocess", lambda function, *arguments: function(*arguments))
    write_classifier("own.safetensors")
    out = corundum("bench", "own.safetensors", "--input-shape", "2,3,4,6", "--seconds", "0").out
    assert "times as fast as ONNX Runtime" in out
    assert float(out.partition("their results is ")[2].partition(".\n")[0]) < 1e-5
    assert "mat_mul" in out
    assert_fails(corundum("bench", "own.safetensors", "--threads", "0"), "is not counts")
    assert_fails(corundum("bench", "text.onnx"), "does not say the shape of ids and mask")
