"""Giving a classifier a new last layer, and describing the result so that it opens without the ONNX file."""

from collections.abc import Mapping
from pathlib import Path

from corundum import nn
from corundum.ir.errors import CorundumError, ShapeError
from corundum.onnx.reader.graph import Graph, Node, ValueInfo
from corundum.onnx.reader.module import OnnxModule
from corundum.onnx.reader.outline import OpenFile, as_text, parse_outline
from corundum.onnx.reader.parsing import Model, opened
from corundum.tensor import Tensor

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


def open_classifier(path: Path) -> Classifier:
    """Its `design` has the file without the weights that its `state_dict` holds."""
    with opened(path) as contents:
        file = OpenFile(*contents)
        model, width = _without_last_layer(file.model)
        network = Classifier(model, width, 1)
        keys = {x: ".".join(["body", *path]) for x, path in network.body._contents.paths.items()}
        network.design = {"graph": as_text(file.outline(model, keys))}
    return network


def rebuild(design: Mapping[str, str], weights: Mapping[str, Tensor]) -> Classifier:
    model, _ = _without_last_layer(parse_outline(design["graph"], weights)[0])
    classes, width = weights["head.weight"].shape
    network = Classifier(model, width, classes)
    network.design = {"graph": design["graph"]}
    return network
