"""Loops and branches: primitives that hold subgraphs.

They have no gradient rules. A body's gradient comes from its tape, which alone knows of `detach` and of a user's
`Function`, so `jit/control_flow/` builds it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from corundum.interrupts import deliver_signals
from corundum.ir.dtypes import Array, bool_, compute_dtype, int64
from corundum.ir.primitive import Draw, Kind, Primitive, Sample
from corundum.ir.spec import Spec
from corundum.ir.subgraph import Step, Subgraph
from corundum.primitives.elementwise.arithmetic import Add, Multiply, Negative, Subtract
from corundum.primitives.elementwise.logic import Less

T = TypeVar("T")

_ALWAYS_A_KERNEL = 1 << 20


class ControlFlow(Primitive):
    """One that has a check in a body is a check itself."""

    kind = Kind.OPAQUE

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__(*values, **named)
        bodies = [each for each in self._key if isinstance(each, Subgraph)]
        if any(step.primitive.kind is Kind.CHECK for body in bodies for step in body.steps):
            self.__dict__["kind"] = Kind.CHECK

    def specs(self, inputs: Sequence[Spec]) -> tuple[Spec, ...]:
        """The operands may be on several devices, as the random state is on the CPU. Each step checks its own."""
        return tuple(self.infer(*inputs))

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Spec]) -> list[Array]:
        """Each step of a body widens half precision for itself. A result may be an input, so it is copied."""
        with np.errstate(all="ignore"):
            return [np.array(array) for array in _on_cpu(self).reference(*inputs)]


@lru_cache(256)
def _on_cpu(primitive: Primitive) -> Primitive:
    """The same primitive with no other device in it, as the references have all their arrays in one place."""

    def moved(name: str, value: Any) -> Any:
        if isinstance(value, Subgraph):
            return replace(value, steps=tuple(Step(_on_cpu(each), operands) for each, operands in value.steps))
        return "cpu" if name == "device" else value

    return type(primitive)(*(moved(name, getattr(primitive, name)) for name in primitive._fields))


_RECURRENCE = Subgraph(3, (Step(Multiply(), (0, 2)), Step(Add(), (3, 1))), (4, 3))


class Scan(ControlFlow):
    """`body`, `length` times.

    The operands are the `carries`, the `sequences` that are sliced along their first axis, and what the body captures.
    The outputs are the last carries, the stacked results of the steps, and last `sums`: totals over the steps, which
    may be added in any order.
    """

    body: Subgraph
    length: int
    carries: int
    sequences: int
    sums: int = 0
    reverse: bool = False
    sized = ("body", "length")
    slowness = _ALWAYS_A_KERNEL
    samples = (
        Sample((3, 19), (4, 3, 19), Draw((19,), -1, 1), body=_RECURRENCE, length=4, carries=1, sequences=1),
        Sample((5,), (3, 5), Draw((), -1, 1), body=_RECURRENCE, length=3, carries=1, sequences=1, sums=1, reverse=True),
    )

    def split_inputs(self, items: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        end = self.carries + self.sequences
        return items[: self.carries], items[self.carries : end], items[end:]

    def split_outputs(self, items: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        end = len(items) - self.sums
        return items[: self.carries], items[self.carries : end], items[end:]

    def _step_inputs(self, operands: Sequence[Spec]) -> list[Spec]:
        carries, sequences, captured = self.split_inputs(operands)
        return [*carries, *(x.with_shape(x.shape[1:]) for x in sequences), *captured]

    def infer(self, *operands: Spec) -> list[Spec]:
        initial, sequences, _ = self.split_inputs(operands)
        self.require(all(x.shape[:1] == (self.length,) for x in sequences), f"it has {self.length} steps", *sequences)
        carries, results, sums = self.split_outputs(self.body.specs(self._step_inputs(operands)))
        self.require(list(carries) == list(initial), "a step must keep the specs of its carries", *initial)
        return [*carries, *(y.with_shape((self.length, *y.shape)) for y in results), *sums]

    def reference(self, *operands: Array) -> list[Array]:
        carries, sequences, captured = self.split_inputs(operands)
        _, stack_specs, sum_specs = self.split_outputs(self.infer(*(Spec(x.shape, x.dtype) for x in operands)))
        stacks = [np.empty(spec.shape, spec.dtype) for spec in stack_specs]
        totals = [np.zeros(spec.shape, compute_dtype(spec.dtype)) for spec in sum_specs]
        for step in range(self.length)[:: -1 if self.reverse else 1]:
            outputs = self.body.compute([*carries, *(x[step, ...] for x in sequences), *captured])
            carries, results, terms = self.split_outputs(outputs)
            for stack, result in zip(stacks, results, strict=True):
                stack[step] = result
            for total, term in zip(totals, terms, strict=True):
                total += term.astype(total.dtype)
        return [*carries, *stacks, *(total.astype(spec.dtype) for total, spec in zip(totals, sum_specs, strict=True))]

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return self.length * self.body.flops(self._step_inputs(inputs))


_NEGATE, _SQUARE = Subgraph(1, (Step(Negative(), (0,)),), (1,)), Subgraph(1, (Step(Multiply(), (0, 0)),), (1,))


class Cond(ControlFlow):
    """One of two functions, and not the other. The operands are one bool, and then the inputs of each."""

    when_true: Subgraph
    when_false: Subgraph
    sized = ("when_true", "when_false")
    samples = (Sample(Draw((), dtype=bool_), (3, 19), (3, 19), when_true=_NEGATE, when_false=_SQUARE),)

    def branches(self, items: Sequence[T]) -> list[tuple[Subgraph, Sequence[T]]]:
        """Each function, with its own among the operands."""
        end = 1 + self.when_true.inputs
        return [(self.when_true, items[1:end]), (self.when_false, items[end:])]

    def infer(self, *operands: Spec) -> list[Spec]:
        self.require(operands[0][:2] == ((), bool_), "it needs one bool", operands[0])
        one, other = (branch.specs(inputs) for branch, inputs in self.branches(operands))
        self.require(one == other, "both branches must give the same specs", *operands)
        return one

    def reference(self, *operands: Array) -> list[Array]:
        branch, inputs = self.branches(operands)[0 if operands[0] else 1]
        return branch.compute(inputs)

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return max(branch.flops(specs) for branch, specs in self.branches(inputs))


class While(ControlFlow):
    """`body` for as long as `test` holds. The operands are the carries, and then what each of the two captures."""

    test: Subgraph
    body: Subgraph
    sized = ("test", "body")
    slowness = _ALWAYS_A_KERNEL
    samples = (
        Sample(
            (3, 19),
            *(Draw((), number, number, int64) for number in (3, 0, 1)),
            test=Subgraph(3, (Step(Less(), (2, 1)),), (3,)),
            body=Subgraph(3, (Step(Negative(), (0,)), Step(Subtract(), (1, 2))), (3, 4)),
        ),
    )

    def split_inputs(self, items: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        carries = len(self.body.outputs)
        return items[:carries], items[carries : self.test.inputs], items[self.test.inputs :]

    def infer(self, *operands: Spec) -> list[Spec]:
        carries, tested, captured = self.split_inputs(operands)
        (flag,) = self.test.specs([*carries, *tested])
        self.require(flag[:2] == ((), bool_), "its test must give one bool", flag)
        self.require(self.body.specs([*carries, *captured]) == list(carries), "a step must keep their specs", *carries)
        return list(carries)

    def reference(self, *operands: Array) -> Sequence[Array]:
        carries, tested, captured = self.split_inputs(operands)
        while self.test.compute([*carries, *tested])[0]:
            carries = self.body.compute([*carries, *captured])
            deliver_signals()
        return carries
