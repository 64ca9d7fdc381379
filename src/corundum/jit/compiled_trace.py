"""A finished trace: what it assumed, its blueprint, and the writes that follow a successful run.

A call's `tensors` are the blueprint's inputs, and then the new tensors that it makes.
"""

from _thread import RLock  # The public name is a function in Python round this class.
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import partial
from typing import Any, NamedTuple

from corundum.compiler.blueprint import Blueprint
from corundum.interrupts import DeferredSignals
from corundum.ir.graph import Graph
from corundum.ir.symbolic.evaluation import Values
from corundum.jit.assumptions import Assumptions
from corundum.jit.backward import CompiledBackward, CompiledNode, blueprint_of
from corundum.jit.guards.check import Guard
from corundum.jit.locking import Claim, claims, mutex
from corundum.jit.pytree import TreeSpec, rebuild
from corundum.jit.side_effects import Source, container_source
from corundum.jit.trace import RuntimeScalar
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
        self._written = sorted(position for position in changed if position < len(assumptions.inputs))
        self._reads_only = not (self._written or effects.rebindings or effects.afterwards)
        self._only_makes = effects == Effects(effects.made)
        self.needs_claim = bool(scalars) or not self._reads_only
        """Otherwise a run needs nothing but the storages that were gathered, which cannot change."""
        is_tensor = result.treespec is None and result.leaves[0][0] is LeafKind.TENSOR
        self._returned: int | None = result.leaves[0][1] if is_tensor else None
        """The position of the result, if that is one tensor."""
        templates = [result, *(rebinding.key_and_value for rebinding in effects.rebindings)]
        kinds = {kind for template in templates for kind, _ in template.leaves}
        self.uses_containers = LeafKind.ARGUMENT in kinds | {rebinding.kind for rebinding in effects.rebindings}
        """Whether a run needs the lists and dicts among its arguments, and not only what is in them."""

    def use(self, planned: Blueprint | Callable[[], Blueprint]) -> None:
        self._planned = planned
        self.loaded = planned if isinstance(planned, Blueprint) and planned.is_loaded else None
        """The blueprint, once nothing is left to compile."""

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
        self.loaded = self.blueprint

    def retained(self) -> Mapping[object, int]:
        return self._planned.retained() if isinstance(self._planned, Blueprint) else {}

    def footprint(self, tensors: Sequence[Tensor], guard: Guard) -> tuple[list[Hashable], list[Hashable]]:
        """The identities of the tensors and Python objects that a run reads, and of those that it changes."""
        rebound = (guard.sources[each.source] for each in self.effects.rebindings if each.kind is LeafKind.GUARDED)
        bases = (link.base.tensor() for i in self.assumptions.written for link in links_from(tensors[i]._origin))
        return [*map(id, tensors), *guard.identities()], [
            *(id(tensors[i]) for i in self._written),
            *(id(base) for base in bases if base is not None),
            *(each for source in rebound for each in source.identities()),
        ]

    def run(
        self, tensors: list[Tensor], inputs: list[Any], guard: Guard, containers: Sequence[Any], claim: Claim
    ) -> Any:
        """`inputs` are the storages of `tensors`. `claim` is released as soon as that is safe."""
        if claims and not claim.alone:  # An argument may be a snapshot of what another thread's step is still writing.
            _wait_for(inputs)
        for group, function, value in self.scalars:
            inputs.append(number_storage(function(group), value.spec.dtype, value.spec.device))
        if self._reads_only:
            claim.release()
            outputs = (self.loaded or self.blueprint).run(inputs)
            for output in self.effects.made:
                tensors.append(new_tensor(outputs[output], None))  # noqa: PERF401
            if not self._only_makes:
                self._commit(tensors, outputs, self._saved(inputs), (), guard, containers)
        else:
            self._update(tensors, inputs, guard, containers, claim)
        return self.result.fill(tensors, guard, containers) if self._returned is None else tensors[self._returned]

    def _update(
        self, tensors: list[Tensor], inputs: list[Any], guard: Guard, containers: Sequence[Any], claim: Claim
    ) -> None:
        """A run that writes, and so keeps its claim to the end."""
        blueprint, saved, scalars = self.blueprint, self._saved(inputs), inputs[len(tensors) :]
        inputs.clear()  # A storage can be donated only if its tensor alone holds it.
        if not self.loaded:
            self.load()
        views = [(tensors[i], i in self._taped) for i in self.assumptions.written if tensors[i]._origin is not None]
        checked = check_written_views(views) if views else ()
        with DeferredSignals():
            with (writer := RLock()):
                donated = {i for i in blueprint.aliases if _donate(tensors[i], writer)}
                spare = self._donated_gradients(tensors, writer) if self.effects.grads else ()
                outputs = blueprint.run([tensor._data for tensor in tensors] + scalars, donated, spare)
            tensors += [new_tensor(outputs[output], None) for output in self.effects.made]
            with mutex:
                self._commit(tensors, outputs, saved, checked, guard, containers)
                claim.release()

    def _saved(self, inputs: Sequence[Any]) -> dict[int, Any]:
        """Those that the backward pass reads."""
        taping = self.effects.taping
        return {place: unchanging(inputs[i]) for place, i in taping.saved_inputs.items()} if taping else {}

    def _commit(
        self,
        tensors: list[Tensor],
        outputs: list[Any],
        saved: dict[int, Any],
        views: Sequence[WrittenView],
        guard: Guard,
        containers: Sequence[Any],
    ) -> None:
        """Replay the function's writes."""
        effects, taping = self.effects, self.effects.taping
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


def _wait_for(storages: Sequence[Any]) -> None:
    for storage in storages:
        storage.wait()


def _donate(tensor: Tensor, writer: Any) -> bool:
    """Whether a run may overwrite this tensor's memory. A thread that gets hold of it later waits for `writer`."""
    tensor._data.writer = writer
    return is_sole_owner(tensor, "_data") and tensor._data.exclusive()
