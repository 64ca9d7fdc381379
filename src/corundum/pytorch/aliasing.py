"""Building a pure graph from operations on tensors that share memory: functionalisation.

A tensor is known as the chain of view operations that leads to it from its *base*. A write gives the base a new value,
and any other view of that base is taken again when it is next read.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from corundum.pytorch.errors import RecordingError
from corundum.pytorch.graph import INPUT, Graph, Named, Node, Ref, map_leaves, refs_in
from corundum.pytorch.sizes import SYMBOLIC, Sizes

_KINDS = {torch.dtype: "dtype", torch.device: "device", torch.layout: "layout", torch.memory_format: "memory_format"}
_RESHAPES = frozenset(
    [
        "view",
        "_unsafe_view",
        "reshape",
        "view_as",
        "reshape_as",
        "flatten",
        "unflatten",
        "ravel",
        "squeeze",
        "unsqueeze",
        "alias",
        "detach",
    ]
)
_SCATTERS = {"slice.Tensor": "slice_scatter.default", "select.int": "select_scatter.default"}
_OWN_INVERSES = frozenset(["transpose.int", "t.default", "swapaxes.default", "swapdims.default"])


@dataclass(eq=False)
class Base:
    tensor: torch.Tensor
    ref: Ref
    input: int | None = None
    writes: int = 0
    taped: bool = False
    """Whether gradients flow through any of its writes."""


class Step(NamedTuple):
    """A view of a tensor of this `shape`. If the node gives several, it is the one at `position`."""

    node: Node
    position: int | None
    shape: Sequence[Any]
    history: list[Ref]
    """What has been written to a detached tensor with gradients, which its base does not get."""


@dataclass(eq=False)
class Alias:
    tensor: torch.Tensor  # Held, so that no other tensor takes its id.
    base: Base
    steps: tuple[Step, ...]
    ref: Ref
    writes: int
    """Those of the base that `ref` has seen."""

    @property
    def is_whole(self) -> bool:
        """Whether it has each element of its base once, at all sizes."""
        operators = (step.node.operator for step in self.steps)
        return all(x in _OWN_INVERSES or x.partition(".")[0] in (*_RESHAPES, "permute") for x in operators)


class GraphBuilder:
    """A tensor that it has not met becomes an input. `source_of` gives a tensor or a number that defines a symbol."""

    def __init__(self, source_of: Callable[[Any], Any] = lambda _: None) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Any] = []
        self.source, self.taped = "", True
        """Those of the nodes that are added next."""
        self.is_random = False
        self.sizes = Sizes(self._emit_arithmetic, lambda symbol: self._supply(source_of(symbol)))
        self._aliases: dict[int, Alias] = {}

    def add(self, node: Node) -> Ref:
        self.nodes.append(node)
        return Ref(len(self.nodes) - 1)

    def emit(self, operator: str, *args: Any) -> Ref:
        return self.add(Node(operator, list(args), {}, self.source))

    def _emit_arithmetic(self, operator: str, *args: Any) -> Ref:
        return self.add(Node(operator, list(args), {}))

    def node(self, operator: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Node:
        """One that takes these values of PyTorch's. It is not added."""
        return Node(operator, list(args), kwargs, self.source, self.taped).mapped(self._leaf)

    def argument(self, value: Any) -> Any:
        return map_leaves(self._leaf, value)

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._read(self.alias_of(value))
        if isinstance(value, SYMBOLIC):
            return self.sizes.argument(value.node.expr)
        return plain(value)

    def _supply(self, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            self.alias_of(value)
        elif value is not None:
            self.sizes.define(value, INPUT, len(self.inputs))
            self.inputs.append(value)

    def alias_of(self, tensor: torch.Tensor) -> Alias:
        if id(tensor) not in self._aliases:
            ref = self._emit_arithmetic(INPUT, len(self.inputs))
            self.define(tensor, ref).input = len(self.inputs)
            self.inputs.append(tensor)
            for axis, length in enumerate(tensor.shape):
                self.sizes.define(length, "size", ref, axis)
        return self._aliases[id(tensor)]

    def define(self, tensor: torch.Tensor, ref: Ref) -> Base:
        """`tensor` has memory of its own."""
        self._aliases[id(tensor)] = Alias(tensor, base := Base(tensor, ref), (), ref, 0)
        return base

    def define_view(self, tensor: torch.Tensor, ref: Ref, parent: torch.Tensor, step: Step) -> None:
        above = self.alias_of(parent)
        self._aliases[id(tensor)] = Alias(tensor, above.base, (*above.steps, step), ref, above.base.writes)

    def rename(self, view: torch.Tensor, tensor: torch.Tensor) -> None:
        """`tensor` stands for `view` from now on, as after `unsqueeze_`."""
        self._aliases[id(tensor)] = replace(self._aliases[id(view)], tensor=tensor)

    def written_inputs(self) -> dict[int, Base]:
        """By their positions."""
        bases = {i: self._aliases[id(x)].base for i, x in enumerate(self.inputs) if isinstance(x, torch.Tensor)}
        return {position: base for position, base in bases.items() if base.writes}

    def forget_writes(self) -> None:
        """Give each input its first value again."""
        firsts = {node.args[0]: Ref(i) for i, node in enumerate(self.nodes) if node.operator == INPUT}
        for position, base in self.written_inputs().items():
            base.ref, base.writes = firsts[position], base.writes + 1

    def inputs_behind(self, item: Any, passes: Callable[[Node], bool] = lambda x: x.operator != "size") -> list[Any]:
        """Those that the refs in `item` are computed from, through the nodes that `passes` accepts."""
        reached, found = {ref.node for ref in refs_in(item)}, []
        for position in range(max(reached, default=-1), -1, -1):
            if position in reached and (node := self.nodes[position]).operator == INPUT:
                found.append(self.inputs[node.args[0]])
            elif position in reached and passes(node):
                reached.update(ref.node for ref in node.refs())
        return found

    def graph(self, outputs: list[Any]) -> Graph:
        return Graph.pruned(self.nodes, outputs)

    def _view(self, step: Step, parent: Ref) -> Ref:
        if step.history:
            return self.emit("untaped_write", step.history[-1], parent)
        ref = self.add(step.node._replace(args=[parent, *step.node.args[1:]]))
        return ref if step.position is None else self.emit("getitem", ref, step.position)

    def _chain(self, alias: Alias) -> list[Ref]:
        refs = [alias.base.ref]
        for step in alias.steps:
            refs.append(self._view(step, refs[-1]))
        return refs

    def _read(self, alias: Alias) -> Ref:
        if alias.writes != alias.base.writes:
            alias.ref, alias.writes = self._chain(alias)[-1], alias.base.writes
        return alias.ref

    def write(self, tensor: torch.Tensor, new: Ref) -> None:
        alias = self.alias_of(tensor)
        base, taped = alias.base, self.taped
        for step, parent in reversed(list(zip(alias.steps, self._chain(alias), strict=False))):
            if taped and step.node.operator == "detach.default":
                step.history.append(new)
                taped = False
            new = self._with_part(step, parent, new)
        base.ref = new if taped else self.emit("untaped_write", base.ref, new)
        base.writes, base.taped = base.writes + 1, base.taped or taped

    def _with_part(self, step: Step, parent: Ref, part: Ref) -> Ref:
        """`parent`, with `part` in the place of its view."""
        operator, rest, shape = step.node.operator, step.node.args[1:], self.argument(step.shape)
        if operator in ("view.dtype", "as_strided.default"):
            raise RecordingError(operator, "corundum cannot write through such a view")
        if operator.partition(".")[0] in _RESHAPES:
            return self.emit("reshape.default", part, shape)
        if operator in _SCATTERS:
            return self.emit(_SCATTERS[operator], parent, part, *rest)
        if operator in _OWN_INVERSES:
            return self.emit(operator, part, *rest)
        if operator == "permute.default":
            order = [axis % len(shape) for axis in rest[0]]
            return self.emit(operator, part, [order.index(axis) for axis in range(len(order))])
        # The same view of the elements' numbers says where each goes.
        count = self.argument(math.prod(step.shape))
        numbers = self.add(Node("arange.default", [count], {"device": Named("device", "cpu")}))
        positions = self._view(step, self.emit("reshape.default", numbers, shape))
        flat = self.emit("index_put.default", self.emit("reshape.default", parent, [-1]), [positions], part)
        return self.emit("reshape.default", flat, shape)


def plain(value: Any) -> Any:
    """An argument that is neither a tensor nor symbolic, as a graph holds it."""
    if type(value) in _KINDS:
        return Named(_KINDS[type(value)], str(value).removeprefix("torch."))
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise RecordingError(type(value).__name__, "corundum cannot take an argument of this type")
