"""The models that `corundum train` writes."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from corundum import data
from corundum.cli.models.model import Model, Scaling
from corundum.cli.terminal import CommandError
from corundum.data.pixels import reframe
from corundum.finetune import IMPORTED_KEY, QUANTIZED_KEY, load_model
from corundum.ir.dtypes import Array, int64
from corundum.ir.spec import Shape
from corundum.models.predictor import VERSION_KEY, Predictor, save_predictor
from corundum.storage import files
from corundum.training import checkpoints

_ORIGINS = {"pytorch": "PyTorchModel", "onnx": "OnnxModel", "darknet": "DarknetModel", "mxnet": "MXNetModel"}


def open_tensor_file(path: Path, weights: Path | None, shapes: Sequence[Shape], untrained: bool) -> Model:
    metadata = files.load_metadata(path)
    if QUANTIZED_KEY in metadata and weights:
        raise CommandError(f"{path} is quantised, and takes no other --weights. Quantise the original with them.")
    origin = "pytorch" if IMPORTED_KEY in metadata else metadata.get("architecture", "")
    is_foreign = origin == "pytorch" or (QUANTIZED_KEY in metadata and VERSION_KEY not in metadata)
    if not (is_foreign and origin in _ORIGINS):
        return CorundumModel(path, weights, shapes, untrained)
    model: Model = getattr(import_module(f"{__package__}.{origin}"), _ORIGINS[origin])(path, weights, shapes, untrained)
    return model


class CorundumModel(Model):
    format = "corundum classifier"
    module: Predictor

    def __init__(self, path: Path, weights: Path | None, shapes: Sequence[Shape], untrained: bool) -> None:
        super().__init__(path, weights or path, shapes)
        metadata = files.load_metadata(path)
        if checkpoints.VERSION_KEY in metadata:
            raise CommandError(f"{path} is for train --resume. A run writes model.safetensors beside it when it ends.")
        if VERSION_KEY not in metadata and QUANTIZED_KEY not in metadata:
            raise CommandError(f"{path} holds only weights. Give the network's file as MODEL, and this as --weights.")
        self.module = load_model(path)
        if weights:
            self.module.network.load_state_dict(files.load(weights))
        self.labels, self._inputs = self.module.classes, self.module.preprocessing.inputs
        if isinstance(target := self.module.preprocessing.target, data.Quantities):
            self.measures = target
        self.label_dtype = int64 if isinstance(self._inputs, data.Characters) else None

    def _own_shapes(self) -> Sequence[Shape]:
        return [(1, *self.module.input_shape)]

    @property
    def brightest(self) -> float:
        if isinstance(self._inputs, data.Characters):
            return len(self._inputs.vocabulary) - 1
        return self._inputs.white if isinstance(self._inputs, data.Pixels) else 1

    def read_image(self, path: Path, grey: bool) -> Array:
        assert isinstance(self._inputs, data.Pixels)
        return self._inputs.read(path, grey)

    def prepare(self, image: Array, scaling: Scaling, fit: str | None) -> Array:
        """By default, exactly as the held-out images were."""
        own = self._inputs
        assert isinstance(own, data.Pixels)
        if fit or self._given_shapes:
            levels = super().prepare(image, scaling, fit)
        else:
            levels = scaling(
                np.moveaxis(own.view(reframe(np.moveaxis(image, 2, 0), (0, 255), own.frame)[None])[0], 0, 2)
            )
        return own.to_levels(levels)

    def save_weights(self, path: Path) -> None:
        save_predictor(self.module, path)
