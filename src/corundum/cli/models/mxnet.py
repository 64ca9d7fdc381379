"""An MXNet graph and its weights, or a SageMaker archive of both."""

import warnings
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from corundum import mxnet
from corundum.cli.models.model import Boxes, Conversion, Model, Scaling, Stages, is_tensor_file
from corundum.cli.models.mxnet_shapes import guess_input_shape
from corundum.cli.terminal import CommandError
from corundum.finetune import load_model
from corundum.ir.dtypes import Array
from corundum.ir.spec import Shape
from corundum.mxnet.base import MXNetFormatError
from corundum.mxnet.files.checkpoints import find_checkpoint
from corundum.mxnet.graph.building import from_json
from corundum.mxnet.graph.nodes import NodeEntry, SymbolNode, walk
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.graph.pruning import for_prediction
from corundum.storage import files
from corundum.tensor import Tensor

_SUPPRESSIONS = ("_contrib_MultiBoxDetection", "_contrib_box_nms")


class MXNetModel(Model):
    format = "MXNet"
    module: mxnet.Network

    def __init__(self, path: Path, weights: Path | None, shapes: Sequence[Shape], untrained: bool) -> None:
        super().__init__(path, weights or _weights_beside(path, untrained), shapes)
        if is_tensor_file(path):
            self.module = load_model(path)
        elif weights and weights.suffix == ".safetensors":
            found = find_checkpoint(path, weights, None)
            graph = mxnet.sym.Symbol(for_prediction(from_json(found.graph.content, found.graph.name)))
            self.module = mxnet.Network(graph, files.load(weights), found.input_shapes).eval()
        elif self.weights:
            self.module = mxnet.load(path, weights)
        elif shapes:
            self.module = mxnet.Network.untrained(path, *shapes)
        else:
            raise CommandError(f"{path} has no weights beside it, so it needs --input-shape, as in 1,3,224,224.")
        self.input_names, self.output_names = self.module.input_names, self.module.output_names
        self.gives_probabilities = self.module.gives_probabilities
        self._suppresses = any(node.kind in _SUPPRESSIONS for node in walk(self.module.symbol.heads))

    def _own_shapes(self) -> Sequence[Shape | None]:
        stated = [self.module.input_shapes.get(name) for name in self.module.input_names]
        return [self._guessed_shape()] if stated == [None] else stated

    def last_operators(self) -> Iterator[str]:
        last = list(self.module.symbol.heads[:1])
        while made := [entry.node for entry in last if entry.node.operator]:
            yield str(made[0].attrs.get("act_type", made[0].kind))
            last = list(made[0].inputs)

    def image_shape(self, size: tuple[int, int] | None) -> tuple[int, int, int] | None:
        channels = self.module.input_channels
        if size and channels:
            return channels, *size
        return super().image_shape(size) if channels or self.module.input_shapes else None

    @property
    def reads_steps(self) -> bool:
        return not self.module.input_channels and any(node.kind == "RNN" for node in walk(self.module.symbol.heads))

    @property
    def _gives_rows(self) -> bool:
        """As an SSD does: a row for each box, with its class, its score and its corners as fractions."""
        return self._suppresses and self._output_shapes[0][2:] == (6,)

    @property
    def detects(self) -> bool:
        """GluonCV's detectors give classes, scores and corners apart, and those in pixels."""
        return self._gives_rows or (self._suppresses and [x[2:] for x in self._output_shapes] == [(1,), (1,), (4,)])

    def _guessed_shape(self) -> Shape | None:
        if (guess := guess_input_shape(self.module, self._suppresses)) is None:
            return None
        shape, sides = guess
        limits = f" Its weights fit sides of {sides[0]} to {sides[-1]}." if len(sides) > 1 else ""
        problem = f"{self.path} does not say the shape of its input, so it is taken to be {list(shape)}."
        warnings.warn(f"{problem}{limits} Give --input-shape for another.", stacklevel=1)
        return shape

    def as_it_is(self) -> Conversion:
        return Conversion(self.module, stages=_stages(self.module) if self._suppresses else None)

    def detect(self, image: Array, scaling: Scaling, fit: str | None, threshold: float, overlap: float | None) -> Boxes:
        if overlap is not None:
            raise CommandError(f"{self.path} has its own suppression in its graph, which --overlap cannot change.")
        fit, size, original = fit or "stretch", np.array(self._size), np.array(image.shape[1::-1])
        outputs = self.run(self.prepare(image, scaling, fit))
        rows = (outputs[0] * [1, 1, *size, *size] if self._gives_rows else np.concatenate(outputs, 2))[0]
        rows = rows[(rows[:, 0] >= 0) & (rows[:, 1] > threshold)]
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        zooms = size / original
        zoom = {"stretch": zooms, "letterbox": zooms.min(), "crop": zooms.max()}[fit]
        corners = (rows[:, 2:].reshape(-1, 2, 2) - size / 2) / zoom + original / 2
        return corners.reshape(-1, 4), rows[:, 1], rows[:, 0].astype(int)


def _stages(network: mxnet.Network) -> Stages:
    heads, weights = network.symbol.heads, {name: x.detach() for name, x in network._weights().items()}
    late: dict[SymbolNode, None] = {}
    for node in walk(heads):
        if node.kind in _SUPPRESSIONS or any(entry.node in late for entry in node.inputs):
            late[node] = None
    read = (*(entry for node in late for entry in node.inputs), *heads)
    # The inputs come first, which keeps them in their order.
    inputs = (NodeEntry(SymbolNode(None, name, {})) for name in network.input_names)
    cut = [*inputs, *dict.fromkeys(entry for entry in read if entry.node.operator and entry.node not in late)]
    names = [*network.input_names, *(f"cut {number}" for number in range(len(network.input_names), len(cut)))]
    copies = {entry: NodeEntry(SymbolNode(None, name, {})) for entry, name in zip(cut, names, strict=True)}
    for node in late:
        copy = node.with_inputs([copies.get(entry, entry) for entry in node.inputs])
        copies.update(zip(node.outputs, copy.outputs, strict=True))
    rest = GraphFunction([copies.get(head, head) for head in heads])

    def choosing(*values: Tensor) -> list[Tensor]:
        return rest({**weights, **dict(zip(names, values[len(network.input_names) :], strict=True))}, training=False)

    scoring = mxnet.Network(mxnet.sym.Symbol(cut), weights).eval()
    if quantized := dict(network.named_children()):
        scoring = import_module("corundum.quantization.model").with_weights(scoring, quantized)
    return Stages(scoring, choosing)


def _weights_beside(path: Path, optional: bool) -> Path | None:
    if path.suffix.lower() != ".json":
        return path
    try:
        return Path(find_checkpoint(path, None, None).weights.name)
    except MXNetFormatError as error:
        if optional:
            return None
        raise CommandError(str(error).replace("`weights`", "--weights")) from None
