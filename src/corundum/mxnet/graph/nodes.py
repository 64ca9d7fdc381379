"""The nodes of a graph, and walks over them. Nothing here recurses, so a graph may be as deep as it likes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from corundum.mxnet import ndarray  # noqa: F401 - it fills the registry.
from corundum.mxnet.operators.custom import UserOperator
from corundum.mxnet.registry import Attributes, Operator
from corundum.tensor import Tensor

_LOSS_HEADS = frozenset(
    (
        *("SoftmaxOutput", "SVMOutput", "MakeLoss", "make_loss"),
        *("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"),
    )
)


class NodeEntry(NamedTuple):
    """One output of a node."""

    node: "SymbolNode"
    output: int = 0

    @property
    def name(self) -> str:
        node = self.node
        return node.name if node.operator is None else f"{node.name}_{node.output_names[self.output]}"

    @property
    def key(self) -> Hashable:
        """Equal for entries that have one value. Variables are known by their names alone."""
        return self.node.name if self.node.operator is None else self


class SymbolNode:
    """A call of an operator, or without one a variable. `attrs` are strings, as in a file."""

    def __init__(
        self, operator: Operator | None, name: str, attrs: dict[str, str], inputs: Sequence[NodeEntry] = ()
    ) -> None:
        self.operator, self.name, self.attrs, self.inputs = operator, name, attrs, tuple(inputs)

    @property
    def kind(self) -> str:
        """The operator's name in a file, and nothing for a variable."""
        return self.operator.graph_name if self.operator else ""

    @cached_property
    def attributes(self) -> Attributes:
        # As in MXNet, an operator that has no attributes takes any as notes.
        attributes = self.operator.parse(self.attrs) if self.operator and self.operator.attributes else Attributes()
        if getattr(attributes, "sample_type", None) == "bilinear":  # MXNet may not have counted UpSampling's weight.
            attributes.num_args = None
        return attributes

    @cached_property
    def user_operator(self) -> UserOperator | None:
        return UserOperator(vars(self.attributes)) if self.kind == "Custom" else None

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        """Of the inputs that the attributes call for. Those that come in any number have none."""
        if user := self.user_operator:
            return user.arguments + user.states
        if self.kind == "UpSampling" and self.attributes.sample_type == "bilinear":
            return "data", "weight"
        return () if self.operator is None or self.operator.variadic else self.operator.input_names(self.attributes)

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        if self.operator is None:
            return ("",)
        if self.user_operator:
            return self.user_operator.outputs
        count = self.operator.output_count(self.attributes)
        if self.operator.output_names:
            return self.operator.output_names[:count]
        return ("output",) if count == 1 and self.kind != "SliceChannel" else tuple(f"output{i}" for i in range(count))

    @property
    def outputs(self) -> list[NodeEntry]:
        return [NodeEntry(self, output) for output in range(len(self.output_names))]

    @cached_property
    def states(self) -> Sequence[int]:
        """The positions of the inputs that are auxiliary states."""
        return self.operator.mutated(self.attributes) if self.operator else ()

    @property
    def is_loss(self) -> bool:
        """Whether its gradient begins here, whatever gradient it is given."""
        if self.user_operator:
            return not self.user_operator.properties.need_top_grad_
        return self.kind in _LOSS_HEADS

    def roles(self) -> list[tuple[str, NodeEntry]]:
        """Each input with its name, which may be empty."""
        return [(self.input_names[i] if self.input_names else "", entry) for i, entry in enumerate(self.inputs)]

    def with_inputs(self, inputs: Sequence[NodeEntry]) -> Self:
        return type(self)(self.operator, self.name, dict(self.attrs), inputs)

    def run(self, inputs: Sequence[Tensor], training: bool) -> Sequence[Tensor]:
        assert self.operator is not None
        if self.user_operator:
            return self.user_operator(inputs, training)
        return self.operator(inputs, self.attributes, training=training)


def _all_inputs(node: SymbolNode) -> Iterable[NodeEntry]:
    return node.inputs


def walk(
    heads: Iterable[NodeEntry], follow: Callable[[SymbolNode], Iterable[NodeEntry]] = _all_inputs
) -> list[SymbolNode]:
    """The nodes behind `heads`, each after its inputs, in the order of MXNet's lists."""
    order: list[SymbolNode] = []
    seen: set[SymbolNode] = set()
    pending: list[tuple[SymbolNode, bool]] = [(head.node, False) for head in reversed(list(heads))]
    while pending:
        node, finished = pending.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((entry.node, False) for entry in reversed(list(follow(node))))]
    return order


def variables_in(nodes: Iterable[SymbolNode]) -> list[str]:
    return list(dict.fromkeys(node.name for node in nodes if node.operator is None))


def states_in(nodes: Sequence[SymbolNode]) -> list[str]:
    written = {node.inputs[position].key for node in nodes for position in node.states}
    return [name for name in variables_in(nodes) if name in written]


def arguments_in(nodes: Sequence[SymbolNode]) -> list[str]:
    states = set(states_in(nodes))
    return [name for name in variables_in(nodes) if name not in states]


def rewritten(heads: Sequence[NodeEntry], rule: Callable[[SymbolNode], Sequence[NodeEntry] | None]) -> list[NodeEntry]:
    """The heads of a copy of the graph. `rule` sees each copied node, and may give entries in place of its outputs."""
    outputs: dict[SymbolNode, Sequence[NodeEntry]] = {}
    for node in walk(heads):
        copy = node.with_inputs([outputs[entry.node][entry.output] for entry in node.inputs])
        outputs[node] = rule(copy) or copy.outputs
    return [outputs[head.node][head.output] for head in heads]
