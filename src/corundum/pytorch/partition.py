"""Cutting Dynamo's graph into segments that corundum runs, with what it cannot do left between them."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import getitem
from typing import Any

import torch
from torch import fx

from corundum.pytorch import dynamo
from corundum.pytorch.aliasing import GraphBuilder
from corundum.pytorch.errors import RecordingError
from corundum.pytorch.fallback import Fallback, report
from corundum.pytorch.graph import leaves_of
from corundum.pytorch.recorder import Recorder
from corundum.pytorch.results import Results
from corundum.pytorch.segment import Operand, Segment
from corundum.pytorch.shapes import ShapeInference
from corundum.pytorch.sizes import SYMBOLIC, expression_of
from corundum.pytorch.support import objection_to

_VARYING = torch.Tensor, *SYMBOLIC
_ON_THE_TAPE = frozenset(["requires_grad_", "retain_grad", "register_hook", "register_post_accumulate_grad_hook"])


def partition(module: fx.GraphModule, freezing: bool) -> Callable[..., Any]:
    """A function that does what `module` does."""
    for node in filter(dynamo.is_transform, module.graph.nodes):
        reason = "the whole graph stays with it, as it needs PyTorch's own tape"
        report([Fallback(dynamo.name_of(node), reason, dynamo.source_of(node))])
        return module.forward  # type: ignore[no-any-return]
    partitioner = _Partitioner(module, freezing)
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        partitioned = partitioner.partitioned()
    report(partitioner.fallbacks)
    return partitioned.forward  # type: ignore[no-any-return]


def _follows(node: fx.Node) -> bool:
    """Whether it stays in PyTorch but cuts nothing, as it may as well run after the segment."""
    return dynamo.sets_gradient_mode(node) or dynamo.only_checks(node)


def _mapped(function: Callable[[Any], Any], item: Any) -> Any:
    return tuple(_mapped(function, part) for part in item) if isinstance(item, list | tuple) else function(item)


class _Partitioner:
    def __init__(self, module: fx.GraphModule, freezing: bool) -> None:
        self._module, self._freezing, self._graph = module, freezing, fx.Graph()
        self._values: dict[fx.Node, Any] = {}
        """Fake tensors and symbolic numbers."""
        self._new: dict[fx.Node, Any] = {}
        self._ready: dict[int, tuple[Any, fx.Node, Operand]] = {}
        """By their ids, the values that the new graph has so far."""
        self._line = ""
        inference = ShapeInference(dynamo.fake_mode_of(module.graph))
        self._recorder = Recorder(inference, lambda: self._line, reads_values=False)
        self.fallbacks: list[Fallback] = []

    def partitioned(self) -> fx.GraphModule:
        *nodes, output = self._module.graph.nodes
        for node in [x for x in nodes if x.op in ("placeholder", "get_attr")] + [*filter(dynamo.reads_a_float, nodes)]:
            self._keep(node)
        pending = [node for node in nodes if node not in self._new]
        while pending:
            count = self._take_segment(pending)
            for node in pending[count : count + 1]:
                self._values.pop(node, None)
                if dynamo.switches_mode(node):  # So that the recorder sees its effect.
                    self._values[node] = dynamo.call(node, self._values)
                self._keep(node)
            pending = pending[count + 1 :]
        self._keep(output)
        return fx.GraphModule(self._module, self._graph)

    def _keep(self, node: fx.Node) -> None:
        self._new[node] = new = self._graph.node_copy(node, self._new.__getitem__)
        example = dynamo.example_of(node)
        self._offer(self._values.setdefault(node, example), example, new, node)

    def _offer(self, value: Any, example: Any, new: fx.Node, node: fx.Node) -> None:
        if isinstance(value, list | tuple):
            for position, parts in enumerate(zip(value, example, strict=True)):
                self._offer(*parts, self._graph.call_function(getitem, (new, position)), node)
        elif isinstance(value, _VARYING) and id(value) not in self._ready:
            parameter = node.op == "placeholder" and isinstance(example, torch.nn.Parameter)
            buffer = node.op == "placeholder" and not parameter and dynamo.is_module_state(node)
            self._ready[id(value)] = value, new, Operand(getattr(example, "requires_grad", False), parameter, buffer)

    def _take_segment(self, nodes: Sequence[fx.Node]) -> int:
        """Add as many of these nodes as corundum can do, and give their number."""
        count, gradients = len(nodes), torch.is_grad_enabled()
        while (recorded := self._record(nodes[:count])) < count:  # Again, as the one that failed may have written.
            count = recorded
            torch.set_grad_enabled(gradients)
        builder = self._recorder.builder
        if any("." in node.operator or node.operator == "constant" for node in builder.nodes):
            self._add_segment(nodes[:count], builder)
        else:  # Arithmetic on sizes, at most.
            for node in nodes[:count]:
                del self._values[node]
                self._keep(node)
        return count

    def _record(self, nodes: Sequence[fx.Node]) -> int:
        self._recorder.builder = GraphBuilder(self._definition)
        for position, node in enumerate(nodes):
            # A hook must see all uses of its tensor, so that has to be one of PyTorch's from the start.
            if dynamo.switches_mode(node) or any(dynamo.name_of(user) in _ON_THE_TAPE for user in node.users):
                return position
            self._line, name = dynamo.source_of(node), dynamo.name_of(node)
            try:
                self._values[node] = None if dynamo.only_checks(node) else self._recorded(node, name)
            except RecordingError as error:
                self.fallbacks.append(Fallback(error.operator, error.reason, self._line))
                return position
            except Exception as error:  # Dynamo has run it, so PyTorch can.
                self.fallbacks.append(Fallback(name, f"it could not be traced ({error!s:.200})", self._line))
                return position
        return len(nodes)

    def _recorded(self, node: fx.Node, name: str) -> Any:
        if dynamo.sets_gradient_mode(node):
            return dynamo.call(node, self._values)
        if node.op == "call_module" or isinstance(node.target, torch._ops.HigherOrderOperator):
            raise RecordingError(name, "corundum does not look inside it")
        if name in _ON_THE_TAPE:
            raise RecordingError(name, "it acts on PyTorch's own tape")
        builder = self._recorder.builder
        before, inputs = len(builder.nodes), len(builder.inputs)
        with self._recorder.recording():
            value = dynamo.call(node, self._values)
        if value is None and len(builder.nodes) == before and name != "setitem":
            raise RecordingError(name, "it has an effect that corundum cannot see")
        for leaf in leaves_of(value):
            if isinstance(leaf, SYMBOLIC):
                builder.argument(leaf)  # Raises if it cannot be computed.
            elif not (isinstance(leaf, torch.Tensor | int | float | None | torch.dtype | torch.device)):
                raise RecordingError(name, f"it gives a {type(leaf).__name__}")
        if any(id(value) not in self._ready for value in builder.inputs[inputs:]):
            raise RecordingError(name, "it reads a tensor that is no input of the graph")
        return value

    def _definition(self, symbol: Any) -> Any:
        """A tensor is better than a number, as a size that corundum reads from one is symbolic from the first call."""
        values = [value for value, _, _ in self._ready.values()]
        tensors = (x for x in values if isinstance(x, torch.Tensor) and not objection_to(x))
        numbers = (x for x in values if isinstance(x, SYMBOLIC) and expression_of(x) == symbol)
        return next((x for x in tensors if symbol in map(expression_of, x.shape)), next(numbers, None))

    def _add_segment(self, nodes: Sequence[fx.Node], builder: GraphBuilder) -> None:
        inside = dict.fromkeys(node for node in nodes if not _follows(node))
        leaving = [node for node in inside if any(user not in inside for user in node.users)]
        fresh = {
            id(value): (value, example, node, position)
            for node in leaving
            for position, (value, example) in enumerate(
                zip(leaves_of(self._values[node]), _examples(node), strict=False)
            )
            if isinstance(value, _VARYING) and id(value) not in self._ready
        }
        if fresh or builder.written_inputs():
            required = [getattr(example, "requires_grad", False) for _, example, _, _ in fresh.values()]
            results = Results(builder, [value for value, _, _, _ in fresh.values()], required)
            inputs = [self._ready[id(value)] for value in builder.inputs]
            args: list[Any] = [new for _, new, _ in inputs]
            # PyTorch's own version of the segment needs all that its nodes take.
            outside = dict.fromkeys(x for node in inside for x in node.all_input_nodes if x not in inside)
            args += [self._new[x] for x in outside if self._new[x] not in args]
            places = {x: args.index(self._new[x]) for x in outside}
            picks = [(node, position) for _, _, node, position in fresh.values()]
            original = partial(_interpret, [x for x in nodes if not dynamo.only_checks(x)], places, picks)
            segment = Segment(builder, [operand for _, _, operand in inputs], results, original, self._freezing)
            call = self._graph.call_function(segment, tuple(args))
            for position, (value, example, node, _) in enumerate(fresh.values()):
                self._offer(value, example, self._graph.call_function(getitem, (call, position)), node)
        for node in leaving:
            self._new[node] = _mapped(
                lambda x: self._ready[id(x)][1] if id(x) in self._ready else x, self._values[node]
            )
        for node in filter(_follows, nodes):
            self._keep(node)


def _examples(node: fx.Node) -> Any:
    yield from leaves_of(dynamo.example_of(node))
    while True:  # Dynamo keeps none for some of its nodes that give numbers.
        yield None


def _interpret(
    nodes: Sequence[fx.Node], places: dict[fx.Node, int], picks: Sequence[tuple[fx.Node, int]], *args: Any
) -> list[Any]:
    values = {node: args[position] for node, position in places.items()}
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        for node in nodes:
            values[node] = dynamo.call(node, values)
    return [list(leaves_of(values[node]))[position] for node, position in picks]
