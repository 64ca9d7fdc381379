"""A traced step: nodes in the order in which they were applied."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from corundum.ir.dtypes import Array
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec, StridedSpec, Strides


@dataclass(eq=False, slots=True)
class Value:
    """An input, a constant or an output of a node."""

    spec: Spec
    node: "Node | None" = None
    constant: Array | None = None


@dataclass(eq=False, slots=True)
class Node:
    primitive: Primitive
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...] = ()

    @property
    def flops(self) -> int:
        return self.primitive.flops([value.spec for value in self.inputs], [value.spec for value in self.outputs])


@dataclass(frozen=True)
class Input:
    value: Value
    strides: Strides
    frozen: bool = False
    """Rarely changes between runs, as weights in inference: what depends on such inputs alone is computed once."""


@dataclass(frozen=True)
class Output:
    value: Value
    replaces: int | None = None
    """The input whose next state this is. It takes that input's layout and, if the caller allows, its memory."""


@dataclass
class Graph:
    inputs: list[Input] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)

    def add_input(self, strided: StridedSpec, *, frozen: bool = False) -> Value:
        self.inputs.append(Input(Value(strided.spec), strided.strides, frozen))
        return self.inputs[-1].value

    def add_node(self, primitive: Primitive, inputs: Sequence[Value]) -> tuple[Value, ...]:
        node = Node(primitive, tuple(inputs))
        node.outputs = tuple(Value(spec, node) for spec in primitive.specs([value.spec for value in inputs]))
        self.nodes.append(node)
        return node.outputs


def constant(array: Array, device: str = "cpu") -> Value:
    """A value that any graph may use. Nobody may write to `array` afterwards."""
    return Value(Spec(array.shape, array.dtype, device), constant=array)
