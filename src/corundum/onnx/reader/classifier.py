"""Giving a classifier a new last layer, and describing the result so that it opens without the ONNX file."""

import base64
import io
import json
from collections.abc import Mapping
from pathlib import Path

from corundum import nn
from corundum.ir.errors import CorundumError, FormatError, ShapeError
from corundum.onnx.reader.fields import GraphProto, ModelProto, TensorProto
from corundum.onnx.reader.graph import Graph, Node, ValueInfo
from corundum.onnx.reader.module import OnnxModule
from corundum.onnx.reader.parsing import Model, opened, parse
from corundum.onnx.reader.tensors import TensorReader, code_of
from corundum.onnx.reader.wire import Message, Span, encoded_field
from corundum.ops import zeros
from corundum.storage.streaming import Region
from corundum.tensor import Tensor

_LARGEST_GRAPH = 64 << 20
"""It must fit into the header of a tensor file."""
_PRODUCTS = ("Gemm", "MatMul", "Conv")
_AFTER = "Softmax LogSoftmax Sigmoid Identity Dropout Flatten Reshape Squeeze Relu GlobalAveragePool ReduceMean Add"
"""What may follow the last layer."""


class TuningError(CorundumError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"Of ONNX models, only a classifier with one input can be fine-tuned. {reason}")


class Classifier(nn.Module):
    """The graph up to its last layer, for any batch and size, and a dense layer on the mean of those features."""

    def __init__(self, features: Model, width: int, classes: int) -> None:
        super().__init__()
        self.body, self.width, self.design = OnnxModule(features), width, dict[str, str]()
        self.replace_last_layer(classes)

    def replace_last_layer(self, classes: int) -> None:
        self.head = nn.Linear(self.width, classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.body(x)
        if features.shape[:2] != (x.shape[0], self.width):
            raise ShapeError(f"The graph gives {features.spec} for {x.spec}. Was it written for one size of batch?")
        scores: Tensor = self.head(features.mean(range(2, features.ndim)) if features.ndim > 2 else features)
        return scores


def _last_layer(model: Model) -> Node:
    makers = {x: node for node in model.graph.nodes for x in node.outputs}
    node = makers.get(model.graph.outputs[0])
    while node is not None and node.operator.name in _AFTER.split():
        computed = [x for x in node.inputs if x in makers]
        is_bias = node.operator.name != "Add" or len(computed) == 1
        node = makers[computed[0]] if computed and is_bias else None
    if node is None or node.operator.name not in _PRODUCTS or node.inputs[1] not in model.tensors:
        raise TuningError("It ends in no dense or convolutional layer.")
    return node


def _without_last_layer(model: Model) -> tuple[Model, int]:
    """With the number of features."""
    if len(model.inputs) != 1:
        raise TuningError(f"It takes {len(model.inputs)} inputs.")
    last = _last_layer(model)
    features, weight = (x for x in last.inputs[:2] if x is not None)
    if len(shape := model.tensors[weight].tensor.shape) < 2:
        raise TuningError("Its last layer has no matrix of weights.")
    width = shape[last.operator.name == "Conv" or last.attributes.get("transB", 0)] * last.attributes.get("group", 1)
    graph = Graph(model.graph.inputs, model.graph.nodes, [features], [ValueInfo("features", None, None)])
    tensors = {x: model.tensors[x] for x in sorted(graph.captured)}
    return Model(graph, (model.inputs[0]._replace(shape=None),), tensors, model.metadata), width


def _outline(tensor: Message, read_tensor: TensorReader, is_left_out: bool) -> bytes:
    """Its elements are in it, or nowhere."""
    fields: list[tuple[int, int | bytes]] = [(TensorProto.NAME, tensor.text(TensorProto.NAME).encode())]
    if not is_left_out:
        array = read_tensor(tensor).numpy()
        fields += [(TensorProto.DIMS, length) for length in array.shape]
        fields += [(TensorProto.TYPE, code_of(array.dtype)), (TensorProto.RAW, array.tobytes())]
    return b"".join(encoded_field(*each) for each in fields)


def open_classifier(path: Path) -> Classifier:
    """Its `design` has the file without the weights that its `state_dict` holds, and the key of each of those."""
    with opened(path) as (message, read_tensor):
        model, width = _without_last_layer(parse(message, read_tensor))
        network, graph = Classifier(model, width, 1), message.message(ModelProto.GRAPH)
        tensors, paths = list(graph.messages(GraphProto.TENSORS)), network.body._contents.paths
        keys = {model.tensors[x].name: ".".join(["body", *path]) for x, path in paths.items()}
        constants = {each.name for each in model.tensors.values()} - keys.keys()
        outlines = [_outline(each, read_tensor, each.text(TensorProto.NAME) not in constants) for each in tensors]
        content = message.encoded({ModelProto.GRAPH: [graph.encoded({GraphProto.TENSORS: outlines})]})
        if len(content) > _LARGEST_GRAPH:
            raise FormatError(
                f"its nodes and constants take over {_LARGEST_GRAPH >> 20} MiB, the limit for fine-tuning"
            )
    network.design = {"graph": base64.b64encode(content).decode(), "keys": json.dumps(keys)}
    return network


def rebuild(design: Mapping[str, str], weights: Mapping[str, Tensor]) -> Classifier:
    content, keys = base64.b64decode(design["graph"]), json.loads(design["keys"])
    inner = TensorReader(None, Region(io.BytesIO(content), 0, len(content)))

    def read_tensor(tensor: Message) -> Tensor:
        if TensorProto.TYPE in tensor:
            return inner(tensor)
        name = tensor.text(TensorProto.NAME)
        return weights[keys[name]] if name in keys else zeros((1, 1))  # The old last layer's are gone.

    model, _ = _without_last_layer(parse(Message(content, Span(0, len(content))), read_tensor))
    classes, width = weights["head.weight"].shape
    network = Classifier(model, width, classes)
    network.design = {name: design[name] for name in ("graph", "keys")}
    return network
