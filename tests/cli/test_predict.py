import io
import json

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import corundum as cr
from commands import DARKNET, MXNET, assert_fails, write_classifier, write_noise
from corundum import darknet, mxnet
from corundum.cli.drawing import Prediction, draw
from corundum.cli.progress import ItemProgress
from corundum.data.images import read_image
from mxnet_models import random_parameters

YOLO = DARKNET / "pj_yolov3_style.cfg"


@pytest.fixture
def classifier(folder):
    write_noise("a.png", 4, 6, 3)
    return write_classifier("model.safetensors")


@pytest.fixture
def predict(corundum, classifier):
    return lambda *arguments: corundum("predict", "model.safetensors", *arguments)


def chances(classifier, pixels):
    return softmax(classifier(cr.asarray(pixels.transpose(2, 0, 1)[None], dtype=cr.float32)).numpy()[0])


def scores(result):
    return [entry["score"] for entry in sorted(json.loads(result.out)[0]["classes"], key=lambda entry: entry["class"])]


def test_top_classes(predict, classifier):
    wanted = chances(classifier, read_image("a.png"))
    lines = [f"  {wanted[number]:.3f}  {classifier.classes[number]}" for number in np.argsort(-wanted)]
    assert predict("a.png").out.splitlines() == ["a.png", *lines]
    assert predict("a.png", "--top", 1).out.splitlines() == ["a.png", lines[0]]
    assert predict("a.png", "--threshold", 1).out == "a.png\n  nothing found\n"


def test_preprocessing(predict, classifier):
    result = predict("a.png", "--json", "--bgr", "--scale", "1/2", "--mean", "10,20,30", "--std", "0.25")
    wanted = chances(classifier, (read_image("a.png")[..., ::-1] / 2 - [10, 20, 30]) * 4)
    assert scores(result) == pytest.approx(wanted, abs=1e-5)
    assert "Is --scale 1/255 missing?" in predict("a.png", "--mean", "0.485,0.456,0.406").err


def test_fitting(predict, classifier):
    wide, narrow = write_noise("wide.png", 4, 10, 3), write_noise("narrow.png", 4, 2, 3)
    assert scores(predict("wide.png", "--json")) == pytest.approx(chances(classifier, wide[:, 2:8]), abs=1e-5)
    boxed = chances(classifier, np.pad(narrow, ((0, 0), (2, 2), (0, 0)), constant_values=128))
    assert scores(predict("narrow.png", "--json", "--fit", "letterbox")) == pytest.approx(boxed, abs=1e-5)


def test_an_mxnet_classifier_of_grey_images(corundum, folder):
    image = write_noise("digit.png", 28, 28)
    result = corundum("predict", MXNET / "lenet-symbol.json", "digit.png", "--scale", "1/255", "--top", 99, "--json")
    wanted = mxnet.load(MXNET / "lenet")(cr.asarray(image[None, None] / 255, dtype=cr.float32))
    assert scores(result) == pytest.approx(wanted.numpy()[0], abs=1e-5)


def dense(x, width):
    return mxnet.sym.FullyConnected(x, num_hidden=width)


@pytest.mark.parametrize(
    ("head", "key"),
    [
        (lambda x: mxnet.sym.L2Normalization(dense(x, 5)), "features"),
        (lambda x: mxnet.sym.BatchNorm(dense(x, 5)), "features"),
        (lambda x: mxnet.sym.Activation(dense(x, 5), act_type="relu"), "features"),
        (lambda x: dense(x, 100), "features"),
        (lambda x: dense(x, 5), "classes"),
        (lambda x: mxnet.sym.softmax(dense(x, 128)), "classes"),
    ],
)
def test_a_network_without_a_classifier_s_end_gives_its_features(corundum, folder, head, key):
    image, symbol = write_noise("a.png", 2, 2, 3), head(mxnet.sym.var("data"))
    mxnet.model.save_checkpoint("net", 0, symbol, *random_parameters(symbol, data=(1, 3, 2, 2)))
    options = "a.png", "--input-shape", "1,3,2,2", "--scale", "1/255"
    (report,) = json.loads(corundum("predict", "net-symbol.json", *options, "--json").out)
    assert key in report
    if key == "features":
        wanted = mxnet.load("net")(cr.asarray(image.transpose(2, 0, 1)[None] / 255, dtype=cr.float32))
        assert report[key] == pytest.approx(wanted.numpy()[0], abs=1e-5)
        assert "class " not in corundum("predict", "net-symbol.json", *options).out
        assert "class " in corundum("predict", "net-symbol.json", *options, "--top", 1).out


@pytest.mark.parametrize(("end", "key"), [(cr.nn.Tanh, "features"), (cr.nn.Identity, "classes")])
def test_an_onnx_file_s_last_operator_tells_features_from_scores(corundum, folder, end, key):
    write_noise("a.png", 2, 2, 3)
    cr.onnx.export(cr.nn.Sequential(cr.nn.Flatten(), cr.nn.Linear(12, 5), end()), cr.ones((1, 3, 2, 2)), "a.onnx")
    assert key in json.loads(corundum("predict", "a.onnx", "a.png", "--json").out)[0]


def test_a_darknet_detector(corundum, folder):
    image = write_noise("a.png", 50, 60, 3)
    wanted = darknet.load(YOLO, YOLO.with_suffix(".weights")).detect(image, 0.3, 0.2, fit="stretch")
    result = corundum("predict", YOLO, "a.png", "--json", "--threshold", 0.3, "--overlap", 0.2, "--fit", "stretch")
    (report,) = json.loads(result.out)
    assert (report["image"], report["width"], report["height"]) == ("a.png", 60, 50)
    assert [box["class"] for box in report["boxes"]] == wanted.labels.tolist() != []
    np.testing.assert_allclose([box["box"] for box in report["boxes"]], wanted.boxes.clip(0, [60, 50] * 2), atol=0.01)


@pytest.mark.parametrize(("fit", "width", "shift"), [("stretch", 14, 0), ("crop", 20, 3), ("letterbox", 8, -3)])
def test_an_ssd_s_boxes_are_in_the_image_s_pixels(fit, width, shift, corundum, folder):
    image = write_noise("a.png", 14, width, 3)
    seen = np.pad(image, ((0, 0), (3, 3), (0, 0)), constant_values=128)[:, 3 + shift : 17 + shift]
    rows = mxnet.load(MXNET / "ssd")(cr.asarray(seen.transpose(2, 0, 1)[None] / 64, dtype=cr.float32))[0].numpy()[0]
    wanted = (rows[(rows[:, 0] >= 0) & (rows[:, 1] > 0.25), 2:] * 14 + [shift, 0] * 2).clip(0, [width, 14] * 2)
    options = "--input-shape", "1,3,14,14", "--scale", "1/64", "--fit", fit, "--json"
    (report,) = json.loads(corundum("predict", MXNET / "ssd-symbol.json", "a.png", *options).out)
    assert len(wanted)
    np.testing.assert_allclose([box["box"] for box in report["boxes"]], wanted, atol=0.01)


def test_a_folder_with_an_unreadable_image(predict, folder):
    for name in ("set/b.JPG", "set/inner/c.png", "set/.hidden.png"):
        write_noise(name, 5, 5, 3)
    (folder / "set/a.png").write_text("no image")
    (folder / "set/notes.txt").write_text("no image")
    result = predict("set", "missing.png", "--json")
    found = [(report["image"], "error" in report) for report in json.loads(result.out)]
    assert found == [("set/a.png", True), ("set/b.JPG", False), ("set/inner/c.png", False), ("missing.png", True)]
    assert result.code == 1
    assert "Error: set/a.png is not an image" in result.err
    assert "2 of 4 images could not be read" in result.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_and_names_stay_text(encoding, predict, folder):
    (folder / "names.txt").write_bytes("[red]Möwe\r\n\r\n :cat: \r\n\x1b[2J\r\n\r\n".encode(encoding))
    write_noise("[b]\x1b.png", 4, 6, 3)
    name, *lines = predict("[b]\x1b.png", "--labels", "names.txt", "--draw", "out").out.splitlines()
    assert name == r"[b]\x1b.png"
    assert {line[9:] for line in lines} == {"[red]Möwe", ":cat:", r"\x1b[2J"}


def test_drawings_replace_nothing_by_accident(predict, folder):
    for name in ("other/a.png", "other/a.bmp", "other/inner/b.jpg"):
        write_noise(name, 5, 5, 3)
    assert predict("a.png", "other", "--draw", "other/out").code == 0
    drawn = {str(path.relative_to(folder / "other/out")) for path in (folder / "other/out").rglob("*.*")}
    assert drawn == {"a.png", "a-2.png", "a-3.png", "inner/b.jpg"}
    assert_fails(predict("a.png", "--draw", "other/out"), "Give --force")
    assert "Drew 3 images" in predict("other", "--draw", "other/out", "--force").err
    assert_fails(predict("a.png", "--draw", ".", "--force"), "would replace the image a.png itself")


def test_a_drawing_marks_the_box_and_keeps_captions_in_the_image_and_apart():
    box, black = (100, 0, 300, 200), np.zeros((400, 400, 3), np.uint8)
    one, two = (draw(black, [Prediction(0, "cat", 0.9, box), Prediction(1, "dog", 0.5, box)][:n]) for n in (1, 2))
    marked = one.any(2)
    assert marked[100, 100] & marked[100, 300] & marked[200, 200]
    assert not marked[30:190, 110:290].any()
    assert marked[203:212, 100:130].any()  # There is no room above.
    assert np.array_equal(one[203:], two[203:])
    assert two.any(2).sum() > marked.sum() + 300


def test_a_small_image_is_enlarged_with_its_boxes():
    drawn = draw(np.zeros((32, 32, 3), np.uint8), [Prediction(0, "cat", 0.9, (8, 8, 40, 16))])
    assert Image.fromarray(drawn).size == (320, 320)
    assert drawn[120, 80].any() & drawn[120, 319].any() & drawn[160, 200].any()


def test_the_bar_shows_only_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (True, False):
        stream = io.StringIO()
        stream.isatty = lambda answer=is_terminal: answer
        with ItemProgress(stream, "images", 3) as progress:
            progress.advance()
            with progress.aside():
                pass
        assert "1/3" in stream.getvalue() if is_terminal else not stream.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["empty"], "empty holds no images"),
        (["missing.png"], "missing.png: No such file"),
        (["a.png", "--labels", "short.txt"], "has 1 label, but the model has 3 classes"),
        (["a.png", "--labels", "a.png"], "a.png"),
        (["a.png", "--mean", "1,2"], "takes 3 channels, not 2"),
        (["a.png", "--mean", "nan"], "is not a number"),
        (["a.png", "--std", "0"], "cannot be zero"),
        (["a.png", "--threshold", "25"], "not between 0 and 1"),
        (["a.png", "--overlap", "0.5"], "finds no boxes"),
        (["a.png", "--input-shape", "1,72"], "an image is [batch, 1 or 3, height, width]"),
        (["a.png", "--draw", "short.txt"], "short.txt is not a folder"),
    ],
)
def test_bad_input(arguments, message, predict, folder):
    (folder / "empty").mkdir()
    (folder / "short.txt").write_text("cat\n")
    assert_fails(predict(*arguments), message)
