"""What the tests of the commands share."""

from pathlib import Path

import numpy as np

import corundum as cr
from corundum.data import Classes, Pixels, Preprocessing
from corundum.data.images import write_image
from corundum.models.predictor import new_predictor, save_predictor

DARKNET = Path(__file__).parent / "darknet" / "recordings"
MXNET = Path(__file__).parent / "mxnet" / "recordings" / "models"


def assert_fails(result, message):
    assert result.code
    errors = [line for line in result.err.splitlines() if line.startswith("Error: ")]
    assert len(errors) == 1
    assert message in errors[0]
    assert not result.out


def write_classifier(path, classes=("cat", "dog", "eel")):
    cr.manual_seed(0)
    preprocessing = Preprocessing(Pixels((3, 4, 6), [100] * 3, [50] * 3), Classes("label", tuple(classes)))
    classifier = new_predictor("mlp", preprocessing).eval()
    save_predictor(classifier, path)
    return classifier


def write_noise(path, *shape):
    image = np.random.default_rng(shape).integers(0, 256, shape, np.uint8)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_image(path, image)
    return image
