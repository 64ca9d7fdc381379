"""A PyTorch program as plain data, and its interpreter. Neither needs PyTorch.

A graph is pure: `aliasing.py` has replaced each write by new values. Its operators are ATen's, by overload, and the few
of `builtins.py`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from corundum.aten import OPERATORS
from corundum.aten.patterns.pushdown import pushed_down
from corundum.ir.dtypes import as_dtype
from corundum.modes import modes, no_grad, unwatched
from corundum.pytorch.builtins import BUILTINS

INPUT = "input"
"""The operator whose one argument is a position among the graph's inputs."""
_SLICES = "select.int", "slice.Tensor"


@dataclass(frozen=True, slots=True)
class Ref:
    """What the node at this position gave."""

    node: int


@dataclass(frozen=True, slots=True)
class Named:
    """A dtype, a device, a layout or a memory format."""

    kind: str
    name: str


class Node(NamedTuple):
    operator: str
    args: list[Any]
    """Each is a `Ref`, a `Named`, a `Graph`, a number, a string, None, or a list of those."""
    kwargs: dict[str, Any]
    source: str = ""
    """The line of the model."""
    taped: bool = True
    """False under `no_grad`."""

    def mapped(self, function: Callable[[Any], Any]) -> "Node":
        kwargs = {name: map_leaves(function, value) for name, value in self.kwargs.items()}
        return self._replace(args=map_leaves(function, self.args), kwargs=kwargs)

    def refs(self) -> Iterator[Ref]:
        return refs_in([self.args, *self.kwargs.values()])


def map_leaves(function: Callable[[Any], Any], item: Any) -> Any:
    return [map_leaves(function, part) for part in item] if isinstance(item, list | tuple) else function(item)


def leaves_of(item: Any) -> Iterator[Any]:
    if isinstance(item, list | tuple):
        for part in item:
            yield from leaves_of(part)
    else:
        yield item


def refs_in(item: Any) -> Iterator[Ref]:
    return (leaf for leaf in leaves_of(item) if type(leaf) is Ref)


def function_of(operator: str) -> Callable[..., Any] | None:
    return BUILTINS.get(operator) or OPERATORS.get(operator)


def resolved(leaf: Named, device: str = "cpu") -> Any:
    """What the table of operators takes for it."""
    return as_dtype(leaf.name) if leaf.kind == "dtype" else device if leaf.kind == "device" else leaf.name


class Graph:
    """Immutable. It has slots, so that the guards of a compiled step know it by identity and do not walk it."""

    __slots__ = ("__weakref__", "_dying", "_sole_slices", "nodes", "outputs")

    def __init__(self, nodes: Sequence[Node], outputs: list[Any]) -> None:
        self.nodes, self.outputs = nodes, outputs
        last_uses = {ref.node: position for position, node in enumerate(nodes) for ref in node.refs()}
        self._dying: list[list[int]] = [[] for _ in nodes]
        """For each node, the values that nothing needs after it."""
        for value in last_uses.keys() - {ref.node for ref in refs_in(outputs)}:
            self._dying[last_uses[value]].append(value)
        self._sole_slices = _sole_slices(nodes, outputs)

    @classmethod
    def pruned(cls, nodes: Sequence[Node], outputs: list[Any]) -> "Graph":
        """Without the nodes that no output needs."""
        needed = {ref.node for ref in refs_in(outputs)}
        for position in reversed(range(len(nodes))):
            if position in needed:
                needed.update(ref.node for ref in nodes[position].refs())
        numbers = {old: Ref(new) for new, old in enumerate(sorted(needed))}

        def renumber(leaf: Any) -> Any:
            return numbers[leaf.node] if type(leaf) is Ref else leaf

        return cls([nodes[old].mapped(renumber) for old in numbers], map_leaves(renumber, outputs))

    def __call__(self, inputs: Sequence[Any], device: str = "cpu") -> list[Any]:
        """The outputs, eagerly or in a trace. New tensors are made on `device`."""
        values: list[Any] = []

        def value_of(leaf: Any) -> Any:
            return values[leaf.node] if type(leaf) is Ref else resolved(leaf, device) if type(leaf) is Named else leaf

        start = None if modes.trace is None else len(modes.trace.graph.nodes)
        with unwatched():
            for node, dying in zip(self.nodes, self._dying, strict=True):
                value = inputs[node.args[0]] if node.operator == INPUT else _apply(node.mapped(value_of))
                values.append(
                    value if start is None or len(values) not in self._sole_slices else pushed_down(value, start)
                )
                for position in dying:
                    values[position] = None
            return map_leaves(value_of, self.outputs)  # type: ignore[no-any-return]


def _sole_slices(nodes: Sequence[Node], outputs: list[Any]) -> set[int]:
    """The nodes that slice a value which has no other use."""
    uses, found = Counter(chain(refs_in(outputs), *map(Node.refs, nodes))), set()
    for position, node in enumerate(nodes):
        whole = next(node.refs(), None) if node.operator in _SLICES else None
        # An earlier slice may have left its own operand whole.
        if whole and uses[whole] == 1 and (nodes[whole.node].operator not in _SLICES or whole.node in found):
            found.add(position)
    return found


def _apply(node: Node) -> Any:
    function = BUILTINS.get(node.operator) or OPERATORS[node.operator]
    try:
        if node.taped:
            return function(*node.args, **node.kwargs)
        with no_grad():
            return function(*node.args, **node.kwargs)
    except Exception as error:
        if node.source:
            error.add_note(f"In {node.operator}, at {node.source}")
        raise
