import sys
import tarfile

import numpy as np
import onnxruntime
import pytest

import corundum as cr
from commands import DARKNET, MXNET, assert_fails, write_classifier
from corundum.cli import convert
from corundum.cli.checking import difference
from corundum.darknet import network
from corundum.onnx import serialization
from exports import assert_agree, normal

YOLO, DENSE = DARKNET / "pj_yolov3_style.cfg", DARKNET / "pj_dense_v1.cfg"


def run(path, x):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})


def test_a_detector_gives_its_heads_or_its_boxes(corundum, folder):
    record = np.load(YOLO.with_suffix(".npz"))
    result = corundum("convert", YOLO, "heads.onnx")
    assert (result.code, result.err) == (0, "")
    assert "takes input [batch, 3, 32, 48]" in result.out
    assert "The largest difference in ONNX Runtime is" in result.out
    assert_agree(run("heads.onnx", record["x"]), [record["out0"], record["out1"]], 1e-4)

    settings = "--threshold", record["thresh"], "--overlap", record["nms_thresh"]
    result = corundum("convert", YOLO, "boxes.onnx", "--boxes", "--dynamic", *settings)
    assert (result.code, result.err) == (0, "")
    assert "takes input [batch, 3, height, width]" in result.out
    best = np.sort(record["boxes_nms"][:, 5:].ravel())[::-1][:100]
    assert_agree([run("boxes.onnx", record["x"])[0][0, :, 4]], [np.pad(best, (0, 100 - len(best)))], 1e-4)


def test_one_wrong_box_fails_the_conversion(corundum, folder, monkeypatch):
    def with_a_wrong_score(*arguments, best=network.best):
        error = np.zeros((arguments[-1], 6), np.float32)
        error[3, 4] = 2e-4
        return best(*arguments) + error

    monkeypatch.setattr(network, "best", with_a_wrong_score)
    result = corundum("convert", YOLO, "boxes.onnx", "--boxes")
    assert "is 2.0e-04, and the limit is 1e-04. Nothing was written" in result.err


def test_an_ssd_is_compared_in_stages(corundum, folder):
    result = corundum("convert", MXNET / "ssd-symbol.json", "ssd.onnx", "--input-shape", "1,3,64,64")
    assert (result.code, result.err) == (0, "")


def test_weights_that_are_apart_come_along(corundum, folder, monkeypatch):
    monkeypatch.setattr(serialization, "_LARGEST_FILE", 1000)
    (folder / "out.onnx.data").write_text("old")
    assert "out.onnx.data exists" in corundum("convert", YOLO, "out.onnx").err
    assert [path.name for path in folder.iterdir()] == ["out.onnx.data"]
    assert "Keep it beside out.onnx" in corundum("convert", YOLO, "out.onnx", "--force").out
    record = np.load(YOLO.with_suffix(".npz"))
    assert_agree(run("out.onnx", record["x"]), [record["out0"], record["out1"]], 1e-4)


def test_an_archive_keeps_its_names(corundum, folder):
    with tarfile.open("model.tar.gz", "w:gz") as archive:
        for name in ("lenet-symbol.json", "lenet-0000.params"):
            archive.add(MXNET / name, name)
    result = corundum("convert", "model.tar.gz", "lenet.onnx", "--input-shape", "1,1,28,28")
    assert "takes data [batch, 1, 28, 28]\ngives softmax_output [batch, 10]\n" in result.out
    assert corundum("convert", "model.tar.gz", "weights.safetensors").code == 0
    assert corundum("convert", "model.tar.gz", "again.onnx", "--weights", "weights.safetensors").code == 0
    assert (folder / "again.onnx").read_bytes() == (folder / "lenet.onnx").read_bytes()


def test_a_classifier_takes_raw_pixels(corundum, folder):
    classifier, x = write_classifier("model.safetensors"), abs(normal(2, 3, 4, 6)) * 100
    assert corundum("convert", "model.safetensors", "model.onnx").code == 0
    assert_agree(run("model.onnx", x), [classifier(cr.asarray(x)).numpy()])


def test_fixed_steps_are_pointed_out(corundum, folder):
    assert "one step only" in corundum("convert", DARKNET / "pj_rnn.cfg", "rnn.onnx").err


@pytest.mark.parametrize(
    ("model", "shape"),
    [(DARKNET / "pj_gru_tanh.cfg", "2,1,6"), (MXNET / "arcface-symbol.json", "1,3,12,12")],
    ids=["darknet", "mxnet"],
)
def test_written_weights_can_be_given_again(model, shape, corundum, folder):
    assert corundum("convert", model, "weights.safetensors").code == 0
    corundum("convert", model, "first.onnx", "--input-shape", shape)
    corundum("convert", model, "second.onnx", "--input-shape", shape, "--weights", "weights.safetensors")
    assert (folder / "first.onnx").read_bytes() == (folder / "second.onnx").read_bytes()
    assert_fails(corundum("inspect", "weights.safetensors"), "holds only weights")


def test_nothing_is_replaced_by_accident(corundum, folder):
    (folder / "out.onnx").write_text("old")
    assert_fails(corundum("convert", DENSE, "out.onnx"), "Give --force")
    assert (folder / "out.onnx").read_text() == "old"
    assert corundum("convert", DENSE, "out.onnx", "--force").code == 0
    assert (folder / "out.onnx").stat().st_size > 100
    write_classifier("model.safetensors")
    assert_fails(corundum("convert", "model.safetensors", "./model.safetensors", "--force"), "the model's own file")


def test_a_result_that_differs_is_not_written(corundum, folder, monkeypatch):
    def export_and_change(module, *arguments, export=convert.export, **options):
        export(module, *arguments, **options)
        weight = next(module.parameters())
        weight.data = weight.data + 1

    monkeypatch.setattr(convert, "export", export_and_change)
    result = corundum("convert", DENSE, "out.onnx")
    assert result.code == 1
    assert "the limit is 1e-04. Nothing was written" in result.err
    assert not list(folder.iterdir())


def test_without_the_runtime_the_file_is_written_unchecked(corundum, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = corundum("convert", DENSE, "out.onnx")
    assert result.code == 0
    assert "not checked" in result.err
    assert (folder / "out.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([DENSE, "out.pt"], "must end in .onnx, .so, .o or .safetensors"),
        ([DENSE, "missing/out.onnx"], "missing is not a folder"),
        ([DENSE, "out.onnx", "--boxes"], "is no detector"),
        ([YOLO, "out.safetensors", "--boxes"], "for ONNX or a library"),
        ([YOLO, "out.onnx", "--threshold", "0.5"], "they are for --boxes"),
        ([YOLO, "out.safetensors", "--dynamic"], "for ONNX only"),
        ([DENSE, "out.onnx", "--dynamic"], "cannot be --dynamic"),
        (["bare.cfg", "out.onnx"], "no bare.weights beside it"),
    ],
)
def test_bad_input(arguments, message, corundum, folder):
    (folder / "bare.cfg").write_bytes(DENSE.read_bytes())
    assert_fails(corundum("convert", *arguments), message)
    assert [path.name for path in folder.iterdir()] == ["bare.cfg"]


def test_the_measure_of_difference():
    assert difference(np.array([200, 0.0]), np.array([200, 1.0])) == 0.005
    assert difference(np.array([np.nan, np.inf]), np.array([np.nan, np.inf])) == 0
    assert difference(np.zeros(1), np.array([np.nan])) == difference(np.zeros(1), np.zeros(2)) == np.inf
    assert difference(np.array([200, 0.0]), np.array([200, 0.5]), apart=True) == 0.5
