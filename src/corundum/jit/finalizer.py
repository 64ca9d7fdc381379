"""From a trace that has just ended to its `Replay`, by comparing each stand-in with how it began."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from corundum.ir.graph import Input, Output, Value
from corundum.ir.spec import is_dense
from corundum.jit.backward import Backward, blueprint_of
from corundum.jit.compiled_trace import Assumptions, Effects, Rebinding, Replay, Source, Taping, Template
from corundum.jit.guards.check import Guard
from corundum.jit.pytree import flatten
from corundum.jit.side_effects import Write
from corundum.jit.trace import StandIn, Trace
from corundum.modes import tracing
from corundum.tensor.tensor import Tensor


class Recording:
    """`arguments` are the call's real tensors, and `containers` the lists and dicts that the function got them in."""

    def __init__(self, trace: Trace, guard: Guard, arguments: Sequence[Tensor], containers: Sequence[Any]) -> None:
        self._trace, self._guard, self._arguments = trace, guard, arguments
        self._containers = {id(container): position for position, container in enumerate(containers)}
        self._made: dict[Tensor, None] = {}
        self._outputs: dict[Value, int] = {}

    def finish(self, result: Any, writes: Sequence[Write]) -> Replay:
        trace = self._trace
        templates = [self._template(item) for item in (result, *((write.key, write.value) for write in writes))]
        for found in list(trace.by_cell.values()):
            self._escape(found.cell._grad)
        taped = [cell for cell in (*trace.by_cell, *self._made) if cell._link is not None and self._relinked(cell)]
        outside: set[Any] = {*trace.by_cell, *(found.link for found in trace.by_cell.values()), *self._made}
        backward = Backward(trace, taped, outside)

        # Only now are the stand-ins complete: a user's `backward` may have touched further tensors.
        stand_ins = list(trace.by_cell.values())
        positions = {cell: position for position, cell in enumerate((*trace.by_cell, *self._made))}
        for template in templates:
            template.leaves[:] = [(kind, positions[x] if kind is Source.CELL else x) for kind, x in template.leaves]
        effects = self._effects(stand_ins, positions)
        effects.rebindings = [self._rebinding(*pair) for pair in zip(writes, templates[1:], strict=True)]
        effects.refusals = [(positions[taped[result]], error) for result, error in backward.errors.items()]
        assumptions = self._assumptions(stand_ins)
        stable = set(assumptions.stable)
        trace.graph.inputs = [Input(found.value, found.form.strides, i in stable) for i, found in enumerate(stand_ins)]
        trace.graph.inputs += [Input(feed.value, ()) for feed in trace.feeds.values()]
        if len(backward.errors) < len(taped):
            effects.taping, trace.resumable = self._taping(backward, taped, positions), True
        return Replay(assumptions, list(trace.feeds.values()), blueprint_of(trace.graph), effects, templates[0])

    def _template(self, item: Any) -> Template:
        leaves: list[Any] = []
        whole: Container[int] = self._guard.numbers.keys() | self._containers.keys()
        outline = flatten(item, leaves, whole, records=True)
        return Template(outline, [self._source(leaf) for leaf in leaves])

    def _source(self, leaf: Any) -> tuple[Source, Any]:
        if isinstance(leaf, Tensor):
            with tracing(self._trace):
                cell = leaf._live()
            self._escape(cell)
            return Source.CELL, cell
        if id(leaf) in self._containers:
            return Source.ARGUMENT, self._containers[id(leaf)]
        if id(leaf) in self._guard.numbers:
            return Source.SURVEY, self._guard.numbers[id(leaf)]
        fresh = isinstance(leaf, set) or (isinstance(leaf, np.ndarray) and leaf.base is None)
        return Source.FRESH if fresh else Source.CONSTANT, leaf

    def _escape(self, cell: Any) -> None:
        """Note that a traced cell outlives the call, and so does its `grad`."""
        while isinstance(cell, Tensor) and cell not in self._trace.by_cell and cell not in self._made:
            self._made[cell] = None
            cell = cell._grad

    def _relinked(self, cell: Tensor) -> bool:
        found = self._trace.by_cell.get(cell)
        return found is None or cell._link is not found.link or cell._requires_grad != found.requires_grad

    def _output(self, value: Value) -> int:
        if value not in self._outputs:
            self._outputs[value] = len(self._trace.graph.outputs)
            self._trace.graph.outputs.append(Output(value))
        return self._outputs[value]

    def _effects(self, stand_ins: Sequence[StandIn], positions: dict[Tensor, int]) -> Effects:
        effects, outputs = Effects(afterwards=self._trace.afterwards), self._trace.graph.outputs
        for position, found in enumerate(stand_ins):
            cell, (spec, strides) = found.cell, found.form
            if cell._data is not found.value:
                replaces = cell._data.spec == spec and is_dense(spec.shape, strides)
                effects.data.append((position, len(outputs)))
                outputs.append(Output(cell._data, position if replaces else None))
            if cell._link is None and self._relinked(cell):
                effects.required.append((position, cell._requires_grad))
            if cell._grad is not found.grad:
                effects.grads.append((position, None if cell._grad is None else positions[cell._grad]))
        for cell in self._made:
            effects.made.append(self._output(cell._data))
            if cell._link is None and cell._requires_grad:
                effects.required.append((positions[cell], True))
            if cell._grad is not None:
                effects.grads.append((positions[cell], positions[cell._grad]))
            if isinstance(cell._origin, Tensor) and cell._origin in positions:
                effects.origins.append((positions[cell], positions[cell._origin]))
        return effects

    def _rebinding(self, write: Write, template: Template) -> Rebinding:
        target = write.holder.target
        if id(target) in self._containers:
            return Rebinding(Source.ARGUMENT, self._containers[id(target)], template)
        for position, holder in enumerate(self._guard.holders):
            if holder.target is target and type(holder) is type(write.holder):
                return Rebinding(Source.SURVEY, position, template)
        return Rebinding(Source.CONSTANT, write.holder, template)

    def _assumptions(self, stand_ins: Sequence[StandIn]) -> Assumptions:
        trace, guard = self._trace, self._guard
        pinned = [found.real for found in stand_ins if found.named and id(found.real) not in guard.slots]
        pool = [*self._arguments, *guard.tensors, *pinned]
        captured = range(len(self._arguments), len(pool))
        pool += [None if found is None else found.real for _, _, found in trace.followed]
        routes = defaultdict(list)
        for position, tensor in enumerate(pool):
            routes[id(tensor)].append(position)
        sources = [routes[id(found.real)][0] for found in stand_ins]
        return Assumptions(
            pinned=pinned,
            followed=[(routes[id(owner.real)][0], name, found is None) for owner, name, found in trace.followed],
            direct=[
                position
                for position, found in enumerate(stand_ins)
                if found.cell._data is not found.value and not isinstance(found.cell._origin, Tensor)
            ],
            sources=sources,
            same=[(routes[id(found.real)][0], other) for found in stand_ins for other in routes[id(found.real)][1:]],
            forms=[found.form for found in stand_ins],
            required=[found.requires_grad for found in stand_ins],
            leaves=[found.link is None for found in stand_ins],
            stable=[
                position
                for position, found in enumerate(stand_ins)
                if sources[position] in captured and found.cell._data is found.value and not found.shared
            ],
            expectations=list(trace.expectations.values()),
            baked=[baked for baked in trace.baked if baked.array() is not None],
        )

    def _taping(self, backward: Backward, taped: Sequence[Tensor], positions: dict[Tensor, int]) -> Taping:
        inputs = {entry.value: position for position, entry in enumerate(self._trace.graph.inputs)}
        owners: dict[Any, int] = positions | {
            found.link: positions[cell] for cell, found in self._trace.by_cell.items()
        }
        return Taping(
            backward,
            results=[positions[cell] for cell in taped],
            leaves=[owners[leaf] for leaf in backward.leaves],
            saved_inputs={place: inputs[value] for place, value in enumerate(backward.saved) if value in inputs},
            saved_outputs={
                place: self._output(value) for place, value in enumerate(backward.saved) if value not in inputs
            },
        )
