"""The body of a loop or a branch, as a parameter of a primitive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from corundum.ir.dtypes import Array
from corundum.ir.graph import Node, Value
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec

T = TypeVar("T")


class Step(NamedTuple):
    primitive: Primitive
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Subgraph:
    """A pure function. Values are numbered: the inputs, then each step's outputs. Equal functions compare equal.

    It holds no data. Whatever it captures, constants included, is one of its inputs.
    """

    inputs: int
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    @classmethod
    def extract(
        cls, nodes: Sequence[Node], arguments: Sequence[Value], outputs: Sequence[Value], *, checks: bool = True
    ) -> tuple["Subgraph", list[Value]]:
        """The part of `nodes` that leads from `arguments` to `outputs`, and the captured values that follow them."""
        given, needed = set(arguments), list[Node]()
        live = set(outputs) - given
        for node in reversed(nodes):
            if not live.isdisjoint(node.outputs) or (checks and node.primitive.kind is Kind.CHECK):
                live.update(value for value in node.inputs if value not in given)
                needed.append(node)
        needed.reverse()
        made = [value for node in needed for value in node.outputs]
        defined, used = given.union(made), [*(value for node in needed for value in node.inputs), *outputs]
        captured = [value for value in dict.fromkeys(used) if value not in defined]
        number = {value: i for i, value in reversed(list(enumerate([*arguments, *captured, *made])))}.__getitem__
        steps = tuple(Step(node.primitive, tuple(map(number, node.inputs))) for node in needed)
        return cls(len(arguments) + len(captured), steps, tuple(map(number, outputs))), captured

    def replay(self, inputs: Sequence[T], apply: Callable[[Primitive, list[T]], Sequence[T]]) -> list[T]:
        values = list(inputs)
        for primitive, operands in self.steps:
            values += apply(primitive, [values[operand] for operand in operands])
        return [values[output] for output in self.outputs]

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        return self.replay(inputs, lambda primitive, specs: primitive.specs(specs))

    def compute(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, by the primitives' references."""

        def apply(primitive: Primitive, arrays: list[Array]) -> list[Array]:
            return primitive.compute(arrays, primitive.specs([Spec(array.shape, array.dtype) for array in arrays]))

        return self.replay(inputs, apply)

    def flops(self, inputs: Sequence[Spec]) -> int:
        counts = []

        def apply(primitive: Primitive, specs: list[Spec]) -> Sequence[Spec]:
            counts.append(primitive.flops(specs, outputs := primitive.specs(specs)))
            return outputs

        self.replay(inputs, apply)
        return sum(counts)

    @cached_property
    def _hash(self) -> int:
        return hash((self.inputs, self.steps, self.outputs))

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        steps = (f"{step.primitive.name}({', '.join(f'${i}' for i in step.operands)})" for step in self.steps)
        results = ", ".join(f"${i}" for i in self.outputs)
        return "{" + "; ".join([f"{self.inputs} inputs", *steps, f"return {results}"]) + "}"
