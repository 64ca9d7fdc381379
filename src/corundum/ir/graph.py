"""A traced step: nodes in the order in which they were applied."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from corundum.ir.dtypes import Array
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec, StridedSpec, Strides

_VIEW = Kind.VIEW  # Looking up an enum's member is slow.


@dataclass(eq=False, slots=True)
class Value:
    """An input, a constant or an output of a node."""

    spec: Spec
    node: "Node | None" = None
    constant: Array | None = None
    base: "Value | None" = None
    """For a view, the value that owns its memory."""

    @property
    def root(self) -> "Value":
        """The value that owns this one's memory: its `base`, or else itself."""
        return self.base or self

    @property
    def primitive(self) -> Primitive | None:
        """The primitive whose first output this is."""
        return self.node.primitive if self.node and self.node.outputs[0] is self else None

    @property
    def operands(self) -> "tuple[Value, ...]":
        return self.node.inputs if self.node else ()


class Node:
    """A primitive applied to values. It never changes, so graphs may share it."""

    __slots__ = ("inputs", "outputs", "primitive")

    def __init__(self, primitive: Primitive, inputs: tuple[Value, ...], specs: Iterable[Spec]) -> None:
        self.primitive, self.inputs = primitive, inputs
        base = inputs[0].root if primitive.kind is _VIEW else None
        self.outputs = tuple([Value(spec, self, None, base) for spec in specs])

    def with_inputs(self, inputs: Sequence[Value]) -> "Node":
        """This node on other values of the same specs: a copy, or itself if they are its own."""
        if (inputs := tuple(inputs)) == self.inputs:
            return self
        return Node(self.primitive, inputs, [value.spec for value in self.outputs])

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
    _inferred: dict[Hashable, tuple[Spec, ...]] = field(default_factory=dict, init=False, repr=False, compare=False)
    """Most nodes repeat an earlier one's shape rule, and its guards too if the sizes are symbolic."""

    def add_input(self, strided: StridedSpec, *, frozen: bool = False) -> Value:
        self.inputs.append(Input(Value(strided.spec), strided.strides, frozen))
        return self.inputs[-1].value

    def add_node(self, primitive: Primitive, inputs: Sequence[Value]) -> tuple[Value, ...]:
        operands = [value.spec for value in inputs]
        if (specs := self._inferred.get(key := (primitive, *operands))) is None:
            specs = self._inferred[key] = primitive.specs(operands)
        self.nodes.append(node := Node(primitive, tuple(inputs), specs))
        return node.outputs

    def use_counts(self) -> Counter[Value]:
        """How often each value is an operand or an output."""
        return Counter([value for node in self.nodes for value in node.inputs] + [out.value for out in self.outputs])


def constant(array: Array, device: str = "cpu") -> Value:
    """A value that any graph may use. Nobody may write to `array` afterwards."""
    return Value(Spec(array.shape, array.dtype, device), constant=array)
