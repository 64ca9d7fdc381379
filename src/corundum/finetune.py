"""Internal: trained classifiers of any origin: giving one a new last layer, and opening the file of the result.

This layer is above the front ends, which it imports only for a network of theirs: they would slow every other start.
"""

import tempfile
from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from corundum import nn
from corundum.data import Preprocessing
from corundum.ir.errors import FormatError
from corundum.models.predictor import Design, Predictor, load_predictor, new_predictor
from corundum.storage import load_metadata
from corundum.tensor import Tensor

IMPORTED_KEY = "imported_version"
"""In the metadata of a model that came from PyTorch."""


def load_model(path: str | PathLike[str], network: nn.Module | None = None) -> Any:
    """The model that `fit` or `corundum train` wrote, with its preprocessing, or an imported one, in evaluation mode.

    A file cannot describe a module of your own, so pass one like it as `network`, and it gets the weights.
    """
    if network is None and IMPORTED_KEY in load_metadata(path):
        return import_module("corundum.pytorch.files").load_imported(path)
    return load_predictor(path, network, {"darknet": _rebuild_darknet, "mxnet": _rebuild_mxnet, "onnx": _rebuild_onnx})


def tune_native(architecture: str, weights: Mapping[str, Any], data: Preprocessing, freeze: bool) -> Predictor:
    """One of corundum's architectures, with these weights in all but its last layer."""
    model = new_predictor(architecture, data)
    name, last = [each for each in model.network.named_modules() if isinstance(each[1], nn.Linear)][-1]
    model.network.load_state_dict({**weights, **{f"{name}.{key}": x for key, x in last.state_dict().items()}})
    model.frozen = freeze
    model.requires_grad_(not freeze)
    last.requires_grad_(True)
    return model


def tune_mxnet(network: Any, data: Preprocessing, freeze: bool) -> Predictor:
    """What `mxnet.load` gave, changed in place."""
    network.requires_grad_(not freeze)
    network.replace_last_layer(data.outputs)
    return Predictor(network, data, {"architecture": "mxnet", "symbol": network.symbol.tojson()}, freeze)


def tune_darknet(network: Any, data: Preprocessing, freeze: bool) -> Predictor:
    """A copy of what `darknet.load` gave."""
    try:
        network = network.with_classes(data.outputs)
    except ValueError as error:
        raise FormatError(f"{error} Only a classifier can be fine-tuned.") from None
    network.requires_grad_(not freeze)
    network.layers[network.output_layer].requires_grad_(True)
    design = {"architecture": "darknet", "cfg": network.cfg, "fork": network.fork}
    return Predictor(_without_softmax(network), data, design, freeze)


def tune_onnx(network: Any, data: Preprocessing, freeze: bool) -> Predictor:
    """A classifier of `onnx/reader/classifier.py`, changed in place."""
    network.requires_grad_(not freeze)
    network.replace_last_layer(data.outputs)
    return Predictor(network, data, {"architecture": "onnx", **network.design}, freeze)


def _without_softmax(network: Any) -> nn.Module:
    for index in range(network.output_layer, len(network.layers)):
        if network.summary[index].kind == "softmax":
            network.layers[index] = nn.Flatten()
    scorer: nn.Module = network
    return scorer


def _rebuild_darknet(design: Design, _: Mapping[str, Tensor]) -> nn.Module:
    with tempfile.TemporaryDirectory() as folder:
        cfg = Path(folder, "network.cfg")
        cfg.write_text(design["cfg"], encoding="utf-8")
        return _without_softmax(import_module("corundum.darknet").load(cfg, fork=design["fork"]))


def _rebuild_mxnet(design: Design, weights: Mapping[str, Tensor]) -> nn.Module:
    mxnet = import_module("corundum.mxnet")
    network: nn.Module = mxnet.Network(mxnet.sym.load_json(design["symbol"]), weights)
    return network


def _rebuild_onnx(design: Design, weights: Mapping[str, Tensor]) -> nn.Module:
    network: nn.Module = import_module("corundum.onnx.reader.classifier").rebuild(design, weights)
    return network


FOREIGN = {"darknet": tune_darknet, "mxnet": tune_mxnet, "onnx": tune_onnx}
