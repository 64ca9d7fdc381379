"""Running a model's graph on sample batches: what its layers are given, and how much their errors matter."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from math import prod
from typing import Any, NamedTuple

import numpy as np

from corundum.backends import backend_for
from corundum.compiler.blueprint import Blueprint
from corundum.ir.dtypes import Array, float32, float64, is_floating
from corundum.ir.errors import GradientError
from corundum.ir.graph import Graph, Input, Node, Output, Value
from corundum.ir.spec import row_major
from corundum.jit.export import trace_graph
from corundum.jit.pytree import flatten, rebuild
from corundum.nn import Module, Parameter
from corundum.nn.layer_weights import Use
from corundum.ops import asarray, zeros
from corundum.primitives.elementwise.arithmetic import Cast, Copy
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.shape.indexing import Take
from corundum.primitives.shape.views import Reshape, Slice, Transpose
from corundum.primitives.vision.suppression import Suppress
from corundum.tensor import Tensor, enable_grad, grad, no_grad
from corundum.tensor.dlpack import is_array


class Call(NamedTuple):
    """A node that applies a parameter."""

    node: Node
    weight: Tensor
    use: Use
    views: list[Node]
    """From the parameter to the node's operand."""

    @property
    def channel(self) -> int:
        """The axis of the node's input and result that is not one of samples or positions."""
        return 1 if self.use is Use.FILTERS else self.node.outputs[0].spec.ndim - 1

    def with_weight(self, x: Tensor, weight: Tensor) -> Tensor:
        for view in self.views:
            weight = view.primitive(weight)
        return self.node.primitive(weight, x) if self.use is Use.TABLE else self.node.primitive(x, weight)


Visitor = Callable[[Call, Tensor, Tensor], Tensor]
"""Takes a call's input and result, and gives what the graph is to go on with."""


class Arguments(NamedTuple):
    """A batch that has both kinds."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class Batch:
    """One call's arguments: a tuple of them, a dict by name, or a lone array."""

    def __init__(self, given: Any) -> None:
        arguments: Any
        arguments = ((), dict(given)) if isinstance(given, Mapping) else ((given,) if is_array(given) else given, {})
        arguments = tuple(given) if isinstance(given, Arguments) else arguments
        if not isinstance(arguments[0], tuple | list):
            raise TypeError(f"quantize: a calibration batch is a tuple of arguments, not a {type(given).__name__}.")
        self._leaves: list[Any] = []
        self._structure = flatten(arguments, self._leaves)
        arrays = (x if isinstance(x, Tensor) else np.asarray(x) for x in self._leaves if is_array(x))
        self.tensors = [Copy(row_major(x.ndim))(asarray(x).detach()) for x in arrays]
        self.signature = repr((self._structure, [x.spec for x in self.tensors], [*filterfalse(is_array, self._leaves)]))

    def has_samples(self) -> bool:
        return not self.tensors or any(x.size for x in self.tensors)

    def call(self, model: Module, *tensors: Tensor) -> Any:
        rest = iter(tensors)
        args, kwargs = rebuild(self._structure, (next(rest) if is_array(x) else x for x in self._leaves))
        with no_grad():
            return model(*args, **kwargs)


def _measured(graph: Graph) -> list[Output]:
    """The results that have an error. For labels, and for boxes after suppression, the layers before them stand in.

    The least change reorders boxes that score alike, which is no loss.
    """
    chosen = set[Value]()
    for node in graph.nodes:
        if isinstance(node.primitive, Suppress) or not chosen.isdisjoint(node.inputs):
            chosen.update(node.outputs)
    results = [output.value for output in graph.outputs]
    kept = [x for x in results if is_floating(x.spec.dtype) and x not in chosen]
    wanted = set(results).difference(kept)
    for node in reversed(graph.nodes):
        if wanted.isdisjoint(node.outputs):
            continue
        if isinstance(node.primitive, MatMul | Convolution) and node.outputs[0] not in chosen:
            kept += node.outputs
        else:
            wanted.update(node.inputs)
    return list(map(Output, dict.fromkeys(kept)))


class Traced:
    """A model's graph for batches like one. Running it leaves the model's state alone, such as a cache of keys."""

    def __init__(self, model: Module, batch: Batch) -> None:
        specs, name = [x.spec for x in batch.tensors], type(model).__name__
        traced = trace_graph(partial(batch.call, model), specs, name, list(model.modules()))
        self._graph, self._weights = (
            Graph(traced.graph.inputs, traced.graph.nodes, _measured(traced.graph)),
            traced.weights,
        )
        self._outside = {x: asarray(number, dtype=x.spec.dtype) for x, number in traced.scalars.items()}
        self._outside |= traced.weights
        self.calls = {node: call for node in self._graph.nodes if (call := self._call(node))}

    def _call(self, node: Node) -> Call | None:
        if not isinstance(node.primitive, MatMul | Convolution | Take):
            return None
        value, views = node.inputs[not isinstance(node.primitive, Take)], list[Node]()
        while value.node and isinstance(value.primitive, Transpose | Reshape | Slice | Cast | Copy):
            views.insert(0, value.node)
            value = value.operands[0]
        weight, swaps = self._weights.get(value), sum(view.primitive == Transpose((1, 0)) for view in views)
        if not isinstance(weight, Parameter) or weight.ndim < 2:
            return None
        if isinstance(node.primitive, MatMul):
            use = Use.LINEAR if (node.primitive.transposed + swaps) % 2 else Use.TRANSPOSED
            features = prod(weight.shape[1:]) if use is Use.LINEAR else weight.shape[0]
            fits = node.inputs[1].spec.ndim == 2 and node.inputs[0].spec.shape[-1] == features
            return Call(node, weight, use, views) if fits and (use is Use.LINEAR or weight.ndim == 2) else None
        if any(not isinstance(view.primitive, Cast | Copy) for view in views):
            return None
        return Call(node, weight, Use.TABLE if isinstance(node.primitive, Take) else Use.FILTERS, views)

    def run(self, batch: Batch, visit: Visitor) -> list[Tensor]:
        """Node by node. It gives the results that are floats."""
        graph, anchor = self._graph, zeros(())
        values = self._outside | dict(zip((entry.value for entry in graph.inputs), batch.tensors, strict=True))
        uses = graph.use_counts()

        def take(value: Value) -> Tensor:
            if value.constant is not None:
                return asarray(value.constant, device=value.spec.device)
            uses[value] -= 1
            return values[value] if uses[value] else values.pop(value)

        for node in graph.nodes:
            results = anchor._apply(node.primitive, inputs := list(map(take, node.inputs)))
            if call := self.calls.get(node):
                results = [visit(call, inputs[call.use is Use.TABLE], results[0])]
            values.update(zip(node.outputs, results, strict=True))
        return [take(output.value) for output in graph.outputs if is_floating(output.value.spec.dtype)]

    def run_compiled(self, batches: Sequence[Batch]) -> Iterator[list[Array]]:
        """As a compiled step, which is where layers take integers."""
        outside = [Input(value, x._data.strided.strides, frozen=True) for value, x in self._outside.items()]
        graph = Graph([*self._graph.inputs, *outside], self._graph.nodes, self._graph.outputs)
        blueprint = Blueprint(graph, backend_for(graph.inputs[-1].value.spec.device))
        for batch in batches:
            results = blueprint.run([x._data for x in (*batch.tensors, *self._outside.values())])
            yield [storage.numpy() for storage in results if is_floating(storage.spec.dtype)]


@dataclass
class Inputs:
    """What the layers with one weight were given, channel by channel."""

    count: int
    sums: Array
    squares: Array
    lowest: Array
    highest: Array

    @classmethod
    def of(cls, x: Tensor, channel: int) -> "Inputs":
        rows = np.moveaxis(x.numpy(), channel, -1).reshape(-1, x.shape[channel]).astype(float32, copy=False)
        sums, squares = rows.sum(0, float64), np.einsum("rc,rc->c", rows, rows, dtype=float64)
        return cls(len(rows), sums, squares, rows.min(0, initial=0), rows.max(0, initial=0))

    def __add__(self, other: "Inputs") -> "Inputs":
        ends = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        return Inputs(self.count + other.count, self.sums + other.sums, self.squares + other.squares, *ends)


def squared_errors(
    traced: Traced, batch: Batch, alternatives: Callable[[Call, Tensor], Mapping[str, Tensor]]
) -> Iterator[tuple[Call, str, float]]:
    """For each of a call's `alternatives`, the squared error that it would add to the results, relative to their size.

    This is an estimate to first order, for all at once: each error enters the graph times a zero, and that zero's
    gradient is the error's effect on a random projection of the results. Where no gradient arrives, the error counts
    as it is in the layer's own result.
    """
    found, generator = list[tuple[Call, str, Tensor, float]](), np.random.default_rng(0)

    def visit(call: Call, x: Tensor, y: Tensor) -> Tensor:
        plain = y.detach().astype(float32)
        shape = [length if axis in (0, call.channel) else 1 for axis, length in enumerate(y.shape)]
        for name, other in alternatives(call, x.detach()).items():
            switch, error = zeros(shape, device=y.device).requires_grad_(), other.astype(float32) - plain
            found.append((call, name, switch, relative_error([other.numpy()], [plain.numpy()]) ** 2))
            y = y + (switch * error).astype(y.dtype)
        return y

    with enable_grad():
        results = [y for y in traced.run(batch, visit) if y.requires_grad]
    probes = [_probe(y, generator, len(results)) for y in results]
    try:
        switches = [switch for _, _, switch, _ in found]
        effects = grad(results, switches, probes, allow_unused=True) if results else [None] * len(found)
    except GradientError:
        effects = [None] * len(found)
    for (call, name, _, own), effect in zip(found, effects, strict=True):
        total = np.nan if effect is None else float(np.square(effect.numpy(), dtype=float64).sum())
        yield call, name, total if np.isfinite(total) else own


def _probe(y: Tensor, generator: np.random.Generator, count: int) -> Tensor:
    values = y.detach().numpy().astype(float64)
    size = np.sqrt(count * np.square(values[finite := np.isfinite(values)]).sum()) or np.inf
    return asarray(generator.choice([-1.0, 1.0], y.shape) * finite / size, dtype=y.dtype, device=y.device)


def relative_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The root of the mean, over the results, of each one's squared error relative to its own finite values."""
    shares = []
    for new, old in zip(actual, expected, strict=True):
        ours, theirs = (x[np.isfinite(old)].astype(float32, copy=False) for x in (new, old))
        error, size = (np.einsum("i,i", x, x, dtype=float64) for x in (ours - theirs, theirs))
        shares.append(error / size if size else 0.0)
    return float(np.sqrt(np.mean(shares))) if shares else 0.0
