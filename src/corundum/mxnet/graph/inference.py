"""The shape and the dtype of everything in a graph, from those of some of its variables.

Shapes go forward by tracing each operator, so that none needs a rule of its own. A few rules carry them to weights and
labels, and back to states of an open batch size. As in MXNet, a length of 0 is one that is not known.
It is traced as a symbol, and each length of a result that does not depend on such a symbol is known.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext, suppress
from heapq import heappop, heappush
from math import lcm, prod
from typing import cast

from corundum.ir.dtypes import DType, as_dtype, compute_dtype, float32, int64
from corundum.ir.graph import Value
from corundum.ir.spec import Shape, Spec
from corundum.ir.symbolic import example_of, fixed, is_symbolic, settled
from corundum.ir.symbolic.evaluation import Substitution, symbols_of
from corundum.jit.symbols import Symbols, symbolic_len
from corundum.jit.trace import Trace
from corundum.modes import tracing
from corundum.mxnet.base import MXNetError, MXNetFormatError, require
from corundum.mxnet.context import cpu
from corundum.mxnet.files.arrays import DTYPE_CODES
from corundum.mxnet.graph.nodes import NodeEntry, SymbolNode
from corundum.mxnet.methods import ARITHMETIC
from corundum.mxnet.parsing import parser_for
from corundum.mxnet.registry import OPERATORS
from corundum.nn.blueprint import flops_since
from corundum.tensor import no_grad
from corundum.tensor.tensor import new_tensor
from corundum.wording import some_of

_ELEMENTWISE = frozenset(
    OPERATORS[name].graph_name
    for name in (
        *(name for names in ARITHMETIC.values() for name in names[1:]),
        *("add_n", "identity", "BlockGrad", "Cast", "amp_cast", "zeros_like", "ones_like", "MakeLoss", "make_loss"),
        *("Activation", "Dropout", "L2Normalization", "relu", "sigmoid", "tanh", "clip", "smooth_l1"),
        *("abs", "negative", "square", "sqrt", "exp", "log"),
    )
)
"""Operators whose inputs and output all have one shape."""
_FIXED_DTYPES = {"shape_array": int64, "size_array": int64, "_image_to_tensor": float32}
_EXAMPLE = lcm(*range(1, 9))
"""The symbol for an unknown length needs a value at which operators pass their checks, as a split's."""


def is_known(shape: Shape | None) -> bool:
    return bool(shape and all(shape))


def declared_shape(node: SymbolNode) -> Shape:
    """What a variable says of its shape, or a node without inputs of its result's."""
    if node.operator:
        return () if node.inputs else getattr(node.attributes, "shape", None) or ()
    try:
        shape = parser_for(Shape | None)(node.attrs.get("__shape__")) or ()
    except ValueError:
        declared = node.attrs["__shape__"]
        raise MXNetFormatError(f"{node.name} declares the shape {declared!r:.60}, which is none.") from None
    return tuple(max(length, 0) for length in shape)


def is_open(node: SymbolNode) -> bool:
    """Whether it makes an array, such as a first recurrent state, whose shape is for its consumers to complete."""
    return node.operator is not None and 0 in declared_shape(node)


def infer_dtypes(nodes: Sequence[SymbolNode], given: Mapping[str, DType]) -> dict[Hashable, DType]:
    """By the key of each entry. A variable takes the dtype of what it meets, or else float32."""
    codes = {str(code): dtype for code, dtype in DTYPE_CODES.items()}
    dtypes: dict[Hashable, DType] = {
        node.name: codes[node.attrs["__dtype__"]]
        for node in nodes
        if node.operator is None and node.attrs.get("__dtype__") in codes
    }
    dtypes.update(given.items())
    for node in nodes:
        if node.operator is None:
            continue
        keys = [entry.key for entry in node.inputs]
        leading = keys[1:] if node.kind in ("Embedding", "where") else keys[:1] if node.operator.mixed_dtypes else keys
        asked = getattr(node.attributes, "dtype", None)
        usual = as_dtype(asked) if asked and node.kind == "Embedding" else float32
        main = next((dtypes[key] for key in leading if key in dtypes), usual)
        for key in keys:
            beside = float32 if node.kind == "Embedding" else compute_dtype(main) if "BatchNorm" in node.kind else main
            dtypes.setdefault(key, main if key in leading else beside)
        if node.kind in _FIXED_DTYPES:
            main = _FIXED_DTYPES[node.kind]
        elif asked and node.kind != "Embedding" and getattr(node.attributes, "ret_typ", "") not in ("value", "mask"):
            main = as_dtype(asked)
        dtypes.update(dict.fromkeys(node.outputs, main))
    return {node.name: float32 for node in nodes if node.operator is None} | dtypes


class _Sizes:
    """The symbols of one operator's trace: for unknown lengths, and for the symbolic ones of the caller's trace."""

    def __init__(self) -> None:
        self.symbols = Symbols()
        self._given: dict[int, int] = {}
        """What each symbol stands for, by its number."""

    def inside(self, shape: Shape) -> Shape:
        return tuple(length if length and not is_symbolic(length) else self._symbol(length) for length in shape)

    def _symbol(self, length: int) -> int:
        if length == 1:
            return 1
        key = id(length) if length else len(self._given)
        symbol = self.symbols.size(key, f"length {len(self._given)}", example_of(length) or _EXAMPLE)
        self._given[symbol.number] = length
        return cast(int, symbol)

    def outside(self, shape: Shape) -> Shape:
        if not (symbols := self.symbols.scope.symbols):
            return shape
        unknown = {number for number, length in self._given.items() if not length}
        for symbol in symbols:
            if not is_symbolic(settled(symbol)):  # Any plain number may have been made from it.
                if symbol.number in unknown:
                    return (0,) * len(shape)
                fixed(self._given[symbol.number])
        given = Substitution(symbols, list(self._given.values()), meet_guards=False)
        return tuple(0 if symbols_of([length]) & unknown else given(length) for length in shape)


class Inference:
    """`shapes` and `dtypes`, by the key of each entry. Of a shape that nothing is known about, the first has `()`."""

    def __init__(self, nodes: Sequence[SymbolNode], shapes: Mapping[str, Shape], dtypes: Mapping[str, DType]) -> None:
        self.dtypes = infer_dtypes(nodes, dtypes)
        self.shapes: defaultdict[Hashable, Shape] = defaultdict(tuple, shapes.items())
        self.flops: dict[SymbolNode, int] = {}
        """Of each operator whose inputs are all known."""
        self._neighbours = defaultdict[Hashable, list[int]](list)
        self._waiting, self._earliest_first = set(range(len(nodes))), list(range(len(nodes)))
        for number, node in enumerate(nodes):
            self._learn(NodeEntry(node), declared_shape(node))
            for entry in (*node.inputs, *node.outputs):
                self._neighbours[entry.key].append(number)
        while self._earliest_first:
            self._waiting.remove(number := heappop(self._earliest_first))
            node = nodes[number]
            if node.operator and node not in self.flops and not is_open(node):
                try:
                    self._visit(node)
                except MXNetError as error:
                    raise MXNetError(f"At node {node.name!r}: {error}") from error

    def spec(self, key: Hashable, device: str = "cpu") -> Spec:
        return Spec(self.shapes[key], self.dtypes[key], device)

    def require_known(self, names: Sequence[str]) -> None:
        unknown = [name for name in names if not is_known(self.shapes[name])]
        require(not unknown, f"The shapes of {some_of(unknown)} cannot be inferred. Give the shape of every input.")

    def _learn(self, entry: NodeEntry, shape: Shape) -> None:
        """Fill in what is unknown. A contradiction is left for the operator to report, as some take several shapes."""
        old = self.shapes[entry.key] or (0,) * len(shape)
        if len(old) == len(shape):
            self._set(entry, tuple(known or length for known, length in zip(old, shape, strict=True)))

    def _set(self, entry: NodeEntry, shape: Shape) -> None:
        if shape != self.shapes[entry.key]:
            self.shapes[entry.key] = shape
            for number in set(self._neighbours[entry.key]) - self._waiting:
                self._waiting.add(number)
                heappush(self._earliest_first, number)

    def _inputs(self, node: SymbolNode) -> list[Shape]:
        return [self.shapes[entry.key] for entry in node.inputs]

    def _visit(self, node: SymbolNode) -> None:
        if not all(map(is_known, self._inputs(node))):
            self._complete_inputs(node)
        shapes = self._inputs(node)
        if all(map(is_known, shapes)):
            specs, self.flops[node] = self._traced(node, shapes)
            for entry, spec in zip(node.outputs, specs, strict=True):
                self.dtypes[entry] = spec.dtype
                self._set(entry, spec.shape)
        elif all(shapes) and not node.user_operator:
            with suppress(MXNetError):
                for entry, spec in zip(node.outputs, self._traced(node, shapes)[0], strict=True):
                    self._learn(entry, spec.shape)

    def _traced(self, node: SymbolNode, shapes: Sequence[Shape]) -> tuple[list[Spec], int]:
        """The outputs' specs, and the arithmetic that they take."""
        specs = [Spec(shape, self.dtypes[entry.key]) for entry, shape in zip(node.inputs, shapes, strict=True)]
        if node.user_operator:
            return node.user_operator.specs(specs), 0
        sizes = _Sizes()
        specs = [spec.with_shape(sizes.inside(spec.shape)) for spec in specs]
        trace = Trace(node.name, symbols=sizes.symbols if sizes.symbols.in_use else None)
        with symbolic_len() if trace.scope else nullcontext(), tracing(trace), no_grad(), cpu():
            outputs = node.run([new_tensor(Value(spec), trace) for spec in specs], training=False)
            return [x.spec.with_shape(sizes.outside(x.shape)) for x in outputs], example_of(flops_since(0))

    def _complete_inputs(self, node: SymbolNode) -> None:
        assert node.operator is not None
        shapes, out = self._inputs(node), self.shapes[NodeEntry(node)]
        if node.kind in _ELEMENTWISE:
            for shape in (*shapes, out):
                for entry in (*node.inputs, *node.outputs):
                    self._learn(entry, shape)
        elif node.kind == "amp_multicast":
            for entry, output in zip(node.inputs, node.outputs, strict=False):
                self._learn(output, self.shapes[entry.key])
                self._learn(entry, self.shapes[output])
        elif node.kind in ("Concat", "_rnn_param_concat"):
            self._complete_parts(node, shapes, out)
        elif node.kind in ("Reshape", "Flatten") and is_known(out) and shapes[0].count(0) == 1:
            self._learn(node.inputs[0], (prod(out) // prod(filter(None, shapes[0])),) * len(shapes[0]))
        elif node.user_operator and is_known(shapes[0]):
            for entry, shape in zip(node.inputs, node.user_operator.shapes(shapes)[0], strict=False):
                self._learn(entry, shape)
        elif node.operator.shapes and shapes[0]:
            if node.kind in ("FullyConnected", "Convolution") and out:
                self._learn(node.inputs[0], (out[0], *shapes[0][1:]))
            try:
                wanted = node.operator.shapes(self._inputs(node)[0], node.attributes)
            except (ValueError, IndexError) as error:
                raise MXNetError(f"{node.kind} cannot take an input of the shape {shapes[0]}: {error}") from error
            for role, entry in node.roles():
                self._learn(entry, wanted.get(role, ()))

    def _complete_parts(self, node: SymbolNode, shapes: Sequence[Shape], out: Shape) -> None:
        """The inputs of a concatenation agree in all lengths but one, which add up to the result's."""
        dim = node.attributes.dim
        for shape in (*shapes, out):
            if -len(shape) <= dim < len(shape):
                for entry in (*node.inputs, *node.outputs):
                    self._learn(entry, tuple(n * (axis != dim % len(shape)) for axis, n in enumerate(shape)))
        shapes = self._inputs(node)
        if out and -len(out) <= dim < len(out) and out[dim] and all(len(shape) == len(out) for shape in shapes):
            unknown = [entry for entry, shape in zip(node.inputs, shapes, strict=True) if not shape[dim]]
            # The first recurrent layer has an input weight of one size for each direction.
            if len(unknown) == 1 or node.kind == "_rnn_param_concat":
                rest = max(out[dim] - sum(shape[dim] for shape in shapes), 0)
                for entry in unknown:
                    self._learn(entry, tuple(rest // len(unknown) * (i == dim % len(out)) for i in range(len(out))))
