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
from corundum.ir.spec import Form
from corundum.jit.backward import Backward, CompiledCall
from corundum.jit.guards.check import Guard
from corundum.jit.pytree import Outline, rebuild
from corundum.jit.side_effects import Holder, container_holder
from corundum.jit.trace import Baked, Expectation, Feed
from corundum.tensor.autograd.tape import Refusal
from corundum.tensor.constants import number_storage
from corundum.tensor.tensor import Tensor, new_cell, unchanging
from corundum.tensor.writes import written_cell

_OWNED = 3  # The references to a storage that one cell owns: that cell's, the list of inputs', and getrefcount's.


class Source(IntEnum):
    """Where a call finds a leaf of a result, or the object that a write goes to."""

    CELL = 0
    SURVEY = auto()
    ARGUMENT = auto()  # A list or a dict among the arguments.
    CONSTANT = auto()
    FRESH = auto()  # An array or a set that the function made. Each call gets its own.


class Template(NamedTuple):
    outline: Outline
    leaves: list[tuple[Source, Any]]

    def fill(self, cells: Sequence[Tensor], guard: Guard, containers: Sequence[Any]) -> Any:
        tables = cells, guard.objects, containers  # In the order of `Source`.
        leaves = [
            tables[source][key] if source < len(tables) else key.copy() if source is Source.FRESH else key
            for source, key in self.leaves
        ]
        return rebuild(self.outline, iter(leaves))


class Rebinding(NamedTuple):
    source: Source
    holder: Any
    key_and_value: Template

    def apply(self, cells: Sequence[Tensor], guard: Guard, containers: Sequence[Any]) -> None:
        holder: Holder = self.holder
        if self.source is Source.SURVEY:
            holder = guard.holders[self.holder]
        elif self.source is Source.ARGUMENT:
            holder = container_holder(containers[self.holder], "")
        holder.write(*self.key_and_value.fill(cells, guard, containers))


class Assumptions(NamedTuple):
    pinned: list[Tensor]
    followed: list[tuple[int, str, bool]]
    """For each `_grad` or `_origin` that was read, its owner in the pool, its name, and whether it was None."""
    direct: list[int]
    """The cells that were written, and were no other tensor's `data`."""
    sources: list[int]
    same: list[tuple[int, int]]
    forms: list[Form]
    required: list[bool]
    leaves: list[bool]
    stable: list[int]
    expectations: list[Expectation]
    baked: list[Baked]

    def gather(self, arguments: Sequence[Tensor], guard: Guard) -> list[Tensor] | str:
        """The cells that the blueprint reads, or the reason why it does not fit them."""
        pool: list[Any] = [*arguments, *guard.tensors, *self.pinned]
        for owner, attribute, absent in self.followed:
            pool.append(getattr(pool[owner], attribute))
            if isinstance(pool[-1], Tensor) == absent:
                if attribute == "_origin":
                    return "a tensor that it writes is no longer another's data"
                return f"the grad of a {pool[owner].spec} tensor is {'no longer' if absent else 'now'} None"
        cells = [pool[source] for source in self.sources]
        if [one for one, other in self.same if pool[one] is not pool[other]]:  # Lists are faster than generators.
            return "two tensors that were the same are now different"
        if [i for i in self.direct if cells[i]._origin is not None and written_cell(cells[i]) is not cells[i]]:
            return "a tensor that it writes is now another's data"
        if (self.pinned or self.followed) and len(set(cells)) < len(cells):
            return "two tensors that were different are now the same"
        try:
            forms = [cell._data.form for cell in cells]
        except AttributeError:
            return "a tensor has escaped from a trace"
        if forms != self.forms:
            return describe_forms("a tensor that it reads", self.forms, forms)
        if [cell._requires_grad for cell in cells] != self.required:
            return "requires_grad changed for a tensor that it reads"
        if [cell._link is None for cell in cells] != self.leaves:
            return "a tensor that it reads has gained or lost its tape"
        if [position for position in self.stable if cells[position]._data.shared]:
            return "a tensor that it reads now shares another library's memory"
        for group, function, expected in self.expectations:
            if (found := function(group)) is not expected and not (type(found) is type(expected) and found == expected):
                name = getattr(function, "__name__", function)
                return f"the hyperparameter {name} changed from {expected!r} to {found!r}"
        for reference, contents in self.baked:
            if (array := reference()) is not None and array.tobytes() != contents:
                return f"a NumPy array of the shape {array.shape} that it reads has changed"
        return cells


def describe_forms(what: str, before: Sequence[Form], after: Sequence[Form]) -> str:
    old, new = next(pair for pair in zip(before, after, strict=True) if pair[0] != pair[1])
    if old.spec != new.spec:
        return f"{what} changed from {old.spec} to {new.spec}"
    return f"{what}, {new.spec}, changed its strides from {old.strides} to {new.strides}"


class Taping(NamedTuple):
    """How a call joins the outer tape."""

    backward: Backward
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
    refusals: list[tuple[int, Exception]] = field(default_factory=list)
    taping: Taping | None = None
    rebindings: list[Rebinding] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)


@dataclass(eq=False)
class Replay:
    assumptions: Assumptions
    feeds: list[Feed]
    blueprint: Blueprint
    effects: Effects
    result: Template

    @cached_property
    def uses_containers(self) -> bool:
        """Whether a run needs the lists and dicts among its arguments, and not only what is in them."""
        templates = [self.result, *(rebinding.key_and_value for rebinding in self.effects.rebindings)]
        sources = {source for template in templates for source, _ in template.leaves}
        return Source.ARGUMENT in sources | {rebinding.source for rebinding in self.effects.rebindings}

    def run(self, cells: list[Tensor], guard: Guard, containers: Sequence[Any]) -> Any:
        effects, taping = self.effects, self.effects.taping
        inputs = [cell._data for cell in cells]
        inputs += [
            number_storage(function(group), value.spec.dtype, value.spec.device)
            for group, function, value in self.feeds
        ]
        saved = {} if taping is None else {place: unchanging(inputs[i]) for place, i in taping.saved_inputs.items()}
        owned = {i for i in self.blueprint.overwrites if getrefcount(inputs[i]) == _OWNED and inputs[i].exclusive()}

        outputs = self.blueprint.run(inputs, owned, self._spare_gradients(cells))

        cells += [new_cell(outputs[output], None) for output in effects.made]
        if taping is not None:
            saved |= {place: outputs[i] for place, i in taping.saved_outputs.items()}
            self._join_tape(taping, cells, [saved[place] for place in range(len(saved))])
        for position, output in effects.data:
            cells[position]._data = outputs[output]
        for position, required in effects.required:
            cells[position]._requires_grad, cells[position]._link = required, None
        for position, error in effects.refusals:
            cells[position]._requires_grad, cells[position]._link = True, (Refusal((), (), 1, error), 0)
        for position, grad in effects.grads:
            cells[position]._grad = None if grad is None else cells[grad]
        for position, origin in effects.origins:
            cells[position]._origin = cells[origin]
        for rebinding in effects.rebindings:
            rebinding.apply(cells, guard, containers)
        for change in effects.afterwards:
            change()
        return self.result.fill(cells, guard, containers)

    def _spare_gradients(self, cells: Sequence[Tensor]) -> list[tuple[int, Any]]:
        """The memory of each `grad` that the run replaces and that nobody else holds, for the new one to take."""
        spare, first_made = [], len(cells)
        for position, grad in self.effects.grads:
            if grad is not None and position < first_made <= grad and (old := cells[position]._grad) is not None:
                storage: Any = old._data
                if getrefcount(old) == getrefcount(storage) == _OWNED and storage.exclusive():
                    spare.append((self.effects.made[grad - first_made], storage))
        return spare

    @staticmethod
    def _join_tape(taping: Taping, cells: Sequence[Tensor], saved: Sequence[Any]) -> None:
        leaves = [cells[position] for position in taping.leaves]
        links = [leaf if leaf._link is None else leaf._link for leaf in leaves]
        specs = [leaf._data.spec for leaf in leaves]
        record = CompiledCall(links, specs, taping.backward, saved)
        for output, position in enumerate(taping.results):
            if output not in taping.backward.errors:
                cells[position]._requires_grad, cells[position]._link = True, (record, output)
