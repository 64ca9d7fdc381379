"""From a trace that has just ended to its `CompiledTrace`, by comparing each proxy with how it began."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from corundum.ir.graph import Input, Output, Value
from corundum.ir.spec import is_dense
from corundum.jit.assumptions import Assumptions
from corundum.jit.backward import CompiledBackward
from corundum.jit.compiled_trace import CompiledTrace, Effects, LeafKind, Rebinding, Taping, Template
from corundum.jit.guards.check import Guard
from corundum.jit.guards.tokens import scalar_token
from corundum.jit.pytree import flatten
from corundum.jit.side_effects import MISSING, Write
from corundum.jit.trace import Proxy, Trace
from corundum.jit.views import Ancestry, is_current_up_to
from corundum.modes import tracing
from corundum.tensor.tensor import Tensor
from corundum.tensor.views import STALE


class TraceFinalizer:
    """`arguments` are the call's real tensors, and `containers` the lists and dicts that the function got them in."""

    def __init__(self, trace: Trace, guard: Guard, arguments: Sequence[Tensor], containers: Sequence[Any]) -> None:
        self._trace, self._guard, self._arguments = trace, guard, arguments
        self._containers = {id(container): position for position, container in enumerate(containers)}
        self._sources = {(id(each.target), type(each)): i for i, each in reversed(list(enumerate(guard.sources)))}
        self._whole = guard.numbers.keys() | self._containers.keys()
        self._made: dict[Tensor, None] = {}
        self._outputs: dict[Value, int] = {}

    def finish(self, result: Any, writes: Sequence[Write]) -> CompiledTrace:
        trace = self._trace
        templates = [self._template(item) for item in (result, *((write.key, write.value) for write in writes))]
        for found in list(trace.by_tensor.values()):
            self._escape(found.tensor._grad)
        taped = [
            tensor
            for tensor in (*trace.by_tensor, *self._made)
            if tensor._edge is not None and self._has_new_edge(tensor)
        ]
        outside: set[Any] = {*trace.by_tensor, *(found.edge for found in trace.by_tensor.values()), *self._made}
        backward = CompiledBackward(trace, taped, outside)

        # Only now are the proxies complete: a user's `backward` may have touched further tensors.
        proxies = list(trace.by_tensor.values())
        positions = {tensor: position for position, tensor in enumerate((*trace.by_tensor, *self._made))}
        for template in templates:
            template.leaves[:] = [(kind, positions[x] if kind is LeafKind.TENSOR else x) for kind, x in template.leaves]
        effects = self._effects(proxies, positions)
        effects.rebindings = [self._rebinding(*pair) for pair in zip(writes, templates[1:], strict=True)]
        effects.errors = [(positions[taped[result]], error) for result, error in backward.errors.items()]
        assumptions = self._assumptions(proxies)
        pairs = zip(proxies, assumptions.inputs, strict=True)
        trace.graph.inputs = [Input(found.value, strided.strides, frozen) for found, (_, strided, *_, frozen) in pairs]
        trace.graph.inputs += [Input(scalar.value, ()) for scalar in trace.scalars.values()]
        if len(backward.errors) < len(taped):
            effects.taping, trace.resumable = self._taping(backward, taped, positions), True
        return CompiledTrace(assumptions, list(trace.scalars.values()), trace.graph, effects, templates[0])

    def _template(self, item: Any) -> Template:
        leaves: list[Any] = []
        treespec = flatten(item, leaves, self._whole, records=True)
        return Template(treespec, [self._leaf(leaf) for leaf in leaves])

    def _leaf(self, leaf: Any) -> tuple[LeafKind, Any]:
        if isinstance(leaf, Tensor):
            with tracing(self._trace):
                tensor = leaf._live()
            self._escape(tensor)
            return LeafKind.TENSOR, tensor
        if id(leaf) in self._containers:
            return LeafKind.ARGUMENT, self._containers[id(leaf)]
        if id(leaf) in self._guard.numbers:
            return LeafKind.GUARDED, self._guard.numbers[id(leaf)]
        fresh = isinstance(leaf, set) or (isinstance(leaf, np.ndarray) and leaf.base is None)
        if (
            self._trace.scope
            and not fresh
            and (scalar_token(leaf) is None or isinstance(leaf, slice))
            and leaf is not MISSING
        ):
            for (
                symbol
            ) in self._trace.scope.symbols:  # The object may hold symbolic numbers, where no call can fill them in.
                symbol.fix()
        return LeafKind.FRESH if fresh else LeafKind.CONSTANT, leaf

    def _escape(self, tensor: Any) -> None:
        """Note that a traced tensor outlives the call, and so does its `grad`."""
        while isinstance(tensor, Tensor) and tensor not in self._trace.by_tensor and tensor not in self._made:
            self._made[tensor] = None
            tensor = tensor._grad

    def _has_new_edge(self, tensor: Tensor) -> bool:
        found = self._trace.by_tensor.get(tensor)
        return found is None or tensor._edge is not found.edge or tensor._requires_grad != found.requires_grad

    def _output(self, value: Value) -> int:
        if value not in self._outputs:
            self._outputs[value] = len(self._trace.graph.outputs)
            self._trace.graph.outputs.append(Output(value))
        return self._outputs[value]

    def _effects(self, proxies: Sequence[Proxy], positions: dict[Tensor, int]) -> Effects:
        effects, outputs = Effects(afterwards=self._trace.afterwards), self._trace.graph.outputs
        for position, found in enumerate(proxies):
            tensor, (spec, strides) = found.tensor, found.strided
            if tensor._data is not found.value:
                replaces = tensor._data.spec == spec and is_dense(spec.shape, strides)
                effects.data.append((position, len(outputs)))
                outputs.append(Output(tensor._data, position if replaces else None))
            if tensor._edge is None and self._has_new_edge(tensor):
                effects.required.append((position, tensor._requires_grad))
            if tensor._origin is None:
                effects.unlinked.append(position)
            if tensor._grad is not found.grad:
                effects.grads.append((position, None if tensor._grad is None else positions[tensor._grad]))
        for tensor in self._made:
            effects.made.append(self._output(tensor._data))
            if tensor._edge is None and tensor._requires_grad:
                effects.required.append((positions[tensor], True))
            if tensor._grad is not None:
                effects.grads.append((positions[tensor], positions[tensor._grad]))
        self._add_views(effects, positions)
        return effects

    def _add_views(self, effects: Effects, positions: dict[Tensor, int]) -> None:
        by_id = {id(tensor): position for tensor, position in positions.items()}
        for tensor, position in positions.items():
            ancestry = Ancestry.of(tensor._origin, by_id)
            stale = tensor._origin is STALE or (ancestry and not is_current_up_to(tensor._origin, len(ancestry.path)))
            if stale:
                effects.stale.append(position)
            elif ancestry and tensor in self._made:
                effects.views.append((position, ancestry))
        # A version notes the origin that its tensor has by then, so bases come before their views.
        tensors = list(positions)
        effects.views.sort(key=lambda view: tensors[view[0]]._origin.base.depth)

    def _rebinding(self, write: Write, template: Template) -> Rebinding:
        target = write.source.target
        if id(target) in self._containers:
            return Rebinding(LeafKind.ARGUMENT, self._containers[id(target)], template)
        if (position := self._sources.get((id(target), type(write.source)))) is not None:
            return Rebinding(LeafKind.GUARDED, position, template)
        return Rebinding(LeafKind.CONSTANT, write.source, template)

    def _assumptions(self, proxies: Sequence[Proxy]) -> Assumptions:
        trace, guard = self._trace, self._guard
        pinned = [found.real for found in proxies if found.named and id(found.real) not in guard.slots]
        pool = [*self._arguments, *guard.tensors, *pinned]
        captured = range(len(self._arguments), len(pool))
        pool += [None if found is None else found.real for _, found in trace.followed]
        routes = defaultdict(list)
        for position, tensor in enumerate(pool):
            routes[id(tensor)].append(position)
        inputs = []
        for each in proxies:
            place = routes[id(each.real)][0]
            frozen = place in captured and each.tensor._data is each.value and not each.shared
            inputs.append((place, each.strided, each.requires_grad, each.edge is None, frozen))
        by_id = {id(found.tensor): position for position, found in enumerate(proxies)}
        written = [i for i, each in enumerate(proxies) if each.tensor._data is not each.value and each.tensor._origin]
        conditions = trace.hidden.finish(trace.guard_array)
        return Assumptions(
            pinned=pinned,
            followed=[(routes[id(owner.real)][0], found is None) for owner, found in trace.followed],
            written=written,
            ancestries={i: found for i in written if (found := Ancestry.of(proxies[i].tensor._origin, by_id))},
            same=[(routes[id(found.real)][0], other) for found in proxies for other in routes[id(found.real)][1:]],
            inputs=inputs,
            expectations=list(trace.expectations.values()),
            conditions=conditions,
            captured_arrays=[each for each in trace.captured_arrays.values() if each.array() is not None],
        )

    def _taping(self, backward: CompiledBackward, taped: Sequence[Tensor], positions: dict[Tensor, int]) -> Taping:
        inputs = {entry.value: position for position, entry in enumerate(self._trace.graph.inputs)}
        owners: dict[Any, int] = positions | {
            found.edge: positions[tensor] for tensor, found in self._trace.by_tensor.items()
        }
        return Taping(
            backward,
            results=[positions[tensor] for tensor in taped],
            leaves=[owners[leaf] for leaf in backward.leaves],
            saved_inputs={place: inputs[value] for place, value in enumerate(backward.saved) if value in inputs},
            saved_outputs={
                place: self._output(value) for place, value in enumerate(backward.saved) if value not in inputs
            },
        )
