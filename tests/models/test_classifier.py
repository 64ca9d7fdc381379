import json

import numpy as np
import pytest

import corundum as cr
from corundum import models
from corundum.models.classifier import Classifier, save_classifier

MEAN, STD = [100.0, 20.5], [50.0, 4.0]


@pytest.fixture
def path(tmp_path):
    cr.manual_seed(0)
    save_classifier(Classifier("cnn", (2, 6, 7), ["cat", "Bär", "dog"], MEAN, STD), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_the_file_describes_the_model(path):
    metadata = cr.load_metadata(path)
    assert (metadata.pop("classifier_version"), metadata.pop("architecture")) == ("1", "cnn")
    described = {key: json.loads(value) for key, value in metadata.items()}
    assert described == {"input_shape": [2, 6, 7], "classes": ["cat", "Bär", "dog"], "mean": MEAN, "std": STD}


def test_a_loaded_classifier_is_the_bare_network_on_normalised_pixels(path):
    network = models.cnn(input_shape=(2, 6, 7), num_classes=3)
    network.load_state_dict(cr.load(path))
    pixels = np.random.default_rng(0).integers(256, size=(4, 2, 6, 7), dtype=np.uint8)
    normalised = (pixels - np.reshape(MEAN, (2, 1, 1))) / np.reshape(STD, (2, 1, 1))
    classifier = models.load_classifier(path)
    with cr.no_grad():
        logits, expected = classifier(cr.asarray(pixels)), network(cr.asarray(normalised.astype(np.float32)))
    np.testing.assert_allclose(np.asarray(logits), np.asarray(expected), atol=1e-5)
    assert classifier.classes == ("cat", "Bär", "dog")
    assert not classifier.training


def test_images_of_another_shape_are_refused(path):
    with pytest.raises(cr.ShapeError, match=r"\[batch, 2, 6, 7\], not \[4, 1, 6, 7\]"):
        models.load_classifier(path)(cr.zeros((4, 1, 6, 7)))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("classifier_version", None, "describes no classifier"),
        ("classifier_version", "2", "version 2 of the classifier format"),
        ("mean", None, "lacks mean"),
        ("architecture", "vgg", "'vgg' is none of mlp, cnn, resnet18"),
        ("architecture", "mlp", "does not hold the classifier"),
        ("classes", '["cat", "dog"]', "8.weight"),
        ("std", "[1]", "does not hold the classifier"),
        ("input_shape", "[2, 6", "does not hold the classifier"),
        ("input_shape", "7", "does not hold the classifier"),
    ],
)
def test_a_wrong_description_is_refused(path, key, value, cause):
    metadata = cr.load_metadata(path) | {key: value}
    cr.save(cr.load(path), path, metadata={key: value for key, value in metadata.items() if value})
    with pytest.raises(cr.FormatError, match=cause):
        models.load_classifier(path)
