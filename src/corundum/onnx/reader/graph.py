"""A file's graph as plain data. Values are numbers, which are unique among a graph and all those within it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from corundum.ir.dtypes import DType
from corundum.ir.errors import FormatError
from corundum.onnx.reader.operators.table import Operator


class ValueInfo(NamedTuple):
    """An input or an output, as the file declares it."""

    name: str
    dtype: DType | None
    """None if the file does not say."""
    shape: tuple[int | str | None, ...] | None
    """Each length is a number, the name of a symbolic axis, or None. It is None if even the axes are not known."""

    def __str__(self) -> str:
        lengths = "..." if self.shape is None else ", ".join("?" if n is None else str(n) for n in self.shape)
        return f"{self.name}: {'' if self.dtype is None else self.dtype}[{lengths}]"


class Node(NamedTuple):
    operator: Operator
    inputs: Sequence[int | None]
    """None leaves out an optional one."""
    outputs: Sequence[int]
    attributes: dict[str, Any]
    name: str = ""

    @property
    def bodies(self) -> list["Graph"]:
        return [each for each in self.attributes.values() if isinstance(each, Graph)]

    @property
    def reads(self) -> list[int]:
        return [*(x for x in self.inputs if x is not None), *(x for body in self.bodies for x in body.captured)]

    def forms(self) -> Iterator[tuple[int, Any]]:
        """Each input that is there, with the form in which the operator takes it."""
        return ((x, self.operator.form(position)) for position, x in enumerate(self.inputs) if x is not None)


class Graph:
    """It keeps the nodes that its outputs need, each after those that it reads."""

    __slots__ = ("captured", "declared", "inputs", "nodes", "outputs")

    def __init__(
        self, inputs: Sequence[int], nodes: Sequence[Node], outputs: Sequence[int], declared: Sequence[ValueInfo]
    ) -> None:
        self.declared = declared
        """What the file says of the outputs."""
        self.inputs, self.nodes, self.outputs = inputs, _in_order(nodes, outputs), outputs
        own = {*inputs, *(x for node in self.nodes for x in node.outputs)}
        reads = dict.fromkeys([*(x for node in self.nodes for x in node.reads), *outputs])
        self.captured = [x for x in reads if x not in own]
        """The values from outside: those of enclosing graphs, and the file's own tensors."""

    def all_nodes(self) -> Iterator[Node]:
        """With those of the graphs within, which come before the node that holds them."""
        for node in self.nodes:
            for body in node.bodies:
                yield from body.all_nodes()
            yield node


def _in_order(nodes: Sequence[Node], outputs: Sequence[int]) -> list[Node]:
    """Depth first, as some tools leave a file's nodes in any order."""
    makers = {x: position for position, node in enumerate(nodes) for x in node.outputs}
    done: dict[int, Node] = {}
    entered: set[int] = set()
    pending = [(makers[x], False) for x in reversed(outputs) if x in makers]
    while pending:
        position, is_ready = pending.pop()
        if is_ready:
            done[position] = nodes[position]
        elif position not in done:
            if position in entered:
                raise FormatError(f"a {nodes[position].operator.name} node depends on its own result")
            entered.add(position)
            earlier = sorted({makers[x] for x in nodes[position].reads if x in makers}, reverse=True)
            pending += [(position, True), *((each, False) for each in earlier)]
    return list(done.values())
