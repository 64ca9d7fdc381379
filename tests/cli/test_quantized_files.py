"""`--quantize`, and the commands on a quantised file."""

import json

import numpy as np
import pytest

import corundum as cr
import quantized_models as models
from commands import assert_fails, write_noise
from corundum.cli import bench
from corundum.cli.calibration import Quantizing
from corundum.cli.models import open_model
from corundum.cli.options import Levels
from corundum.data import open_data
from corundum.models.predictor import new_predictor, save_predictor
from corundum.quantization import report
from quantized_models import assert_same, error, results

pytestmark = pytest.mark.usefixtures("folder")


def written(origin, folder):
    """The name of its file, the model, and a batch that is also in x.npy."""
    model, (x,) = getattr(models, origin)(folder)
    np.save("x.npy", x)
    if origin == "mxnet":
        model.save_checkpoint("model")
    elif origin == "darknet":
        cr.darknet.save(model, "net.weights")
    elif origin == "trained":
        save_predictor(model, "model.safetensors")
    elif origin == "imported":
        model.save("model.safetensors")
    names = {"onnx": "model.onnx", "mxnet": "model-symbol.json", "darknet": "net.cfg"}
    return names.get(origin, "model.safetensors"), model, x


@pytest.mark.parametrize("origin", ["onnx", "mxnet", "darknet", "trained", "imported"])
def test_the_file_is_the_librarys_model_and_the_commands_take_it(origin, corundum, folder):
    name, model, x = written(origin, folder)
    quantized, shape = cr.quantize(model, "int8", [x]), ["--input-shape", ",".join(map(str, x.shape))]
    printed = corundum("convert", name, "small.safetensors", "--quantize", "int8", "--calibration", "x.npy").out
    assert report(quantized).summary() in printed
    assert not corundum("predict", "small.safetensors", "x.npy", "--out", "y.npy").code
    assert_same([np.load("y.npy")], results(quantized, x))
    before, after = (corundum("inspect", each, *shape).out for each in (name, "small.safetensors"))
    assert str(report(quantized)) in after
    counted = f"{sum(each.size for each in model.parameters()):,} "
    assert (counted in before, counted in after) == (True, True)


def test_onnx_is_written_and_checked(corundum, folder):
    name, model, x = written("onnx", folder)
    options = ["--quantize", "int8", "--calibration", "x.npy"]
    assert "and the limit is 1e-01" in corundum("convert", name, "small.onnx", *options).out
    assert error(results(cr.onnx.load("small.onnx"), x), results(model, x)) < 0.03


def test_bench_times_both_and_gives_the_error(corundum, folder, monkeypatch):
    name, model, x = written("onnx", folder)
    monkeypatch.setattr(bench, "in_subprocess", lambda function, *arguments: function(*arguments))
    options = ["bench", name, "--quantize", "int8", "--input", "x.npy", "--seconds", "0"]
    found, measured = json.loads(corundum(*options, "--json").out), report(cr.quantize(model, "int8", [x])).error
    assert [run["runtime"] for run in found["runs"]] == ["corundum", "corundum int8", "ONNX Runtime"]
    assert found["error"] == pytest.approx(measured, rel=1e-3)
    assert f"On the input that was timed, it is {measured:.2%}." in corundum(*options).out


def batches_of(name, path, levels=(None, "0", "1")):
    options = Quantizing("int8", [path], None, Levels(*levels), False)
    return np.concatenate([x for (x,) in options._batches(open_model(name, None, []), path)])


def test_images_are_prepared_as_for_predict(corundum, folder):
    name, model, _ = written("darknet", folder)
    image = write_noise("photos/deep/a.png", 6, 6, 3)
    expected = image.transpose(2, 0, 1)[None] / 255 - 0.5
    np.testing.assert_allclose(batches_of(folder / name, folder / "photos", (None, "0.5", "1")), expected, atol=1e-6)
    corundum("convert", name, "small.safetensors", "--quantize", "int8", "--calibration", "photos")
    (found,) = json.loads(corundum("predict", "small.safetensors", "photos", "--threshold", "0.01", "--json").out)
    assert found["boxes"][0]["score"] == pytest.approx(model.detect(image, 0.01)[1][0], abs=0.01)


@pytest.mark.parametrize("name", ["rows.csv", "text.txt", "images.npz"])
def test_a_trained_model_takes_its_training_data(name, folder):
    generator = np.random.default_rng(0)
    (folder / "rows.csv").write_text("a,b,kind\n" + "".join(f"{i / 7},{i % 5 / 3},{'xy'[i % 2]}\n" for i in range(20)))
    (folder / "text.txt").write_text("abcdefgh" * 40)
    np.savez("images.npz", x=generator.integers(0, 256, (20, 6, 6), np.uint8), y=np.arange(20) % 2)
    options = {"rows.csv": {"target": "kind"}, "text.txt": {"context": 8}}.get(name, {})
    splits = open_data(name, validation=0, **options)
    save_predictor(new_predictor("lstm" if name == "text.txt" else "mlp", splits.preprocessing), "model.safetensors")
    samples = splits.training.gather(np.arange(len(splits.training)))[0]
    drawn = batches_of(folder / "model.safetensors", folder / name)
    assert len(drawn) >= 18
    assert all(np.isclose(samples, each, atol=1e-5).reshape(len(samples), -1).all(1).any() for each in drawn)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert model.onnx a.onnx --calibration x.npy", "it is for --quantize"),
        ("convert model.onnx a.onnx --quantize int3", "is not one of 'int8'"),
        ("convert model.onnx a.onnx --quantize int8 --max-error 0.1", "needs --calibration"),
        ("convert model.onnx a.onnx --quantize int8 --calibration x.npy --bgr", "they are for images"),
        ("convert model.onnx a.onnx --quantize int8 --calibration nowhere", "nowhere: No such file"),
        ("convert model.onnx a.onnx --quantize int8 --calibration empty", "holds no images, and no .npz"),
        ("convert model.onnx a.onnx --quantize int8 --calibration wrong.npy", "was given float32[3]"),
        ("bench small.safetensors --quantize int8", "is quantised already"),
        ("predict small.safetensors x.npy --weights small.safetensors", "takes no other --weights"),
        ("train --data empty --model small.safetensors", "cannot be trained"),
        ("inspect own.safetensors", "a module of your own"),
    ],
)
def test_mistakes_are_named(arguments, message, corundum, folder):
    cr.quantization.save(cr.quantize(written("onnx", folder)[1], "int8-weights"), "small.safetensors")
    cr.quantization.save(cr.quantize(models.perceptron(), "int8-weights"), "own.safetensors")
    np.save("wrong.npy", np.zeros(3))
    (folder / "empty").mkdir()
    assert_fails(corundum(*arguments.split()), message)
    assert not (folder / "a.onnx").exists()
