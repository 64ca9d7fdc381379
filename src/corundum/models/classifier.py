"""An image classifier whose file says all that is needed to use it."""

import json
from collections.abc import Callable, Sequence
from os import PathLike

from corundum import nn
from corundum.ir.dtypes import float32
from corundum.ir.errors import FormatError, ShapeError
from corundum.models.resnet import resnet18
from corundum.models.small import cnn, mlp
from corundum.ops import asarray
from corundum.storage.files import load, load_metadata, require_version, save
from corundum.tensor import Tensor

VERSION = 1
ARCHITECTURES: dict[str, Callable[[Sequence[int], int], nn.Module]] = {
    "mlp": lambda shape, classes: mlp(input_shape=shape, num_classes=classes),
    "cnn": lambda shape, classes: cnn(input_shape=shape, num_classes=classes),
    "resnet18": lambda shape, classes: resnet18(in_channels=shape[0], num_classes=classes),
}

_VERSION_KEY = "classifier_version"
_JSON_KEYS = ("input_shape", "classes", "mean", "std")


class Classifier(nn.Module):
    """`network((images - mean) / std)`, mapping raw pixels `[batch, *input_shape]` to a logit for each of `classes`."""

    def __init__(
        self,
        architecture: str,
        input_shape: Sequence[int],
        classes: Sequence[str],
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        super().__init__()
        if architecture not in ARCHITECTURES:
            raise ValueError(f"the architecture {architecture!r} is none of {', '.join(ARCHITECTURES)}")
        channels, height, width = input_shape
        self.architecture = architecture
        self.input_shape = (channels, height, width)
        self.classes = tuple(classes)
        self.mean = asarray(mean, dtype=float32).reshape((channels, 1, 1))
        self.std = asarray(std, dtype=float32).reshape((channels, 1, 1))
        self.network = ARCHITECTURES[architecture](self.input_shape, len(self.classes))

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1:] != self.input_shape:
            wanted = ", ".join(map(str, self.input_shape))
            raise ShapeError(f"This classifier takes images of shape [batch, {wanted}], not {list(images.shape)}.")
        logits: Tensor = self.network((images.astype(float32) - self.mean) / self.std)
        return logits


def save_classifier(classifier: Classifier, path: str | PathLike[str]) -> None:
    """The tensors are the bare network's, so that they also load into that architecture in PyTorch."""
    mean, std = (statistic.reshape((-1,)).tolist() for statistic in (classifier.mean, classifier.std))
    values = map(json.dumps, (classifier.input_shape, classifier.classes, mean, std))
    metadata = {_VERSION_KEY: str(VERSION), "architecture": classifier.architecture}
    save(classifier.network.state_dict(), path, metadata=metadata | dict(zip(_JSON_KEYS, values, strict=True)))


def load_classifier(path: str | PathLike[str]) -> Classifier:
    """The model that `corundum train --out` wrote, in evaluation mode. It takes raw pixels, and names its `classes`."""
    metadata = load_metadata(path)
    if _VERSION_KEY not in metadata:
        raise FormatError(f"{path} holds tensors but describes no classifier. Read it with corundum.load.")
    require_version(path, metadata[_VERSION_KEY], VERSION, "classifier")
    if missing := [key for key in ("architecture", *_JSON_KEYS) if key not in metadata]:
        raise FormatError(f"{path} is damaged: its metadata lacks {', '.join(missing)}.")
    state = load(path)
    try:
        classifier = Classifier(metadata["architecture"], **{key: json.loads(metadata[key]) for key in _JSON_KEYS})
        classifier.network.load_state_dict(state)
    except (ValueError, TypeError, RuntimeError, MemoryError) as error:
        raise FormatError(f"{path} does not hold the classifier that it describes: {error}") from None
    return classifier.eval()
