"""Which of a file's tensors are parameters, which buffers and which constants, and where the module keeps each."""

from collections.abc import Iterator, Mapping

import numpy as np

from corundum.ir.dtypes import Array, int8, is_floating, uint8
from corundum.nn import Module, Parameter
from corundum.nn.layer_weights import Use
from corundum.onnx.reader.analysis import Analysis
from corundum.onnx.reader.graph import Graph, Node
from corundum.onnx.reader.known import SMALL, Known, is_uniform
from corundum.onnx.reader.parsing import Stored
from corundum.tensor import Tensor

_DEEPEST = 16
"""Of the modules that a dotted name makes."""
_PASSING = frozenset(["Identity", "Cast", "CastLike", "Reshape", "Unsqueeze", "Transpose"])
_LAYERS = frozenset(["Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "RNN", "GRU", "LSTM"])
_USES = {"MatMul": Use.TRANSPOSED, "Gemm": Use.TRANSPOSED, "Conv": Use.FILTERS, "Gather": Use.TABLE}
_QUANTIZED = ("uantize", "QLinear", "QGemm", "Integer", "NBits", "Nibbles")
"""Parts of the names of the operators that take scales and zero points."""
_WITH_TABLES = ("RotaryEmbedding", "GroupQueryAttention", "STFT")
"""What they read from the file is sines, cosines or a window."""


class Part(Module):
    """Holds the tensors whose names begin alike. Only the whole model can be called."""

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {x.spec}" for name, x in self._own(Parameter))


class Uses:
    """What a graph does with its tensors, seen through casts and reshapes."""

    def __init__(self, analysis: Analysis, tensors: Mapping[int, Stored]) -> None:
        self.of_layers: set[int] = set()
        self.statistics: set[int] = set()
        """Those of batch norm and of the inputs, the scales of quantisation, and tables of angles."""
        self.filters: set[int] = set()
        self._origins: dict[int, int] = {}
        self._tables: dict[int, int] = {}
        """What each look-up reads."""
        self._products: set[int] = set()
        self._operands: set[int] = set()
        """The layers' own, without the biases that are added to their results."""
        self._raw = set(analysis.graph.inputs)
        """The inputs, also while they are being standardised."""
        for node in analysis.graph.all_nodes():
            self._note(node)
        self._has_initializers = any(tensors[x].is_initializer for x in self._operands & tensors.keys())
        """A few exporters write all weights as `Constant` nodes. From the others, such a node is meant to be one."""

    def _note(self, node: Node) -> None:
        name, inputs = node.operator.name, [self._origins.get(x, x) for x in node.inputs if x is not None]
        if name in _PASSING:
            self._origins.update(dict.fromkeys(node.outputs, inputs[0]))
        elif name in _LAYERS or name.endswith("Normalization"):
            self.of_layers.update(inputs[1:])
            self._operands.update(inputs[1:])
            self._products.update(node.outputs)
        elif name == "Add" and not self._products.isdisjoint(inputs):
            self.of_layers.update(inputs)
        if name == "BatchNormalization":
            self.statistics.update(inputs[3:])
        elif any(part in name for part in _QUANTIZED) or name.endswith(_WITH_TABLES):
            self.statistics.update(self._tables.get(x, x) for x in inputs[1:])
        elif name == "Gather":
            self._tables.update(dict.fromkeys(node.outputs, inputs[0]))
        elif name in ("Sub", "Div") and inputs[0] in self._raw:
            self.statistics.add(inputs[1])
            self._raw.update(node.outputs)
        elif name in ("Conv", "ConvTranspose") and node.inputs[1] == inputs[1]:
            self.filters.add(inputs[1])

    def held(self, value: int, tensor: Tensor, is_initializer: bool) -> Tensor | Known:
        """A parameter, a buffer or a constant."""
        if not is_floating(tensor.dtype):
            # A product has less to do if its zero points are known to be all alike.
            is_large = (is_initializer or tensor.dtype in (int8, uint8)) and tensor.size > SMALL
            return (
                tensor
                if is_large and not (value in self.statistics and is_uniform(tensor.numpy()))
                else Known.of(tensor)
            )
        if value not in self.statistics and (is_initializer or not self._has_initializers):
            is_weight = (value in self.of_layers and tensor.ndim > 0) or (is_initializer and tensor.size > 1)
            if is_weight and (value in self._operands or not _is_mask(tensor.numpy())):
                return Parameter(tensor)
        return tensor if tensor.size > SMALL or (value in self.statistics and tensor.ndim) else Known.of(tensor)


def layer_weights(graph: Graph) -> Iterator[tuple[int, Use]]:
    """The values that layers take as their weights, seen through casts and the transposition of a matrix."""
    origins: dict[int | None, tuple[int | None, bool]] = {}
    for node in graph.all_nodes():
        name, swaps = node.operator.name, node.operator.name == "Transpose"
        if name not in ("Identity", "Cast", "Transpose", *_USES):
            continue
        operand = node.inputs[name in _USES and name != "Gather"]
        source, swapped = origins.get(operand, (operand, False))
        if name not in _USES:
            origins[node.outputs[0]] = (
                source,
                swapped != (swaps and list(node.attributes.get("perm") or (1, 0)) == [1, 0]),
            )
        elif source is not None and _USES[name] is Use.TRANSPOSED:
            yield source, Use.LINEAR if swapped != bool(node.attributes.get("transB")) else Use.TRANSPOSED
        elif source is not None and not swapped and not node.attributes.get("axis"):
            yield source, _USES[name]


def _is_mask(array: Array) -> bool:
    """It has minus infinity or nearly, or is a matrix of zeros and one other number."""
    if not array.size:
        return False
    with np.errstate(invalid="ignore"):
        low, high = array.min(), array.max()
    if array.ndim > 1 and (low == 0) != (high == 0) and ((array == low) | (array == high)).all():
        return True
    return float(low) <= -1e4


def place(root: Module, tensors: Mapping[int, tuple[str, Tensor]]) -> dict[int, list[str]]:
    """Give the tensors to `root`, so that their keys in its `state_dict` are their names. Return the path of each."""
    paths = {}
    for value, (name, tensor) in tensors.items():
        *parents, last = (part.replace(".", "_") or "_" for part in name.split(".", _DEEPEST))
        module, paths[value] = root, list[str]()
        for part in parents:
            if type(vars(module).get(part := _free(module, part, "", Part))) is not Part:
                module.add_module(part, Part())
            module = vars(module)[part]
            paths[value].append(part)
        paths[value].append(last := _free(module, last, str(value)))
        if isinstance(tensor, Parameter):
            module.register_parameter(last, tensor)
        else:
            module.register_buffer(last, tensor)
    return paths


def _free(module: Module, name: str, suffix: str, shared: type | None = None) -> str:
    """`name`, or one like it if the module has such an attribute already."""
    while (name in vars(module) or hasattr(type(module), name)) and type(vars(module).get(name, 0)) is not shared:
        name += f"_{suffix}"
    return name
