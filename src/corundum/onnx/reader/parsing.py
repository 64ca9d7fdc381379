"""From a file to a checked graph, in which the file's own functions are written out."""

import mmap
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from corundum.ir.dtypes import float32, int64
from corundum.ir.errors import FormatError
from corundum.onnx.reader import tensors
from corundum.onnx.reader.errors import UnsupportedModelError
from corundum.onnx.reader.fields import (
    NAME,
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
)
from corundum.onnx.reader.graph import Graph, Node, ValueInfo
from corundum.onnx.reader.known import Known
from corundum.onnx.reader.operators import OPSETS, find
from corundum.onnx.reader.rewriting import rewritten, with_nibbles
from corundum.onnx.reader.wire import Message, Span
from corundum.storage.streaming import Region
from corundum.tensor import Tensor, asarray

LARGEST_FILE = 2**31
MOST_NODES = 1_000_000
MOST_INLINED_BYTES = 16 << 20
DEEPEST = 32
"""Graphs within graphs, and calls of functions."""


class Stored(NamedTuple):
    """An initializer, or else the value of a `Constant` node."""

    name: str
    tensor: Tensor
    is_initializer: bool


class Model(NamedTuple):
    graph: Graph
    inputs: tuple[ValueInfo, ...]
    tensors: dict[int, Stored]
    metadata: dict[str, str]


class _Context(NamedTuple):
    """Where a node stands."""

    names: MutableMapping[str, int | None]
    opsets: MutableMapping[str, int]
    arguments: Mapping[str, Message]
    """The attributes of the function that it is in."""
    depth: int


@contextmanager
def opened(path: Path) -> Iterator[tuple[Message, tensors.TensorReader]]:
    with path.open("rb") as file:
        region = Region.whole(file)
        try:
            if not 0 < region.size <= LARGEST_FILE:
                raise FormatError("it is larger than 2 GiB" if region.size else "it is empty")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
                if buffer[:24] == b"version https://git-lfs.":
                    raise FormatError("it is a Git LFS pointer, which `git lfs pull` replaces by the model")
                yield Message(buffer, Span(0, region.size)), tensors.TensorReader(path, region)
        except UnsupportedModelError as error:
            raise UnsupportedModelError(f"{path} needs what corundum lacks: {error}.") from None
        except (FormatError, EOFError) as error:
            raise FormatError(f"{path} cannot be read as an ONNX model: {error}.") from None


def parse(message: Message, read_tensor: Callable[[Message], Tensor]) -> Model:
    return _Parser(message, read_tensor).model()


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(message: Message, field: int) -> dict[str, int]:
    return {_domain(each.text(1)): each.integer(2) for each in message.messages(field)}


def _callee(node: Message) -> tuple[str, str, str]:
    return _domain(node.text(NodeProto.DOMAIN)), node.text(NodeProto.TYPE), node.text(NodeProto.OVERLOAD)


def _deeper(depth: int) -> int:
    if depth >= DEEPEST:
        raise FormatError(f"its graphs and functions are nested more than {DEEPEST} deep")
    return depth + 1


def _trimmed(names: list[str]) -> list[str]:
    """Without the optional ones that are left out at the end."""
    while names and not names[-1]:
        names.pop()
    return names


class _Parser:
    def __init__(self, message: Message, read_tensor: Callable[[Message], Tensor]) -> None:
        self._message, self._read_tensor = message, read_tensor
        self._functions = {
            (_domain(each.text(FunctionProto.DOMAIN)), each.text(NAME), each.text(FunctionProto.OVERLOAD)): each
            for each in message.messages(ModelProto.FUNCTIONS)
        }
        self._numbers, self._nodes, self._repeated = count(), 0, 0
        self._inlined: dict[int, int] = {}
        self._tensors: dict[int, Stored] = {}
        self._nibbles: dict[int | None, tensors.Nibbles] = {}
        self._lacking: set[str] = set()

    @contextmanager
    def _noting(self) -> Iterator[None]:
        """Go on after what is unsupported, so that one message can list it all."""
        try:
            yield
        except UnsupportedModelError as error:
            self._lacking.add(str(error))

    def model(self) -> Model:
        message, opsets = self._message.message(ModelProto.GRAPH), _opsets(self._message, ModelProto.OPSETS)
        if GraphProto.OUTPUTS not in message or not opsets:
            raise FormatError("it has no graph with outputs" if opsets else "it names no opset")
        if self._functions:
            self._repeat(self._inlined_bytes(message, GraphProto.NODES, 0))
        graph = self._graph(message, _Context({}, opsets, {}, 0))
        inputs = tuple(map(self._declared, _true_inputs(message)))
        for info in (*_true_inputs(message), *message.messages(GraphProto.OUTPUTS)):
            if (kind := info.message(2)).size and 1 not in kind:
                self._lacking.add("an input or an output that is not a tensor")
        if self._lacking:
            raise UnsupportedModelError("; ".join(sorted(self._lacking)))
        metadata = {entry.text(1): entry.text(2) for entry in self._message.messages(ModelProto.METADATA)}
        return Model(graph, inputs, {x: self._tensors[x] for x in sorted(graph.captured)}, metadata)

    def _repeat(self, size: int) -> None:
        self._repeated += size
        if self._repeated > MOST_INLINED_BYTES:
            raise FormatError(f"its functions come to over {MOST_INLINED_BYTES >> 20} MiB when they are written out")

    def _inlined_bytes(self, owner: Message, field: int, depth: int) -> int:
        """The size of the functions that these nodes call, counting each call."""
        total = 0
        for node in owner.messages(field):
            for attribute in node.messages(NodeProto.ATTRIBUTES):
                if AttributeProto.GRAPH in attribute:
                    total += self._inlined_bytes(
                        attribute.message(AttributeProto.GRAPH), GraphProto.NODES, _deeper(depth)
                    )
            if (function := self._functions.get(_callee(node))) is not None:
                if function.start not in self._inlined:
                    inner = self._inlined_bytes(function, FunctionProto.NODES, _deeper(depth))
                    self._inlined[function.start] = function.size + inner
                total += self._inlined[function.start]
        return total

    def _declared(self, info: Message) -> ValueInfo:
        kind, dtype, shape = info.message(2), None, None
        with self._noting():
            dtype = tensors.dtype_of(code) if (code := kind.message(1).integer(1)) else None
        if 2 in (tensor := kind.message(1)):
            lengths = tensor.message(2).messages(1)
            shape = tuple(n.integer(1) if 1 in n and n.integer(1) >= 0 else n.text(2) or None for n in lengths)
        return ValueInfo(info.text(NAME), dtype, shape)

    def _define(self, names: MutableMapping[str, int | None], name: str) -> int:
        if name in names:
            raise FormatError(f"it defines {name!r:.200} twice")
        number = next(self._numbers)
        if name:
            names[name] = number
        return number

    def _graph(self, message: Message, outer: _Context) -> Graph:
        own: dict[str, int | None] = {}
        if GraphProto.SPARSE in message:
            raise FormatError("it has sparse weights, which corundum lacks")
        for tensor in message.messages(GraphProto.TENSORS):
            number = self._define(own, name := tensor.text(TensorProto.NAME))
            with self._noting():
                self._tensors[number] = Stored(name, self._read_tensor(tensor), True)
            if packed := tensors.nibbles(tensor):
                self._nibbles[number] = packed
        inputs = [self._define(own, info.text(NAME)) for info in _true_inputs(message)]
        context = outer._replace(names=ChainMap(own, outer.names))
        nodes = self._body(message, GraphProto.NODES, own, context)
        outputs = [_look_up(context, info.text(NAME)) for info in message.messages(GraphProto.OUTPUTS)]
        if None in outputs:
            raise FormatError("an output of a graph has no value")
        declared = tuple(map(self._declared, message.messages(GraphProto.OUTPUTS)))
        with self._noting():
            nodes = with_nibbles(nodes, outputs, self._nibbles)
        return Graph(inputs, rewritten(nodes), outputs, declared)  # type: ignore[arg-type]

    def _body(self, owner: Message, field: int, own: dict[str, int | None], context: _Context) -> list[Node]:
        self._nodes += len(owner.spans(field))
        if self._nodes > MOST_NODES:
            raise FormatError(f"it has more than {MOST_NODES:,} nodes")
        results = [
            [self._define(own, x) for x in _trimmed(each.texts(NodeProto.OUTPUTS))] for each in owner.messages(field)
        ]
        nodes: list[Node] = []
        for message, outputs in zip(owner.messages(field), results, strict=True):
            with self._noting():
                nodes += self._node(message, outputs, context)
        return nodes

    def _node(self, message: Message, outputs: list[int], context: _Context) -> list[Node]:
        inputs = [_look_up(context, name) for name in _trimmed(message.texts(NodeProto.INPUTS))]
        given = dict(self._attributes(message, context.arguments))
        domain, kind, _ = callee = _callee(message)
        if callee in self._functions:
            return self._inline(self._functions[callee], inputs, outputs, given, context)
        name, opset = f"{domain}.{kind}" if domain else kind, context.opsets.get(domain)
        if domain in OPSETS and opset not in OPSETS[domain]:
            raise UnsupportedModelError(f"opset {opset} of {domain or 'ONNX'}")
        if name == "Constant":
            if len(outputs) != 1 or len(given) != 1:
                raise FormatError("a Constant node needs one value and one output")
            self._tensors[outputs[0]] = Stored(
                message.texts(NodeProto.OUTPUTS)[0], self._constant(*given.popitem()), False
            )
            return []
        attributes = {key: self._attribute(each, context) for key, each in given.items()}
        operator = find(name, opset or 0)
        attributes = operator.bind([x is not None for x in inputs], attributes, len(outputs))
        node = Node(operator, inputs, outputs, attributes, message.text(NodeProto.NAME))
        _check_bodies(node)
        return [node]

    def _inline(
        self,
        function: Message,
        inputs: Sequence[int | None],
        outputs: Sequence[int],
        given: dict[str, Message],
        outer: _Context,
    ) -> list[Node]:
        parameters, results = function.texts(FunctionProto.INPUTS), function.texts(FunctionProto.OUTPUTS)
        if len(inputs) > len(parameters) or len(outputs) > len(results):
            raise FormatError(f"a call does not fit the function {function.text(NAME)!r:.200}")
        arguments = {each.text(NAME): each for each in function.messages(FunctionProto.DEFAULTS)} | given
        if any(AttributeProto.GRAPH in each for each in arguments.values()):
            raise UnsupportedModelError("a graph as an argument of a function")
        names = dict.fromkeys(parameters) | dict(zip(parameters, inputs, strict=False))
        context = _Context(
            names, ChainMap(_opsets(function, FunctionProto.OPSETS), outer.opsets), arguments, _deeper(outer.depth)
        )
        nodes, identity = self._body(function, FunctionProto.NODES, names, context), find("Identity", 1)
        for name, output in zip(results, outputs, strict=False):
            if (result := _look_up(context, name)) is None:
                raise FormatError(f"an output of the function {function.text(NAME)!r:.200} has no value")
            nodes.append(Node(identity, [result], [output], {}))
        return nodes

    def _attributes(self, node: Message, arguments: Mapping[str, Message]) -> Iterator[tuple[str, Message]]:
        for attribute in node.messages(NodeProto.ATTRIBUTES):
            if not (reference := attribute.text(AttributeProto.REFERENCE)):
                yield attribute.text(NAME), attribute
            elif reference in arguments:
                self._repeat(arguments[reference].size)
                yield attribute.text(NAME), arguments[reference]

    def _tensor_in(self, attribute: Message) -> Tensor:
        tensor = attribute.message(AttributeProto.TENSOR)
        tensors.dtype_of(tensor.integer(TensorProto.TYPE))  # Only an initializer may have 4 bits.
        return self._read_tensor(tensor)

    def _constant(self, key: str, attribute: Message) -> Tensor:
        if key == "value":
            return self._tensor_in(attribute)
        if key in ("value_int", "value_ints"):
            return asarray(
                attribute.integer(AttributeProto.INT)
                if key == "value_int"
                else attribute.integers(AttributeProto.INTS),
                dtype=int64,
            )
        if key in ("value_float", "value_floats"):
            return asarray(
                _float(attribute) if key == "value_float" else attribute.floats(AttributeProto.FLOATS, float32)
            )
        raise UnsupportedModelError(f"Constant with the attribute {key:.80}")

    def _attribute(self, attribute: Message, context: _Context) -> Any:
        """None for a kind that no operator takes."""
        field = attribute.integer(AttributeProto.TYPE) + 1  # The kinds are numbered in the order of their fields.
        if field == AttributeProto.GRAPH:
            return self._graph(attribute.message(AttributeProto.GRAPH), context._replace(depth=_deeper(context.depth)))
        if field == AttributeProto.TENSOR:
            return Known.of(self._tensor_in(attribute))
        if field in (AttributeProto.FLOAT, AttributeProto.FLOATS):
            return (
                _float(attribute)
                if field == AttributeProto.FLOAT
                else attribute.floats(AttributeProto.FLOATS, float32).tolist()
            )
        if field in (AttributeProto.INT, AttributeProto.INTS):
            return (
                attribute.integer(AttributeProto.INT)
                if field == AttributeProto.INT
                else attribute.integers(AttributeProto.INTS).tolist()
            )
        return (
            attribute.text(AttributeProto.TEXT)
            if field == AttributeProto.TEXT
            else attribute.texts(AttributeProto.TEXTS)
            if field == AttributeProto.TEXTS
            else None
        )


def _float(attribute: Message) -> float:
    return float([0.0, *attribute.floats(AttributeProto.FLOAT, float32)][-1])


def _true_inputs(graph: Message) -> Iterator[Message]:
    """Older files list their weights as inputs too."""
    weights = {tensor.text(TensorProto.NAME) for tensor in graph.messages(GraphProto.TENSORS)}
    return (info for info in graph.messages(GraphProto.INPUTS) if info.text(NAME) not in weights)


def _look_up(context: _Context, name: str) -> int | None:
    if name and name not in context.names:
        raise FormatError(f"it uses {name!r:.200}, which nothing defines")
    return context.names.get(name)


def _check_bodies(node: Node) -> None:
    """A loop's body also gives its condition."""
    name, (inputs, outputs) = node.operator.name, map(len, (node.inputs, node.outputs))
    for body in node.bodies:
        if len(body.inputs) != {"If": 0, "Loop": max(inputs, 2)}.get(name, inputs) or (
            len(body.outputs) < outputs + (name == "Loop")
        ):
            raise FormatError(f"the graph in a {name} node does not fit the node's inputs and outputs")
