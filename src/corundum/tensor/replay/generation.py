"""From a recording to the Python that repeats it: NumPy's calls, then the same tape nodes, tensors and view links."""

from collections.abc import Callable
from typing import Any

import numpy as np

from corundum.backends.cpu.runtime.storage import unmeasured
from corundum.ir.dtypes import Array
from corundum.ir.graph import Node, Value
from corundum.ir.primitive import Kind, quiet_context
from corundum.ir.spec import dense_strides
from corundum.tensor.autograd.tape import AliasNode, GradNode, edges_behind, nodes_of
from corundum.tensor.replay.gradients import GradientRule, ReplayedNode
from corundum.tensor.replay.recording import Recording
from corundum.tensor.replay.signature import Signature
from corundum.tensor.replay.source import Call, NotReplayableError
from corundum.tensor.tensor import PrimitiveNode, Tensor, new_tensor
from corundum.tensor.views import Origin, as_view, links_from


def generate(
    signature: Signature, recording: Recording, otherwise: Call, site_for: Callable[[GradientRule], Any]
) -> Call:
    """The replay, which leaves other signatures to `otherwise`. `site_for` gives a gradient rule its `Site`."""
    source = signature.source
    source.lines.append(f"if not ({signature.guard}): return {source.constant(otherwise)}(args, kwargs)")
    _Writer(signature, recording, site_for).write()
    return source.function()


def _gives(reference: Callable[..., Any], node: Node) -> bool:
    """Whether its result is sure to be an array of the right dtype, and no scalar of NumPy's."""
    if not (isinstance(reference, np.ufunc) and (spec := node.outputs[0].spec).shape):
        return False
    return bool(reference.resolve_dtypes((*(value.spec.dtype for value in node.inputs), None))[-1] is spec.dtype)


class _Writer:
    """Each of `_array`, `_storage`, `_edge` and `_tensor` gives the replay's name for a part of the recording."""

    def __init__(self, signature: Signature, recording: Recording, site_for: Callable[[GradientRule], Any]) -> None:
        self._source, self._recording, self._site_for = signature.source, recording, site_for
        self._known: dict[Value, Array] = {}
        self._arrays: dict[Value, str] = {}
        self._storages = {value: f"s{number}" for number, value in enumerate(recording.inputs)}
        self._arguments = {id(x): f"t{number}" for number, x in enumerate(recording.stand_ins)}
        self._tensors = dict(self._arguments)
        self._nodes: dict[GradNode, str] = {}
        self._quietly = ""

    def write(self) -> None:
        several = type(result := self._recording.result) is tuple
        results = result if several else (result,)
        if not all(x is None or type(x) is Tensor for x in results):
            raise NotReplayableError
        returned = {x._data.root for x in results if x is not None}
        for node in self._recording.graph.nodes:
            self._compute(node, folds=returned.isdisjoint(node.outputs))  # A result needs memory of its own.
        edges = [x._edge for x in results if x is not None and x._edge is not None]
        for taped in sorted(nodes_of(edges_behind(edges)), key=lambda taped: taped.time):
            self._nodes[taped] = self._tape(taped)
        names = ["None" if x is None else self._tensor(x, several) for x in results]
        self._source.lines.append(
            f"return ({''.join(f'{name}, ' for name in names)})" if several else f"return {names[0]}"
        )

    def _constant(self, value: Value) -> Array | None:
        return self._known.get(value, value.constant)

    def _compute(self, node: Node, *, folds: bool) -> None:
        source, primitive, specs = self._source, node.primitive, [value.spec for value in node.outputs]
        constants = [array for array in map(self._constant, node.inputs) if array is not None]
        if folds and len(constants) == len(node.inputs):
            self._known.update(zip(node.outputs, primitive.compute(constants, specs), strict=True))
            return
        operands = list(map(self._array, node.inputs))
        if primitive.kind is Kind.VIEW:
            names = [source.call(primitive.reference, *operands)]
        elif primitive.widens(value.spec.dtype for value in node.inputs):
            outputs = source.call(primitive.compute, f"[{', '.join(operands)}]", source.constant(specs))
            names = [f"{outputs}[{position}]" for position in range(len(specs))]
        else:
            run = self._quietly = self._quietly or source.variable(f"{source.constant(quiet_context)}().run")
            result = f"{run}({', '.join([source.constant(primitive.reference), *operands])})"
            names = [source.variable(result)]
            if not _gives(primitive.reference, node):
                results = names if len(specs) == 1 else [f"{names[0]}[{position}]" for position in range(len(specs))]
                names = [
                    source.variable(f"{run}({source.constant(np.asarray)}, {each}, {source.constant(spec.dtype)})")
                    for each, spec in zip(results, specs, strict=True)
                ]
        self._arrays.update(zip(node.outputs, names, strict=True))

    def _array(self, value: Value) -> str:
        if value not in self._arrays:
            if (array := self._constant(value)) is not None:
                self._arrays[value] = self._source.constant(array)
            else:
                storage = self._storages[value]
                self._arrays[value] = self._source.variable(
                    f"{storage}.memory if {storage}.writer is None else {storage}.array"
                )
        return self._arrays[value]

    def _storage(self, value: Value) -> str:
        if value not in self._storages:
            self._storages[value] = self._source.call(unmeasured, self._array(value), self._source.constant(value.spec))
        return self._storages[value]

    def _edge(self, edge: Any) -> str:
        if isinstance(edge, tuple):
            return f"({self._nodes[edge[0]]}, {edge[1]})"
        if edge is None:
            return "None"
        if (argument := self._arguments.get(id(edge))) is None:
            raise NotReplayableError  # The function has made a leaf.
        return f"{argument} if {argument}._edge is None else {argument}._edge"

    def _tape(self, node: GradNode) -> str:
        source = self._source
        common = f"[{', '.join(map(self._edge, node.edges))}]", source.constant(node.specs), str(node.output_count)
        if type(node) is AliasNode:
            return source.call(AliasNode, *common, "()")
        if type(node) is not PrimitiveNode:
            raise NotReplayableError
        primitive, inputs, outputs = node.saved
        saved = source.constant(primitive), self._saved(inputs), self._saved(outputs)
        name = source.call(ReplayedNode, *common, f"({', '.join(saved)})")
        source.lines.append(f"{name}.site = {source.constant(self._site_for(GradientRule(node)))}")
        return name

    def _saved(self, items: list[Any]) -> str:
        if isinstance(items[0], Value):
            return f"[{', '.join(map(self._storage, items))}]"
        return self._source.constant(items)

    def _tensor(self, x: Tensor, among_others: bool) -> str:
        if id(x) not in self._tensors:
            name = self._tensors[id(x)] = self._source.call(new_tensor, self._storage(x._data), "None")
            if x._requires_grad:
                edge = self._edge(x if x._edge is None else x._edge)
                self._source.lines.append(f"{name}._requires_grad, {name}._edge = True, {edge}")
            if x._origin is not None:
                self._link(name, x, among_others)
        return self._tensors[id(x)]

    def _link(self, name: str, view: Tensor, among_others: bool) -> None:
        if type(origin := view._origin) is not Origin:
            raise NotReplayableError
        bases = [self._arguments.get(id(link.base.tensor())) for link in links_from(origin)]
        if bases[0] is not None:
            self._source.call(as_view, name, bases[0], self._source.constant(origin.op))
        # A view of a tensor that nobody else can reach needs no link, unless a reshape of it would count as a copy.
        elif any(bases) or among_others or origin.logical_strides() != dense_strides(view._data.spec.shape):
            raise NotReplayableError
