"""Axes of any length.

Rules know only concrete shapes. So a module is traced and translated at several lengths of its dynamic axes, and the
graphs are compared node by node. They must have the same operators; each constant in which they differ is fitted as a
function of the lengths, and computed from the inputs' shapes at run time.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, count, product
from math import prod
from typing import TypeAlias

import numpy as np

from corundum.ir.dtypes import Array, bool_, float64, int64
from corundum.ir.spec import Shape, Spec
from corundum.jit.export import TracedGraph
from corundum.onnx.graph import ExportError, OnnxValue, topological_order
from corundum.onnx.lowering import emit
from corundum.onnx.tracing import same

Axes: TypeAlias = Sequence[Mapping[int, str]]
"""For each input, the names of its dynamic axes."""
Lengths: TypeAlias = Mapping[str, int]
Polynomial: TypeAlias = dict[tuple[str, ...], Array]
"""The coefficients of each product of lengths. Those of the empty product are the constant terms."""


class FixedLengthError(ExportError):
    """No one graph serves every length of an axis."""


def resized(inputs: Sequence[Spec], axes: Axes, lengths: Lengths) -> list[Spec]:
    return [
        spec.with_shape([lengths[named[axis]] if axis in named else old for axis, old in enumerate(spec.shape)])
        for spec, named in zip(inputs, axes, strict=True)
    ]


def unused_primes(example: TracedGraph, least: int) -> Iterator[int]:
    """Lengths that no axis of the example has, so that a rule cannot take one axis for another."""
    used = {length for node in example.graph.nodes for x in (*node.inputs, *node.outputs) for length in x.spec.shape}
    return (n for n in count(least) if n not in used and all(n % divisor for divisor in range(2, n)))


class LengthSamples:
    """Picks the lengths to trace at: the corners of a box, which decide a fit, and a far point, which tests it."""

    def __init__(self, axes: Axes, inputs: Sequence[OnnxValue], example: TracedGraph) -> None:
        self._lengths: dict[tuple[str, ...], OnnxValue] = {}
        for value, named in zip(inputs, axes, strict=True):
            for axis, name in named.items():
                self._lengths.setdefault((name,), emit("Shape", value, start=axis, end=axis + 1))
        names = [name for (name,) in self._lengths]
        near, far = unused_primes(example, 5), unused_primes(example, 67)
        corners = product(*[(next(near), next(near)) for _ in names])
        self.lengths = [dict(zip(names, point, strict=False)) for point in (*corners, *[far] * bool(names))]
        self._products = [each for size in range(len(names) + 1) for each in combinations(names, size)]

    def fit(self, arrays: Sequence[Array]) -> Polynomial:
        """The polynomial with whole coefficients that gives these arrays, one for each sample."""
        basis = np.array([[prod(point[name] for name in each) for each in self._products] for point in self.lengths])
        values = np.stack(arrays).reshape(len(arrays), -1)
        changes, corners = (values - values[0]).astype(float64), len(self._products)
        coefficients = np.rint(np.linalg.solve(basis[:corners], changes[:corners]))
        if not np.array_equal(basis @ coefficients, changes):
            raise FixedLengthError("a number in it is not in proportion to the length")
        whole = coefficients.astype(int64).astype(values.dtype)
        whole[0] += values[0]
        return {each: row.reshape(arrays[0].shape) for each, row in zip(self._products, whole, strict=True)}

    def describe(self, shapes: Sequence[Shape]) -> list[int | str]:
        """A shape as ONNX declares it, such as `["35*batch", 10]`."""
        fitted = self.fit([np.array(shape, int64) for shape in shapes])
        described: list[int | str] = []
        for axis in range(len(shapes[0])):
            monomials = [(int(row[axis]), names) for names, row in reversed(fitted.items()) if row[axis]]
            texts = ["*".join([str(factor)] * (factor != 1 or not names) + [*names]) for factor, names in monomials]
            dynamic = any(names for _, names in monomials)
            described.append("+".join(texts).replace("+-", "-") if dynamic else shapes[0][axis])
        return described

    def predict(self, shapes: Sequence[Shape], lengths: Lengths) -> Shape:
        """The shape at other lengths."""
        fitted = self.fit([np.array(shape, int64) for shape in shapes])
        return tuple(np.sum([row * prod(lengths[name] for name in names) for names, row in fitted.items()], 0).tolist())

    def merge(self, outputs: Sequence[Sequence[OnnxValue]]) -> Sequence[OnnxValue]:
        """The first sample's graph, changed so that it serves any lengths."""
        graphs = [topological_order(values) for values in outputs]
        structures = [[(each.op_type, each.attributes, len(each.inputs)) for each in graph] for graph in graphs]
        if any(structure != structures[0] for structure in structures):
            raise FixedLengthError("its operations change with the length")
        for nodes in zip(*graphs, strict=True):
            first, columns = nodes[0], zip(*(node.inputs for node in nodes), strict=True)
            infers = first.op_type == "Reshape" and not first.attributes
            first.inputs = [
                values[0] and self._merged(values, may_infer=infers and position == 1)
                for position, values in enumerate(columns)
            ]
        return [self._merged(values) for values in zip(*outputs, strict=True)]

    def _merged(self, values: Sequence[OnnxValue], *, may_infer: bool = False) -> OnnxValue:
        if same([value.array for value in values]):
            return values[0]
        arrays = [value.array for value in values if value.array is not None]
        if len(arrays) < len(values) or any(array.ndim != arrays[0].ndim for array in arrays):
            raise FixedLengthError("its operations change with the length")
        if any(array.shape != arrays[0].shape for array in arrays):
            return self._dynamic_constant(arrays)
        if arrays[0].dtype == bool_:
            raise FixedLengthError("a condition in it depends on the length")
        changing = (np.stack(arrays) != arrays[0]).any(0)
        if may_infer and changing.sum() == 1:
            return OnnxValue(array=np.where(changing, -1, arrays[0]))
        return self._computed(self.fit(arrays))

    def _dynamic_constant(self, arrays: Sequence[Array]) -> OnnxValue:
        """A constant with a dynamic axis, along which it repeats itself or counts."""
        shapes = [np.array(array.shape, int64) for array in arrays]
        changing, shape = (np.stack(shapes) != shapes[0]).any(0), self._computed(self.fit(shapes))
        tile = arrays[0][tuple(slice(1 if changes else None) for changes in changing)]
        if all(same([array, np.broadcast_to(tile, array.shape)]) for array in arrays):
            return emit("Expand", tile, shape)
        if all(np.array_equal(array.ravel(), np.arange(array.size)) for array in arrays):
            positions = emit("Range", 0, emit("ReduceProd", shape, keepdims=0), 1)
            return emit("Cast", emit("Reshape", positions, shape), to=tile.dtype)
        raise FixedLengthError("it makes a table whose size depends on the length")

    def _computed(self, polynomial: Polynomial) -> OnnxValue:
        total = OnnxValue(array=polynomial[()]) if polynomial[()].any() else None
        for names, factors in polynomial.items():
            if names and factors.any():
                term = self._length(names)
                term = term if factors.ndim else emit("Squeeze", term)
                term = term if factors.dtype == int64 else emit("Cast", term, to=factors.dtype)
                term = term if factors.shape in ((), (1,)) and factors == 1 else emit("Mul", term, factors)
                total = term if total is None else emit("Add", term, total)
        assert total is not None
        return total

    def _length(self, names: tuple[str, ...]) -> OnnxValue:
        if names not in self._lengths:
            self._lengths[names] = emit("Mul", self._length(names[:-1]), self._length(names[-1:]))
        return self._lengths[names]
