"""Whether two traces compute the same at given lengths."""

from collections.abc import Hashable, Iterator
from itertools import zip_longest
from math import prod
from typing import NamedTuple

import numpy as np

from corundum.compiler.rewrite import eliminate_dead_code
from corundum.ir.dtypes import Array, float32, float64, is_floating
from corundum.ir.errors import CorundumError
from corundum.ir.graph import Graph, Node, Output, Value, constant
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec, StridedSpec, Strides, dense_strides
from corundum.ir.symbolic.evaluation import Substitution
from corundum.jit.export import TracedGraph
from corundum.nn.functional.upsampling import Interpolation
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution, TransposedConvolution
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import Reshape, UpdateSlice, View
from corundum.tensor import Tensor
from corundum.tensor.constants import number_array

_LARGEST_FOLDED = 4096
_LARGEST_EVALUATED = 1 << 26


class WrongCountError(Exception):
    """A reshape has too few or too many elements, which a runtime refuses."""


class Specialized(NamedTuple):
    """A trace at plain lengths."""

    graph: Graph
    weights: dict[Value, Tensor]


def specialized(traced: TracedGraph, numbers: Substitution) -> Specialized | None:
    """None if the graph makes no sense at those lengths."""
    graph = Graph()
    values = {x.value: graph.add_input(StridedSpec(numbers(x.value.spec), ())) for x in traced.graph.inputs}
    try:
        for value, number in traced.scalars.items():
            values[value] = constant(number_array(numbers(number), value.spec.dtype), value.spec.device)
        for node in traced.graph.nodes:
            primitive, inputs, result = (
                numbers(node.primitive),
                [values.get(x, x) for x in node.inputs],
                node.outputs[0],
            )
            if isinstance(primitive, Reshape) and prod(primitive.shape) != inputs[0].spec.size:
                raise WrongCountError
            values.update(zip(node.outputs, graph.add_node(primitive, inputs), strict=True))
            for operation, (source, *_) in traced.composites.get(result, ()):
                by_sizes = isinstance(operation, Interpolation) and operation.factors is None
                if by_sizes and values.get(source, source).spec == values[result].spec:
                    values[result] = values.get(source, source)  # A module may skip a resizing to the same size.
    except (CorundumError, ArithmeticError, ValueError, AssertionError):
        return None
    graph.outputs = [Output(values.get(output.value, output.value)) for output in traced.graph.outputs]
    return Specialized(eliminate_dead_code(graph), dict(traced.weights))


class _Term(NamedTuple):
    """Elements of a numbered, row-major array. Equal terms have equal values."""

    array: int
    spec: Spec
    strides: Strides
    offset: int = 0


class _Numbering:
    """Value numbering that sees through views, copies, empty parts and small constant expressions."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def outputs(self, trace: Specialized) -> list[_Term]:
        terms = {x.value: self._term(("input", i), x.value.spec) for i, x in enumerate(trace.graph.inputs)}
        terms |= {value: self._term(("weight", id(weight)), value.spec) for value, weight in trace.weights.items()}
        folded: dict[Value, Array] = {}

        def known(value: Value) -> Array | None:
            return folded.get(value, value.constant)

        def term(value: Value) -> _Term:
            if value not in terms:
                terms[value] = self._term(np.asarray(known(value)).tobytes(), value.spec)
            return terms[value]

        for node in trace.graph.nodes:
            arrays, specs = [x for x in map(known, node.inputs) if x is not None], [x.spec for x in node.outputs]
            if len(arrays) == len(node.inputs) and all(spec.size <= _LARGEST_FOLDED for spec in specs):
                folded.update(zip(node.outputs, node.primitive.compute(arrays, specs), strict=True))
            else:
                operands = list(map(term, node.inputs))
                terms |= {x: self._result(node.primitive, operands, i, x.spec) for i, x in enumerate(node.outputs)}
        return [term(output.value) for output in trace.graph.outputs]

    def _term(self, origin: Hashable, spec: Spec) -> _Term:
        number = self._numbers.setdefault(origin if spec.size else None, len(self._numbers))
        return _Term(number, spec, dense_strides(spec.shape))

    def _result(self, primitive: Primitive, operands: list[_Term], position: int, spec: Spec) -> _Term:
        if not spec.size:
            return self._term(None, spec)
        if isinstance(primitive, View):
            (x,) = operands
            if (view := primitive.view(StridedSpec(x.spec, x.strides))) is None:
                return self._term(x, spec)
            return _Term(x.array, spec, view[0], x.offset + view[1])
        if isinstance(primitive, Concat | UpdateSlice | Copy):
            operands = [x for x in operands if x.spec.size]
            if operands[-1].spec == spec:
                return operands[-1]
        return self._term((primitive, *operands, position), spec)


def same_operations(first: Specialized, second: Specialized) -> bool:
    numbering = _Numbering()
    return numbering.outputs(first) == numbering.outputs(second)


def same_results(first: Specialized, second: Specialized) -> bool:
    """On noise. This tells two of our own ways to one result from two results, but can miss a rare difference."""
    nodes = (*first.graph.nodes, *second.graph.nodes)
    if any(value.spec.size > _LARGEST_EVALUATED for node in nodes for value in node.outputs):
        return False
    try:
        return all(_close(*pair) for pair in zip_longest(_observed(first), _observed(second)))
    except (CorundumError, IndexError, ValueError):  # A check refuses the noise.
        return False


def _observed(trace: Specialized) -> Iterator[object]:
    """What goes into each layer with weights, and the outputs.

    Noise takes the place of those layers' results. That saves their arithmetic, and no weights can hide a difference.
    """
    generator, uses = np.random.default_rng(0), trace.graph.use_counts()

    def noise(spec: Spec) -> Array:
        if is_floating(spec.dtype):
            return generator.standard_normal(spec.shape, float32).astype(spec.dtype, copy=False)
        return generator.integers(0, 2, spec.shape).astype(spec.dtype)

    def take(value: Value) -> Array:
        if value.constant is not None or value in trace.weights:
            return trace.weights[value].numpy() if value.constant is None else value.constant
        uses[value] -= 1
        return arrays[value] if uses[value] else arrays.pop(value)

    arrays = {x.value: noise(x.value.spec) for x in trace.graph.inputs}
    for node in trace.graph.nodes:
        operands, specs = list(map(take, node.inputs)), [x.spec for x in node.outputs]
        if _has_weights(node, trace):
            yield from (node.primitive, id(trace.weights[node.inputs[1]]), operands[0])
            results = list(map(noise, specs))
        else:
            results = node.primitive.compute(operands, specs)
        arrays.update(zip(node.outputs, results, strict=True))
    yield from (take(output.value) for output in trace.graph.outputs)


def _has_weights(node: Node, trace: Specialized) -> bool:
    return isinstance(node.primitive, Convolution | TransposedConvolution | MatMul) and node.inputs[1] in trace.weights


def _close(a: object, b: object) -> bool:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return type(a) is type(b) and a == b
    if (a.shape, a.dtype) != (b.shape, b.dtype) or not is_floating(a.dtype):
        return a.dtype == b.dtype and np.array_equal(a, b)
    tolerance = 1e-2 if a.dtype.itemsize == 2 else 1e-5
    return np.allclose(a.astype(float64), b.astype(float64), tolerance, tolerance, equal_nan=True)
