"""Internal: trained classifiers of any origin: giving one a new last layer, and opening the file of the result.

This layer is above the front ends, which it imports only for a network of theirs: they would slow every other start.
"""

import json
import operator
import tempfile
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from corundum import nn
from corundum.data import Preprocessing
from corundum.ir.errors import FormatError
from corundum.models.predictor import (
    VERSION_KEY,
    Builder,
    Design,
    Predictor,
    build_predictor,
    new_predictor,
)
from corundum.storage import load_metadata
from corundum.tensor import Tensor

IMPORTED_KEY = "imported_version"
"""In the metadata of a model that came from PyTorch."""
QUANTIZED_KEY = "quantized_version"


def load_model(path: str | PathLike[str], network: nn.Module | None = None) -> Any:
    """The model that `fit` or `corundum train` wrote, with its preprocessing, or an imported or quantised one.

    It is in evaluation mode. A file cannot describe a module of your own, so pass one like it as `network`, and it gets
    the weights. For a quantised model, a copy of it does.
    """
    if QUANTIZED_KEY in (metadata := load_metadata(path)):
        return import_module("corundum.quantization.files").load(path, network, partial(_original, path))
    if network is None and IMPORTED_KEY in metadata:
        return import_module("corundum.pytorch.files").load_imported(path)
    return build_predictor(path, metadata, None, network, _TUNED)


def _original(
    path: str | PathLike[str], design: dict[str, str], shaped: Mapping[str, Tensor], network: nn.Module | None
) -> Any:
    """A module like the one that was quantised."""
    if VERSION_KEY in design and not isinstance(network, Predictor):
        bare = {name.removeprefix("network."): x for name, x in shaped.items()}
        return build_predictor(path, design, bare, network, _TUNED)
    if network is not None:
        return network
    if IMPORTED_KEY in design:
        return import_module("corundum.pytorch.files").load_imported(path, shaped)
    if design.get("architecture") not in _WHOLE:
        raise FormatError(
            f"{path} has the weights of a module of your own. Open it with corundum.load_model(path, module)."
        )
    return _WHOLE[design["architecture"]](design, shaped)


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


def _rebuild_darknet(design: Design, _: Mapping[str, Tensor]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        cfg = Path(folder, "network.cfg")
        cfg.write_text(design["cfg"], encoding="utf-8")
        return import_module("corundum.darknet").load(cfg, fork=design["fork"])


def _rebuild_mxnet(design: Design, weights: Mapping[str, Tensor]) -> nn.Module:
    mxnet = import_module("corundum.mxnet")
    stated = dict(json.loads(design.get("shapes", "{}"))).items()
    shapes = {name: tuple(map(operator.index, shape)) for name, shape in stated}
    network: nn.Module = mxnet.Network(mxnet.sym.load_json(design["symbol"]), weights, shapes)
    return network


def _rebuild_onnx(reader: str, design: Design, weights: Mapping[str, Tensor]) -> nn.Module:
    network: nn.Module = import_module(f"corundum.onnx.reader.{reader}").rebuild(design, weights)
    return network


_WHOLE: dict[str, Builder] = {
    "darknet": _rebuild_darknet,
    "mxnet": _rebuild_mxnet,
    "onnx": partial(_rebuild_onnx, "module"),
}
_TUNED: dict[str, Builder] = _WHOLE | {
    "darknet": lambda design, weights: _without_softmax(_rebuild_darknet(design, weights)),
    "onnx": partial(_rebuild_onnx, "classifier"),
}
FOREIGN = {"darknet": tune_darknet, "mxnet": tune_mxnet, "onnx": tune_onnx}
