"""`mx.load`: an MXNet model as one of corundum's own modules."""

import json
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any, Self

from corundum import ops
from corundum.checks import count
from corundum.ir.dtypes import is_floating
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, Spec
from corundum.mxnet import model
from corundum.mxnet.base import MXNetError, MXNetFormatError, PathLike, require
from corundum.mxnet.files.arrays import read_arrays
from corundum.mxnet.files.checkpoints import find_checkpoint, read_file
from corundum.mxnet.graph.building import from_json
from corundum.mxnet.graph.inference import Inference, declared_shape, is_known
from corundum.mxnet.graph.nodes import NodeEntry, SymbolNode, rewritten
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.graph.pruning import DETECTION, before_softmax, for_prediction
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.symbol.symbol import Symbol
from corundum.nn import init
from corundum.nn.blueprint import Layer, ModuleBlueprint
from corundum.nn.layer_weights import Use
from corundum.nn.module import Module
from corundum.nn.parameter import Parameter
from corundum.tensor import Tensor, asarray
from corundum.wording import some_of

__all__ = ["Network", "load"]


_LAST_LAYERS = {"FullyConnected": "num_hidden", "Convolution": "num_filter", "Convolution_v1": "num_filter"}
"""The layers that can give a classifier's scores, and the attribute that counts its classes."""
_USES = {
    "FullyConnected": Use.LINEAR,
    "Convolution": Use.FILTERS,
    "Convolution_v1": Use.FILTERS,
    "Embedding": Use.TABLE,
}


class Network(Module):
    """A graph with its weights, which keep MXNet's names. The variables that `weights` lacks are its inputs.

    `input_names` and `output_names` are in the order of the arguments and the results, and several results come as a
    tuple. `input_shapes` has what the files state of the inputs, and `symbol` is the graph. Moving statistics are
    buffers, and move in the forward pass.
    """

    def __init__(
        self, symbol: Symbol, weights: Mapping[str, Any], input_shapes: Mapping[str, Shape] | None = None
    ) -> None:
        super().__init__()
        self._program = program = GraphFunction(symbol.heads)
        variables = *program.arguments, *program.states
        if missing := [name for name in variables if name in program.weights and name not in weights]:
            raise MXNetFormatError(f"The weights do not go with the graph, which also needs {some_of(missing)}.")
        self.input_names = tuple(name for name in program.arguments if name not in weights)
        declared = {node.name: declared_shape(node) for node in program.nodes if node.operator is None}
        stated = declared | dict(input_shapes or {})
        self.input_shapes = {name: stated[name] for name in self.input_names if is_known(stated[name])}
        """Of the inputs whose shape the model's files state."""
        self._stored = tuple(name for name in variables if name in weights)
        for name in self._stored:
            self._adopt(name, weights[name].tensor if isinstance(weights[name], NDArray) else asarray(weights[name]))

    @classmethod
    def untrained(cls, path: PathLike, *input_shapes: Sequence[int]) -> Self:
        """The graph in a `-symbol.json`, pruned as by `load`, with random weights for inputs of these shapes."""
        program = GraphFunction(for_prediction(from_json(read_file(path).content, str(path))))
        free = [node for node in program.nodes if node.operator is None and node.name not in program.weights]
        inputs = list(dict.fromkeys(node.name for node in sorted(free, key=lambda node: "__init__" in node.attrs)))
        require(len(input_shapes) <= len(inputs), f"The inputs of {path} are only {', '.join(inputs)}.")
        shapes = {name: tuple(shape) for name, shape in zip(inputs, input_shapes, strict=False)}
        found, names = Inference(program.nodes, shapes, {}), [*program.arguments, *program.states]
        found.require_known(names)
        weights = {name: _fresh(name, found.spec(name)) for name in names if name not in (shapes or inputs[:1])}
        return cls(Symbol(program.heads), weights, shapes).eval()

    def _adopt(self, name: str, values: Tensor) -> None:
        # A graph's names are free: they may hold dots, which `register_parameter` refuses, or be a method's.
        key = _attribute(name)
        if name in self._program.states or not is_floating(values.dtype):
            setattr(self, key, Tensor(values))
            self._buffer_names |= {key}
        else:
            setattr(self, key, Parameter(self._program.laid_out(name, values).copy()))

    def _weights(self) -> dict[str, Tensor]:
        return {name: getattr(self, _attribute(name)) for name in self._stored}

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        weights = self._weights()
        pairs = ((node.inputs[1].node.name, _USES[node.kind]) for node in self._program.nodes if node.kind in _USES)
        return [(weights[name], use) for name, use in pairs if name in weights]

    def _design(self) -> dict[str, str]:
        return {"architecture": "mxnet", "symbol": self.symbol.tojson(), "shapes": json.dumps(self.input_shapes)}

    def forward(self, *inputs: Tensor) -> Any:
        """The graph's output for a tensor for each of `input_names`, or a tuple if it has several."""
        self._require_each_input(inputs)
        if not all(isinstance(x, Tensor) for x in inputs):
            raise TypeError(
                "A network takes tensors. Convert an array with corundum.asarray, or an NDArray by .tensor."
            )
        outputs = self._program(self._weights() | dict(zip(self.input_names, inputs, strict=True)), self.training)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _require_each_input(self, given: Sequence[Any]) -> None:
        if len(given) != len(names := self.input_names):
            raise ShapeError(f"This network takes {len(names)} inputs ({', '.join(names)}), not {len(given)}.")

    @property
    def symbol(self) -> Symbol:
        return Symbol(self._program.heads)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(head.name for head in self._program.heads)

    @property
    def input_channels(self) -> int | None:
        """How many channels the first convolution takes, if there is one."""
        for node in self._program.nodes:
            if node.kind.startswith("Convolution") and (name := node.inputs[1].node.name) in self._stored:
                return int(self._weights()[name].shape[1] * node.attributes.num_group)
        return None

    @property
    def detects(self) -> bool:
        """Whether the first output is `[batch, anchors, 6]`: a class or -1, a score, and corners between 0 and 1."""
        return self._program.heads[0].node.kind == DETECTION

    @property
    def gives_probabilities(self) -> bool:
        """Whether the first output is a softmax."""
        return before_softmax(self._program.heads[0]) is not None

    def layers(self, *input_shapes: Sequence[int]) -> tuple[Layer, ...]:
        """Each node's name, operator, output shapes, parameters and FLOPs, for inputs of these shapes."""
        self._require_each_input(input_shapes)
        weights = self._weights()
        shapes = {name: x.shape for name, x in weights.items()} | dict(
            zip(self.input_names, map(tuple, input_shapes), strict=True)
        )
        found = Inference(self._program.nodes, shapes, {name: x.dtype for name, x in weights.items()})
        uncounted = {name: x.size for name, x in weights.items() if _attribute(name) not in self._buffer_names}
        return tuple(
            Layer(
                node.name,
                node.kind,
                tuple(found.shapes[entry] for entry in node.outputs),
                sum(uncounted.pop(entry.node.name, 0) for entry in node.inputs if entry.node.operator is None),
                found.flops.get(node, 0),
            )
            for node in self._program.nodes
            if node.operator
        )

    def blueprint(
        self, input_shape: Sequence[int], *more_shapes: Sequence[int], training: bool = False, dtype: Any = None
    ) -> ModuleBlueprint:
        blueprint = super().blueprint(input_shape, *more_shapes, training=training, dtype=dtype)
        blueprint.layers = self.layers(input_shape, *more_shapes)
        return blueprint

    def replace_last_layer(self, classes: int) -> list[Parameter]:
        """Give a classifier a fresh last layer for `classes` classes, and return that layer's parameters.

        A final softmax is dropped, so that the network gives the scores that `cross_entropy` takes.
        """
        classes, (head, *others) = count("replace_last_layer", "classes", classes), self._program.heads
        head = before_softmax(head) or head
        last = head.node
        while last.kind not in _LAST_LAYERS and len(last.inputs) == 1:
            last = last.inputs[0].node
        weights, names = self._weights(), [entry.node.name for entry in last.inputs[1:]]
        if others or last.kind not in _LAST_LAYERS or not set(names) <= weights.keys():
            raise MXNetError("This network is no classifier: it needs one output, from a dense or convolutional layer.")
        require(getattr(last.attributes, "num_group", 1) == 1, f"The last layer, {last.name!r}, has groups.")

        def resized(node: SymbolNode) -> Sequence[NodeEntry] | None:
            if [entry.key for entry in node.inputs[1:]] == names:
                node.attrs[_LAST_LAYERS[last.kind]] = str(classes)
            elif node.operator is None and node.name in names:
                node.attrs.pop("__shape__", None)
            return None

        self._program = GraphFunction(rewritten([head], resized))
        for name in names:
            old = weights[name]
            self._adopt(name, ops.zeros((classes, *old.shape[1:]), dtype=old.dtype, device=old.device))
        fresh = [getattr(self, _attribute(name)) for name in names]
        init.reset_weight_and_bias(fresh[0], fresh[1] if len(fresh) > 1 else None)
        return fresh

    def save_checkpoint(self, prefix: PathLike, epoch: int = 0) -> None:
        """Write the graph and the present weights as files that `load` and MXNet read."""
        arrays = {name: NDArray(x.detach()) for name, x in self._weights().items()}
        states = {name: arrays.pop(name) for name in self._program.states}
        model.save_checkpoint(prefix, epoch, self.symbol, arrays, states, remove_amp_cast=False)

    def extra_repr(self) -> str:
        operators = sum(node.operator is not None for node in self._program.nodes)
        return f"{', '.join(self.input_names)} -> {', '.join(self.output_names)}; {operators} operators"


def _attribute(name: str) -> str:
    taken = hasattr(Network, name) or name in ("input_names", "input_shapes", "_program", "_stored")
    return f"{name}_" if taken else name


def _fresh(name: str, spec: Spec) -> Tensor:
    values = ops.full(spec.shape, name.endswith(("gamma", "var")), dtype=spec.dtype)
    if spec.ndim > 1:
        bound = (3 / prod(spec.shape[1:])) ** 0.5
        init.uniform_(values, -bound, bound)
    return values


def load(
    path: PathLike, weights: PathLike | None = None, *, epoch: int | None = None, outputs: Sequence[str] | None = None
) -> Network:
    """An MXNet model as a module in evaluation mode, without its losses and labels.

    `path` is a checkpoint's prefix, its `-symbol.json` or `.params` file, its folder, or a SageMaker `model.tar.gz`.
    The weights are by default those of the latest epoch. `outputs` names inner values to give instead of the heads.

    An output that needs a label is dropped. If all do, the network gives the last values before the label comes in. An
    SSD training graph without a `MultiBoxDetection` gets one with `nms_topk=400` and MXNet's other defaults.

    An archive is a tar, plain or compressed, or a zip, with one graph in it. A zip named `model_algo-1` in a tar is
    opened too. It is read in memory and never extracted, and links are not followed.
    """
    checkpoint = find_checkpoint(Path(path), None if weights is None else Path(weights), epoch)
    heads = from_json(checkpoint.graph.content, checkpoint.graph.name)
    if outputs is not None:
        internals = Symbol(heads).get_internals()
        heads = [internals[name].heads[0] for name in ([outputs] if isinstance(outputs, str) else outputs)]
    found, names = read_arrays(checkpoint.weights.content, checkpoint.weights.name)
    arrays = [stored.values for stored in found]
    arguments, states = model.by_kind(
        dict(zip(names, arrays, strict=True)) if names else arrays, checkpoint.weights.name
    )
    # Some training scripts save their last batch with the weights.
    arguments.pop("data", None)
    try:
        return Network(Symbol(for_prediction(heads)), arguments | states, checkpoint.input_shapes).eval()
    except MXNetFormatError as error:
        raise MXNetFormatError(f"{checkpoint.weights.name} and {checkpoint.graph.name}: {error}") from None
