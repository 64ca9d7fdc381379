import numpy as np
import pytest

import corundum as cr
from corundum import models, nn
from corundum.data import Classes, Pixels, Preprocessing
from corundum.models.predictor import Predictor, new_predictor, save_predictor

MEAN, STD, NAMES = (100.0, 20.5), (50.0, 4.0), ("cat", "Bär", "dog")
DATA = Preprocessing(Pixels((2, 6, 7), MEAN, STD), Classes("label", NAMES))


@pytest.fixture
def path(tmp_path):
    cr.manual_seed(0)
    save_predictor(new_predictor("cnn", DATA), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_the_file_describes_the_model(path):
    metadata = cr.load_metadata(path)
    assert metadata == {"classifier_version": "2", "architecture": "cnn", "preprocessing": DATA.to_json()}


def test_a_loaded_model_is_the_bare_network_on_normalised_pixels(path):
    network = models.cnn(input_shape=(2, 6, 7), num_classes=3)
    network.load_state_dict(cr.load(path))
    pixels = np.random.default_rng(0).integers(256, size=(4, 2, 6, 7), dtype=np.uint8)
    normalised = (pixels - np.reshape(MEAN, (2, 1, 1))) / np.reshape(STD, (2, 1, 1))
    model = cr.load_model(path)
    with cr.no_grad():
        logits, expected = model(cr.asarray(pixels)), network(cr.asarray(normalised.astype(np.float32)))
    np.testing.assert_allclose(np.asarray(logits), np.asarray(expected), atol=1e-5)
    assert (model.classes, model.training) == (NAMES, False)


def test_a_module_of_ones_own_must_be_given(path):
    saved, blank = (nn.Sequential(nn.Flatten(), nn.Linear(84, 3)) for _ in range(2))
    save_predictor(Predictor(saved, DATA), path)
    with pytest.raises(cr.FormatError, match=r"a module of your own. Open it with corundum.load_model\(path, module"):
        cr.load_model(path)
    assert cr.load_model(path, blank).preprocessing == DATA
    assert blank[1].weight.tolist() == saved[1].weight.tolist()


def test_images_of_another_shape_are_refused(path):
    with pytest.raises(cr.ShapeError, match=r"\[batch, 2, 6, 7\], not \[4, 1, 6, 7\]"):
        cr.load_model(path)(cr.zeros((4, 1, 6, 7)))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("classifier_version", None, "describes no model"),
        ("classifier_version", "3", "version 3 of the model format"),
        ("classifier_version", "1", "version 1 of the model format, which is not supported"),
        ("preprocessing", None, "lacks preprocessing"),
        ("preprocessing", "[2, 6", "preprocessing is damaged"),
        ("preprocessing", DATA.to_json().replace(', "dog"', ""), "8.weight"),
        ("architecture", "vgg", "the architecture 'vgg'"),
        ("architecture", "mlp", "does not hold the model"),
        ("architecture", "lstm", "does not suit"),
        ("architecture", "darknet", "lacks cfg"),
    ],
)
def test_a_wrong_description_is_refused(path, key, value, cause):
    metadata = cr.load_metadata(path) | {key: value}
    cr.save(cr.load(path), path, metadata={key: value for key, value in metadata.items() if value})
    with pytest.raises(cr.FormatError, match=cause):
        cr.load_model(path)
