"""A graph as a function of tensors, which runs eagerly or in a trace."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from corundum.ir.spec import Spec, filters_last
from corundum.ir.symbolic import is_symbolic
from corundum.mxnet.base import MXNetError, require
from corundum.mxnet.context import context_of, current_context
from corundum.mxnet.graph.building import from_json, to_json
from corundum.mxnet.graph.inference import Inference, is_known, is_open
from corundum.mxnet.graph.nodes import NodeEntry, SymbolNode, arguments_in, states_in, variables_in, walk
from corundum.tensor import Tensor

_WEIGHTS = frozenset(("weight", "bias", "gamma", "beta", "parameters", "moving_mean", "moving_var", "moving_avg"))
"""What operators call the inputs that are learned."""


def _all_but_weights(node: SymbolNode) -> Iterable[NodeEntry]:
    return (entry for role, entry in node.roles() if role not in _WEIGHTS)


class GraphFunction:
    """It never changes, and has slots, so that a compiled function guards it by identity and walks no graph."""

    __slots__ = ("__weakref__", "_closed", "_last_reads", "arguments", "heads", "nodes", "states", "weights")

    def __init__(self, heads: Sequence[NodeEntry]) -> None:
        self.heads, self.nodes = tuple(heads), walk(heads)
        self.arguments, self.states = arguments_in(self.nodes), states_in(self.nodes)
        self.weights = frozenset(variables_in(self.nodes)) - frozenset(variables_in(walk(heads, _all_but_weights)))
        """The variables that serve only as layers' weights or statistics."""
        last_reader = {entry.key: node for node in self.nodes for entry in node.inputs}
        for head in heads:
            last_reader.pop(head.key, None)
        self._last_reads: dict[SymbolNode, list[Hashable]] = {}
        for key, node in last_reader.items():
            self._last_reads.setdefault(node, []).append(key)
        self._closed: dict[tuple[Spec, ...], dict[SymbolNode, SymbolNode]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (to_json(self.heads),)  # Copying the nodes themselves would recurse.

    @property
    def can_compile(self) -> bool:
        return not any(node.user_operator for node in self.nodes)

    @property
    def labels(self) -> list[str]:
        """The variables that serve as nothing but the label of a loss."""
        uses = [(role, entry.key) for node in self.nodes for role, entry in node.roles()]
        labels = {key for role, key in uses if role == "label"} - {key for role, key in uses if role != "label"}
        return [name for name in self.arguments if name in labels]

    def laid_out(self, name: str, values: Tensor) -> Tensor:
        """A variable's values in the order in memory that its gradient will have, so that updates are plain passes."""
        return values._laid_out(filters_last(values.ndim)) if name in self.weights and values.ndim > 2 else values

    def infer(self, specs: Mapping[str, Spec]) -> Inference:
        shapes, dtypes = {name: x.shape for name, x in specs.items()}, {name: x.dtype for name, x in specs.items()}
        return Inference(self.nodes, shapes, dtypes)

    def __call__(self, variables: Mapping[str, Tensor], training: bool) -> list[Tensor]:
        """The value of each head. Training writes to the auxiliary states among `variables`."""
        values: dict[Hashable, Tensor] = dict(variables.items())
        closed: dict[SymbolNode, SymbolNode] = {}
        with next((context_of(x.device) for x in variables.values()), current_context()):
            for node in self.nodes:
                if node.operator is None:
                    continue
                if not closed and is_open(node):
                    closed = self._completed(variables)
                try:
                    outputs = closed.get(node, node).run([values[entry.key] for entry in node.inputs], training)
                except MXNetError as error:
                    raise MXNetError(f"At node {node.name!r}: {error}") from error
                values.update(zip(node.outputs, outputs, strict=True))
                for key in self._last_reads.get(node, ()):  # An eager run need not hold every activation.
                    del values[key]
        return [values[head.key] for head in self.heads]

    def _completed(self, variables: Mapping[str, Tensor]) -> dict[SymbolNode, SymbolNode]:
        """Each open node, with the shape that it has beside these variables."""
        specs = {name: variables[name].spec for name in self.arguments}
        symbolic = is_symbolic(key := tuple(specs.values()))  # Such sizes end with their trace.
        if not symbolic and key in self._closed:
            return self._closed[key]
        shapes, closed = self.infer(specs).shapes, {}
        for each in filter(is_open, self.nodes):
            shape = shapes[NodeEntry(each)]
            require(is_known(shape), f"The shape {shape} of {each.name!r} cannot be completed from its uses.")
            closed[each] = SymbolNode(each.operator, each.name, each.attrs)
            closed[each].attributes.shape = shape
        if not symbolic:
            self._closed[key] = closed
        return closed


def _restore(text: str) -> GraphFunction:
    return GraphFunction(from_json(text, "A copied graph"))
