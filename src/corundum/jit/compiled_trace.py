"""A finished trace: what it assumed, its blueprint, and the writes that follow a successful run.

A call has a *pool* of tensors: its arguments, those that the guard found, those that the trace met in some other way,
and those that it reached through another's `grad`. The call's `tensors` are the blueprint's inputs, picked
from the pool, and then the new tensors that it makes.
"""

from _thread import RLock  # The public name is a function in Python round this class.
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cached_property, partial
from typing import Any, NamedTuple

from corundum.compiler.blueprint import Blueprint
from corundum.interrupts import DeferredSignals
from corundum.ir.graph import Graph
from corundum.ir.spec import StridedSpec
from corundum.ir.symbolic.evaluation import Values
from corundum.jit.backward import CompiledBackward, CompiledNode, blueprint_of
from corundum.jit.guards.check import Guard
from corundum.jit.guards.hidden import Condition
from corundum.jit.locking import Claim, mutex
from corundum.jit.pytree import TreeSpec, rebuild
from corundum.jit.side_effects import Source, container_source
from corundum.jit.trace import CapturedArray, Expectation, RuntimeScalar
from corundum.jit.views import Ancestry, WrittenView, check_written_views, write_views_back
from corundum.locks import lock_for
from corundum.ownership import is_sole_owner
from corundum.tensor.autograd.tape import ErrorNode
from corundum.tensor.constants import number_storage
from corundum.tensor.tensor import Tensor, new_tensor, unchanging
from corundum.tensor.views import invalidate, links_from, retire, unlink


class LeafKind(IntEnum):
    """Where a call finds a leaf of a result, or the object that a write goes to."""

    TENSOR = 0
    GUARDED = auto()
    ARGUMENT = auto()  # A list or a dict among the arguments.
    CONSTANT = auto()
    FRESH = auto()  # An array or a set that the function made. Each call gets its own.


_TENSOR = LeafKind.TENSOR  # Looking up an enum's member is slow.


class Template(NamedTuple):
    treespec: TreeSpec
    leaves: list[tuple[LeafKind, Any]]

    def fill(self, tensors: Sequence[Tensor], guard: Guard, containers: Sequence[Any]) -> Any:
        if self.treespec is None and self.leaves[0][0] is _TENSOR:  # The usual result.
            return tensors[self.leaves[0][1]]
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
    followed: list[tuple[int, bool]]
    """For each `grad` that was read, its owner in the pool, and whether it was None."""
    written: list[int]
    ancestries: dict[int, Ancestry]
    """For those of the `written` that were views of other inputs."""
    slots: list[int]
    same: list[tuple[int, int]]
    strided_specs: list[StridedSpec]
    required: list[bool]
    leaves: list[bool]
    frozen: list[int]
    expectations: list[Expectation]
    conditions: list[Condition]
    captured_arrays: list[CapturedArray]

    def gather(self, arguments: Sequence[Tensor], guard: Guard) -> list[Tensor] | str:
        """The tensors that the blueprint reads, or the reason why it does not fit them."""
        pool: list[Any] = [*arguments, *guard.tensors, *self.pinned]
        for owner, absent in self.followed:
            pool.append(pool[owner]._grad)
            if (pool[-1] is None) != absent:
                return f"the grad of a {pool[owner].spec} tensor is {'no longer' if absent else 'now'} None"
        tensors = [pool[slot] for slot in self.slots]
        for one, other in self.same:
            if pool[one] is not pool[other]:
                return "two tensors that were the same are now different"
        if self.written and (reason := self._other_views(tensors)):
            return reason
        if (self.pinned or self.followed) and len(set(tensors)) < len(tensors):
            return "two tensors that were different are now the same"
        try:
            if not self._are_unchanged(tensors) and (reason := self._misfit(tensors)):
                return reason
        except AttributeError:
            return "a tensor has escaped from a trace"
        for group, function, expected in self.expectations:
            if (found := function(group)) is not expected and not (type(found) is type(expected) and found == expected):
                name = getattr(function, "__name__", function)
                return f"the hyperparameter {name} changed from {expected!r} to {found!r}"
        for read, value, reason in self.conditions:
            if read() != value:
                return reason
        for reference, contents in self.captured_arrays:
            if (array := reference()) is not None and array.tobytes() != contents:
                return f"a NumPy array of the shape {array.shape} that it reads has changed"
        return tensors

    def _other_views(self, tensors: Sequence[Tensor]) -> str | None:
        if (views := [i for i in self.written if tensors[i]._origin is not None]) or self.ancestries:
            by_id = {id(tensor): position for position, tensor in enumerate(tensors)}
            if {i: found for i in views if (found := Ancestry.of(tensors[i]._origin, by_id))} != self.ancestries:
                return "a tensor that it writes is now, or is no longer, this view of another that it uses"
        return None

    def _are_unchanged(self, tensors: Sequence[Tensor]) -> bool:
        """Whether `_misfit` has nothing to find. One pass, as a large model's tensors have left the caches."""
        for tensor, strided, required, leaf in zip(tensors, self.strided_specs, self.required, self.leaves):  # noqa: B905
            data = tensor._data
            if data.strided is not strided or data.shared:
                return False
            if tensor._requires_grad is not required or (tensor._edge is None) is not leaf:
                return False
        return True

    def _misfit(self, tensors: Sequence[Tensor]) -> str | None:
        strided_specs = [tensor._data.strided for tensor in tensors]
        if strided_specs != self.strided_specs:
            return describe_specs("a tensor that it reads", self.strided_specs, strided_specs)
        self.strided_specs[:] = strided_specs  # The very same objects are found unchanged next time.
        if [tensor._requires_grad for tensor in tensors] != self.required:
            return "requires_grad changed for a tensor that it reads"
        if [tensor._edge is None for tensor in tensors] != self.leaves:
            return "a tensor that it reads has gained or lost its tape"
        if any(tensors[position]._data.shared for position in self.frozen):
            return "a tensor that it reads now shares another library's memory"
        return None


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
    """What a call does besides computing. Tensors and the blueprint's outputs are known by their positions."""

    made: list[int] = field(default_factory=list)
    data: list[tuple[int, int]] = field(default_factory=list)
    required: list[tuple[int, bool]] = field(default_factory=list)
    """Tensors that end with no tape, and whether they require gradients."""
    grads: list[tuple[int, int | None]] = field(default_factory=list)
    views: list[tuple[int, Ancestry]] = field(default_factory=list)
    """New tensors that are views of another."""
    unlinked: list[int] = field(default_factory=list)
    stale: list[int] = field(default_factory=list)
    """Views whose bases changed after they were taken."""
    errors: list[tuple[int, Exception]] = field(default_factory=list)
    taping: Taping | None = None
    rebindings: list[Rebinding] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)


class CompiledTrace:
    def __init__(
        self, assumptions: Assumptions, scalars: list[RuntimeScalar], graph: Graph, effects: Effects, result: Template
    ) -> None:
        self.assumptions, self.scalars, self.effects, self.result = assumptions, scalars, effects, result
        self.values: Values = ()
        """Those of the symbols, if it is one call's case of a `SymbolicTrace`."""
        self.use(partial(blueprint_of, graph))
        self._taped = {position for position, _ in (*effects.required, *effects.errors)}
        """The tensors whose place on the tape changes."""
        self._taped.update(effects.taping.results if effects.taping else ())
        changed = self._taped.union(position for position, _ in (*effects.data, *effects.grads))
        self._written = sorted(position for position in changed if position < len(assumptions.slots))
        self._reads_only = not (self._written or effects.rebindings or effects.afterwards)

    def use(self, planned: Blueprint | Callable[[], Blueprint]) -> None:
        self._planned, self.loaded = planned, isinstance(planned, Blueprint) and planned.is_loaded

    @property
    def blueprint(self) -> Blueprint:
        """It is planned on first use, by one thread."""
        if not isinstance(self._planned, Blueprint):
            with lock_for(self):
                if not isinstance(self._planned, Blueprint):
                    self._planned = self._planned()
        return self._planned

    def load(self) -> None:
        self.blueprint.load()
        self.loaded = True

    def retained(self) -> Mapping[object, int]:
        return self._planned.retained() if isinstance(self._planned, Blueprint) else {}

    def written(self, tensors: Sequence[Tensor], guard: Guard) -> list[Hashable]:
        """The identities of the tensors and Python objects that a run changes."""
        rebound = (guard.sources[each.source] for each in self.effects.rebindings if each.kind is LeafKind.GUARDED)
        bases = (link.base.tensor() for i in self.assumptions.written for link in links_from(tensors[i]._origin))
        return [
            *(id(tensors[i]) for i in self._written),
            *(id(base) for base in bases if base is not None),
            *(each for source in rebound for each in source.identities()),
        ]

    @cached_property
    def uses_containers(self) -> bool:
        """Whether a run needs the lists and dicts among its arguments, and not only what is in them."""
        templates = [self.result, *(rebinding.key_and_value for rebinding in self.effects.rebindings)]
        kinds = {kind for template in templates for kind, _ in template.leaves}
        return LeafKind.ARGUMENT in kinds | {rebinding.kind for rebinding in self.effects.rebindings}

    def run(self, tensors: list[Tensor], guard: Guard, containers: Sequence[Any], claim: Claim) -> Any:
        """`claim` is granted for this call, and is released as soon as that is safe."""
        if not claim.alone:  # An argument may be a snapshot of a tensor that another thread's step is still writing.
            for tensor in tensors:
                tensor._data.wait()
        blueprint, taping = self.blueprint, self.effects.taping
        scalars = []
        for group, function, value in self.scalars:
            scalars.append(number_storage(function(group), value.spec.dtype, value.spec.device))
        saved = {} if taping is None else _saved_inputs(taping, [tensor._data for tensor in tensors] + scalars)
        if self._reads_only:
            inputs = [tensor._data for tensor in tensors] + scalars
            claim.release()
            self._commit(tensors, blueprint.run(inputs), saved, (), guard, containers)
        else:
            if not self.loaded:
                self.load()
            views = [(tensors[i], i in self._taped) for i in self.assumptions.written if tensors[i]._origin is not None]
            checked = check_written_views(views) if views else ()
            with DeferredSignals():
                with (writer := RLock()):
                    donated = {i for i in blueprint.aliases if _donate(tensors[i], writer)}
                    spare = self._donated_gradients(tensors, writer) if self.effects.grads else ()
                    outputs = blueprint.run([tensor._data for tensor in tensors] + scalars, donated, spare)
                with mutex:
                    self._commit(tensors, outputs, saved, checked, guard, containers)
                    claim.release()
        return self.result.fill(tensors, guard, containers)

    def _commit(
        self,
        tensors: list[Tensor],
        outputs: list[Any],
        saved: dict[int, Any],
        views: Sequence[WrittenView],
        guard: Guard,
        containers: Sequence[Any],
    ) -> None:
        """Make the new tensors, and replay the function's writes."""
        effects, taping = self.effects, self.effects.taping
        for output in effects.made:
            tensors.append(new_tensor(outputs[output], None))  # noqa: PERF401
        if taping is not None:
            saved |= {place: outputs[i] for place, i in taping.saved_outputs.items()}
            self._join_tape(taping, tensors, [saved[place] for place in range(len(saved))])
        for position, output in effects.data:
            tensor = tensors[position]
            tensor._data = outputs[output]
            if tensor._version is not None:
                retire(tensor)
        for position, required in effects.required:
            tensors[position]._requires_grad, tensors[position]._edge = required, None
        for position, error in effects.errors:
            tensors[position]._requires_grad, tensors[position]._edge = True, (ErrorNode((), (), 1, error), 0)
        for position, grad in effects.grads:
            tensors[position]._grad = None if grad is None else tensors[grad]
        if views:
            write_views_back(views, {id(tensors[i]) for i in self.assumptions.written})
        for position, ancestry in effects.views:
            tensors[position]._origin = ancestry.origin(tensors)
        for position in effects.unlinked:
            unlink(tensors[position])
        for position in effects.stale:
            invalidate(tensors[position])
        for rebinding in effects.rebindings:
            rebinding.apply(tensors, guard, containers)
        for change in effects.afterwards:
            change()

    def _donated_gradients(self, tensors: Sequence[Tensor], writer: Any) -> list[tuple[int, Any]]:
        """The memory of each `grad` that the run replaces and that nobody else holds, for the new one to take."""
        spare, first_made = [], len(tensors)
        for position, grad in self.effects.grads:
            if grad is not None and position < first_made <= grad and (owner := tensors[position])._grad is not None:
                owner._grad._data.writer = writer
                if is_sole_owner(owner, "_grad") and _donate(owner._grad, writer):
                    spare.append((self.effects.made[grad - first_made], owner._grad._data))
        return spare

    def _join_tape(self, taping: Taping, tensors: Sequence[Tensor], saved: Sequence[Any]) -> None:
        leaves = [tensors[position] for position in taping.leaves]
        edges = [leaf if leaf._edge is None else leaf._edge for leaf in leaves]
        specs = [leaf._data.spec for leaf in leaves]
        grad_node = CompiledNode(edges, specs, taping.backward, saved, self.values)
        for output, position in enumerate(taping.results):
            if output not in taping.backward.errors:
                tensors[position]._requires_grad, tensors[position]._edge = True, (grad_node, output)


def _saved_inputs(taping: Taping, inputs: Sequence[Any]) -> dict[int, Any]:
    return {place: unchanging(inputs[position]) for place, position in taping.saved_inputs.items()}


def _donate(tensor: Tensor, writer: Any) -> bool:
    """Whether a run may overwrite this tensor's memory. A thread that gets hold of it later waits for `writer`."""
    tensor._data.writer = writer
    return is_sole_owner(tensor, "_data") and tensor._data.exclusive()
