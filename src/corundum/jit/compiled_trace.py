"""A finished trace: what it assumed, its blueprint, and the writes that follow a successful run.

A call has a *pool* of tensors: its arguments, those that the survey found, those that the trace met in some other
way, and those that it reached through another's `grad` or `data`. Its *cells* are the blueprint's inputs, picked from
the pool, then the new tensors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cached_property
from sys import getrefcount
from typing import Any, NamedTuple

from corundum.compiler.blueprint import Blueprint
from corundum.ir.spec import StridedSpec
from corundum.jit.backward import CompiledBackward, CompiledNode
from corundum.jit.guards.check import Guard
from corundum.jit.pytree import TreeSpec, rebuild
from corundum.jit.side_effects import Source, container_source
from corundum.jit.trace import CapturedArray, Expectation, RuntimeScalar
from corundum.tensor.autograd.tape import ErrorNode
from corundum.tensor.constants import number_storage
from corundum.tensor.tensor import Tensor, new_tensor, unchanging
from corundum.tensor.writes import write_target

_OWNED = 3  # The references to a storage that one cell owns: that cell's, the list of inputs', and getrefcount's.


class LeafKind(IntEnum):
    """Where a call finds a leaf of a result, or the object that a write goes to."""

    TENSOR = 0
    GUARDED = auto()
    ARGUMENT = auto()  # A list or a dict among the arguments.
    CONSTANT = auto()
    FRESH = auto()  # An array or a set that the function made. Each call gets its own.


class Template(NamedTuple):
    treespec: TreeSpec
    leaves: list[tuple[LeafKind, Any]]

    def fill(self, tensors: Sequence[Tensor], guard: Guard, containers: Sequence[Any]) -> Any:
        tables = tensors, guard.objects, containers  # In the order of `LeafKind`.
        leaves = [
            tables[kind][key] if kind < len(tables) else key.copy() if kind is LeafKind.FRESH else key
            for kind, key in self.leaves
        ]
        return rebuild(self.treespec, iter(leaves))


class Rebinding(NamedTuple):
    kind: LeafKind
    source: Any
    key_and_value: Template

    def apply(self, tensors: Sequence[Tensor], guard: Guard, containers: Sequence[Any]) -> None:
        source: Source = self.source
        if self.kind is LeafKind.GUARDED:
            source = guard.sources[self.source]
        elif self.kind is LeafKind.ARGUMENT:
            source = container_source(containers[self.source], "")
        source.write(*self.key_and_value.fill(tensors, guard, containers))


class Assumptions(NamedTuple):
    pinned: list[Tensor]
    followed: list[tuple[int, str, bool]]
    """For each `_grad` or `_origin` that was read, its owner in the pool, its name, and whether it was None."""
    direct: list[int]
    """The cells that were written, and were no other tensor's `data`."""
    slots: list[int]
    same: list[tuple[int, int]]
    strided_specs: list[StridedSpec]
    required: list[bool]
    leaves: list[bool]
    frozen: list[int]
    expectations: list[Expectation]
    captured_arrays: list[CapturedArray]

    def gather(self, arguments: Sequence[Tensor], guard: Guard) -> list[Tensor] | str:
        """The cells that the blueprint reads, or the reason why it does not fit them."""
        pool: list[Any] = [*arguments, *guard.tensors, *self.pinned]
        for owner, attribute, absent in self.followed:
            pool.append(getattr(pool[owner], attribute))
            if isinstance(pool[-1], Tensor) == absent:
                if attribute == "_origin":
                    return "a tensor that it writes is no longer another's data"
                return f"the grad of a {pool[owner].spec} tensor is {'no longer' if absent else 'now'} None"
        tensors = [pool[kind] for kind in self.slots]
        if [one for one, other in self.same if pool[one] is not pool[other]]:  # Lists are faster than generators.
            return "two tensors that were the same are now different"
        if [i for i in self.direct if tensors[i]._origin is not None and write_target(tensors[i]) is not tensors[i]]:
            return "a tensor that it writes is now another's data"
        if (self.pinned or self.followed) and len(set(tensors)) < len(tensors):
            return "two tensors that were different are now the same"
        try:
            strided_specs = [tensor._data.strided for tensor in tensors]
        except AttributeError:
            return "a tensor has escaped from a trace"
        if strided_specs != self.strided_specs:
            return describe_specs("a tensor that it reads", self.strided_specs, strided_specs)
        if [tensor._requires_grad for tensor in tensors] != self.required:
            return "requires_grad changed for a tensor that it reads"
        if [tensor._edge is None for tensor in tensors] != self.leaves:
            return "a tensor that it reads has gained or lost its tape"
        if [position for position in self.frozen if tensors[position]._data.shared]:
            return "a tensor that it reads now shares another library's memory"
        for group, function, expected in self.expectations:
            if (found := function(group)) is not expected and not (type(found) is type(expected) and found == expected):
                name = getattr(function, "__name__", function)
                return f"the hyperparameter {name} changed from {expected!r} to {found!r}"
        for reference, contents in self.captured_arrays:
            if (array := reference()) is not None and array.tobytes() != contents:
                return f"a NumPy array of the shape {array.shape} that it reads has changed"
        return tensors


def describe_specs(what: str, before: Sequence[StridedSpec], after: Sequence[StridedSpec]) -> str:
    old, new = next(pair for pair in zip(before, after, strict=True) if pair[0] != pair[1])
    if old.spec != new.spec:
        return f"{what} changed from {old.spec} to {new.spec}"
    return f"{what}, {new.spec}, changed its strides from {old.strides} to {new.strides}"


class Taping(NamedTuple):
    """How a call joins the outer tape."""

    backward: CompiledBackward
    results: list[int]
    leaves: list[int]
    saved_inputs: dict[int, int]
    saved_outputs: dict[int, int]
    """These two map the positions of saved values to those of the blueprint's inputs and outputs."""


@dataclass
class Effects:
    """What a call does besides computing. Cells and the blueprint's outputs are known by their positions."""

    made: list[int] = field(default_factory=list)
    data: list[tuple[int, int]] = field(default_factory=list)
    required: list[tuple[int, bool]] = field(default_factory=list)
    """Cells that end with no tape, and whether they require gradients."""
    grads: list[tuple[int, int | None]] = field(default_factory=list)
    origins: list[tuple[int, int]] = field(default_factory=list)
    """New cells that are the `data` of another."""
    errors: list[tuple[int, Exception]] = field(default_factory=list)
    taping: Taping | None = None
    rebindings: list[Rebinding] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)


@dataclass(eq=False)
class CompiledTrace:
    assumptions: Assumptions
    scalars: list[RuntimeScalar]
    blueprint: Blueprint
    effects: Effects
    result: Template

    @cached_property
    def uses_containers(self) -> bool:
        """Whether a run needs the lists and dicts among its arguments, and not only what is in them."""
        templates = [self.result, *(rebinding.key_and_value for rebinding in self.effects.rebindings)]
        slots = {kind for template in templates for kind, _ in template.leaves}
        return LeafKind.ARGUMENT in slots | {rebinding.kind for rebinding in self.effects.rebindings}

    def run(self, tensors: list[Tensor], guard: Guard, containers: Sequence[Any]) -> Any:
        effects, taping = self.effects, self.effects.taping
        inputs = [tensor._data for tensor in tensors]
        inputs += [
            number_storage(function(group), value.spec.dtype, value.spec.device)
            for group, function, value in self.scalars
        ]
        saved = {} if taping is None else {place: unchanging(inputs[i]) for place, i in taping.saved_inputs.items()}
        owned = {i for i in self.blueprint.aliases if getrefcount(inputs[i]) == _OWNED and inputs[i].exclusive()}

        outputs = self.blueprint.run(inputs, owned, self._spare_gradients(tensors))

        tensors += [new_tensor(outputs[output], None) for output in effects.made]
        if taping is not None:
            saved |= {place: outputs[i] for place, i in taping.saved_outputs.items()}
            self._join_tape(taping, tensors, [saved[place] for place in range(len(saved))])
        for position, output in effects.data:
            tensors[position]._data = outputs[output]
        for position, required in effects.required:
            tensors[position]._requires_grad, tensors[position]._edge = required, None
        for position, error in effects.errors:
            tensors[position]._requires_grad, tensors[position]._edge = True, (ErrorNode((), (), 1, error), 0)
        for position, grad in effects.grads:
            tensors[position]._grad = None if grad is None else tensors[grad]
        for position, origin in effects.origins:
            tensors[position]._origin = tensors[origin]
        for rebinding in effects.rebindings:
            rebinding.apply(tensors, guard, containers)
        for change in effects.afterwards:
            change()
        return self.result.fill(tensors, guard, containers)

    def _spare_gradients(self, tensors: Sequence[Tensor]) -> list[tuple[int, Any]]:
        """The memory of each `grad` that the run replaces and that nobody else holds, for the new one to take."""
        spare, first_made = [], len(tensors)
        for position, grad in self.effects.grads:
            if grad is not None and position < first_made <= grad and (old := tensors[position]._grad) is not None:
                storage: Any = old._data
                if getrefcount(old) == getrefcount(storage) == _OWNED and storage.exclusive():
                    spare.append((self.effects.made[grad - first_made], storage))
        return spare

    @staticmethod
    def _join_tape(taping: Taping, tensors: Sequence[Tensor], saved: Sequence[Any]) -> None:
        leaves = [tensors[position] for position in taping.leaves]
        edges = [leaf if leaf._edge is None else leaf._edge for leaf in leaves]
        specs = [leaf._data.spec for leaf in leaves]
        grad_node = CompiledNode(edges, specs, taping.backward, saved)
        for output, position in enumerate(taping.results):
            if output not in taping.backward.errors:
                tensors[position]._requires_grad, tensors[position]._edge = True, (grad_node, output)
